//! The readers of the types whose codes name values: one each, or several in a codebook.
//!
//! A codebook's entries have few distinct sizes. So each weight becomes a code of its own: which size
//! it has, and above that its sign.

use std::array::from_fn;

use bytemuck::cast;
use half::f16;
use wide::{u8x16, u64x2};

use super::linear::{nibbles, q4_0};
use super::{BITS_AS_BYTES, EACH_BYTE, Scaling, take, unfold, upper};
use crate::weights::Codebook;

/// As Q4_0.
#[inline(always)]
pub fn iq4_nl(block: &[u8; 18], codes: &mut [u8; 32]) -> Scaling<2> {
    q4_0(block, codes)
}

/// An f16, the high and then the low bits of 8 scales that straddle 32, and nibbles.
#[inline(always)]
pub fn iq4_xs(block: &[u8; 136], codes: &mut [u8; 256]) -> Scaling<8> {
    nibbles::<16>(&block[8..], codes);
    let scale = |at: usize| nibble(&block[4..], at) | (block[2 + at / 4] >> (at % 4 * 2) & 3) << 4;
    Scaling(upper(block, 0, 1.0), from_fn(|at| scale(at).wrapping_sub(32)), [])
}

/// The exponent of a power of two, and 16 bytes of nibbles. The scale is half that power, as a bf16.
#[inline(always)]
pub fn mxfp4(block: &[u8; 17], codes: &mut [u8; 32]) -> Scaling<2> {
    unfold(&block[1..], 4, 0, codes);
    let exponent = u16::from(block[0]);
    let scale = if exponent < 2 { 0x20 << exponent } else { (exponent - 1) << 7 };
    Scaling([0; 4], scale.to_le_bytes(), [])
}

/// Four E4M3 scales, and 8 bytes of nibbles for each.
#[inline(always)]
pub fn nvfp4(block: &[u8; 36], codes: &mut [u8; 64]) -> Scaling<8> {
    /// Half of each, as an f16. ggml ignores the sign, and takes one of the two NaN for zero.
    static HALVES: [[u8; 2]; 256] = {
        let (mut table, mut byte) = ([[0; 2]; 256], 0);
        while byte < 256 {
            let (exponent, mantissa) = (byte >> 3 & 15, byte & 7);
            let steps = if exponent == 0 { mantissa } else { (8 + mantissa) << (exponent - 1) };
            let value = if byte == 0x7f { 0.0 } else { steps as f32 / 1024.0 };
            table[byte] = f16::from_f32_const(value).to_le_bytes();
            byte += 1;
        }
        table
    };
    for (bytes, codes) in block[4..].as_chunks().0.iter().zip(codes.as_chunks_mut::<16>().0) {
        let bytes = u64::from_le_bytes(*bytes);
        *codes = cast(cast::<_, u64x2>([bytes, bytes >> 4]) & u64x2::splat(15 * EACH_BYTE));
    }
    Scaling([0; 4], cast(take::<4>(block, 0).map(|it| HALVES[usize::from(it)])), [])
}

/// An f16, and for each 32 weights four indices and a word of signs and a scale.
#[inline(always)]
pub fn iq2_xxs(block: &[u8; 66], codes: &mut [u8; 256]) -> Scaling<8> {
    let book = Codebook::Iq2Xxs.entries::<256>();
    eights(codes, |group, at| {
        let signs = word(block, 6 + 8 * group) >> (7 * at);
        book[usize::from(block[2 + 8 * group + at])] | even_signs(signs) << 2
    });
    Scaling(upper(block, 0, 0.125), from_fn(|group| odd(block[9 + 8 * group] >> 4)), [])
}

/// An f16, 16 bits of an index and signs for each 8 weights, and 16 scales.
#[inline(always)]
pub fn iq2_xs(block: &[u8; 74], codes: &mut [u8; 256]) -> Scaling<16> {
    let book = Codebook::Iq2Xs.entries::<512>();
    eights(codes, |group, at| {
        let both = u16::from_le_bytes(take(block, 2 + 8 * group + 2 * at));
        book[usize::from(both % 512)] | even_signs((both >> 9).into()) << 2
    });
    Scaling(upper(block, 0, 0.125), odd_nibbles(&block[66..]), [])
}

/// An f16, the low bytes of 32 indices, their signs, their high bits, and 16 scales.
#[inline(always)]
pub fn iq2_s(block: &[u8; 82], codes: &mut [u8; 256]) -> Scaling<16> {
    let book = Codebook::Iq2S.entries::<1024>();
    eights(codes, |group, at| {
        let [low, signs, high] =
            [2 + 4 * group + at, 34 + 4 * group + at, 66 + group].map(|it| usize::from(block[it]));
        book[low | (high >> (2 * at) & 3) << 8] | BITS_AS_BYTES[signs] << 2
    });
    Scaling(upper(block, 0, 0.125), odd_nibbles(&block[74..]), [])
}

/// An f16, an index for each 4 weights, and for each 32 a word of signs and a scale.
#[inline(always)]
pub fn iq3_xxs(block: &[u8; 98], codes: &mut [u8; 256]) -> Scaling<8> {
    let book = Codebook::Iq3Xxs.entries::<256>();
    eights(codes, |group, at| {
        let [first, second] = take(block, 2 + 8 * group + 2 * at).map(|it| book[usize::from(it)]);
        first | second << 32 | even_signs(word(block, 66 + 4 * group) >> (7 * at)) << 3
    });
    Scaling(upper(block, 0, 0.25), from_fn(|group| odd(block[69 + 4 * group] >> 4)), [])
}

/// An f16, the low bytes of 64 indices, their high bits, the signs, and 8 scales.
#[inline(always)]
pub fn iq3_s(block: &[u8; 110], codes: &mut [u8; 256]) -> Scaling<8> {
    let book = Codebook::Iq3S.entries::<512>();
    eights(codes, |group, at| {
        let highs = usize::from(block[66 + group]);
        let entry =
            |nth: usize| book[usize::from(block[2 + 8 * group + nth]) | (highs >> nth & 1) << 8];
        let signs = BITS_AS_BYTES[usize::from(block[74 + 4 * group + at])];
        entry(2 * at) | entry(2 * at + 1) << 32 | signs << 3
    });
    Scaling(upper(block, 0, 1.0), odd_nibbles(&block[106..]), [])
}

/// An f16, the low bytes of 32 indices, and for each 32 weights 16 bits: four times the high bits of an
/// index, a scale, and whether the weights lie an eighth below the entries, and not above.
#[inline(always)]
pub fn iq1_s(block: &[u8; 50], codes: &mut [u8; 256]) -> Scaling<8> {
    let book = Codebook::Iq1.entries::<2048>();
    let rest = |group: usize| usize::from(u16::from_le_bytes(take(block, 34 + 2 * group)));
    eights(codes, |group, at| {
        let index = usize::from(block[2 + 4 * group + at]) | (rest(group) >> (3 * at) & 7) << 8;
        mirrored(book[index], rest(group) >> 15 != 0)
    });
    let scale = |group| signed(odd((rest(group) >> 12 & 7) as u8), rest(group) >> 15 != 0);
    Scaling(upper(block, 0, 0.125), from_fn(scale), [])
}

/// The low bytes of 32 indices, a nibble for each with its high bits and the side of its eighth, and four
/// times 16 bits: four scales, and a nibble of the f16.
#[inline(always)]
pub fn iq1_m(block: &[u8; 56], codes: &mut [u8; 256]) -> Scaling<32> {
    let book = Codebook::Iq1.entries::<2048>();
    let words: [u16; 4] = from_fn(|at| u16::from_le_bytes(take(block, 48 + 2 * at)));
    let rests = [32, 40].map(|at| spread_nibbles(&block[at..at + 8]));
    let (below, rests) = (
        rests.map(|it| (it & u8x16::splat(8)).simd_eq(u8x16::splat(8))),
        cast::<_, [u8; 32]>(rests),
    );
    eights(codes, |group, at| {
        let [low, rest] = [block[4 * group + at], rests[4 * group + at]].map(usize::from);
        mirrored(book[low | (rest & 7) << 8], rest >= 8)
    });
    // Four scales of 3 bits become two bytes each.
    let sizes = words.map(|it| {
        (0..4).map(|nth| u64::from(it >> (3 * nth) & 7) << (16 * nth)).sum::<u64>() * 0x202
            + EACH_BYTE
    });
    let sizes: [u8x16; 2] = cast(sizes);
    let half = words.iter().rev().fold(0_u16, |half, word| half << 4 | word >> 12);
    Scaling(
        upper(&half.to_le_bytes(), 0, 0.125),
        cast([0, 1].map(|nth| (sizes[nth] ^ below[nth]) - below[nth])),
        [],
    )
}

/// `eight` gives the codes of each 8 weights, by their 32 and their place among those.
#[inline(always)]
fn eights(codes: &mut [u8; 256], eight: impl Fn(usize, usize) -> u64) {
    for (group, codes) in codes.as_chunks_mut::<32>().0.iter_mut().enumerate() {
        for (at, codes) in codes.as_chunks_mut().0.iter_mut().enumerate() {
            *codes = eight(group, at).to_le_bytes();
        }
    }
}

/// The low seven bits as bytes, and an eighth that makes the count of ones even.
#[inline(always)]
fn even_signs(bits: u32) -> u64 {
    static SIGNS: [u64; 128] = {
        let (mut table, mut seven) = ([0; 128], 0);
        while seven < 128 {
            table[seven] = BITS_AS_BYTES[seven] | (seven.count_ones() as u64 & 1) << 56;
            seven += 1;
        }
        table
    };
    SIGNS[bits as usize % 128]
}

/// An entry less an eighth is the negative of the opposite entry plus an eighth, and the table has only those.
#[inline(always)]
fn mirrored(digits: u64, is_below: bool) -> u64 {
    std::hint::select_unpredictable(is_below, 2 * EACH_BYTE - digits, digits)
}

#[inline(always)]
fn signed(size: u8, is_negative: bool) -> u8 {
    std::hint::select_unpredictable(is_negative, size.wrapping_neg(), size)
}

/// The scales of codebooks count odd numbers.
#[inline(always)]
fn odd(nth: u8) -> u8 {
    2 * nth + 1
}

#[inline(always)]
fn odd_nibbles<const COUNT: usize>(bytes: &[u8]) -> [u8; COUNT] {
    let nth = spread_nibbles(&bytes[..COUNT / 2]);
    take(&cast::<_, [u8; 16]>(nth + nth + u8x16::splat(1)), 0)
}

/// A byte for each nibble of up to eight bytes.
#[inline(always)]
fn spread_nibbles(bytes: &[u8]) -> u8x16 {
    let mut all = [0; 16];
    all[..bytes.len()].copy_from_slice(bytes);
    let all: u64x2 = cast(all);
    u8x16::unpack_low(cast(all), cast(all >> 4_u32)) & u8x16::splat(15)
}

#[inline(always)]
fn nibble(bytes: &[u8], at: usize) -> u8 {
    bytes[at / 2] >> (at % 2 * 4) & 15
}

#[inline(always)]
fn word(block: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(take(block, at))
}
