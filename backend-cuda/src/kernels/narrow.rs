//! Rounds a matrix to 16 bits, after a power of two for each row.

use std::mem::offset_of;

use anygemm_core::DType;
use anygemm_core::internal::arguments::CopyArguments;
use anygemm_core::internal::batch::divide;
use anygemm_core::internal::narrow::Narrow;
use anygemm_core::internal::smem::VECTOR_BYTES;

use super::global::Matrix;
use super::repack::Copy;
use crate::ptx::{Address, Type, Value};

pub fn kernel<'k>(narrow: &Narrow, copy: &Copy<'k>) {
    let (ptx, [own_row, lane]) = (copy.block.ptx, narrow.position(copy.block.ptx.thread()));
    let index = copy.block * narrow.rows() + own_row;
    let [batch, row] = if narrow.batched { divide(index, copy.rows) } else { [ptx.u32(0), index] };
    let [from, to] =
        copy.matrices(narrow.batched.then_some(batch)).map(|it| it.from([row, ptx.u32(0)]));
    let each_vector = |body: &dyn Fn(Value<'k>, Vec<Value<'k>>)| {
        ptx.count(lane * Narrow::PACK, copy.cols, ptx.u32(narrow.lanes() * Narrow::PACK), |col| {
            body(col, load(narrow.from, from.from([ptx.u32(0), col])))
        })
    };
    ptx.admit_next_kernel();
    ptx.wait_for_previous_kernel();

    ptx.comment("The row's largest magnitude.");
    let largest = ptx.variable(ptx.u32(0));
    each_vector(&|_, values| {
        largest.set(values.iter().map(|it| it.cast(Type::U32)).fold(largest.get(), Narrow::greater))
    });
    let [factor, scale] = Narrow::factors(of_all_lanes(narrow, [own_row, lane], largest));
    let scales = copy.argument(Type::U64, offset_of!(CopyArguments, scales), "scales");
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

/// The f32 of a vector's elements at the start of `from`, with zeros outside it.
fn load(dtype: DType, from: Matrix<'_>) -> Vec<Value<'_>> {
    let element = |nth| from.at([0, nth]).load(Type::of(dtype), dtype.size(), from.has([0, nth]));
    (0..Narrow::PACK).map(|nth| element(nth)[0].get().widen(dtype, DType::F32)).collect()
}

/// The greatest of the magnitudes that a row's lanes have found.
fn of_all_lanes<'k>(narrow: &Narrow, [row, lane]: [Value<'k>; 2], own: Value<'k>) -> Value<'k> {
    let ptx = own.ptx;
    let words = ptx.smem() + row * (4 * narrow.lanes());
    Address::shared(words + lane * 4).store(&[own], 4, ptx.always());
    ptx.barrier();
    let all = Address::shared(words).load_words(narrow.lanes(), ptx.always());
    all.into_iter().fold(ptx.u32(0), |x, y| ptx.compute(Type::U32, "max.u32", &[x, y]))
}
