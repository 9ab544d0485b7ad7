//! The `anygemm` crate in a web page, where nothing may block. docs/web.md says how to build it.

use anygemm::{Args, Backend, DType, Device, MatrixView, Problem};
use wasm_bindgen::prelude::*;

/// Squares a triangle of ones in one call, and cubes it with resident matrices.
#[wasm_bindgen]
pub async fn multiply() -> Result<String, JsError> {
    // `auto_async` alone would pass over a software adapter.
    let device = match Device::builder().backend(Backend::Wgpu).open_async().await {
        Ok(device) => device,
        Err(_) => Device::auto_async().await?,
    };

    const SIZE: usize = 200;
    let ones: Vec<f32> = (0..SIZE * SIZE).map(|it| f32::from(it / SIZE <= it % SIZE)).collect();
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
