//! Copies a matrix with any strides into aligned rows, which TMA and `cp.async` can read.

use std::mem::offset_of;

use anygemm_core::internal::batch::divide;
use anygemm_core::internal::index::Int;
use anygemm_core::internal::plan::Repack;
use anygemm_core::internal::smem::VECTOR_BYTES;

use super::global::Matrix;
use crate::ptx::{Address, Ptx, Type, Value, join};
use anygemm_core::internal::arguments::{CopyArguments, RepackArguments};

/// A block's part in one of a launch's two copies.
pub struct Copy<'k> {
    /// Where its record lies in the arguments.
    record: usize,
    /// The block's index among those of this copy.
    pub block: Value<'k>,
    pub rows: Value<'k>,
    pub cols: Value<'k>,
}

impl<'k> Copy<'k> {
    /// Runs `kernel` on the block's copy.
    pub fn either(ptx: &'k Ptx, kernel: impl Fn(&Self)) {
        let first_blocks =
            ptx.argument(Type::U32, offset_of!(RepackArguments, first_blocks), "first_blocks");
        let run = |index, block| {
            let record = offset_of!(RepackArguments, copies) + index * size_of::<CopyArguments>();
            let rows = ptx.argument(Type::U32, record + offset_of!(CopyArguments, rows), "rows");
            let cols = ptx.argument(Type::U32, record + offset_of!(CopyArguments, cols), "cols");
            kernel(&Self { record, block, rows, cols });
        };
        let second = || run(1, ptx.block() - first_blocks);
        ptx.either(ptx.block().lt(first_blocks), || run(0, ptx.block()), second);
    }

    pub fn argument(&self, ty: Type, field: usize, name: &str) -> Value<'k> {
        self.block.ptx.argument(ty, self.record + field, name)
    }

    /// The source and the copy, or those at an index of their batch. Past its end they have no rows.
    pub fn matrices(&self, batch: Option<Value<'k>>) -> [Matrix<'k>; 2] {
        let (ptx, count) = (self.block.ptx, |field, name| self.argument(Type::U32, field, name));
        let records =
            [(offset_of!(CopyArguments, from), "from"), (offset_of!(CopyArguments, to), "to")];
        records.map(|(field, name)| {
            let mut matrix = Matrix::load(ptx, self.record + field, name, [self.rows, self.cols]);
            if let Some(batch) = batch {
                let place = divide(batch, count(offset_of!(CopyArguments, inner), "inner"));
                let exists = place[0].lt(count(offset_of!(CopyArguments, outer), "outer"));
                let steps = Matrix::steps(ptx, self.record + field, name);
                matrix.address = matrix.address + steps.offset(place, Value::wide);
                matrix.extents[0] = exists.select(self.rows, 0);
            }
            matrix
        })
    }

    /// Both from the row at `index` on, which counts through any batch.
    pub fn rows_at(&self, index: Value<'k>, batched: bool) -> [Matrix<'k>; 2] {
        let zero = index.ptx.u32(0);
        let [batch, row] = if batched { divide(index, self.rows) } else { [zero, index] };
        self.matrices(batched.then_some(batch)).map(|it| it.from([row, zero]))
    }
}

pub fn kernel<'k>(repack: &Repack, copy @ &Copy { record, block, rows, cols }: &Copy<'k>) {
    let ptx = block.ptx;
    let vectors_per_row = (cols + (repack.pack() - 1)) / repack.pack();
    let first = block * (Repack::THREADS * Repack::VECTORS_PER_THREAD) + ptx.thread();
    // The source and the copy from a vector on, and the vector's column.
    let find = |index| {
        let index = first + index * Repack::THREADS;
        let in_batch = repack.batched.then(|| divide(index, rows * vectors_per_row));
        let [from, to] = copy.matrices(in_batch.map(|it| it[0]));
        let position = repack.position(in_batch.map_or(index, |it| it[1]), rows, vectors_per_row);
        let first = [position[0], if repack.gathers { ptx.u32(0) } else { position[1] }];
        ([from.from(first), to.from(position)], position[1])
    };
    let places: Vec<_> = (0..Repack::VECTORS_PER_THREAD).map(find).collect();
    ptx.admit_next_kernel();
    ptx.wait_for_previous_kernel();

    let load = |&(both @ [from, _], col): &([Matrix<'k>; 2], Value<'k>)| match repack.gathers {
        true => gather_vector(repack, record, both, col),
        false => load_vector(repack, from, col),
    };
    let vectors: Vec<_> = places.iter().map(load).collect();
    for (([_, to], _), (words, shift)) in places.into_iter().zip(vectors) {
        let funnel = |pair: &[Value<'_>]| {
            ptx.compute(Type::U32, "shf.r.wrap.b32", &[pair[0], pair[1], shift])
        };
        to.at([0, 0]).store(
            &words.windows(2).map(funnel).collect::<Vec<_>>(),
            VECTOR_BYTES,
            to.has([0, 0]),
        );
    }
}

/// Five words that hold the vector at the start of `from`, and the bit at which it starts in them.
/// `col` is its column in the whole matrix.
fn load_vector<'k>(
    repack: &Repack,
    from: Matrix<'k>,
    col: Value<'k>,
) -> (Vec<Value<'k>>, Value<'k>) {
    let (ptx, size) = (col.ptx, repack.element_bytes);
    let (words, shift) = (ptx.zeros(Type::U32, 5), ptx.variable(ptx.u32(0)));
    let by_elements = || {
        // An 8-byte element moves as two words.
        let load = |index| from.at([0, index]).load(Type::U32, size, from.has([0, index]));
        let parts: Vec<_> = (0..repack.pack()).flat_map(load).collect();
        words.iter().zip(join(&parts, 8 * size)).for_each(|(word, value)| word.set(value));
    };
    // Narrow elements would take 8 or 16 loads. Inside a contiguous row, the aligned words around the
    // vector hold nothing but elements of that row.
    let by_words = || {
        let misalignment = from.address & 3;
        let aligned = Address::global(from.address - misalignment);
        (0..)
            .zip(words.chunks(1))
            .for_each(|(index, word)| aligned.plus(4 * index).load_into(word, 4, ptx.always()));
        shift.set(misalignment.resize(Type::U32) * 8);
    };
    if size < 4 && !repack.transposes {
        let inside = col.gt(0) & from.has([0, repack.pack() + 4 / size - 1]);
        ptx.either(inside & from.strides[1].eq(size), by_words, by_elements);
    } else {
        by_elements();
    }
    (words, shift)
}

/// The same for a vector of the columns that the indices name. `from` starts at the vector's row, and
/// `to` at the vector.
fn gather_vector<'k>(
    repack: &Repack,
    record: usize,
    [from, to]: [Matrix<'k>; 2],
    col: Value<'k>,
) -> (Vec<Value<'k>>, Value<'k>) {
    let (ptx, size) = (col.ptx, repack.element_bytes);
    let order = ptx.argument(Type::U64, record + offset_of!(CopyArguments, order), "order");
    let last = ptx.argument(Type::U32, record + offset_of!(CopyArguments, last), "last");
    let load = |nth: u32| {
        let (order, inside) = (Address::global(order + col.wide() * 4), to.has([0, nth]));
        let index = order.plus(4 * nth).load(Type::U32, 4, inside)[0].at_most(last);
        Address::global(from.address + index.wide() * from.strides[1]).load(Type::U32, size, inside)
            [0]
    };
    let mut words = join(&(0..repack.pack()).map(load).collect::<Vec<_>>(), 8 * size);
    words.push(ptx.u32(0));
    (words, ptx.u32(0))
}
