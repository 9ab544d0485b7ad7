//! The device, as core's `Runner`.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anygemm_core::Result;
use anygemm_core::internal::launch::Launch;
use anygemm_core::internal::plan::Plan;
use anygemm_core::internal::runner::Runner;
use anygemm_core::internal::target::Target;
use anygemm_shaders::SPARE_BYTES;

use super::adapter::{self, Options};
use super::bind::Bound;
use super::compile::{Compiler, Program};
use super::errors::Scopes;
use super::memory::{self, Buffer};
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
    pub scopes: Scopes,
    pub compiler: Compiler,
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
        let scopes = Scopes::default();
        let spare = scopes.catch(&device, || memory::storage(&device, SPARE_BYTES))?;
        let compiler = Compiler::new();
        let target = Arc::new(adapter::target(adapter, &device));
        let (info, submissions) = (adapter.get_info(), AtomicU64::new(0));
        let shared = Shared { device, queue, info, scopes, compiler, spare, submissions };
        let unchecked = Self { shared: Arc::new(shared), target };
        Ok(unchecked.with_target(probe::trusted_target(&unchecked).await))
    }

    /// The same device, planning for another target. That must claim nothing that the device lacks.
    #[doc(hidden)]
    pub fn with_target(&self, target: Target) -> Self {
        Self { shared: self.shared.clone(), target: Arc::new(target) }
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

    pub(super) fn catch<T>(&self, calls: impl FnOnce() -> T) -> Result<T> {
        self.shared.scopes.catch(self.device(), calls)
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
        memory::write(self, buffer, offset, data)
    }

    async fn read(&self, buffer: &Buffer, offset: u64, data: &mut [u8]) -> Result<()> {
        memory::read(self, buffer, offset, data).await
    }

    fn copy(&self, from: (&Buffer, u64), to: (&Buffer, u64), bytes: u64) -> Result<()> {
        memory::copy(self, from, to, bytes)
    }

    async fn compile(&self, plan: Plan) -> Result<Program> {
        let program = self.shared.compiler.compile(self, plan)?;
        self.shared.scopes.settle().await?;
        Ok(program)
    }

    fn compilations(&self) -> u64 {
        self.shared.compiler.compilations()
    }

    fn launch(&self, program: &Program, launch: &Launch<&Buffer>) -> Result<()> {
        self.submit(&[self.bind(program, launch)?])
    }

    async fn finish(&self) -> Result<()> {
        // Unlike waiting for the queue, reading fails if the device is lost.
        self.read(&self.shared.spare, 0, &mut [0; 4]).await
    }

    fn record(&self, program: &Program, launches: &[Launch<&Buffer>]) -> Result<Vec<Bound>> {
        launches.iter().map(|launch| self.bind(program, launch)).collect()
    }

    async fn time(&self, recording: &Vec<Bound>) -> Result<f64> {
        self.seconds(recording).await
    }
}
