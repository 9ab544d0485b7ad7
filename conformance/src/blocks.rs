//! GGUF's types that are made up as whole blocks. A new one is a row of [`BLOCK_TYPES`], with a reader.
//!
//! Q4_0 and Q8_0 have no row: they are also formats of plain codes and scales, which take any k.

use anygemm::{DType, WeightFormat};

pub struct BlockType {
    /// The name of the type's row in core.
    pub name: &'static str,
    /// The weights of a block, which k is a multiple of.
    pub weights: usize,
    pub bytes: usize,
    /// One weight of a block, in f32 as ggml computes it. The library has no part in this.
    pub weight: fn(&[u8], usize) -> f32,
    /// The byte at which each f16 scale lies, and the most that the scale may be: for weights within
    /// about [−2, 2], and then for exact sums.
    pub scales: &'static [(usize, [f64; 2])],
    /// For exact sums: makes the block's integer scales small, so that a weight has at most 8
    /// significant bits.
    pub shorten: fn(&mut [u8]),
}

pub const BLOCK_TYPES: &[BlockType] = &[
    BlockType {
        name: "q5_0",
        weights: 32,
        bytes: 22,
        weight: q5_0,
        scales: &[(0, [1.0 / 8.0, 0.5])],
        shorten: |_| (),
    },
    BlockType {
        name: "q4_k",
        weights: 256,
        bytes: 144,
        weight: q4_k,
        scales: &[(0, [1.0 / 640.0, 0.25]), (2, [1.0 / 100.0, 0.5])],
        shorten: |block| (0..12).for_each(|at| block[4 + at] &= [7, 15, 0xf7][at / 4]),
    },
    BlockType {
        name: "q6_k",
        weights: 256,
        bytes: 210,
        weight: q6_k,
        scales: &[(208, [1.0 / 2048.0, 0.125])],
        shorten: |block| block[192..208].iter_mut().for_each(|it| *it = (*it as i8 >> 4) as u8),
    },
];

impl BlockType {
    pub fn of(format: WeightFormat) -> Option<&'static Self> {
        format.gguf().and_then(|gguf| BLOCK_TYPES.iter().find(|it| it.name == gguf.name))
    }
}

fn half(block: &[u8], byte: u64) -> f32 {
    DType::F16.load(block, byte / 2) as f32
}

fn bits(byte: u8, lowest: usize, count: u32) -> f32 {
    (byte >> lowest & ((1 << count) - 1)).into()
}

fn q5_0(block: &[u8], at: usize) -> f32 {
    let low = bits(block[6 + at % 16], at / 16 * 4, 4);
    half(block, 0) * (low + 16.0 * bits(block[2 + at / 8], at % 8, 1) - 16.0)
}

fn q4_k(block: &[u8], at: usize) -> f32 {
    let group = at / 32;
    let [scale, min] = [0, 1].map(|which| match group {
        ..4 => bits(block[4 + 4 * which + group], 0, 6),
        _ => bits(block[8 + group], 4 * which, 4) + 16.0 * bits(block[4 * which + group], 6, 2),
    });
    let code = bits(block[16 + at / 64 * 32 + at % 32], group % 2 * 4, 4);
    half(block, 0) * scale * code - half(block, 2) * min
}

fn q6_k(block: &[u8], at: usize) -> f32 {
    let low = bits(block[at / 128 * 64 + at % 64], at / 64 % 2 * 4, 4);
    let high = bits(block[128 + at / 128 * 32 + at % 32], at / 32 % 4 * 2, 2);
    half(block, 208) * f32::from(block[192 + at / 16] as i8) * (low + 16.0 * high - 32.0)
}
