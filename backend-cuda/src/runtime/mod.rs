//! Runs plans through the CUDA driver.

mod buffer;
mod compiler;
mod driver;
mod ffi;
mod program;
mod recording;
mod tensor_map;

use std::sync::Arc;

use anygemm_core::internal::launch::Launch;
use anygemm_core::internal::plan::Plan;
use anygemm_core::internal::runner::Runner;
use anygemm_core::internal::target::{Arch, Target};
use anygemm_core::{Error, Result};
use cudarc::driver::{CudaContext, CudaStream, result};

pub use self::buffer::Buffer;
use self::compiler::Compiler;
use self::driver::Checked;
use self::ffi::Driver;
pub use self::program::Program;
pub use self::recording::Recording;

/// An NVIDIA card, and a stream on it. Clones share the stream and the compiled kernels.
#[derive(Debug, Clone)]
pub struct Cuda {
    name: String,
    target: Target,
    stream: Arc<CudaStream>,
    compiler: Arc<Compiler>,
}

impl Cuda {
    /// How many cards the driver has.
    pub fn count() -> Result<usize> {
        Driver::get()?;
        let count = CudaContext::device_count().map_err(driver::unavailable)?;
        Ok(count as usize)
    }

    /// Opens a card, with a stream of its own in the card's primary context.
    pub fn open(ordinal: usize) -> Result<Self> {
        let count = Self::count()?;
        if ordinal >= count {
            let message = format!("there is no CUDA device {ordinal}: the driver has {count}");
            return Err(Error::Unavailable(message));
        }
        let context = CudaContext::new(ordinal).map_err(driver::unavailable)?;
        Self::on_stream(context.new_stream().checked()?)
    }

    /// Works in the caller's context, on the caller's stream.
    pub fn on_stream(stream: Arc<CudaStream>) -> Result<Self> {
        Driver::get()?;
        let (name, target) =
            (stream.context().name().checked()?, driver::target(stream.context())?);
        Ok(Self { name, target, stream, compiler: Arc::default() })
    }

    /// The same card and stream, with the kernels of an older target such as `sm_80`.
    pub fn with_target(&self, name: &str) -> Result<Self> {
        let capability = driver::capability(self.stream.context())?;
        match Target::named(name)? {
            Target { arch: Arch::Nvidia(sm), smem_per_block, .. } if sm.runs_on(capability) => {
                let smem_per_block = smem_per_block.min(self.target.smem_per_block);
                let target = sm.target(self.target.units, smem_per_block);
                Ok(Self { target, compiler: Arc::default(), ..self.clone() })
            }
            _ => Err(Error::Unsupported(format!("{} can't run {name} kernels", self.name))),
        }
    }

    /// The stream on which all of this device's work is queued.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }

    /// Records what `queue` puts on the stream as a graph, without running it. No other thread may
    /// use the stream meanwhile, and the memory that the graph uses must outlive it.
    pub fn capture(&self, queue: impl FnOnce() -> Result<()>) -> Result<Recording> {
        Recording::capture(&self.stream, queue)
    }

    /// The address of `bytes` at `offset` in a buffer of this device. It also makes the context current.
    fn address(&self, buffer: &Buffer, offset: u64, bytes: u64) -> Result<u64> {
        self.check_owns(buffer)?;
        self.stream.context().bind_to_thread().checked()?;
        buffer.region().address_of(offset, bytes)
    }

    /// A buffer is freed in the order of its own stream, so only that stream may use it safely.
    fn check_owns(&self, buffer: &Buffer) -> Result<()> {
        if buffer.slice().stream() == &self.stream {
            return Ok(());
        }
        Err(Error::InvalidArgument("the buffer belongs to another device".into()))
    }
}

impl Runner for Cuda {
    type Buffer = Buffer;
    type Program = Program;
    type Recording = Recording;

    fn name(&self) -> &str {
        &self.name
    }

    fn target(&self) -> &Target {
        &self.target
    }

    fn allocate(&self, bytes: u64) -> Result<Buffer> {
        Buffer::zeros(&self.stream, bytes)
    }

    fn write(&self, buffer: &Buffer, offset: u64, data: &[u8]) -> Result<()> {
        let to = self.address(buffer, offset, data.len() as u64)?;
        // SAFETY: the range is inside the buffer, and `data` outlives the wait below.
        unsafe { result::memcpy_htod_async(to, data, self.stream.cu_stream()) }.checked()?;
        self.stream.synchronize().checked()
    }

    async fn read(&self, buffer: &Buffer, offset: u64, data: &mut [u8]) -> Result<()> {
        let from = self.address(buffer, offset, data.len() as u64)?;
        // SAFETY: the range is inside the buffer, and `data` outlives the wait below.
        unsafe { result::memcpy_dtoh_async(data, from, self.stream.cu_stream()) }.checked()?;
        self.stream.synchronize().checked()
    }

    fn copy(&self, from: (&Buffer, u64), to: (&Buffer, u64), bytes: u64) -> Result<()> {
        let (from, to) = (self.address(from.0, from.1, bytes)?, self.address(to.0, to.1, bytes)?);
        if from.abs_diff(to) < bytes {
            return Err(Error::Overlap("the two ranges of a copy overlap".into()));
        }
        // SAFETY: both ranges are inside buffers that are freed in this stream's order.
        unsafe { result::memcpy_dtod_async(to, from, bytes as usize, self.stream.cu_stream()) }
            .checked()
    }

    async fn compile(&self, plan: Plan) -> Result<Program> {
        if *plan.target() != self.target {
            return Err(Error::InvalidArgument("the plan was made for another device".into()));
        }
        self.compiler.compile(self.stream.context(), plan)
    }

    fn compilations(&self) -> u64 {
        self.compiler.compilations()
    }

    fn launch(&self, program: &Program, launch: &Launch<&Buffer>) -> Result<()> {
        launch.buffers().try_for_each(|buffer| self.check_owns(buffer))?;
        if program.context() != self.stream.context() {
            return Err(Error::InvalidArgument("the plan was made for another device".into()));
        }
        // SAFETY: each region is a whole buffer of this context, freed in this stream's order.
        unsafe { program.launch(self.stream.cu_stream(), &launch.map(|buffer| buffer.region())) }
    }

    async fn finish(&self) -> Result<()> {
        self.stream.synchronize().checked()
    }

    fn record(&self, program: &Program, launches: &[Launch<&Buffer>]) -> Result<Recording> {
        let recording =
            self.capture(|| launches.iter().try_for_each(|it| self.launch(program, it)))?;
        let launches = launches.iter().map(|launch| launch.map(|&buffer| buffer.clone()));
        Ok(recording.keeping(program.clone(), launches.collect()))
    }

    async fn time(&self, recording: &Recording) -> Result<f64> {
        recording.time()
    }
}
