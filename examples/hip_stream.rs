//! A product on a HIP program's own stream and pointers.

use anygemm::hip::RawArgs;
use anygemm::{Backend, DType, Device, MatrixView, Problem};

fn main() -> anygemm::Result<()> {
    // This device stands in for the program, which owns the stream and the memory.
    let program = Device::builder().backend(Backend::Hip).open()?;
    let a = program.upload(MatrixView::row_major(&[1.0_f32, 2.0, 3.0, 4.0], 2, 2)?)?;
    let d = program.zeros(DType::F32, 2, 2)?;
    let stream = program.hip_stream().expect("it is a HIP device");
    let [at_a, at_d] = [&a, &d].map(|it| it.buffer().hip_address().expect("it is a HIP buffer"));

    // SAFETY: the stream is of card 0, and `program` outlives the device.
    let device = unsafe { Device::from_hip_stream(0, stream) }?;
    let problem = Problem::new(a.layout(), a.layout(), d.layout())?;
    let plan = device.plan(&problem)?;
    // SAFETY: both matrices live until the download, which waits for the stream.
    unsafe { plan.launch_hip_raw(RawArgs::new(stream, &problem, at_a, at_a, at_d).alpha(2.0)) }?;
    assert_eq!(d.download::<f32>()?.as_slice(), [14.0, 20.0, 30.0, 44.0]);
    Ok(())
}
