//! Decodes a chunk of packed weights into a panel, with a column in each lane.

use std::ops::Range;

use anygemm_core::internal::packing::{CHUNK, Packing, Shift, VECTOR_BYTES, Values};
use fearless_simd::prelude::*;

use super::decoder::{Decoder, MOST_LINES, OCTET};
use super::dense::panel_width;
use super::records::Records;
use super::vectors::{WORDS, load_words, look_up, prefetch, widen};
use crate::DType;
use crate::cpu::elements::{Elements, cut};

/// How many bytes ahead in a line the codes are prefetched.
const AHEAD: usize = 1024;

pub struct Reader<'a, S: Simd> {
    simd: S,
    decoder: &'a Decoder,
    codes: Elements<'a>,
    /// The chunk that is being decoded: each word of each line, and its records.
    lines: [[S::u32s; WORDS]; MOST_LINES],
    records: Records<'a, S>,
}

impl<'a, S: Simd> Reader<'a, S> {
    pub fn new(simd: S, decoder: &'a Decoder, weights: Elements<'a>) -> Self {
        let ([codes, records, ..], lines) =
            (decoder.planes(weights), [[S::u32s::splat(simd, 0); _]; _]);
        Self { simd, decoder, codes, lines, records: Records::new(simd, decoder, records) }
    }

    /// Fills a panel with the first `k` of a chunk, rounded up to octets.
    #[inline(never)]
    pub fn decode(&mut self, k: &Range<usize>, cols: &Range<usize>, panel: &mut [f32]) {
        self.simd.vectorize(
            #[inline(always)]
            || {
                for side in cut(cols, S::f32s::LEN) {
                    self.read(k.start / CHUNK as usize, side.start);
                    self.decode_side(
                        k.len().div_ceil(OCTET),
                        &mut panel[side.start - cols.start..],
                    );
                }
            },
        );
    }

    /// Brings each word of a chunk of the columns from `col` on into a vector of its own.
    #[cfg_attr(optimized, inline(always))]
    fn read(&mut self, chunk: usize, col: usize) {
        self.records.read(chunk, col);
        let Elements { bytes, layout } = &self.codes;
        let per_chunk = self.decoder.packing.lines_per_chunk() as usize;
        let count = per_chunk.min(layout.rows() - chunk * per_chunk);
        let lines = &bytes[self.codes.byte(chunk * per_chunk, col * WORDS)..];
        for (line, to) in self.lines[..count].iter_mut().enumerate() {
            let bytes = &lines[4 * line * layout.row_stride() as usize..];
            if let Some(ahead) = bytes.get(AHEAD..AHEAD + WORDS * S::u8s::LEN) {
                prefetch(ahead);
            }
            *to = load_words(self.simd, bytes, VECTOR_BYTES as usize);
        }
    }

    /// Each arm compiles the one loop with constants, which take its questions out of it.
    #[cfg_attr(optimized, inline(always))]
    fn decode_side(&self, octets: usize, to: &mut [f32]) {
        use {Shift::*, Values::*};
        let packing = &self.decoder.packing;
        if let Some(dtype) = packing.sparse() {
            return self.expand(dtype, octets, to);
        }
        match (packing.values, packing.shift) {
            (Whole, Middle) => self.dequantize(Whole, Middle, octets, to),
            (Whole, Zero) => self.dequantize(Whole, Zero, octets, to),
            (Whole, FloatZero) => self.dequantize(Whole, FloatZero, octets, to),
            (Whole, Min) => self.dequantize(Whole, Min, octets, to),
            (Table(table), Middle) => self.dequantize(Table(table), Middle, octets, to),
            (Fp8, Middle) => self.dequantize(Fp8, Middle, octets, to),
            (Table(_) | Fp8, _) => unreachable!("only whole codes are shifted"),
        }
    }

    /// Core's decode runs a lane at a time, as it does for [`Records`].
    #[cfg_attr(optimized, inline(always))]
    fn dequantize(&self, values: Values, shift: Shift, octets: usize, to: &mut [f32]) {
        let packing = Packing { values, shift, ..self.decoder.packing };
        let (table, width) = (self.decoder.table, panel_width::<f32, S>());
        let groups = cut(&(0..octets), packing.group as usize / OCTET);
        for (octets, &[scales, offsets]) in groups.zip(&self.records.groups) {
            for octet in octets {
                let (pairs, to) = (self.pairs(octet), Self::octet_of(to, octet));
                unroll!(k < OCTET => {
                    let code = if k.is_multiple_of(2) { pairs[k / 2] & 0xffff } else { pairs[k / 2] >> 16 };
                    let mut weights: S::f32s = match values {
                        Values::Whole => code.cast_signed().to_float(),
                        Values::Table(_) => look_up(self.simd, &table, code),
                        Values::Fp8 => widen::<S>(DType::Fp8, code),
                    };
                    for lane in 0..S::f32s::LEN {
                        weights[lane] = packing.weight((weights[lane], 0), [scales[lane], offsets[lane]]);
                    }
                    weights.store_slice(&mut to[k * width..][..S::f32s::LEN]);
                });
            }
        }
    }

    /// The whole codes of an octet, one in each half of a word.
    #[cfg_attr(optimized, inline(always))]
    fn pairs(&self, octet: usize) -> [S::u32s; WORDS] {
        let [widest, others @ ..] = &self.decoder.fields[octet];
        let mut pairs = self.lines[widest.line];
        unroll!(word < WORDS => pairs[word] = (pairs[word] >> widest.down) & widest.mask);
        for field in others.iter().take_while(|field| field.mask != 0) {
            let line = &self.lines[field.line];
            unroll!(word < WORDS => pairs[word] |= ((line[word] >> field.down) & field.mask) << field.up);
        }
        pairs
    }

    /// Spreads the values that sparse weights keep, with zeros between them.
    #[cfg_attr(optimized, inline(always))]
    fn expand(&self, dtype: DType, octets: usize, to: &mut [f32]) {
        let (zero, width) = (S::f32s::splat(self.simd, 0.0), panel_width::<f32, S>());
        for k in (0..octets * OCTET).step_by(4) {
            let [line, byte, bit] = self.decoder.packing.kept_place(k as u32);
            let pair = self.lines[line as usize][byte as usize / 4] >> (byte % 4 * 8);
            let kept = [widen::<S>(dtype, pair), widen::<S>(dtype, pair >> (8 * dtype.size()))];
            let nibble = self.records.word(bit as usize / 32) >> (bit % 32);
            let positions = [nibble & 3, (nibble >> 2) & 3];
            unroll!(at < 4 => {
                let first = positions[0].simd_eq(at as u32).select(kept[0], zero);
                let weight = positions[1].simd_eq(at as u32).select(kept[1], first);
                weight.store_slice(&mut to[(k + at) * width..][..S::f32s::LEN]);
            }; 0 1 2 3);
        }
    }

    /// An octet's rows of a panel, under one check of bounds.
    #[cfg_attr(optimized, inline(always))]
    fn octet_of(side: &mut [f32], octet: usize) -> &mut [f32] {
        let width = panel_width::<f32, S>();
        &mut side[octet * OCTET * width..][..OCTET * width]
    }
}
