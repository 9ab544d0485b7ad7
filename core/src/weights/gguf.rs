//! GGUF's quantised types. Each is a format, a row of [`GGUF`], and a reader of its blocks.

use super::column::Column;
use crate::internal::packing::{Scales, Shift};
use crate::{DType, WeightFormat};

impl WeightFormat {
    /// GGUF's Q4_0: 4-bit codes in groups of 32, with f16 scales.
    pub const Q4_0: Self = Self::plain(4, 32);
    /// GGUF's Q5_0: 5-bit codes in groups of 32, with f16 scales.
    pub const Q5_0: Self = Self::plain(5, 32);
    /// GGUF's Q8_0: 8-bit codes in groups of 32, with f16 scales.
    pub const Q8_0: Self = Self::plain(8, 32);
    /// GGUF's Q4_K. k must be a multiple of 256.
    pub const Q4_K: Self = Self { scales: Scales::TwoLevel, shift: Shift::Min, ..Self::Q4_0 };
    /// GGUF's Q6_K. k must be a multiple of 256.
    pub const Q6_K: Self = Self { scales: Scales::TwoLevel, ..Self::plain(6, 16) };

    /// Its row, if this is one of GGUF's types.
    #[doc(hidden)]
    pub fn gguf(self) -> Option<&'static Gguf> {
        GGUF.iter().find(|it| it.format == self)
    }
}

/// One of GGUF's quantised types.
pub struct Gguf {
    /// As ggml has it, in lower case.
    pub name: &'static str,
    /// What its blocks become.
    pub format: WeightFormat,
    /// The weights and the bytes of a block.
    pub block: (usize, usize),
    /// Reads the blocks of one column.
    pub(super) read: fn(&[u8], &mut Column),
}

/// The row of the type whose blocks `$read` reads, and which has that function's name.
macro_rules! row {
    ($read:ident, $format:ident, $weights:literal in $bytes:literal) => {
        Gguf {
            name: stringify!($read),
            format: WeightFormat::$format,
            block: ($weights, $bytes),
            read: |blocks, to| {
                let blocks = blocks.as_chunks::<$bytes>().0.iter().enumerate();
                blocks.for_each(|(index, block)| $read(block, index, to));
            },
        }
    };
}

/// Every type that can be imported.
pub const GGUF: &[Gguf] = &[
    row!(q4_0, Q4_0, 32 in 18),
    row!(q5_0, Q5_0, 32 in 22),
    row!(q8_0, Q8_0, 32 in 34),
    row!(q4_k, Q4_K, 256 in 144),
    row!(q6_k, Q6_K, 256 in 210),
];

/// The low nibbles of the bytes are the first half of the codes, and the high ones the second.
fn nibbles(bytes: &[u8], codes: &mut [u8]) {
    let (low, high) = codes.split_at_mut(bytes.len());
    low.iter_mut().zip(bytes).for_each(|(code, byte)| *code = byte & 15);
    high.iter_mut().zip(bytes).for_each(|(code, byte)| *code = byte >> 4);
}

fn half(bytes: &[u8]) -> f32 {
    DType::F16.load(bytes, 0) as f32
}

/// An f16 scale, and 16 bytes of nibbles.
fn q4_0(block: &[u8; 18], index: usize, to: &mut Column) {
    to.scales[index] = half(block);
    nibbles(&block[2..], &mut to.codes[32 * index..][..32]);
}

/// An f16 scale, a word with the top bit of each code, and 16 bytes of nibbles.
fn q5_0(block: &[u8; 22], index: usize, to: &mut Column) {
    to.scales[index] = half(block);
    let codes = &mut to.codes[32 * index..][..32];
    nibbles(&block[6..], codes);
    for (at, code) in codes.iter_mut().enumerate() {
        *code |= (block[2 + at / 8] >> (at % 8) & 1) << 4;
    }
}

/// An f16 scale, and 32 signed bytes.
fn q8_0(block: &[u8; 34], index: usize, to: &mut Column) {
    to.scales[index] = half(block);
    to.codes[32 * index..].iter_mut().zip(&block[2..]).for_each(|(code, byte)| *code = byte ^ 0x80);
}

/// Two f16, 12 bytes with eight scales and eight mins of 6 bits, and four runs of nibbles.
fn q4_k(block: &[u8; 144], index: usize, to: &mut Column) {
    to.uppers[index] = [half(block), half(&block[2..])];
    for group in 0..4 {
        // The last four groups have their low bits in the third word, and their high ones above
        // those of the first four.
        let [scale, min, lows] = [4, 8, 12].map(|word| block[word + group]);
        let (early, late) = (8 * index + group, 8 * index + 4 + group);
        (to.scales[early], to.shifts[early]) = ((scale & 63).into(), min & 63);
        to.scales[late] = (lows & 15 | scale >> 6 << 4).into();
        to.shifts[late] = lows >> 4 | min >> 6 << 4;
    }
    for (bytes, codes) in block[16..].chunks(32).zip(to.codes[256 * index..].chunks_mut(64)) {
        nibbles(bytes, codes);
    }
}

/// Two runs of low nibbles, two of high pairs of bits, 16 signed scales and an f16.
fn q6_k(block: &[u8; 210], index: usize, to: &mut Column) {
    to.uppers[index] = [half(&block[208..]), 0.0];
    for (scale, &byte) in to.scales[16 * index..].iter_mut().zip(&block[192..208]) {
        *scale = (byte as i8).into();
    }
    for (run, codes) in to.codes[256 * index..][..256].chunks_mut(128).enumerate() {
        nibbles(&block[64 * run..][..64], codes);
        for (quarter, codes) in codes.chunks_mut(32).enumerate() {
            for (code, byte) in codes.iter_mut().zip(&block[128 + 32 * run..]) {
                *code |= (byte >> (2 * quarter) & 3) << 4;
            }
        }
    }
}
