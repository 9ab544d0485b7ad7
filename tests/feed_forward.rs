//! Gates, routes, lookups and copies through the public API, on the CPU and on wgpu. The values are small
//! whole numbers, so every order of sums gives the same. `anygemm verify` tests the arithmetic.

#![cfg(any(feature = "cpu", feature = "wgpu"))]

use anygemm::{
    Activation, Args, Backend, DType, Device, Error, Fp8, Layout, Matmul, MatrixView, PlanOptions,
    Problem, WeightFormat, Weights, bf16, f16,
};

fn devices() -> impl Iterator<Item = Device> {
    let built = [(Backend::Cpu, cfg!(feature = "cpu")), (Backend::Wgpu, cfg!(feature = "wgpu"))];
    let open = |(backend, _)| Device::builder().backend(backend).tuning_file(None).open().unwrap();
    built.into_iter().filter(|it| it.1).map(open)
}

fn whole_numbers(count: usize, seed: u64) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| rng.i8(-3..=3).into()).collect()
}

fn rows<T: anygemm::Element>(values: &[T], rows: usize) -> MatrixView<'_, T> {
    MatrixView::row_major(values, rows, values.len() / rows).unwrap()
}

/// Weights that have exactly these values, column after column.
fn exact_weights(values: &[f32], shape: [usize; 3]) -> Weights {
    let codes: Vec<_> = values.iter().map(|it| (it + 128.0) as u8).collect();
    let scales = vec![1.0; shape[0] * shape[2]];
    Weights::from_codes(WeightFormat::per_column(8).unwrap(), shape, &codes, &scales, &[]).unwrap()
}

fn dot(x: &[f32], y: &[f32]) -> f32 {
    x.iter().zip(y).map(|(x, y)| x * y).sum()
}

#[test]
fn a_gate_takes_two_matrices_or_the_parts_of_one() {
    for (device, [m, n, k]) in
        devices().flat_map(|it| [[3, 70, 40], [300, 2, 9]].map(|size| (it.clone(), size)))
    {
        let [x, w, biases] =
            [m * k, 2 * n * k, 2 * n].map(|count| whole_numbers(count, count as u64));
        let (bias, up_bias) = biases.split_at(n);
        let expected = |columns: &dyn Fn(usize) -> [usize; 2]| -> Vec<f32> {
            let element = |at: usize| {
                let [b, up] =
                    columns(at % n).map(|col| 2.0 * dot(&x[at / n * k..], &w[col * k..][..k]));
                (b + bias[at % n]).max(0.0) * (up + up_bias[at % n])
            };
            (0..m * n).map(element).collect()
        };
        let run = |product: Matmul<'_>| {
            let product = product.alpha(2.0).bias(rows(bias, 1)).up_bias(rows(up_bias, 1));
            product.activation(Activation::Relu).run::<f32>(&device).unwrap().into_vec()
        };
        let (x, dense, packed) =
            (rows(&x, m), rows(&w, 2 * n).transposed(), exact_weights(&w, [1, k, 2 * n]));
        let halves = [0..n, n..2 * n].map(|cols| dense.block(0..k, cols).unwrap());
        for ([b, up], [packed_b, packed_up], expected) in [
            (halves, packed.halves().unwrap(), expected(&|col| [col, n + col])),
            (
                dense.alternate_columns().unwrap(),
                packed.alternate_columns().unwrap(),
                expected(&|col| [2 * col, 2 * col + 1]),
            ),
        ] {
            assert_eq!(run(Matmul::new(x, b).gate_by(up)), expected, "{device}");
            assert_eq!(run(Matmul::new(x, &packed_b).gate_by(&packed_up)), expected, "{device}");
        }
    }
}

#[test]
fn up_has_scales_of_its_own() {
    let ones = [Fp8::from_f32(1.0); 130];
    for device in devices() {
        let run = |product: Matmul<'_>| product.run::<f32>(&device).unwrap().into_vec();
        let bytes =
            Matmul::new(rows(&[1_i8, 2], 1), rows(&[3_i8, 4], 2)).gate_by(rows(&[5_i8, 6], 2));
        let scaled =
            bytes.scale_a(rows(&[2.0], 1)).scale_b(rows(&[0.5], 1)).up_scale(rows(&[-1.0], 1));
        assert_eq!(run(scaled), [11.0 * -34.0], "{device}");
        let blocks = Matmul::new(rows(&ones, 1), rows(&ones, 130)).gate_by(rows(&ones, 130));
        let blocks = blocks.block_scales(rows(&[1.0, 2.0], 1), rows(&[0.5, 1.0], 2));
        assert_eq!(run(blocks.up_scale(rows(&[1.0, 8.0], 2))), [68.0 * 160.0], "{device}");
        assert!(matches!(blocks.run::<f32>(&device), Err(Error::InvalidArgument(_))));
    }
}

#[test]
fn routes_name_each_rows_experts() {
    let (m, t, n, k, experts) = (37, 3, 21, 50, 5);
    let [x, w, bias, c, mut shares] = [m * t * k, experts * n * k, experts * n, m * t * n, m * t]
        .map(|count| whole_numbers(count, count as u64));
    let routes: Vec<_> = (0..m * t).map(|at| [0, 4, -1, 2, 2, 5, 1_i64 << 32, 1][at % 8]).collect();
    let expert = |pair: usize| usize::try_from(routes[pair]).ok().filter(|&it| it < experts);
    (0..m * t).filter(|&pair| expert(pair).is_none()).for_each(|pair| shares[pair] = f32::NAN);
    let dense = MatrixView::batched(&w, [1, experts], n, k).unwrap().transposed();
    let (packed, biases) = (
        exact_weights(&w, [experts, k, n]),
        MatrixView::batched(&bias, [1, experts], 1, n).unwrap(),
    );
    for (device, of_a) in devices().flat_map(|it| [m, m * t].map(|rows| (it.clone(), rows))) {
        let slot = |pair: usize, col: usize| {
            let (row, column) = (pair / (m * t / of_a), expert(pair)? * n + col);
            Some(dot(&x[row * k..][..k], &w[column * k..]) + bias[column])
        };
        let each: Vec<_> =
            (0..m * t * n).map(|at| slot(at / n, at % n).map_or(0.0, |it| it + c[at])).collect();
        let sum = |at: usize| -> f32 {
            (at / n * t..).take(t).filter_map(|pair| Some(shares[pair] * slot(pair, at % n)?)).sum()
        };
        let summed: Vec<_> = (0..m * n).map(|at| sum(at) + 2.0 * c[at]).collect();
        let a = rows(&x[..of_a * k], of_a);
        for product in [Matmul::new(a, dense), Matmul::new(a, &packed)] {
            let product = product.bias(biases).routes(rows(&routes, m));
            assert_eq!(
                product.c(rows(&c, m * t)).run::<f32>(&device).unwrap().as_slice(),
                each,
                "{device}"
            );
            let product = product.route_weights(rows(&shares, m)).c(rows(&c[..m * n], m)).beta(2.0);
            assert_eq!(product.run::<f32>(&device).unwrap().as_slice(), summed, "{device}");
        }
    }
}

#[test]
fn slots_are_rounded_to_a_16_bit_output_before_they_are_summed() {
    let experts = MatrixView::batched(&[257.0_f32, -256.0], [1, 2], 1, 1).unwrap();
    let product = Matmul::new(rows(&[1.0_f32], 1), experts).routes(rows(&[0, 1], 1));
    let product = product.route_weights(rows(&[1.0_f32; 2], 1));
    for device in devices() {
        assert_eq!(product.run::<f32>(&device).unwrap().as_slice(), [1.0]);
        assert_eq!(product.run::<bf16>(&device).unwrap().as_slice(), [bf16::ZERO]);
    }
}

#[test]
fn a_routed_sum_may_add_to_its_own_output() {
    for device in devices() {
        let experts = MatrixView::batched(&[1.0_f32, 10.0, 100.0, 1000.0], [1, 2], 1, 2).unwrap();
        let [b, up] = device.upload(experts).unwrap().alternate_columns().unwrap();
        let all = device.upload(rows(&[1.0_f32, 0.5, 7.0, 2.0, 0.25, 9.0], 2)).unwrap();
        let [a, shares, d] = [0, 1, 2].map(|col| all.block(0..2, col..col + 1).unwrap());
        let routes = device.upload(rows(&[1, 0], 2)).unwrap();
        let args = Args::new(&a, &b, &d).up(&up).routes(&routes).route_weights(&shares).c(&d);
        device.plan(&args.problem().unwrap()).unwrap().launch(args).unwrap();
        assert_eq!(
            all.download::<f32>().unwrap().as_slice(),
            [1.0, 0.5, 50_007.0, 2.0, 0.25, 19.0]
        );
    }
}

#[test]
fn a_lookup_reads_columns_of_dense_or_packed_weights() {
    let (k, n) = (150, 20);
    let (values, indices) = (whole_numbers(k * n, 1), [19_i64, -1, 0, 20, 7, 19]);
    let column =
        |&at: &i64| values.chunks(k).nth(at as usize).map_or(vec![0.0; k], <[f32]>::to_vec);
    let expected: Vec<_> = indices.iter().flat_map(column).map(f16::from_f32).collect();
    let halves: Vec<_> = values.iter().copied().map(f16::from_f32).collect();
    for device in devices() {
        let indices = device.upload(rows(&indices, 6)).unwrap();
        for table in [
            device.upload(rows(&values, n).transposed()),
            device.upload(rows(&halves, n).transposed()),
            device.upload_weights(&exact_weights(&values, [1, k, n])),
        ] {
            let d = device.upload(rows(&vec![f16::NAN; 6 * k], 6)).unwrap();
            device.lookup(&indices, &table.unwrap(), &d).unwrap();
            assert_eq!(d.download::<f16>().unwrap().as_slice(), expected, "{device}");
        }
    }
}

#[test]
fn one_plan_copies_into_a_growing_cache() {
    for device in devices() {
        let (new, cache) = (
            device.upload(rows(&[1_i8, 2, 3], 3)).unwrap(),
            device.zeros(DType::I8, 3, 3).unwrap(),
        );
        let column = |col: usize| cache.block(0..3, col..col + 1).unwrap();
        let plan = device.plan(&Args::copy(&new, &column(0)).problem().unwrap()).unwrap();
        plan.launch(Args::copy(&new, &column(1))).unwrap();
        device.copy(&cache.block(1..3, 1..2).unwrap(), &cache.block(0..2, 2..3).unwrap()).unwrap();
        assert_eq!(
            cache.download::<i8>().unwrap().as_slice(),
            [0, 1, 2, 0, 2, 3, 0, 3, 0],
            "{device}"
        );

        assert!(matches!(device.copy(&column(0), &column(0)), Err(Error::Overlap(_))));
        assert!(matches!(device.copy(&new, &cache), Err(Error::Shape(_))));
        let one = new.block(0..1, 0..1).unwrap();
        let d = device.zeros(DType::I8, 1, 1).unwrap();
        let product = device.plan(&Args::new(&one, &one, &d).problem().unwrap()).unwrap();
        assert!(matches!(product.launch(Args::copy(&one, &d)), Err(Error::InvalidArgument(_))));
    }
}

#[test]
#[cfg(feature = "wgpu")]
fn a_lookup_a_routed_gate_and_a_copy_go_into_the_callers_encoder() {
    let device = devices().last().unwrap();
    let experts = MatrixView::batched(&[1.0_f32, 10.0, 100.0, 1000.0], [1, 2], 1, 2).unwrap();
    let [b, up] = device.upload(experts).unwrap().alternate_columns().unwrap();
    let (table, ids) = (
        device.upload(rows(&[2.0_f32, 3.0], 1)).unwrap(),
        device.upload(rows(&[1, 0], 2)).unwrap(),
    );
    let [x, y, kept] = [(); 3].map(|()| device.zeros(DType::F32, 2, 1).unwrap());
    let (raw, queue) = anygemm::wgpu::raw_device(&device).unwrap();
    let mut encoder = raw.create_command_encoder(&Default::default());
    for args in [
        Args::lookup(&ids, &table, &x),
        Args::new(&x, &b, &y).up(&up).routes(&ids),
        Args::copy(&y, &kept),
    ] {
        let plan = device.plan(&args.problem().unwrap()).unwrap();
        let workspace = device.allocate(plan.workspace()).unwrap();
        assert!(!anygemm::wgpu::export(&plan, args).unwrap().passes.is_empty());
        assert!(plan.kernel(args).unwrap().is_some());
        anygemm::wgpu::bind(&plan, args.workspace(&workspace)).unwrap().record(&mut encoder);
    }
    queue.submit([encoder.finish()]);
    assert_eq!(kept.download::<f32>().unwrap().as_slice(), [900_000.0, 40.0]);
}

#[test]
fn lookups_and_copies_have_no_kernels_to_choose_from() {
    let (table, options) = (Layout::row_major(DType::F32, 4, 4), PlanOptions::new());
    let indices = Layout::row_major(DType::I64, 4, 1);
    for problem in
        [Problem::lookup(indices, table, table).unwrap(), Problem::copy(table, table).unwrap()]
    {
        assert_eq!(anygemm::kernels("wgsl", &problem).unwrap(), []);
        assert!(matches!(
            anygemm::emit("wgsl", &problem, &options),
            Err(Error::InvalidArgument(_))
        ));
        assert!(devices().all(|it| it.candidates(&problem, &options).unwrap().is_empty()));
    }
}
