//! The `anygemm` crate in a web page, where nothing may block. docs/web.md says how to build it.

use anygemm::{Args, Backend, DType, Device, Matmul, MatrixView, Problem, f16};
use wasm_bindgen::prelude::*;

const SIZE: usize = 200;

async fn open() -> anygemm::Result<Device> {
    // `auto_async` alone would pass over a software adapter.
    match Device::builder().backend(Backend::Wgpu).open_async().await {
        Ok(device) => Ok(device),
        Err(_) => Device::auto_async().await,
    }
}

/// The elements of an upper triangle of ones.
fn ones() -> Vec<f32> {
    (0..SIZE * SIZE).map(|it| f32::from(it / SIZE <= it % SIZE)).collect()
}

/// Squares a triangle of ones in one call, and cubes it with resident matrices.
#[wasm_bindgen]
pub async fn multiply() -> Result<String, JsError> {
    let (device, ones) = (open().await?, ones());
    let triangle = MatrixView::row_major(&ones, SIZE, SIZE)?;
    let square = device.matmul_async(triangle, triangle).await?;

    let (a, b) = (device.upload(square.view())?, device.upload(triangle)?);
    let d = device.zeros(DType::F32, SIZE, SIZE)?;
    let problem = Problem::new(a.layout(), b.layout(), d.layout())?;
    device.plan_async(&problem).await?.launch(Args::new(&a, &b, &d))?;
    let cube = d.download_async::<f32>().await?;

    let (corner, backend) = ((0, SIZE - 1), device.backend());
    let (of_square, of_cube) = (square[corner], cube[corner]);
    let sum: f64 = cube.as_slice().iter().copied().map(f64::from).sum();
    Ok(format!("On {backend}: the corners are {of_square} and {of_cube}, and the sum is {sum}."))
}

/// Squares the triangle in f16, and in f32 with a result in f16.
#[wasm_bindgen]
pub async fn multiply_in_f16() -> Result<String, JsError> {
    let (device, ones) = (open().await?, ones());
    let halves: Vec<f16> = ones.iter().copied().map(f16::from_f32).collect();
    let narrow = MatrixView::row_major(&halves, SIZE, SIZE)?;
    let wide = MatrixView::row_major(&ones, SIZE, SIZE)?;

    let square = device.matmul_async(narrow, narrow).await?;
    let rounded = Matmul::new(wide, wide).alpha(0.5).run_async::<f16>(&device).await?;

    let sum = |values: &[f16]| values.iter().copied().map(f64::from).sum::<f64>();
    let (whole, half) = (sum(square.as_slice()), sum(rounded.as_slice()));
    let backend = square.backend();
    Ok(format!("On {backend}, in f16: the square's sum is {whole}, and half of it is {half}."))
}
