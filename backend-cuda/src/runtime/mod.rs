//! Runs plans through the CUDA driver.

mod buffer;
mod capture;
mod compiler;
mod driver;
mod ffi;
mod program;
mod recording;
mod tensor_map;

use std::sync::Arc;

use anygemm_core::internal::launch::Launch;
use anygemm_core::internal::plan::Plan;
use anygemm_core::internal::runner::{Runner, Runs};
use anygemm_core::internal::target::Target;
use anygemm_core::{Error, Result};
use cudarc::driver::{CudaContext, CudaStream, result};

pub use self::buffer::Buffer;
use self::capture::Foreign;
pub use self::capture::is_recording;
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
        let target = driver::named_target(self.stream.context(), name)?;
        Ok(Self { target, compiler: Arc::default(), ..self.clone() })
    }

    /// The stream on which all of this device's work is queued.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }

    /// Records what `queue` does on this thread as a graph, without running it. The graph keeps its
    /// buffers and kernels alive, and is refused if anything else was put on the stream.
    pub fn capture(&self, queue: impl FnOnce() -> Result<()>) -> Result<Recording> {
        capture::record(&self.stream, Foreign::Refused, queue)
    }

    /// [`capture`](Self::capture), with whatever else is put on the stream.
    ///
    /// # Safety
    ///
    /// The memory and the kernels of that other work are alive whenever the graph runs.
    pub unsafe fn capture_foreign(&self, queue: impl FnOnce() -> Result<()>) -> Result<Recording> {
        capture::record(&self.stream, Foreign::Allowed, queue)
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
        // Memory that a graph allocates exists only once the graph has run.
        capture::outside(self.stream.cu_stream(), || Buffer::zeros(&self.stream, bytes))
    }

    fn write(&self, buffer: &Buffer, offset: u64, data: &[u8]) -> Result<()> {
        self.write_runs(buffer, &mut [(offset, data)].into_iter())
    }

    fn write_runs(&self, buffer: &Buffer, mut runs: Runs<'_, '_>) -> Result<()> {
        let queue = |(offset, data): (u64, &[u8])| {
            let to = self.address(buffer, offset, data.len() as u64)?;
            // SAFETY: the range is inside the buffer, and `data` outlives the wait below.
            unsafe { result::memcpy_htod_async(to, data, self.stream.cu_stream()) }.checked()
        };
        let queued = (&mut runs).try_for_each(queue);
        queued.and(self.stream.synchronize().checked())
    }

    async fn read(&self, buffer: &Buffer, offset: u64, data: &mut [u8]) -> Result<()> {
        let from = self.address(buffer, offset, data.len() as u64)?;
        // SAFETY: the range is inside the buffer, and `data` outlives the wait below.
        unsafe { result::memcpy_dtoh_async(data, from, self.stream.cu_stream()) }.checked()?;
        self.stream.synchronize().checked()
    }

    fn copy(&self, from: (&Buffer, u64), to: (&Buffer, u64), bytes: u64) -> Result<()> {
        let buffers = [from.0, to.0];
        let (from, to) = (self.address(from.0, from.1, bytes)?, self.address(to.0, to.1, bytes)?);
        if from.abs_diff(to) < bytes {
            return Err(Error::Overlap("the two ranges of a copy overlap".into()));
        }
        let stream = self.stream.cu_stream();
        // SAFETY: both ranges are inside buffers that are freed in this stream's order, or that the
        // graph keeps.
        unsafe { result::memcpy_dtod_async(to, from, bytes as usize, stream) }.checked()?;
        capture::note(stream, |uses| {
            uses.buffers.extend(buffers.map(Buffer::clone));
            uses.nodes += usize::from(bytes > 0);
        });
        Ok(())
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
        launch.all_buffers().try_for_each(|buffer| self.check_owns(buffer))?;
        if program.context() != self.stream.context() {
            return Err(Error::InvalidArgument("the plan was made for another device".into()));
        }
        let stream = self.stream.cu_stream();
        capture::note(stream, |uses| uses.buffers.extend(launch.all_buffers().copied().cloned()));
        // SAFETY: each region is a whole buffer of this context, which is freed in this stream's
        // order, or which the graph keeps.
        unsafe { program.launch(stream, &launch.map(|buffer| buffer.region())) }
    }

    async fn finish(&self) -> Result<()> {
        self.stream.synchronize().checked()
    }

    fn record(&self, program: &Program, launches: &[Launch<&Buffer>]) -> Result<Recording> {
        let queue = || launches.iter().try_for_each(|it| self.launch(program, it));
        // SAFETY: it queues only launches, whose buffers and kernels the recording keeps.
        unsafe { self.capture_foreign(queue) }
    }

    async fn time(&self, recording: &Recording) -> Result<f64> {
        recording.time()
    }
}
