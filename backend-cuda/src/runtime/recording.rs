//! Graphs of launches, for timing.

use std::sync::Arc;

use anygemm_core::Result;
use anygemm_core::internal::launch::Launch;
use cudarc::driver::sys::{CUevent_flags, CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaGraph, CudaStream};

use super::driver::Checked;
use super::ffi::Driver;
use super::{Buffer, Program};

/// Work that can be replayed and timed.
pub struct Recording {
    /// `None` if nothing was queued.
    graph: Option<CudaGraph>,
    stream: Arc<CudaStream>,
    /// What the graph points into.
    _uses: Option<(Program, Vec<Launch<Buffer>>)>,
}

impl Recording {
    pub(super) fn capture(
        stream: &Arc<CudaStream>,
        queue: impl FnOnce() -> Result<()>,
    ) -> Result<Self> {
        stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).checked()?;
        let queued = queue();
        // cudarc needs some flag here. This one does nothing to a graph that doesn't allocate.
        let graph = stream
            .end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
        queued?;
        Ok(Self { graph: graph.checked()?, stream: stream.clone(), _uses: None })
    }

    pub(super) fn keeping(self, program: Program, launches: Vec<Launch<Buffer>>) -> Self {
        Self { _uses: Some((program, launches)), ..self }
    }

    /// Runs the graph between two events, and gives the seconds from one to the other.
    pub(super) fn time(&self) -> Result<f64> {
        let event =
            || self.stream.context().new_event(Some(CUevent_flags::CU_EVENT_DEFAULT)).checked();
        let (start, end) = (event()?, event()?);
        start.record(&self.stream).checked()?;
        self.graph.iter().try_for_each(|graph| graph.launch().checked())?;
        end.record(&self.stream).checked()?;
        end.synchronize().checked()?;
        let (elapsed_ms, mut ms) = (Driver::get()?.elapsed_ms, 0.0);
        // SAFETY: both events are alive, and have been reached.
        unsafe { elapsed_ms(&mut ms, start.cu_event(), end.cu_event()) }.result().checked()?;
        Ok(f64::from(ms) / 1e3)
    }
}
