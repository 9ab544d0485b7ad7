//! A launch as plain data, for a runner that isn't ours.

use anygemm_core::Result;
use anygemm_core::internal::launch::{Launch, Region, Slot};
use anygemm_core::internal::plan::{Kernel, Pass, Plan};
use serde::Serialize;

use crate::{Binding, SPARE_BYTES, Shader, Window, dispatch, emit};

/// One launch of a plan, as WGSL, bindings, parameters and grids.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Export {
    /// The kernels that the passes use.
    pub kernels: Vec<Shader>,
    /// The dispatches, in order.
    pub passes: Vec<ExportedPass>,
    /// The size of [`ExportedBuffer::Workspace`].
    pub workspace_bytes: u64,
    /// The size of [`ExportedBuffer::Spare`].
    pub spare_bytes: u64,
    /// The most [`ExportedPass::work`] to put in one submission, so that no watchdog fires.
    pub work_per_submission: u64,
}

/// One dispatch. All of its bindings are in group 0.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ExportedPass {
    /// An index into [`Export::kernels`].
    pub kernel: usize,
    /// Workgroups along x, y and z.
    pub grid: [u32; 3],
    /// The contents of the uniform buffer at binding 0.
    pub parameters: Vec<u32>,
    /// The storage bindings. A kernel may not use all, so it needs an explicit layout.
    pub bindings: Vec<ExportedBinding>,
    /// Its multiply-adds. Slow ones, of f64 or of a few rows, count several times.
    pub work: u64,
}

/// A storage binding.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ExportedBinding {
    /// Its number.
    pub binding: u32,
    /// Whether it is declared `read`, and not `read_write`.
    pub read_only: bool,
    /// The buffer behind it.
    pub buffer: ExportedBuffer,
    /// Its first byte in that buffer, a multiple of 256.
    pub offset: u64,
    /// Its bytes.
    pub size: u64,
}

/// A buffer that the runner of an [`Export`] provides.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ExportedBuffer {
    /// The one that holds A.
    A,
    /// The one that holds B.
    B,
    /// The one that holds C.
    C,
    /// The one that holds D.
    D,
    /// The one that holds the bias.
    Bias,
    /// The one that holds A's scales.
    ScaleA,
    /// The one that holds B's scales.
    ScaleB,
    /// The one that holds the offsets of the groups.
    Offsets,
    /// Scratch memory, which may hold anything.
    Workspace,
    /// Another buffer, which only fills unused bindings.
    Spare,
    /// The one that holds UP.
    Up,
    /// The one that holds UP's bias.
    UpBias,
    /// The one that holds UP's scales.
    UpScale,
    /// The one that holds the routes.
    Routes,
    /// The one that holds the route weights.
    RouteWeights,
}

/// Validates a launch whose regions are whole buffers, and describes it.
pub fn export(plan: &Plan, launch: &Launch<Region>) -> Result<Export> {
    let passes = plan.passes(launch)?;
    let mut used: Vec<usize> = passes.iter().map(|pass| pass.kernel).collect();
    used.sort_unstable();
    used.dedup();
    let kernels = used.iter().map(|&kernel| emit(plan.target(), &plan.kernels()[kernel]));
    let kernels = kernels.collect::<Result<Vec<_>>>()?;
    let describe = |pass: &Pass| {
        let (dispatch, kernel) =
            (dispatch(plan, launch, pass), used.partition_point(|&it| it < pass.kernel));
        let bindings = dispatch.windows.into_iter();
        ExportedPass {
            kernel,
            grid: [dispatch.blocks, 1, 1],
            parameters: dispatch.parameters.into(),
            bindings: bindings
                .map(|(it, window)| binding(&plan.kernels()[pass.kernel], it, window))
                .collect(),
            work: dispatch.work,
        }
    };
    let passes = passes.iter().map(describe).collect();
    let work_per_submission = plan.target().limits.map_or(u64::MAX, |limits| limits.work);
    Ok(Export {
        kernels,
        passes,
        workspace_bytes: plan.workspace(),
        spare_bytes: SPARE_BYTES,
        work_per_submission,
    })
}

fn binding(kernel: &Kernel, binding: Binding, Window { slot, bytes }: Window) -> ExportedBinding {
    ExportedBinding {
        binding: binding.number(),
        read_only: binding.is_read_only(kernel),
        buffer: match slot {
            Some(Slot::A) => ExportedBuffer::A,
            Some(Slot::B) => ExportedBuffer::B,
            Some(Slot::C) => ExportedBuffer::C,
            Some(Slot::D) => ExportedBuffer::D,
            Some(Slot::Bias) => ExportedBuffer::Bias,
            Some(Slot::ScaleA) => ExportedBuffer::ScaleA,
            Some(Slot::ScaleB) => ExportedBuffer::ScaleB,
            Some(Slot::Offsets) => ExportedBuffer::Offsets,
            Some(Slot::Up) => ExportedBuffer::Up,
            Some(Slot::UpBias) => ExportedBuffer::UpBias,
            Some(Slot::UpScale) => ExportedBuffer::UpScale,
            Some(Slot::Routes) => ExportedBuffer::Routes,
            Some(Slot::RouteWeights) => ExportedBuffer::RouteWeights,
            Some(Slot::Workspace) => ExportedBuffer::Workspace,
            None => ExportedBuffer::Spare,
        },
        offset: bytes.start,
        size: bytes.end - bytes.start,
    }
}
