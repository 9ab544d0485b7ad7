//! Brings the entries of a quantised A to shared memory.

use anygemm_core::internal::index::{Axis, Int};
use anygemm_core::internal::staged::StagedScales;

use super::Feed;
use crate::kernels::global::Matrix;
use crate::kernels::site::Site;
use crate::ptx::{Address, Transfer, Type, Value};

/// A thread's part: one group's entries, in every so manyth row. What is outside A is zero.
pub struct Scales<'k> {
    staged: StagedScales,
    /// The entries as rows by groups, from the thread's first in the next tile. Its address is a variable.
    matrix: Matrix<'k>,
    /// The k from a tile's start to the thread's group, and the bytes from a stage's start to its first entries.
    first_k: Value<'k>,
    start: Value<'k>,
    /// The rows from its first to each of its own, and whether the tile has those.
    rows: Vec<u32>,
    takes_part: Value<'k>,
    /// For each slot, the registers of each row.
    slots: Vec<Vec<Vec<Value<'k>>>>,
}

impl<'k> Scales<'k> {
    /// For a block of so many `threads`, whose tile is at `site` and starts at `k`. `along` counts A's rows.
    pub fn new(
        staged: StagedScales,
        Site { job, origin }: &Site<'k>,
        along: Axis,
        k: Value<'k>,
        threads: u32,
        slots: u32,
    ) -> Self {
        let (ptx, count) = (job.ptx, staged.count(along));
        let [row, group] = [ptx.thread() / staged.groups(), ptx.thread() % staged.groups()];
        let first = [origin[along as usize] + row, k / staged.group + group];
        let matrix = job.block_scales(along, 1).from(first);
        let rows: Vec<_> = (0..count).step_by((threads / staged.groups()) as usize).collect();
        let slot = |_| rows.iter().map(|_| ptx.registers(Type::F32, staged.words)).collect();
        Self {
            staged,
            matrix: Matrix { address: ptx.variable(matrix.address), ..matrix },
            first_k: group * staged.group,
            start: group * staged.group_bytes() + row * staged.bytes(),
            takes_part: if count * staged.groups() < threads {
                row.lt(count)
            } else {
                ptx.always()
            },
            slots: (0..slots).map(slot).collect(),
            rows,
        }
    }

    /// The address of each of the thread's entries in the next tile, and whether A has them.
    fn take_tile(&self, k_left: Value<'k>) -> impl Iterator<Item = (Address<'k>, Value<'k>)> {
        let tile = Matrix { address: self.matrix.address.get(), ..self.matrix };
        self.matrix.address.set(tile.address + tile.strides[1] * self.staged.groups());
        let has_group = k_left.gt(self.first_k);
        self.rows.iter().map(move |&row| (tile.at([row, 0]), has_group & tile.extents[0].gt(row)))
    }

    /// The place of each in a stage.
    fn places(&self, stage: Value<'k>) -> impl Iterator<Item = Address<'k>> {
        let first = Address::shared(stage + self.start);
        self.rows.iter().map(move |row| first.plus(row * self.staged.bytes()))
    }
}

impl<'k> Feed<'k> for Scales<'k> {
    fn load(&self, slot: usize, k_left: Value<'k>) {
        for ((address, inside), words) in self.take_tile(k_left).zip(&self.slots[slot]) {
            words.iter().for_each(|word| word.set(0));
            address.load_into(words, self.staged.bytes(), inside);
        }
    }

    fn store(&self, slot: usize, stage: Value<'k>) {
        for (address, words) in self.places(stage).zip(&self.slots[slot]) {
            address.store(words, self.staged.bytes(), self.takes_part);
        }
    }

    fn transfers(&self, stage: Value<'k>, k_left: Value<'k>) -> Vec<Transfer<'k>> {
        let bytes = self.staged.bytes();
        let transfer = |((from, inside), to): ((_, Value<'k>), _)| Transfer {
            to,
            from,
            bytes,
            valid: inside.select(stage.constant(bytes), 0),
            guard: self.takes_part,
        };
        self.take_tile(k_left).zip(self.places(stage)).map(transfer).collect()
    }
}
