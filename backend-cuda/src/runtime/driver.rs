//! Finding the driver, asking it about a card, and reading its errors.

use std::ffi::c_int;
use std::sync::OnceLock;

use anygemm_core::internal::target::{Sm, Target};
use anygemm_core::{Error, Result};
use cudarc::driver::sys::{CUdevice_attribute, CUresult};
use cudarc::driver::{CudaContext, DriverError};
use libloading::Library;

const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

/// The driver's CUDA version, as major and minor. It fails if there is no usable driver.
///
/// cudarc panics on a missing library or symbol, so this comes before any call into it.
pub fn version() -> Result<(u32, u32)> {
    static VERSION: OnceLock<Result<(u32, u32)>> = OnceLock::new();
    VERSION.get_or_init(probe).clone()
}

fn probe() -> Result<(u32, u32)> {
    let missing = |_| Error::Unavailable(format!("no NVIDIA driver: {LIBRARY} can't be loaded"));
    // SAFETY: the driver's initialisers have no preconditions.
    let library = unsafe { Library::new(LIBRARY) }.map_err(missing)?;
    let mut version: c_int = 0;
    // SAFETY: this is the signature of `cuDriverGetVersion`, which needs no `cuInit`.
    unsafe {
        let get =
            library.get::<unsafe extern "system" fn(*mut c_int) -> c_int>(b"cuDriverGetVersion");
        get.map_err(missing)?(&mut version);
    }
    // Unloading the driver isn't safe once it has started threads.
    std::mem::forget(library);
    let version = (version as u32 / 1000, version as u32 % 1000 / 10);
    require(version, (12, 0), "anygemm").map(|()| version)
}

/// Fails unless the driver's `version` is at least what `user` needs.
pub fn require(version: (u32, u32), needed: (u32, u32), user: &str) -> Result<()> {
    if version >= needed {
        return Ok(());
    }
    Err(Error::Unavailable(format!(
        "the NVIDIA driver has CUDA {}.{}, and {user} needs {}.{}",
        version.0, version.1, needed.0, needed.1
    )))
}

pub fn capability(context: &CudaContext) -> Result<(u32, u32)> {
    let (major, minor) = context.compute_capability().checked()?;
    Ok((major as u32, minor as u32))
}

/// The newest target that the card runs, with the card's own limits.
pub fn target(context: &CudaContext) -> Result<Target> {
    use CUdevice_attribute::*;
    let (major, minor) = capability(context)?;
    let sm = Sm::ALL.into_iter().rfind(|sm| sm.runs_on((major, minor))).ok_or_else(|| {
        Error::Unavailable(format!("the card has compute capability {major}.{minor}, below 7.5"))
    })?;
    let units = context.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT).checked()?;
    let smem =
        context.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN).checked()?;
    Ok(sm.target(units as u32, smem as u32))
}

/// The error for a driver that is there but won't start.
pub fn unavailable(error: DriverError) -> Error {
    Error::Unavailable(format!("the NVIDIA driver didn't start: {:?}", error.0))
}

/// Turns the driver's errors into the library's.
pub trait Checked<T> {
    fn checked(self) -> Result<T>;
}

impl<T> Checked<T> for Result<T, DriverError> {
    fn checked(self) -> Result<T> {
        use CUresult::*;
        self.map_err(|DriverError(code)| match code {
            CUDA_ERROR_OUT_OF_MEMORY => Error::OutOfMemory("the CUDA device is full".into()),
            CUDA_ERROR_UNSUPPORTED_PTX_VERSION => {
                Error::Unsupported("the NVIDIA driver is too old for this kernel's PTX".into())
            }
            // After any of these, every call in the context fails.
            CUDA_ERROR_ILLEGAL_ADDRESS
            | CUDA_ERROR_ILLEGAL_INSTRUCTION
            | CUDA_ERROR_MISALIGNED_ADDRESS
            | CUDA_ERROR_LAUNCH_FAILED
            | CUDA_ERROR_LAUNCH_TIMEOUT
            | CUDA_ERROR_ECC_UNCORRECTABLE
            | CUDA_ERROR_CONTEXT_IS_DESTROYED
            | CUDA_ERROR_DEINITIALIZED => Error::DeviceLost(format!("{code:?}")),
            _ => Error::Driver(format!("{code:?}")),
        })
    }
}
