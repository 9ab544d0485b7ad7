//! One launch of a plan, as the dispatches that JavaScript records.

use anygemm_core::internal::launch::{Launch, Region, Slot};
use anygemm_core::internal::plan::{Pass, Plan};
use anygemm_core::{Error, Result};
use anygemm_shaders::{Binding, SPARE_BYTES, Window, dispatch};
use serde::Serialize;

use crate::kernels::Kernels;

/// Each is a kilobyte of JSON and a bind group. So many keep a device busy for minutes.
const MOST_PASSES: usize = 1 << 16;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Lowered {
    passes: Vec<LoweredPass>,
    /// As far as these passes reach into the workspace, which may be far less than their plan can use.
    workspace_bytes: u64,
    spare_bytes: u64,
    work_per_submission: u64,
}

#[derive(Serialize)]
struct LoweredPass {
    /// Its number among the device's [`Kernels`].
    kernel: usize,
    blocks: u32,
    parameters: Vec<u32>,
    /// The number of each storage binding, the name of its buffer, its first byte and its size.
    bindings: Vec<(u32, &'static str, u64, u64)>,
    work: u64,
}

/// The launch, with all the workspace that `plan` can use.
pub fn with_workspace(plan: &Plan, launch: &Launch<Region>) -> Launch<Region> {
    let workspace = Some(Region { space: u64::MAX, address: 0, bytes: plan.workspace() });
    Launch { workspace, ..*launch }
}

impl Lowered {
    pub fn new(plan: &Plan, launch: &Launch<Region>, kernels: &mut Kernels) -> Result<Self> {
        let launch = with_workspace(plan, launch);
        let passes = plan.passes(&launch)?;
        if passes.len() > MOST_PASSES {
            let why =
                format!("it takes {} dispatches, and a plan holds {MOST_PASSES}", passes.len());
            return Err(Error::OutOfMemory(why));
        }
        let mut workspace_bytes = 0;
        let mut binding = |(binding, Window { slot, bytes }): (Binding, Window)| {
            if slot == Some(Slot::Workspace) {
                workspace_bytes = bytes.end.max(workspace_bytes);
            }
            (
                binding.number(),
                slot.map_or("spare", Slot::name),
                bytes.start,
                bytes.end - bytes.start,
            )
        };
        let lower = |pass: &Pass| {
            let dispatch = dispatch(plan, &launch, pass);
            LoweredPass {
                kernel: kernels.number(&plan.kernels()[pass.kernel]),
                blocks: dispatch.blocks,
                parameters: dispatch.parameters.into(),
                bindings: dispatch.windows.into_iter().map(&mut binding).collect(),
                work: dispatch.work,
            }
        };
        let passes = passes.iter().map(lower).collect();
        let work_per_submission = plan.target().limits.map_or(u64::MAX, |limits| limits.work);
        Ok(Self { passes, workspace_bytes, spare_bytes: SPARE_BYTES, work_per_submission })
    }
}
