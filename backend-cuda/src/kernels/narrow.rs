//! Rounds a matrix to 16 bits, after a power of two for each row.

use std::mem::offset_of;

use anygemm_core::internal::arguments::CopyArguments;
use anygemm_core::internal::narrow::Narrow;
use anygemm_core::internal::smem::VECTOR_BYTES;

use super::repack::Copy;
use crate::ptx::{Address, Type, Value, singles};

/// The vectors that a thread loads at once. It keeps the first so many, so most rows are read only once.
const ROUND: u32 = 4;

pub fn kernel<'k>(narrow: &Narrow, copy: &Copy<'k>) {
    let (ptx, [own_row, lane]) = (copy.block.ptx, narrow.position(copy.block.ptx.thread()));
    let index = copy.block * narrow.rows() + own_row;
    let [from, to] = copy.rows_at(index, narrow.batched);
    let step = narrow.lanes() * Narrow::PACK;
    // The column and the words of each vector in the round that starts at a column.
    let load = |first: Value<'k>| -> Vec<_> {
        let words = |col| from.from([ptx.u32(0), col]).load_run(narrow.from, Narrow::PACK);
        let cols = (0..ROUND).map(|nth| first + lane * Narrow::PACK + nth * step);
        cols.map(|col| (col, words(col))).collect()
    };
    let scales = copy.argument(Type::U64, offset_of!(CopyArguments, scales), "scales");
    ptx.admit_next_kernel();
    ptx.wait_for_previous_kernel();

    let kept = load(ptx.u32(0));
    let each_vector = |body: &dyn Fn(Value<'k>, Vec<Value<'k>>)| {
        let each = |round: &[(Value<'k>, Vec<Value<'k>>)]| {
            for (col, words) in round {
                ptx.when(col.lt(copy.cols), || body(*col, singles(words, narrow.from)));
            }
        };
        let round = ptx.u32(ROUND * step);
        each(&kept);
        ptx.when(copy.cols.gt(round), || ptx.count(round, copy.cols, round, |it| each(&load(it))));
    };

    ptx.comment("The row's largest magnitude.");
    let largest = ptx.variable(ptx.u32(0));
    each_vector(&|_, values| {
        let finite = values.iter().map(|it| Narrow::greater(ptx.u32(0), it.cast(Type::U32)));
        largest.set(finite.fold(largest, Value::max))
    });
    let [factor, scale] = Narrow::factors(of_all_lanes(narrow, own_row, largest.get()));
    Address::global(scales + index.wide() * 4).store(&[scale], 4, lane.eq(0) & to.has([0, 0]));

    ptx.comment("The rounded row.");
    each_vector(&|col, values| {
        let to = to.from([ptx.u32(0), col]);
        for (index, part) in (0..).zip(narrow.parts) {
            let value = |&element: &Value<'k>| {
                let (bits, less) = part.bits((element * factor.cast(Type::F32)).cast(Type::U32));
                less.map_or(bits.cast(Type::F32), |it| bits.cast(Type::F32) - it.cast(Type::F32))
            };
            let words = Value::narrow(&values.iter().map(value).collect::<Vec<_>>(), narrow.to);
            let skipped = Narrow::part_pitch(copy.cols).wide() * (index * narrow.to.size());
            Address::global(to.address + skipped).store(&words, VECTOR_BYTES, to.has([0, 0]));
        }
    });
}

/// The greatest of the magnitudes that a row's lanes have found: first in each wave, and then among the waves.
fn of_all_lanes<'k>(narrow: &Narrow, row: Value<'k>, own: Value<'k>) -> Value<'k> {
    const WAVE: u32 = 32;
    let (ptx, waves) = (own.ptx, Narrow::THREADS / WAVE);
    let in_wave = ptx.over_lanes(own, narrow.rows().ilog2()..WAVE.ilog2(), Value::max);
    let words = ptx.smem() + row * (4 * waves);
    Address::shared(words + ptx.thread() / WAVE * 4).store(&[in_wave], 4, ptx.lane().eq(row));
    ptx.barrier();
    Address::shared(words).load_words(waves, ptx.always()).into_iter().fold(ptx.u32(0), Value::max)
}
