//! What only the `anygemm` command and the conformance suite need. It is internal, and may change in any release.

#![allow(missing_docs)]

pub use anygemm_core::internal::arrays::{self, Stored, gapless};
pub use anygemm_core::internal::operands::{Slot, Slots};
pub use anygemm_core::internal::packing;
use anygemm_core::internal::plan::Plan as CorePlan;
pub use anygemm_core::internal::types::SCALE_BLOCK;
pub use anygemm_core::internal::weights::{Codebook, GGUF, zeroed};

#[cfg(feature = "cuda")]
pub use crate::cuda::capture;
pub use crate::destination::replaceable;
use crate::engine::Recorded;
pub use crate::product::{HostProduct, Uploaded};
pub use crate::tuning::Tuning;
use crate::{Args, Buffer, Device, Plan, PlanOptions, Problem, Result};

/// A plan without the general kernel: for the layouts of `problem`, over separate buffers.
pub async fn plan_exact(device: &Device, problem: &Problem, options: &PlanOptions) -> Result<Plan> {
    device.plan_by(CorePlan::exact, problem, options).await
}

/// The device's part of its tuning file, if it has one.
pub fn tuning(device: &Device) -> Option<&Tuning> {
    device.tuning()
}

/// How many kernels the device has compiled.
pub fn compilations(device: &Device) -> u64 {
    device.engine().compilations()
}

/// Copies between ranges that don't overlap. The offsets and `bytes` are multiples of 4.
pub fn copy(from: (&Buffer, u64), to: (&Buffer, u64), bytes: u64) -> Result<()> {
    from.0.end_of(from.1, bytes)?;
    to.0.end_of(to.1, bytes)?;
    let device = to.0.device();
    device.engine().copy((from.0.on(device, "the source")?, from.1), (&to.0.handle, to.1), bytes)
}

/// [`capture`], with whatever else `queue` puts on the stream, such as another library's kernels.
///
/// # Safety
///
/// The memory and the kernels of that other work are alive whenever the recording is timed.
#[cfg(feature = "cuda")]
pub unsafe fn capture_foreign(
    device: &Device,
    queue: impl FnOnce() -> Result<()>,
) -> Result<Recording> {
    // SAFETY: the caller vouches for the other work.
    crate::cuda::recording(device, |cuda| unsafe { cuda.capture_foreign(queue) })
}

/// Launches that can be replayed and timed.
pub struct Recording {
    pub(crate) device: Device,
    pub(crate) recorded: Recorded,
}

impl Recording {
    /// Prepares these launches without running them. Each brings its workspace.
    pub fn new(plan: &Plan, launches: &[Args<'_>]) -> Result<Self> {
        let launches: Result<Vec<_>> = launches.iter().map(|args| plan.resolve(args)).collect();
        let device = plan.device().clone();
        Ok(Self { recorded: device.engine().record(&plan.program, &launches?)?, device })
    }

    /// Runs them once, and gives the seconds that they took by the device's clock.
    pub async fn time(&self) -> Result<f64> {
        self.device.engine().time(&*self.recorded).await
    }
}
