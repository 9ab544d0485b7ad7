//! The device, as core's `Runner`.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anygemm_core::Result;
use anygemm_core::internal::launch::{Launch, Slot};
use anygemm_core::internal::plan::Plan;
use anygemm_core::internal::runner::{Runner, Runs};
use anygemm_core::internal::target::Target;
use anygemm_shaders::SPARE_BYTES;

use super::adapter::{self, Options};
use super::bind::Bound;
use super::compile::{Compiler, Program};
use super::errors::scoped;
use super::late::LateErrors;
use super::memory::{self, Buffer};
use super::patch::Patcher;
use super::{probe, wgpu};

/// A wgpu device and its queue. Clones share them, and the compiled kernels.
#[derive(Clone)]
pub struct Wgpu {
    pub(super) shared: Arc<Shared>,
    target: Arc<Target>,
}

pub(super) struct Shared {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    info: wgpu::AdapterInfo,
    pub late: LateErrors<wgpu::Buffer>,
    pub compiler: Compiler,
    pub patcher: Patcher,
    /// Fills the bindings that a pass doesn't use.
    pub spare: Buffer,
    pub submissions: AtomicU64,
}

impl Wgpu {
    /// The adapters of this machine. [`Wgpu::open`] takes the first.
    pub async fn adapters() -> Vec<wgpu::AdapterInfo> {
        adapter::enumerate().await.iter().map(wgpu::Adapter::get_info).collect()
    }

    /// Opens a device of its own.
    pub async fn open(options: Options) -> Result<Self> {
        let (adapter, device, queue) = adapter::open(options).await?;
        Self::on_device(&adapter, device, queue).await
    }

    /// Builds on a `device` that came from `adapter`, with whatever features and limits it has.
    ///
    /// If it has cooperative matrices, this submits one small product to check them, and waits.
    pub async fn on_device(
        adapter: &wgpu::Adapter,
        device: wgpu::Device,
        queue: wgpu::Queue,
    ) -> Result<Self> {
        let (spare, allocated) = scoped(&device, || memory::storage(&device, SPARE_BYTES));
        allocated.await?;
        let (late, compiler, patcher) = (LateErrors::new(), Compiler::new(), Patcher::default());
        let target = Arc::new(adapter::target(adapter, &device));
        let (info, submissions) = (adapter.get_info(), AtomicU64::new(0));
        let shared = Shared { device, queue, info, late, compiler, patcher, spare, submissions };
        let unchecked = Self { shared: Arc::new(shared), target };
        Ok(unchecked.with_target(probe::trusted_target(&unchecked).await))
    }

    /// The same device, planning for another target. That must claim nothing that the device lacks.
    #[doc(hidden)]
    pub fn with_target(&self, target: Target) -> Self {
        Self { shared: self.shared.clone(), target: Arc::new(target) }
    }

    /// Passes the source of every later kernel through `edit`, to stand in for another compiler.
    #[doc(hidden)]
    pub fn edit_kernels(&self, edit: fn(&str) -> String) {
        self.shared.compiler.edit.get_or_init(|| edit);
    }

    /// The device.
    pub fn device(&self) -> &wgpu::Device {
        &self.shared.device
    }

    /// The queue.
    pub fn queue(&self) -> &wgpu::Queue {
        &self.shared.queue
    }

    /// What the adapter says of itself.
    pub fn info(&self) -> wgpu::AdapterInfo {
        self.shared.info.clone()
    }

    /// Runs `calls`. In a page their error comes late, and spoils the next buffer that is [`Self::writing`].
    pub(super) fn catch<T>(&self, calls: impl FnOnce() -> T) -> Result<T> {
        let (value, verdict) = scoped(self.device(), calls);
        self.shared.late.expect(verdict).map(|()| value)
    }

    /// Runs `calls`, which compute one buffer `from` others.
    pub(super) fn writing<'a, T>(
        &self,
        buffer: &wgpu::Buffer,
        from: impl IntoIterator<Item = &'a Buffer>,
        calls: impl FnOnce() -> T,
    ) -> T {
        let value = calls();
        self.shared.late.wrote(buffer, from.into_iter().map(Buffer::raw));
        value
    }
}

impl std::fmt::Debug for Wgpu {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Wgpu").field(&self.name()).finish()
    }
}

impl Runner for Wgpu {
    type Buffer = Buffer;
    type Program = Program;
    type Recording = Vec<Bound>;

    fn name(&self) -> &str {
        &self.shared.info.name
    }

    fn target(&self) -> &Target {
        &self.target
    }

    fn allocate(&self, bytes: u64) -> Result<Buffer> {
        memory::allocate(self, bytes)
    }

    fn write(&self, buffer: &Buffer, offset: u64, data: &[u8]) -> Result<()> {
        self.writing(buffer.raw(), [], || memory::write(self, buffer, offset, data))
    }

    /// The runs may start and end at any byte, and the bytes around them stay as they are.
    fn write_runs(&self, buffer: &Buffer, runs: Runs<'_, '_>) -> Result<()> {
        self.writing(buffer.raw(), [], || memory::write_runs(self, buffer, runs))
    }

    async fn read(&self, buffer: &Buffer, offset: u64, data: &mut [u8]) -> Result<()> {
        memory::read(self, buffer, offset, data).await
    }

    fn copy(&self, from: (&Buffer, u64), to: (&Buffer, u64), bytes: u64) -> Result<()> {
        self.writing(to.0.raw(), [from.0], || memory::copy(self, from, to, bytes))
    }

    async fn compile(&self, plan: Plan) -> Result<Program> {
        self.shared.compiler.compile(self, plan).await
    }

    fn compilations(&self) -> u64 {
        self.shared.compiler.compilations()
    }

    fn launch(&self, program: &Program, launch: &Launch<&Buffer>) -> Result<()> {
        let bound = self.bind(program, launch)?;
        self.writing(launch.buffers[Slot::D].raw(), [], || self.submit(&[bound]))
    }

    async fn finish(&self) -> Result<()> {
        // Unlike waiting for the queue, reading fails if the device is lost.
        self.read(&self.shared.spare, 0, &mut [0; 4]).await?;
        self.shared.late.settle(|_| true).await
    }

    fn record(&self, program: &Program, launches: &[Launch<&Buffer>]) -> Result<Vec<Bound>> {
        launches.iter().map(|launch| self.bind(program, launch)).collect()
    }

    async fn time(&self, recording: &Vec<Bound>) -> Result<f64> {
        self.seconds(recording).await
    }
}
