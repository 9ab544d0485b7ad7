//! Decodes a chunk of packed weights into a panel, with a column in each lane.

use std::ops::Range;

use anygemm_core::internal::packing::{
    CHUNK, Entry, Packing, Scales, Shift, VECTOR_BYTES, VECTOR_WORDS, Values,
};
use fearless_simd::prelude::*;

use super::MOST_LANES;
use super::decoder::{Decoder, EntryPlace, OCTET};
use super::dense::panel_width;
use super::vectors::{load, look_up, prefetch, widen};
use crate::DType;
use crate::cpu::elements::{Elements, cut};

const ENTRIES: usize = Entry::ALL.len();
/// How many bytes ahead in a line the codes are prefetched.
const AHEAD: usize = 1024;
const WORDS: usize = VECTOR_WORDS as usize;
/// Of a chunk: the lines of 8-bit codes, and the words of a record with two f32 for each octet.
const MOST_LINES: usize = 8;
const MOST_RECORD_WORDS: usize = 2 * CHUNK as usize / OCTET;

pub struct Reader<'a, S: Simd> {
    simd: S,
    decoder: &'a Decoder,
    codes: Elements<'a>,
    records: Elements<'a>,
    record_words: usize,
    /// The chunk that is being decoded: each word of each line, and each word of the record.
    lines: [[S::u32s; WORDS]; MOST_LINES],
    record: [S::u32s; MOST_RECORD_WORDS],
}

impl<'a, S: Simd> Reader<'a, S> {
    pub fn new(simd: S, decoder: &'a Decoder, weights: Elements<'a>) -> Self {
        let ([codes, records, ..], zero) = (decoder.planes(weights), S::u32s::splat(simd, 0));
        let (lines, record) = ([[zero; WORDS]; MOST_LINES], [zero; MOST_RECORD_WORDS]);
        let record_words = decoder.packing.record_words() as usize;
        Self { simd, decoder, codes, records, record_words, lines, record }
    }

    /// Fills a panel with the first `k` of a chunk, rounded up to octets.
    #[inline(never)]
    pub fn decode(&mut self, k: &Range<usize>, cols: &Range<usize>, panel: &mut [f32]) {
        self.simd.vectorize(
            #[inline(always)]
            || {
                for side in cut(cols, S::f32s::LEN) {
                    self.read(k.start / CHUNK as usize, &side);
                    self.decode_side(
                        k.len().div_ceil(OCTET),
                        &mut panel[side.start - cols.start..],
                    );
                }
            },
        );
    }

    /// Brings each word of a chunk of some columns into a vector of its own.
    #[inline(always)]
    fn read(&mut self, chunk: usize, cols: &Range<usize>) {
        let words = self.record_words;
        let records =
            self.records.bytes[self.records.byte(chunk, cols.start * words)..].as_chunks().0;
        let records = &records[..cols.len() * words];
        for (word, vector) in self.record[..words].iter_mut().enumerate() {
            let (lanes, last) = (vector.as_mut_slice(), records.len() - 1);
            unroll!(lane < S::u32s::LEN => {
                lanes[lane] = u32::from_le_bytes(records[last.min(lane * words + word)]);
            });
        }
        let (simd, size) = (self.simd, S::u8s::LEN);
        let per_chunk = self.decoder.packing.lines_per_chunk() as usize;
        let lines = chunk * per_chunk..self.codes.layout.rows().min((chunk + 1) * per_chunk);
        for (line, to) in lines.zip(&mut self.lines) {
            let mut bytes = &self.codes.bytes[self.codes.byte(line, cols.start * WORDS)..];
            if let Some(ahead) = bytes.get(AHEAD..AHEAD + WORDS * size) {
                prefetch(ahead);
            }
            let mut padded;
            if cols.len() < S::u32s::LEN {
                padded = [0; MOST_LANES * VECTOR_BYTES as usize];
                let count = cols.len() * VECTOR_BYTES as usize;
                padded[..count].copy_from_slice(&bytes[..count]);
                bytes = &padded;
            }
            let (bytes, mut vectors) = (&bytes[..WORDS * size], *to);
            unroll!(at < WORDS => vectors[at] = load(simd, &bytes[at * size..]).bitcast());
            let (left, right) =
                (vectors[0].deinterleave(vectors[1]), vectors[2].deinterleave(vectors[3]));
            let (even, odd) = (left.0.deinterleave(right.0), left.1.deinterleave(right.1));
            *to = [even.0, odd.0, even.1, odd.1];
        }
    }

    /// Each arm compiles the one loop with constants, which take its questions out of it.
    #[inline(always)]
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

    /// Core's decode runs on one lane's f32 at a time, and the compiler makes vectors of those loops.
    /// Given vectors, it would be too large to be inlined, and so couldn't use their instructions.
    #[inline(always)]
    fn dequantize(&self, values: Values, shift: Shift, octets: usize, to: &mut [f32]) {
        // Scales of one level get an upper level of 1, so that no lane asks which they are.
        let packing = Packing { values, shift, scales: Scales::TwoLevel, ..self.decoder.packing };
        let mut entries = [S::f32s::splat(self.simd, 1.0); ENTRIES];
        let (table, width) = (self.decoder.table, panel_width::<f32, S>());
        let groups = cut(&(0..octets), packing.group as usize / OCTET);
        self.read_entries(
            &self.decoder.entries[0],
            [Entry::UpperScale, Entry::UpperMin],
            &mut entries,
        );
        for (octets, places) in groups.zip(&self.decoder.entries) {
            self.read_entries(places, [Entry::Scale, Entry::Shift], &mut entries);
            let [mut scales, mut offsets] = [entries[0]; 2];
            for lane in 0..S::f32s::LEN {
                let entries =
                    [entries[0][lane], entries[1][lane], entries[2][lane], entries[3][lane]];
                [scales[lane], offsets[lane]] = group(packing, entries);
            }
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

    /// Widens those of two entries that the format has.
    #[inline(always)]
    fn read_entries(
        &self,
        places: &[Option<EntryPlace>; ENTRIES],
        entries: [Entry; 2],
        to: &mut [S::f32s; ENTRIES],
    ) {
        unroll!(at < 2 => {
            if let Some(EntryPlace { word, down, mask, dtype }) = places[entries[at] as usize] {
                to[entries[at] as usize] = widen::<S>(dtype, (self.record[word] >> down) & mask);
            }
        }; 0 1);
    }

    /// The whole codes of an octet, one in each half of a word.
    #[inline(always)]
    fn pairs(&self, octet: usize) -> [S::u32s; WORDS] {
        let (widest, others) = self.decoder.fields[octet].split_at(1);
        let mut pairs = self.lines[widest[0].line];
        unroll!(word < WORDS => pairs[word] = (pairs[word] >> widest[0].down) & widest[0].mask);
        for field in &others[..self.decoder.field_count - 1] {
            let line = &self.lines[field.line];
            unroll!(word < WORDS => pairs[word] |= ((line[word] >> field.down) & field.mask) << field.up);
        }
        pairs
    }

    /// Spreads the values that sparse weights keep, with zeros between them.
    #[inline(always)]
    fn expand(&self, dtype: DType, octets: usize, to: &mut [f32]) {
        let (zero, width) = (S::f32s::splat(self.simd, 0.0), panel_width::<f32, S>());
        for k in (0..octets * OCTET).step_by(4) {
            let [line, byte, bit] = self.decoder.packing.kept_place(k as u32);
            let pair = self.lines[line as usize][byte as usize / 4] >> (byte % 4 * 8);
            let kept = [widen::<S>(dtype, pair), widen::<S>(dtype, pair >> (8 * dtype.size()))];
            let nibble = self.record[bit as usize / 32] >> (bit % 32);
            let positions = [nibble & 3, (nibble >> 2) & 3];
            unroll!(at < 4 => {
                let first = positions[0].simd_eq(at as u32).select(kept[0], zero);
                let weight = positions[1].simd_eq(at as u32).select(kept[1], first);
                weight.store_slice(&mut to[(k + at) * width..][..S::f32s::LEN]);
            }; 0 1 2 3);
        }
    }

    /// An octet's rows of a panel, under one check of bounds.
    #[inline(always)]
    fn octet_of(side: &mut [f32], octet: usize) -> &mut [f32] {
        let width = panel_width::<f32, S>();
        &mut side[octet * OCTET * width..][..OCTET * width]
    }
}

/// One column's scale and offset.
#[inline(always)]
fn group(packing: Packing, entries: [f32; ENTRIES]) -> [f32; 2] {
    packing.group(|entry| entries[entry as usize], None)
}
