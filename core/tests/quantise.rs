//! Quantising A on its way to the integer and fp8 instructions.

use anygemm_core::internal::quantise::{Quantise, Quantised};
use anygemm_core::internal::select;
use anygemm_core::internal::target::{Target, Wgsl};
use anygemm_core::{Compute, DType, Layout, PlanOptions, Precision, Problem, WeightFormat};

fn layer(m: usize, format: WeightFormat, compute: Compute) -> Problem {
    let [a, d] = [4096, 14_336].map(|cols| Layout::row_major(DType::F32, m, cols));
    Problem::new(a, Layout::weights(format, 4096, 14_336), d).unwrap().with_compute(compute)
}

fn is_offered(target: &Target, problem: Problem, options: &PlanOptions) -> bool {
    let choices = select::able(target, &problem, options).unwrap();
    choices.iter().any(|it| it.policy.types.quantised.is_some())
}

#[test]
fn the_copy_has_each_k_once_and_in_its_own_span() {
    for span in [1, 16, 32] {
        let quantised = Quantised::new(32, span);
        let mut ks: Vec<u32> = (0..128).map(|position| quantised.k_at(position)).collect();
        assert!((0..).zip(&ks).all(|(position, k)| position / span == k / span));
        ks.sort_unstable();
        assert!(ks.into_iter().eq(0..128));
    }
}

#[test]
fn a_peak_has_a_finite_inverse_or_is_nan() {
    let peak =
        |largest: f32| f32::from_bits(Quantise::peak(Quantise::magnitude(largest.to_bits())));
    assert_eq!([-3.5, f32::MAX].map(peak), [3.5, f32::MAX]);
    assert!([0.0, 1e-44, f32::MIN_POSITIVE].into_iter().all(|it| (448.0 / peak(it)).is_finite()));
    assert!([f32::NEG_INFINITY, f32::NAN].into_iter().all(|it| peak(it).is_nan()));
}

#[test]
fn a_is_quantised_only_by_permission_and_where_a_byte_holds_the_codes() {
    let any = PlanOptions::new();
    let named =
        ["sm_75", "sm_89", "sm_90a", "gfx942", "gfx1100"].map(|it| Target::named(it).unwrap());
    for target in named.into_iter().chain([Wgsl::full(), Wgsl::typical()]) {
        assert!(is_offered(&target, layer(64, WeightFormat::Q4_K, Compute::I8), &any));
        assert!(!is_offered(&target, layer(64, WeightFormat::Q4_K, Compute::F16), &any));
        assert!(!is_offered(&target, layer(64, WeightFormat::NF4, Compute::I8), &any));
        assert!(!is_offered(&target, layer(64, WeightFormat::Q8_0, Compute::Fp8), &any));
        let invariant = any.clone().invariant(true);
        assert!(!is_offered(&target, layer(64, WeightFormat::Q4_K, Compute::I8), &invariant));
    }
}

#[test]
fn a_device_without_matrices_takes_the_dot_products() {
    let target = Target { instructions: Vec::new(), ..Wgsl::full() };
    for m in [8, 64, 2048] {
        let problem = layer(m, WeightFormat::Q4_K, Compute::I8);
        let best = select::best(&target, &problem, &PlanOptions::new()).unwrap();
        assert_eq!(best.describe(&target).precision, Precision::I8);
    }
}

#[test]
fn fp8_has_one_scale_for_a_row_where_the_weights_need_no_sums() {
    let int4 = WeightFormat::grouped(4, 128).unwrap();
    let cases = [
        (int4, Compute::Fp8, true),
        (int4.with_zeros().unwrap(), Compute::Fp8, true),
        (WeightFormat::Q4_K, Compute::Fp8, false),
        (int4, Compute::I8, false),
    ];
    for target in ["sm_89", "sm_90a"].map(|it| Target::named(it).unwrap()) {
        for (format, compute, by_rows) in cases {
            let policies = select::kernels(&target, &layer(2048, format, compute)).unwrap();
            let found: Vec<_> = policies.iter().filter_map(|it| it.types.quantised).collect();
            assert!(!found.is_empty() && found.iter().all(|it| it.by_rows == by_rows));
        }
    }
}
