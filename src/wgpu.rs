//! What is particular to the wgpu backend.

pub use anygemm_wgpu::wgpu;
use anygemm_wgpu::{Options, Wgpu};

use crate::engine::{Engine, engine_from_runner};
use crate::{Buffer, Device, DeviceBuilder, Result};

engine_from_runner!(Wgpu);

pub(crate) async fn open(builder: &DeviceBuilder, allow_software: bool) -> Result<Box<dyn Engine>> {
    Ok(Box::new(Wgpu::open(Options { minimal: builder.minimal, allow_software }).await?))
}

/// Every adapter of this machine.
#[doc(hidden)]
pub async fn adapters() -> Vec<wgpu::AdapterInfo> {
    Wgpu::adapters().await
}

impl Device {
    /// Its device and queue, on wgpu.
    pub fn wgpu(&self) -> Option<(&wgpu::Device, &wgpu::Queue)> {
        self.runner::<Wgpu>().map(|runner| (runner.device(), runner.queue()))
    }
}

impl Buffer {
    /// Its buffer, on wgpu.
    pub fn wgpu(&self) -> Option<&wgpu::Buffer> {
        self.handle.get().ok().map(anygemm_wgpu::Buffer::raw)
    }
}
