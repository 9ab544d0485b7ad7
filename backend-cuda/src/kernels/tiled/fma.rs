//! Multiplying with FMAs: each thread adds up outer products of a few rows of A and columns of B.

use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::share::RUN;

use super::{Multiplier, Stages};
use crate::kernels::epilogue::Run;
use crate::kernels::shared::Cursor;
use crate::ptx::{Ptx, Type, Value};

/// One operand, as a thread reads it.
struct Side<'k> {
    cursor: Cursor<'k>,
    /// For each set, a register for each of the thread's rows.
    fragments: Vec<Vec<Value<'k>>>,
}

pub struct Fma<'k> {
    policy: Policy,
    /// The thread's first row and column in the tile.
    first: [Value<'k>; 2],
    sides: [Side<'k>; 2],
    /// By row, then by column.
    sums: Vec<Vec<Value<'k>>>,
}

impl<'k> Fma<'k> {
    pub fn new(ptx: &'k Ptx, policy: &Policy, sets: u32) -> Self {
        let (ty, shape) = (Type::of(policy.types.accumulator), policy.thread_tile());
        let first = policy.thread_origin(ptx.thread());
        let side = |axis: usize| Side {
            cursor: Cursor::new(policy.input(axis).stage, [first[axis], ptx.u32(0)]),
            fragments: (0..sets).map(|_| ptx.registers(ty, shape[axis])).collect(),
        };
        let sums = (0..shape[0]).map(|_| ptx.zeros(ty, shape[1])).collect();
        Self { policy: *policy, first, sides: [0, 1].map(side), sums }
    }
}

impl<'k> Multiplier<'k> for Fma<'k> {
    fn read(&self, stages: Stages<'k>, slice: u32, set: usize) {
        for (axis, (side, stage)) in self.sides.iter().zip(stages).enumerate() {
            for (index, run) in (0..).zip(side.fragments[set].chunks(RUN as usize)) {
                let address = side.cursor.at(stage, [self.policy.spread(axis, index * RUN), slice]);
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
        let mut runs = Vec::new();
        for (row, sums) in (0..).zip(&self.sums) {
            for (index, values) in (0..).zip(sums.chunks(RUN as usize)) {
                let at = [self.policy.spread(0, row), self.policy.spread(1, index * RUN)];
                runs.push(Run { at, values: values.to_vec() });
            }
        }
        (self.first, runs)
    }
}
