//! Launches that are unlike their plan's problem, or just like the launch before.

use std::sync::Arc;

use anygemm_core::internal::launch::{Launch, Region, Slot};
use anygemm_core::internal::plan::{Plan, Repeats, Task};
use anygemm_core::internal::select;
use anygemm_core::internal::target::{Class, Target, Wgsl};
use anygemm_core::{DType, Error, Layout, PlanOptions, Precision, Problem, WeightFormat};

fn plan(target: &str, problem: &Problem) -> Plan {
    Plan::new(&Target::named(target).unwrap(), problem, &PlanOptions::new()).unwrap()
}

/// Each of its matrices at a pointer, `gap` bytes after the one before.
fn at_pointers(problem: &Problem, first: u64, gap: u64) -> Launch<Region> {
    let ideal = Launch::ideal(problem);
    ideal.map(|it| Region { space: 0, address: first + it.space * gap, bytes: 1 << 40 })
}

#[test]
fn a_repeated_launch_has_the_passes_of_a_new_one_and_is_validated() {
    let problem = Problem::contiguous(Precision::Bf16, 256, 256, 512).unwrap();
    let problem = problem.with_c(problem.d()).unwrap();
    let (plan, repeats) = (plan("sm_90a", &problem), Repeats::default());
    let first = at_pointers(&problem, 1 << 30, 1 << 30);
    let with = |slot, address| Launch {
        buffers: first.buffers.with(slot, Region { address, ..first.buffers[slot] }),
        ..first
    };
    let (a, d) = (first.buffers[Slot::A].address, first.buffers[Slot::D].address);
    let fewer = Problem::contiguous(Precision::Bf16, 3, 256, 512).unwrap();
    let others = [
        with(Slot::A, a + 2),
        with(Slot::C, d),
        Launch { alpha: 0.0, ..first },
        Launch { beta: 2.0, ..first },
        Launch { workspace: None, ..with(Slot::A, a + 2) },
        at_pointers(&fewer, 1 << 30, 1 << 30),
    ];
    for launch in others.iter().flat_map(|other| [&first, other, other]) {
        assert_eq!(repeats.lower(&plan, launch).unwrap().passes, plan.passes(launch).unwrap());
    }

    let known = repeats.lower(&plan, &first).unwrap();
    assert!(Arc::ptr_eq(&known, &repeats.lower(&plan, &with(Slot::A, a + 256)).unwrap()));
    assert!(matches!(repeats.lower(&plan, &with(Slot::A, d - 256)), Err(Error::Overlap(_))));
    let short = first.map(|&it| Region { bytes: it.bytes.min(1 << 17), ..it });
    let short = Launch { workspace: first.workspace, ..short };
    assert!(matches!(repeats.lower(&plan, &short), Err(Error::OutOfBounds(_))));
}

#[test]
fn strided_moves_of_more_than_2_to_the_31_elements_are_cut() {
    let (rows, cols) = (70_000, 65_537);
    let [across, down] = [Layout::row_major, Layout::col_major].map(|it| it(DType::I8, rows, cols));
    let (indices, table) =
        (Layout::row_major(DType::I32, rows, 1), Layout::row_major(DType::I8, cols, 5));
    let problems = [Problem::copy(down, across), Problem::lookup(indices, table, across)];
    for (problem, target) in problems.map(Result::unwrap).iter().zip(["sm_80", "gfx942"]) {
        let passes = plan(target, problem).passes(&Launch::ideal(problem)).unwrap();
        let written = passes.iter().map(|pass| match pass.task {
            Task::Multiply(tiled) => tiled.product.d.layout.rows() * tiled.product.d.layout.cols(),
            _ => 0,
        });
        assert_eq!(written.sum::<usize>(), rows * cols);
    }
}

#[test]
fn a_plan_with_a_scale_for_each_expert_takes_one_for_each_row() {
    let (m, experts) = (600, 8);
    let a = Layout::row_major(DType::F16, m, 256);
    let b = Layout::col_major(DType::F16, 256, 256).batched(experts, 256 * 256);
    let (d, routes) =
        (Layout::row_major(DType::F16, 2 * m, 256), Layout::row_major(DType::I32, m, 2));
    let scaled = |scale| Problem::routed(a, b, d, routes).unwrap().with_scale_a(scale).unwrap();
    let by_expert = scaled(Layout::row_major(DType::F32, 1, 1).batched(experts, 1));
    let by_row = scaled(Layout::row_major(DType::F32, m, 1));
    let plan = plan("sm_80", &by_expert);
    assert_eq!(plan.describe(&Launch::ideal(&by_row)).unwrap().name, plan.description().name);
}

#[test]
fn a_kernel_whose_bounds_need_a_copy_takes_a_launch_that_needs_none() {
    let target = Wgsl::full();
    let gated = |m, n| {
        let b = Layout::weights(WeightFormat::Q4_0, 512, n);
        let (a, d) = (Layout::col_major(DType::F16, m, 512), Layout::row_major(DType::F16, m, n));
        Problem::new(a, b, d).unwrap().with_up(b).unwrap()
    };
    let all = select::candidates(&target, &gated(67, 256), &PlanOptions::new()).unwrap();
    let able = all.iter().filter(|it| it.refusal.is_none());
    let twice: Vec<_> = able.filter(|it| it.kernel.name.ends_with("-twice")).collect();
    assert!(!twice.is_empty());
    for candidate in twice {
        let plan = Plan::new(&target, &gated(67, 256), &candidate.kernel.options()).unwrap();
        for smaller in [gated(64, 256), gated(67, 72)] {
            plan.passes(&Launch::ideal(&smaller)).unwrap_or_else(|error| panic!("{error}"));
        }
    }
}

#[test]
fn a_gated_plan_whose_b_is_larger_than_a_binding_takes_fewer_columns() {
    let gated = |n| {
        let [a, b, d] = [[8, 7168], [7168, n], [8, n]]
            .map(|[rows, cols]| Layout::row_major(DType::F16, rows, cols));
        Problem::new(a, b, d).unwrap().with_up(b).unwrap()
    };
    let plan = Plan::new(&Wgsl::typical(), &gated(14_336), &PlanOptions::new()).unwrap();
    for n in [5, 1001] {
        plan.passes(&Launch::ideal(&gated(n))).unwrap();
    }
}

#[test]
fn a_large_gated_product_keeps_up_in_registers_however_b_lies() {
    let (a, d) =
        (Layout::row_major(DType::F16, 2048, 4096), Layout::row_major(DType::F16, 2048, 14_336));
    let dense = [Layout::row_major, Layout::col_major].map(|of| of(DType::F16, 4096, 14_336));
    for b in dense.into_iter().chain([Layout::weights(WeightFormat::Q4_K, 4096, 14_336)]) {
        let problem = Problem::new(a, b, d).unwrap().with_up(b).unwrap();
        for target in ["wgsl", "sm_75", "sm_80", "sm_90a", "gfx942"] {
            let name = plan(target, &problem).kernels()[0].entry_name();
            assert!(!name.contains("twice"), "{target} takes {name} for {b:?}");
        }
    }
}

#[test]
fn experts_that_exceed_a_binding_take_the_tiles_of_those_that_fit() {
    let (experts, n, k) = (128, 1536, 2048);
    let b = Layout::col_major(DType::F16, k, n).batched(experts, (k * n) as i64);
    let rows = |m, cols| Layout::row_major(DType::F16, m, cols);
    let kernel = |problem: Result<Problem, Error>| {
        let plan = Plan::new(&Wgsl::typical(), &problem.unwrap(), &PlanOptions::new()).unwrap();
        plan.description().clone()
    };
    let offsets = Layout::row_major(DType::I32, 1, experts + 1);
    for (each, tile) in [(1, 1), (4, 4), (16, 16), (256, 128)] {
        let m = experts * each;
        let taken = kernel(Problem::grouped(rows(m, k), b, rows(m, n), offsets));
        assert_eq!(taken.tile[usize::from(taken.swapped)], tile, "{each} rows take {}", taken.name);
    }
    let routes = Layout::row_major(DType::I32, 1, 8);
    let name = kernel(Problem::routed(rows(1, k), b, rows(8, n), routes)).name;
    assert!(name.ends_with("-pairs"), "one row is sorted for {name}");
}

#[test]
fn groups_that_exceed_a_grid_have_a_block_for_each_row() {
    let groups = 200_000;
    let rows = Layout::row_major(DType::F32, groups, 8);
    let b = Layout::col_major(DType::F32, 8, 8).batched(groups, 64);
    let offsets = Layout::row_major(DType::I32, 1, groups + 1);
    let problem = Problem::grouped(rows, b, rows, offsets).unwrap();
    let options = PlanOptions::new().kernel("vector-f32-fma-1x32x128");
    let plan = Plan::exact(&Wgsl::typical(), &problem, &options).unwrap();
    let passes = plan.passes(&Launch::ideal(&problem)).unwrap();
    let products = passes.iter().filter(|it| !matches!(it.task, Task::Tabulate { .. }));
    assert_eq!(products.map(|it| it.blocks as usize).sum::<usize>(), groups);
}

/// So many groups of `each` rows.
fn grouped(groups: usize, [each, n, k]: [usize; 3]) -> Problem {
    let [a, d] = [k, n].map(|cols| Layout::row_major(DType::F16, groups * each, cols));
    let b = Layout::col_major(DType::F16, k, n).batched(groups, (k * n) as i64);
    Problem::grouped(a, b, d, Layout::row_major(DType::I32, 1, groups + 1)).unwrap()
}

/// The blocks of each pass that tabulates such groups, and the number of the other passes.
fn tables(groups: usize, sizes: [usize; 3]) -> (Vec<u32>, usize) {
    let problem = grouped(groups, sizes);
    let plan = Plan::exact(&Wgsl::typical(), &problem, &PlanOptions::new()).unwrap();
    let passes = plan.passes(&Launch::ideal(&problem)).unwrap();
    let tables = passes.iter().filter(|it| matches!(it.task, Task::Tabulate { .. }));
    let blocks: Vec<_> = tables.map(|it| it.blocks).collect();
    let others = passes.len() - blocks.len();
    (blocks, others)
}

#[test]
fn every_piece_of_many_groups_has_a_table() {
    for groups in [100, 128] {
        let (tables, pieces) = tables(groups, [16, 1536, 2048]);
        assert!(pieces > 1);
        assert_eq!(tables.len(), pieces, "of {groups} groups");
    }
}

#[test]
fn blocks_share_a_table_only_if_its_groups_are_long() {
    assert_eq!(tables(30_000, [1, 16, 16]).0, [1]);
    assert!(tables(64, [8192, 16, 16]).0[0] > 1);
}

fn software() -> Target {
    Wgsl { class: Class::Software, ..Wgsl::default() }.with_default_limits()
}

/// The weighted sum over `slots` of two experts.
fn summed(dtype: DType, [m, n, k]: [usize; 3], slots: usize) -> Problem {
    let [a, d] = [k, n].map(|cols| Layout::row_major(dtype, m, cols));
    let b = Layout::col_major(dtype, k, n).batched(2, (k * n) as i64);
    let [routes, weights] = [DType::I32, DType::F32].map(|it| Layout::row_major(it, m, slots));
    Problem::routed_sum(a, b, d, routes, weights).unwrap()
}

fn assert_serves(plan: &Plan) {
    for alpha in [1.0, 0.0] {
        let passes = plan.passes(&Launch { alpha, ..Launch::ideal(plan.bounds()) });
        assert!(passes.as_ref().is_ok_and(|it| !it.is_empty()), "{alpha}: {:?}", passes.err());
    }
}

#[test]
fn a_plan_with_no_general_kernel_serves_its_problem_with_any_alpha() {
    let (free, capped) = (PlanOptions::new(), PlanOptions::new().max_workspace(1 << 20));
    let exact = |target, problem, options| Plan::exact(&target, &problem, options).unwrap();
    assert_serves(&exact(Wgsl::typical(), summed(DType::F32, [512, 256, 256], 2), &free));
    assert_serves(&exact(software(), summed(DType::F32, [64, 2048, 14_336], 2), &free));
    assert_serves(&exact(software(), summed(DType::F32, [64, 256, 256], 8), &capped));
    assert_serves(&exact(software(), grouped(70_000, [1, 33, 8]), &free));
    let problem = summed(DType::F32, [64, 2048, 20_000], 8);
    assert_serves(&Plan::new(&Wgsl::full(), &problem, &capped).unwrap());
}

#[test]
fn alpha_0_costs_a_plan_no_workspace_that_cutting_can_save() {
    let problem = summed(DType::F16, [512, 16_384, 256], 8);
    let plan = Plan::exact(&software(), &problem, &PlanOptions::new()).unwrap();
    assert!(plan.workspace() < 8 << 20, "{}", plan.workspace());
    assert_serves(&plan);
}

#[test]
fn groups_that_can_be_neither_walked_nor_tabulated_are_refused_by_the_plan() {
    let options = PlanOptions::new().max_workspace(0);
    let plan = Plan::exact(&software(), &grouped(70_000, [1, 256, 64]), &options);
    assert!(matches!(plan, Err(Error::Unsupported(_))));
}

#[test]
fn an_invariant_plan_cuts_k_for_up_as_for_b() {
    let (n, k) = (16_384, 4096);
    let [near, far] = [Layout::col_major(DType::F32, k, n), Layout::row_major(DType::F32, k, n)];
    let [a, d] = [k, n].map(|cols| Layout::row_major(DType::F32, 4, cols));
    for [b, up] in [[near, far], [far, near]] {
        let problem = Problem::new(a, b, d).unwrap().with_up(up).unwrap();
        let options = PlanOptions::new().invariant(true);
        let plan = Plan::new(&Wgsl::typical(), &problem, &options).unwrap();
        assert!(plan.passes(&Launch::ideal(&problem)).unwrap().len() > 1);
    }
}

#[test]
fn no_product_in_integers_is_gated() {
    let [a, d] = [DType::I8, DType::I32].map(|it| Layout::row_major(it, 64, 64));
    let sparse = Layout::weights(WeightFormat::sparse(DType::I8).unwrap(), 64, 64);
    for b in [a, sparse] {
        assert!(matches!(Problem::new(a, b, d).unwrap().with_up(b), Err(Error::Unsupported(_))));
    }
}
