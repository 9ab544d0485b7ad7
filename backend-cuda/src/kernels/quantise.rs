//! Quantises a matrix to bytes, with a scale and a sum for each group of a row.
//!
//! A thread writes one vector, which has two runs of neighbours along k. A group's threads are lanes of one wave.

use std::mem::offset_of;

use anygemm_core::DType;
use anygemm_core::internal::arguments::CopyArguments;
use anygemm_core::internal::packing::{VECTOR_BYTES, VECTOR_WORDS};
use anygemm_core::internal::quantise::{Quantise, Quantised};
use anygemm_core::internal::real::Real;

use super::repack::Copy;
use crate::ptx::{Address, ORIGIN, Type, Value, element, singles};

const RUN: u32 = VECTOR_BYTES / 2;

pub fn kernel<'k>(quantise: &Quantise, copy: &Copy<'k>) {
    let (ptx, quantised) = (copy.block.ptx, quantise.quantised);
    let (index, lanes) =
        (copy.block * Quantise::THREADS + ptx.thread(), quantise.lanes() / VECTOR_WORDS);
    let [row, position] = quantise.position(index * VECTOR_WORDS, copy.cols);
    let [from, to] = copy.rows_at(row, quantise.batched);
    // A vector's second run is half a span after its first.
    let apart = RUN.max(quantised.span / 2);
    let runs = [0, apart].map(|it| from.from([ptx.u32(0), quantised.k_at(position) + it]));
    let entries = copy.argument(Type::U64, offset_of!(CopyArguments, scales), "scales");
    ptx.admit_next_kernel();
    ptx.wait_for_previous_kernel();

    let runs = runs.map(|it| it.load_run(quantise.from, RUN)).map(|it| singles(&it, quantise.from));
    let in_order = (0..VECTOR_BYTES).map(|it| quantised.k_at(it));
    let values: Vec<_> = in_order.map(|k| runs[(k / apart) as usize][(k % RUN) as usize]).collect();

    ptx.comment("The group's largest magnitude.");
    let magnitudes = values.iter().map(|it| Quantise::magnitude(it.cast(Type::U32)));
    let largest =
        ptx.over_lanes(magnitudes.fold(ptx.u32(0), Value::max), 0..lanes.ilog2(), Value::max);
    let (peak, top) = (Quantise::peak(largest).cast(Type::F32), quantise.top());

    ptx.comment("The bytes. The inverse of a quarter of any peak is a normal number.");
    let factor = (peak * peak.number(0.25)).recip() * peak.number(top / 4.0);
    let round = if quantise.to.is_integer() { to_integers } else { to_floats };
    let (words, sum) = round(&values, factor);
    let exists = to.extents[0].gt(0);
    let is_written = exists & position.lt(quantise.written(copy.cols));
    Address::global(to.address + position.wide()).store(&words, VECTOR_BYTES, is_written);

    let (scale, bytes) = (peak * peak.number(1.0 / top), Quantised::ENTRIES * DType::F32.size());
    let sum = scale * ptx.over_lanes(sum, 0..lanes.ilog2(), |x, y| x + y);
    let leads = exists & (index % lanes).eq(0);
    Address::global(entries + (index / lanes).wide() * bytes).store(&[scale, sum], bytes, leads);
}

/// The words of `values` times `factor` as i8, and the sum of those as an f32.
fn to_integers<'k>(values: &[Value<'k>], factor: Value<'k>) -> (Vec<Value<'k>>, Value<'k>) {
    let (ptx, origins) = (factor.ptx, ORIGIN.to_bits().wrapping_mul(values.len() as u32));
    let rounded = values.iter().map(|it| it.mul_add(factor, ptx.f32(ORIGIN)).cast(Type::U32));
    let rounded: Vec<_> = rounded.collect();
    let word = |four: &[Value<'k>]| {
        let [low, high] = [0, 2].map(|it| four[it].permute(four[it + 1], [0, 4, 0, 0]));
        low.permute(high, [0, 1, 4, 5])
    };
    let sum = rounded.iter().fold(ptx.u32(origins.wrapping_neg()), |sum, &it| sum + it);
    (rounded.chunks(4).map(word).collect(), sum.widen(DType::I32, DType::F32))
}

/// The same as fp8.
fn to_floats<'k>(values: &[Value<'k>], factor: Value<'k>) -> (Vec<Value<'k>>, Value<'k>) {
    let (ptx, scaled) = (factor.ptx, values.iter().map(|&it| it * factor).collect::<Vec<_>>());
    let words = Value::narrow(&scaled, DType::Fp8);
    let pairs =
        (0..values.len() as u32 / 2).map(|nth| element(&words, DType::F16, nth).fp8_as_f16());
    let rounded = singles(&pairs.collect::<Vec<_>>(), DType::F16);
    (words, rounded.into_iter().fold(ptx.f32(0.0), |sum, it| sum + it))
}
