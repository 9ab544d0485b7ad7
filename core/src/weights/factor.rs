//! The power of two that brings a column's weights into the range of f16.

use std::ops::Range;

use super::strip::Strip;
use super::unpack::decode_chunk;
use super::vectors;
use crate::DType;
use crate::internal::packing::{CHUNK, Entry, Packing, Scales, Shift, Values};

/// The exponent of what a column's largest weight may become. Rounding can't make that overflow.
const LARGEST: i32 = 15;
/// From there down to the least normal f16. Some matrix instructions flush what is less.
const NORMAL_RANGE: f64 = (1 << (LARGEST + 13)) as f64;

impl Strip<'_> {
    /// Writes the factors. A bound from the scales alone serves where it leaves every weight a normal f16.
    pub fn fit(&mut self, k: usize) {
        let (bounds, dtype) = (Bounds::of(self), self.packing.factor_type());
        let [lowest, highest] = if dtype == DType::Bf8 { [-14, 15] } else { [-126, 127] };
        for col in 0..self.columns.len() {
            let [least, most] = bounds.of_column(col);
            let is_narrow = most.is_finite() && most <= least * NORMAL_RANGE;
            let largest = if is_narrow { most } else { self.largest(k, col).into() };
            let above = (largest.to_bits() >> 52) as i32 - 1022;
            let factor =
                f32::from_bits((((above - LARGEST).clamp(lowest, highest) + 127) as u32) << 23);
            dtype.store(self.factors, col as u64, factor.into());
        }
    }

    /// The largest finite weight. Some kernels divide a scale and a min by the factor first. So a scale that
    /// no weight needs becomes zero, and a scale and a min that may cancel count as weights.
    #[cold]
    fn largest(&mut self, k: usize, col: usize) -> f32 {
        let (packing, size, mut largest) = (self.packing, self.record_bytes(), 0.0_f32);
        let chunks = self.lines.chunks(packing.bits as usize).zip(&mut self.records);
        for (first, (lines, records)) in (0..k).step_by(CHUNK as usize).zip(chunks) {
            let (mut codes, mut weights) = ([0; CHUNK as usize], [0.0_f32; CHUNK as usize]);
            for (line, row) in (0..).zip(lines) {
                vectors::unpack(&packing, line, &row[col], &mut codes);
            }
            let record = &mut records[col * size..][..size];
            decode_chunk(&packing, &codes, record, &mut weights);
            let weights = &weights[..weights.len().min(k - first)];
            let depth = packing.group as usize;
            for (group, (weights, codes)) in
                (0_u32..).zip(weights.chunks(depth).zip(codes.chunks(depth)))
            {
                let sizes = weights.iter().filter(|it| it.is_finite()).map(|it| it.abs());
                largest = sizes.fold(largest, f32::max);
                if !matches!(packing.scales, Scales::Plain(_)) {
                    continue;
                }
                let (has_min, is_zero) =
                    (packing.shift == Shift::Min, weights.iter().all(|&it| it == 0.0));
                for entry in packing.entries() {
                    let dtype = packing.entry_type(entry);
                    let bytes = &mut record[packing.entry_at(entry, group) as usize..]
                        [..dtype.size() as usize];
                    let size = dtype.load(bytes, 0).abs() as f32;
                    let is_unused =
                        has_min && entry == Entry::Scale && codes.iter().all(|&it| it == 0);
                    if is_zero || (is_unused && size.is_finite()) {
                        bytes.fill(0);
                    } else if has_min && size.is_finite() {
                        largest = largest.max(size);
                    }
                }
            }
        }
        largest
    }
}

/// The sizes of the floats in a strip's records. A float's top 16 bits are in the order of its size,
/// so all the rows are compared as such halves, whatever else they hold.
struct Bounds {
    packing: Packing,
    /// For each half of a row, without its sign: the least less one, so that zero is last, and the greatest.
    halves: [Vec<i16>; 2],
    halves_per_record: usize,
    dtype: DType,
    /// The halves of a record that have the scales, or the upper level, and those that have the shifts.
    floats: [Range<usize>; 2],
    /// The least size of what a code means, but for zero, and the greatest.
    values: [f64; 2],
}

impl Bounds {
    fn of(strip: &Strip<'_>) -> Self {
        let (packing, count) = (strip.packing, strip.records[0].len() / 2);
        let (mut least, mut most) = (vec![i16::MAX; count], vec![0; count]);
        // The two chunks of a super group have one upper level.
        for row in strip.records.iter().step_by(1 + usize::from(packing.has_two_levels())) {
            for ((half, least), most) in row.as_chunks().0.iter().zip(&mut least).zip(&mut most) {
                let size = i16::from_le_bytes(*half) & i16::MAX;
                (*least, *most) = ((*least).min((size - 1) & i16::MAX), (*most).max(size));
            }
        }
        let halves_of = |entry| {
            let half = |group: u32| packing.entry_at(entry, group) as usize / 2;
            half(0)..half(packing.groups())
        };
        let (entry, floats) = match packing.has_two_levels() {
            true => (Entry::UpperScale, [0..2, 0..0]),
            false => (Entry::Scale, [Entry::Scale, Entry::Shift].map(halves_of)),
        };
        Self {
            packing,
            halves: [least, most],
            halves_per_record: strip.record_bytes() / 2,
            dtype: packing.entry_type(entry),
            floats,
            values: match packing.values {
                Values::Whole => [1.0, f64::from(1 << packing.bits)],
                Values::Table(table) => table.sizes().map(f64::from),
                Values::Fp8 => [1, 0x7e].map(|bits| DType::Fp8.decode(bits)),
            },
        }
    }

    /// No weight is smaller than the first but zero and what a min cancels, and none is larger than the second.
    fn of_column(&self, col: usize) -> [f64; 2] {
        let ([least, most], [least_value, most_value]) = (self.sizes(col, 0), self.values);
        let shifts = || self.sizes(col, 1);
        match self.packing.shift {
            // A signed byte, or a scale and a min of 6 bits each.
            _ if self.packing.has_two_levels() => [least * least_value, most * 128.0 * most_value],
            Shift::Min => [least.min(shifts()[0]), most * most_value + shifts()[1]],
            Shift::FloatZero => [least, most * (most_value + shifts()[1])],
            Shift::Middle | Shift::Zero => [least * least_value, most * most_value],
        }
    }

    /// Bounds on the sizes of a column's scales or of its shifts: on the least that isn't zero, and on the greatest.
    #[inline(always)]
    fn sizes(&self, col: usize, which: usize) -> [f64; 2] {
        let (lower, first) = (usize::from(self.dtype == DType::F32), col * self.halves_per_record);
        let (mut least, mut most) = (i16::MAX, 0);
        for half in self.floats[which].clone().skip(lower).step_by(1 + lower) {
            least = least.min(self.halves[0][first + half]);
            most = most.max(self.halves[1][first + half]);
        }
        let decode = |top: i16, rest: u64| {
            self.dtype.decode(((top as u64) << 16 | rest) >> (16 - 16 * lower))
        };
        let least = decode(least.saturating_add(1), 0);
        [if least.is_nan() { f64::INFINITY } else { least }, decode(most, 0xffff)]
    }
}
