//! The power of two that brings a column's weights into the range of f16.

use super::column::Column;
use super::unpack::decode_chunk;
use super::vectors;
use crate::DType;
use crate::internal::packing::{CHUNK, Entry, Packing, Scales, Shift, Values};

/// The exponent of what a column's largest weight may become. Rounding can't make that overflow.
const LARGEST: i32 = 15;
/// From there down to the least normal f16. Some matrix instructions flush what is less.
const NORMAL_RANGE: f64 = (1 << (LARGEST + 13)) as f64;

impl Column {
    /// The factor. A bound from the scales alone serves where it leaves every weight a normal f16.
    pub(super) fn fit(&mut self) -> f32 {
        let [least, most] = self.bounds();
        let is_narrow = most.is_finite() && most <= least * NORMAL_RANGE;
        let largest = if is_narrow { most } else { self.largest().into() };
        let lowest = if self.packing.factor_type() == DType::Bf8 { -14 } else { f32::MIN_EXP - 1 };
        let above = (largest.to_bits() >> 52) as i32 - 1022;
        f32::from_bits((((above - LARGEST).max(lowest) + 127) as u32) << 23)
    }

    /// No weight is smaller than the first but zero and what a min cancels, and none is larger than the second.
    fn bounds(&self) -> [f64; 2] {
        let (packing, [least_value, most_value]) = (&self.packing, self.value_sizes);
        if packing.has_two_levels() {
            let [least, most] =
                sizes(self.uppers.as_flattened(), packing.entry_type(Entry::UpperScale));
            // A signed byte, or a scale and a min of 6 bits each.
            return [least * least_value, most * 128.0 * most_value];
        }
        let [least, most] = sizes(&self.scales, packing.entry_type(Entry::Scale));
        let shifts = || sizes(&self.shifts, packing.entry_type(Entry::Shift));
        match packing.shift {
            Shift::Min => [least.min(shifts()[0]), most * most_value + shifts()[1]],
            Shift::FloatZero => [least, most * (most_value + shifts()[1])],
            Shift::Middle | Shift::Zero => [least * least_value, most * most_value],
        }
    }

    /// The largest finite weight. A group of zeros loses its scale, which the factor might make overflow.
    #[cold]
    fn largest(&mut self) -> f32 {
        let (packing, mut largest) = (self.packing, 0.0_f32);
        let [scale_bytes, shift_bytes] = Self::bytes_per_chunk(&packing);
        let chunks = self.lines.chunks(packing.bits as usize).take(self.k.div_ceil(CHUNK as usize));
        for (chunk, lines) in chunks.enumerate() {
            let codes = vectors::codes_of(&packing, lines);
            let upper = self.uppers.get(chunk / 2).filter(|_| packing.has_two_levels());
            let scales = &mut self.scales[chunk * scale_bytes..][..scale_bytes];
            let shifts = &mut self.shifts[chunk * shift_bytes..][..shift_bytes];
            let record = [upper.map_or(&[][..], |it| it), scales, shifts, &[0; 4]].concat();
            let mut weights = [0.0_f32; CHUNK as usize];
            decode_chunk(&packing, &codes, &record, &mut weights);
            let groups = packing.groups() as usize;
            for (group, weights) in weights.chunks(packing.group as usize).enumerate() {
                let sizes = weights.iter().filter(|it| it.is_finite()).map(|it| it.abs());
                largest = sizes.fold(largest, f32::max);
                if matches!(packing.scales, Scales::Plain(_)) && weights.iter().all(|&it| it == 0.0)
                {
                    for bytes in [&mut *scales, &mut *shifts] {
                        let size = bytes.len() / groups;
                        bytes[group * size..][..size].fill(0);
                    }
                }
            }
        }
        largest
    }
}

/// The least size of what a code means, but for zero, and the greatest.
pub fn value_sizes(packing: &Packing) -> [f64; 2] {
    match packing.values {
        Values::Whole => [1.0, f64::from(1 << packing.bits)],
        Values::Table(table) => table.sizes().map(f64::from),
        Values::Fp8 => [1, 0x7e].map(|bits| DType::Fp8.decode(bits)),
    }
}

/// The least size among these floats that isn't zero, and the greatest. Their bits are in the order of their sizes.
fn sizes(bytes: &[u8], dtype: DType) -> [f64; 2] {
    macro_rules! of_words {
        ($word:ty) => {{
            let sizes =
                bytes.as_chunks().0.iter().map(|it| <$word>::from_le_bytes(*it) & <$word>::MAX);
            let below =
                sizes.clone().map(|it| it.wrapping_sub(1) & <$word>::MAX).min().unwrap_or(0);
            [below.saturating_add(1), sizes.max().unwrap_or(0)]
                .map(|bits| dtype.decode(bits as u64))
        }};
    }
    let [least, most] = if dtype.size() == 2 { of_words!(i16) } else { of_words!(i32) };
    [if least.is_nan() { f64::INFINITY } else { least }, most]
}
