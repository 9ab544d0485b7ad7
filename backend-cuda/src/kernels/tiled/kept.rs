//! Copies sparse weights to shared memory as they are packed, for `mma.sp`.
//!
//! A stage has a few lines of vectors, and then the records, of which only the tile's part is copied.

use anygemm_core::internal::packing::{CHUNK, VECTOR_BYTES};
use anygemm_core::internal::share::TileCopy;

use super::Feed;
use crate::kernels::global::Planes;
use crate::kernels::sparse::RECORD_BYTES;
use crate::ptx::{Address, Value};

/// A thread's part: one column's vector in some of the lines, and perhaps its record.
pub struct Kept<'k> {
    /// From the thread's column on.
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
        let planes = planes.from(copy.position(k.ptx.thread())[0]);
        Self { planes, copy, columns, next_k: k.ptx.variable(k) }
    }
}

impl<'k> Feed<'k> for Kept<'k> {
    fn copy(&self, stage: Value<'k>, k_left: Value<'k>) {
        let (ptx, packing, k) = (stage.ptx, self.planes.packing, self.next_k.get());
        let (depth, [_, first_k]) = (packing.staged_depth(), self.copy.position(ptx.thread()));
        self.next_k.set(k + depth);
        let valid = |from: Value<'k>, bytes| {
            (self.planes.columns.gt(0) & k_left.gt(from)).select(ptx.u32(bytes), 0)
        };
        let to = Address::shared(stage + ptx.thread() * VECTOR_BYTES);
        for [_, skipped] in self.copy.places(self.copy.patch) {
            let from = first_k + skipped;
            let [line, ..] = packing.kept_place(k % CHUNK + from);
            let vector = Address::global(self.planes.vector(k / CHUNK, line));
            to.plus(packing.lines(skipped) * self.columns * VECTOR_BYTES).copy_async(
                vector,
                VECTOR_BYTES,
                valid(from, VECTOR_BYTES),
            );
        }
        ptx.when(first_k.eq(0), || {
            let bytes = RECORD_BYTES * depth / CHUNK;
            let part = Address::global(self.planes.record(k / CHUNK) + (k % CHUNK / 8).wide());
            to.plus(packing.staged(self.columns)[0]).copy_async(
                part,
                bytes,
                valid(ptx.u32(0), bytes),
            );
        });
    }
}
