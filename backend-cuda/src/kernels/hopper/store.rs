//! The way of a wave's sums to D: registers, a staging buffer, then TMA.
//!
//! A wave's part of a tile is a few of TMA's boxes, each the size of a buffer. The wave has two buffers of
//! its own and issues its own stores, so no wave waits for another. Where D's lines aren't aligned
//! vectors, end with a group or are scattered, the wave copies from the buffer by itself, along D's lines.
//!
//! All blocks finish their tiles together, and the L2 cache takes microseconds to absorb that burst.
//! So as many boxes as fit wait in registers, already rounded, and leave during the next mainloop.

use std::collections::HashMap;

use anygemm_core::internal::batch::Batching;
use anygemm_core::internal::epilogue::Gating;
use anygemm_core::internal::index::{Axis, Int};
use anygemm_core::internal::instruction::nvidia_accumulator_pair;
use anygemm_core::internal::operands::Slot;
use anygemm_core::internal::policy::Access;
use anygemm_core::internal::smem::{SmemTile, VECTOR_BYTES};
use anygemm_core::internal::specialised::BUFFERS_PER_WAVE;

use super::{Block, FRAGMENT_ROWS};
use crate::kernels::epilogue::{Epilogue, Run};
use crate::kernels::job::Record;
use crate::kernels::shared::Cursor;
use crate::kernels::site::Site;
use crate::ptx::{Address, Type, Value};

/// Elements that a lane has in flight when it copies by itself.
const ELEMENTS_PER_BATCH: u32 = 4;
/// With so many sums, a thread has few registers left for the epilogue.
const MANY_SUMS: usize = 160;
/// The runs that a thread has in 32 columns of two fragments.
const RUNS_PER_BRANCH: usize = 16;
/// A held box leaves after every so many k tiles.
const K_TILES_PER_BOX: u32 = 2;

pub struct Store<'b, 'k> {
    block: &'b Block<'b, 'k>,
    /// One buffer: the wave's rows, by some of the tile's columns.
    staging: SmemTile,
    /// The address of the wave's first buffer.
    buffers: Value<'k>,
    /// Holds in the lane that talks to TMA.
    leader: Value<'k>,
    /// The boxes in one fragment of a tile, and in all.
    per_fragment: u32,
    boxes: u32,
    /// Variables: the words of the last boxes, where the wave's part of their tile starts in D, and
    /// the box to leave next.
    held: Vec<Vec<Value<'k>>>,
    corner: Site<'k>,
    next: Value<'k>,
}

impl<'b, 'k> Store<'b, 'k> {
    pub(super) fn new(block: &'b Block<'b, 'k>, wave: Value<'k>) -> Self {
        let Block { ptx, policy, .. } = *block;
        let staging = policy.smem.staging.expect("Hopper's policies have staging").tile;
        let per_fragment = policy.output_tile().n / staging.depth;
        let boxes = per_fragment * policy.wave_tile.m / policy.types.sides(0) / FRAGMENT_ROWS;
        let words = staging.rows * staging.depth / 64 * (2 * staging.dtype.size()).div_ceil(4);
        let held = (block.own.held_registers / words).min(boxes);
        Self {
            block,
            staging,
            buffers: ptx.smem()
                + wave * (BUFFERS_PER_WAVE * staging.size())
                + policy.smem.offset_staging(),
            leader: ptx.elect(),
            per_fragment,
            boxes,
            held: (0..held).map(|_| ptx.registers(Type::U32, words)).collect(),
            corner: Site::variable(&block.job),
            next: ptx.variable(ptx.u32(boxes)),
        }
    }

    fn first_held(&self) -> u32 {
        self.boxes - self.held.len() as u32
    }

    /// Stores `sums`, for a thread whose first element is at `first` in D. `next_k_tiles` is how long
    /// the wave's next mainloop is sure to be.
    pub fn tile(&self, first: &Site<'k>, sums: &[Run<'k>], next_k_tiles: Value<'k>) {
        let Block { ptx, policy, .. } = self.block;
        let epilogue = Epilogue { first: *first, c: policy.c };
        // The wave's first element is that of its first lane.
        self.corner
            .set(&Site { origin: first.origin.map(|index| ptx.first_lane(index)), ..*first });
        let mut boxes = self.finish(&epilogue, sums);
        for (held, words) in self.held.iter().zip(&mut boxes[self.first_held() as usize..]) {
            held.iter()
                .zip(&*words)
                .for_each(|(register, word)| register.set(word.cast(Type::U32)));
            words.clone_from(held);
        }
        // The previous tile may have ended in either buffer.
        ptx.wait_for_stores(0);
        let too_short = next_k_tiles.lt(K_TILES_PER_BOX * self.held.len() as u32);
        self.next.set(0);
        self.send_until(too_short.select(ptx.u32(self.boxes), self.first_held()), &boxes);
    }

    /// The words of each box: its `sums` after the epilogue, rounded.
    fn finish(&self, epilogue: &Epilogue<'k>, sums: &[Run<'k>]) -> Vec<Vec<Value<'k>>> {
        let Block { ptx, policy, .. } = self.block;
        let columns = policy.types.lines.iter().filter(|(_, line)| line.1 == Axis::N).count();
        let (count, is_one_fragment) = (
            sums.iter().map(|run| run.values.len()).sum::<usize>(),
            self.boxes == self.per_fragment,
        );
        // The loads of C overlap within a batch, as far as the sums leave registers for them.
        let runs_per_batch = if count > MANY_SUMS { 4 } else { 16 };
        let batch = |runs: &[Run<'k>]| {
            // Or else ptxas loads both the scales and the bias of all batches at once, and spills.
            if columns > 1 && is_one_fragment {
                ptx.wave_barrier();
            }
            let round = |run: Run<'k>| Value::narrow(&run.values, self.staging.dtype);
            epilogue.apply(runs).into_iter().map(round).collect::<Vec<_>>()
        };
        let rounded =
            |runs: &[Run<'k>]| runs.chunks(runs_per_batch).flat_map(batch).collect::<Vec<_>>();
        let is_fused = policy.types.terms().next().is_some() || policy.types.activation.is_some();
        let per_box = sums.len() / self.boxes as usize;
        // UP's product takes as many registers as the sums do, if it is all loaded at once.
        let is_crowded = match policy.types.gating {
            Some(Gating::Twice) => 2 * count > MANY_SUMS,
            _ => count >= MANY_SUMS && !is_one_fragment && is_fused,
        };
        let words = match is_crowded {
            true => self.by_columns(sums, rounded),
            false => sums.chunks(per_box).flat_map(rounded).collect(),
        };
        words.chunks(per_box).map(<[_]>::concat).collect()
    }

    /// The words of each run of `sums`, `rounded` a few columns of both fragments at a time. What is loaded
    /// for a column then needn't wait in a register from one fragment to the next.
    fn by_columns(
        &self,
        sums: &[Run<'k>],
        rounded: impl Fn(&[Run<'k>]) -> Vec<Vec<Value<'k>>>,
    ) -> Vec<Vec<Value<'k>>> {
        let (ptx, mut words) = (self.block.ptx, HashMap::new());
        let inside = self.corner.job.extents()[1].beyond(self.corner.origin[1]);
        let mut runs = sums.to_vec();
        runs.sort_by_key(|run| run.at[1]);
        for runs in runs.chunks(RUNS_PER_BRANCH) {
            // Copying from a register that was never written tells ptxas that a word isn't live yet.
            let unset = |_| ptx.variable(ptx.register(Type::U32));
            let per_run = (2 * self.staging.dtype.size()).div_ceil(4);
            words.extend(runs.iter().map(|run| (run.at, Vec::from_iter((0..per_run).map(unset)))));
            // Only a branch keeps ptxas from putting off the arithmetic until all loads are in.
            ptx.when(inside.gt(runs[0].at[1]), || {
                let variables = runs.iter().flat_map(|run| &words[&run.at]);
                let values = rounded(runs).concat();
                variables.zip(values).for_each(|(word, value)| word.set(value.cast(Type::U32)));
            });
        }
        sums.iter().map(|run| words[&run.at].clone()).collect()
    }

    /// Sends boxes up to `end`. It is a loop, as ptxas is slow to compile many copies of its body.
    fn send_until(&self, end: Value<'k>, last: &[Vec<Value<'k>>]) {
        end.ptx.repeat(|exit| {
            exit.leave_if(self.next.ge(end));
            self.send_next(last);
        });
    }

    /// Sends a held box on its way, if one is due after this k tile.
    pub fn trickle(&self, k_tile: Value<'k>) {
        if !self.held.is_empty() {
            let due = (self.next - self.first_held()) * K_TILES_PER_BOX + (K_TILES_PER_BOX - 1);
            self.block
                .ptx
                .when(self.next.lt(self.boxes) & k_tile.ge(due), || self.send_next(&self.held));
        }
    }

    /// Shared memory must outlive the stores that read it.
    pub fn drain(&self) {
        // Groups may end before the tile that was to carry the held boxes off.
        if matches!(self.block.job.types.batching, Batching::Grouped(_)) && !self.held.is_empty() {
            self.send_until(self.block.ptx.u32(self.boxes), &self.held);
        }
        self.block.ptx.wait_for_stores(0);
    }

    /// Writes the next box to its buffer once that is free, and copies the buffer to D. The box is
    /// among the tile's `last`.
    fn send_next(&self, last: &[Vec<Value<'k>>]) {
        let nth = self.next.get();
        self.next.set(nth + 1);
        let Block { ptx, job, .. } = self.block;
        let buffer = self.buffers + nth % BUFFERS_PER_WAVE * self.staging.size();
        let corner = self.corner.plus([
            nth / self.per_fragment * FRAGMENT_ROWS,
            nth % self.per_fragment * self.staging.depth,
        ]);
        // The order of any pairs is on its way meanwhile.
        let by_vectors = matches!(job.types.batching, Batching::Grouped(_))
            .then(|| self.copy_vectors(buffer, &corner));
        ptx.wait_for_stores(BUFFERS_PER_WAVE - 1);
        ptx.wave_barrier();
        for (index, words) in (self.boxes - last.len() as u32..).zip(last) {
            ptx.when(nth.eq(index), || self.stage(buffer, words));
        }
        ptx.fence_for_tma();
        ptx.wave_barrier();
        let mut by_tma = if job.types.scatters() { !ptx.always() } else { job.d_in_vectors() };
        if let Batching::Grouped(along) = job.types.batching {
            // TMA clips a box at the end of D, but not at the end of a group.
            let (first, end) =
                (corner.origin[along as usize], corner.job.extents()[along as usize]);
            by_tma = by_tma & (first.ge(end) | (end - first).ge(self.staging.lines()));
        }
        let by_lanes = || {
            match by_vectors {
                Some(copy) => {
                    ptx.either(job.d_in_vectors(), copy, || self.copy_by_lanes(buffer, &corner))
                }
                None => self.copy_by_lanes(buffer, &corner),
            }
            // An empty group of stores keeps the count by which buffers are known to be free.
            ptx.commit_stores();
        };
        ptx.either(by_tma, || self.copy_by_tma(buffer, &corner), by_lanes);
    }

    /// Writes a box to a buffer. Its `words` hold a pair from each 8×8 block, down and then across.
    fn stage(&self, buffer: Value<'k>, words: &[Value<'k>]) {
        let (ptx, size, lane) = (self.block.ptx, self.staging.dtype.size(), self.block.ptx.lane());
        if size == 2 {
            // Each lane gives the address of one line of a block.
            let (transposed, across) = (!self.staging.k_major, lane / 16 * 8);
            let line = if transposed { [lane & 8, across + lane % 8] } else { [lane % 16, across] };
            let cursor = Cursor::new(self.staging, line);
            for (index, four_blocks) in (0..).zip(words.chunks(4)) {
                cursor.at(buffer, [0, 16 * index]).store_matrices(four_blocks, transposed);
            }
        } else {
            let cursor = Cursor::new(self.staging, nvidia_accumulator_pair(lane));
            for (block, pair) in (0..).zip(words.chunks((2 * size).div_ceil(4) as usize)) {
                cursor.at(buffer, [block % 2 * 8, block / 2 * 8]).store(
                    pair,
                    2 * size,
                    ptx.always(),
                );
            }
        }
    }

    fn copy_by_tma(&self, buffer: Value<'k>, &Site { job, origin: [row, col] }: &Site<'k>) {
        let Block { ptx, maps, .. } = self.block;
        let in_lines = if self.staging.k_major { vec![col, row] } else { vec![row, col] };
        let corner = [in_lines, job.batch_coordinates(Record::of(Slot::D))].concat();
        // TMA clips the box, but takes signed coordinates, which a corner past 2³¹ isn't.
        let [m, n] = job.extents();
        ptx.when(self.leader, || {
            ptx.tma_store(maps.d, &corner, Address::shared(buffer), row.lt(m) & col.lt(n));
            ptx.commit_stores();
        });
    }

    /// Finds where each lane's vectors of a box go, and gives what copies them there.
    fn copy_vectors(&self, buffer: Value<'k>, corner: &Site<'k>) -> impl FnOnce() + use<'k> {
        let (staging, lane) = (self.staging, self.block.ptx.lane());
        let (per_line, along) = (
            staging.line_length() / staging.pack(),
            if staging.k_major { Axis::N } else { Axis::M },
        );
        let (line, position) = (lane / per_line, lane % per_line * staging.pack());
        let first = if staging.k_major { [line, position] } else { [position, line] };
        let lines = (0..staging.lines()).step_by((32 / per_line) as usize);
        let places: Vec<_> =
            lines.map(|line| if staging.k_major { [line, 0] } else { [0, line] }).collect();
        let locate = corner
            .plus(first)
            .locate(corner.job.d(Access::vectors(along, VECTOR_BYTES)), places.clone());
        move || {
            let (cursor, has) = (Cursor::new(staging, first), |at: [u32; 2]| {
                line.lt(staging.lines() - at[0] - at[1])
            });
            let load = |at| (at, cursor.at(buffer, at).load(Type::U32, VECTOR_BYTES, has(at)));
            for (at, words) in places.into_iter().map(load).collect::<Vec<_>>() {
                let (address, inside) = locate(at);
                address.store(&words, VECTOR_BYTES, inside & has(at));
            }
        }
    }

    fn copy_by_lanes(&self, buffer: Value<'k>, corner: &Site<'k>) {
        let Block { ptx, policy, .. } = self.block;
        let (staging, size) = (self.staging, self.staging.dtype.size());
        // Lanes stand along one of D's lines, or a few, and step from line to line.
        let along_n = policy.d.along == Axis::N;
        let orient =
            |[line, position]: [u32; 2]| if along_n { [line, position] } else { [position, line] };
        let [lines, length] = orient([staging.rows, staging.depth]);
        let place = |element: u32| orient([element / length, element % length]);
        let lines_per_batch = 32 * ELEMENTS_PER_BATCH / length;
        ptx.count(ptx.u32(0), ptx.u32(lines), ptx.u32(lines_per_batch), |first_line| {
            let (line, position) = (first_line + ptx.lane() / length, ptx.lane() % length);
            let in_buffer = if along_n { [line, position] } else { [position, line] };
            let cursor = Cursor::new(staging, in_buffer);
            let places = (0..ELEMENTS_PER_BATCH).map(|index| place(32 * index));
            let locate = corner.plus(in_buffer).locate(corner.job.d(policy.d), places.clone());
            let load = |at| (at, cursor.at(buffer, at).load(Type::U32, size, ptx.always()));
            for (at, element) in places.map(load).collect::<Vec<_>>() {
                let (address, inside) = locate(at);
                address.store(&element, size, inside);
            }
        });
    }
}
