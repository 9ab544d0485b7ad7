//! The mainloop for one row of A by packed weights. Its lanes are k.
//!
//! The eight halves of a line's words hold the codes of an octet side by side, so a line that is
//! widened needs no shuffle. Each weight is used where it is decoded, and never stored.

use std::ops::Range;

use anygemm_core::internal::packing::{CHUNK, Field, Packing, Shift, VECTOR_BYTES, Values};
use fearless_simd::prelude::*;

use super::decoder::{Decoder, MOST_LINES, OCTET};
use super::outer::{A_PITCH, stage_a};
use super::records::Records;
use super::vectors::{load_u16, look_up, widen};
use super::{MOST_LANES, Mainloop, Stages};
use crate::cpu::elements::cut;
use crate::{DType, Result};

const DEPTH: usize = CHUNK as usize;

/// The k whose sum is scaled at once: the group of most formats whose codes have so many bits.
const fn step(bits: u32) -> usize {
    if matches!(bits, 4 | 5 | 8) { 32 } else { 16 }
}

/// The k of a mainloop's whole chunks, if this takes them.
pub fn suited_k<S: Simd>(mainloop: &Mainloop<'_>) -> Option<Range<usize>> {
    let (packing, k) = (&mainloop.decoder?.packing, &mainloop.k);
    let is_suited = mainloop.rows.len() == 1
        && S::f32s::LEN <= OCTET
        && k.len() >= DEPTH
        && packing.sparse().is_none()
        && packing.group as usize >= step(packing.bits);
    is_suited.then(|| k.start..k.end - k.len() % DEPTH)
}

#[cfg_attr(optimized, inline(always))]
pub fn add<S: Simd>(
    simd: S,
    mainloop: &Mainloop<'_>,
    sums: &mut [f32],
    stages: &mut Stages,
) -> Result<()> {
    let Mainloop { b, decoder, ref cols, ref k, .. } = *mainloop;
    let (decoder, lanes) = (decoder.expect("B is packed"), S::f32s::LEN);
    let [codes, records, ..] = decoder.planes(b);
    let staged_a = stages.a.take(MOST_LANES * A_PITCH)?;
    // A vector for each column, whose lanes are added up at the end.
    let dots = stages.b.zeros(cols.len() * lanes)?;
    let records = Records::new(simd, decoder, records);
    let mut chunk = Chunk { simd, decoder, lines: [&[]; _], records };
    for k in cut(k, DEPTH) {
        let (number, count) = (k.start / DEPTH, decoder.packing.lines_per_chunk() as usize);
        for (line, to) in (number * count..).zip(&mut chunk.lines[..count]) {
            *to = codes.bytes[codes.byte(line, 0)..].as_chunks().0;
        }
        let a = &stage_a(simd, mainloop, &k, staged_a)[0];
        for (cols, dots) in cut(cols, lanes).zip(dots.chunks_mut(lanes * lanes)) {
            chunk.records.read(number, cols.start);
            chunk.multiply(a, &cols, dots);
        }
    }
    for (sum, dot) in sums.iter_mut().zip(dots.chunks_exact(lanes)) {
        *sum += S::f32s::from_slice(simd, dot).reduce_sum();
    }
    Ok(())
}

struct Chunk<'a, S: Simd> {
    simd: S,
    decoder: &'a Decoder,
    lines: [&'a [[u8; VECTOR_BYTES as usize]]; MOST_LINES],
    /// Those of the columns that are being multiplied.
    records: Records<'a, S>,
}

impl<S: Simd> Chunk<'_, S> {
    /// Adds the row times as many columns as there are lanes. Each arm compiles the one loop with constants.
    #[cfg_attr(optimized, inline(always))]
    fn multiply(&self, a: &[f32; A_PITCH], cols: &Range<usize>, dots: &mut [f32]) {
        let Packing { bits, values, shift, .. } = self.decoder.packing;
        macro_rules! of_bits {
            ($values:expr, $has_min:expr; $($bits:literal)+) => {
                match bits {
                    $($bits => self.add_dots::<$bits>($values, $has_min, a, cols, dots),)+
                    _ => unreachable!("no format has such codes"),
                }
            };
        }
        match (values, shift) {
            (Values::Whole, Shift::Min) => of_bits!(Values::Whole, true; 2 4 5),
            (Values::Whole, _) => of_bits!(Values::Whole, false; 2 3 4 5 6 8),
            (Values::Table(table), _) => of_bits!(Values::Table(table), false; 2 3 4),
            (Values::Fp8, _) => of_bits!(Values::Fp8, false; 8),
        }
    }

    /// A step's sum is scaled as a whole. Weights with a min are made one by one, since it may cancel them.
    #[cfg_attr(optimized, inline(always))]
    fn add_dots<const BITS: u32>(
        &self,
        values: Values,
        has_min: bool,
        a: &[f32; A_PITCH],
        cols: &Range<usize>,
        dots: &mut [f32],
    ) {
        let (simd, lanes, zero) = (self.simd, S::f32s::LEN, S::f32s::splat(self.simd, 0.0));
        let (packing, count) = (&self.decoder.packing, cols.len().min(lanes));
        let (mut lines, mut steps) = (self.lines, [[zero; 2]; DEPTH / step(2)]);
        unroll!(line < BITS as usize => lines[line] = &lines[line][cols.start..][..count]; 0 1 2 3 4 5 6 7);
        unroll!(nth < DEPTH / step(BITS) => {
            let [scales, offsets] = self.records.groups[(nth * step(BITS)) >> packing.group.ilog2()];
            steps[nth] = [scales, if has_min { offsets } else { offsets + packing.middle() as f32 }];
        }; 0 1 2 3 4 5 6 7);
        for (col, dot) in (0..count).zip(dots.chunks_exact_mut(lanes)) {
            let mut sums = [S::f32s::from_slice(simd, dot), zero];
            for first in (0..OCTET).step_by(lanes) {
                let mut halves = [S::u32s::splat(simd, 0); MOST_LINES];
                unroll!(line < BITS as usize => {
                    halves[line] = load_u16(simd, &lines[line][col][2 * first..]);
                }; 0 1 2 3 4 5 6 7);
                unroll!(nth < DEPTH / step(BITS) => {
                    let scale = S::f32s::splat(simd, steps[nth][0][col]);
                    let (offset, mut sum) = (S::f32s::splat(simd, steps[nth][1][col]), zero);
                    unroll!(octet < step(BITS) / OCTET => {
                        let k = nth * step(BITS) + octet * OCTET;
                        let codes = codes::<S, BITS>(&halves, k as u32);
                        let whole: S::f32s = codes.cast_signed().to_float();
                        let value = match values {
                            Values::Whole if has_min => whole.mul_add(scale, offset),
                            Values::Whole => whole - offset,
                            Values::Table(_) => look_up(simd, &self.decoder.table, codes),
                            Values::Fp8 => widen::<S>(DType::Fp8, codes),
                        };
                        let a = S::f32s::from_slice(simd, &a[k + first..][..lanes]);
                        sum = if octet == 0 { value * a } else { value.mul_add(a, sum) };
                    }; 0 1 2 3);
                    let total = &mut sums[nth % 2];
                    *total = if has_min { sum + *total } else { sum.mul_add(scale, *total) };
                }; 0 1 2 3 4 5 6 7);
            }
            (sums[0] + sums[1]).store_slice(dot);
        }
    }
}

/// The codes of the octet that starts at `k`.
#[cfg_attr(optimized, inline(always))]
fn codes<S: Simd, const BITS: u32>(halves: &[S::u32s; MOST_LINES], k: u32) -> S::u32s {
    let mut codes = S::u32s::splat(halves[0].token(), 0);
    unroll!(power < 4 => if let Some(field) = Field::of(BITS, 1 << power) {
        let [line, _, bit] = field.place(k);
        codes |= ((halves[line as usize] >> bit) & ((1 << field.bits) - 1)) << field.lowest;
    }; 0 1 2 3);
    codes
}
