//! Copies sparse weights to shared memory as they are packed, for `mma.sp`.
//!
//! A stage has a few lines of vectors, and then the records, of which only the tile's part is copied.

use anygemm_core::internal::index::Int;
use anygemm_core::internal::packing::{CHUNK, VECTOR_BYTES};
use anygemm_core::internal::share::TileCopy;

use super::Feed;
use crate::kernels::global::Planes;
use crate::kernels::sparse::RECORD_BYTES;
use crate::ptx::{Address, Transfer, Value};

/// A thread's part: one column's vector in some of the lines, and perhaps its record.
pub struct Kept<'k> {
    /// From the thread's column on, which is always one that the weights have.
    planes: Planes<'k>,
    copy: TileCopy,
    /// The columns of a tile.
    columns: u32,
    /// A variable: the k at which the next tile starts.
    next_k: Value<'k>,
}

impl<'k> Kept<'k> {
    /// `planes` start at the block's first column, and its first tile at `k`.
    pub fn new(planes: Planes<'k>, k: Value<'k>, copy: TileCopy, columns: u32) -> Self {
        // The last column stands in for those past it, since zeros aren't valid metadata.
        let last = planes.columns.beyond(k.ptx.u32(1));
        let planes = planes.from(copy.position(k.ptx.thread())[0].at_most(last));
        Self { planes, copy, columns, next_k: k.ptx.variable(k) }
    }
}

impl<'k> Feed<'k> for Kept<'k> {
    fn transfers(&self, stage: Value<'k>, k_left: Value<'k>) -> Vec<Transfer<'k>> {
        let (ptx, packing, k) = (stage.ptx, self.planes.packing, self.next_k.get());
        let (depth, [_, first_k]) = (packing.staged_depth(), self.copy.position(ptx.thread()));
        self.next_k.set(k + depth);
        let valid = |from: Value<'k>, bytes| k_left.gt(from).select(ptx.u32(bytes), 0);
        let to = Address::shared(stage + ptx.thread() * VECTOR_BYTES);
        let vector = |[_, skipped]: [u32; 2]| {
            let [line, ..] = packing.kept_place(k % CHUNK + first_k + skipped);
            Transfer {
                to: to.plus(packing.lines(skipped) * self.columns * VECTOR_BYTES),
                from: Address::global(self.planes.vector(k / CHUNK, line)),
                bytes: VECTOR_BYTES,
                valid: valid(first_k + skipped, VECTOR_BYTES),
                guard: ptx.always(),
            }
        };
        let bytes = RECORD_BYTES * depth / CHUNK;
        let record = Transfer {
            to: to.plus(packing.staged(self.columns)[0]),
            from: Address::global(self.planes.record(k / CHUNK) + (k % CHUNK / 8).wide()),
            bytes,
            valid: valid(ptx.u32(0), bytes),
            guard: first_k.eq(0),
        };
        self.copy.places(self.copy.patch).into_iter().map(vector).chain([record]).collect()
    }
}
