//! Hopper's kernels. One warpgroup is the producer: a single thread of it keeps a ring of
//! stages filled through TMA. The others are consumers, which multiply from the ring with `wgmma`.
//!
//! Under `cooperative`, each consumer takes half the rows of every tile. Under `pingpong` they take
//! whole tiles in turn, so that one stores while the other multiplies. A kernel for
//! quantised weights may have a second pair of consumers, which takes the second half of each k tile.
//! Those kernels are persistent. Under `cluster` a block has a part of one tile's k, and then ends.
//!
//! Beside UP, a stage has B's lines as its first half, and UP's as its second.

mod consumer;
mod fragments;
mod gather;
mod groups;
mod join;
mod producer;
mod ring;
mod scales;
mod store;
mod turns;
mod wgmma;

use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::specialised::Specialised;
use anygemm_core::internal::staged::StagedScales;

use self::join::Join;
pub(crate) use self::producer::{lines_per_block, packed_boxes, staged_part};
use self::ring::Ring;
use super::job::{Job, Work};
use super::site::Tiles;
use crate::ptx::{Ptx, Type, Value};

/// The parameters that hold tensor maps. The box of an *edge* map has only the rows that are left
/// over at the end of a k-major operand. A quantised A has its codes and its records in their place.
pub fn maps(policy: &Policy) -> &'static [&'static str] {
    const ALL: [&str; 7] =
        ["map_a", "map_a_edge", "map_b", "map_b_edge", "map_d", "map_up", "map_up_edge"];
    if policy.types.gate().is_some() { &ALL } else { &ALL[..5] }
}

/// The addresses of the [`maps`].
struct Maps<'k> {
    inputs: [[Value<'k>; 2]; 2],
    up: Option<[Value<'k>; 2]>,
    d: Value<'k>,
}

const WAVES_PER_GROUP: u32 = 4;
/// The rows of one `wgmma`, and so of a fragment of sums. Each wave of the warpgroup holds 16 of them.
const FRAGMENT_ROWS: u32 = 64;

pub fn kernel(ptx: &Ptx, policy: &Policy, own: Specialised) {
    let block = Block::new(ptx, policy, own);
    let wave = ptx.wave();

    ptx.comment("Set up, while the previous kernel ends.");
    ptx.when(wave.eq(0), || {
        ptx.when(ptx.elect(), || {
            if policy.joins() {
                Join::init(ptx, policy);
            }
            Ring::init(ptx, policy, own.pairs);
        })
    });
    ptx.when(wave.eq(1), || {
        ptx.when(ptx.elect(), || {
            maps(policy).iter().for_each(|name| ptx.prefetch_tensor_map(ptx.tensor_map(name)))
        })
    });
    if policy.cluster_size() > 1 || policy.joins() {
        ptx.cluster_barrier()
    } else {
        ptx.barrier()
    }
    if !policy.joins() {
        super::admit_next_kernel(ptx, policy);
    }

    let trade = |direction: &str, role: usize| {
        if let Some(registers) = own.registers(&policy.types, policy.blocks_per_unit) {
            ptx.emit(format_args!("setmaxnreg.{direction}.sync.aligned.u32 {}", registers[role]));
        }
    };
    let produce = || {
        ptx.comment("Producer.");
        trade("dec", 0);
        ptx.when(wave.eq(0), || ptx.when(ptx.elect(), || producer::run(&block)));
        if own.gathers {
            ptx.when(wave.gt(0), || gather::copy(&block, wave - 1));
        }
        if let Some(staged) = StagedScales::of(&policy.types, policy.tile) {
            ptx.when(wave.eq(1), || scales::copy(&block, staged));
        }
    };
    let consume = || {
        ptx.comment("Consumers.");
        trade("inc", 1);
        consumer::run(&block, wave - WAVES_PER_GROUP);
    };
    ptx.either(wave.lt(WAVES_PER_GROUP), produce, consume);
}

/// What the producer and the consumers of a block have in common.
struct Block<'p, 'k> {
    ptx: &'k Ptx,
    policy: &'p Policy,
    own: Specialised,
    job: Job<'k>,
    maps: Maps<'k>,
    /// The block's row and column in its cluster.
    in_cluster: [Value<'k>; 2],
    /// The index of the cluster's first unit of work, and the step to its next.
    first_unit: Value<'k>,
    clusters: Value<'k>,
}

impl<'p, 'k> Block<'p, 'k> {
    fn new(ptx: &'k Ptx, policy: &'p Policy, own: Specialised) -> Self {
        let map: Vec<_> = maps(policy).iter().map(|name| ptx.tensor_map(name)).collect();
        let both = |first: usize| [map[first], map[first + 1]];
        let rank = ptx.block() % policy.cluster_size();
        Self {
            ptx,
            policy,
            own,
            job: Job::load(ptx, policy.types),
            maps: Maps {
                inputs: [0, 2].map(both),
                d: map[4],
                up: policy.types.gate().map(|_| both(5)),
            },
            in_cluster: [rank % own.cluster[0], rank / own.cluster[0] % own.cluster[1]],
            first_unit: ptx.block() / policy.cluster_size(),
            clusters: ptx.named(Type::U32, "%nctaid.x") / policy.cluster_size(),
        }
    }

    /// The row and column at which the block's tile starts, in the cluster's.
    fn corner(&self) -> [Value<'k>; 2] {
        let tile = self.policy.output_tile();
        [self.in_cluster[0] * tile.m, self.in_cluster[1] * tile.n]
    }

    /// Runs `body` on each of the cluster's units of work, with its index and the way to its site.
    fn for_each_unit(&self, body: impl FnOnce(Value<'k>, Work<'k>, &Tiles<'k>)) {
        let tile = self.policy.cluster_tile();
        let (tiles, counter) =
            (Tiles::new(&self.job, [tile.m, tile.n]), self.ptx.variable(self.first_unit));
        self.ptx.repeat(|exit| {
            let index = counter.get();
            let work = self.job.work(self.policy, index);
            exit.leave_if(!tiles.seek(work.unit.tile));
            body(index, work.within(&tiles.job()), &tiles);
            if self.policy.joins() {
                return exit.leave_if(self.ptx.always());
            }
            counter.set(counter + self.clusters);
            exit.leave_if(counter.ge(self.job.partition.units));
        });
    }
}
