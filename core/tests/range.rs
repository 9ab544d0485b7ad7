//! One plan over its whole range: by the cost model, no launch is far from a fresh plan's.

use anygemm_core::internal::launch::{Launch, Region, Slot};
use anygemm_core::internal::plan::{Kernel, Operand, Pass, Plan, Task};
use anygemm_core::internal::policy::Aliasing;
use anygemm_core::internal::select::{self, Sample};
use anygemm_core::internal::target::{Target, Wgsl};
use anygemm_core::{DType, Error, Layout, PlanOptions, Problem, Split, WeightFormat};

const ROWS: [usize; 14] = [1, 2, 5, 16, 17, 40, 64, 100, 128, 200, 333, 512, 1500, 4096];

fn targets() -> Vec<Target> {
    let named = ["sm_90a", "sm_80", "gfx942"].map(|name| Target::named(name).unwrap());
    named.into_iter().chain([Wgsl::full(), Wgsl::typical()]).collect()
}

fn layers() -> [Layout; 4] {
    let dense = |k, n| Layout::col_major(DType::F16, k, n);
    [
        dense(4096, 4096),
        dense(896, 4864),
        dense(8192, 1024),
        Layout::weights(WeightFormat::Q4_K, 4096, 4096),
    ]
}

fn layer(b: Layout, m: usize) -> Problem {
    let [a, d] = [b.rows(), b.cols()].map(|cols| Layout::row_major(DType::F16, m, cols));
    Problem::new(a, b, d).unwrap()
}

fn plan(target: &Target, problem: Problem, options: PlanOptions) -> Plan {
    Plan::new(target, &problem, &options).unwrap()
}

fn fresh(target: &Target, problem: &Problem) -> f64 {
    select::candidates(target, problem, &PlanOptions::new()).unwrap()[0].estimate_us.unwrap()
}

fn taken(plan: &Plan, launch: &Launch<Region>) -> f64 {
    let sample = Sample::new(plan.target(), &plan.choice_for(launch).unwrap(), launch).unwrap();
    sample.microseconds(plan.target(), select::model(plan.target()).values)
}

fn moved(problem: Problem, slot: Slot, offset: u64) -> Problem {
    problem.over(problem.layouts().with(slot, problem.layouts()[slot].with_offset(offset))).unwrap()
}

fn is_general(plan: &Plan, launch: &Launch<Region>) -> bool {
    let general = select::general(plan.target(), &launch.problem).unwrap().policy;
    plan.passes(launch)
        .unwrap()
        .iter()
        .any(|pass| plan.kernels()[pass.kernel] == Kernel::Product(general))
}

/// The bytes of the workspace up to the last that a pass writes.
fn reach(plan: &Plan, pass: &Pass) -> u64 {
    let end =
        |it: Operand| if it.slot == Slot::Workspace { it.layout.span().unwrap().end } else { 0 };
    match (plan.kernels()[pass.kernel], pass.task) {
        (_, Task::Copy { to, .. } | Task::Tabulate { to, .. }) => end(to),
        (Kernel::Reduce(it), Task::Multiply(tiled)) => {
            tiled.partials + u64::from(4 * it.slot_elements() * tiled.partition.slots())
        }
        (_, Task::Multiply(tiled)) => end(tiled.product.d),
    }
}

#[test]
fn any_rows_take_a_kernel_near_a_fresh_plans() {
    for (target, b) in targets().iter().flat_map(|target| layers().map(|b| (target, b))) {
        let plan = plan(target, layer(b, 4096), PlanOptions::new());
        assert!(
            plan.kernels().len() <= 30,
            "{} has {} kernels",
            target.name(),
            plan.kernels().len()
        );
        for problem in ROWS.map(|m| layer(b, m)) {
            let ratio = taken(&plan, &Launch::ideal(&problem)) / fresh(target, &problem);
            assert!(ratio <= 1.1, "{} takes {ratio} times as long for {problem:?}", target.name());
        }
    }
}

#[test]
fn tokens_may_be_columns() {
    let target = Target::named("sm_90a").unwrap();
    let tokens = |n| {
        let it = layer(layers()[0], n);
        Problem::new(it.b().transposed(), it.a().transposed(), it.d().transposed()).unwrap()
    };
    let plan = plan(&target, tokens(4096), PlanOptions::new());
    for problem in ROWS.map(tokens) {
        assert!(
            taken(&plan, &Launch::ideal(&problem)) <= 1.15 * fresh(&target, &problem),
            "{}",
            problem.n()
        );
    }
}

#[test]
fn a_misaligned_a_is_no_cliff() {
    for (target, b) in targets().iter().flat_map(|target| layers().map(|b| (target, b))) {
        let plan = plan(target, layer(b, 4096), PlanOptions::new());
        for problem in ROWS.map(|m| moved(layer(b, m), Slot::A, 1)) {
            let ratio = taken(&plan, &Launch::ideal(&problem)) / fresh(target, &problem);
            assert!(ratio <= 1.65, "{} takes {ratio} times as long for {problem:?}", target.name());
        }
    }
}

#[test]
fn matrices_in_one_buffer_keep_their_kernel() {
    for (target, b) in
        [Wgsl::full(), Wgsl::typical()].iter().flat_map(|target| layers().map(|b| (target, b)))
    {
        let plan = plan(target, layer(b, 4096), PlanOptions::new());
        for problem in ROWS.map(|m| layer(b, m)) {
            let in_arena = |problem: Problem| {
                let apart = Launch::ideal(&problem);
                Launch { buffers: apart.buffers.with(Slot::A, apart.buffers[Slot::D]), ..apart }
            };
            let end = problem.a().span().unwrap().end.next_multiple_of(256) / 2;
            let aligned = in_arena(moved(problem, Slot::D, end));
            let usual = plan.describe(&Launch::ideal(&problem)).unwrap();
            let copies = |launch| matches!(plan.passes(launch).unwrap()[0].task, Task::Copy { .. });
            // Cooperative matrices read a copy of A faster, but make do without.
            let is_worth_it = usual.name.contains("-coop-") && usual.split == Split::None;
            let without_room = Launch { workspace: None, ..aligned };
            if copies(&aligned) {
                assert!(is_worth_it && !copies(&without_room));
                assert_eq!(plan.describe(&without_room).unwrap(), usual);
            } else if !is_worth_it {
                assert_eq!(plan.describe(&aligned).unwrap(), usual);
            }
            // A kernel that writes partial sums, and not D, needs no copy either.
            let first = plan.kernels()[plan.passes(&aligned).unwrap()[0].kernel];
            let only_reads = matches!(first, Kernel::Product(it) if it.aliasing == Aliasing::None);
            assert!(!is_worth_it || problem.m() < 512 || copies(&aligned) || only_reads);
            assert!(!is_general(&plan, &aligned));
            // Their bindings would overlap, so A is copied out.
            let packed = in_arena(moved(moved(problem, Slot::A, 8), Slot::D, end + 8));
            let bytes = plan.workspace_for(&packed).unwrap();
            let workspace = packed.workspace.map(|it| Region { bytes, ..it });
            assert!(!is_general(&plan, &Launch { workspace, ..packed }), "{problem:?}");
        }
        let is_writable =
            |it: &&Kernel| matches!(it, Kernel::Product(it) if it.aliasing == Aliasing::Apart);
        assert!(plan.kernels().iter().filter(is_writable).count() > 0);
    }
}

#[test]
fn a_launch_takes_what_fits_its_workspace() {
    for (target, b) in targets().iter().flat_map(|target| layers().map(|b| (target, b))) {
        let plan = plan(target, layer(b, 4096), PlanOptions::new());
        for problem in
            [1, 64, 4096].into_iter().flat_map(|m| [0, 1].map(|it| moved(layer(b, m), Slot::A, it)))
        {
            let ideal = Launch::ideal(&problem);
            let enough = plan.workspace_for(&ideal).unwrap();
            assert!(plan.usual_workspace(&problem).is_none_or(|usual| usual == enough));
            for bytes in [0, 1 << 16, enough] {
                let launch =
                    Launch { workspace: ideal.workspace.map(|it| Region { bytes, ..it }), ..ideal };
                assert!(
                    plan.passes(&launch).unwrap().iter().all(|pass| reach(&plan, pass) <= bytes)
                );
                assert!(
                    bytes != enough
                        || plan.choice_for(&launch).unwrap() == plan.choice_for(&ideal).unwrap()
                );
            }
            plan.passes(&Launch { workspace: None, ..ideal }).unwrap();
        }
    }
}

#[test]
fn a_launch_that_no_kernel_fits_names_the_workspace() {
    let sorted = Layout::weights(WeightFormat::named("int4-g32-sorted").unwrap(), 512, 64);
    for target in targets() {
        let (problem, plan) =
            (layer(sorted, 8), plan(&target, layer(sorted, 8), PlanOptions::new()));
        let error =
            plan.passes(&Launch { workspace: None, ..Launch::ideal(&problem) }).unwrap_err();
        assert!(
            error.to_string().contains(&format!("needs a workspace of {} bytes", plan.workspace())),
            "{error}"
        );
    }
}

#[test]
fn a_launch_takes_the_same_kernel_whatever_came_before() {
    let (b, mut random) = (|k, n| Layout::col_major(DType::F16, k, n), fastrand::Rng::with_seed(1));
    for target in [Target::named("sm_90a").unwrap(), Wgsl::full()] {
        let [forwards, backwards] =
            [(); 2].map(|()| plan(&target, layer(b(4096, 4096), 512), PlanOptions::new()));
        let mut launches = Vec::new();
        for _ in 0..100 {
            let problem =
                layer(b(8 * random.usize(1..512), random.usize(1..4096)), random.usize(1..512));
            let apart =
                Launch::ideal(&moved(moved(problem, Slot::A, random.u64(..2)), Slot::D, 1 << 25));
            // The same layouts, with A in the buffer of B or of D.
            let homes = [Slot::A, Slot::B, Slot::D]
                .map(|it| apart.buffers.with(Slot::A, apart.buffers[it]));
            launches.extend(homes.map(|buffers| Launch { buffers, ..apart }));
        }
        let first: Vec<_> = launches.iter().map(|it| forwards.choice_for(it).unwrap()).collect();
        for (launch, choice) in launches.iter().zip(first).rev() {
            assert_eq!(
                [&backwards, &forwards].map(|plan| plan.choice_for(launch).unwrap()),
                [choice; 2]
            );
        }
    }
}

#[test]
fn a_narrower_launch_asks_for_no_room_to_repack() {
    let plan =
        plan(&Target::named("sm_90a").unwrap(), layer(layers()[0], 4096), PlanOptions::new());
    let narrower = layer(Layout::col_major(DType::F16, 4096, 2048), 4096);
    let [aligned, odd] =
        [0, 1].map(|it| plan.workspace_for(&Launch::ideal(&moved(narrower, Slot::A, it))).unwrap());
    assert!(Some(aligned) == plan.usual_workspace(plan.bounds()) && aligned < odd);
}

#[test]
fn a_narrow_range_compiles_less() {
    for target in targets() {
        let bounds = layer(layers()[0], 4096);
        let kernels =
            |rows| plan(&target, bounds, PlanOptions::new().min_rows(rows)).kernels().len();
        assert!(kernels(4096) <= 6 && kernels(4096) < kernels(1), "{}", target.name());
        plan(&target, bounds, PlanOptions::new().min_rows(4096))
            .passes(&Launch::ideal(&layer(bounds.b(), 1)))
            .unwrap();
        let beyond = Plan::new(&target, &bounds, &PlanOptions::new().min_rows(4097));
        assert!(matches!(beyond, Err(Error::InvalidArgument(_))));
    }
}

#[test]
fn invariant_plans_sum_in_one_way() {
    let options = PlanOptions::new().invariant(true);
    for (target, b) in targets().iter().flat_map(|target| layers().map(|b| (target, b))) {
        let plans = [1, 100, 4096].map(|m| plan(target, layer(b, m), options.clone()));
        let mut summations =
            plans.iter().flat_map(Plan::kernels).filter_map(|kernel| match kernel {
                Kernel::Product(policy) => Some(policy.summation().unwrap()),
                Kernel::Reduce(_) => panic!("k is split"),
                _ => None,
            });
        let first = summations.next().unwrap();
        assert!(summations.all(|it| it == first));
        assert!(ROWS.iter().all(
            |&m| plans[2].describe(&Launch::ideal(&layer(b, m))).unwrap().split == Split::None
        ));
        let split = Plan::new(target, &layer(b, 1), &options.clone().split(Split::Slices(2)));
        assert!(split.unwrap_err().to_string().contains("can't split"));
    }
}
