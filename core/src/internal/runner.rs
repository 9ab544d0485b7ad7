//! What a GPU backend does for the `anygemm` crate. A runner decides nothing: it carries out plans.

use super::launch::Launch;
use super::plan::Plan;
use super::target::Target;
use crate::Result;

/// Parts of data, each with its byte offset in a buffer.
pub type Runs<'a, 'data> = &'a mut dyn Iterator<Item = (u64, &'data [u8])>;

/// A device, and the queue on which it does these things in the order that they were asked for.
///
/// A range outside a buffer is an error. No call panics, and none hangs on a lost device.
// The futures are `Send` natively and can't be on the web, so the trait leaves that open.
#[allow(async_fn_in_trait)]
pub trait Runner {
    /// A shared handle to device memory.
    type Buffer: Clone;
    /// A plan whose kernels are compiled.
    type Program;
    /// Launches that are ready to be replayed and timed.
    type Recording;

    /// The device's own name.
    fn name(&self) -> &str;

    fn target(&self) -> &Target;

    /// At least `bytes` of zeros. The size is rounded up to a multiple of 16, and isn't zero.
    fn allocate(&self, bytes: u64) -> Result<Self::Buffer>;

    /// Writes `data` at byte `offset`, a multiple of 4. If the data ends inside a 32-bit word, the
    /// rest of that word may become zero.
    fn write(&self, buffer: &Self::Buffer, offset: u64, data: &[u8]) -> Result<()>;

    /// Writes each run, and leaves the bytes between them. A runner whose writes wait does so once for all.
    fn write_runs(&self, buffer: &Self::Buffer, mut runs: Runs<'_, '_>) -> Result<()> {
        (&mut runs).try_for_each(|(offset, data)| self.write(buffer, offset, data))
    }

    /// Waits for earlier work, and fills `data` from byte `offset`.
    async fn read(&self, buffer: &Self::Buffer, offset: u64, data: &mut [u8]) -> Result<()>;

    /// Copies between ranges that don't overlap, in one buffer or two. Each is given as a buffer and
    /// a byte offset. The offsets and `bytes` are multiples of 4.
    fn copy(&self, from: (&Self::Buffer, u64), to: (&Self::Buffer, u64), bytes: u64) -> Result<()>;

    /// Compiles the plan's kernels, or finds them in a bounded cache.
    async fn compile(&self, plan: Plan) -> Result<Self::Program>;

    /// How many kernels have been compiled so far.
    fn compilations(&self) -> u64;

    /// Validates a launch and queues its passes, without waiting or compiling.
    fn launch(&self, program: &Self::Program, launch: &Launch<&Self::Buffer>) -> Result<()>;

    /// Waits for all earlier work.
    async fn finish(&self) -> Result<()>;

    /// Prepares these launches, in order, without running them. It keeps their buffers alive.
    fn record(
        &self,
        program: &Self::Program,
        launches: &[Launch<&Self::Buffer>],
    ) -> Result<Self::Recording>;

    /// Runs a recording once, and gives the seconds that it took by the device's clock.
    async fn time(&self, recording: &Self::Recording) -> Result<f64>;
}
