//! 2:4 sparse weights: their positions as the tensor cores take them, or their values spread out.

use anygemm_core::DType;

use crate::ptx::{Address, Type, Value, split};

/// Bytes of a column's record: a bit for each k of a chunk.
pub const RECORD_BYTES: u32 = 16;

/// A lane's share of the metadata of sparse instructions, under sparsity selector 0.
#[derive(Clone, Copy)]
pub struct Metadata<'k> {
    dtype: DType,
    /// Bytes from the start of the records to the lane's first positions.
    offset: Value<'k>,
}

impl<'k> Metadata<'k> {
    /// For the wave whose rows start at `first`. Four lanes cover a row and the one 8 below it.
    pub fn new(dtype: DType, first: Value<'k>) -> Self {
        let lane = first.ptx.lane();
        let (row, byte) = match dtype.size() {
            // Two of the four have 16 k each, of both rows.
            2 => (lane / 4, lane % 2 * 2),
            // Each has 32 k of one row.
            _ => (lane / 4 + lane % 2 * 8, lane / 2 % 2 * 4),
        };
        Self { dtype, offset: (first + row) * RECORD_BYTES + byte }
    }

    /// The operand for the 16 rows that are `rows` further on, from `k` on in the `records`.
    pub fn load(&self, records: Value<'k>, rows: u32, k: u32) -> Value<'k> {
        let start = Address::shared(records + self.offset).plus(rows * RECORD_BYTES + k / 8);
        let load = |row, bytes| {
            start.plus(row * RECORD_BYTES).load(Type::U32, bytes, records.ptx.always())[0]
        };
        match self.dtype.size() {
            2 => load(0, 2).permute(load(8, 2), [0, 1, 4, 5]),
            _ => load(0, 4),
        }
    }
}

/// `count` elements, from the half of them that were `kept` and their `positions`.
pub fn spread<'k>(
    kept: &[Value<'k>],
    positions: Value<'k>,
    dtype: DType,
    count: u32,
) -> Vec<Value<'k>> {
    let kept = split(kept, dtype, count / 2);
    let element = |k: u32| {
        // The first that is kept is never the last of its four, nor the second the first.
        let candidates = (k / 4 * 2..).take(2).filter(|index| k % 4 != 3 * (1 - index % 2));
        candidates.fold(positions.ptx.u32(0), |others, index| {
            ((positions >> (2 * index)) & 3).eq(k % 4).select(kept[index as usize], others)
        })
    };
    (0..count).map(element).collect()
}
