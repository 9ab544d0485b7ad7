//! The way of a wave's sums to D: registers, a staging buffer, then TMA.
//!
//! Each wave has two buffers of its own and issues its own stores, so no wave waits for another.
//! Where D's rows aren't aligned chunks, the wave copies from the buffer by itself, along D's lines.

use anygemm_core::internal::index::Axis;
use anygemm_core::internal::instruction::nvidia_accumulator_pair;
use anygemm_core::internal::smem::SmemTile;

use super::Block;
use crate::kernels::epilogue::{Epilogue, Run};
use crate::kernels::shared::Cursor;
use crate::ptx::{Address, Type, Value};

const BUFFERS_PER_WAVE: u32 = 2;
/// Elements that a lane has in flight when it copies by itself.
const ELEMENTS_PER_BATCH: u32 = 8;

pub struct Store<'b, 'k> {
    block: &'b Block<'b, 'k>,
    /// One buffer: the wave's rows, by some of the tile's columns.
    staging: SmemTile,
    /// The address of the wave's first buffer.
    buffers: Value<'k>,
    /// Holds in the lane that talks to TMA.
    leader: Value<'k>,
}

impl<'b, 'k> Store<'b, 'k> {
    pub(super) fn new(block: &'b Block<'b, 'k>, wave: Value<'k>) -> Self {
        let (ptx, smem) = (block.ptx, &block.policy.smem);
        let staging = smem.staging.expect("Hopper's policies have staging").tile;
        let buffers =
            ptx.smem() + wave * (BUFFERS_PER_WAVE * staging.size()) + smem.offset_staging();
        Self { block, staging, buffers, leader: ptx.elect() }
    }

    /// Stores the sums of each band, for a thread whose first element is at `first` in D.
    pub fn tile(&self, first: [Value<'k>; 2], bands: &[Vec<Run<'k>>]) {
        let Block { ptx, policy, job, .. } = self.block;
        let epilogue = Epilogue { job, c: policy.c, first };
        // The wave's first element is that of its first lane.
        let wave_first = first.map(|index| ptx.first_lane(index));
        let runs_per_buffer = (self.staging.rows * self.staging.depth / 64) as usize;
        for (index, sums) in (0..).zip(bands.iter().flat_map(|band| band.chunks(runs_per_buffer))) {
            let buffer = self.buffers + index % BUFFERS_PER_WAVE * self.staging.size();
            let corner = [0, 1].map(|axis| wave_first[axis] + sums[0].at[axis]);
            let runs = epilogue.apply(sums);
            // The previous tile may have ended in either buffer.
            ptx.wait_for_stores(if index == 0 { 0 } else { BUFFERS_PER_WAVE - 1 });
            ptx.wave_barrier();
            self.stage(buffer, &runs);
            ptx.fence_for_tma();
            ptx.wave_barrier();
            ptx.either(
                job.d_in_chunks(),
                || self.copy_by_tma(buffer, corner),
                || self.copy_by_lanes(buffer, corner),
            );
        }
    }

    /// Shared memory must outlive the stores that read it.
    pub fn drain(&self) {
        self.block.ptx.wait_for_stores(0);
    }

    /// Rounds the runs, and writes them to a buffer.
    fn stage(&self, buffer: Value<'k>, runs: &[Run<'k>]) {
        let (ptx, dtype, lane) = (self.block.ptx, self.staging.dtype, self.block.ptx.lane());
        let place = |run: &Run<'k>| [0, 1].map(|axis| run.at[axis] - runs[0].at[axis]);
        if dtype.size() == 2 {
            // Four blocks of 8×8 at a time, down and then across.
            let cursor = Cursor::new(self.staging, [lane % 16, lane / 16 * 8]);
            for blocks in runs.chunks(4) {
                let words: Vec<_> =
                    blocks.iter().flat_map(|run| Value::narrow(&run.values, dtype)).collect();
                cursor.at(buffer, place(&blocks[0])).store_matrices(&words);
            }
        } else {
            let cursor = Cursor::new(self.staging, nvidia_accumulator_pair(lane));
            for run in runs {
                cursor.at(buffer, place(run)).store(
                    &Value::narrow(&run.values, dtype),
                    2 * dtype.size(),
                    ptx.always(),
                );
            }
        }
    }

    fn copy_by_tma(&self, buffer: Value<'k>, [row, col]: [Value<'k>; 2]) {
        let Block { ptx, job, maps, .. } = self.block;
        // TMA clips the box, but takes signed coordinates, which a corner past 2³¹ isn't.
        let [m, n] = job.extents();
        ptx.when(self.leader, || {
            ptx.tma_store(maps.d, [col, row], Address::shared(buffer), row.lt(m) & col.lt(n));
            ptx.commit_stores();
        });
    }

    fn copy_by_lanes(&self, buffer: Value<'k>, corner: [Value<'k>; 2]) {
        let Block { ptx, policy, job, .. } = self.block;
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
            let d = job.d(policy.d).from([0, 1].map(|axis| corner[axis] + in_buffer[axis]));
            let load = |at| (at, cursor.at(buffer, at).load(Type::U32, size, ptx.always()));
            for (at, element) in
                (0..ELEMENTS_PER_BATCH).map(|index| load(place(32 * index))).collect::<Vec<_>>()
            {
                d.at(at).store(&element, size, d.has(at));
            }
        });
    }
}
