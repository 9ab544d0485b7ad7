//! Multiplies on a device of wgpu 30, such as Bevy's. It has no optional feature here.

use anygemm::MatrixView;
use anygemm::wgpu30::{on_device, wgpu};
use pollster::block_on;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let adapter = block_on(wgpu::Instance::default().request_adapter(&Default::default()))?;
    let (device, queue) = block_on(adapter.request_device(&Default::default()))?;

    let gpu = on_device(&adapter, &device, &queue)?;
    let column = MatrixView::row_major(&[1.0_f32, 2.0], 2, 1)?;
    let d = gpu.matmul(column, column.transposed())?;
    println!("{gpu} gave {:?}", d.as_slice());
    assert_eq!(d.as_slice(), [1.0, 2.0, 2.0, 4.0]);
    Ok(())
}
