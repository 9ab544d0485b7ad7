//! One product of host slices, on the best device that there is.

use anygemm::{Device, MatrixView};

fn main() -> anygemm::Result<()> {
    let device = Device::auto()?;
    for (backend, reason) in device.passed_over() {
        println!("passed over {backend}: {reason}");
    }
    let a = MatrixView::row_major(&[1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0], 2, 3)?;
    let d = device.matmul(a, a.transposed())?;
    println!("{:?} on {device}", d.as_slice());
    assert_eq!(d.as_slice(), [14.0, 32.0, 32.0, 77.0]);
    Ok(())
}
