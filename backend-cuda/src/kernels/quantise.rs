//! Quantises a matrix to bytes, with a scale and a sum for each group of a row, or with a scale for the row.
//!
//! A thread writes one vector, which has two runs of neighbours along k. A group's threads are lanes of one wave.

use std::mem::offset_of;

use anygemm_core::DType;
use anygemm_core::internal::arguments::CopyArguments;
use anygemm_core::internal::packing::{VECTOR_BYTES, VECTOR_WORDS};
use anygemm_core::internal::quantise::{Quantise, Quantised};
use anygemm_core::internal::real::Real;

use super::global::Matrix;
use super::repack::Copy;
use super::row::Row;
use crate::ptx::{Address, ORIGIN, Type, Value, element, singles};

const RUN: u32 = VECTOR_BYTES / 2;

pub fn kernel<'k>(quantise: &Quantise, copy: &Copy<'k>) {
    let scales = copy.argument(Type::U64, offset_of!(CopyArguments, scales), "scales");
    let kernel = if quantise.quantised.by_rows { by_rows } else { by_groups };
    kernel(quantise, copy, scales);
}

fn by_groups<'k>(quantise: &Quantise, copy: &Copy<'k>, entries: Value<'k>) {
    let ptx = copy.block.ptx;
    let (index, lanes) =
        (copy.block * Quantise::THREADS + ptx.thread(), quantise.lanes() / VECTOR_WORDS);
    let [row, position] = quantise.position(index * VECTOR_WORDS, copy.cols);
    let [from, to] = copy.rows_at(row, quantise.batched);
    ptx.admit_next_kernel();
    ptx.wait_for_previous_kernel();
    let values = shuffled(quantise, &load(quantise, from, position));

    ptx.comment("The group's largest magnitude.");
    let own = magnitudes(&values).into_iter().fold(ptx.u32(0), Value::max);
    let [factor, scale] = factors(quantise, ptx.over_lanes(own, 0..lanes.ilog2(), Value::max));

    ptx.comment("The bytes.");
    let (words, sum) = round(quantise, &values, factor);
    let exists = to.extents[0].gt(0);
    let is_written = exists & position.lt(quantise.written(copy.cols));
    Address::global(to.address + position.wide()).store(&words, VECTOR_BYTES, is_written);

    let bytes = Quantised::ENTRIES * DType::F32.size();
    let sum = scale * ptx.over_lanes(sum, 0..lanes.ilog2(), |x, y| x + y);
    let leads = exists & (index % lanes).eq(0);
    Address::global(entries + (index / lanes).wide() * bytes).store(&[scale, sum], bytes, leads);
}

fn by_rows<'k>(quantise: &Quantise, copy: &Copy<'k>, scales: Value<'k>) {
    let (ptx, [from, to]) = (copy.block.ptx, copy.rows_at(copy.block, quantise.batched));
    ptx.admit_next_kernel();
    ptx.wait_for_previous_kernel();
    let row = Row::read(
        [ptx.thread() * VECTOR_BYTES, quantise.written(copy.cols)],
        [Quantise::THREADS, VECTOR_BYTES],
        |position| load(quantise, from, position),
    );

    ptx.comment("The row's largest magnitude.");
    let largest =
        row.largest([Quantise::THREADS, 1], |words| magnitudes(&shuffled(quantise, words)));
    let [factor, scale] = factors(quantise, largest);
    Address::global(scales + copy.block.wide() * 4).store(&[scale], 4, ptx.thread().eq(0));

    ptx.comment("The bytes.");
    row.each_vector(|position, words| {
        let (words, _) = round(quantise, &shuffled(quantise, words), factor);
        Address::global(to.address + position.wide()).store(&words, VECTOR_BYTES, ptx.always());
    });
}

/// The k from a vector's first run to its second: half a span.
fn apart(quantised: Quantised) -> u32 {
    RUN.max(quantised.span / 2)
}

/// The words of both runs of the vector at a `position` in the copy of a `row`.
fn load<'k>(quantise: &Quantise, row: Matrix<'k>, position: Value<'k>) -> Vec<Value<'k>> {
    let (zero, first) = (position.ptx.u32(0), quantise.quantised.k_at(position));
    let run = |k: u32| row.from([zero, first + k]).load_run(quantise.from, RUN);
    [0, apart(quantise.quantised)].map(run).concat()
}

/// Their elements as f32, in the order of the vector's bytes.
fn shuffled<'k>(
    &Quantise { from, quantised, .. }: &Quantise,
    words: &[Value<'k>],
) -> Vec<Value<'k>> {
    let (runs, ks) = (singles(words, from), (0..VECTOR_BYTES).map(|it| quantised.k_at(it)));
    ks.map(|k| runs[(k / apart(quantised) * RUN + k % RUN) as usize]).collect()
}

fn magnitudes<'k>(values: &[Value<'k>]) -> Vec<Value<'k>> {
    values.iter().map(|it| Quantise::magnitude(it.cast(Type::U32))).collect()
}

/// What elements with this `largest` magnitude are multiplied by, and their scale. The inverse of a quarter
/// of any peak is a normal number.
fn factors<'k>(quantise: &Quantise, largest: Value<'k>) -> [Value<'k>; 2] {
    let (peak, top) = (Quantise::peak(largest).cast(Type::F32), quantise.top());
    [(peak * peak.number(0.25)).recip() * peak.number(top / 4.0), peak * peak.number(1.0 / top)]
}

/// The words of `values` times `factor` as bytes, and the sum of those as an f32.
fn round<'k>(
    quantise: &Quantise,
    values: &[Value<'k>],
    factor: Value<'k>,
) -> (Vec<Value<'k>>, Value<'k>) {
    if quantise.to.is_integer() { to_integers(values, factor) } else { to_floats(values, factor) }
}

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

fn to_floats<'k>(values: &[Value<'k>], factor: Value<'k>) -> (Vec<Value<'k>>, Value<'k>) {
    let (ptx, scaled) = (factor.ptx, values.iter().map(|&it| it * factor).collect::<Vec<_>>());
    let words = Value::narrow(&scaled, DType::Fp8);
    let pairs =
        (0..values.len() as u32 / 2).map(|nth| element(&words, DType::F16, nth).fp8_as_f16());
    let rounded = singles(&pairs.collect::<Vec<_>>(), DType::F16);
    (words, rounded.into_iter().fold(ptx.f32(0.0), |sum, it| sum + it))
}
