//! Whatever a plan swaps, repacks, splits and cuts, its passes stay in bounds, fit the target's
//! limits, and sum each term of each element of D exactly once.

use std::collections::HashMap;

use anygemm_core::DType::*;
use anygemm_core::internal::launch::{Launch, Region, Slot};
use anygemm_core::internal::plan::{Kernel, Operand, Pass, Plan, Reduce, Task, Tiled};
use anygemm_core::internal::policy::{Placed, Policy};
use anygemm_core::internal::target::{DispatchLimits, Target, Wgsl};
use anygemm_core::{DType, Error, Layout, PlanOptions, Precision, Problem, Split};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

/// Limits that small problems exceed.
const TIGHT: DispatchLimits =
    DispatchLimits { binding_bytes: 32 << 10, binding_alignment: 256, blocks: 24, work: 1 << 20 };

fn targets() -> Vec<Target> {
    let tight = Target { limits: Some(TIGHT), ..Wgsl::full() };
    let named = Target::names().map(|name| Target::named(name).unwrap());
    named.chain([Wgsl::full(), tight.clone(), tight]).collect()
}

/// How a matrix lies: whether by rows, the padding of its lines, its step, and its offset.
type Lie = (bool, i64, i64, u64);

fn lies() -> impl Strategy<Value = [Lie; 4]> {
    let (padding, step) = (select(vec![0, 0, 1, 16]), select(vec![1, 1, 1, -1, 2]));
    prop::array::uniform4((any::<bool>(), padding, step, select(vec![0, 0, 3, 64])))
}

fn layout((by_rows, padding, step, offset): Lie, dtype: DType, rows: usize, cols: usize) -> Layout {
    if !by_rows {
        return layout((true, padding, step, offset), dtype, cols, rows).transposed();
    }
    let pitch = (cols as i64 * step.abs() + padding).max(1);
    let offset = offset + if step < 0 { cols as u64 } else { 0 };
    Layout::strided(dtype, rows, cols, pitch, step).with_offset(offset)
}

fn problem([m, n, k]: [usize; 3], (input, output): (DType, DType), lies: [Lie; 4]) -> Problem {
    let (a, b) = (layout(lies[0], input, m, k), layout(lies[1], input, k, n));
    let [c, d] = [lies[2], lies[3]].map(|lie| layout(lie, output, m, n));
    Problem::new(a, b, d).unwrap().with_c(c).unwrap()
}

fn launch(problem: Problem, workspace: u64) -> Launch<Region> {
    let region = |space, bytes: u64| Region { space, address: space << 40, bytes };
    let around = |(slot, layout): (Slot, &Layout)| {
        (slot, region(slot as u64, layout.span().unwrap().end.next_multiple_of(16)))
    };
    let buffers = problem.matrices().map(around).collect();
    Launch { problem, alpha: 1.0, beta: 1.0, buffers, workspace: Some(region(99, workspace)) }
}

/// Carries out passes on the host, in wrapping integers. An element is known by its first byte.
struct Machine<'a> {
    plan: &'a Plan,
    launch: &'a Launch<Region>,
    written: HashMap<(Slot, u64), u64>,
}

impl Machine<'_> {
    fn address(&self, Operand { slot, layout }: Operand, row: usize, col: usize) -> (Slot, u64) {
        let size = u64::from(layout.dtype().size());
        let start = layout.index(row, col) * size;
        assert!(start + size <= self.launch.buffer(slot).bytes, "{slot:?} is out of bounds");
        (slot, start)
    }

    /// An input's value is a hash of its address. Anything else must have been written.
    fn read(&self, operand: Operand, row: usize, col: usize) -> u64 {
        match self.address(operand, row, col) {
            at @ (Slot::D | Slot::Workspace, _) => self.written[&at],
            (slot, start) => (start * 8 + slot as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 7,
        }
    }

    fn write(&mut self, operand: Operand, row: usize, col: usize, value: u64) {
        self.written.insert(self.address(operand, row, col), value);
    }

    fn run(&mut self, pass: &Pass) {
        match (self.plan.kernels()[pass.kernel], pass.task) {
            (Kernel::Repack(_), Task::Copy { from, to, .. }) => {
                for (row, col) in elements([0, 0], [to.layout.rows(), to.layout.cols()]) {
                    self.write(to, row, col, self.read(from, row, col));
                }
            }
            (Kernel::Product(policy), Task::Multiply(tiled)) => self.multiply(&policy, &tiled),
            (Kernel::Reduce(reduce), Task::Multiply(tiled)) => self.reduce(&reduce, &tiled),
            mismatch => panic!("{mismatch:?}"),
        }
    }

    fn multiply(&mut self, policy: &Policy, tiled: &Tiled) {
        let (Tiled { product, partition, .. }, reduce) = (*tiled, Reduce::of(policy));
        assert!(Placed::a(product.a.layout).allows(policy.a, 0));
        assert!(Placed::b(product.b.layout).allows(policy.b, 0));
        let lines = |operand: Operand| {
            let line =
                |row| (0..operand.layout.cols()).map(|k| self.read(operand, row, k)).collect();
            (0..operand.layout.rows()).map(line).collect::<Vec<Vec<u64>>>()
        };
        let (a, b) = (lines(product.a), lines(product.b.transposed()));
        let mut joined = HashMap::new();
        assert!(
            !policy.joins()
                || (partition.slices() <= 8 && partition.units % partition.slices() == 0)
        );
        for index in 0..partition.units {
            let (unit, whole) = (partition.unit(index), index < partition.whole);
            if !whole && unit.k_tiles == 0 {
                continue;
            }
            let [begin, end] = [unit.first_k_tile, unit.first_k_tile + unit.k_tiles]
                .map(|k_tile| (k_tile * policy.tile.k).min(product.size().k) as usize);
            for (row, col, in_slot) in tile(&reduce, tiled, unit.tile) {
                let sum = dot(&a[row][begin..end], &b[col][begin..end]);
                if policy.joins() {
                    let total = joined.entry((row, col)).or_insert(0_u64);
                    *total = total.wrapping_add(sum);
                } else if whole {
                    self.finish(tiled, row, col, sum);
                } else {
                    assert!(policy.partials);
                    self.write(slots(&reduce, tiled), unit.slot as usize, in_slot, sum);
                }
            }
        }
        joined.into_iter().for_each(|((row, col), sum)| self.finish(tiled, row, col, sum));
    }

    fn reduce(&mut self, reduce: &Reduce, tiled: &Tiled) {
        for index in 0..tiled.partition.tail() {
            let [first, count] = tiled.partition.slots_of(index).map(|it| it as usize);
            for (row, col, in_slot) in tile(reduce, tiled, tiled.partition.whole + index) {
                let sums = (first..first + count)
                    .map(|slot| self.read(slots(reduce, tiled), slot, in_slot));
                self.finish(tiled, row, col, sums.fold(0, u64::wrapping_add));
            }
        }
    }

    fn finish(&mut self, tiled: &Tiled, row: usize, col: usize, sum: u64) {
        let c = tiled.product.c.map_or(0, |c| self.read(c, row, col));
        self.write(tiled.product.d, row, col, sum.wrapping_add(c));
    }
}

fn dot(a: &[u64], b: &[u64]) -> u64 {
    a.iter().zip(b).fold(0, |sum, (a, b)| sum.wrapping_add(a.wrapping_mul(*b)))
}

fn elements(from: [usize; 2], to: [usize; 2]) -> impl Iterator<Item = (usize, usize)> {
    (from[0]..to[0]).flat_map(move |row| (from[1]..to[1]).map(move |col| (row, col)))
}

/// The elements of D in a tile: their row, their column and their place in a slot.
fn tile(
    reduce: &Reduce,
    tiled: &Tiled,
    index: u32,
) -> impl Iterator<Item = (usize, usize, usize)> + use<> {
    let ([rows, cols], d) = (reduce.tile.map(|it| it as usize), tiled.product.d.layout);
    let [down, across] = tiled.order.position(index).map(|it| it as usize);
    let (top, left) = (down * rows, across * cols);
    elements([top, left], [d.rows().min(top + rows), d.cols().min(left + cols)])
        .map(move |(row, col)| (row, col, (row - top) * cols + col - left))
}

fn slots(reduce: &Reduce, tiled: &Tiled) -> Operand {
    let (dtype, slots) = (reduce.types.accumulator, tiled.partition.slots() as usize);
    let layout = Layout::row_major(dtype, slots, reduce.slot_elements() as usize);
    Operand {
        slot: Slot::Workspace,
        layout: layout.with_offset(tiled.partials / u64::from(dtype.size())),
    }
}

fn check_limits(plan: &Plan, pass: &Pass) {
    assert!(pass.blocks > 0);
    let Some(limits) = plan.target().limits else { return };
    assert!(pass.blocks <= limits.blocks && plan.workspace() <= limits.binding_bytes);
    let operands = match pass.task {
        Task::Copy { from, to, .. } | Task::Tabulate { from, to, .. } => vec![from, to],
        Task::Multiply(Tiled { product: it, .. }) => {
            [it.a, it.b, it.d].into_iter().chain(it.c).collect()
        }
    };
    for span in operands.iter().map(|operand| operand.layout.span().unwrap()) {
        let start = span.start - span.start % u64::from(limits.binding_alignment);
        assert!(span.end.next_multiple_of(16) - start <= limits.binding_bytes);
    }
}

fn check(plan: &Plan, problem: Problem) {
    let launch = launch(problem, plan.workspace());
    let mut machine = Machine { plan, launch: &launch, written: HashMap::new() };
    for pass in plan.passes(&launch).unwrap() {
        check_limits(plan, &pass);
        machine.run(&pass);
    }
    let operand = |slot, layout| Operand { slot, layout };
    let (a, b) = (operand(Slot::A, problem.a()), operand(Slot::B, problem.b().transposed()));
    let (c, d) = (operand(Slot::C, problem.c().unwrap()), operand(Slot::D, problem.d()));
    let line =
        |operand, row| (0..problem.k()).map(|k| machine.read(operand, row, k)).collect::<Vec<_>>();
    let rows: Vec<_> = (0..problem.m()).map(|row| line(a, row)).collect();
    let cols: Vec<_> = (0..problem.n()).map(|col| line(b, col)).collect();
    for (row, col) in elements([0, 0], [problem.m(), problem.n()]) {
        let expected = dot(&rows[row], &cols[col]).wrapping_add(machine.read(c, row, col));
        assert_eq!(machine.read(d, row, col), expected, "({row}, {col}) by {}", plan.description());
    }
    let in_d = machine.written.keys().filter(|(slot, _)| *slot != Slot::Workspace);
    assert_eq!(in_d.count(), problem.m() * problem.n());
}

fn sizes() -> impl Strategy<Value = [usize; 3]> {
    let size = |most: usize| prop_oneof![1 => 0..3_usize, 4 => 1..most, 2 => (1..most / 16).prop_map(|it| 16 * it)];
    [size(150), size(150), size(700)]
}

fn types() -> impl Strategy<Value = (DType, DType)> {
    select(vec![(F32, F32), (F16, F16), (Bf16, F32), (Fp8, Bf16), (I8, I32), (I8, I8)])
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_default_plan_serves_its_problem_and_smaller_ones(
        target in select(targets()), size in sizes(), smaller in sizes(), types in types(), lies in lies(),
    ) {
        let bounds = problem(size, types, lies);
        let plan = Plan::new(&target, &bounds, &PlanOptions::new()).unwrap();
        check(&plan, bounds);
        check(&plan, problem([0, 1, 2].map(|axis| size[axis].min(smaller[axis])), types, lies));
    }

    #[test]
    fn every_candidate_serves_its_problem(
        target in select(targets()), size in sizes(), types in types(), lies in lies(),
        split in select(vec![Split::None, Split::Slices(3), Split::Stream]), pick: prop::sample::Index,
    ) {
        let (problem, options) = (problem(size, types, lies), PlanOptions::new().split(split));
        let candidates = anygemm_core::internal::select::candidates(&target, &problem, &options).unwrap();
        let candidate = pick.get(&candidates);
        match Plan::new(&target, &problem, &candidate.kernel.options()) {
            Ok(plan) => check(&plan, problem),
            Err(error) => prop_assert!(candidate.refusal.is_some(), "{error}"),
        }
    }
}

#[test]
fn the_largest_sizes_fit_the_default_limits() {
    let most = Layout::MAX_EXTENT;
    for [m, n, k] in [[8_388_481, 1, 1], [1, 8193, 4097], [most, 1, 1], [1, 1, most], [16_384; 3]] {
        let problem = Problem::contiguous(Precision::F16, m, n, k).unwrap();
        let plan = Plan::new(&Wgsl::typical(), &problem, &PlanOptions::new()).unwrap();
        let launch = Launch { beta: 0.0, ..launch(problem, plan.workspace()) };
        plan.passes(&launch).unwrap().iter().for_each(|pass| check_limits(&plan, pass));
    }
}

/// A lone column counts as column-major, whatever the order of the matrix that was planned for.
#[test]
fn a_plan_that_repacks_serves_a_single_column() {
    let odd = |n| problem([33, n, 65], (F16, F16), [(true, 0, 1, 0); 4]);
    let options = PlanOptions::new().kernel("cooperative-f16-wgmma-128x128x64").swapped(false);
    let plan = Plan::new(&Target::named("sm_90a").unwrap(), &odd(77), &options).unwrap();
    assert!(plan.kernels().iter().any(|it| matches!(it, Kernel::Repack(_))));
    check(&plan, odd(1));
}

#[test]
fn a_plan_needs_no_workspace() {
    let options = PlanOptions::new().max_workspace(0);
    for target in [Wgsl::typical(), Wgsl::full(), Target::named("sm_90a").unwrap()] {
        let problem = problem([33, 35, 601], (F16, F16), [(true, 0, 1, 3); 4]);
        let plan = Plan::new(&target, &problem, &options).unwrap();
        assert_eq!(plan.workspace(), 0);
        check(&plan, problem);
    }
}

#[test]
fn a_workspace_behind_a_binding_is_a_buffer_of_its_own() {
    let problem = problem([4, 4, 4096], (F32, F32), [(true, 0, 1, 0); 4]);
    let plan =
        Plan::new(&Wgsl::full(), &problem, &PlanOptions::new().split(Split::Slices(2))).unwrap();
    let apart = launch(problem, plan.workspace());
    let shared = Region {
        address: apart.buffers[Slot::A].address + apart.buffers[Slot::A].bytes,
        bytes: plan.workspace(),
        ..apart.buffers[Slot::A]
    };
    let result = plan.passes(&Launch { workspace: Some(shared), ..apart });
    assert!(matches!(result, Err(Error::Overlap(_))), "{result:?}");
}

#[test]
fn a_workspace_of_any_size_overlaps_only_what_lies_in_it() {
    let problem = problem([1, 1, 1], (I8, I8), [(true, 0, 1, 0); 4]);
    for bytes in [48, 1 << 30, (40 << 30) + 48] {
        let apart = launch(problem, bytes);
        let scratch = apart.workspace.unwrap();
        for (offset, overlaps) in [(0, true), (bytes - 1, true), (bytes, false)] {
            let a = Region { address: scratch.address + offset, bytes: 1, ..scratch };
            let result = Launch { buffers: apart.buffers.with(Slot::A, a), ..apart }
                .validate(&problem, bytes);
            assert_eq!(matches!(result, Err(Error::Overlap(_))), overlaps, "{offset}: {result:?}");
        }
    }
}

/// Each of these needs a running sum, or comes close.
#[test]
fn no_launch_within_the_bounds_is_refused() {
    let target = Wgsl::typical();
    let plan = |problem: &Problem| Plan::new(&target, problem, &PlanOptions::new()).unwrap();
    let by_rows = |[m, n, k]: [usize; 3], types| problem([m, n, k], types, [(true, 0, 1, 0); 4]);
    let run = |plan: &Plan, launch: Launch<Region>| {
        plan.passes(&launch).unwrap().iter().for_each(|pass| check_limits(plan, pass));
    };

    // The sum of a piece that fills D's binding would fill four.
    let narrow = by_rows([16_000, 16_000, 16_000], (Fp8, Fp8));
    run(&plan(&narrow), launch(narrow, plan(&narrow).workspace()));

    for k in [40_000, 60_000, 90_000] {
        let bounds = plan(&by_rows([1100, 512, k], (F16, F16)));
        for m in (0..1100).step_by(64) {
            run(&bounds, launch(by_rows([m, 512, k], (F16, F16)), bounds.workspace()));
        }
    }

    let whole = Layout::row_major(F16, 6000, 18_000);
    let [a, b, d] = [0, 6000, 12_000].map(|col| whole.block(0..3000, col..col + 3000).unwrap());
    let blocks = Problem::new(a, b, d).unwrap();
    let apart = Launch { beta: 0.0, ..launch(blocks, plan(&blocks).workspace()) };
    let one = Region { bytes: whole.span().unwrap().end, ..apart.buffers[Slot::D] };
    run(&plan(&blocks), Launch { buffers: [one; 3].into(), ..apart });
}

/// A lone block leaves the rest of the device idle, so it mustn't have all of a dispatch's work.
#[test]
fn a_long_k_is_cut_however_few_the_tiles() {
    let (target, problem) =
        (Wgsl::typical(), Problem::contiguous(Precision::F32, 64, 32, 1 << 22).unwrap());
    let a_line = |rows| Layout::strided(F32, rows, problem.k(), 0, 1);
    let problem = Problem::new(a_line(64), a_line(32).transposed(), problem.d()).unwrap();
    let options = PlanOptions::new().kernel("basic-f32-fma-64x32x16").split(Split::None);
    let plan = Plan::new(&target, &problem, &options).unwrap();
    for pass in plan.passes(&Launch { beta: 0.0, ..launch(problem, plan.workspace()) }).unwrap() {
        let Task::Multiply(tiled) = pass.task else { continue };
        assert!(tiled.product.size().volume() <= (target.limits.unwrap().work / 32) as f64);
    }
}
