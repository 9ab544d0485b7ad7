//! The caller's device, buffers and encoders. Each version of wgpu has a copy of this module.

pub use anygemm_shaders::{Export, ExportedBinding, ExportedBuffer, ExportedPass, Shader};

use super::backend::{self, Program, Wgpu};
pub use super::backend::{Bound, wanted_features, wanted_limits, wgpu};
use crate::engine::{Handle, engine_from_runner};
use crate::{Args, Backend, Buffer, Device, DeviceBuilder, Error, Plan, Result};

engine_from_runner!(Wgpu);

/// Builds on the caller's `device`, which came from `adapter`, with whatever features and limits it
/// has. [`wanted_features`] and [`wanted_limits`] say which are worth asking for.
///
/// If it has cooperative matrices, this submits one small product to check them, and waits.
#[cfg(not(target_family = "wasm"))]
pub fn on_device(
    adapter: &wgpu::Adapter,
    device: &wgpu::Device,
    queue: &wgpu::Queue,
) -> Result<Device> {
    pollster::block_on(on_device_async(adapter, device, queue))
}

/// [`on_device`], without blocking.
pub async fn on_device_async(
    adapter: &wgpu::Adapter,
    device: &wgpu::Device,
    queue: &wgpu::Queue,
) -> Result<Device> {
    Ok(on_runner(
        Wgpu::on_device(adapter, device.clone(), queue.clone()).await?,
        &Device::builder(),
    ))
}

/// A device over a runner, whose target or kernels a test may have changed.
#[doc(hidden)]
pub fn on_runner(runner: Wgpu, builder: &DeviceBuilder) -> Device {
    Device::built(builder, Backend::Wgpu, Box::new(runner), None)
}

/// The caller's buffer, which needs the `STORAGE` usage and a size that is a multiple of 4.
/// Downloads also need `COPY_SRC`, and writes `COPY_DST`.
pub fn wrap(device: &Device, buffer: &wgpu::Buffer) -> Result<Buffer> {
    runner(device)?;
    let handle = Handle::new(backend::Buffer::from_raw(buffer.clone())?);
    Ok(Buffer { device: device.clone(), handle, bytes: buffer.size(), capacity: buffer.size() })
}

/// Validates the arguments, and creates the bind groups and parameters of one launch, which can
/// then be recorded any number of times. This neither submits, waits nor compiles.
///
/// Unless the arguments bring a workspace, it takes the best kernel that needs none. Gated and routed
/// products may have no such kernel.
pub fn bind(plan: &Plan, args: Args<'_>) -> Result<Bound> {
    let (runner, launch) = (runner(plan.device())?, plan.resolve(&args)?);
    runner.bind(plan.program.get::<Program>()?, &Handle::buffers(&launch)?)
}

/// Validates the arguments, and describes the launch as plain data, for any runner of WGSL whose
/// device has the features and limits of the plan's.
pub fn export(plan: &Plan, args: Args<'_>) -> Result<Export> {
    let (runner, launch) = (runner(plan.device())?, plan.resolve(&args)?);
    runner.export(plan.program.get::<Program>()?, &Handle::buffers(&launch)?)
}

/// wgpu's own device and queue, if `device` runs on this version of wgpu.
pub fn raw_device(device: &Device) -> Option<(&wgpu::Device, &wgpu::Queue)> {
    device.runner::<Wgpu>().map(|runner| (runner.device(), runner.queue()))
}

/// wgpu's own buffer, if `buffer` belongs to this version of wgpu.
pub fn raw_buffer(buffer: &Buffer) -> Option<&wgpu::Buffer> {
    buffer.handle.get().ok().map(backend::Buffer::raw)
}

fn runner(device: &Device) -> Result<&Wgpu> {
    let foreign =
        || Error::InvalidArgument(format!("{device} doesn't run on this version of wgpu"));
    device.runner().ok_or_else(foreign)
}
