//! HIP's decoders that `verify --quick` may not reach, on the stand-in for ROCm. `tests/run hip-model` runs these.

use anygemm::DType::{self, Bf16, F16, F32};
use anygemm::{
    Args, Backend, Device, Layout, MatrixView, PlanOptions, Problem, Schedule, Split, WeightFormat,
    Weights, bf16, f16,
};
use anygemm_conformance::random::Fill;
use anygemm_conformance::trial::Trial;

fn by_chunks(a: DType, tile: &str) -> PlanOptions {
    PlanOptions::new().kernel(format!("vector-{a}-fma-{tile}")).split(Split::None)
}

#[test]
#[ignore = "needs the stand-in for ROCm"]
fn the_kernels_that_take_chunks_decode_in_every_way() {
    let device = Device::new(Backend::Hip).unwrap();
    // Each k is two or three tiles. The last is short, and ends inside a chunk if the format allows that.
    let cases = [
        (F16, "q2_k", 2304),
        (Bf16, "q3_k", 2304),
        (F16, "q5_1", 2080),
        (F32, "q6_k", 2304),
        (F16, "iq1_m", 2304),
        (Bf16, "iq3_s", 2304),
        (F16, "iq4_nl", 2080),
        (F32, "nf4", 2071),
        (F16, "int8-g16-zeros", 2071),
    ];
    let tiles = ["4x32x1024", "1x16x2048", "1x32x1024"].into_iter().cycle();
    for ((a, name, k), tile) in cases.into_iter().zip(tiles) {
        let format = WeightFormat::named(name).unwrap();
        let [a_layout, d] = [(a, k), (F32, 37)].map(|(it, cols)| Layout::row_major(it, 3, cols));
        let problem = Problem::new(a_layout, Layout::weights(format, k, 37), d).unwrap();
        for fill in [Fill::Integers, Fill::Model] {
            let outcome = Trial::new(problem, fill).unwrap().run_with(&device, &by_chunks(a, tile));
            outcome.unwrap_or_else(|error| panic!("{name} beside {a}: {error:#}"));
        }
    }
}

/// A column has one of the codes among zeros. The last has a one, and a NaN of all ones for its scale.
#[test]
#[ignore = "needs the stand-in for ROCm"]
fn every_fp8_code_keeps_its_value_and_nans_stay() {
    const K: usize = 128;
    const N: usize = 257;
    let (mut codes, mut scales) = (vec![0; K * N], [0.5; N]);
    (0..N).for_each(|col| codes[col * K + col % K] = col.try_into().unwrap_or(0x38));
    scales[N - 1] = f32::from_bits(u32::MAX);
    let weights = Weights::from_codes(WeightFormat::FP8, [1, K, N], &codes, &scales, &[]).unwrap();
    let known = |value: f32| Some(value).filter(|it| !it.is_nan());
    let columns = weights.dequantize().unwrap();
    let expected: Vec<_> = columns.chunks(K).map(|it| known(it.iter().sum())).collect();
    assert_eq!(expected.iter().filter(|it| it.is_none()).count(), 3);

    let device = Device::new(Backend::Hip).unwrap();
    let (b, d) = (device.upload_weights(&weights).unwrap(), device.zeros(F32, 1, N).unwrap());
    let in_f16 = device.upload(MatrixView::row_major(&[f16::ONE; K], 1, K).unwrap()).unwrap();
    let in_bf16 = device.upload(MatrixView::row_major(&[bf16::ONE; K], 1, K).unwrap()).unwrap();
    let by_tiles = PlanOptions::new().schedule(Schedule::Prefetch);
    for (a, options) in [(&in_f16, by_chunks(F16, "1x32x1024")), (&in_bf16, by_tiles)] {
        let problem = Problem::new(a.layout(), b.layout(), d.layout()).unwrap();
        device.plan_with(&problem, &options).unwrap().launch(Args::new(a, &b, &d)).unwrap();
        let found = d.download::<f32>().unwrap();
        assert_eq!(found.as_slice().iter().copied().map(known).collect::<Vec<_>>(), expected);
    }
}
