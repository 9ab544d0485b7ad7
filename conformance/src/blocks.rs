//! GGUF's types that are made up as whole blocks. A new one is a row of [`BLOCK_TYPES`], with a reader.
//!
//! The others have no row: they are also formats of plain codes and scales, which take any k. These
//! readers share only the codebooks with the library.

use anygemm::internal::Codebook;
use anygemm::{DType, WeightFormat};

pub struct BlockType {
    pub format: WeightFormat,
    /// One weight of a block, in f32 as ggml computes it.
    pub weight: fn(&[u8], usize) -> f32,
    /// The byte at which each f16 scale lies, and the most that the scale may be: for weights within
    /// about [−2, 2], and then for exact sums.
    pub scales: &'static [(usize, [f64; 2])],
    /// For exact sums: makes the block's integer scales small, so that a weight has at most 8
    /// significant bits.
    pub shorten: fn(&mut [u8]),
}

const fn row(
    format: WeightFormat,
    weight: fn(&[u8], usize) -> f32,
    scales: &'static [(usize, [f64; 2])],
    shorten: fn(&mut [u8]),
) -> BlockType {
    BlockType { format, weight, scales, shorten }
}

#[rustfmt::skip]
pub const BLOCK_TYPES: &[BlockType] = {
    use WeightFormat as F;
    const AS_IS: fn(&mut [u8]) = |_| ();
    const SIX_BITS: fn(&mut [u8]) = |it| (0..12).for_each(|at| it[4 + at] &= [7, 15, 0xf7][at / 4]);
    &[
        row(F::Q4_1, q4_1, &[(0, [1. / 12., 0.5]), (2, [1., 2.])], AS_IS),
        row(F::Q5_0, q5_0, &[(0, [1. / 8., 0.5])], AS_IS),
        row(F::Q5_1, q5_1, &[(0, [1. / 24., 0.25]), (2, [1., 2.])], AS_IS),
        row(F::Q2_K, q2_k, &[(80, [1. / 32., 0.25]), (82, [1. / 24., 0.5])], AS_IS),
        row(F::Q3_K, q3_k, &[(108, [1. / 64., 0.125])], AS_IS),
        row(F::Q4_K, q4_k, &[(0, [1. / 640., 0.25]), (2, [1. / 100., 0.5])], SIX_BITS),
        row(F::Q5_K, q5_k, &[(0, [1. / 1280., 0.125]), (2, [1. / 100., 0.25])], SIX_BITS),
        row(F::Q6_K, q6_k, &[(208, [1. / 2048., 0.125])], |it| {
            it[192..208].iter_mut().for_each(|it| *it = (*it as i8 >> 4) as u8);
        }),
        row(F::TQ1_0, tq1_0, &[(52, [1., 1.])], AS_IS),
        row(F::TQ2_0, tq2_0, &[(64, [1., 1.])], AS_IS),
        row(F::IQ1_S, iq1_s, &[(0, [1. / 8., 0.5])], AS_IS),
        row(F::IQ1_M, iq1_m, &[(SCATTERED, [1. / 8., 0.5])], AS_IS),
        row(F::IQ2_XXS, iq2_xxs, &[(0, [1. / 80., 0.5])], |it| mask(&mut it[9..], 8, 0x1f)),
        row(F::IQ2_XS, iq2_xs, &[(0, [1. / 80., 0.5])], |it| mask(&mut it[66..], 1, 0x11)),
        row(F::IQ2_S, iq2_s, &[(0, [1. / 80., 0.5])], |it| mask(&mut it[74..], 1, 0x11)),
        row(F::IQ3_XXS, iq3_xxs, &[(0, [1. / 240., 0.25])], |it| mask(&mut it[69..], 4, 0x1f)),
        row(F::IQ3_S, iq3_s, &[(0, [1. / 230., 0.0625])], |it| mask(&mut it[106..], 1, 0x77)),
        row(F::IQ4_XS, iq4_xs, &[(0, [1. / 2048., 0.0625])], |it| {
            it[2..4].fill(0xaa);
            it[4..8].iter_mut().for_each(|it| *it = (*it & 0x11) + 0x11);
        }),
    ]
};

/// IQ1_M has its f16 in the top nibbles of its last four pairs of bytes.
const SCATTERED: usize = usize::MAX;

pub const IQ4_VALUES: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

impl BlockType {
    pub fn of(format: WeightFormat) -> Option<&'static Self> {
        BLOCK_TYPES.iter().find(|it| it.format == format)
    }

    /// The weights of a block, which k is a multiple of, and its bytes.
    pub fn size(&self) -> (usize, usize) {
        self.format.gguf().expect("it is one of GGUF's types").block
    }

    pub fn set_scale(block: &mut [u8], byte: usize, value: f64) {
        if byte != SCATTERED {
            return DType::F16.store(block, byte as u64 / 2, value);
        }
        for nth in 0..4 {
            let nibble = (DType::F16.encode(value) >> (4 * nth)) as u8;
            block[49 + 2 * nth] = block[49 + 2 * nth] & 15 | nibble << 4;
        }
    }
}

fn mask(bytes: &mut [u8], step: usize, mask: u8) {
    bytes.iter_mut().step_by(step).for_each(|it| *it &= mask);
}

fn half(block: &[u8], byte: u64) -> f32 {
    DType::F16.load(block, byte / 2) as f32
}

/// `count` bits, from `first` bits after the start of a byte.
fn bits(block: &[u8], byte: usize, first: usize, count: usize) -> usize {
    (0..count)
        .map(|nth| usize::from(block[byte + (first + nth) / 8] >> ((first + nth) % 8) & 1) << nth)
        .sum()
}

/// Of the nibbles from `byte` on, in runs of `run` bytes whose low nibbles come before their high ones.
fn nibble(block: &[u8], byte: usize, run: usize, at: usize) -> usize {
    bits(block, byte + at / (2 * run) * run + at % run, at / run % 2 * 4, 4)
}

fn two_bits(block: &[u8], byte: usize, at: usize) -> usize {
    bits(block, byte + at / 128 * 32 + at % 32, at / 32 % 4 * 2, 2)
}

fn q4_1(block: &[u8], at: usize) -> f32 {
    half(block, 0) * nibble(block, 4, 16, at) as f32 + half(block, 2)
}

fn q5_0(block: &[u8], at: usize) -> f32 {
    half(block, 0) * ((nibble(block, 6, 16, at) + 16 * bits(block, 2, at, 1)) as f32 - 16.0)
}

fn q5_1(block: &[u8], at: usize) -> f32 {
    half(block, 0) * (nibble(block, 8, 16, at) + 16 * bits(block, 4, at, 1)) as f32 + half(block, 2)
}

fn q2_k(block: &[u8], at: usize) -> f32 {
    let [scale, min] = [0, 4].map(|first| bits(block, at / 16, first, 4) as f32);
    half(block, 80) * scale * two_bits(block, 16, at) as f32 - half(block, 82) * min
}

fn q3_k(block: &[u8], at: usize) -> f32 {
    let group = at / 16;
    let scale = nibble(block, 96, 8, group) + 16 * bits(block, 104 + group % 4, group / 4 * 2, 2);
    let code = two_bits(block, 32, at) + 4 * bits(block, at % 32, at / 32, 1);
    half(block, 108) * (scale as f32 - 32.0) * (code as f32 - 4.0)
}

fn with_min(block: &[u8], group: usize, code: usize) -> f32 {
    let [scale, min] = [0, 1].map(|which| match group {
        ..4 => bits(block, 4 + 4 * which + group, 0, 6),
        _ => bits(block, 8 + group, 4 * which, 4) + 16 * bits(block, 4 * which + group, 6, 2),
    });
    half(block, 0) * scale as f32 * code as f32 - half(block, 2) * min as f32
}

fn q4_k(block: &[u8], at: usize) -> f32 {
    with_min(block, at / 32, nibble(block, 16, 32, at))
}

fn q5_k(block: &[u8], at: usize) -> f32 {
    with_min(block, at / 32, nibble(block, 48, 32, at) + 16 * bits(block, 16 + at % 32, at / 32, 1))
}

fn q6_k(block: &[u8], at: usize) -> f32 {
    let code = nibble(block, 0, 64, at) + 16 * two_bits(block, 128, at);
    half(block, 208) * f32::from(block[192 + at / 16] as i8) * (code as f32 - 32.0)
}

fn tq1_0(block: &[u8], at: usize) -> f32 {
    let (byte, place) = match at {
        ..160 => (at % 32, at / 32),
        160..240 => (32 + at % 16, (at - 160) / 16),
        _ => (48 + at % 4, (at - 240) / 4),
    };
    let digit = u32::from(block[byte]) * 3_u32.pow(place as u32) % 256 * 3 / 256;
    half(block, 52) * (digit as f32 - 1.0)
}

fn tq2_0(block: &[u8], at: usize) -> f32 {
    half(block, 64) * (two_bits(block, 0, at) as f32 - 1.0)
}

fn iq4_xs(block: &[u8], at: usize) -> f32 {
    let scale = bits(block, 4, at / 32 * 4, 4) + 16 * bits(block, 2, at / 32 * 2, 2);
    half(block, 0) * (scale as f32 - 32.0) * f32::from(IQ4_VALUES[nibble(block, 8, 16, at)])
}

fn digit<const COUNT: usize>(book: Codebook, index: usize, nth: usize) -> usize {
    book.entries::<COUNT>()[index].to_le_bytes()[nth].into()
}

/// The sign of a weight, from the bits of its eight. Of seven bits, the eighth is their parity.
fn sign(signs: usize, count: usize, at: usize) -> f32 {
    let bit = if at % 8 < count { signs >> (at % 8) } else { signs.count_ones() as usize };
    [1.0, -1.0][bit % 2]
}

fn iq2(block: &[u8], scale: usize, digit: usize, sign: f32) -> f32 {
    half(block, 0) * (0.5 + scale as f32) * 0.25 * [8.0, 25.0, 43.0][digit] * sign
}

fn iq2_xxs(block: &[u8], at: usize) -> f32 {
    let (start, eight) = (2 + at / 32 * 8, at / 8 % 4);
    let digit = digit::<256>(Codebook::Iq2Xxs, block[start + eight].into(), at % 8);
    iq2(
        block,
        bits(block, start + 4, 28, 4),
        digit,
        sign(bits(block, start + 4, 7 * eight, 7), 7, at),
    )
}

fn iq2_xs(block: &[u8], at: usize) -> f32 {
    let digit = digit::<512>(Codebook::Iq2Xs, bits(block, 2 + at / 8 * 2, 0, 9), at % 8);
    iq2(
        block,
        bits(block, 66, at / 16 * 4, 4),
        digit,
        sign(bits(block, 2 + at / 8 * 2, 9, 7), 7, at),
    )
}

fn iq2_s(block: &[u8], at: usize) -> f32 {
    let index = bits(block, 2 + at / 8, 0, 8) + 256 * bits(block, 66, at / 8 * 2, 2);
    let digit = digit::<1024>(Codebook::Iq2S, index, at % 8);
    iq2(block, bits(block, 74, at / 16 * 4, 4), digit, sign(block[34 + at / 8].into(), 8, at))
}

fn iq3_xxs(block: &[u8], at: usize) -> f32 {
    let (word, digit) =
        (66 + at / 32 * 4, digit::<256>(Codebook::Iq3Xxs, block[2 + at / 4].into(), at % 4));
    let size = if digit == 7 { 62.0 } else { 4.0 + 8.0 * digit as f32 };
    let sign = sign(bits(block, word, at / 8 % 4 * 7, 7), 7, at);
    half(block, 0) * (0.5 + bits(block, word, 28, 4) as f32) * 0.5 * size * sign
}

fn iq3_s(block: &[u8], at: usize) -> f32 {
    let index = bits(block, 2 + at / 4, 0, 8) + 256 * bits(block, 66, at / 4, 1);
    let [scale, size] =
        [bits(block, 106, at / 32 * 4, 4), digit::<512>(Codebook::Iq3S, index, at % 4)];
    half(block, 0)
        * (2 * scale + 1) as f32
        * (2 * size + 1) as f32
        * sign(block[74 + at / 8].into(), 8, at)
}

fn iq1(upper: f32, scale: usize, index: usize, below: usize, at: usize) -> f32 {
    let entry = digit::<4096>(Codebook::Iq1, index, at % 8) as f32 - 1.0;
    upper * (2 * scale + 1) as f32 * (entry + [0.125, -0.125][below])
}

fn iq1_s(block: &[u8], at: usize) -> f32 {
    let of_group = |first, count| bits(block, 34 + at / 32 * 2, first, count);
    let index = bits(block, 2 + at / 8, 0, 8) + 256 * of_group(at / 8 % 4 * 3, 3);
    iq1(half(block, 0), of_group(12, 3), index, of_group(15, 1), at)
}

fn iq1_m(block: &[u8], at: usize) -> f32 {
    let upper: usize = (0..4).map(|nth| bits(block, 49 + 2 * nth, 4, 4) << (4 * nth)).sum();
    let index = bits(block, at / 8, 0, 8) + 256 * bits(block, 32, at / 8 * 4, 3);
    let scale = bits(block, 48 + at / 64 * 2, at / 16 % 4 * 3, 3);
    iq1(
        DType::F16.decode(upper as u64) as f32,
        scale,
        index,
        bits(block, 32, at / 8 * 4 + 3, 1),
        at,
    )
}
