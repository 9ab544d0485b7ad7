//! Multiplies on a device that the program made itself, with the features and limits worth having.

use anygemm::MatrixView;
use anygemm::wgpu::{on_device, wanted_features, wanted_limits, wgpu};
use pollster::block_on;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let adapter = block_on(wgpu::Instance::default().request_adapter(&Default::default()))?;
    let (device, queue) = block_on(adapter.request_device(&wgpu::DeviceDescriptor {
        required_features: wanted_features(&adapter),
        required_limits: wanted_limits(&adapter, wgpu::Limits::default()),
        // SAFETY: the only experimental feature is cooperative matrices, which anygemm checks first.
        experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
        ..Default::default()
    }))?;

    let gpu = on_device(&adapter, &device, &queue)?;
    let a = MatrixView::row_major(&[1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0], 2, 3)?;
    let d = gpu.matmul(a, a.transposed())?;
    println!("{gpu} gave {:?}", d.as_slice());
    assert_eq!(d.as_slice(), [14.0, 32.0, 32.0, 77.0]);
    Ok(())
}
