//! The blocks of GGUF's quantised types.

use super::column::Column;
use crate::{DType, WeightFormat};

impl WeightFormat {
    /// The weights and the bytes of a block, if this is one of GGUF's types.
    #[doc(hidden)]
    pub fn gguf_block(self) -> Option<(usize, usize)> {
        match self {
            Self::Q4_0 => Some((32, 18)),
            Self::Q8_0 => Some((32, 34)),
            Self::Q4_K => Some((256, 144)),
            Self::Q6_K => Some((256, 210)),
            _ => None,
        }
    }
}

/// Reads the blocks of one column.
pub(super) fn column(format: WeightFormat, blocks: &[u8], to: &mut Column) {
    fn each<const BYTES: usize>(blocks: &[u8], mut read: impl FnMut(usize, &[u8; BYTES])) {
        blocks.as_chunks().0.iter().enumerate().for_each(|(index, block)| read(index, block));
    }
    match format {
        WeightFormat::Q4_0 => each(blocks, |index, block| q4_0(block, index, to)),
        WeightFormat::Q8_0 => each(blocks, |index, block| q8_0(block, index, to)),
        WeightFormat::Q4_K => each(blocks, |index, block| q4_k(block, index, to)),
        _ => each(blocks, |index, block| q6_k(block, index, to)),
    }
}

/// The low nibbles of the bytes are the first half of the codes, and the high ones the second.
fn nibbles(bytes: &[u8], codes: &mut [u8]) {
    let (low, high) = codes.split_at_mut(bytes.len());
    low.iter_mut().zip(bytes).for_each(|(code, byte)| *code = byte & 15);
    high.iter_mut().zip(bytes).for_each(|(code, byte)| *code = byte >> 4);
}

fn half(bytes: &[u8]) -> u16 {
    u16::from_le_bytes([bytes[0], bytes[1]])
}

/// An f16 scale, and 16 bytes of nibbles.
fn q4_0(block: &[u8; 18], index: usize, to: &mut Column) {
    to.scales[index] = DType::F16.load(block, 0) as f32;
    nibbles(&block[2..], &mut to.codes[32 * index..][..32]);
}

/// An f16 scale, and 32 signed bytes.
fn q8_0(block: &[u8; 34], index: usize, to: &mut Column) {
    to.scales[index] = DType::F16.load(block, 0) as f32;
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
    to.uppers[index] = [half(&block[208..]), 0];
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
