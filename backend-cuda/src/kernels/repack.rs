//! Copies a matrix with any strides into aligned rows, which TMA and `cp.async` can read.

use std::mem::offset_of;

use anygemm_core::internal::plan::Repack;
use anygemm_core::internal::smem::CHUNK_BYTES;

use super::job::Matrix;
use crate::arguments::{CopyArguments, RepackArguments};
use crate::ptx::{Address, Ptx, Type, Value, join};

pub fn kernel(ptx: &Ptx, repack: &Repack) {
    let first_blocks =
        ptx.argument(Type::U32, offset_of!(RepackArguments, first_blocks), "first_blocks");
    let record = |index| offset_of!(RepackArguments, copies) + index * size_of::<CopyArguments>();
    ptx.either(
        ptx.block().lt(first_blocks),
        || copy(repack, record(0), ptx.block()),
        || copy(repack, record(1), ptx.block() - first_blocks),
    );
}

/// One block's part of the copy whose record lies at `record` in the arguments.
fn copy(repack: &Repack, record: usize, block: Value<'_>) {
    let ptx = block.ptx;
    let rows = ptx.argument(Type::U32, record + offset_of!(CopyArguments, rows), "rows");
    let cols = ptx.argument(Type::U32, record + offset_of!(CopyArguments, cols), "cols");
    let from = Matrix::load(ptx, record + offset_of!(CopyArguments, from), "from", [rows, cols]);
    let to = Matrix::load(ptx, record + offset_of!(CopyArguments, to), "to", [rows, cols]);
    let chunks_per_row = (cols + (repack.pack() - 1)) / repack.pack();
    let first = block * (Repack::THREADS * Repack::CHUNKS_PER_THREAD) + ptx.thread();
    let position = |index| repack.position(first + index * Repack::THREADS, rows, chunks_per_row);
    let positions: Vec<_> = (0..Repack::CHUNKS_PER_THREAD).map(position).collect();
    ptx.admit_next_kernel();
    ptx.wait_for_previous_kernel();

    let chunks: Vec<_> =
        positions.iter().map(|&at| load_chunk(repack, from.from(at), at[1])).collect();
    for (position, (words, shift)) in positions.into_iter().zip(chunks) {
        let funnel = |pair: &[Value<'_>]| {
            ptx.compute(Type::U32, "shf.r.wrap.b32", &[pair[0], pair[1], shift])
        };
        let to = to.from(position);
        to.at([0, 0]).store(
            &words.windows(2).map(funnel).collect::<Vec<_>>(),
            CHUNK_BYTES,
            to.has([0, 0]),
        );
    }
}

/// Five words that hold the chunk at the start of `from`, and the bit at which it starts in them.
/// `col` is its column in the whole matrix.
fn load_chunk<'k>(
    repack: &Repack,
    from: Matrix<'k>,
    col: Value<'k>,
) -> (Vec<Value<'k>>, Value<'k>) {
    let (ptx, size) = (col.ptx, repack.element_bytes);
    let (words, shift) = (ptx.zeros(Type::U32, 5), ptx.variable(ptx.u32(0)));
    let by_elements = || {
        // An 8-byte element moves as two words.
        let load = |index| from.at([0, index]).load(Type::U32, size, from.has([0, index]));
        let pieces: Vec<_> = (0..repack.pack()).flat_map(load).collect();
        words.iter().zip(join(&pieces, 8 * size)).for_each(|(word, value)| word.set(value));
    };
    // Narrow elements would take 8 or 16 loads. Inside a contiguous row, the aligned words around the
    // chunk hold nothing but elements of that row.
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
