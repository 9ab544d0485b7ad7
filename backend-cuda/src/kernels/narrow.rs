//! Rounds a matrix to 16 bits, after a power of two for each row.

use std::mem::offset_of;

use anygemm_core::internal::arguments::CopyArguments;
use anygemm_core::internal::narrow::Narrow;
use anygemm_core::internal::smem::VECTOR_BYTES;

use super::repack::Copy;
use super::row::Row;
use crate::ptx::{Address, Type, Value, singles};

pub fn kernel<'k>(narrow: &Narrow, copy: &Copy<'k>) {
    let (ptx, [own_row, lane]) = (copy.block.ptx, narrow.position(copy.block.ptx.thread()));
    let index = copy.block * narrow.rows() + own_row;
    let [from, to] = copy.rows_at(index, narrow.batched);
    let scales = copy.argument(Type::U64, offset_of!(CopyArguments, scales), "scales");
    ptx.admit_next_kernel();
    ptx.wait_for_previous_kernel();

    let load = |col| from.from([ptx.u32(0), col]).load_run(narrow.from, Narrow::PACK);
    let row = Row::read([lane * Narrow::PACK, copy.cols], [narrow.lanes(), Narrow::PACK], load);

    ptx.comment("The row's largest magnitude.");
    let finite = |it: Value<'k>| Narrow::greater(ptx.u32(0), it.cast(Type::U32));
    let magnitudes = |words: &[_]| singles(words, narrow.from).into_iter().map(finite).collect();
    let [factor, scale] =
        Narrow::factors(row.largest([Narrow::THREADS, narrow.rows()], magnitudes));
    Address::global(scales + index.wide() * 4).store(&[scale], 4, lane.eq(0) & to.has([0, 0]));

    ptx.comment("The rounded row.");
    row.each_vector(|col, words| {
        let (to, values) = (to.from([ptx.u32(0), col]), singles(words, narrow.from));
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
