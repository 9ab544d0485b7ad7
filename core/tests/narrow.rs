//! Rounding inputs on their way to the tensor cores.

use anygemm_core::internal::instruction::Instruction;
use anygemm_core::internal::launch::Launch;
use anygemm_core::internal::narrow::{Narrow, Part, TOP_EXPONENT};
use anygemm_core::internal::plan::{Kernel, Pass, Plan};
use anygemm_core::internal::select;
use anygemm_core::internal::target::{Target, Wgsl};
use anygemm_core::{Compute, DType, Layout, PlanOptions, Precision, Problem, WeightFormat};

fn layer(m: usize) -> Problem {
    let [a, d] = [4096, 14_336].map(|cols| Layout::row_major(DType::F32, m, cols));
    Problem::new(a, Layout::weights(WeightFormat::Q4_K, 4096, 14_336), d).unwrap()
}

fn precision(target: &Target, problem: Problem) -> Precision {
    select::best(target, &problem, &PlanOptions::new()).unwrap().describe(target).precision
}

#[test]
fn a_lines_largest_value_lands_at_the_top_of_f16_and_its_scale_undoes_that() {
    let top = f32::from(1_u16 << TOP_EXPONENT);
    for largest in [1e-30_f32, 0.3, 1.0, 65_520.0, 800_000.0, f32::MAX] {
        let [factor, scale] = Narrow::factors(largest.to_bits()).map(f32::from_bits);
        assert!((top..2.0 * top).contains(&(largest * factor)), "{largest}");
        assert_eq!(largest * factor / top * scale, largest);
    }
    assert!(Narrow::factors(0_u32).map(f32::from_bits).iter().all(|it| it.is_normal()));
}

#[test]
fn only_finite_magnitudes_count() {
    let values = [2.0, f32::NAN, -7.0, f32::NEG_INFINITY, 3.0].map(f32::to_bits);
    assert_eq!(values.into_iter().fold(0, Narrow::greater), 7_f32.to_bits());
}

#[test]
fn inputs_are_rounded_only_by_permission_and_where_that_pays() {
    let named =
        ["sm_75", "sm_89", "sm_90a", "gfx942", "gfx1100"].map(|it| Target::named(it).unwrap());
    for target in named.into_iter().chain([Wgsl::full()]) {
        assert_eq!(precision(&target, layer(512)), Precision::F32);
        assert_eq!(precision(&target, layer(512).with_compute(Compute::F16)), Precision::F16);
        let row = Problem::contiguous(Precision::F32, 1, 4096, 4096).unwrap();
        assert_eq!(precision(&target, row.with_compute(Compute::F16)), Precision::F32);
    }
    let halves =
        Problem::contiguous(Precision::Bf16, 4096, 4096, 4096).unwrap().with_compute(Compute::Bf16);
    assert_eq!(precision(&Wgsl::full(), halves), Precision::F16);
    assert_eq!(precision(&Target::named("sm_80").unwrap(), halves), Precision::Bf16);
}

#[test]
fn a_plan_that_may_round_refuses_a_problem_that_doesnt_allow_it() {
    let target = Target::named("sm_80").unwrap();
    let (exact, rounded) = (layer(8), layer(8).with_compute(Compute::F16));
    let launch = |planned, given| {
        Plan::exact(&target, planned, &PlanOptions::new()).unwrap().passes(&Launch::ideal(given))
    };
    assert!(launch(&rounded, &exact).unwrap_err().to_string().contains("may compute in f16"));
    assert!(launch(&exact, &rounded).is_ok());
}

#[test]
fn tf32_is_one_of_the_permissions() {
    assert_eq!(layer(1).with_tf32(true).compute(), Compute::Tf32);
    assert!(layer(1).with_compute(Compute::Tf32).tf32());
    assert_eq!(layer(1).with_tf32(true).with_tf32(false), layer(1));
    assert_eq!(layer(1).with_compute(Compute::F16).with_tf32(false).compute(), Compute::F16);
}

#[test]
fn the_parts_of_an_element_are_f16_that_add_up_to_it() {
    let mut random = fastrand::Rng::with_seed(1);
    let half = |part: Part, x: f32| {
        let (bits, less) = part.bits(x.to_bits());
        let value = f32::from_bits(bits) - less.map_or(0.0, f32::from_bits);
        DType::F16.decode(DType::F16.encode(value.into()))
    };
    for x in (0..1000).map(|_| (random.f32() - 0.5) * 65_536.0) {
        let error = half(Part::High, x) + half(Part::Low, x) - f64::from(x);
        assert!(error.abs() <= f64::from(x.abs()) / f64::from(1 << 22), "{x}");
        assert_eq!(half(Part::High, x), half(Part::FiniteHigh, x));
        assert_eq!(half(Part::Low, x), half(Part::Rest, x));
    }
    let of_infinity =
        [Part::High, Part::FiniteHigh, Part::Low, Part::Rest].map(|it| half(it, f32::NEG_INFINITY));
    assert_eq!(of_infinity, [f64::NEG_INFINITY, 0.0, 0.0, f64::NEG_INFINITY]);
}

#[test]
fn splitting_pays_only_where_f16_is_much_the_faster() {
    let large =
        Problem::contiguous(Precision::F32, 4096, 4096, 4096).unwrap().with_compute(Compute::Split);
    for (name, expected) in
        [("sm_90a", Precision::F16), ("sm_80", Precision::F16), ("sm_89", Precision::F32)]
    {
        assert_eq!(precision(&Target::named(name).unwrap(), large), expected, "{name}");
    }
}

#[test]
fn an_invariant_plan_narrows_at_every_size() {
    // Metal has matrices of f32 too, which sum as those of f16 do.
    let instructions = [DType::F16, DType::F32].map(|it| Instruction::cooperative(8, it)).into();
    let (metal, options) =
        (Target { instructions, ..Wgsl::full() }, PlanOptions::new().invariant(true));
    for target in [metal, Target::named("sm_80").unwrap()] {
        for [m, n, k] in [[1, 1, 1], [512, 512, 512], [1_000_000, 1, 1]] {
            let problem =
                Problem::contiguous(Precision::F32, m, n, k).unwrap().with_compute(Compute::F16);
            let choices = select::able(&target, &problem, &options).unwrap();
            assert!(
                !choices.is_empty()
                    && choices.iter().all(|it| it.policy.types.narrowed == [true; 2])
            );
        }
    }
}

#[test]
fn beside_weights_a_is_split_only_for_kernels_that_keep_their_codes() {
    let split = layer(512).with_compute(Compute::Split);
    for name in ["sm_80", "sm_90a"] {
        let target = Target::named(name).unwrap();
        let plan = Plan::exact(&target, &split, &PlanOptions::new()).unwrap();
        let passes = plan.passes(&Launch::ideal(&split)).unwrap();
        let scales_groups = |pass: &Pass| match plan.kernels()[pass.kernel] {
            Kernel::Product(policy) => Some(policy.scales_groups()),
            _ => None,
        };
        assert_eq!(passes.iter().filter_map(scales_groups).collect::<Vec<_>>(), [false, true]);
    }
    for target in [Wgsl::full(), Target::named("gfx942").unwrap()] {
        assert_eq!(precision(&target, split), Precision::F32);
    }
}

/// With fewer columns, a piece of the same work has more rows.
#[test]
fn a_launch_that_is_cut_less_than_the_bounds_still_has_room_for_its_copy() {
    let problem = |n, compute| {
        let [a, d] = [14_336, n].map(|cols| Layout::row_major(DType::F32, 4096, cols));
        let weights = Layout::weights(WeightFormat::Q4_K, 14_336, n);
        Problem::new(a, weights, d).unwrap().with_compute(compute)
    };
    for (compute, invariant) in [(Compute::I8, false), (Compute::F16, false), (Compute::F16, true)]
    {
        let options = PlanOptions::new().invariant(invariant);
        let plan = Plan::new(&Wgsl::full(), &problem(4096, compute), &options).unwrap();
        let kernel = plan.describe(&Launch::ideal(&problem(1024, compute))).unwrap();
        assert_eq!(kernel.name, plan.description().name);
    }
}
