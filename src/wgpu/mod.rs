//! anygemm inside a program that uses wgpu 31: its device, its buffers and its encoders.
//!
//! Submitting, and watching for a lost device, stay the caller's. anygemm sets no callback.
//!
//! ```no_run
//! use anygemm::wgpu::{bind, on_device, wgpu, wrap};
//! use anygemm::{Args, DeviceMatrix, Precision, Problem};
//!
//! # fn frame(adapter: wgpu::Adapter, device: wgpu::Device, queue: wgpu::Queue,
//! #     [a, b, d]: [wgpu::Buffer; 3], encoder: &mut wgpu::CommandEncoder) -> anygemm::Result<()> {
//! let gpu = on_device(&adapter, &device, &queue)?;
//! let problem = Problem::contiguous(Precision::F32, 64, 48, 32)?;
//! let a = DeviceMatrix::new(&wrap(&gpu, &a)?, problem.a())?;
//! let b = DeviceMatrix::new(&wrap(&gpu, &b)?, problem.b())?;
//! let d = DeviceMatrix::new(&wrap(&gpu, &d)?, problem.d())?;
//!
//! let plan = gpu.plan(&problem)?;
//! let workspace = gpu.allocate(plan.workspace())?;
//! let product = bind(&plan, Args::new(&a, &b, &d).workspace(&workspace))?;
//! product.record(encoder);
//! # Ok(()) }
//! ```

mod embed;

use anygemm_wgpu::v31 as backend;

pub use self::embed::*;
use crate::engine::Engine;
use crate::{DeviceBuilder, Result};

pub(crate) async fn open(builder: &DeviceBuilder, allow_software: bool) -> Result<Box<dyn Engine>> {
    let options = backend::Options { minimal: builder.minimal, allow_software };
    Ok(Box::new(backend::Wgpu::open(options).await?))
}

/// How many command buffers `device` has submitted, if it runs on this version of wgpu.
#[doc(hidden)]
pub fn submissions(device: &crate::Device) -> Option<u64> {
    device.runner().map(backend::Wgpu::submissions)
}

/// The adapter of `device`, if it runs on this version of wgpu.
#[doc(hidden)]
pub fn adapter(device: &crate::Device) -> Option<wgpu::AdapterInfo> {
    device.runner().map(backend::Wgpu::info)
}

/// Every adapter of this machine.
#[doc(hidden)]
pub async fn adapters() -> Vec<wgpu::AdapterInfo> {
    backend::Wgpu::adapters().await
}
