//! Graphs of launches, for timing.

use std::sync::Arc;

use anygemm_core::Result;
use cudarc::driver::sys::CUevent_flags;
use cudarc::driver::{CudaGraph, CudaStream};

use super::capture::Uses;
use super::driver::Checked;
use super::ffi::Driver;

/// Work that can be replayed and timed.
pub struct Recording {
    /// They run in this order.
    pub(super) graphs: Vec<CudaGraph>,
    pub(super) stream: Arc<CudaStream>,
    /// It is dropped after the graphs, which point into it.
    pub(super) uses: Uses,
}

impl Recording {
    /// Runs the graphs between two events, and gives the seconds from one to the other.
    pub(super) fn time(&self) -> Result<f64> {
        let event =
            || self.stream.context().new_event(Some(CUevent_flags::CU_EVENT_DEFAULT)).checked();
        let (start, end) = (event()?, event()?);
        start.record(&self.stream).checked()?;
        self.graphs.iter().try_for_each(|graph| graph.launch().checked())?;
        end.record(&self.stream).checked()?;
        end.synchronize().checked()?;
        let (elapsed_ms, mut ms) = (Driver::get()?.elapsed_ms, 0.0);
        // SAFETY: both events are alive, and have been reached.
        unsafe { elapsed_ms(&mut ms, start.cu_event(), end.cu_event()) }.result().checked()?;
        Ok(f64::from(ms) / 1e3)
    }
}
