//! Hopper's asynchronous machinery: barriers in shared memory, TMA, clusters and `wgmma`.

use super::{Address, Ptx, Type, Value, vector};

/// A barrier in shared memory. A phase ends when its count of arrivals is reached and the bytes that
/// they announced have landed.
#[derive(Clone, Copy)]
pub struct Mbarrier<'k>(pub Address<'k>);

impl<'k> Mbarrier<'k> {
    fn ptx(self) -> &'k Ptx {
        self.0.base.ptx
    }

    pub fn init(self, arrivals: Value<'k>) {
        self.ptx().emit(format_args!("mbarrier.init.shared::cta.b64 {}, {arrivals}", self.0));
    }

    /// Waits for the end of the phase with this parity. On a new barrier, parity 1 has ended.
    pub fn wait(self, parity: Value<'k>) {
        self.wait_with("", parity);
    }

    /// Waits for the end of the first phase, and sees what other blocks have stored through the barrier.
    pub fn wait_for_cluster(self) {
        self.wait_with(".acquire.cluster", self.ptx().u32(0));
    }

    fn wait_with(self, order: &str, parity: Value<'k>) {
        let (ptx, done) = (self.ptx(), self.ptx().register(Type::Pred));
        ptx.repeat(|exit| {
            ptx.emit(format_args!(
                "mbarrier.try_wait.parity{order}.shared::cta.b64 {done}, {}, {parity}",
                self.0
            ));
            exit.leave_if(done);
        });
    }

    /// Arrives, and makes the phase wait for `bytes` from TMA as well.
    pub fn arrive_expecting(self, bytes: Value<'k>) {
        self.ptx()
            .emit(format_args!("mbarrier.arrive.expect_tx.shared::cta.b64 _, {}, {bytes}", self.0));
    }

    pub fn arrive(self, guard: Value<'k>) {
        self.ptx().emit_if(guard, format_args!("mbarrier.arrive.shared::cta.b64 _, {}", self.0));
    }

    /// Arrives once this thread's `cp.async` copies so far have landed.
    pub fn arrive_after_copies(self) {
        self.ptx().emit(format_args!("cp.async.mbarrier.arrive.noinc.shared::cta.b64 {}", self.0));
    }

    /// Arrives on this barrier of the block that has `rank` in the cluster.
    pub fn arrive_in(self, rank: Value<'k>, guard: Value<'k>) {
        let remote = in_block(self.0, rank);
        self.ptx().emit_if(guard, format_args!("mbarrier.arrive.shared::cluster.b64 _, {remote}"));
    }

    /// Stores four `words` in the block that has `rank`, and counts their bytes on this barrier there.
    pub fn store_in(self, rank: Value<'k>, to: Address<'k>, words: &[Value<'k>]) {
        let [to, barrier] = [to, self.0].map(|address| in_block(address, rank));
        let opcode = "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32";
        self.ptx().emit(format_args!("{opcode} {to}, {}, {barrier}", vector(words)));
    }
}

/// The same place in the shared memory of the block that has `rank` in the cluster.
fn in_block<'k>(address: Address<'k>, rank: Value<'k>) -> Address<'k> {
    let base = rank.ptx.compute(Type::U32, "mapa.shared::cluster.u32", &[address.base, rank]);
    Address { base, ..address }
}

impl Ptx {
    /// The address of the tensor map that is the kernel's parameter `name`.
    pub fn tensor_map(&self, name: &str) -> Value<'_> {
        self.compute(Type::U64, "cvta.param.u64", &[self.named(Type::U64, name)])
    }

    pub fn prefetch_tensor_map(&self, map: Value<'_>) {
        self.emit(format_args!("prefetch.tensormap [{map}]"));
    }

    /// How the L2 cache is to treat the lines of a load. It drops them before any other if they are `read_once`.
    pub fn eviction<'k>(&'k self, read_once: Value<'k>) -> Value<'k> {
        let [first, normal] = ["first", "normal"].map(|priority| {
            let policy = self.register(Type::U64);
            self.emit(format_args!("createpolicy.fractional.L2::evict_{priority}.b64 {policy}"));
            policy.get()
        });
        read_once.select(first, normal)
    }

    /// Starts loading the box at `corner`, whose innermost axis comes first. It lands at `to`, and
    /// counts on `barrier`, in each of the cluster's first `blocks` blocks, or in this block if there
    /// is just one.
    pub fn tma_load(
        &self,
        to: Address<'_>,
        map: Value<'_>,
        corner: &[Value<'_>],
        barrier: Mbarrier<'_>,
        blocks: u32,
        eviction: Value<'_>,
    ) {
        let rank = corner.len();
        let opcode = format!(
            "cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes"
        );
        let operands = format!("{to}, [{map}, {}], {}", vector(corner), barrier.0);
        match blocks {
            1 => self.emit(format_args!("{opcode}.L2::cache_hint {operands}, {eviction}")),
            _ => self.emit(format_args!(
                "{opcode}.multicast::cluster.L2::cache_hint {operands}, {}, {eviction}",
                (1 << blocks) - 1
            )),
        }
    }

    /// Starts bringing the box at `corner` into the L2 cache.
    pub fn tma_prefetch(&self, map: Value<'_>, corner: &[Value<'_>]) {
        let rank = corner.len();
        self.emit(format_args!(
            "cp.async.bulk.prefetch.tensor.{rank}d.L2.global [{map}, {}]",
            vector(corner)
        ));
    }

    /// Starts storing the box at `corner`.
    pub fn tma_store(
        &self,
        map: Value<'_>,
        corner: &[Value<'_>],
        from: Address<'_>,
        guard: Value<'_>,
    ) {
        let opcode =
            format!("cp.async.bulk.tensor.{}d.global.shared::cta.bulk_group", corner.len());
        self.emit_if(guard, format_args!("{opcode} [{map}, {}], {from}", vector(corner)));
    }

    /// Closes the group of this thread's TMA stores.
    pub fn commit_stores(&self) {
        self.emit("cp.async.bulk.commit_group");
    }

    /// Waits until at most `pending` of this thread's groups are still reading shared memory.
    pub fn wait_for_stores(&self, pending: u32) {
        self.emit(format_args!("cp.async.bulk.wait_group.read {pending}"));
    }

    /// Makes this thread's writes to shared memory visible to TMA.
    pub fn fence_for_tma(&self) {
        self.emit("fence.proxy.async.shared::cta");
    }

    /// Makes newly initialised barriers visible to the cluster, and waits for all of it.
    pub fn cluster_barrier(&self) {
        self.emit("fence.mbarrier_init.release.cluster");
        self.emit("barrier.cluster.arrive.relaxed.aligned");
        self.emit("barrier.cluster.wait.aligned");
    }

    /// Holds in one lane of the wave, always the same.
    pub fn elect(&self) -> Value<'_> {
        let elected = self.register(Type::Pred);
        self.emit(format_args!("elect.sync _|{elected}, 0xffffffff"));
        elected
    }

    /// Orders earlier uses of the accumulators before the `wgmma`s that follow.
    pub fn wgmma_fence(&self) {
        self.emit("wgmma.fence.sync.aligned");
    }

    pub fn wgmma_commit(&self) {
        self.emit("wgmma.commit_group.sync.aligned");
    }

    /// Waits until at most `pending` of this wave's groups of `wgmma`s are unfinished.
    pub fn wgmma_wait(&self, pending: u32) {
        self.emit(format_args!("wgmma.wait_group.sync.aligned {pending}"));
    }
}
