//! Plans: the kernels and the workspace for a problem, and the passes of each launch.

mod cut;
pub(crate) mod lower;
mod pass;
mod product;

pub use pass::{Kernel, Pass, Place, Reduce, Repack, Task, Tiled};
pub use product::{Operand, Product};

use self::lower::{Lowering, Refusal};
use super::launch::{Launch, Region};
use super::policy::Policy;
use super::select;
use super::target::Target;
use crate::{Description, Error, PlanOptions, Problem, Result, Split};

/// The workspace that a plan may take for its general kernel alone, which needs it for running sums.
const GENERAL_WORKSPACE: u64 = 1 << 20;

/// A kernel, and the way in which a plan uses it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Choice {
    pub policy: Policy,
    /// Whether the kernel is given the transposed product, Dᵀ = BᵀAᵀ.
    pub swapped: bool,
    pub split: Split,
}

impl Choice {
    pub fn describe(&self, target: &Target) -> Description {
        Description { swapped: self.swapped, split: self.split, ..self.policy.describe(target) }
    }
}

/// How to compute a problem, or any smaller one of the same types, on a target.
///
/// The chosen kernel is specialised for the problem's layouts and alignment, but strides and offsets
/// are arguments of a launch. So a plan also holds the target's general kernel, for the launches that
/// the chosen one can't take. A plan whose kernel or schedule was asked for holds no other.
#[derive(Debug, Clone)]
pub struct Plan {
    target: Target,
    bounds: Problem,
    /// In order of preference.
    choices: Vec<Choice>,
    kernels: Vec<Kernel>,
    workspace: u64,
}

impl Plan {
    /// The plan for any launch within `problem`.
    pub fn new(target: &Target, problem: &Problem, options: &PlanOptions) -> Result<Self> {
        let mut plan = Self::exact(target, problem, options)?;
        if options.kernel.is_none() && options.schedule.is_none() {
            let general = select::general(target, problem)?;
            let allowed = cap(options).min(plan.workspace.max(GENERAL_WORKSPACE));
            // If the cap on the workspace rules the general kernel out, the plan does without.
            let _ = plan.add(general, &Launch::ideal(problem), allowed);
            if target.limits.is_some() {
                // Matrices that share a binding are cut smaller, and perhaps along k.
                let _ = plan.add(general, &Launch::crowded(problem), allowed);
            }
        }
        Ok(plan)
    }

    /// The plan for launches with the layouts of `problem`, over separate, aligned buffers.
    pub fn exact(target: &Target, problem: &Problem, options: &PlanOptions) -> Result<Self> {
        let choice = select::best(target, problem, options)?;
        let (choices, kernels) = (Vec::new(), Vec::new());
        let mut plan =
            Self { target: target.clone(), bounds: *problem, choices, kernels, workspace: 0 };
        plan.add(choice, &Launch::ideal(problem), cap(options))
            .map_err(|refusal| refused(&choice, refusal))?;
        Ok(plan)
    }

    fn add(
        &mut self,
        choice: Choice,
        launch: &Launch<Region>,
        allowed: u64,
    ) -> Result<(), Refusal> {
        let mut lowered = Lowering::new(&self.target, &choice, launch, allowed);
        lowered.all()?;
        // A smaller launch may need these, even if the bounds don't.
        let policy = choice.policy;
        let reduce = policy.partials.then(|| Kernel::Reduce(Reduce::of(&policy)));
        let unsplit =
            self.target.limits.map(|_| Kernel::Product(Policy { partials: false, ..policy }));
        let always = [Kernel::Product(policy)].into_iter().chain(reduce).chain(unsplit);
        for kernel in always.chain(lowered.kernels.iter().copied()) {
            if !self.kernels.contains(&kernel) {
                self.kernels.push(kernel);
            }
        }
        self.workspace = self.workspace.max(lowered.workspace);
        self.choices.push(choice);
        self.choices.dedup();
        Ok(())
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The problem that the plan was made for.
    pub fn bounds(&self) -> &Problem {
        &self.bounds
    }

    /// The chosen kernel.
    pub fn description(&self) -> Description {
        self.choices[0].describe(&self.target)
    }

    /// Every kernel that a launch may use. The first is the chosen one.
    pub fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    /// Bytes of workspace that every launch must bring. It may hold anything.
    pub fn workspace(&self) -> u64 {
        self.workspace
    }

    /// Validates a launch, and gives its passes in order. Each reaches only the elements of its
    /// operands and the first [`workspace`](Self::workspace) bytes of the workspace.
    pub fn passes(&self, launch: &Launch<Region>) -> Result<Vec<Pass>> {
        launch.validate(&self.bounds, self.workspace)?;
        if self.workspace > 0 && self.target.limits.is_some() {
            launch.check_workspace_apart()?;
        }
        let chosen = &self.choices[0];
        self.passes_of(chosen, launch).or_else(|refusal| {
            let mut others = self.choices[1..].iter();
            let passes = others.find_map(|choice| self.passes_of(choice, launch).ok());
            passes.ok_or_else(|| refused(chosen, refusal))
        })
    }

    fn passes_of(&self, choice: &Choice, launch: &Launch<Region>) -> Result<Vec<Pass>, Refusal> {
        let mut lowering = Lowering::new(&self.target, choice, launch, self.workspace);
        lowering.within_plan(&self.kernels);
        lowering.all().map(|()| lowering.passes)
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
