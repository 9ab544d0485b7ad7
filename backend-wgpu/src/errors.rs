//! wgpu's errors as values, without touching the device's callbacks.

use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anygemm_core::{Error, Result};
use futures_util::FutureExt;
use futures_util::future::Shared;
use wgpu::ErrorFilter;

use super::wgpu;

/// Whether some calls succeeded. Natively it comes at once, and in a page it never does.
pub(super) type Verdict = Shared<Pin<Box<Outcome>>>;
#[cfg(not(target_family = "wasm"))]
type Outcome = dyn Future<Output = Result<()>> + Send;
#[cfg(target_family = "wasm")]
type Outcome = dyn Future<Output = Result<()>>;

pub(super) fn scoped<T>(device: &wgpu::Device, calls: impl FnOnce() -> T) -> (T, Verdict) {
    let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
    let [validation, internal, memory] = filters.map(|filter| device.push_error_scope(filter));
    let value = calls();
    // Innermost first. A lack of memory is the cause of whatever else went wrong.
    let caught = [memory.pop(), internal.pop(), validation.pop()];
    let outcome: Pin<Box<Outcome>> = Box::pin(async {
        for error in caught {
            error.await.map_or(Ok(()), |error| Err(typed(error)))?;
        }
        Ok(())
    });
    (value, outcome.shared())
}

fn typed(error: wgpu::Error) -> Error {
    match error {
        wgpu::Error::OutOfMemory { .. } => Error::OutOfMemory("the device has no more".into()),
        other => Error::Driver(other.to_string()),
    }
}

/// wgpu tells of a lost device only through its callback, and by failing to map buffers.
pub(super) fn lost(_: impl std::error::Error) -> Error {
    Error::DeviceLost("it can no longer map a buffer".into())
}

/// No lock here guards state that a panic could leave half changed.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
