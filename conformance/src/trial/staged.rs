//! A trial's way to a device: its buffers, with their poison and their guards, and its launch.

use anygemm::internal::{Slot, Slots, plan_exact};
use anygemm::{Args, Buffer, Device, DeviceMatrix, Layout, Plan, PlanOptions};
use anyhow::{Context, Result};

use super::Trial;
use super::grid::{matrices, origin};
use crate::reference::index;

/// Bytes of this are NaN in every float type. It pads the inputs and fills the workspace.
pub const POISON: u8 = 0xff;
/// Bytes of this are a large number in every type. It fills D's buffer.
const SENTINEL: u8 = 0x7b;
/// What follows D in its buffer. Nothing follows an input, so that a sanitizer sees reads past it.
const GUARD_BYTES: u64 = 512;

impl Trial {
    /// Plans under `options`, launches and checks. The plan is for this one launch, to compile less.
    pub fn run_with(&self, device: &Device, options: &PlanOptions) -> Result<()> {
        let problem = &self.judge.problem;
        let plan = match self.inputs().all(|(slot, _)| (self.homes)(slot) == slot) {
            true => pollster::block_on(plan_exact(device, problem, options)),
            false => device.plan_with(problem, &options.clone().min_rows(problem.m())),
        };
        self.run_on(&plan?)
    }

    pub fn run(&self, device: &Device) -> Result<()> {
        self.run_with(device, &PlanOptions::new())
    }

    pub fn run_on(&self, plan: &Plan) -> Result<()> {
        let launched = || {
            let (staged, workspace) = (self.stage(plan.device())?, poisoned_workspace(plan)?);
            plan.launch(staged.args().workspace(&workspace))?;
            staged.check()
        };
        launched().with_context(|| match plan.description() {
            Some(kernel) => format!("{self}, on {}", crate::label(kernel)),
            None => self.to_string(),
        })
    }

    fn home(&self, slot: Slot) -> Slot {
        let in_place = slot == Slot::C && self.judge.problem.c() == Some(self.judge.problem.d());
        if in_place { Slot::D } else { (self.homes)(slot) }
    }

    /// The buffer of a matrix before any launch, with all the inputs that lie there.
    pub fn image(&self, home: Slot) -> Result<Vec<u8>> {
        let residents = self.judge.problem.matrices().filter(|it| self.home(it.0) == home);
        let end = residents.clone().try_fold(0, |end, it| it.1.span().map(|it| it.end.max(end)))?;
        let mut image = match home {
            Slot::D => vec![SENTINEL; (end + GUARD_BYTES) as usize],
            _ => vec![POISON; (end.next_multiple_of(16) + self.poison_after) as usize],
        };
        for (slot, &layout) in residents.filter(|it| it.0 != Slot::D) {
            self.paint(&mut image, slot, layout)?;
        }
        Ok(image)
    }

    /// An expert that no route names stays poison, and so does the weight of a route that is out of range.
    fn paint(&self, image: &mut [u8], slot: Slot, layout: Layout) -> Result<()> {
        let is_of_experts = self.judge.problem.routes().is_some() && layout.batches()[1] > 1;
        let places = match is_of_experts && !layout.is_empty() {
            true => self.named_experts(),
            false => matrices(&layout).collect(),
        };
        for place in places {
            let Some(columns) = self.weights.get(slot) else {
                self.grid(slot).paint_one(image, slot, layout, place);
                continue;
            };
            let weights = columns.pack(layout.cols(), origin(slot, &layout, place)[1])?;
            let start = index(&layout, place, 0, 0) as usize;
            image[start..][..weights.bytes().len()].copy_from_slice(weights.bytes());
        }
        if slot == Slot::RouteWeights && !layout.overlaps_itself() {
            for ([row, col], _) in self.routes().filter(|it| it.1.is_none()) {
                layout.dtype().store(image, layout.index(row, col), f64::NAN);
            }
        }
        Ok(())
    }

    /// Puts the matrices on the device.
    pub fn stage(&self, device: &Device) -> Result<Staged<'_>> {
        let (layouts, before) = (self.judge.problem.layouts(), self.image(Slot::D)?);
        let mut buffers = Slots::default().with(Slot::D, holding(device, &before)?);
        for (slot, _) in self.inputs().filter(|it| self.home(it.0) == it.0) {
            buffers.set(slot, Some(holding(device, &self.image(slot)?)?));
        }
        let place = |(slot, &it)| Ok((slot, DeviceMatrix::new(&buffers[self.home(slot)], it)?));
        let matrices = layouts.iter().map(place).collect::<Result<_>>()?;
        Ok(Staged { trial: self, matrices, before })
    }
}

/// A trial on a device.
pub struct Staged<'a> {
    trial: &'a Trial,
    matrices: Slots<DeviceMatrix>,
    before: Vec<u8>,
}

impl<'a> Staged<'a> {
    pub fn args(&self) -> Args<'_> {
        Args::of(&self.matrices).alpha(self.trial.judge.alpha).beta(self.trial.judge.beta)
    }

    /// Becomes a trial that differs only in its values, before any launch.
    pub fn reload(&mut self, trial: &'a Trial) -> Result<()> {
        for (slot, _) in trial.inputs().filter(|it| trial.home(it.0) == it.0) {
            self.matrices[slot].buffer().write(0, &trial.image(slot)?)?;
        }
        (self.trial, self.before) = (trial, trial.image(Slot::D)?);
        self.reset()
    }

    /// D's whole buffer.
    pub fn output(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.before.len()];
        self.matrices[Slot::D].buffer().read(0, &mut bytes)?;
        Ok(bytes)
    }

    pub fn check(&self) -> Result<()> {
        self.trial.check(&self.before, self.output()?)
    }

    /// Makes D's buffer what it was before any launch.
    pub fn reset(&self) -> Result<()> {
        Ok(self.matrices[Slot::D].buffer().write(0, &self.before)?)
    }
}

pub fn poisoned_workspace(plan: &Plan) -> Result<Buffer> {
    holding(plan.device(), &vec![POISON; plan.workspace() as usize])
}

pub fn holding(device: &Device, bytes: &[u8]) -> Result<Buffer> {
    let buffer = device.allocate(bytes.len() as u64)?;
    buffer.write(0, bytes)?;
    Ok(buffer)
}
