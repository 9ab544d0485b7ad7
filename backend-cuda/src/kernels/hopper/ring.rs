//! The ring of stages between the producer and the consumers.
//!
//! Each stage has two barriers. `full` ends a phase when the stage's bytes have landed. `empty` ends
//! one when every wave that reads the stage is done with it, in every block of the cluster, because
//! a producer's loads land in its neighbours' stages too.

use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::smem::{BARRIER_BYTES, Smem};
use anygemm_core::internal::specialised::GATHERING_WAVES;

use super::WAVES_PER_GROUP;
use crate::ptx::{Address, Mbarrier, Ptx, Value};

/// One side's position in the ring.
pub struct Ring<'k> {
    ptx: &'k Ptx,
    smem: Smem,
    cluster_size: u32,
    pub stage: Value<'k>,
    /// Flips on each lap.
    parity: Value<'k>,
}

impl<'k> Ring<'k> {
    /// Initialises the barriers, in one thread.
    pub fn init(ptx: &'k Ptx, policy: &Policy, pairs: u32) {
        let ring = Self::new(ptx, policy);
        let consumers = policy.tile.m / policy.wave_tile.m * pairs;
        let readers = consumers * WAVES_PER_GROUP * policy.cluster_size();
        // The thread that talks to TMA, and each lane of a wave that copies scales or gathers rows.
        let writers = 1 + 32
            * (u32::from(policy.smem.metadata.is_some())
                + GATHERING_WAVES * u32::from(policy.gathers()));
        for stage in (0..policy.smem.stages).map(|stage| ptx.u32(stage)) {
            ring.full(stage).init(ptx.u32(writers));
            ring.empty(stage).init(ptx.u32(readers));
        }
        ptx.fence_for_tma();
    }

    /// At the first stage.
    pub fn new(ptx: &'k Ptx, policy: &Policy) -> Self {
        let (stage, parity) = (ptx.variable(ptx.u32(0)), ptx.variable(ptx.u32(0)));
        Self { ptx, smem: policy.smem, cluster_size: policy.cluster_size(), stage, parity }
    }

    pub fn full(&self, stage: Value<'k>) -> Mbarrier<'k> {
        Mbarrier(
            Address::shared(self.ptx.smem() + stage * BARRIER_BYTES)
                .plus(self.smem.offset_barriers()),
        )
    }

    fn empty(&self, stage: Value<'k>) -> Mbarrier<'k> {
        Mbarrier(self.full(stage).0.plus(self.smem.stages * BARRIER_BYTES))
    }

    /// Waits until the current stage may be filled. On the first lap, it may at once.
    pub fn wait_until_empty(&self) {
        self.empty(self.stage).wait(self.parity ^ 1);
    }

    /// Waits until the current stage may be read.
    pub fn wait_until_full(&self) {
        self.full(self.stage).wait(self.parity);
    }

    /// Tells each producer of the cluster, from one lane each, that this wave is done with `stage`.
    pub fn release(&self, stage: Value<'k>, guard: Value<'k>) {
        let lane = self.ptx.lane();
        let guard = guard & lane.lt(self.cluster_size);
        match self.cluster_size {
            1 => self.empty(stage).arrive(guard),
            _ => self.empty(stage).arrive_in(lane % self.cluster_size, guard),
        }
    }

    pub fn advance(&self) {
        let next = self.stage + 1;
        let wraps = next.eq(self.smem.stages);
        self.stage.set(wraps.select(self.ptx.u32(0), next));
        self.parity.set(wraps.select(self.parity ^ 1, self.parity));
    }

    /// Passes over stages that the other consumer reads.
    pub fn skip(&self, stages: Value<'k>) {
        let ahead = self.stage + stages;
        self.stage.set(ahead % self.smem.stages);
        self.parity.set(self.parity ^ ((ahead / self.smem.stages) & 1));
    }
}
