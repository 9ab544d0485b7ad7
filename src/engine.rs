//! What a [`Device`](crate::Device) asks of its backend, with the backend's own types erased.

use std::any::Any;

use anygemm_core::internal::launch::Launch;
use anygemm_core::internal::plan::Plan;
use anygemm_core::internal::runner::Runs;
use anygemm_core::internal::target::Target;

pub(crate) use self::threads::{Pending, Portable, Shared};
use crate::{Error, Problem, Result};

#[cfg(not(target_family = "wasm"))]
mod threads {
    pub trait Portable: Send + Sync {}
    impl<T: Send + Sync> Portable for T {}
    pub type Shared<T> = std::sync::Arc<T>;
    pub type Pending<'a, T> = std::pin::Pin<Box<dyn Future<Output = crate::Result<T>> + Send + 'a>>;
}

/// The objects of WebGPU stay on their thread.
#[cfg(target_family = "wasm")]
mod threads {
    pub trait Portable {}
    impl<T> Portable for T {}
    pub type Shared<T> = std::rc::Rc<T>;
    pub type Pending<'a, T> = std::pin::Pin<Box<dyn Future<Output = crate::Result<T>> + 'a>>;
}

trait Erased: Any + Portable {}
impl<T: Any + Portable> Erased for T {}

/// A backend's recording. It stays on its thread, as a CUDA graph must.
pub(crate) type Recorded = Box<dyn Any>;
pub(crate) type Timing<'a> = std::pin::Pin<Box<dyn Future<Output = Result<f64>> + 'a>>;

/// A backend's buffer or program.
#[derive(Clone)]
pub(crate) struct Handle(Shared<dyn Erased>);

impl Handle {
    pub fn new(value: impl Any + Portable) -> Self {
        Self(Shared::new(value))
    }

    pub fn is(&self, other: &Self) -> bool {
        Shared::ptr_eq(&self.0, &other.0)
    }

    pub fn get<T: Any>(&self) -> Result<&T> {
        downcast(&*self.0)
    }

    /// The same launch, over the backend's own buffers.
    pub fn buffers<'a, T: Any>(launch: &Launch<&'a Self>) -> Result<Launch<&'a T>> {
        launch.all_buffers().try_for_each(|it| it.get::<T>().map(drop))?;
        Ok(launch.map(|it| it.get().expect("each has just been checked")))
    }
}

pub(crate) fn downcast<T: Any>(value: &dyn Any) -> Result<&T> {
    let foreign = || Error::InvalidArgument("the argument belongs to another backend".into());
    value.downcast_ref().ok_or_else(foreign)
}

/// The methods of core's `Runner`, as an object. The CPU is one too, with no target and no plans.
pub(crate) trait Engine: Any + Portable {
    fn name(&self) -> &str;
    fn target(&self) -> Option<&Target>;
    fn allocate(&self, bytes: u64) -> Result<Handle>;
    fn write(&self, buffer: &Handle, offset: u64, data: &[u8]) -> Result<()>;
    fn write_runs(&self, buffer: &Handle, runs: Runs<'_, '_>) -> Result<()>;
    fn read<'a>(&'a self, buffer: &'a Handle, offset: u64, data: &'a mut [u8]) -> Pending<'a, ()>;
    fn copy(&self, from: (&Handle, u64), to: (&Handle, u64), bytes: u64) -> Result<()>;
    /// There is a plan for the bounds if there is a target.
    fn compile(&self, bounds: Problem, plan: Option<Plan>) -> Pending<'_, Handle>;
    fn compilations(&self) -> u64;
    fn launch(&self, program: &Handle, launch: &Launch<&Handle>) -> Result<()>;
    fn finish(&self) -> Pending<'_, ()>;
    fn record(&self, program: &Handle, launches: &[Launch<&Handle>]) -> Result<Recorded>;
    fn time<'a>(&'a self, recording: &'a dyn std::any::Any) -> Timing<'a>;
}

/// Makes an [`Engine`] of a `Runner`. It is a macro because the futures of a runner are known to be
/// `Send` only where its type is.
#[cfg(any(feature = "cuda", feature = "hip", feature = "wgpu", feature = "wgpu-30"))]
macro_rules! engine_from_runner {
    ($runner:ty) => {
        const _: () = {
            use anygemm_core::internal::launch::Launch;
            use anygemm_core::internal::plan::Plan;
            use anygemm_core::internal::runner::{Runner, Runs};
            use anygemm_core::internal::target::Target;
            use $crate::engine::{Handle, Pending, Recorded, Timing, downcast};
            use $crate::{Problem, Result};

            impl $crate::engine::Engine for $runner {
                fn name(&self) -> &str {
                    Runner::name(self)
                }

                fn target(&self) -> Option<&Target> {
                    Some(Runner::target(self))
                }

                fn allocate(&self, bytes: u64) -> Result<Handle> {
                    Runner::allocate(self, bytes).map(Handle::new)
                }

                fn write(&self, buffer: &Handle, offset: u64, data: &[u8]) -> Result<()> {
                    Runner::write(self, buffer.get()?, offset, data)
                }

                fn write_runs(&self, buffer: &Handle, runs: Runs<'_, '_>) -> Result<()> {
                    Runner::write_runs(self, buffer.get()?, runs)
                }

                fn read<'a>(
                    &'a self,
                    buffer: &'a Handle,
                    offset: u64,
                    data: &'a mut [u8],
                ) -> Pending<'a, ()> {
                    Box::pin(async move { Runner::read(self, buffer.get()?, offset, data).await })
                }

                fn copy(&self, from: (&Handle, u64), to: (&Handle, u64), bytes: u64) -> Result<()> {
                    Runner::copy(self, (from.0.get()?, from.1), (to.0.get()?, to.1), bytes)
                }

                fn compile(&self, _: Problem, plan: Option<Plan>) -> Pending<'_, Handle> {
                    let plan = plan.expect("a device that has a target makes plans");
                    Box::pin(async move { Runner::compile(self, plan).await.map(Handle::new) })
                }

                fn compilations(&self) -> u64 {
                    Runner::compilations(self)
                }

                fn launch(&self, program: &Handle, launch: &Launch<&Handle>) -> Result<()> {
                    Runner::launch(self, program.get()?, &Handle::buffers(launch)?)
                }

                fn finish(&self) -> Pending<'_, ()> {
                    Box::pin(Runner::finish(self))
                }

                fn record(
                    &self,
                    program: &Handle,
                    launches: &[Launch<&Handle>],
                ) -> Result<Recorded> {
                    let launches: Result<Vec<_>> = launches.iter().map(Handle::buffers).collect();
                    Ok(Box::new(Runner::record(self, program.get()?, &launches?)?))
                }

                fn time<'a>(&'a self, recording: &'a dyn std::any::Any) -> Timing<'a> {
                    Box::pin(async move { Runner::time(self, downcast(recording)?).await })
                }
            }
        };
    };
}
#[cfg(any(feature = "cuda", feature = "hip", feature = "wgpu", feature = "wgpu-30"))]
pub(crate) use engine_from_runner;
