//! Asking the driver about a card, and reading its errors.

use anygemm_core::internal::target::{Arch, Card, Sm, Target};
use anygemm_core::{Error, Result};
use cudarc::driver::sys::{CUdevice_attribute, CUresult};
use cudarc::driver::{CudaContext, DriverError};

use super::ffi::Driver;

/// The card's row, with the shared memory that the driver gives it, and its multiprocessors, MHz and GB/s.
fn card(context: &CudaContext) -> Result<(Card, [u32; 3])> {
    use CUdevice_attribute::*;
    let (major, minor) = context.compute_capability().checked()?;
    let card = Card::of((major as u32, minor as u32), &context.name().checked()?);
    let mut card = card.ok_or_else(|| {
        Error::Unavailable(format!("the card has compute capability {major}.{minor}, below 7.5"))
    })?;
    let ask = |attribute| context.attribute(attribute).checked().map(|it| it as u32);
    card.smem_per_block = ask(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
    let megahertz = |attribute| ask(attribute).map(|kilohertz| kilohertz / 1000);
    // Memory moves twice in a cycle. One that is shared with the CPU may report no clock.
    let bytes_per_cycle = ask(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)? / 4;
    let gb_per_s = megahertz(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)? * bytes_per_cycle / 1000;
    let typical = Sm::Sm75.typical().peaks;
    let known_or = |value: u32, guess: u32| if value > 0 { value } else { guess };
    let sizes = [
        ask(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        known_or(megahertz(CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?, typical.megahertz),
        known_or(gb_per_s, typical.memory_gb_per_s),
    ];
    Ok((card, sizes))
}

/// The newest target that the card runs and the driver compiles, with the card's own limits.
pub fn target(context: &CudaContext) -> Result<Target> {
    let ((card, sizes), ptx) = (card(context)?, Driver::get()?.ptx_version());
    let mut runs = Sm::ALL.into_iter().rev().filter(|sm| sm.runs_on(card.capability));
    runs.find_map(|sm| sm.target_up_to(ptx, card, sizes))
        .ok_or_else(|| Error::Unavailable("the driver is too old for this card".into()))
}

/// The target of this name on the card, with no more shared memory than is typical of it.
pub fn named_target(context: &CudaContext, name: &str) -> Result<Target> {
    let ((mut card, sizes), driver) = (card(context)?, Driver::get()?);
    match Target::named(name)? {
        Target { arch: Arch::Nvidia(sm), smem_per_block, .. } if sm.runs_on(card.capability) => {
            card.smem_per_block = card.smem_per_block.min(smem_per_block);
            sm.target_up_to(driver.ptx_version(), card, sizes).ok_or_else(|| {
                let ((major, minor), needed) = (driver.version, sm.ptx_version(None));
                Error::Unsupported(format!(
                    "{name} kernels are PTX {needed}, which a driver with CUDA {major}.{minor} can't compile"
                ))
            })
        }
        _ => {
            let card = context.name().checked()?;
            Err(Error::Unsupported(format!("{card} can't run {name} kernels")))
        }
    }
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
