//! Asking the driver about a card, and reading its errors.

use anygemm_core::internal::target::{Sm, Target};
use anygemm_core::{Error, Result};
use cudarc::driver::sys::{CUdevice_attribute, CUresult};
use cudarc::driver::{CudaContext, DriverError};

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_context_is_told_from_a_call_that_failed() {
        let error = |code| Err::<(), _>(DriverError(code)).checked().unwrap_err();
        assert!(matches!(error(CUresult::CUDA_ERROR_LAUNCH_TIMEOUT), Error::DeviceLost(_)));
        assert!(matches!(error(CUresult::CUDA_ERROR_OUT_OF_MEMORY), Error::OutOfMemory(_)));
        assert!(matches!(error(CUresult::CUDA_ERROR_INVALID_VALUE), Error::Driver(_)));
    }
}
