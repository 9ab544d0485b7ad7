//! The public API, on the CPU and on wgpu. `anygemm verify` tests the arithmetic.

#![cfg(any(feature = "cpu", feature = "wgpu"))]

use anygemm::{
    Activation, Args, Backend, Buffer, DType, Device, DeviceMatrix, Element, Error, Fp8, Layout,
    Matmul, MatrixView, Plan, Problem, WeightFormat, Weights, bf16, f16,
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
fn batches_broadcast_and_repeat() {
    let scalars = |batches| MatrixView::batched(&SIX[..2], batches, 1, 1).unwrap();
    let rows = MatrixView::batched(&SIX, [1, 6], 1, 1).unwrap();
    for device in devices() {
        let d = device.matmul(scalars([2, 1]), rows).unwrap();
        assert_eq!((d.batches(), d[(0, 5, 0, 0)], d[(1, 2, 0, 0)]), ([2, 6], 6.0, 6.0));
        let d = device.matmul(rows, scalars([1, 2]).repeated(3)).unwrap();
        assert_eq!(d.as_slice(), [1.0, 2.0, 3.0, 8.0, 10.0, 12.0]);
        assert!(matches!(device.matmul(rows, scalars([1, 2])), Err(Error::Shape(_))));

        let backwards = Layout::row_major(DType::F32, 1, 2).batched(3, -2).with_offset(4);
        let resident =
            device.upload(MatrixView::new(&SIX, backwards).unwrap()).unwrap().repeated(2);
        assert_eq!(resident.download::<f32>().unwrap().as_slice(), [5.0, 6.0, 3.0, 4.0, 1.0, 2.0]);
        assert_eq!(resident.batch(0, 3).unwrap().download::<f32>().unwrap().as_slice(), [3.0, 4.0]);
    }
}

#[test]
fn one_call_has_every_term() {
    let view = |values, rows, cols| MatrixView::<f32>::row_major(values, rows, cols).unwrap();
    let bytes = MatrixView::row_major(&[1_i8, 2, 3, 4], 2, 2).unwrap();
    let ones = [Fp8::from_f32(1.0); 130];
    let ones = MatrixView::row_major(&ones, 1, 130).unwrap();
    for device in devices() {
        let run = |product: Matmul<'_>| product.run::<f32>(&device).unwrap().into_vec();
        let gram = Matmul::new(six(), six().transposed()).alpha(-1.0).c(view(&SIX[..4], 2, 2));
        assert_eq!(run(gram), [-13.0, -30.0, -29.0, -73.0]);
        for alpha in [1e40, 1e-50] {
            let refusal = gram.alpha(alpha).run::<f32>(&device).unwrap_err().to_string();
            assert!(refusal.contains("outside the range"), "{refusal}");
        }
        let layer = gram.beta(2.0).bias(view(&[20.0, 70.0], 2, 1)).activation(Activation::Relu);
        assert_eq!(run(layer), [8.0, 0.0, 44.0, 1.0]);
        let scaled = Matmul::new(bytes, bytes).scale_a(view(&[0.5], 1, 1));
        assert_eq!(run(scaled.scale_b(view(&[2.0, -1.0], 1, 2))), [7.0, -5.0, 15.0, -11.0]);
        let (of_a, of_b) = (view(&[1.0, 10.0], 1, 2), view(&[0.5, 100.0], 2, 1));
        assert_eq!(run(Matmul::new(ones, ones.transposed()).block_scales(of_a, of_b)), [2064.0]);
        let experts = MatrixView::batched(&[10.0_f32, 100.0, 1000.0], [1, 3], 1, 1).unwrap();
        let grouped = Matmul::new(view(&SIX, 6, 1), experts).groups(&[1, 3, 3, 5]);
        assert_eq!(run(grouped), [0.0, 20.0, 30.0, 4000.0, 5000.0, 0.0]);
        assert!(matches!(grouped.groups(&[]).run::<f32>(&device), Err(Error::Shape(_))));
    }
}

#[test]
fn b_may_be_narrower_or_quantised() {
    let halves = SIX.map(f16::from_f32);
    let format = WeightFormat::per_column(4).unwrap();
    // The columns are [1, 2, 3] / 2 and [−8, 7, 0] · 2.
    let weights =
        Weights::from_codes(format, [1, 3, 2], &[0xa9, 0x0b, 0xf0, 0x08], &[0.5, 2.0], &[]);
    let weights = weights.unwrap();
    for device in devices() {
        let d = device.matmul(six(), MatrixView::col_major(&halves, 3, 2).unwrap()).unwrap();
        assert_eq!(d.as_slice(), [14.0_f32, 32.0, 32.0, 77.0]);
        assert_eq!(device.matmul(six(), &weights).unwrap().as_slice(), [7.0, 12.0, 16.0, 6.0]);

        let resident = device.upload_weights(&weights).unwrap();
        assert!(matches!(resident.download::<i8>(), Err(Error::InvalidArgument(_))));
        let packed = bytemuck::cast_slice::<u8, i8>(weights.bytes());
        assert!(matches!(
            MatrixView::new(packed, weights.layout()),
            Err(Error::InvalidArgument(_))
        ));
    }
}

#[test]
fn an_import_reaches_the_device_part_by_part() {
    let (k, n) = (2048, 9001);
    let mut blocks = vec![0; k * n / 32 * 34];
    fastrand::Rng::with_seed(1).fill(&mut blocks);
    blocks.chunks_mut(34).for_each(|block| block[1] = 0x20);
    let import = anygemm::Import::gguf(WeightFormat::Q8_0, [1, k, n], &blocks).unwrap();
    let packed = import.pack().unwrap();
    for device in devices() {
        let (weights, mut found) = (device.import(&import).unwrap(), vec![0; packed.bytes().len()]);
        weights.buffer().read(0, &mut found).unwrap();
        assert!(found == packed.bytes() && weights.layout() == packed.layout(), "{device}");
    }
}

#[test]
fn a_launch_brings_the_extras_of_its_plan() {
    for device in devices() {
        let (a, d) = (device.upload(six()).unwrap(), device.zeros(DType::F32, 2, 2).unwrap());
        let (b, bias) = (a.transposed(), a.block(0..1, 0..2).unwrap());
        let problem = Problem::new(a.layout(), b.layout(), d.layout()).unwrap();
        let plan = device.plan(&problem.with_bias(bias.layout()).unwrap()).unwrap();
        let (args, in_d) = (Args::new(&a, &b, &d), d.block(0..1, 0..2).unwrap());
        for wrong in [args, args.bias(&bias).scale_b(&bias)] {
            assert!(matches!(plan.launch(wrong), Err(Error::InvalidArgument(_))));
        }
        assert!(matches!(plan.launch(args.bias(&in_d)), Err(Error::Overlap(_))));
        plan.launch(args.bias(&bias)).unwrap();
        assert_eq!(d.download::<f32>().unwrap().as_slice(), [15.0, 34.0, 33.0, 79.0]);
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
fn handles_and_futures_cross_threads(device: &Device, matrix: &DeviceMatrix) {
    fn shared<T: Send + Sync>() {}
    fn sent(_: impl Future + Send) {}
    shared::<(Device, Plan, Buffer, DeviceMatrix, Weights, Error)>();
    sent(Device::auto_async());
    sent(device.copy_async(matrix, matrix));
    sent(device.matmul_async(six(), six()));
    sent(Matmul::new(six(), six()).run_async::<f32>(device));
}

#[test]
fn a_write_changes_the_matrix_and_nothing_else() {
    for device in devices() {
        let whole = device.zeros(DType::F32, 3, 4).unwrap();
        let all = || whole.download::<f32>().unwrap().into_vec().into_iter().map(|it| it as u8);
        whole.block(1..3, 1..4).unwrap().write(six()).unwrap();
        assert!(all().eq([0, 0, 0, 0, 0, 1, 2, 3, 0, 4, 5, 6]));
        whole.block(0..3, 0..2).unwrap().transposed().write(six()).unwrap();
        assert!(all().eq([1, 4, 0, 0, 2, 5, 2, 3, 3, 6, 5, 6]));

        // Every other element, backwards, as a batch.
        let layout = Layout::strided(DType::F32, 1, 3, 0, -2).batched(2, -6).with_offset(11);
        let scattered = DeviceMatrix::new(whole.buffer(), layout).unwrap();
        scattered.write(MatrixView::batched(&SIX, [1, 2], 1, 3).unwrap()).unwrap();
        assert!(all().eq([1, 6, 0, 5, 2, 4, 2, 3, 3, 2, 5, 1]));
        whole.block(0..0, 0..3).unwrap().write(six().block(0..0, 0..3).unwrap()).unwrap();
        whole.write(&device.zeros(DType::F32, 3, 4).unwrap().download::<f32>().unwrap()).unwrap();
        assert!(all().eq([0; 12]));
    }
}

#[test]
fn a_write_may_start_and_end_inside_words() {
    for device in devices() {
        let mut expected = vec![-1_i8; 5 * 11];
        let whole = device.upload(MatrixView::row_major(&expected, 5, 11).unwrap()).unwrap();
        for (nth, (rows, cols)) in
            (1..).zip([(0..5, 1..11), (1..4, 2..3), (4..5, 9..11), (0..2, 5..8)])
        {
            let values: Vec<_> = (0..rows.len() * cols.len()).map(|at| at as i8 + nth).collect();
            let block = whole.block(rows.clone(), cols.clone()).unwrap();
            block.write(MatrixView::row_major(&values, rows.len(), cols.len()).unwrap()).unwrap();
            for (row, values) in rows.zip(values.chunks(cols.len())) {
                expected[row * 11..][cols.clone()].copy_from_slice(values);
            }
            assert_eq!(whole.download::<i8>().unwrap().as_slice(), expected, "{device}");
        }

        // Several elements share a word, and the rows are far apart.
        let far = device.zeros(DType::I8, 2, 20 << 20).unwrap().block(0..2, 0..6).unwrap();
        let [_, odd] = far.alternate_columns().unwrap();
        odd.write(MatrixView::row_major(&[1_i8, 2, 3, 4, 5, 6], 2, 3).unwrap()).unwrap();
        assert_eq!(far.download::<i8>().unwrap().as_slice(), [0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6]);
        assert!(matches!(odd.alternate_columns(), Err(Error::Shape(_))));
    }
}

#[test]
fn a_write_that_is_refused_changes_nothing() {
    for device in devices() {
        let (whole, ones) = (device.zeros(DType::F16, 3, 3).unwrap(), [f16::ONE; 4]);
        let ones = MatrixView::row_major(&ones, 2, 2).unwrap();
        assert!(matches!(whole.write(ones), Err(Error::Shape(_))));
        assert!(matches!(whole.write(six()), Err(Error::InvalidArgument(_))));
        let repeated = DeviceMatrix::new(whole.buffer(), Layout::strided(DType::F16, 2, 2, 0, 1));
        assert!(matches!(repeated.unwrap().write(ones), Err(Error::Overlap(_))));
        assert_eq!(whole.download::<f16>().unwrap().as_slice(), [f16::ZERO; 9]);
    }
}

#[test]
fn arguments_know_their_problem() {
    let device = devices().next().unwrap();
    let zeros = |dtype, rows, cols| device.zeros(dtype, rows, cols).unwrap();
    let (a, b, d) = (zeros(DType::Fp8, 2, 256), zeros(DType::Fp8, 256, 3), zeros(DType::F32, 2, 3));
    let (of_a, of_b) = (zeros(DType::F32, 2, 2), zeros(DType::F32, 2, 1));
    let plain = Problem::new(a.layout(), b.layout(), d.layout()).unwrap();
    let args = Args::new(&a, &b, &d);
    assert_eq!(args.c(&d).problem().unwrap(), plain.with_c(d.layout()).unwrap());
    assert_eq!(args.scale_a(&of_b).problem().unwrap(), plain.with_scale_a(of_b.layout()).unwrap());
    let by_blocks = plain.with_block_scales(of_a.layout(), of_b.layout()).unwrap();
    assert_eq!(args.block_scales(&of_a, &of_b).problem().unwrap(), by_blocks);
    assert!(matches!(Args::new(&b, &a, &d).problem(), Err(Error::Shape(_))));
}

#[test]
fn a_result_is_an_input_of_the_next_call() {
    for device in devices() {
        let gram = device.matmul(six(), six().transposed()).unwrap();
        assert_eq!(device.matmul(&gram, &gram).unwrap()[(0, 0)], 14.0 * 14.0 + 32.0 * 32.0);
    }
}

#[test]
fn elements_have_the_librarys_default_outputs() {
    use anygemm::internal::arrays::Rules;
    use anygemm::internal::{Slots, Stored};

    fn check<T: anygemm::Element>() {
        let inputs = Slots::from([Stored::Elements(T::DTYPE); 3]);
        assert_eq!(Rules::Library.default_output(&inputs), <T::Output as anygemm::Element>::DTYPE);
    }
    check::<f64>();
    check::<f32>();
    check::<anygemm::f16>();
    check::<anygemm::bf16>();
    check::<anygemm::Fp8>();
    check::<anygemm::Bf8>();
    check::<i8>();
}
