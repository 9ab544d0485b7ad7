//! Selection: enumerate policies, drop those that can't serve, and score the rest.
//!
//! Nothing here is timed, and nothing is keyed on a shape. Each architecture has a `Catalogue`.

mod amd;
mod coefficients;
mod nvidia;
pub(crate) mod score;
mod variants;
mod wgsl;

pub use self::coefficients::Model;
pub use self::score::Sample;
use self::score::check_limits;
use super::batch::Batching;
use super::index::Axis;
use super::launch::Launch;
use super::plan::lower::{Refusal, in_aligned_rows};
use super::plan::{Choice, Kernel, Pass, Product};
use super::policy::{Access, Placed, Policy, Summation};
use super::sort::sort_by;
use super::target::{Arch, Target};
use super::types::Types;
use super::{narrow, quantise};
use crate::{Candidate, DType, Error, Layout, PlanOptions, Problem, Result, Split};

/// What a catalogue specialises its policies for: a problem in one orientation.
#[derive(Debug, Clone, Copy)]
struct Operands {
    types: Types,
    a: Placed,
    b: Placed,
    /// D, if there is no C.
    c: Placed,
    d: Placed,
}

impl Operands {
    fn in_types(problem: &Problem, mut types: Types, swapped: bool) -> Self {
        let mut product = Product::new(problem, 1.0, 1.0, false);
        if types.weights.is_some() {
            // A product with no k has let go of its weights, but its kernels are still theirs.
            product.b.layout = problem.b();
        }
        if problem.route_weights().is_some() {
            let slots = Layout::row_major(types.d, problem.m() * problem.slots(), problem.n());
            (product.c, product.d.layout) = (None, in_aligned_rows(slots).0);
        }
        if product.unsorted.is_some() || types.scatters() {
            // Kernels meet the sorted copy.
            product.a.layout = in_aligned_rows(product.a.layout).0;
        }
        let narrowed = |rows| {
            in_aligned_rows(Layout::row_major(types.a, rows, narrow::depth(&types, problem.k()))).0
        };
        if types.narrowed[0] || types.quantised.is_some() {
            product.a.layout = narrowed(problem.m());
        }
        if types.narrowed[1] {
            product.b.layout = narrowed(problem.n()).transposed();
        }
        if swapped {
            (product, types) = (product.oriented(true), types.swapped());
        }
        Self {
            types,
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

    /// The same with the matrix instruction, where that isn't the general kernel's.
    fn general_by_matrices(&self, _: &Target, _: &Operands) -> Option<Policy> {
        None
    }

    /// Every kernel for these types. Variants of one kernel, for the same operands, share its name.
    fn policies(&self, target: &Target, operands: &Operands) -> Vec<Policy>;

    /// One of those kernels whose types [fuse](super::epilogue::Gating::Fused) a gate, made ready for that if it can be.
    fn fused(&self, policy: Policy) -> Option<Policy> {
        in_halves(policy)
    }

    /// The kernels for a [quantised](quantise) A. They may have narrower groups than the operands' types.
    fn quantised(&self, _: &Target, _: &Operands) -> Vec<Policy> {
        Vec::new()
    }

    fn model(&self) -> Model;

    /// An estimate of the microseconds that a pass adds to a plan, given a value for each of the model's coefficients.
    fn cost(&self, target: &Target, coefficients: &[f64], kernel: &Kernel, pass: &Pass) -> f64;
}

/// A kernel whose threads load B and UP for alternate columns, if they can, and do so at memory's full rate.
fn in_halves(policy: Policy) -> Option<Policy> {
    /// The columns of D in a tile. With half as many, one row takes up to twice as long on an H200.
    const LEAST_COLUMNS: u32 = 32;
    let streams =
        policy.access_of_side(1).vector_bytes.is_some() && policy.output_tile().n >= LEAST_COLUMNS;
    (!policy.types.transposed && (streams || !policy.loads_across_sides(1)))
        .then(|| policy.with_neighbours_paired())
}

/// The coefficients of the target's cost model.
pub fn model(target: &Target) -> Model {
    catalogue(target).model()
}

fn catalogue(target: &Target) -> &dyn Catalogue {
    match &target.arch {
        Arch::Wgsl(wgsl) => wgsl,
        _ if !cfg!(feature = "native") => unreachable!("only `native` has other targets"),
        Arch::Nvidia(sm) => sm,
        Arch::Amd(gfx) => gfx,
    }
}

/// The kernels for the problem's own types, and those for what it may be narrowed or quantised to.
fn policies(target: &Target, problem: &Problem, swapped: bool) -> Vec<Policy> {
    let catalogue = catalogue(target);
    let each = |types| variants::of(types).map(move |it| Operands::in_types(problem, it, swapped));
    let of = |types| each(types).flat_map(|it| catalogue.policies(target, &it));
    let narrowed = narrow::permitted(target, problem).flat_map(of);
    let narrowed = narrowed.filter(|it| {
        it.instruction.a == it.types.a
            && (it.types.unrounded_weights().is_none() || it.scales_groups())
    });
    let quantised = quantise::permitted(problem).into_iter().flat_map(each);
    let quantised = quantised.flat_map(|it| catalogue.quantised(target, &it));
    let all = of(problem.types()).chain(narrowed).chain(quantised);
    all.filter(variants::suits).filter_map(|it| completed(target, it)).collect()
}

/// A catalogue's policy, with all that its types call for.
fn completed(target: &Target, policy: Policy) -> Option<Policy> {
    let policy = policy.with_factors();
    if policy.types.gate().is_some() { catalogue(target).fused(policy) } else { Some(policy) }
}

/// The choice that serves any launch of `problem`'s types.
pub fn general(target: &Target, problem: &Problem) -> Result<Choice> {
    let by = |operands: &Operands| catalogue(target).general(target, operands);
    general_by(target, problem, by, |_| true)?
        .ok_or_else(|| unreachable!("a kernel that multiplies twice takes any types"))
}

/// The first of the policies that `by` makes of the general variants, that is wanted and within the limits.
fn general_by(
    target: &Target,
    problem: &Problem,
    by: impl Fn(&Operands) -> Result<Policy>,
    is_wanted: impl Fn(&Policy) -> bool,
) -> Result<Option<Choice>> {
    for types in variants::general(target, problem) {
        let swapped = Placed::output(problem.d()).major() == Axis::M && types.gate().is_none();
        let policy = completed(target, by(&Operands::in_types(problem, types, swapped))?);
        let binds = |it: &Policy| target.limits.is_none() || it.types.can_be_bound();
        if let Some(policy) = policy.filter(binds).filter(&is_wanted) {
            return Ok(Some(Choice { policy, swapped, split: Split::None, invariant: false }));
        }
    }
    Ok(None)
}

/// The general kernel, if there is one that gives the same bits as those that `options` allow.
pub(crate) fn general_for(
    target: &Target,
    problem: &Problem,
    options: &PlanOptions,
) -> Result<Option<Choice>> {
    let general = Choice { invariant: options.invariant, ..general(target, problem)? };
    let Some(wanted) = summation(target, problem, options) else { return Ok(Some(general)) };
    let is_wanted =
        |it: &Policy| it.summation() == Some(wanted) && check_limits(target, it).is_ok();
    let by_threads = |operands: &Operands| catalogue(target).general(target, operands);
    let by_matrices = |operands: &Operands| {
        catalogue(target)
            .general_by_matrices(target, operands)
            .map_or_else(|| by_threads(operands), Ok)
    };
    let found = general_by(target, problem, by_threads, is_wanted)?;
    let found = found.or(general_by(target, problem, by_matrices, is_wanted)?);
    Ok(found.map(|it| Choice { invariant: true, ..it }))
}

/// The one way in which an invariant plan's kernels sum: the fastest that the target has for the types.
/// Sums of integers are the same in any order.
fn summation(target: &Target, problem: &Problem, options: &PlanOptions) -> Option<Summation> {
    if !keeps_order(problem, options) {
        return None;
    }
    let all = [false, true].into_iter().flat_map(|it| policies(target, problem, it));
    let is_fit = |it: &Policy| check_limits(target, it).is_ok() && !target.emulates(it.instruction);
    let all = all.filter(|it| it.types.gate().is_none() || !variants::may_cut_k(target, problem));
    all.filter(is_fit).filter_map(|it| it.summation()).max()
}

fn keeps_order(problem: &Problem, options: &PlanOptions) -> bool {
    options.invariant && problem.accumulator() != DType::I32
}

/// Each kernel that `options` allow, in each orientation that they do, and not split.
pub(crate) fn allowed(target: &Target, problem: &Problem, options: &PlanOptions) -> Vec<Choice> {
    let natural = Placed::output(problem.d()).major() == Axis::M;
    let summation = summation(target, problem, options);
    let is_wanted = |policy: &Policy| {
        options.schedule.is_none_or(|schedule| schedule == policy.schedule)
            && options.kernel.as_ref().is_none_or(|name| *name == policy.name())
            && summation.is_none_or(|wanted| policy.summation() == Some(wanted))
    };
    let oriented = |swapped| {
        let wanted = policies(target, problem, swapped).into_iter().filter(is_wanted);
        wanted.map(move |policy| Choice {
            policy,
            swapped,
            split: Split::None,
            invariant: options.invariant,
        })
    };
    let sides = [natural, !natural].into_iter().filter(|&it| options.swapped != Some(!it));
    sides.flat_map(oriented).collect()
}

/// The splits of a kernel that `options` allow, and that are worth scoring for `problem`.
pub(crate) fn splits_of(
    target: &Target,
    kernel: &Choice,
    problem: &Problem,
    options: &PlanOptions,
) -> Vec<Split> {
    if let Some(split) = options.split.or(keeps_order(problem, options).then_some(Split::None)) {
        return vec![split];
    }
    let product = Product::new(problem, 1.0, 1.0, false);
    score::splits(target, &kernel.policy, &product.oriented(kernel.swapped))
}

/// One policy for each kernel that the target can run on `problem`'s types, specialised for its
/// layouts, and not split. It is swapped only if the kernel takes weights, routes or a gate in no other way.
pub fn kernels(target: &Target, problem: &Problem) -> Result<Vec<Policy>> {
    general(target, problem)?;
    let oriented = |swapped| policies(target, problem, swapped);
    let mut policies = oriented(false);
    if problem.b().format().is_some() || problem.routes().or(problem.up()).is_some() {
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
        refusal: verdict.err().map(|it| it.to_string()),
    };
    Ok(ranked(target, problem, options)?.into_iter().map(describe).collect())
}

/// The choices that `options` allow and that can serve, the best first.
pub fn able(target: &Target, problem: &Problem, options: &PlanOptions) -> Result<Vec<Choice>> {
    Ok(ranked(target, problem, options)?
        .into_iter()
        .filter(|it| it.1.is_ok())
        .map(|it| it.0)
        .collect())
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
        (choice, Err(reason)) => last_resort(target, problem, options)?.ok_or_else(|| {
            let name = choice.policy.name();
            Error::Unsupported(format!("{name} can't serve this problem: {reason}"))
        }),
    }
}

/// Kernels are specialised for B's layout, and experts are never copied. So only the general one may take an UP in another.
fn last_resort(
    target: &Target,
    problem: &Problem,
    options: &PlanOptions,
) -> Result<Option<Choice>> {
    let is_free = !options.names_kernel() && options.split.is_none() && options.swapped.is_none();
    let serves = |it: &Choice| score::score(target, &Launch::ideal(problem), options, it).is_ok();
    let general = general_for(target, problem, options)?;
    Ok(general.filter(|it| is_free && problem.routes().is_some() && serves(it)))
}

/// A choice, with its microseconds or the reason for its refusal.
type Scored = (Choice, Result<f64, Refusal>);

/// There is at least one.
fn ranked(target: &Target, problem: &Problem, options: &PlanOptions) -> Result<Vec<Scored>> {
    general(target, problem)?;
    if keeps_order(problem, options) && options.split.is_some_and(|it| it != Split::None) {
        return Err(Error::InvalidArgument("an invariant plan can't split k".into()));
    }
    let (launch, mut scored) = (Launch::ideal(problem), Vec::new());
    for kernel in allowed(target, problem, options) {
        for split in splits_of(target, &kernel, problem, options) {
            let choice = Choice { policy: kernel.policy.for_split(split), split, ..kernel };
            scored.push((choice, score::score(target, &launch, options, &choice)));
        }
    }
    if scored.is_empty() {
        return Err(no_such_kernel(target, problem, options));
    }
    let cost = |scored: &Scored| *scored.1.as_ref().unwrap_or(&f64::INFINITY);
    sort_by(&mut scored, |x, y| cost(x).total_cmp(&cost(y)));
    Ok(scored)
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
    if options.invariant && ranked(target, problem, &options.clone().invariant(false)).is_ok() {
        return Error::Unsupported("that kernel doesn't sum as invariant plans do".into());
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
    sort_by(&mut schedules, Ord::cmp);
    schedules.dedup();
    let subject = options
        .kernel
        .clone()
        .unwrap_or_else(|| format!("{place}, for these {precision} matrices,"));
    let wanted = options.schedule.map_or("such", |schedule| schedule.name());
    Error::Unsupported(format!("{subject} has no {wanted} schedule, only {}", schedules.join(", ")))
}
