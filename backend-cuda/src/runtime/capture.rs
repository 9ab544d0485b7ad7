//! Capturing a stream's work as graphs that keep alive all that they use.
//!
//! A graph holds bare addresses of memory and of kernels. So while a thread records, its launches
//! and copies note what they use, and a graph that has more nodes than they queued is refused.

use std::cell::RefCell;
use std::ptr::null_mut;
use std::sync::Arc;

use anygemm_core::{Error, Result};
use cudarc::driver::sys::{self, CUgraphInstantiate_flags, CUstream, CUstreamCaptureMode};
use cudarc::driver::{CudaGraph, CudaStream};

use super::compiler::Function;
use super::driver::Checked;
use super::{Buffer, Recording};

thread_local! {
    /// What this thread has recorded so far, while it captures a stream.
    static OPEN: RefCell<Option<Recording>> = const { RefCell::new(None) };
}

/// What a recording's graphs point into.
#[derive(Default)]
pub(super) struct Uses {
    pub buffers: Vec<Buffer>,
    pub functions: Vec<Arc<Function>>,
    /// The kernels and copies that were queued. Each is one node of a graph.
    pub nodes: usize,
}

/// What becomes of a recording with work whose memory and kernels it can't keep.
#[derive(PartialEq)]
pub(super) enum Foreign {
    Refused,
    Allowed,
}

pub(super) fn record(
    stream: &Arc<CudaStream>,
    foreign: Foreign,
    queue: impl FnOnce() -> Result<()>,
) -> Result<Recording> {
    if OPEN.with_borrow(Option::is_some) {
        return Err(Error::InvalidArgument("this thread is recording already".into()));
    }
    begin(Recording { graphs: Vec::new(), stream: stream.clone(), uses: Uses::default() })?;
    let _in_a_panic = EndsCapture;
    let (queued, recording) = (queue(), end());
    let recording = queued.and(recording)?;
    let all_nodes = || recording.graphs.iter().map(nodes).sum::<Result<usize>>();
    if foreign == Foreign::Refused && all_nodes()? > recording.uses.nodes {
        return Err(Error::InvalidArgument(
            "the stream was given work other than this thread's launches and copies of anygemm, \
             whose memory a recording can't keep alive"
                .into(),
        ));
    }
    Ok(recording)
}

/// Whether this thread is capturing `stream` for a [`Recording`].
pub fn is_recording(stream: CUstream) -> bool {
    let mut recording = false;
    note(stream, |_| recording = true);
    recording
}

/// Adds to what the recording of `stream` uses, if this thread is making one.
pub(super) fn note(stream: CUstream, add: impl FnOnce(&mut Uses)) {
    // A thread whose locals are gone records nothing.
    let _ = OPEN.try_with(|open| match &mut *open.borrow_mut() {
        Some(recording) if recording.stream.cu_stream() == stream => add(&mut recording.uses),
        _ => {}
    });
}

/// Does `work` at once. If `stream` is being recorded, what follows goes into another graph.
pub(super) fn outside<T>(stream: CUstream, work: impl FnOnce() -> Result<T>) -> Result<T> {
    if !is_recording(stream) {
        return work();
    }
    let (recording, outcome) = (end()?, work());
    begin(recording).and(outcome)
}

fn begin(recording: Recording) -> Result<()> {
    let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    recording.stream.begin_capture(mode).checked()?;
    OPEN.set(Some(recording));
    Ok(())
}

fn end() -> Result<Recording> {
    let broken = || Error::Driver("the capture was broken off by an earlier error".into());
    let mut recording = OPEN.take().ok_or_else(broken)?;
    // cudarc needs some flag here. This one does nothing to a graph that doesn't allocate.
    let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    recording.graphs.extend(recording.stream.end_capture(flags).checked()?);
    Ok(recording)
}

/// Ends any capture that is still open when it is dropped.
struct EndsCapture;

impl Drop for EndsCapture {
    fn drop(&mut self) {
        let _ = end();
    }
}

fn nodes(graph: &CudaGraph) -> Result<usize> {
    let mut count = 0;
    // SAFETY: the graph is alive, and without an array the driver writes only the count.
    unsafe { sys::cuGraphGetNodes(graph.cu_graph(), null_mut(), &mut count) }.result().checked()?;
    Ok(count)
}
