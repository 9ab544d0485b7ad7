//! wgpu's errors as values, without touching the device's callbacks.

use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use anygemm_core::{Error, Result};
use wgpu::ErrorFilter;

use super::wgpu;

/// What an error scope caught.
#[cfg(not(target_family = "wasm"))]
type Verdict = Pin<Box<dyn Future<Output = Option<wgpu::Error>> + Send>>;
#[cfg(target_family = "wasm")]
type Verdict = Pin<Box<dyn Future<Output = Option<wgpu::Error>>>>;

/// The verdicts that haven't come yet. Natively each comes at once, and in a browser none does.
#[derive(Default)]
pub(super) struct Scopes(Mutex<Vec<Verdict>>);

impl Scopes {
    /// Runs `calls`, and gives the first error that is known by then.
    pub fn catch<T>(&self, device: &wgpu::Device, calls: impl FnOnce() -> T) -> Result<T> {
        let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| device.push_error_scope(filter));
        let value = calls();
        // Innermost first. A lack of memory is the cause of whatever else went wrong.
        let verdicts = scopes.into_iter().rev().map(|scope| Box::pin(scope.pop()) as Verdict);
        let (mut pending, mut first) = (lock(&self.0), None);
        pending.extend(verdicts);
        pending.retain_mut(|verdict| {
            let Poll::Ready(error) = verdict.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            else {
                return true;
            };
            first = first.take().or(error);
            false
        });
        first.map_or(Ok(value), |error| Err(typed(error)))
    }

    /// Waits for the verdict on all earlier calls.
    pub async fn settle(&self) -> Result<()> {
        let pending = std::mem::take(&mut *lock(&self.0));
        for verdict in pending {
            verdict.await.map_or(Ok(()), |error| Err(typed(error)))?;
        }
        Ok(())
    }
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
