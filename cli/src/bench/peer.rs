//! cuBLASLt at its best, on the card that is being measured.

use anygemm::internal::{Slot, Slots, capture_foreign};
use anygemm::{Backend, Buffer, Device, DeviceMatrix, Error, Problem};
use anygemm_conformance::judge::{Judge, Tolerance};
use anyhow::{Context, Result};

use super::cublaslt::{CublasLt, Operation, Pick, WORKSPACE_BYTES};
use super::rig::{Rig, Sets};
use super::timing::{Timer, race};

/// So many of the picks are timed again, since one round can't tell close ones apart.
const FINALISTS: usize = 3;

pub struct Peer {
    library: CublasLt,
    /// The same card through CUDA, for when the peer can't use our matrices.
    own_rig: Rig,
}

impl Peer {
    pub const WORKSPACE_BYTES: u64 = WORKSPACE_BYTES;

    pub fn beside(device: &Device) -> Result<Self> {
        let mut cards =
            (0..).map_while(|it| Device::builder().backend(Backend::Cuda).ordinal(it).open().ok());
        let cuda = match device.backend() {
            Backend::Cuda => device.clone(),
            _ => cards.find(|it| it.name() == device.name()).context("CUDA has no such card")?,
        };
        cuda.cuda_stream().context("the device has no stream")?.context().bind_to_thread()?;
        Ok(Self { library: CublasLt::load()?, own_rig: Rig::new(cuda)? })
    }

    /// The fastest of the heuristic's picks for `problem`, with its result checked. It is valid until
    /// either rig is prepared again.
    pub fn fastest(&mut self, problem: &Problem, ours: &Sets<'_>) -> Result<Timer> {
        let shared = *problem == ours.problem && ours.rig.device.backend() == Backend::Cuda;
        let own = (!shared).then(|| self.own_rig.prepare(problem, WORKSPACE_BYTES)).transpose()?;
        let sets = own.as_ref().unwrap_or(ours);
        let operation = self.library.describe(problem, &addresses(&sets.matrices[0])?)?;
        let mut timed = Vec::new();
        for pick in operation.picks()? {
            // A launch outside the capture loads the kernel, and shows whether it runs at all.
            match queue(&operation, &pick, sets, 1).and_then(|()| timer(&operation, &pick, sets)) {
                Ok(timer) => timed.push((pick, timer)),
                Err(error) => log::warn!("one of cuBLASLt's picks can't be timed: {error:#}"),
            }
        }
        timed.sort_by(|x, y| x.1.rough_us().total_cmp(&y.1.rough_us()));
        timed.truncate(FINALISTS);
        let times = race(&timed.iter().map(|it| &it.1).collect::<Vec<_>>(), 0.02)?;
        let fastest = timed.into_iter().zip(times).min_by(|x, y| x.1.total_cmp(&y.1));
        let ((pick, timer), _) = fastest.context("none of cuBLASLt's picks runs")?;
        let checked = sets.check(&lenient(sets.problem), || queue(&operation, &pick, sets, 1));
        checked.context("cuBLASLt's result is wrong")?;
        Ok(timer)
    }
}

/// The peer keeps the picks that add up split sums in a 16-bit output, which our contract forbids.
fn lenient(problem: Problem) -> Judge {
    let judge = Judge::plain(problem);
    let tolerance = Tolerance::Within((problem.k() as f64).sqrt() / 32.0);
    if problem.d().dtype().size() == 2 { Judge { tolerance, ..judge } } else { judge }
}

fn timer(operation: &Operation<'_>, pick: &Pick, sets: &Sets<'_>) -> Result<Timer> {
    Timer::new(sets.matrices.len(), |launches| {
        let queued =
            || queue(operation, pick, sets, launches).map_err(|it| Error::Driver(it.to_string()));
        // SAFETY: the peer keeps cuBLASLt loaded, and the rig keeps the matrices and the workspace
        // until it is prepared again, by when the case's timers are gone.
        Ok(unsafe { capture_foreign(&sets.rig.device, queued) }?)
    })
}

fn queue(operation: &Operation<'_>, pick: &Pick, sets: &Sets<'_>, launches: usize) -> Result<()> {
    let stream = sets.rig.device.cuda_stream().context("the device has no stream")?.cu_stream();
    let workspace = start(sets.workspace())?;
    assert!(sets.workspace().bytes() >= WORKSPACE_BYTES);
    sets.rotation(launches).try_for_each(|set| {
        // SAFETY: these are the matrices that the operation describes, and the rig keeps them.
        unsafe { operation.launch(pick, &addresses(set)?, workspace, stream.cast()) }
    })
}

fn start(buffer: &Buffer) -> Result<u64> {
    buffer.cuda_address().context("the buffer isn't CUDA's")
}

fn addresses(set: &Slots<DeviceMatrix>) -> Result<Slots<u64>> {
    let address = |(slot, it): (Slot, &DeviceMatrix)| {
        Ok((slot, start(it.buffer())? + it.layout().span()?.start))
    };
    set.iter().map(address).collect()
}
