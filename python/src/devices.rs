//! The devices that calls run on. Each is opened once.

use std::sync::{Mutex, OnceLock, PoisonError};

use anygemm::{Backend, Device, Error};
use anygemm_cuda::Cuda;
use cudarc::driver::sys::CUcontext;
use cudarc::driver::{CudaContext, DriverError, result};
use pyo3::Python;

use crate::dlpack::Place;
use crate::errors::{Result, invalid, unsupported};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Wanted {
    /// The first device of this backend, or the best of all.
    ForHost(Option<Backend>),
    /// The card that has the arrays, and its ordinal.
    Card(Backend, usize),
}

impl Wanted {
    pub fn at(place: Place, backend: Option<Backend>) -> Result<Self> {
        match (place, backend) {
            (Place::Host, _) => Ok(Self::ForHost(backend)),
            (Place::Card(own, _), Some(other)) if own != other => {
                invalid(format!("the backend is {other}, but the arrays are on {place}"))
            }
            (Place::Card(backend, ordinal), _) => Ok(Self::Card(backend, ordinal)),
        }
    }
}

/// It may take seconds, so call it without the interpreter.
pub fn open(wanted: Wanted) -> Result<Device> {
    static OPENED: Mutex<Vec<(Wanted, Device)>> = Mutex::new(Vec::new());
    let mut opened = OPENED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, device)) = opened.iter().find(|it| it.0 == wanted) {
        return Ok(device.clone());
    }
    let device = match wanted {
        Wanted::ForHost(None) => Device::auto(),
        Wanted::ForHost(Some(backend)) => Device::new(backend),
        Wanted::Card(Backend::Cuda, ordinal) => beside_framework(ordinal),
        Wanted::Card(backend, ordinal) => {
            Device::builder().backend(backend).ordinal(ordinal).open()
        }
    }?;
    opened.push((wanted, device.clone()));
    Ok(device)
}

/// Opens a card without waiting for it, since the framework may be capturing a graph.
fn beside_framework(ordinal: usize) -> anygemm::Result<Device> {
    Cuda::count()?;
    let failed =
        |why: DriverError| Error::Unavailable(format!("cuda:{ordinal} can't be opened: {why}"));
    let context = CudaContext::new(ordinal).map_err(failed)?;
    // SAFETY: our own memory is used on one stream, and `free_retired` orders its end after all others.
    unsafe { context.disable_event_tracking() };
    Device::from_cuda_stream(context.new_stream().map_err(failed)?)
}

/// The queue of a card, for a framework that doesn't lend its own.
pub fn own_stream(py: Python<'_>, wanted: Wanted) -> Result<usize> {
    let _kept = KeptContext::around(py, wanted);
    match py.detach(|| open(wanted))?.cuda_stream() {
        Some(stream) => Ok(stream.cu_stream() as usize),
        None => unsupported("on ROCm, only PyTorch's and CuPy's arrays can be used"),
    }
}

/// Makes the thread's CUDA context current again when it is dropped. Frameworks take it for their current
/// device, and the library switches to that of whatever it touches.
pub struct KeptContext(Option<CUcontext>);

impl KeptContext {
    pub fn around(py: Python<'_>, wanted: Wanted) -> Self {
        static HAS_DRIVER: OnceLock<bool> = OnceLock::new();
        // A process that has started the driver can't use it in its forks, so other backends leave it alone.
        if let Wanted::ForHost(None | Some(Backend::Cuda)) | Wanted::Card(Backend::Cuda, _) = wanted
            && HAS_DRIVER.get().is_none()
        {
            py.detach(|| HAS_DRIVER.get_or_init(|| Cuda::count().is_ok()));
        }
        Self(HAS_DRIVER.get().filter(|&&has| has).and_then(|_| current_context()))
    }
}

impl Drop for KeptContext {
    fn drop(&mut self) {
        if let Some(context) = self.0.filter(|&it| Some(it) != current_context()) {
            // SAFETY: it was this thread's context when the call began, and its owner still has it.
            let _ = unsafe { result::ctx::set_current(context) };
        }
    }
}

fn current_context() -> Option<CUcontext> {
    result::ctx::get_current().ok().flatten()
}
