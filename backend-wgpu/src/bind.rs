//! A launch as bind groups, ready to be recorded.

use anygemm_core::Result;
use anygemm_core::internal::launch::{Launch, Region, Slot};
use anygemm_shaders::{Dispatch, Export, PARAMETER_WORDS, PARAMETERS_BINDING};

use super::compile::Program;
use super::errors::lost;
use super::memory::Buffer;
use super::runner::Wgpu;
use super::wgpu;

/// Bytes from one pass's parameters to the next. No device asks for a coarser alignment.
const PARAMETERS_PITCH: u64 = (4 * PARAMETER_WORDS as u64).next_multiple_of(256);

/// A validated launch, with its own copy of its parameters. It keeps its buffers alive.
#[derive(Debug, Clone)]
pub struct Bound {
    pub(super) passes: Vec<BoundPass>,
}

#[derive(Debug, Clone)]
pub(super) struct BoundPass {
    pipeline: wgpu::ComputePipeline,
    group: wgpu::BindGroup,
    blocks: u32,
    /// What it counts for against a watchdog.
    pub work: u64,
}

impl Bound {
    /// Records the launch into the caller's pass, whose pipeline and bind group 0 it replaces.
    /// This creates nothing, and may be repeated.
    pub fn record_in_pass(&self, pass: &mut wgpu::ComputePass<'_>) {
        self.passes.iter().for_each(|it| it.record(pass));
    }

    /// Records the launch into the caller's encoder, as a compute pass of its own.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder) {
        let descriptor =
            wgpu::ComputePassDescriptor { label: Some("anygemm"), timestamp_writes: None };
        self.record_in_pass(&mut encoder.begin_compute_pass(&descriptor));
    }
}

impl BoundPass {
    pub fn record(&self, pass: &mut wgpu::ComputePass<'_>) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.group, &[]);
        pass.dispatch_workgroups(self.blocks, 1, 1);
    }
}

impl Wgpu {
    /// Validates a launch, and creates its bind groups. This neither submits nor waits.
    pub fn bind(&self, program: &Program, launch: &Launch<&Buffer>) -> Result<Bound> {
        let inputs = launch.problem.matrices().skip(1).map(|(slot, _)| *launch.buffer(slot));
        self.writing(launch.buffers[Slot::D].raw(), inputs, || self.bind_passes(program, launch))
    }

    fn bind_passes(&self, program: &Program, launch: &Launch<&Buffer>) -> Result<Bound> {
        let (plan, regions) = (&program.plan, regions(launch));
        let passes = plan.passes(&regions)?;
        if passes.is_empty() {
            return Ok(Bound { passes: Vec::new() });
        }
        let dispatches: Vec<Dispatch> =
            passes.iter().map(|pass| anygemm_shaders::dispatch(plan, &regions, pass)).collect();
        let parameters =
            self.uniforms(&dispatches.iter().map(|it| it.parameters).collect::<Vec<_>>())?;
        let bind = |(index, dispatch): (usize, &Dispatch)| {
            let start = index as u64 * PARAMETERS_PITCH;
            let uniform =
                entry(PARAMETERS_BINDING, &parameters, &(start..start + PARAMETERS_PITCH));
            let storage = dispatch.windows.iter().map(|(binding, window)| {
                let buffer = window.slot.map_or(&self.shared.spare, |slot| launch.buffer(slot));
                entry(binding.number(), buffer.raw(), &window.bytes)
            });
            let kernel = &program.kernels[dispatch.kernel];
            let group = self.device().create_bind_group(&wgpu::BindGroupDescriptor {
                label: Some("anygemm"),
                layout: &kernel.layout,
                entries: &[uniform].into_iter().chain(storage).collect::<Vec<_>>(),
            });
            let Dispatch { blocks, work, .. } = *dispatch;
            BoundPass { pipeline: kernel.pipeline.clone(), group, blocks, work }
        };
        self.catch(|| Bound { passes: dispatches.iter().enumerate().map(bind).collect() })
    }

    /// Validates a launch, and describes it for another runner. That may bring the workspace.
    pub fn export(&self, program: &Program, launch: &Launch<&Buffer>) -> Result<Export> {
        let (plan, regions) = (&program.plan, regions(launch));
        let imagined = Region { space: u64::MAX, address: 0, bytes: plan.workspace() };
        anygemm_shaders::export(plan, &Launch { workspace: Some(imagined), ..regions })
    }

    /// A buffer with the parameters of each pass.
    pub(super) fn uniforms(&self, passes: &[[u32; PARAMETER_WORDS]]) -> Result<wgpu::Buffer> {
        let descriptor = wgpu::BufferDescriptor {
            label: Some("anygemm"),
            size: passes.len() as u64 * PARAMETERS_PITCH,
            usage: wgpu::BufferUsages::UNIFORM,
            mapped_at_creation: true,
        };
        let buffer = self.catch(|| self.device().create_buffer(&descriptor))?;
        let mut view = buffer.get_mapped_range_mut(..).map_err(lost)?;
        for (index, words) in passes.iter().enumerate() {
            let (start, bytes) = (index * PARAMETERS_PITCH as usize, bytemuck::cast_slice(words));
            view.slice(start..start + bytes.len()).copy_from_slice(bytes);
        }
        drop(view);
        self.catch(|| buffer.unmap())?;
        Ok(buffer)
    }
}

/// Each buffer is an address space of its own.
fn regions(launch: &Launch<&Buffer>) -> Launch<Region> {
    let mut seen: Vec<&Buffer> = Vec::new();
    launch.map(|&buffer| {
        seen.push(buffer);
        let space = seen.iter().take_while(|&&earlier| earlier != buffer).count() as u64;
        Region { space, address: 0, bytes: buffer.bytes() }
    })
}

pub(super) fn entry<'a>(
    binding: u32,
    buffer: &'a wgpu::Buffer,
    bytes: &std::ops::Range<u64>,
) -> wgpu::BindGroupEntry<'a> {
    let (offset, size) = (bytes.start, (bytes.end - bytes.start).try_into().ok());
    let resource = wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset, size });
    wgpu::BindGroupEntry { binding, resource }
}
