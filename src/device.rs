//! An open device.

use std::any::Any;

use crate::engine::{Engine, Shared};
use crate::tuning::Tuning;
use crate::{Backend, DeviceBuilder, Error, Result};

/// A GPU or the CPU, with one queue: uploads, launches and downloads take effect in the order of
/// the calls.
///
/// Clones are cheap, and are the same device. Buffers and plans work only on the device that made
/// them.
#[derive(Clone)]
pub struct Device(Shared<Inner>);

struct Inner {
    backend: Backend,
    engine: Box<dyn Engine>,
    /// `None` if the backend was asked for by name.
    passed_over: Option<Vec<(Backend, Error)>>,
    tuning: Option<Tuning>,
}

impl Device {
    /// The first that works of CUDA, HIP, a hardware wgpu adapter and the CPU. The variable
    /// `ANYGEMM_BACKEND` overrides that with the name of a backend.
    #[cfg(not(target_family = "wasm"))]
    pub fn auto() -> Result<Self> {
        Self::builder().open()
    }

    /// [`auto`](Self::auto), without blocking.
    pub async fn auto_async() -> Result<Self> {
        Self::builder().open_async().await
    }

    /// The first device of this backend. It never falls back to another.
    #[cfg(not(target_family = "wasm"))]
    pub fn new(backend: Backend) -> Result<Self> {
        Self::builder().backend(backend).open()
    }

    /// More ways to choose.
    pub fn builder() -> DeviceBuilder {
        DeviceBuilder::default()
    }

    /// The backend that drives it.
    pub fn backend(&self) -> Backend {
        self.0.backend
    }

    /// The device's own name.
    pub fn name(&self) -> &str {
        self.engine().name()
    }

    /// What its kernels are written for, such as `sm_90a` or `wgsl`. The CPU has no target.
    pub fn target(&self) -> Option<&str> {
        self.engine().target().map(|target| target.name())
    }

    /// The backends that [`auto`](Self::auto) tried before this one, each with why it failed.
    pub fn passed_over(&self) -> &[(Backend, Error)] {
        self.0.passed_over.as_deref().unwrap_or_default()
    }

    /// Waits for all that was queued. A download waits by itself.
    #[cfg(not(target_family = "wasm"))]
    pub fn finish(&self) -> Result<()> {
        pollster::block_on(self.finish_async())
    }

    /// [`finish`](Self::finish), without blocking.
    pub async fn finish_async(&self) -> Result<()> {
        self.engine().finish().await
    }

    pub(crate) fn built(
        builder: &DeviceBuilder,
        backend: Backend,
        engine: Box<dyn Engine>,
        passed_over: Option<Vec<(Backend, Error)>>,
    ) -> Self {
        let tuning = builder.tuning(backend, &*engine);
        Self(Shared::new(Inner { backend, engine, passed_over, tuning }))
    }

    pub(crate) fn tuning(&self) -> Option<&Tuning> {
        self.0.tuning.as_ref()
    }

    pub(crate) fn engine(&self) -> &dyn Engine {
        &*self.0.engine
    }

    /// The backend's runner, if it has this type.
    pub(crate) fn runner<R: Any>(&self) -> Option<&R> {
        (self.engine() as &dyn Any).downcast_ref()
    }

    pub(crate) fn may_fall_back(&self) -> bool {
        self.0.passed_over.is_some()
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Shared::ptr_eq(&self.0, &other.0)
    }
}

impl std::fmt::Display for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", self.name(), self.backend())
    }
}

impl std::fmt::Debug for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Device").field(&self.backend()).field(&self.name()).finish()
    }
}
