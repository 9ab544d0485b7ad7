//! The CPU's threads: its own, and those that share it as one queue.

#![cfg(feature = "cpu")]

use std::sync::Barrier;
use std::thread;

use anygemm::{Args, Backend, DType, Device, DeviceMatrix, Matmul, MatrixView, WeightFormat};
use rayon::prelude::*;

fn filled(device: &Device, value: f32, rows: usize, cols: usize) -> DeviceMatrix {
    device.upload(MatrixView::row_major(&vec![value; rows * cols], rows, cols).unwrap()).unwrap()
}

fn values(matrix: &DeviceMatrix) -> Vec<f32> {
    matrix.download().unwrap().into_vec()
}

/// Runs both at once, each so many times.
fn side_by_side(times: usize, calls: [&(dyn Fn() + Sync); 2]) {
    let start = &Barrier::new(2);
    thread::scope(|scope| {
        for call in calls {
            scope.spawn(move || {
                start.wait();
                (0..times).for_each(|_| call());
            });
        }
    });
}

#[test]
fn threads_that_accumulate_into_one_matrix_lose_nothing() {
    let device = Device::new(Backend::Cpu).unwrap();
    let (a, d) = (filled(&device, 0.125, 64, 64), filled(&device, 0.0, 64, 64));
    let args = Args::new(&a, &a, &d).c(&d);
    let plan = device.plan(&args.problem().unwrap()).unwrap();
    let add_one = || plan.launch(args).unwrap();
    side_by_side(1000, [&add_one, &add_one]);
    assert_eq!(values(&d), [2000.0; 64 * 64]);
}

#[test]
fn the_tasks_of_the_callers_rayon_may_share_a_matrix() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(4).build().unwrap();
    let device = pool.install(|| Device::new(Backend::Cpu)).unwrap();
    let (a, d) = (filled(&device, 1.0, 128, 1), filled(&device, 0.0, 128, 1100));
    let one = filled(&device, 1.0, 1, 1100);
    let args = Args::new(&a, &one, &d).c(&d);
    let plan = device.plan(&args.problem().unwrap()).unwrap();
    let add = || (0..100).into_par_iter().try_for_each(|_| plan.launch(args)).unwrap();
    side_by_side(1, [&|| pool.install(add), &add]);
    assert_eq!(values(&d), vec![200.0; 128 * 1100]);
}

#[test]
fn launches_that_read_each_others_output_take_turns() {
    let device = Device::new(Backend::Cpu).unwrap();
    let (one, [x, y]) = (filled(&device, 1.0, 1, 1), [(); 2].map(|()| filled(&device, 0.0, 1, 1)));
    let plan = device.plan(&Args::new(&one, &one, &x).c(&y).problem().unwrap()).unwrap();
    let one_more = |from, to| plan.launch(Args::new(&one, &one, to).c(from)).unwrap();
    side_by_side(5000, [&|| one_more(&x, &y), &|| one_more(&y, &x)]);
    assert_eq!((values(&x)[0] - values(&y)[0]).abs(), 1.0);
}

#[test]
fn a_strided_write_is_seen_whole_or_not_at_all() {
    let device = Device::new(Backend::Cpu).unwrap();
    let column = device.zeros(DType::F32, 4096, 2).unwrap().block(0..4096, 0..1).unwrap();
    let write = |value: f32| column.write(MatrixView::row_major(&[value; 4096], 4096, 1)?);
    let is_whole = || assert!(values(&column).windows(2).all(|pair| pair[0] == pair[1]));
    side_by_side(200, [&|| write(1.0).and(write(2.0)).unwrap(), &is_whole]);
}

#[test]
fn inputs_may_lie_in_the_buffer_of_a_result_of_many_tiles() {
    let whole = filled(&Device::new(Backend::Cpu).unwrap(), 2.0, 400, 606);
    let [a, b, d] = [0..3, 3..6, 6..606].map(|cols| whole.block(0..400, cols).unwrap());
    let (b, d) = (b.transposed(), d.block(0..400, 0..400).unwrap());
    let args = Args::new(&a, &b, &d).c(&d);
    whole.buffer().device().plan(&args.problem().unwrap()).unwrap().launch(args).unwrap();
    let row = [[2.0; 6].as_slice(), &[14.0; 400], &[2.0; 200]].concat();
    assert_eq!(values(&whole), row.repeat(400));
}

#[test]
fn the_bits_do_not_depend_on_the_number_of_threads() {
    let (mut rng, n, k) = (fastrand::Rng::with_seed(1), 1101, 1300);
    let random: Vec<_> = (0..n * k).map(|_| rng.f32() - 0.5).collect();
    let by_rows = MatrixView::row_major(&random, k, n).unwrap();
    let by_columns = MatrixView::col_major(&random, k, n).unwrap();
    let weights = by_columns.quantize(WeightFormat::grouped(4, 32).unwrap()).unwrap();
    let products = |threads: usize| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let device = pool.install(|| Device::new(Backend::Cpu)).unwrap();
        let all =
            [device.upload(by_rows), device.upload(by_columns), device.upload_weights(&weights)];
        let product = |m: usize, b: &DeviceMatrix| {
            let a = device.upload(MatrixView::row_major(&random[..m * k], m, k).unwrap()).unwrap();
            let d = device.zeros(DType::F32, m, n).unwrap();
            let args = Args::new(&a, b, &d);
            device.plan(&args.problem().unwrap()).unwrap().launch(args).unwrap();
            values(&d)
        };
        all.map(Result::unwrap).map(|b| [1, 7, 35].map(|m| product(m, &b)))
    };
    let alone = products(1);
    assert!([2, 3, 16].into_iter().all(|threads| products(threads) == alone));
}

#[test]
fn a_layer_of_experts_has_the_same_bits_on_any_threads() {
    let (mut rng, m, n, k) = (fastrand::Rng::with_seed(1), 40, 300, 260);
    let random: Vec<_> = (0..4 * 2 * n * k).map(|_| rng.f32() - 0.5).collect();
    let routes: Vec<_> = (0..2 * m).map(|_| rng.i32(0..4)).collect();
    let experts = MatrixView::batched(&random, [1, 4], 2 * n, k).unwrap().transposed();
    let [b, up] = experts.alternate_columns().unwrap();
    let first = |cols: usize| MatrixView::row_major(&random[..m * cols], m, cols).unwrap();
    let layer = Matmul::new(first(k), b).gate_by(up).route_weights(first(2));
    let layer = layer.routes(MatrixView::row_major(&routes, m, 2).unwrap());
    let [alone, shared] = [1, 5].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| layer.run::<f32>(&Device::new(Backend::Cpu).unwrap())).unwrap().into_vec()
    });
    assert_eq!(alone, shared);
}
