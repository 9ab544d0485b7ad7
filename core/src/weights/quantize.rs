//! Rounding to the nearest code. Every scale is rounded away from zero, so that no value is clipped.

use super::column::Column;
use crate::internal::packing::{Entry, Packing, SUPER_GROUP, Scales, Shift, Values};
use crate::{DType, Layout, WeightFormat};

/// The largest lower scale or min that GGUF's Q4_K holds, and the largest lower scale of Q6_K.
const MOST_WITH_MIN: f32 = 63.0;
const MOST_SIGNED: f32 = 127.0;

pub(super) fn can_make(format: WeightFormat) -> bool {
    let is_linear = format.values == Values::Whole && format.shift != Shift::FloatZero;
    (is_linear && format.takes_codes())
        || [WeightFormat::Q5_0, WeightFormat::Q4_K, WeightFormat::Q6_K].contains(&format)
}

/// Copies a matrix into columns that are `depth` apart, in the order of its memory.
pub(super) fn gather(bytes: &[u8], matrix: Layout, columns: &mut [f32], depth: usize) {
    #[inline(always)]
    fn copy(matrix: Layout, columns: &mut [f32], depth: usize, load: impl Fn(u64) -> f32) {
        let (rows, cols) = (matrix.rows(), matrix.cols());
        let down = matrix.row_stride().unsigned_abs() < matrix.col_stride().unsigned_abs();
        // A few rows stay in the cache while each column takes its part.
        let height = if down { rows } else { 8 };
        for first in (0..rows).step_by(height) {
            for (col, column) in columns.chunks_mut(depth).take(cols).enumerate() {
                for (row, to) in (first..).zip(&mut column[first..rows.min(first + height)]) {
                    *to = load(matrix.index(row, col));
                }
            }
        }
    }
    match matrix.dtype() {
        // The types of real models get loops of their own.
        DType::F32 => copy(matrix, columns, depth, |at| DType::F32.load(bytes, at) as f32),
        DType::F16 => copy(matrix, columns, depth, |at| DType::F16.load(bytes, at) as f32),
        DType::Bf16 => copy(matrix, columns, depth, |at| DType::Bf16.load(bytes, at) as f32),
        dtype => copy(matrix, columns, depth, |at| dtype.load(bytes, at) as f32),
    }
}

/// Quantises a column that zeros pad to whole chunks, or says why it can't be.
pub(super) fn column(values: &[f32], to: &mut Column) -> Result<(), String> {
    if !values.iter().fold(true, |finite, value| finite & value.is_finite()) {
        let row = values.iter().take_while(|value| value.is_finite()).count();
        return Err(format!("its row {row} is {} in f32", values[row]));
    }
    let packing = to.packing;
    match packing.scales {
        Scales::Plain(dtype) => one_level(&packing, dtype, values, to),
        _ => (0..to.uppers.len()).try_for_each(|index| {
            two_levels(&packing, index, &values[index * SUPER_GROUP as usize..], to)
        }),
    }
}

fn one_level(
    packing: &Packing,
    dtype: DType,
    values: &[f32],
    to: &mut Column,
) -> Result<(), String> {
    let top = top_code(packing);
    let groups = values.chunks(to.group).zip(to.codes.chunks_mut(to.group));
    for (index, (values, codes)) in groups.take(to.k.div_ceil(to.group)).enumerate() {
        let [below, above] = reach(values);
        let (scale, zero) = if packing.shift == Shift::Zero {
            let scale = rounded_out(dtype, (f64::from(below) + f64::from(above)) / f64::from(top))?;
            (scale, steps(below, scale).round().min(top))
        } else {
            (
                rounded_out(dtype, symmetric(packing, [below, above]).into())?,
                packing.middle() as f32,
            )
        };
        dtype.store(&mut to.scales, index as u64, scale.into());
        to.shifts.get_mut(index).into_iter().for_each(|to| *to = zero as u8);
        encode(values, scale, zero, top, codes);
    }
    Ok(())
}

/// Quantises the super-group that `values` starts with.
fn two_levels(
    packing: &Packing,
    index: usize,
    values: &[f32],
    to: &mut Column,
) -> Result<(), String> {
    const MOST_GROUPS: usize = 16;
    let (span, group, top) = (SUPER_GROUP as usize, to.group, top_code(packing));
    let (values, groups) = (&values[..span], span / group);
    let (mut scales, mut mins) = ([0.0; MOST_GROUPS], [0.0; MOST_GROUPS]);
    let with_min = packing.shift == Shift::Min;
    for (at, values) in values.chunks(group).enumerate() {
        let [below, above] = reach(values);
        (scales[at], mins[at]) =
            if with_min { (above, below) } else { (symmetric(packing, [below, above]), 0.0) };
    }
    let upper_min = factor_out(&mut mins, MOST_WITH_MIN)?;
    if with_min {
        scales.iter_mut().zip(mins).for_each(|(it, min)| *it = (*it + upper_min * min) / top);
    }
    let upper = factor_out(&mut scales, if with_min { MOST_WITH_MIN } else { MOST_SIGNED })?;
    let uppers = [upper, -upper_min].map(f64::from).into_iter().take(1 + usize::from(with_min));
    for (at, value) in (0..).zip(uppers) {
        packing.entry_type(Entry::UpperScale).store(&mut to.uppers[index], at, value);
    }
    let codes = to.codes[index * span..].chunks_mut(group);
    for (at, (values, codes)) in values.chunks(group).zip(codes).enumerate() {
        to.scales[index * groups + at] = scales[at] as i8 as u8;
        to.shifts.get_mut(index * groups + at).into_iter().for_each(|to| *to = mins[at] as u8);
        let scale = upper * scales[at];
        encode(
            values,
            scale,
            packing.middle() as f32 + steps(upper_min * mins[at], scale),
            top,
            codes,
        );
    }
    Ok(())
}

/// Makes the values whole numbers of at most `most` times an f16, and gives that.
fn factor_out(values: &mut [f32], most: f32) -> Result<f32, String> {
    let largest = values.iter().fold(0.0, |largest, value| value.abs().max(largest));
    let upper = rounded_out(DType::F16, f64::from(largest) / f64::from(most))?;
    values.iter_mut().for_each(|it| *it = steps(it.abs(), upper).ceil().min(most).copysign(*it));
    Ok(upper)
}

fn top_code(packing: &Packing) -> f32 {
    ((1 << packing.bits) - 1) as f32
}

/// How far a group reaches below zero, and above it. Groups are whole numbers of 16.
fn reach(values: &[f32]) -> [f32; 2] {
    // Lanes of their own let the compiler use vectors.
    let (mut least, mut most) = ([0.0_f32; 8], [0.0_f32; 8]);
    for values in values.as_chunks::<8>().0 {
        for (lane, &value) in values.iter().enumerate() {
            least[lane] = if value < least[lane] { value } else { least[lane] };
            most[lane] = if value > most[lane] { value } else { most[lane] };
        }
    }
    [least, most].map(|lanes| lanes.iter().fold(0.0, |far, it| it.abs().max(far)))
}

/// There is one more code below the middle than above it. The scale's sign gives it to the side
/// that reaches further.
fn symmetric(packing: &Packing, [below, above]: [f32; 2]) -> f32 {
    let middle = packing.middle() as f32;
    let size = (below.max(above) / middle).max(below.min(above) / (middle - 1.0));
    if above > below { -size } else { size }
}

/// The value of `dtype` that is nearest to `scale`, and no nearer to zero.
fn rounded_out(dtype: DType, scale: f64) -> Result<f32, String> {
    let bits = dtype.encode(scale);
    let rounded = dtype.decode(bits + u64::from(dtype.decode(bits).abs() < scale.abs()));
    if !rounded.is_finite() {
        return Err(format!("it needs a scale of {scale:e}, which {dtype} can't hold"));
    }
    Ok(rounded as f32)
}

/// A group of zeros has a scale of zero, and takes no steps.
fn steps(value: f32, scale: f32) -> f32 {
    if scale == 0.0 { 0.0 } else { value / scale }
}

fn encode(values: &[f32], scale: f32, zero: f32, top: f32, codes: &mut [u8]) {
    /// Adding this rounds to a whole number, and leaves that in the low bits.
    const ROUNDER: f32 = (1 << 23) as f32;
    for (code, &value) in codes.iter_mut().zip(values) {
        *code = ((steps(value, scale) + zero).clamp(0.0, top) + ROUNDER).to_bits() as u8;
    }
}
