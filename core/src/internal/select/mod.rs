//! Selection: enumerate policies, drop those that can't serve, and score the rest.
//!
//! Nothing here is timed, and nothing is keyed on a shape. Each architecture has a `Catalogue`.

mod amd;
mod nvidia;
mod wgsl;

use super::batch::Batching;
use super::index::Axis;
use super::launch::Launch;
use super::plan::lower::{Lowering, in_aligned_rows};
use super::plan::{Choice, Kernel, Pass, Product, Task};
use super::policy::{Access, Placed, Policy};
use super::target::{Arch, Target};
use super::types::Types;
use crate::{Candidate, Error, PlanOptions, Problem, Result, Split};

/// The most workspace that the cost model spends on partial sums.
const MOST_PARTIAL_BYTES: u64 = 32 << 20;

/// What a catalogue specialises its policies for: a problem in one orientation.
#[derive(Debug, Clone, Copy)]
struct Operands {
    types: Types,
    product: Product,
    a: Placed,
    b: Placed,
    /// D, if there is no C.
    c: Placed,
    d: Placed,
}

impl Operands {
    fn new(problem: &Problem, swapped: bool) -> Self {
        let (mut product, mut types) = (Product::new(problem, 1.0, 1.0, false), problem.types());
        if types.weights.is_some() {
            // A product with no k has let go of its weights, but its kernels are still theirs.
            product.b.layout = problem.b();
        }
        if product.unsorted.is_some() {
            // Kernels meet the sorted copy.
            product.a.layout = in_aligned_rows(product.a.layout).0;
        }
        if swapped {
            (product, types) = (product.swapped(), types.swapped());
        }
        Self {
            types,
            product,
            a: Placed::a(product.a.layout),
            b: Placed::b(product.b.layout),
            c: Placed::output(product.c.unwrap_or(product.d).layout),
            d: Placed::output(product.d.layout),
        }
    }

    /// Whether vectors may run along an axis. Along the one that groups share out, a tile starts anywhere.
    fn is_aligned(&self, along: Axis) -> bool {
        self.types.batching != Batching::Grouped(along)
    }

    /// `access` if the matrix and any groups allow it, and else single elements.
    fn access_or_elements(&self, matrix: Placed, access: Access) -> Access {
        match self.is_aligned(access.along) {
            true => matrix.access_or_elements(access),
            false => Access::elements(matrix.major()),
        }
    }
}

/// The kernels of one architecture, and what they cost.
trait Catalogue {
    /// A kernel that takes these types in any layout and alignment, or why there is none.
    fn general(&self, target: &Target, operands: &Operands) -> Result<Policy>;

    /// Every kernel for these types. Variants of one kernel, for the same operands, share its name.
    fn policies(&self, target: &Target, operands: &Operands) -> Vec<Policy>;

    /// An estimate of the microseconds that a pass adds to a plan.
    fn cost(&self, target: &Target, kernel: &Kernel, pass: &Pass) -> f64;
}

fn catalogue(target: &Target) -> &dyn Catalogue {
    match &target.arch {
        Arch::Wgsl(wgsl) => wgsl,
        Arch::Nvidia(sm) => sm,
        Arch::Amd(gfx) => gfx,
    }
}

fn policies(target: &Target, operands: &Operands) -> Vec<Policy> {
    catalogue(target).policies(target, operands).into_iter().map(Policy::with_factors).collect()
}

/// The choice that serves any launch of `problem`'s types.
pub fn general(target: &Target, problem: &Problem) -> Result<Choice> {
    let swapped = Placed::output(problem.d()).major() == Axis::M;
    let policy =
        catalogue(target).general(target, &Operands::new(problem, swapped))?.with_factors();
    Ok(Choice { policy, swapped, split: Split::None })
}

/// One policy for each kernel that the target can run on `problem`'s types, specialised for its
/// layouts, and not split. It is swapped only if the kernel takes quantised weights in no other way.
pub fn kernels(target: &Target, problem: &Problem) -> Result<Vec<Policy>> {
    general(target, problem)?;
    let oriented = |swapped| policies(target, &Operands::new(problem, swapped));
    let mut policies = oriented(false);
    if problem.b().format().is_some() {
        policies.extend(oriented(true));
    }
    let mut names = std::collections::HashSet::new();
    policies.retain(|policy| check_limits(target, policy).is_ok() && names.insert(policy.name()));
    Ok(policies)
}

/// Every choice that `options` allow, with its estimate or its refusal, the best first.
pub fn candidates(
    target: &Target,
    problem: &Problem,
    options: &PlanOptions,
) -> Result<Vec<Candidate>> {
    let describe = |(choice, verdict): Scored| Candidate {
        kernel: choice.describe(target),
        estimate_us: verdict.as_ref().ok().copied(),
        refusal: verdict.err(),
    };
    Ok(ranked(target, problem, options)?.into_iter().map(describe).collect())
}

/// Among the choices that `options` allow: the preferred one, or that with the lowest estimate.
pub fn best(target: &Target, problem: &Problem, options: &PlanOptions) -> Result<Choice> {
    let mut ranked = ranked(target, problem, options)?;
    let preferred = options.preferred.as_ref().and_then(|(name, swapped, split)| {
        ranked.iter().position(|(choice, verdict)| {
            (choice.swapped, choice.split) == (*swapped, *split)
                && verdict.is_ok()
                && choice.policy.name() == *name
        })
    });
    match ranked.swap_remove(preferred.unwrap_or(0)) {
        (choice, Ok(_)) => Ok(choice),
        (choice, Err(reason)) => Err(Error::Unsupported(format!(
            "{} can't serve this problem: {reason}",
            choice.policy.name()
        ))),
    }
}

/// A choice, with its microseconds or the reason for its refusal.
type Scored = (Choice, Result<f64, String>);

/// There is at least one.
fn ranked(target: &Target, problem: &Problem, options: &PlanOptions) -> Result<Vec<Scored>> {
    let natural = general(target, problem)?.swapped;
    let mut scored = Vec::new();
    for swapped in [natural, !natural].into_iter().filter(|&it| options.swapped != Some(!it)) {
        let operands = Operands::new(problem, swapped);
        for policy in policies(target, &operands) {
            let wanted = options.schedule.is_none_or(|schedule| schedule == policy.schedule)
                && options.kernel.as_ref().is_none_or(|name| *name == policy.name());
            if !wanted {
                continue;
            }
            let splits = options
                .split
                .map_or_else(|| splits(target, &policy, &operands.product), |it| vec![it]);
            for split in splits {
                let policy = Policy { partials: split != Split::None, ..policy };
                let choice = Choice { policy, swapped, split };
                scored.push((choice, score(target, problem, options, &choice)));
            }
        }
    }
    if scored.is_empty() {
        return Err(no_such_kernel(target, problem, options));
    }
    let cost = |scored: &Scored| *scored.1.as_ref().unwrap_or(&f64::INFINITY);
    scored.sort_by(|x, y| cost(x).total_cmp(&cost(y)));
    Ok(scored)
}

/// The host doesn't know how many tiles groups have, so it can't share their k out.
fn can_split(policy: &Policy) -> bool {
    !matches!(policy.types.batching, Batching::Grouped(_))
}

/// The splits worth scoring: those that give idle blocks something to do.
fn splits(target: &Target, policy: &Policy, product: &Product) -> Vec<Split> {
    let (size, tile, resident) = (product.size(), policy.cluster_tile(), policy.resident(target));
    let tiles = product.tiling(tile, resident).1.max(1);
    let mut splits = vec![Split::None];
    if !can_split(policy) {
        return splits;
    }
    let filling = ((u64::from(resident) / tiles) as u32).min(size.k / tile.k / 2);
    splits.extend([filling, filling / 2].into_iter().filter(|&it| it > 1).map(Split::Slices));
    let uneven = policy.workers(target).is_some_and(|it| !tiles.is_multiple_of(it.into()));
    if uneven && size.k > 8 * tile.k {
        splits.push(Split::Stream);
    }
    splits
}

fn score(
    target: &Target,
    problem: &Problem,
    options: &PlanOptions,
    choice: &Choice,
) -> Result<f64, String> {
    let (catalogue, policy) = (catalogue(target), &choice.policy);
    check_limits(target, policy)?;
    if policy.partials && !can_split(policy) {
        return Err("it can't split k".into());
    }
    // A kernel with bindings can't read the buffer that it writes.
    let is_sorted = problem.b().format().is_some_and(|it| it.is_sorted());
    if is_sorted && target.limits.is_some() && choice.split != Split::None {
        return Err("it can't split k, as it reads A's sorted copy from the workspace".into());
    }
    if choice.split == Split::Stream && policy.workers(target).is_none() {
        return Err("stream-K needs a persistent schedule".into());
    }
    let (launch, allowed) = (Launch::ideal(problem), options.max_workspace.unwrap_or(u64::MAX));
    let mut lowered = Lowering::new(target, choice, &launch, allowed);
    let pieces = lowered.sample().map_err(|refusal| refusal.to_string())?;
    if let Some(Pass { task: Task::Multiply(tiled), .. }) = lowered.passes.last() {
        let partial_bytes = lowered.workspace - tiled.partials;
        if options.split.is_none()
            && tiled.partition.tail() > 0
            && partial_bytes > MOST_PARTIAL_BYTES
        {
            return Err(format!("its partial sums would take {partial_bytes} bytes"));
        }
    }
    // Padding short lines, or spelling out a broadcast, can make a copy dwarf its matrix.
    let spans =
        [problem.a(), problem.b()].map(|it| it.span().map_or(0, |span| span.end - span.start));
    let reasonable =
        spans.into_iter().fold(2 * MOST_PARTIAL_BYTES, |sum, it| sum.saturating_add(2 * it));
    if !options.names_kernel() && options.split.is_none() && lowered.workspace > reasonable {
        return Err(format!("its copies of A and B would take {} bytes", lowered.workspace));
    }
    Ok(pieces
        * lowered
            .passes
            .iter()
            .map(|pass| catalogue.cost(target, &lowered.kernels[pass.kernel], pass))
            .sum::<f64>())
}

fn check_limits(target: &Target, policy: &Policy) -> Result<(), String> {
    let limits = [
        ("bytes of shared memory", policy.smem.size(), target.smem_per_block),
        ("threads", policy.threads, target.threads_per_block),
    ];
    match limits.into_iter().find(|(_, needed, most)| needed > most) {
        Some((what, needed, most)) => {
            Err(format!("it needs {needed} {what}, and a block may have {most}"))
        }
        None => Ok(()),
    }
}

fn no_such_kernel(target: &Target, problem: &Problem, options: &PlanOptions) -> Error {
    let (place, precision) = (target.name(), problem.types().precision());
    let policies = kernels(target, problem).unwrap_or_default();
    let named = |name: &String| policies.iter().any(|policy| policy.name() == *name);
    if let Some(name) = options.kernel.as_ref().filter(|name| !named(name)) {
        let example = policies.first().map(Policy::name).unwrap_or_default();
        return Error::InvalidArgument(format!(
            "{place} has no kernel named {name:?} for these {precision} matrices: it has {}, such as {example}",
            policies.len()
        ));
    }
    let allowed =
        |policy: &&Policy| options.kernel.as_ref().is_none_or(|name| *name == policy.name());
    if let Some(swapped) = options.swapped
        && ranked(target, problem, &PlanOptions { swapped: None, ..options.clone() }).is_ok()
    {
        let only = if swapped { "can't take" } else { "needs" };
        return Error::Unsupported(format!(
            "for these matrices, that kernel {only} swapped operands"
        ));
    }
    let mut schedules: Vec<&str> =
        policies.iter().filter(allowed).map(|it| it.schedule.name()).collect();
    schedules.sort_unstable();
    schedules.dedup();
    let subject = options
        .kernel
        .clone()
        .unwrap_or_else(|| format!("{place}, for these {precision} matrices,"));
    let wanted = options.schedule.map_or("such", |schedule| schedule.name());
    Error::Unsupported(format!("{subject} has no {wanted} schedule, only {}", schedules.join(", ")))
}
