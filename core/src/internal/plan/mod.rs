//! Plans: the kernels and the workspace for a problem, and the passes of each launch.

mod cut;
pub(crate) mod lower;
mod pass;
mod product;
mod range;
mod repeats;
mod route;

pub use pass::{Kernel, Pass, Place, Reduce, Repack, Task, Tiled};
pub use product::{Operand, Product};
pub use repeats::{Lowered, Repeats};

use std::sync::Arc;

use self::lower::{Lowering, Refusal};
use self::range::{Range, ladder};
use self::route::{Recent, Route, Routed, Rung};
use super::Operation;
use super::epilogue::Gating;
use super::launch::{Launch, Region, Slot};
use super::policy::Policy;
use super::select;
use super::target::Target;
use crate::{Description, Error, Layout, PlanOptions, Problem, Result, Split};

/// The workspace that a plan may take for its general kernel alone, which needs it for running sums.
const GENERAL_WORKSPACE: u64 = 1 << 20;

/// A kernel, and the way in which a plan uses it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Choice {
    pub policy: Policy,
    /// Whether the kernel is given the transposed product, Dᵀ = BᵀAᵀ.
    pub swapped: bool,
    pub split: Split,
    /// Whether each element's k must be summed in the same order at any size.
    pub invariant: bool,
}

impl Choice {
    pub fn describe(&self, target: &Target) -> Description {
        Description { swapped: self.swapped, split: self.split, ..self.policy.describe(target) }
    }
}

/// How to compute a problem, or any smaller one of the same types, on a target.
///
/// It holds the few kernels that its range of rows needs. They are specialised for the problem's layouts
/// and alignment, but strides and offsets are arguments of a launch. So it also holds what a misaligned A
/// or a shared buffer needs, and the target's general kernel for the launches that no other can take. A
/// plan whose kernel or schedule was asked for holds no other.
#[derive(Debug, Clone)]
pub struct Plan {
    target: Target,
    bounds: Problem,
    /// Its split is set if launches are to keep to one.
    options: PlanOptions,
    /// The product kernels, unsplit: first the best for the bounds, and last any general one.
    choices: Vec<Choice>,
    has_general: bool,
    rungs: Vec<Rung>,
    recent: Arc<Recent>,
    kernels: Vec<Kernel>,
    /// The most bytes that launches with the layouts of the bounds use, and that any does.
    usual_workspace: u64,
    workspace: u64,
}

impl Plan {
    /// The plan for any launch within `problem`.
    pub fn new(target: &Target, problem: &Problem, options: &PlanOptions) -> Result<Self> {
        if let Some(rows) = options.min_rows.filter(|&rows| rows > problem.m()) {
            let most = problem.m();
            return Err(Error::InvalidArgument(format!(
                "the plan is for at least {rows} rows, but its problem has {most}"
            )));
        }
        if options.names_kernel() || problem.operation() != Operation::Product {
            return Self::exact(target, problem, options);
        }
        let mut plan = Self::for_bounds(target, problem, options)?;
        plan.options.split = options.split;
        let range = Range { target, bounds: problem, options };
        let general = select::general_for(target, problem, options)?;
        if !problem.d().is_empty() {
            plan.serve_usual(&range);
            plan.serve_misaligned(&range, general.is_some());
        }
        if let Some(general) = general {
            plan.serve_any(&general);
        }
        plan.serve_alpha_0();
        Ok(plan)
    }

    /// The plan for launches with the sizes and the layouts of `problem`, over separate, aligned buffers.
    pub fn exact(target: &Target, problem: &Problem, options: &PlanOptions) -> Result<Self> {
        let mut plan = Self::for_bounds(target, problem, options)?;
        plan.serve_alpha_0();
        Ok(plan)
    }

    /// A plan with the best kernel for `problem` itself, and the passes that this needs.
    fn for_bounds(target: &Target, problem: &Problem, options: &PlanOptions) -> Result<Self> {
        let choice @ Choice { policy, split, .. } = match problem.operation() {
            Operation::Product => select::best(target, problem, options)?,
            _ => Choice::of_move(target, problem),
        };
        let is_apart = target.limits.is_some() && policy.types.gates_apart();
        let policy = if is_apart { policy.gating_apart() } else { policy };
        let mut plan = Self {
            target: target.clone(),
            bounds: *problem,
            options: options.clone().split(split),
            choices: vec![Choice { split: Split::None, ..choice }],
            has_general: false,
            rungs: Vec::new(),
            recent: Arc::new(Recent::new()),
            kernels: vec![Kernel::Product(policy)],
            usual_workspace: 0,
            workspace: 0,
        };
        // A smaller launch may need these, even if the bounds don't.
        plan.hold(policy.partials.then(|| Kernel::Reduce(Reduce::of(&policy))));
        plan.hold(target.limits.map(|_| Kernel::Product(policy.for_split(Split::None))));
        if policy.partials && policy.types.gating == Some(Gating::Twice) {
            plan.hold([Kernel::Reduce(Reduce::of(&choice.policy.of_up()))]);
        }
        if policy.partials && (policy.types.gating.is_some() || policy.types.routing.is_some()) {
            let whole = plan.choices[0];
            let _ = plan.add_usual(&whole, &Launch::ideal(problem), cap(options));
        }
        let copies = plan.add_usual(&choice, &Launch::ideal(problem), cap(options));
        let copies = copies.map_err(|refusal| refused(&choice, refusal))?;
        plan.rungs.push(Rung { most_rows: problem.m(), route: Route { kernel: 0, split }, copies });
        Ok(plan)
    }

    /// A launch with alpha 0 has no k and no A, so it has other pieces and bindings. If the plan can't take it yet,
    /// it gets the kernels for that, and more workspace only if cutting doesn't help.
    fn serve_alpha_0(&mut self) {
        let (choice, launch) =
            (self.choices[0], Launch { alpha: 0.0, ..Launch::ideal(&self.bounds) });
        for allowed in [self.usual_workspace, cap(&self.options)] {
            if self.target.limits.is_some() && self.route(&launch, self.usual_workspace).is_err() {
                let _ = self.add_usual(&choice, &launch, allowed);
            }
        }
    }

    /// Takes on the `general` kernel, unless the cap on the workspace rules it out.
    fn serve_any(&mut self, general: &Choice) {
        let (types, most) = (general.policy.types, cap(&self.options));
        // Such a kernel needs room for what it has between its passes. With less, some launches can still be cut to fit.
        let needs_more = types.gating == Some(Gating::Twice) || types.routing.is_some();
        let little = most.min(self.usual_workspace.max(GENERAL_WORKSPACE));
        let tries = [
            (!needs_more || self.target.limits.is_some()).then_some(little),
            needs_more.then_some(most),
        ];
        for allowed in tries.into_iter().flatten() {
            // Matrices that share a binding are cut smaller, and perhaps along k.
            for launch in [Launch::ideal(&self.bounds), Launch::crowded(&self.bounds)] {
                self.has_general |= self.add_usual(general, &launch, allowed).is_ok();
            }
            if self.has_general {
                // A launch whose k isn't cut may need other variants than the bounds do.
                let uncut = Launch { alpha: 0.0, ..Launch::ideal(&self.bounds) };
                let _ = self.add_usual(general, &uncut, allowed);
                return self.choices.push(*general);
            }
        }
    }

    /// Chooses kernels for the range, and fills in the table of its rows.
    fn serve_usual(&mut self, range: &Range<'_>) {
        const RUNGS_PER_DOUBLING: usize = 16;
        range.cover_usual(&mut self.choices);
        let (top, allowed) = (self.rungs[0], cap(range.options));
        self.rungs.clear();
        for most_rows in ladder(range.rows(), RUNGS_PER_DOUBLING) {
            let sample = self.bounds.resized([most_rows, self.bounds.n()]);
            let best =
                (most_rows < top.most_rows).then(|| self.fastest(range, &sample, range.options));
            let route = best.flatten().unwrap_or(top.route);
            let Ok(copies) = self.add_usual(&self.choice(route), &Launch::ideal(&sample), allowed)
            else {
                continue;
            };
            if self.target.limits.is_some() {
                // An allocator may put all the matrices in one buffer. If they can't each have a binding
                // there, the launch goes another way.
                let _ = self.add(&self.choice(route), &Launch::in_arena(&sample), self.workspace);
            }
            self.rungs.pop_if(|last| (last.route, last.copies) == (route, copies));
            self.rungs.push(Rung { most_rows, route, copies });
        }
        // These may have odd sizes, or fewer columns.
        self.serve(range, &range.usual(1), range.options);
        self.usual_workspace = self.workspace;
    }

    fn serve_misaligned(&mut self, range: &Range<'_>, has_general: bool) {
        let (samples, options) = (range.misaligned(has_general), range.sparing(self.workspace));
        range.cover_misaligned(&mut self.choices, &samples, &options);
        self.serve(range, &samples, &options);
        for Rung { most_rows, route, .. } in self.rungs.clone() {
            if self.target.limits.is_some() {
                // An A whose binding would overlap D's is copied out.
                let sample = self.bounds.resized([most_rows, self.bounds.n()]);
                let _ = self.add(&self.choice(route), &Launch::a_beside_d(&sample), cap(&options));
            }
        }
    }

    /// Adds what each sample needs besides its product kernel.
    fn serve(&mut self, range: &Range<'_>, samples: &[Problem], options: &PlanOptions) {
        for sample in samples {
            if let Some(route) = self.fastest(range, sample, options) {
                let _ = self.add(&self.choice(route), &Launch::ideal(sample), cap(options));
            }
        }
    }

    fn fastest(&self, range: &Range<'_>, sample: &Problem, options: &PlanOptions) -> Option<Route> {
        let each = self.choices.iter().enumerate();
        let scored =
            each.filter_map(|(kernel, it)| Some((kernel, range.fastest(it, sample, options)?)));
        let (kernel, (Choice { split, .. }, _)) = scored.min_by(|x, y| x.1.1.total_cmp(&y.1.1))?;
        Some(Route { kernel, split })
    }

    /// Adds the kernels and the workspace that a launch needs, and says which inputs it repacks.
    fn add(
        &mut self,
        choice: &Choice,
        launch: &Launch<Region>,
        allowed: u64,
    ) -> Result<([bool; 2], u64), Refusal> {
        let mut lowered = Lowering::new(&self.target, choice, launch, allowed);
        lowered.each_kind()?;
        let (kernels, copies, workspace) =
            (lowered.kernels.into_owned(), lowered.copies, lowered.workspace);
        self.hold(kernels);
        self.workspace = self.workspace.max(workspace);
        Ok((copies, workspace))
    }

    fn add_usual(
        &mut self,
        choice: &Choice,
        launch: &Launch<Region>,
        allowed: u64,
    ) -> Result<[bool; 2], Refusal> {
        let (copies, workspace) = self.add(choice, launch, allowed)?;
        self.usual_workspace = self.usual_workspace.max(workspace);
        Ok(copies)
    }

    fn hold(&mut self, kernels: impl IntoIterator<Item = Kernel>) {
        for kernel in kernels {
            if !self.kernels.contains(&kernel) {
                self.kernels.push(kernel);
            }
        }
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The problem that the plan was made for.
    pub fn bounds(&self) -> &Problem {
        &self.bounds
    }

    /// The kernel for the bounds.
    pub fn description(&self) -> Description {
        self.choice(self.rungs[self.rungs.len() - 1].route).describe(&self.target)
    }

    /// Every kernel that a launch may use. The first is the one for the bounds.
    pub fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    /// The most bytes of workspace that a launch can use. It may hold anything.
    pub fn workspace(&self) -> u64 {
        self.workspace
    }

    /// The workspace that is enough for `problem`, if it differs from the bounds only in its rows and by
    /// offsets that any binding takes.
    pub fn usual_workspace(&self, problem: &Problem) -> Option<u64> {
        const ALIGNMENT: u64 = 256;
        let manner = |it: &Layout| {
            let start = it.offset().wrapping_mul(it.dtype().size().into());
            (start % ALIGNMENT, it.row_stride(), it.col_stride(), it.batch_strides())
        };
        let is_like = |&it: &Slot| {
            problem.layouts().get(it).map(manner) == self.bounds.layouts().get(it).map(manner)
        };
        let is_enough = self.workspace == self.usual_workspace
            || (self.differs_only_in_rows(problem)
                && [Slot::A, Slot::B, Slot::Up, Slot::D].iter().all(is_like));
        is_enough.then_some(self.usual_workspace)
    }

    /// Validates a launch that brings all the workspace that it can use, and says how much is enough: the
    /// usual size, or else the one that has room to repack A.
    pub fn workspace_for(&self, launch: &Launch<Region>) -> Result<u64> {
        let used = self.lower(launch)?.workspace;
        Ok(if used <= self.usual_workspace { self.usual_workspace } else { self.workspace })
    }

    /// Validates a launch, and gives its passes in order. Each reaches only the elements of its
    /// operands and the first [`workspace`](Self::workspace) bytes of the workspace. With less than
    /// that, the launch takes the best kernel that fits.
    pub fn passes(&self, launch: &Launch<Region>) -> Result<Vec<Pass>> {
        self.lower(launch).map(|it| it.passes)
    }

    /// Validates a launch, and says which kernel it takes.
    pub fn describe(&self, launch: &Launch<Region>) -> Result<Description> {
        self.choice_for(launch).map(|choice| choice.describe(&self.target))
    }

    pub fn choice_for(&self, launch: &Launch<Region>) -> Result<Choice> {
        self.lower(launch).map(|it| it.choice)
    }

    /// The bytes of its workspace that a launch may use.
    fn room(&self, launch: &Launch<Region>) -> u64 {
        launch.workspace.map_or(0, |region| region.bytes.min(self.workspace))
    }

    fn lower(&self, launch: &Launch<Region>) -> Result<Routed> {
        let room = self.room(launch);
        launch.validate(&self.bounds, room)?;
        if room > 0 && self.target.limits.is_some() {
            launch.check_workspace_apart()?;
        }
        self.route(launch, room).map_err(|refusal| match refusal {
            Refusal::Workspace { .. } if room < self.workspace => Error::InvalidArgument(format!(
                "the plan needs a workspace of {} bytes for these matrices, but was given {room}",
                self.workspace
            )),
            _ => refused(&self.choices[0], refusal),
        })
    }
}

fn cap(options: &PlanOptions) -> u64 {
    options.max_workspace.unwrap_or(u64::MAX)
}

fn refused(choice: &Choice, refusal: Refusal) -> Error {
    let name = choice.policy.name();
    Error::Unsupported(format!(
        "the plan's kernel {name} can't take these matrices: {refusal}; plan again with their layouts"
    ))
}
