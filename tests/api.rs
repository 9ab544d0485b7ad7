//! The public API, on the CPU and on wgpu. `anygemm verify` tests the arithmetic.

#![cfg(any(feature = "cpu", feature = "wgpu"))]

use anygemm::{
    Args, Backend, Buffer, DType, Device, DeviceMatrix, Element, Error, Fp8, Layout, MatrixView,
    Plan, Problem, bf16, f16,
};

fn devices() -> impl Iterator<Item = Device> {
    let built = [(Backend::Cpu, cfg!(feature = "cpu")), (Backend::Wgpu, cfg!(feature = "wgpu"))];
    let open = |(backend, _)| Device::builder().backend(backend).tuning_file(None).open().unwrap();
    built.into_iter().filter(|it| it.1).map(open)
}

const SIX: [f32; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];

fn six() -> MatrixView<'static, f32> {
    MatrixView::row_major(&SIX, 2, 3).unwrap()
}

/// A·Aᵀ for A = [[1, 2, 3], [4, 5, 6]].
fn gram<T: Element>(device: &Device, convert: fn(f32) -> T) -> Vec<T::Output> {
    let values = SIX.map(convert);
    let a = MatrixView::row_major(&values, 2, 3).unwrap();
    let d = device.matmul(a, MatrixView::col_major(&values, 3, 2).unwrap()).unwrap();
    assert_eq!((d.rows(), d.cols(), d.backend()), (2, 2, device.backend()));
    d.into_vec()
}

#[test]
fn one_call_gives_each_types_default_output() {
    let expected = [14.0, 32.0, 32.0, 77.0];
    for device in devices() {
        assert_eq!(gram(&device, |it| it), expected);
        assert_eq!(gram(&device, f16::from_f32), expected.map(f16::from_f32));
        assert_eq!(gram(&device, bf16::from_f32), expected.map(bf16::from_f32));
        assert_eq!(gram(&device, Fp8::from_f32), expected.map(bf16::from_f32));
        assert_eq!(gram(&device, |it| it as i8), [14, 32, 32, 77]);
    }
}

#[test]
fn views_may_be_reversed_broadcast_or_blocks() {
    let reversed = MatrixView::strided(&SIX, 5, [2, 3], [-3, -1]).unwrap();
    let twos = MatrixView::strided(&SIX, 1, [3, 1], [0, 0]).unwrap();
    let corner = six().block(1..2, 1..3).unwrap();
    for device in devices() {
        assert_eq!(device.matmul(reversed, twos).unwrap().as_slice(), [30.0, 12.0]);
        assert_eq!(device.matmul(corner, corner.transposed()).unwrap()[(0, 0)], 61.0);
        let back = device.upload(reversed).unwrap().transposed().download::<f32>().unwrap();
        assert_eq!(back.as_slice(), [6.0, 3.0, 5.0, 2.0, 4.0, 1.0]);
    }
}

#[test]
fn a_block_of_a_resident_matrix_is_written_alone() {
    for device in devices() {
        let (a, whole) = (device.upload(six()).unwrap(), device.zeros(DType::F32, 3, 3).unwrap());
        let (b, d) = (a.transposed(), whole.block(1..3, 0..2).unwrap());
        let plan = device.plan(&Problem::new(a.layout(), b.layout(), d.layout()).unwrap()).unwrap();
        assert_eq!(plan.description().is_some(), device.backend() != Backend::Cpu);
        plan.launch(Args::new(&a, &b, &d).alpha(-1.0)).unwrap();
        let expected = [0.0, 0.0, 0.0, -14.0, -32.0, 0.0, -32.0, -77.0, 0.0];
        assert_eq!(whole.download::<f32>().unwrap().as_slice(), expected);
    }
}

#[test]
fn mistakes_are_typed_errors() {
    assert!(matches!(MatrixView::row_major(&SIX, 2, 2), Err(Error::Shape(_))));
    assert!(matches!(MatrixView::row_major(&SIX, usize::MAX, 2), Err(Error::Shape(_))));
    assert!(matches!(MatrixView::strided(&SIX, 1, [2, 3], [3, 1]), Err(Error::OutOfBounds(_))));
    for (device, other) in devices().zip(devices()) {
        assert!(matches!(device.matmul(six(), six()), Err(Error::Shape(_))));
        let (a, d) = (device.upload(six()).unwrap(), device.zeros(DType::F32, 2, 2).unwrap());
        assert!(matches!(a.download::<f16>(), Err(Error::InvalidArgument(_))));
        let too_large = Layout::row_major(DType::F32, 1, 7);
        assert!(matches!(DeviceMatrix::new(a.buffer(), too_large), Err(Error::OutOfBounds(_))));
        assert!(matches!(a.buffer().read(u64::MAX, &mut [0]), Err(Error::OutOfBounds(_))));
        assert!(matches!(a.buffer().write(0, &[0; 3]), Err(Error::InvalidArgument(_))));

        let (b, foreign) = (a.transposed(), other.upload(six()).unwrap());
        let plan = device.plan(&Problem::new(a.layout(), b.layout(), d.layout()).unwrap()).unwrap();
        assert!(matches!(plan.launch(Args::new(&foreign, &b, &d)), Err(Error::InvalidArgument(_))));
        let in_a = a.block(0..2, 0..2).unwrap();
        assert!(matches!(plan.launch(Args::new(&a, &b, &in_a)), Err(Error::Overlap(_))));
    }
}

/// Checked by the compiler.
#[allow(dead_code)]
fn handles_and_futures_cross_threads(device: &Device) {
    fn shared<T: Send + Sync>() {}
    fn sent(_: impl Future + Send) {}
    shared::<(Device, Plan, Buffer, DeviceMatrix, Error)>();
    sent(Device::auto_async());
    sent(device.matmul_async(six(), six()));
}
