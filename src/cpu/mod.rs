//! The CPU as a device. Its queue is the calling thread: a launch returns when it is done.

mod multiply;
mod panel;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anygemm_core::internal::launch::{Launch, Region, Slot};
use anygemm_core::internal::plan::Plan;
use anygemm_core::internal::runner::Runs;
use anygemm_core::internal::target::Target;

use self::multiply::multiply;
use crate::engine::{Engine, Handle, Pending, Recorded, Timing, downcast};
use crate::host::{copy_elements, gapless, zeroed};
use crate::product::HostProduct;
use crate::slots::Slots;
use crate::{Layout, Problem, Result};

pub(crate) struct Cpu {
    name: String,
}

impl Cpu {
    pub fn new() -> Self {
        let threads = rayon::current_num_threads();
        Self { name: format!("CPU, {threads} thread{}", if threads == 1 { "" } else { "s" }) }
    }
}

/// A buffer. Readers work on a snapshot, so no thread ever holds two locks, and A may lie in D's
/// buffer. A writer copies the bytes only if another thread is reading them at that moment.
struct Memory(Mutex<Arc<Vec<u8>>>);

impl Memory {
    fn lock(&self) -> MutexGuard<'_, Arc<Vec<u8>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn snapshot(&self) -> Arc<Vec<u8>> {
        self.lock().clone()
    }

    fn change<T>(&self, change: impl FnOnce(&mut [u8]) -> T) -> T {
        change(Arc::make_mut(&mut self.lock()).as_mut_slice())
    }

    fn region(&self) -> Region {
        let space = std::ptr::from_ref(self).addr() as u64;
        Region { space, address: 0, bytes: self.lock().len() as u64 }
    }
}

/// A program, and its launches.
type Recording = (Handle, Vec<Launch<Handle>>);

// `Buffer` has checked the ranges of writes, reads and copies.
impl Engine for Cpu {
    fn name(&self) -> &str {
        &self.name
    }

    fn target(&self) -> Option<&Target> {
        None
    }

    fn allocate(&self, bytes: u64) -> Result<Handle> {
        Ok(Handle::new(Memory(Mutex::new(Arc::new(zeroed(bytes)?)))))
    }

    fn write(&self, buffer: &Handle, offset: u64, data: &[u8]) -> Result<()> {
        let memory: &Memory = buffer.get()?;
        memory.change(|bytes| bytes[offset as usize..][..data.len()].copy_from_slice(data));
        Ok(())
    }

    fn write_runs(&self, buffer: &Handle, mut runs: Runs<'_, '_>) -> Result<()> {
        (&mut runs).try_for_each(|(offset, data)| self.write(buffer, offset, data))
    }

    fn read<'a>(&'a self, buffer: &'a Handle, offset: u64, data: &'a mut [u8]) -> Pending<'a, ()> {
        Box::pin(async move {
            data.copy_from_slice(&buffer.get::<Memory>()?.lock()[offset as usize..][..data.len()]);
            Ok(())
        })
    }

    fn copy(&self, from: (&Handle, u64), to: (&Handle, u64), bytes: u64) -> Result<()> {
        let source = from.0.get::<Memory>()?.snapshot();
        self.write(to.0, to.1, &source[from.1 as usize..][..bytes as usize])
    }

    fn compile(&self, bounds: Problem, _: Option<Plan>) -> Pending<'_, Handle> {
        Box::pin(async move { Ok(Handle::new(bounds)) })
    }

    fn compilations(&self) -> u64 {
        0
    }

    fn launch(&self, program: &Handle, launch: &Launch<&Handle>) -> Result<()> {
        let launch = Handle::buffers::<Memory>(launch)?;
        launch.map(|memory| memory.region()).validate(program.get()?, 0)?;
        let Launch { problem, alpha, beta, .. } = launch;
        let sink = problem.d();
        let source = gapless(sink.dtype(), sink.batches(), sink.rows(), sink.cols());
        let mut d = zeroed(source.span()?.end)?;
        let rows = {
            let inputs = problem.matrices().filter(|(slot, _)| *slot != Slot::D);
            let inputs: Slots<_> =
                inputs.map(|(slot, _)| (slot, launch.buffer(slot).snapshot())).collect();
            let inputs = inputs.map(|bytes| bytes.as_slice());
            multiply(&HostProduct { problem, alpha, beta, inputs }, &mut d)?
        };
        let written = |it: Layout| it.block(rows.clone(), 0..it.cols());
        let (source, sink) = (written(source)?, written(sink)?);
        launch.d.change(|bytes| copy_elements((&d, source), (bytes, sink)))
    }

    fn finish(&self) -> Pending<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    fn record(&self, program: &Handle, launches: &[Launch<&Handle>]) -> Result<Recorded> {
        let launches = launches.iter().map(|launch| launch.map(|&buffer| buffer.clone()));
        let recording: Recording = (program.clone(), launches.collect());
        Ok(Box::new(recording))
    }

    fn time<'a>(&'a self, recording: &'a dyn std::any::Any) -> Timing<'a> {
        Box::pin(async move {
            let ((program, launches), start) = (downcast::<Recording>(recording)?, Instant::now());
            launches.iter().try_for_each(|launch| self.launch(program, &launch.map(|it| it)))?;
            Ok(start.elapsed().as_secs_f64())
        })
    }
}

/// Validates a product of host matrices, and computes it with no buffers between.
pub(crate) fn compute(product: &HostProduct<'_>, d: &mut [u8]) -> Result<()> {
    let HostProduct { problem, alpha, beta, inputs } = *product;
    let region = |(slot, bytes): (Slot, &&[u8])| {
        (slot, Region { space: slot as u64, address: 0, bytes: bytes.len() as u64 })
    };
    let regions: Slots<_> = inputs.with(Slot::D, d).iter().map(region).collect();
    regions.launch(problem, alpha, beta).validate(&problem, 0)?;
    multiply(product, d).map(drop)
}
