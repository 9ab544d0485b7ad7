//! The warpgroups that multiply.

use std::collections::HashMap;

use anygemm_core::Schedule;
use anygemm_core::internal::instruction::nvidia_accumulator_pair;
use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::smem::SmemTile;

use super::fragments::Weights;
use super::store::Store;
use super::{BAND_ROWS, Block, Ring, WAVES_PER_GROUP, WAVES_PER_PAIR};
use crate::kernels::epilogue::{Run, finish};
use crate::kernels::job::Work;
use crate::kernels::promotion::Promotion;
use crate::kernels::site::{Site, Tiles};
use crate::ptx::{Address, Type, Value, vector};

const WAVE_ROWS: u32 = BAND_ROWS / WAVES_PER_GROUP;

/// `wave` counts from the first consumer's first wave.
pub(super) fn run<'k>(block: &Block<'_, 'k>, wave: Value<'k>) {
    let (ptx, consumer) = (block.ptx, Consumer::new(block, wave));
    ptx.wait_for_previous_kernel();
    if block.policy.schedule == Schedule::Cooperative {
        block.for_each_unit(|index, work, tiles| consumer.compute(index, &work, tiles, || {}));
    } else {
        // Barriers 1 and 2 hand over the tensor cores. They also keep a consumer from waiting on a
        // stage that is still a lap or more away, which its parity couldn't tell.
        let group = wave / WAVES_PER_GROUP;
        let (mine, others) = (group + 1, ptx.u32(2) - group);
        let turn = ptx.variable(ptx.u32(0));
        block.for_each_unit(|index, work, tiles| {
            let take_turn = || {
                ptx.emit_if(index.ne(block.first_unit), format_args!("bar.sync {mine}, 256"));
                let more = (index + block.clusters).lt(block.job.partition.units);
                consumer.compute(index, &work, tiles, || {
                    ptx.emit_if(more, format_args!("bar.arrive {others}, 256"))
                });
            };
            ptx.either(turn.eq(group), take_turn, || consumer.ring.skip(work.unit.k_tiles));
            turn.set(turn ^ 1);
        });
    }
    consumer.store.drain();
}

struct Consumer<'b, 'k> {
    block: &'b Block<'b, 'k>,
    /// The wave's pair of consumers, and its index in that pair.
    pair: Value<'k>,
    wave: Value<'k>,
    ring: Ring<'k>,
    store: Store<'b, 'k>,
    /// This warpgroup's rows of A, and B, in the first stage.
    a: Left<'k>,
    b: Descriptor<'k>,
    /// The accumulators of each band.
    sums: Vec<Vec<Value<'k>>>,
    /// The row and column of the thread's first accumulator, in the cluster's tile.
    in_tile: [Value<'k>; 2],
}

/// Where `wgmma` finds its A.
enum Left<'k> {
    Shared(Descriptor<'k>),
    /// In registers, once it is decoded.
    Quantised(Weights<'k>),
}

impl<'b, 'k> Consumer<'b, 'k> {
    fn new(block: &'b Block<'b, 'k>, wave: Value<'k>) -> Self {
        let (ptx, policy) = (block.ptx, block.policy);
        let (pair, wave) = (wave / WAVES_PER_PAIR % policy.consumer_pairs(), wave % WAVES_PER_PAIR);
        let first_row = wave / WAVES_PER_GROUP * policy.wave_tile.m % policy.tile.m;
        let wave_row = first_row + wave % WAVES_PER_GROUP * WAVE_ROWS;
        let a = match policy.types.packings()[0] {
            Some(packing) => Left::Quantised(Weights::new(packing, policy.tile.m, wave_row, pair)),
            None => {
                let offset = policy.smem.a.offset(first_row, ptx.u32(0)) * policy.types.a.size();
                Left::Shared(Descriptor::new(policy.smem.a, ptx.smem() + offset))
            }
        };
        let b = ptx.smem()
            + policy.smem.offset_b()
            + pair * (policy.smem.size_b() / policy.consumer_pairs());
        let per_band = || ptx.registers(Type::of(policy.types.accumulator), policy.tile.n / 2);
        let (corner, own) = (block.corner(), nvidia_accumulator_pair(ptx.lane()));
        Self {
            block,
            pair,
            wave,
            ring: Ring::new(ptx, policy),
            store: Store::new(block, wave),
            a,
            b: Descriptor::new(policy.smem.b, b),
            sums: (0..policy.wave_tile.m / BAND_ROWS).map(|_| per_band()).collect(),
            in_tile: [corner[0] + wave_row + own[0], corner[1] + own[1]],
        }
    }

    /// Does the unit of work at `index`. `hand_over` runs once its last product is under way.
    fn compute(&self, index: Value<'k>, work: &Work<'k>, tiles: &Tiles<'k>, hand_over: impl Fn()) {
        let (ptx, job, k_tiles) = (self.block.ptx, &self.block.job, work.unit.k_tiles);
        let clear = || self.sums.iter().flatten().for_each(|sum| sum.set(0));
        // The last products also hide the divisions that find the tile.
        let site = Site::variable(job);
        let hand_over = || {
            hand_over();
            site.set(&tiles.site(work.unit.tile));
        };
        ptx.comment("Mainloop.");
        if self.block.policy.promotes {
            clear();
            ptx.when(k_tiles.gt(0), || self.promoting_mainloop(work, tiles));
            hand_over();
        } else {
            ptx.either(
                k_tiles.gt(0),
                || self.mainloop(k_tiles, hand_over),
                || {
                    clear();
                    hand_over();
                },
            );
        }
        // Under stream-K a unit may have no k, and then no tile either.
        ptx.when(self.join_pairs() & !(work.is_partial & k_tiles.eq(0)), || {
            let sums = self.runs();
            let next_is_whole = (index + self.block.clusters).lt(job.partition.whole);
            let store = |first| {
                self.store.tile(&first, &sums, next_is_whole.select(job.partition.k_tiles, 0))
            };
            finish(work, &site, self.in_tile, &sums, store);
        });
    }

    /// Adds the sums of a second pair of consumers to the first's. It holds in the waves that then
    /// have the whole sums.
    fn join_pairs(&self) -> Value<'k> {
        let Block { ptx, policy, .. } = self.block;
        if policy.consumer_pairs() == 1 {
            return ptx.always();
        }
        let (is_first, [_, handed]) = (self.pair.eq(0), policy.staging_use());
        // A wave meets its twin before and after reading, at a barrier of their own.
        let meet = || ptx.emit(format_args!("bar.sync {}, 64", self.wave + 1));
        let start = Address::shared(ptx.smem() + (self.wave * 32 + ptx.lane()) * 16).plus(handed);
        let quads = (0..)
            .map(|index| start.plus(index * WAVES_PER_PAIR * 32 * 16))
            .zip(self.sums[0].chunks(4));
        quads.clone().for_each(|(address, sums)| address.store(sums, 16, !is_first));
        meet();
        for (address, sums) in quads {
            let terms = address.load(Type::F32, 16, ptx.always());
            sums.iter().zip(terms).for_each(|(&sum, term)| sum.set(sum + term));
        }
        meet();
        is_first
    }

    fn runs(&self) -> Vec<Run<'k>> {
        (0..).zip(&self.sums).flat_map(|(band, sums)| runs(band, sums)).collect()
    }

    /// One k tile's products are always in flight, so a stage is released an iteration late.
    fn mainloop(&self, k_tiles: Value<'k>, hand_over: impl Fn()) {
        let (ptx, ring) = (self.block.ptx, &self.ring);
        // The first product overwrites the sums. Copying from registers that were never written tells
        // ptxas so, at no cost, and frees each of them for the epilogue once it has been read.
        self.sums.iter().flatten().for_each(|sum| sum.set(ptx.register(sum.ty)));
        let previous = ptx.variable(ring.stage);
        ptx.count(ptx.u32(0), k_tiles, ptx.u32(1), |k_tile| {
            let started = k_tile.gt(0);
            ring.wait_until_full();
            self.multiply((0..).zip(self.sums.iter().map(Vec::as_slice)).collect(), started);
            ptx.wgmma_wait(1);
            ring.release(previous, started);
            previous.set(ring.stage);
            ring.advance();
            self.store.trickle(k_tile);
        });
        hand_over();
        ptx.wgmma_wait(0);
        ring.release(previous, ptx.always());
    }

    /// Sums each k tile from zero on the tensor cores, and adds it up in true f32. While one consumer
    /// adds, the other has the tensor cores.
    fn promoting_mainloop(&self, work: &Work<'k>, tiles: &Tiles<'k>) {
        let (ptx, ring, depth) = (self.block.ptx, &self.ring, self.block.policy.tile.k);
        let first = tiles.site(work.unit.tile).plus(self.in_tile);
        let promotion = Promotion::new(&first, &self.runs(), work.unit.first_k_tile * depth, depth);
        let terms = ptx.registers(Type::F32, self.sums[0].len() as u32);
        ptx.count(ptx.u32(0), work.unit.k_tiles, ptx.u32(1), |_| {
            let scales = promotion.take_scales();
            ring.wait_until_full();
            for (band, sums) in (0..).zip(&self.sums) {
                self.multiply(vec![(band, &terms)], !ptx.always());
                ptx.wgmma_wait(0);
                if band as usize + 1 == self.sums.len() {
                    ring.release(ring.stage, ptx.always());
                }
                promotion.add(&runs(band, sums), &runs(band, &terms), &scales);
            }
            ring.advance();
        });
    }

    /// Starts the products of the current stage for these bands, each into its registers. Unless
    /// `keep` holds, they replace what the registers held.
    fn multiply(&self, bands: Vec<(u32, &[Value<'k>])>, keep: Value<'k>) {
        let (ptx, policy, stage) = (self.block.ptx, self.block.policy, self.ring.stage);
        let (opcode, flags, b) =
            (policy.instruction.mnemonic(), flags(policy), self.b.in_stage(stage));
        let slices: Vec<_> = (0..policy.slices() / policy.consumer_pairs())
            .map(|slice| slice * policy.wave_tile.k)
            .collect();
        // `a` gives the operand for a band and a k.
        let start = |slices: &[u32], a: &dyn Fn(u32, u32) -> String| {
            ptx.wgmma_fence();
            for &k in slices {
                let keep = if k == 0 { keep } else { ptx.always() };
                for &(band, sums) in &bands {
                    let (a, b) = (a(band, k), b.at(0, k));
                    ptx.emit(format_args!("{opcode} {}, {a}, {b}, {keep}{flags}", vector(sums)));
                }
            }
            ptx.wgmma_commit();
        };
        match self.a {
            Left::Shared(a) => {
                let a = a.in_stage(stage);
                start(&slices, &|band, k| a.at(band * BAND_ROWS, k).to_string());
            }
            Left::Quantised(weights) => {
                // One half is decoded while the other is multiplied from its registers.
                let chunk = weights.read(stage * policy.smem.size_a());
                for half in slices.chunks(slices.len() / 2) {
                    if half[0] > 0 {
                        ptx.wgmma_wait(1);
                    }
                    let decode = |&k: &u32| (k, vector(&chunk.fragment(k, policy.types.a)));
                    let fragments: HashMap<_, _> = half.iter().map(decode).collect();
                    start(half, &|_, k| fragments[&k].clone());
                }
            }
        }
    }
}

/// The last operands of `wgmma`. Integers have none that negate A and B, and only 16-bit types in
/// shared memory have those that transpose.
fn flags(policy: &Policy) -> String {
    let [a, b] = [policy.smem.a, policy.smem.b].map(|tile| u8::from(!tile.k_major));
    match (policy.types.a.is_integer(), policy.types.a.size(), policy.types.weights) {
        (true, ..) => String::new(),
        (false, 2, None) => format!(", 1, 1, {a}, {b}"),
        (false, 2, Some(_)) => format!(", 1, 1, {b}"),
        (false, ..) => ", 1, 1".into(),
    }
}

/// A band's accumulators as pairs: two blocks of 8×8 down, then across.
fn runs<'k>(band: u32, sums: &[Value<'k>]) -> Vec<Run<'k>> {
    let run = |(block, pair): (u32, &[Value<'k>])| Run {
        at: [band * BAND_ROWS + block % 2 * 8, block / 2 * 8],
        values: pair.to_vec(),
    };
    (0..).zip(sums.chunks(2)).map(run).collect()
}

/// How `wgmma` finds a tile in shared memory: the PTX ISA's "matrix descriptor". Its addresses and
/// offsets count units of 16 bytes.
#[derive(Clone, Copy)]
struct Descriptor<'k> {
    tile: SmemTile,
    /// The low word: the address, and the offset from slab to slab.
    low: Value<'k>,
}

impl<'k> Descriptor<'k> {
    fn new(tile: SmemTile, address: Value<'k>) -> Self {
        // In a cluster, the upper bits of an address name the block.
        Self { tile, low: ((address & 0x3ffff) >> 4) | ((tile.slab_bytes() >> 4) << 16) }
    }

    fn in_stage(self, stage: Value<'k>) -> Self {
        Self { low: self.low + stage * (self.tile.size() >> 4), ..self }
    }

    /// The descriptor of the part that starts at `row` and `k`.
    fn at(self, row: u32, k: u32) -> Value<'k> {
        let (ptx, pitch) = (self.low.ptx, self.tile.pitch_bytes());
        let low = self.low + ((self.tile.offset(row, k) * self.tile.dtype.size()) >> 4);
        // The high word: the offset from one group of eight lines to the next, and the swizzle,
        // which is 1, 2 or 3 for 128, 64 or 32 bytes.
        let high = ((8 * pitch) >> 4) | ((8 - pitch.ilog2()) << 30);
        let descriptor = ptx.register(Type::U64);
        ptx.emit(format_args!("mov.b64 {descriptor}, {}", vector(&[low, ptx.u32(high)])));
        descriptor
    }
}
