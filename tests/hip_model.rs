//! The HIP runner on the stand-in for ROCm in tests/hip/model. `tests/run hip-model` runs these.

#![cfg(feature = "hip")]

use anygemm::hip::RawArgs;
use anygemm::{Backend, DType, Device, Error, MatrixView, Precision, Problem};

/// How often a stream has been waited for, by any thread.
fn waits() -> i64 {
    let root = std::env::var("ROCM_PATH").expect("ROCM_PATH isn't set");
    // SAFETY: the counter has this type, and anygemm has loaded the stand-in for good.
    unsafe {
        let library = libloading::Library::new(format!("{root}/lib/libamdhip64.so.7")).unwrap();
        library.get::<extern "C" fn() -> i64>("model_waits").unwrap()()
    }
}

#[test]
#[ignore = "needs the stand-in for ROCm, and one test at a time"]
fn a_strided_write_or_download_waits_once() {
    let whole = Device::new(Backend::Hip).unwrap().zeros(DType::F32, 100, 5).unwrap();
    let (block, values) = (whole.block(0..100, 1..3).unwrap(), (0..200).map(|it| it as f32));
    let (values, before): (Vec<_>, _) = (values.collect(), waits());
    block.write(MatrixView::row_major(&values, 100, 2).unwrap()).unwrap();
    assert_eq!(waits() - before, 1);
    assert_eq!(block.download::<f32>().unwrap().as_slice(), values);
    assert_eq!(waits() - before, 2);
}

#[test]
#[ignore = "needs the stand-in for ROCm"]
fn a_plan_for_tf32_refuses_a_launch_in_true_f32() {
    let device = Device::new(Backend::Hip).unwrap();
    let exact = Problem::contiguous(Precision::F32, 1, 1, 1).unwrap();
    let (plan, memory) =
        (device.plan(&exact.with_tf32(true)).unwrap(), device.allocate(48).unwrap());
    let (stream, start) = (device.hip_stream().unwrap(), memory.hip_address().unwrap());
    // SAFETY: the stream is the device's, and the memory holds the three elements.
    let launch = |problem| unsafe {
        plan.launch_hip_raw(RawArgs::new(stream, problem, start, start + 16, start + 32))
    };
    assert!(matches!(launch(&exact), Err(Error::InvalidArgument(why)) if why.contains("tf32")));
    launch(plan.problem()).unwrap();
}
