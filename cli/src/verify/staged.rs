//! A trial's way to a device: its buffers, with their poison and their guards, and its launch.

use anygemm::internal::{Slot, Slots, plan_exact};
use anygemm::{Args, Buffer, Device, DeviceMatrix, Layout, Plan, PlanOptions};
use anyhow::{Context, Result};

use super::grid::{matrices, origin};
use super::trial::Trial;
use crate::reference::index;

/// Bytes of this are NaN in every float type. It pads the inputs and fills the workspace.
pub const POISON: u8 = 0xff;
/// Bytes of this are a large number in every type. It fills D's buffer.
pub const SENTINEL: u8 = 0x7b;
/// What follows D in its buffer. Nothing follows an input, so that a sanitizer sees reads past it.
const GUARD_BYTES: u64 = 512;

impl Trial {
    /// Plans under `options`, launches and checks.
    pub fn run_with(&self, device: &Device, options: &PlanOptions) -> Result<()> {
        self.run_on(&device.plan_with(&self.judge.problem, options)?)
    }

    pub fn run(&self, device: &Device) -> Result<()> {
        self.run_with(device, &PlanOptions::new())
    }

    /// Like [`run`](Self::run), without compiling a general kernel that wouldn't be used.
    pub fn run_exact(&self, device: &Device) -> Result<()> {
        let options = PlanOptions::new();
        self.run_on(&pollster::block_on(plan_exact(device, &self.judge.problem, &options))?)
    }

    pub fn run_on(&self, plan: &Plan) -> Result<()> {
        let launched = || {
            let (staged, workspace) = (self.stage(plan.device())?, poisoned_workspace(plan)?);
            plan.launch(staged.args().workspace(&workspace))?;
            staged.check()
        };
        launched().with_context(|| match plan.description() {
            Some(kernel) => format!("{self}, on {}", crate::report::label(kernel)),
            None => self.to_string(),
        })
    }

    /// D's buffer, full of the sentinel.
    pub fn blank_output(&self) -> Result<Vec<u8>> {
        let mut end = self.judge.problem.d().span()?.end;
        for (_, input) in self.inputs().filter(|_| self.one_buffer) {
            end = end.max(input.span()?.end);
        }
        Ok(vec![SENTINEL; (end + GUARD_BYTES) as usize])
    }

    /// The buffer of an input.
    pub fn image(&self, slot: Slot, layout: Layout) -> Result<Vec<u8>> {
        let bytes = layout.span()?.end.next_multiple_of(16) + self.poison_after;
        let mut image = vec![POISON; bytes as usize];
        self.paint(&mut image, slot, layout)?;
        Ok(image)
    }

    fn paint(&self, image: &mut [u8], slot: Slot, layout: Layout) -> Result<()> {
        let Some(columns) = self.weights.as_ref().filter(|_| slot == Slot::B) else {
            self.grid(slot).paint(image, slot, layout);
            return Ok(());
        };
        for place in matrices(&layout) {
            let weights = columns.pack(layout.cols(), origin(slot, &layout, place)[1])?;
            let start = index(&layout, place, 0, 0) as usize;
            image[start..][..weights.bytes().len()].copy_from_slice(weights.bytes());
        }
        Ok(())
    }

    /// Puts the matrices on the device.
    pub fn stage(&self, device: &Device) -> Result<Staged<'_>> {
        let (d, mut before) = (self.judge.problem.d(), self.blank_output()?);
        let output = device.allocate(before.len() as u64)?;
        let mut matrices = Slots::default().with(Slot::D, DeviceMatrix::new(&output, d)?);
        for (slot, layout) in self.inputs() {
            let buffer = if self.one_buffer || (slot == Slot::C && layout == d) {
                self.paint(&mut before, slot, layout)?;
                output.clone()
            } else {
                let image = self.image(slot, layout)?;
                let buffer = device.allocate(image.len() as u64)?;
                buffer.write(0, &image)?;
                buffer
            };
            matrices = matrices.with(slot, DeviceMatrix::new(&buffer, layout)?);
        }
        output.write(0, &before)?;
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

    /// Becomes a trial that differs only in its offsets, before any launch.
    pub fn regroup(&mut self, trial: &'a Trial) -> Result<()> {
        let offsets = &self.matrices[Slot::Offsets];
        offsets.buffer().write(0, &trial.image(Slot::Offsets, offsets.layout())?)?;
        self.trial = trial;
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
    let workspace = plan.device().allocate(plan.workspace())?;
    workspace.write(0, &vec![POISON; plan.workspace() as usize])?;
    Ok(workspace)
}
