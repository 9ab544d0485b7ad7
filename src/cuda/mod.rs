//! anygemm inside a CUDA program: its context, its streams and its memory.
//!
//! A launch made here never waits, compiles or allocates device memory, so a graph can capture it.
//! Keep the plan alive for as long as the graph.
//!
//! ```no_run
//! use anygemm::cuda::{Args, cudarc::driver::CudaContext};
//! use anygemm::{Device, Precision, Problem};
//!
//! let stream = CudaContext::new(0)?.new_stream()?;
//! let (a, b) = (stream.clone_htod(&[1.0_f32; 64 * 32])?, stream.clone_htod(&[2.0_f32; 32 * 48])?);
//! let mut d = stream.alloc_zeros::<f32>(64 * 48)?;
//!
//! let problem = Problem::contiguous(Precision::F32, 64, 48, 32)?;
//! let plan = Device::from_cuda_stream(stream.clone())?.plan(&problem)?;
//! let mut workspace = stream.alloc_zeros::<u8>(plan.workspace().max(1) as usize)?;
//! plan.launch_cuda(Args::new(&stream, &problem, &a, &b, &mut d).workspace(&mut workspace))?;
//! assert_eq!(stream.clone_dtoh(&d)?[0], 64.0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod args;

use std::sync::Arc;

pub use anygemm_cuda::cudarc;
use anygemm_cuda::{Cuda, Program};
use cudarc::driver::{CudaSlice, CudaStream};

pub use self::args::{Args, RawArgs};
use crate::engine::{Engine, engine_from_runner};
use crate::internal::Recording;
use crate::{Backend, Buffer, Device, DeviceBuilder, Error, Plan, Result};

engine_from_runner!(Cuda);

pub(crate) fn open(builder: &DeviceBuilder) -> Result<Box<dyn Engine>> {
    let cuda = Cuda::open(builder.ordinal)?;
    Ok(Box::new(match &builder.cuda_target {
        Some(target) => cuda.with_target(target)?,
        None => cuda,
    }))
}

impl Device {
    /// A device in the caller's context, whose queue is the caller's stream.
    pub fn from_cuda_stream(stream: Arc<CudaStream>) -> Result<Self> {
        Ok(Self::built(&Self::builder(), Backend::Cuda, Box::new(Cuda::on_stream(stream)?), None))
    }

    /// The stream that is its queue, on CUDA.
    pub fn cuda_stream(&self) -> Option<&Arc<CudaStream>> {
        self.runner().map(Cuda::stream)
    }
}

impl Plan {
    /// Validates the arguments and queues the product on their stream, which may be any stream of the
    /// device's context. Launches that may run at the same time each need a workspace of their own.
    pub fn launch_cuda(&self, args: Args<'_>) -> Result<()> {
        let raw = args.checked(self.cuda_program()?.context())?;
        if anygemm_cuda::is_recording(raw.stream) {
            let message = "a recording can't keep borrowed slices alive: use `Plan::launch`";
            return Err(Error::InvalidArgument(message.into()));
        }
        // SAFETY: `args` borrows each slice, the written ones exclusively. When it is dropped, cudarc
        // orders their later uses, and their freeing, after this launch.
        unsafe { self.launch_cuda_raw(raw) }
    }

    /// [`launch_cuda`](Self::launch_cuda), on raw handles. It makes the device's context current.
    ///
    /// # Safety
    ///
    /// The stream belongs to the device's context. Each pointer is to memory that the context can
    /// reach, and that holds every element of its matrix until the product has run. Meanwhile nothing
    /// else writes the inputs, or touches D or the workspace.
    pub unsafe fn launch_cuda_raw(&self, args: RawArgs) -> Result<()> {
        // SAFETY: the caller vouches for what the program can't check.
        unsafe { self.cuda_program()?.launch(args.stream, &args.launch) }
    }

    fn cuda_program(&self) -> Result<&Program> {
        let not_cuda =
            |_| Error::InvalidArgument(format!("the plan is for {}, not for CUDA", self.device()));
        self.program.get().map_err(not_cuda)
    }
}

impl Buffer {
    /// Its device pointer, on CUDA. It is valid while the buffer or a clone of it lives.
    pub fn cuda_address(&self) -> Option<u64> {
        self.handle.get().ok().map(anygemm_cuda::Buffer::address)
    }

    /// Its memory, on CUDA. cudarc doesn't see the device's launches, so use it on the device's
    /// stream, or make your own stream wait for that one.
    pub fn cuda_slice(&self) -> Option<&CudaSlice<u8>> {
        self.handle.get().ok().map(anygemm_cuda::Buffer::slice)
    }
}

/// Records the launches and copies that `queue` makes on the device's stream, and keeps their
/// buffers and kernels alive. Other work on the stream, such as a launch on borrowed slices, is an
/// error. Like all hidden items it is internal, and may change in any release.
#[doc(hidden)]
pub fn capture(device: &Device, queue: impl FnOnce() -> Result<()>) -> Result<Recording> {
    recording(device, |cuda| cuda.capture(queue))
}

pub(crate) fn recording(
    device: &Device,
    capture: impl FnOnce(&Cuda) -> Result<anygemm_cuda::Recording>,
) -> Result<Recording> {
    let not_cuda = || Error::InvalidArgument(format!("{device} has no stream to capture"));
    let recording = capture(device.runner().ok_or_else(not_cuda)?)?;
    Ok(Recording { device: device.clone(), recorded: Box::new(recording) })
}
