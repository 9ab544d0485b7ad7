//! One plan over its whole range, and the bits of an invariant one.

use std::num::NonZero;

use anygemm::Precision::*;
use anygemm::internal::{Slot, compilations, plan_exact};
use anygemm::{Activation, Compute, DType, Device, Layout, Plan, PlanOptions, Precision, Problem};
use anyhow::{Context, Result, ensure};

use super::cover::{able, one_of_each_kind};
use super::{Case, Need};
use crate::flavour::{Flavour, LINEAR, Scales};
use crate::label;
use crate::random::Fill;
use crate::trial::{Grid, Trial, poisoned_workspace};

const MOST_ROWS: usize = 130;
const ROWS: [usize; 5] = [1, 3, 17, 64, MOST_ROWS];
/// The n and k of a layer that is narrow enough for few rows to split its k.
const LAYER: [usize; 2] = [136, 768];

pub fn cases() -> Vec<Case> {
    let plain = Flavour::default();
    let weights = |name: &str| Flavour { weights: name.parse().ok(), ..plain };
    let scaled = |scales| Flavour { scales: Some(scales), ..plain };
    let fused = Flavour { bias: true, activation: Some(Activation::Silu), ..plain };
    let rounded = Flavour { compute: Some(Compute::F16), ..weights("q4_k") };
    // A quick suite has the first of each.
    let ranges = [
        (F16, plain),
        (F32, Flavour { bias: true, ..plain }),
        (F16, weights("q4_k")),
        (Fp8, scaled(Scales::Block)),
        (F32, rounded),
    ];
    let invariants = [
        (F16, plain),
        (Bf16, fused),
        (F32, plain),
        (Tf32, plain),
        (F64, plain),
        (I8, scaled(Scales::Line)),
        (Fp8, scaled(Scales::Line)),
        (Fp8, scaled(Scales::Block)),
        (Bf16, weights("int4")),
        (F16, weights("q4_k")),
        (F32, weights("q6_k")),
        (F16, weights("sparse")),
        (F32, rounded),
    ];
    let family = |name: &str,
                  layers: &[(Precision, Flavour)],
                  check: fn(&Device, Layer) -> Result<()>| {
        let case = |(index, &(precision, flavour)): (usize, &(Precision, Flavour))| {
            let name = [vec![format!("{name}/{precision}")], flavour.words()].concat().join("/");
            let case = Case::new(name, precision, move |device| {
                check(device, Layer { precision, flavour })
            });
            if index > 0 { case.slow() } else { case }
        };
        layers.iter().enumerate().map(case).collect::<Vec<_>>()
    };
    // Compilations are counted for the whole device.
    let ranges = family("range", &ranges, range).into_iter().map(Case::alone);
    ranges
        .chain([Case::new("long-invariant-sum", F32, long_sum).needs(Need::Kernels).slow()])
        .chain(
            family("invariant", &invariants, invariant)
                .into_iter()
                .map(|it| it.needs(Need::Kernels)),
        )
        .collect()
}

#[derive(Clone, Copy)]
struct Layer {
    precision: Precision,
    flavour: Flavour,
}

impl Layer {
    /// D has the type of the sums, so that rounding hides none of their bits.
    fn problem(self, m: usize) -> Result<Problem> {
        let problem = self.flavour.problem(self.precision, [m, LAYER[0], LAYER[1]], LINEAR)?;
        let (d, dtype) = (problem.d(), if self.precision == F64 { DType::F64 } else { DType::F32 });
        let wide = Layout::row_major(dtype, d.rows(), d.cols())
            .with_batches(d.batches(), d.batch_strides());
        Ok(problem.over(problem.layouts().with(Slot::D, wide))?)
    }
}

fn moved(problem: Problem, slot: Slot, offset: u64) -> Result<Problem> {
    Ok(problem.over(problem.layouts().with(slot, problem.layouts()[slot].with_offset(offset)))?)
}

/// The trial's values in the usual places, with A at an odd element, and with D after A in one buffer:
/// far enough for a binding of its own, and not.
fn placements(trial: &Trial, problem: Problem) -> Result<[Trial; 4]> {
    let on = |problem, homes| {
        let mut trial = Trial { homes, ..trial.clone() };
        trial.judge.problem = problem;
        trial
    };
    let (apart, shared): (fn(_) -> _, fn(_) -> _) =
        (|slot| slot, |slot| if slot == Slot::A { Slot::D } else { slot });
    let after_a = |gap: u64| {
        let start = problem.a().span()?.end.next_multiple_of(256) + gap;
        moved(
            moved(problem, Slot::A, gap / u64::from(problem.a().dtype().size()))?,
            Slot::D,
            start / u64::from(problem.d().dtype().size()),
        )
    };
    Ok([
        on(problem, apart),
        on(moved(problem, Slot::A, 1)?, apart),
        on(after_a(0)?, shared),
        on(after_a(16)?, shared),
    ])
}

/// Launches with so many bytes of workspace, checks, and gives the bytes of D's first matrix.
fn launch(plan: &Plan, trial: &Trial, bytes: u64) -> Result<Vec<u8>> {
    let workspace = if bytes == plan.workspace() {
        poisoned_workspace(plan)?
    } else {
        plan.device().allocate(bytes)?
    };
    let staged = trial.stage(plan.device())?;
    let args = staged.args().workspace(&workspace);
    let kernel = plan.kernel(args)?.map_or("the CPU".into(), |it| label(&it));
    plan.launch(args)?;
    staged
        .check()
        .with_context(|| format!("{trial}, on {kernel} with {bytes} bytes of workspace"))?;
    let span = trial.judge.problem.d().batch(0, 0)?.span()?;
    Ok(staged.output()?[span.start as usize..span.end as usize].to_vec())
}

/// Any rows, placement and workspace are served, and nothing is compiled for them.
fn range(device: &Device, layer: Layer) -> Result<()> {
    let plan = device.plan(&layer.problem(4096)?)?;
    let (compiled, whole) =
        (compilations(device), Trial::new(layer.problem(MOST_ROWS)?, Fill::Integers)?);
    for m in ROWS {
        for trial in placements(&whole, layer.problem(m)?)? {
            for bytes in [plan.workspace(), if m % 2 == 1 { 0 } else { 4096 }] {
                launch(&plan, &trial, bytes)?;
            }
        }
    }
    ensure!(compilations(device) == compiled, "a launch compiled a kernel");
    Ok(())
}

/// Rows have the same bits from every launch of one plan, from every kind of kernel that a
/// fresh plan may take, and in a batch or a group.
fn invariant(device: &Device, layer: Layer) -> Result<()> {
    let (options, bounds) = (PlanOptions::new().invariant(true), layer.problem(MOST_ROWS)?);
    let whole = Trial::new(bounds, Fill::Random)?.scaled(0.3, 0.0);
    let plan = device.plan_with(&bounds, &options)?;
    let expected = launch(&plan, &whole, plan.workspace())?;
    let compare = |plan: &Plan, trial: &Trial, bytes: u64, rows: usize| {
        let (found, length) = (launch(plan, trial, bytes)?, expected.len() / MOST_ROWS * rows);
        let kernel = plan.description().map(label).unwrap_or_default();
        ensure!(
            found[..length] == expected[..length],
            "{trial} has other bits, from a plan for {kernel} with {bytes} bytes"
        );
        anyhow::Ok(())
    };
    for m in ROWS {
        for (index, trial) in placements(&whole, layer.problem(m)?)?.iter().enumerate() {
            compare(&plan, trial, plan.workspace(), m)?;
            // Without a workspace, an awkward launch is refused if no kernel could keep its bits.
            let is_awkward = index % 2 == 1 || layer.flavour.compute.is_some();
            match compare(&plan, trial, 0, m) {
                Err(error) if is_awkward && error.to_string().contains("needs a workspace") => {}
                outcome => outcome?,
            }
        }
    }
    // The last rows alone, which then lie at the top of a tile.
    let mut last = placements(&whole, layer.problem(17)?)?[0].clone();
    last.a = lower_rows(&whole.a);
    last.extras.set(Slot::ScaleA, whole.extras.get(Slot::ScaleA).map(lower_rows));
    let found = launch(&plan, &last, plan.workspace())?;
    ensure!(expected.ends_with(&found), "{last} has other bits than as the last of more rows");

    let exact = |trial: &Trial, options: &PlanOptions| {
        let plan = pollster::block_on(plan_exact(device, &trial.judge.problem, options))?;
        compare(&plan, trial, plan.workspace(), 17)
    };
    let few = |layer: Layer| anyhow::Ok(placements(&whole, layer.problem(17)?)?[0].clone());
    let kernels = able(device, &layer.problem(17)?, &options)?;
    ensure!(!kernels.is_empty(), "no kernel is invariant");
    for swapped in [false, true] {
        for kernel in one_of_each_kind(kernels.iter().filter(|it| it.swapped == swapped)) {
            exact(&few(layer)?, &kernel.options().invariant(true))?;
        }
    }
    let mut by_columns = few(layer)?;
    let (problem, a) = (by_columns.judge.problem, bounds.a());
    by_columns.judge.problem = problem
        .over(problem.layouts().with(Slot::A, Layout::col_major(a.dtype(), 17, a.cols())))?;
    exact(&by_columns, &options)?;
    let [batch, groups] =
        [(NonZero::new(3), None), (None, NonZero::new(3))].map(|(batch, groups)| {
            few(Layer { flavour: Flavour { batch, groups, ..layer.flavour }, ..layer })
        });
    exact(&batch?, &options)?;
    exact(&groups?.with_offsets(&[0, 17, 18, 51]), &options)
}

fn lower_rows(all: &Grid) -> Grid {
    Grid::new(17, all.shape[1], |row, col| all.at([MOST_ROWS - 17 + row, col]))
}

/// A k that is cut into pieces on a device with bindings.
fn long_sum(device: &Device) -> Result<()> {
    let (options, problem) =
        (PlanOptions::new().invariant(true), |m| Problem::contiguous(F32, m, 8, 70_000));
    let whole = Trial::new(problem(20)?, Fill::Random)?.scaled(0.3, 0.0);
    let [many, one] = [20, 1].map(|m| {
        let plan = pollster::block_on(plan_exact(device, &problem(m)?, &options))?;
        launch(&plan, &placements(&whole, problem(m)?)?[0], plan.workspace())
    });
    ensure!(many?.starts_with(&one?), "the first row has other bits when it is alone");
    Trial::new(problem(4)?, Fill::Integers)?.run_with(device, &options)
}
