//! The way of a small product's sums to D: the blocks of a cluster add up their parts of k.
//!
//! A wave sends each of its parcels straight into the owner's shared memory with `st.async`, which
//! counts the bytes on a barrier there. That is one trip between multiprocessors, and no fence. The
//! owner adds in the order of the blocks, so the bits are the same at every run.

use anygemm_core::internal::index::Int;
use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::smem::{BARRIER_BYTES, VECTOR_BYTES};
use anygemm_core::internal::specialised::Inbox;

use super::Block;
use super::consumer::runs;
use crate::kernels::epilogue::{Epilogue, paired};
use crate::kernels::site::Site;
use crate::ptx::{Address, Mbarrier, Ptx, Type, Value};

/// A lane's sums in one vector, and the columns of the tile that they lie in.
const VECTOR_SUMS: usize = 4;
const VECTOR_COLUMNS: u32 = 8;

/// One wave's part in adding up a tile.
pub struct Join<'b, 'k> {
    block: &'b Block<'b, 'k>,
    inbox: Inbox,
    barrier: Mbarrier<'k>,
    /// The block's rank, and the blocks of the cluster.
    rank: Value<'k>,
    blocks: Value<'k>,
    /// The wave's first parcel among the tile's, and the first of its own that this block owns.
    first: Value<'k>,
    owned: Value<'k>,
}

impl<'b, 'k> Join<'b, 'k> {
    /// Initialises the barriers, in one thread.
    pub fn init(ptx: &Ptx, policy: &Policy) {
        let waves = inbox(policy).waves;
        (0..waves).for_each(|wave| barrier(policy, ptx.u32(wave)).init(ptx.u32(1)));
        barrier(policy, ptx.u32(waves)).init(ptx.named(Type::U32, "%cluster_nctarank") * waves);
    }

    /// Also tells the wave's barrier how many bytes the other blocks will send.
    pub(super) fn new(block: &'b Block<'b, 'k>, wave: Value<'k>) -> Self {
        let (ptx, inbox) = (block.ptx, inbox(block.policy));
        let [rank, blocks] =
            ["%cluster_ctarank", "%cluster_nctarank"].map(|it| ptx.named(Type::U32, it));
        let (first, barrier) = (wave * inbox.parcels, barrier(block.policy, wave));
        let owned = (rank + blocks - first % blocks) % blocks;
        let parcels = (ptx.u32(inbox.parcels).beyond(owned) + blocks - 1) / blocks;
        ptx.when(ptx.elect(), || {
            barrier.arrive_expecting(parcels * (blocks - 1) * inbox.parcel_bytes())
        });
        Self { block, inbox, barrier, rank, blocks, first, owned }
    }

    /// The owner of each of the wave's parcels, and where this block's sums for it go there.
    pub fn destinations(&self) -> Vec<(Value<'k>, Address<'k>)> {
        let destination = |nth: u32| {
            let [owner, first_slot] = Inbox::place(self.first + nth, self.blocks);
            (owner, self.slot(first_slot + self.rank))
        };
        (0..self.inbox.parcels).map(destination).collect()
    }

    pub fn send(&self, sums: &[Value<'k>], destinations: &[(Value<'k>, Address<'k>)]) {
        let Block { ptx, policy, .. } = self.block;
        if policy.smem.staging.is_none() {
            ptx.comment(
                "The inbox lies in the ring, so all waves of the cluster must be done with theirs.",
            );
            let free = barrier(policy, ptx.u32(self.inbox.waves));
            free.arrive_in(ptx.lane().at_most(self.blocks - 1), ptx.lane().lt(self.blocks));
            free.wait(ptx.u32(0));
        }
        ptx.comment("Each parcel of sums goes to its owner.");
        // A parcel has B's and UP's vectors in turn.
        let halves: Vec<_> = sums.chunks(sums.len() / policy.types.sides(1) as usize).collect();
        let nth =
            |first: usize| halves.iter().flat_map(move |half| &half[first..first + VECTOR_SUMS]);
        let sums: Vec<_> =
            (0..halves[0].len()).step_by(VECTOR_SUMS).flat_map(nth).copied().collect();
        for (parcel, &(owner, slot)) in
            sums.chunks(sums.len() / destinations.len()).zip(destinations)
        {
            let vectors = (0..).map(|nth| nth * Inbox::LINE_BYTES).zip(parcel.chunks(VECTOR_SUMS));
            let keep = || {
                vectors
                    .clone()
                    .for_each(|(at, it)| slot.plus(at).store(it, VECTOR_BYTES, ptx.always()))
            };
            let send = || {
                vectors.clone().for_each(|(at, it)| self.barrier.store_in(owner, slot.plus(at), it))
            };
            ptx.either(owner.eq(self.rank), keep, send);
        }
    }

    /// Adds up and stores the parcels that it owns, in a thread whose first element is at `first` in D.
    pub fn finish(&self, first: &Site<'k>) {
        let (Block { ptx, policy, .. }, Inbox { parcels, vectors, .. }) = (self.block, self.inbox);
        let ty = Type::of(policy.types.accumulator);
        ptx.comment("Epilogue.");
        ptx.when(self.owned.lt(parcels), || {
            self.barrier.wait_for_cluster();
            ptx.count(self.owned, ptx.u32(parcels), self.blocks, |nth| {
                let (sums, first_slot) =
                    (ptx.zeros(ty, vectors * VECTOR_SUMS as u32), self.first + nth - self.rank);
                // The loads of several blocks' sums are in flight together.
                let at_once = Inbox::MOST_BLOCKS / vectors;
                ptx.count(ptx.u32(0), self.blocks, ptx.u32(at_once), |done| {
                    let slot = self.slot(first_slot + done);
                    let load = |line: u32| {
                        let exists = (self.blocks - done).gt(line / vectors);
                        slot.plus(line * Inbox::LINE_BYTES).load(ty, VECTOR_BYTES, exists)
                    };
                    let terms: Vec<_> = (0..at_once * vectors).flat_map(load).collect();
                    sums.iter().cycle().zip(terms).for_each(|(&sum, term)| sum.set(sum + term));
                });
                let first = first
                    .plus([ptx.u32(0), nth * (vectors * VECTOR_COLUMNS / policy.types.sides(1))]);
                Epilogue { first, c: policy.c }
                    .store(&paired(&policy.types, VECTOR_COLUMNS, runs(0, &sums)), policy.d);
            });
        });
    }

    /// The lane's first vector in a slot of the inbox.
    fn slot(&self, slot: Value<'k>) -> Address<'k> {
        let Block { ptx, policy, .. } = self.block;
        let own = slot * self.inbox.parcel_bytes() + ptx.lane() * VECTOR_BYTES;
        Address::shared(ptx.smem() + own)
            .plus(policy.smem.staging.map_or(0, |_| policy.smem.offset_staging()))
    }
}

fn inbox(policy: &Policy) -> Inbox {
    Inbox::new([policy.tile.m, policy.tile.n])
}

/// The inbox's barriers come after the ring's.
fn barrier<'k>(policy: &Policy, index: Value<'k>) -> Mbarrier<'k> {
    let after_ring = policy.smem.offset_barriers() + 2 * policy.smem.stages * BARRIER_BYTES;
    Mbarrier(Address::shared(index.ptx.smem() + index * BARRIER_BYTES).plus(after_ring))
}
