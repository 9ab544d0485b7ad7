//! What is particular to the CUDA backend.

use std::sync::Arc;

use anygemm_cuda::Cuda;
pub use anygemm_cuda::cudarc;
use cudarc::driver::CudaStream;

use crate::engine::{Engine, engine_from_runner};
use crate::internal::Recording;
use crate::{Buffer, Device, DeviceBuilder, Error, Result};

engine_from_runner!(Cuda);

pub(crate) fn open(builder: &DeviceBuilder) -> Result<Box<dyn Engine>> {
    let cuda = Cuda::open(builder.ordinal)?;
    Ok(Box::new(match &builder.cuda_target {
        Some(target) => cuda.with_target(target)?,
        None => cuda,
    }))
}

impl Device {
    /// The stream that is its queue, on CUDA.
    pub fn cuda_stream(&self) -> Option<&Arc<CudaStream>> {
        self.runner().map(Cuda::stream)
    }
}

impl Buffer {
    /// Its device pointer, on CUDA. It is valid while the buffer or a clone of it lives.
    pub fn cuda_address(&self) -> Option<u64> {
        self.handle.get().ok().map(anygemm_cuda::Buffer::address)
    }
}

/// Records whatever `queue` puts on the device's stream.
#[doc(hidden)]
pub fn capture(device: &Device, queue: impl FnOnce() -> Result<()>) -> Result<Recording> {
    let not_cuda = || Error::InvalidArgument(format!("{device} has no stream to capture"));
    let recording = device.runner::<Cuda>().ok_or_else(not_cuda)?.capture(queue)?;
    Ok(Recording { device: device.clone(), recorded: Box::new(recording) })
}
