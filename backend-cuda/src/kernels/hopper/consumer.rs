//! The warpgroups that multiply.

use anygemm_core::Schedule;
use anygemm_core::internal::instruction::nvidia_accumulator_pair;
use anygemm_core::internal::specialised::{PAIR_WAVES, Specialised};

use super::fragments::{Kept, Weights};
use super::join::Join;
use super::store::Store;
use super::turns::Turns;
use super::wgmma::{self, Descriptor, Wgmma};
use super::{Block, FRAGMENT_ROWS, Ring, WAVES_PER_GROUP, groups, scales};
use crate::kernels::epilogue::{Epilogue, Run, finish, paired};
use crate::kernels::job::Work;
use crate::kernels::promotion::promote;
use crate::kernels::site::{Site, Tiles};
use crate::kernels::weights::inverse;
use crate::ptx::{Address, Type, Value};

const WAVE_ROWS: u32 = FRAGMENT_ROWS / WAVES_PER_GROUP;

/// `wave` counts from the first consumer's first wave.
pub(super) fn run<'k>(block: &Block<'_, 'k>, wave: Value<'k>) {
    let consumer = Consumer::new(block, wave);
    consumer.turns.iter().for_each(Turns::begin);
    if block.policy.joins() {
        run_once(&consumer)
    } else {
        run_persistently(&consumer)
    }
    consumer.turns.iter().for_each(Turns::end);
}

/// All that needs no input comes before the wait, since nothing later hides it.
fn run_once(consumer: &Consumer<'_, '_>) {
    let block = consumer.block;
    block.for_each_unit(|_, work, tiles| {
        let first = tiles.site(work.unit.tile).plus(consumer.in_tile);
        let join = Join::new(block, consumer.wave);
        let destinations = join.destinations();
        block.ptx.wait_for_previous_kernel();
        // Any sooner, and the blocks of many kernels would wait on the card together. One kernel's would
        // then get the places that another's leave, two to a multiprocessor.
        block.ptx.admit_next_kernel();
        consumer.sum(&work, tiles, |_| {}, || {});
        join.send(&consumer.sums[0], &destinations);
        join.finish(&first);
    });
}

fn run_persistently(consumer: &Consumer<'_, '_>) {
    let Consumer { block: block @ Block { ptx, .. }, wave, .. } = *consumer;
    let store = &Store::new(block, wave);
    ptx.wait_for_previous_kernel();
    if block.policy.schedule == Schedule::Cooperative {
        block.for_each_unit(|index, work, tiles| {
            consumer.compute(store, index, &work, tiles, || {})
        });
    } else {
        // Turns also keep a consumer from waiting on a stage that is still a lap or more away, which
        // its parity couldn't tell.
        let (group, turns) = (wave / WAVES_PER_GROUP, Turns::new(wave));
        let turn = ptx.variable(ptx.u32(0));
        block.for_each_unit(|index, work, tiles| {
            let take_turn = || {
                turns.take(index.ne(block.first_unit));
                let more = (index + block.clusters).lt(block.job.partition.units);
                consumer.compute(store, index, &work, tiles, || turns.pass(more));
            };
            ptx.either(turn.eq(group), take_turn, || consumer.ring.skip(work.unit.k_tiles));
            turn.set(turn ^ 1);
        });
    }
    store.drain();
}

pub(super) struct Consumer<'b, 'k> {
    pub block: &'b Block<'b, 'k>,
    /// The wave's pair of consumers, and its index in that pair.
    pub pair: Value<'k>,
    wave: Value<'k>,
    pub ring: Ring<'k>,
    turns: Option<Turns<'k>>,
    /// This warpgroup's rows of A, and B, in the first stage.
    pub a: Left<'k>,
    b: Descriptor<'k>,
    /// The accumulators of each fragment.
    pub sums: Vec<Vec<Value<'k>>>,
    /// The row and column of the thread's first accumulator, in the cluster's tile.
    in_tile: [Value<'k>; 2],
}

/// Where `wgmma` finds its A.
#[derive(Clone, Copy)]
pub(super) enum Left<'k> {
    Shared(Descriptor<'k>),
    /// In registers, once it is decoded.
    Quantised(Weights<'k>),
    Sparse(Kept<'k>),
}

impl<'b, 'k> Consumer<'b, 'k> {
    fn new(block: &'b Block<'b, 'k>, wave: Value<'k>) -> Self {
        let (ptx, policy) = (block.ptx, block.policy);
        let (pair, wave) = (wave / PAIR_WAVES % block.own.pairs, wave % PAIR_WAVES);
        // Beside UP these count B's rows alone. Dense weights have a fragment for each side, and quantised ones half.
        let (sides, rows) = (policy.types.sides(0), policy.output_tile().m);
        let first_row = wave / WAVES_PER_GROUP * (policy.wave_tile.m / sides) % rows;
        let per_wave = if policy.types.weights.is_some() { WAVE_ROWS / sides } else { WAVE_ROWS };
        let wave_row = first_row + wave % WAVES_PER_GROUP * per_wave;
        let a = match policy.types.packings()[0] {
            Some(packing) if policy.instruction.sparse => {
                Left::Sparse(Kept::new(packing, first_row, wave_row))
            }
            Some(packing) => Left::Quantised(Weights::new(packing, [rows, sides], wave_row, pair)),
            None => {
                let offset = policy.smem.a.offset(first_row, ptx.u32(0)) * policy.types.a.size();
                Left::Shared(Descriptor::new(policy.smem.a, ptx.smem() + offset))
            }
        };
        let b =
            ptx.smem() + policy.smem.offset_b() + pair * (policy.smem.size_b() / block.own.pairs);
        let per_fragment = || ptx.registers(Type::of(policy.types.accumulator), policy.tile.n / 2);
        let (corner, own) = (block.corner(), nvidia_accumulator_pair(ptx.lane()));
        Self {
            block,
            pair,
            wave,
            ring: Ring::new(ptx, policy),
            turns: block.own.takes_turns.then(|| Turns::new(wave)),
            a,
            b: Descriptor::new(policy.smem.b, b),
            sums: (0..policy.wave_tile.m / FRAGMENT_ROWS).map(|_| per_fragment()).collect(),
            in_tile: [corner[0] + wave_row + own[0], corner[1] + own[1]],
        }
    }

    /// Does the unit of work at `index`. `hand_over` runs once its last product is under way.
    fn compute(
        &self,
        store: &Store<'_, 'k>,
        index: Value<'k>,
        work: &Work<'k>,
        tiles: &Tiles<'k>,
        hand_over: impl Fn(),
    ) {
        let (ptx, job, k_tiles) = (self.block.ptx, &self.block.job, work.unit.k_tiles);
        // The last products also hide the divisions that find the tile.
        let site = Site::variable(job);
        let hand_over = || {
            hand_over();
            site.set(&tiles.site(work.unit.tile));
        };
        self.sum(work, tiles, |k_tile| store.trickle(k_tile), hand_over);
        // Under stream-K a unit may have no k, and then no tile either.
        ptx.when(self.join_pairs() & !(work.is_partial & k_tiles.eq(0)), || {
            let (policy, is_halved) = (self.block.policy, job.types.gates_weights());
            let granule = match policy.types.transposed {
                true if is_halved => WAVE_ROWS / 2,
                true => FRAGMENT_ROWS,
                false => policy.output_tile().n,
            };
            let sums = paired(&policy.types, granule, self.runs());
            let next_is_whole = (index + self.block.clusters).lt(job.partition.whole);
            let store = |first| match is_halved {
                true => Epilogue { first, c: policy.c }.store(&sums, policy.d),
                false => store.tile(&first, &sums, next_is_whole.select(job.partition.k_tiles, 0)),
            };
            finish(work, &site, self.in_tile, &sums, store);
        });
    }

    /// Sums the unit's k tiles. `after` runs after each, and `at_last` once the last is under way.
    fn sum(
        &self,
        work: &Work<'k>,
        tiles: &Tiles<'k>,
        after: impl Fn(Value<'k>),
        at_last: impl Fn(),
    ) {
        let (ptx, has_k) = (self.block.ptx, work.unit.k_tiles.gt(0));
        let clear = || self.sums.iter().flatten().for_each(|sum| sum.set(0));
        ptx.comment("Mainloop.");
        if self.block.own.promotes {
            clear();
            ptx.when(has_k, || self.promoting_mainloop(work));
            at_last();
        } else {
            let without_k = || {
                clear();
                at_last();
            };
            ptx.either(has_k, || self.mainloop(work, tiles, after, &at_last), without_k);
        }
    }

    /// Adds the sums of a second pair of consumers to the first's. It holds in the waves that then
    /// have the whole sums.
    fn join_pairs(&self) -> Value<'k> {
        let Block { ptx, policy, own, .. } = self.block;
        if own.pairs == 1 {
            return ptx.always();
        }
        let is_first = self.pair.eq(0);
        // A wave meets its twin before and after reading, at a barrier of their own.
        let meet = || ptx.emit(format_args!("bar.sync {}, 64", self.wave + 1));
        let address = |nth| {
            let (smem, (lane, rest)) =
                (ptx.smem(), Specialised::handed_at(&policy.smem, self.wave, ptx.lane(), nth));
            Address::shared(smem + lane).plus(rest)
        };
        let quads = (0..).map(address).zip(self.sums[0].chunks(4));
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
        (0..).zip(&self.sums).flat_map(|(fragment, sums)| runs(fragment, sums)).collect()
    }

    /// One k tile's products are always in flight, so a stage is released an iteration late.
    fn mainloop(
        &self,
        work: &Work<'k>,
        tiles: &Tiles<'k>,
        after: impl Fn(Value<'k>),
        at_last: impl Fn(),
    ) {
        let (ptx, ring, mut a) = (self.block.ptx, &self.ring, self.a);
        if let (Left::Quantised(weights), Some(_)) = (&mut a, self.block.policy.types.fit()) {
            let first = tiles.site(work.unit.tile).plus(self.in_tile);
            let up = Site { job: first.job.of_side(ptx.u32(1)), ..first };
            let second =
                if first.job.types.gate().is_some() { inverse(&up, 0) } else { inverse(&first, 8) };
            weights.inverses = [inverse(&first, 0), second];
        }
        // The first product overwrites the sums. Copying from registers that were never written tells
        // ptxas so, at no cost, and frees each of them for the epilogue once it has been read.
        self.sums.iter().flatten().for_each(|sum| sum.set(ptx.register(sum.ty)));
        let previous = ptx.variable(ring.stage);
        ptx.count(ptx.u32(0), work.unit.k_tiles, ptx.u32(1), |k_tile| {
            let started = k_tile.gt(0);
            ring.wait_until_full();
            let fragments = (0..).zip(self.sums.iter().map(Vec::as_slice)).collect();
            self.multiply(a, fragments, work.unit.first_k_tile + k_tile, started);
            ptx.wgmma_wait(1);
            ring.release(previous, started);
            previous.set(ring.stage);
            ring.advance();
            after(k_tile);
        });
        at_last();
        ptx.wgmma_wait(0);
        ring.release(previous, ptx.always());
    }

    /// Sums each k tile from zero on the tensor cores, and adds it up in true f32. While one consumer
    /// adds, the other has the tensor cores.
    fn promoting_mainloop(&self, work: &Work<'k>) {
        let (block @ Block { ptx, policy, .. }, ring) = (self.block, &self.ring);
        let first = [0, 1].map(|axis| self.in_tile[axis] - block.corner()[axis]);
        let terms = ptx.registers(Type::F32, self.sums[0].len() as u32);
        ptx.count(ptx.u32(0), work.unit.k_tiles, ptx.u32(1), |k_tile| {
            ring.wait_until_full();
            let factors = scales::read(block, ring.stage, first, &self.runs());
            if policy.types.quantised.is_some() {
                groups::sum_bytes(self, first);
            } else if let Left::Quantised(weights) = self.a {
                groups::sum_codes(self, weights);
            } else {
                for (fragment, sums) in (0..).zip(&self.sums) {
                    let k_tile = work.unit.first_k_tile + k_tile;
                    self.multiply(self.a, vec![(fragment, &terms)], k_tile, !ptx.always());
                    self.wait(fragment as usize + 1 == self.sums.len());
                    promote(&runs(fragment, sums), &runs(fragment, &terms), factors.as_ref());
                }
            }
            ring.advance();
        });
    }

    /// Waits for all products, and releases the current stage if they were its `last`.
    pub fn wait(&self, last: bool) {
        self.block.ptx.wgmma_wait(0);
        if last {
            self.ring.release(self.ring.stage, self.block.ptx.always());
        }
    }

    /// Starts the products of the current stage, which has `k_tile`, for these fragments, each into its
    /// registers. Unless `keep` holds, they replace what the registers held.
    fn multiply(
        &self,
        a: Left<'k>,
        fragments: Vec<(u32, &[Value<'k>])>,
        k_tile: Value<'k>,
        keep: Value<'k>,
    ) {
        let (ptx, policy, stage) = (self.block.ptx, self.block.policy, self.ring.stage);
        let offset = stage * policy.smem.size_a();
        // A's operand and its metadata, by row and k.
        let a: Box<dyn Fn(u32, u32) -> (String, Option<Value<'k>>)> = match a {
            Left::Shared(a) => {
                let a = a.in_stage(stage);
                Box::new(move |row, k| (a.at(row, k).to_string(), None))
            }
            Left::Quantised(weights) => {
                let (chunk, dtype) = (weights.read(offset), policy.types.a);
                Box::new(move |_, k| {
                    (chunk.fragment(k, |group, codes| group.pair(codes, dtype)), None)
                })
            }
            Left::Sparse(kept) => Box::new(move |row, k| {
                let [descriptor, metadata] =
                    kept.operands(offset, k_tile * policy.tile.k, [row, k]);
                (descriptor.to_string(), Some(metadata))
            }),
        };
        let apart = if policy.types.sides(0) > 1 { policy.output_tile().m } else { FRAGMENT_ROWS };
        let product = |(k, &(fragment, sums)): (u32, &(u32, &[Value<'k>]))| {
            let ((a, metadata), keep) =
                (a(fragment * apart, k), if k == 0 { keep } else { ptx.always() });
            Wgmma { sums: sums.to_vec(), a, metadata, k, keep }
        };
        // A register that a product reads is busy until that is done. So such operands come in two
        // halves, and one is made while the other is multiplied.
        let parts = if policy.types.weights.is_some() { 2 } else { 1 };
        for part in 0..parts {
            if part > 0 {
                ptx.wgmma_wait(1);
            }
            let depth = policy.tile.k / self.block.own.pairs / parts;
            let slices = (part * depth..).take(depth as usize).step_by(policy.wave_tile.k as usize);
            let each = slices.flat_map(|k| fragments.iter().map(move |fragment| (k, fragment)));
            self.start(&each.map(product).collect::<Vec<_>>());
        }
    }

    pub fn start(&self, products: &[Wgmma<'k>]) {
        self.turns.iter().for_each(|it| it.take(self.block.ptx.always()));
        wgmma::start(self.block.policy, self.b.in_stage(self.ring.stage), products);
        self.turns.iter().for_each(|it| it.pass(self.block.ptx.always()));
    }
}

/// A fragment's accumulators as pairs: two blocks of 8×8 down, then across.
pub(super) fn runs<'k>(fragment: u32, sums: &[Value<'k>]) -> Vec<Run<'k>> {
    let run = |(block, pair): (u32, &[Value<'k>])| Run {
        at: [fragment * FRAGMENT_ROWS + block % 2 * 8, block / 2 * 8],
        values: pair.to_vec(),
    };
    (0..).zip(sums.chunks(2)).map(run).collect()
}
