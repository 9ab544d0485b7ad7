//! What one choice would cost for one launch, or why it can't serve.

use super::catalogue;
use crate::internal::batch::Batching;
use crate::internal::epilogue::Gating;
use crate::internal::launch::{Launch, Region};
use crate::internal::operands::Slot;
use crate::internal::order::Partition;
use crate::internal::plan::lower::{Lowering, Refusal};
use crate::internal::plan::{Choice, Kernel, Pass, Product, Task};
use crate::internal::policy::{Mainloop, Policy};
use crate::internal::rows::Origin;
use crate::internal::specialised::Inbox;
use crate::internal::target::Target;
use crate::{PlanOptions, Split};

/// The most workspace that the cost model spends on partial sums.
const MOST_PARTIAL_BYTES: u64 = 32 << 20;

/// The passes of a product's first piece, and how many such pieces it amounts to.
#[derive(Debug, Clone)]
pub struct Sample {
    kernels: Vec<Kernel>,
    passes: Vec<Pass>,
    pieces: f64,
    pub workspace: u64,
}

impl Sample {
    pub fn new(target: &Target, choice: &Choice, launch: &Launch<Region>) -> Option<Self> {
        let mut lowered = Lowering::new(target, choice, launch, u64::MAX);
        let pieces = lowered.sample().ok()?;
        Some(Self {
            kernels: lowered.kernels.into_owned(),
            passes: lowered.passes,
            pieces,
            workspace: lowered.workspace,
        })
    }

    /// The estimate of a model with these coefficients.
    pub fn microseconds(&self, target: &Target, coefficients: &[f64]) -> f64 {
        self.pieces * microseconds(target, coefficients, &self.kernels, &self.passes)
    }
}

fn microseconds(target: &Target, coefficients: &[f64], kernels: &[Kernel], passes: &[Pass]) -> f64 {
    let cost = |pass: &Pass| {
        let kernel = &kernels[pass.kernel];
        let fitted = || catalogue(target).cost(target, coefficients, kernel, pass);
        of_routing(target, kernel, pass).unwrap_or_else(fitted) + of_kept_up(target, kernel, pass)
    };
    passes.iter().map(cost).sum()
}

/// The microseconds in which UP's product goes to memory and back, between the launches of a kernel that multiplies twice.
/// Epilogues wait for that, so a mainloop hides little of it.
fn of_kept_up(target: &Target, kernel: &Kernel, pass: &Pass) -> f64 {
    match (kernel, &pass.task) {
        (Kernel::Product(policy), Task::Multiply(tiled))
            if policy.types.gating == Some(Gating::Twice) =>
        {
            in_memory(target, 2.0 * tiled.product.bytes_of(Slot::Up))
        }
        _ => 0.0,
    }
}

/// The microseconds in which so many bytes pass through memory.
fn in_memory(target: &Target, bytes: f64) -> f64 {
    bytes / (1e3 * f64::from(target.peaks.memory_gb_per_s))
}

/// The microseconds of a pass that tabulates or moves rows. They are much the same for every kernel that has
/// such passes, so they aren't fitted.
fn of_routing(target: &Target, kernel: &Kernel, pass: &Pass) -> Option<f64> {
    /// A short kernel that waits for the one before, with and without an early start, and one step of tabulating.
    const PASS_US: [f64; 2] = [3.5, 2.0];
    const STEP_US: f64 = 0.5;
    let working = match (kernel, &pass.task) {
        (Kernel::Tabulate(tabulate), Task::Tabulate { groups, .. }) => {
            let [rounds, turns] = tabulate.steps(groups);
            STEP_US * f64::from(rounds) * f64::from(1 + turns)
        }
        (Kernel::Product(Policy { mainloop: Mainloop::Rows(rows), .. }), Task::Multiply(tiled)) => {
            let (d, slots) =
                (tiled.product.d.layout, tiled.product.groups.map_or(1, |it| it.0.slots));
            let passings = match rows.origin {
                Origin::Clear => 0,
                Origin::Sum => 1 + slots,
                Origin::Copy | Origin::Lookup => 2,
            };
            let bytes = d.rows() as f64 * d.cols() as f64 * f64::from(d.dtype().size() * passings);
            in_memory(target, bytes)
        }
        _ => return None,
    };
    Some(PASS_US[usize::from(target.can.overlap_launches)] + working)
}

/// The microseconds of a lowering that hasn't begun. It is left with its first piece.
pub(crate) fn estimate(target: &Target, lowering: &mut Lowering<'_>) -> Result<f64, Refusal> {
    let (pieces, coefficients) = (lowering.sample()?, catalogue(target).model().values);
    Ok(pieces * microseconds(target, coefficients, &lowering.kernels, &lowering.passes))
}

/// The estimate, if a plan with these options may take the choice.
pub(crate) fn score(
    target: &Target,
    launch: &Launch<Region>,
    options: &PlanOptions,
    choice: &Choice,
) -> Result<f64, Refusal> {
    let (problem, policy) = (&launch.problem, &choice.policy);
    check_limits(target, policy)?;
    // Its bindings would all be writable, and those of the weights' planes overlap at some sizes.
    let is_sorted = problem.b().format().is_some_and(|it| it.is_sorted());
    if is_sorted && target.limits.is_some() && choice.split != Split::None {
        return Err(Refusal::Rule(
            "it can't split k, as it reads A's sorted copy from the workspace",
        ));
    }
    if choice.split == Split::Stream && !can_stream(policy) {
        return Err(Refusal::Rule("stream-K needs a persistent schedule, and no groups"));
    }
    let allowed = options.max_workspace.unwrap_or(u64::MAX);
    let mut lowered = Lowering::new(target, choice, launch, allowed);
    let microseconds = estimate(target, &mut lowered)?;
    if options.split.is_some() {
        return Ok(microseconds);
    }
    let reduces = |pass: &&Pass| matches!(lowered.kernels[pass.kernel], Kernel::Reduce(_));
    if let Some(Pass { task: Task::Multiply(tiled), .. }) = lowered.passes.iter().rfind(reduces)
        && lowered.workspace - tiled.partials > MOST_PARTIAL_BYTES
    {
        return Err(Refusal::Wasteful("partial sums", lowered.workspace - tiled.partials));
    }
    // Padding short lines, or spelling out a broadcast, can make a copy dwarf its matrix.
    let spans =
        [problem.a(), problem.b()].map(|it| it.span().map_or(0, |span| span.end - span.start));
    let reasonable =
        spans.into_iter().fold(2 * MOST_PARTIAL_BYTES, |sum, it| sum.saturating_add(2 * it));
    // An invariant plan that narrows has no kernel that doesn't.
    let has_no_choice = options.names_kernel() || (choice.invariant && policy.types.converts());
    // These have more there than copies.
    let has_no_choice = has_no_choice
        || policy.types.routing.is_some()
        || policy.types.gating == Some(Gating::Twice);
    if !has_no_choice && lowered.workspace > reasonable {
        return Err(Refusal::Wasteful("copies of A and B", lowered.workspace));
    }
    Ok(microseconds)
}

pub(super) fn check_limits(target: &Target, policy: &Policy) -> Result<(), Refusal> {
    if target.limits.is_some() && !policy.types.can_be_bound() {
        return Err(Refusal::Rule("it needs more than eight bindings"));
    }
    let limits = [
        ("bytes of shared memory", policy.smem.size(), target.smem_per_block),
        ("threads", policy.threads, target.threads_per_block),
    ];
    let exceeded = limits.into_iter().find(|(_, needed, most)| needed > most);
    exceeded.map_or(Ok(()), |(what, needed, most)| Err(Refusal::Limit { what, needed, most }))
}

/// The host doesn't know how many tiles groups have, so it can't tell which are the last.
fn can_stream(policy: &Policy) -> bool {
    policy.is_persistent() && !matches!(policy.types.batching, Batching::Grouped(_))
}

/// The splits worth scoring: none, and those that give idle blocks something to do.
pub(crate) fn splits(target: &Target, policy: &Policy, product: &Product) -> Vec<Split> {
    let (tile, resident) = (policy.cluster_tile(), policy.resident(target));
    let product = &Product { routing: policy.types.routing, ..*product };
    let tiles = product.tiling(tile, resident).0.tiles() * product.typical().0;
    let (tiles, k_tiles) = (tiles.max(1), product.size().k / tile.k);
    let filling = (u64::from(resident) / tiles) as u32;
    let mut splits = vec![Split::None];
    if policy.joins() {
        // A second round of blocks costs a cluster less than it would a second pass.
        // But those of groups can't start early, so two to a multiprocessor gain nothing.
        let most =
            if product.groups.is_some() { filling / policy.blocks_per_unit } else { 2 * filling };
        let most = most.min(k_tiles).min(Inbox::MOST_BLOCKS);
        let share = |slices: u32| k_tiles.div_ceil(slices);
        splits.extend((2..=most).filter(|&it| share(it) < share(it - 1)).map(Split::Slices));
    } else {
        let filling = filling.min(k_tiles / 2);
        splits.extend([filling, filling / 2].into_iter().filter(|&it| it > 1).map(Split::Slices));
        // Stream-K often comes to the same as one of those.
        let partition = |split| Partition::new(tiles as u32, k_tiles, split, resident);
        let is_new = || splits.iter().all(|&it| partition(it) != partition(Split::Stream));
        if k_tiles > 8 && can_stream(policy) && is_new() {
            splits.push(Split::Stream);
        }
    }
    splits
}
