//! Multiplying with FMAs: each thread adds up outer products of a few rows of A and columns of B.

use anygemm_core::internal::policy::Policy;

use super::Multiplier;
use crate::kernels::epilogue::Run;
use crate::kernels::shared::Cursor;
use crate::ptx::{Type, Value};

/// A thread's rows, and its columns, come in runs of this many. The runs of neighbouring threads
/// interleave, so that a wave reads contiguous shared memory.
const RUN: u32 = 4;

/// One operand, as a thread reads it.
struct Side<'k> {
    /// The thread's first row in the tile, and the distance to its next run.
    first: Value<'k>,
    run_stride: u32,
    cursor: Cursor<'k>,
    /// For each set, a register for each of the thread's rows.
    fragments: Vec<Vec<Value<'k>>>,
}

pub struct Fma<'k> {
    sides: [Side<'k>; 2],
    /// By row, then by column.
    sums: Vec<Vec<Value<'k>>>,
}

impl<'k> Fma<'k> {
    /// For the wave whose part of the tile starts at `corner`.
    pub fn new(policy: &Policy, corner: [Value<'k>; 2], sets: u32) -> Self {
        let (ptx, ty) = (corner[0].ptx, Type::of(policy.types.accumulator));
        let [rows, cols] = policy.thread_tile();
        let lanes = [policy.wave_tile.m / rows, policy.wave_tile.n / cols];
        // Each four lanes form a square: shared memory serves pairs of lanes that read the same
        // 16 bytes at twice the rate.
        let (square, lane) = (ptx.lane() / 4, ptx.lane());
        let position =
            [square / (lanes[1] / 2) * 2 + lane % 2, square % (lanes[1] / 2) * 2 + lane / 2 % 2];
        let side = |axis: usize| {
            let first = corner[axis] + position[axis] * RUN;
            Side {
                first,
                run_stride: lanes[axis] * RUN,
                cursor: Cursor::new([policy.smem.a, policy.smem.b][axis], [first, ptx.u32(0)]),
                fragments: (0..sets)
                    .map(|_| ptx.registers(ty, policy.thread_tile()[axis]))
                    .collect(),
            }
        };
        Self { sides: [0, 1].map(side), sums: (0..rows).map(|_| ptx.zeros(ty, cols)).collect() }
    }
}

impl<'k> Multiplier<'k> for Fma<'k> {
    fn read(&self, stages: [Value<'k>; 2], slice: u32, set: usize) {
        for (side, stage) in self.sides.iter().zip(stages) {
            for (index, run) in (0..).zip(side.fragments[set].chunks(RUN as usize)) {
                let address = side.cursor.at(stage, [index * side.run_stride, slice]);
                address.load_into(run, RUN * run[0].ty.bytes(), stage.ptx.always());
            }
        }
    }

    fn multiply(&self, set: usize) {
        let [a, b] = [0, 1].map(|axis| &self.sides[axis].fragments[set]);
        // Back and forth, so that each FMA shares an operand with the one before it.
        for (row, sums) in self.sums.iter().enumerate() {
            for step in 0..b.len() {
                let col = if row % 2 == 0 { step } else { b.len() - 1 - step };
                sums[col].accumulate(a[row], b[col]);
            }
        }
    }

    fn sums(&self) -> ([Value<'k>; 2], Vec<Run<'k>>) {
        let [a, b] = &self.sides;
        let mut runs = Vec::new();
        for (row, sums) in (0..).zip(&self.sums) {
            for (index, values) in (0..).zip(sums.chunks(RUN as usize)) {
                let at = [row / RUN * a.run_stride + row % RUN, index * b.run_stride];
                runs.push(Run { at, values: values.to_vec() });
            }
        }
        ([a.first, b.first], runs)
    }
}
