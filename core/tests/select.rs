//! What selection chooses on NVIDIA targets, and what it says when it can't.

use anygemm_core::internal::plan::{Kernel, Plan};
use anygemm_core::internal::select;
use anygemm_core::internal::target::Target;
use anygemm_core::{
    DType, Error, Layout, PlanOptions, Precision, Problem, Schedule, Split, WeightFormat,
};

fn plan(target: &str, problem: Problem, options: PlanOptions) -> Result<Plan, Error> {
    Plan::exact(&Target::named(target).unwrap(), &problem, &options)
}

fn hopper(precision: Precision, [m, n, k]: [usize; 3]) -> Plan {
    plan("sm_90a", Problem::contiguous(precision, m, n, k).unwrap(), PlanOptions::new()).unwrap()
}

#[test]
fn large_products_take_the_best_instruction_that_the_contract_allows() {
    for &precision in Precision::ALL {
        let expected = match precision {
            Precision::F32 => "fma",
            Precision::F64 => "mma.sync",
            _ => "wgmma",
        };
        for size in [[4096; 3], [4095, 4097, 4093]] {
            let instruction = hopper(precision, size).description().instruction;
            assert!(instruction.starts_with(expected), "{precision} {size:?}: {instruction}");
        }
    }
}

#[test]
fn a_long_sum_is_split_and_one_row_is_streamed() {
    assert_ne!(hopper(Precision::Bf16, [128, 128, 100_000]).description().split, Split::None);
    assert_eq!(hopper(Precision::F32, [1, 8192, 4096]).description().schedule, Schedule::Vector);
}

/// Each round of other blocks would wait for its only tile of k, however fast the memory.
#[test]
fn many_short_sums_take_a_persistent_kernel() {
    let mut h200 = Target::named("sm_90a").unwrap();
    h200.peaks.memory_gb_per_s = 4800;
    let stack = |it: Layout| it.batched(32, (it.rows() * it.cols()) as i64);
    let [a, b, d] = [[4, 128], [8192, 128], [4, 8192]]
        .map(|[rows, cols]| stack(Layout::row_major(DType::Bf16, rows, cols)));
    let problem = Problem::new(a, b.transposed(), d).unwrap();
    let best = select::best(&h200, &problem, &PlanOptions::new()).unwrap();
    assert!(best.policy.is_persistent(), "{}", best.policy.name());
}

#[test]
fn a_table_of_groups_gives_way_to_the_copy_of_a() {
    let [a, d] = [256, 512].map(|cols| Layout::row_major(DType::Bf16, 8192, cols));
    let b = Layout::col_major(DType::Bf16, 256, 512).batched(128, 256 * 512);
    let problem = Problem::grouped(a.with_offset(1), b, d, Layout::row_major(DType::I32, 1, 129));
    let options = PlanOptions::new().schedule(Schedule::Cooperative).split(Split::None);
    let workspace = |most| {
        plan("sm_90a", *problem.as_ref().unwrap(), options.clone().max_workspace(most))
            .unwrap()
            .workspace()
    };
    let copy = 8192 * 256 * 2;
    assert!(workspace(2 * copy) > copy);
    assert_eq!(workspace(copy), copy);
}

#[test]
fn with_no_workspace_misaligned_inputs_are_read_where_they_are() {
    let problem = Problem::contiguous(Precision::F16, 2047, 2049, 2045).unwrap();
    let plan = plan("sm_90a", problem, PlanOptions::new().max_workspace(0)).unwrap();
    assert!(plan.workspace() == 0 && matches!(plan.kernels(), [Kernel::Product(_)]));
    assert!(plan.description().instruction.starts_with("mma.sync"));
}

#[test]
fn a_copy_never_dwarfs_its_matrix() {
    assert!(hopper(Precision::Fp8, [i32::MAX as usize, 3, 2]).workspace() < 9 << 30);
    let broadcast = Layout::strided(DType::F16, 1 << 16, 1 << 14, 0, 1);
    let (b, d) =
        (Layout::col_major(DType::F16, 1 << 14, 512), Layout::row_major(DType::F16, 1 << 16, 512));
    assert!(
        plan("sm_90a", Problem::new(broadcast, b, d).unwrap(), PlanOptions::new())
            .unwrap()
            .workspace()
            < 128 << 20
    );
}

#[test]
fn a_refusal_says_why() {
    let problem = Problem::contiguous(Precision::F16, 1023, 1023, 1023).unwrap();
    let refusal = |target, options| plan(target, problem, options).unwrap_err().to_string();
    let cooperative = PlanOptions::new().schedule(Schedule::Cooperative);
    assert!(refusal("sm_80", cooperative.clone()).contains("has no cooperative schedule"));
    assert!(refusal("sm_90a", cooperative.max_workspace(0)).contains("bytes of workspace"));
    assert!(
        refusal("sm_90a", PlanOptions::new().kernel("fast")).contains("no kernel named \"fast\"")
    );
}

#[test]
fn the_kernels_of_an_amd_target_have_the_same_names_in_every_layout() {
    use anygemm_core::internal::target::Gfx;
    for (gfx, &precision) in
        Gfx::NAMED.into_iter().flat_map(|gfx| Precision::ALL.iter().map(move |it| (gfx, it)))
    {
        let names = |problem: Problem| {
            select::kernels(&gfx.typical(), &problem)
                .unwrap()
                .iter()
                .map(|it| it.name())
                .collect::<Vec<_>>()
        };
        let [even, odd] =
            [256, 255].map(|size| Problem::contiguous(precision, size, size, size).unwrap());
        let flipped = Problem::new(even.a().transposed(), even.b().transposed(), even.d()).unwrap();
        assert_eq!(names(odd), names(even));
        assert_eq!(names(flipped.with_tf32(even.tf32())), names(even));
    }
}

#[test]
fn sorted_weights_are_split_only_without_bindings_at_any_size() {
    let format = WeightFormat::named("int4-g32-sorted").unwrap();
    for k in [8, 1 << 14] {
        let [a, d] = [k, 8].map(|cols| Layout::row_major(DType::F16, 1, cols));
        let problem = Problem::new(a, Layout::weights(format, k, 8), d).unwrap();
        let split = |target| plan(target, problem, PlanOptions::new().split(Split::Slices(3)));
        assert!(split("sm_80").is_ok() && plan("wgsl", problem, PlanOptions::new()).is_ok());
        assert!(split("wgsl").unwrap_err().to_string().contains("sorted copy"));
    }
}
