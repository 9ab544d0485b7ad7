//! The readers of the types whose codes are whole numbers.

use bytemuck::cast;
use wide::{i8x16, i16x8, u8x16, u64x2};

use super::blocks::Scaling;
use super::{BITS_AS_BYTES, EACH_BYTE, take, unfold, upper};

const SIGN: u8 = 0x80;

/// An f16 scale, and 16 bytes of nibbles.
#[inline(always)]
pub fn q4_0(block: &[u8; 18], codes: &mut [u8; 32]) -> Scaling<2> {
    unfold(&block[2..], 4, 0, codes);
    Scaling([0; 4], take(block, 0), [])
}

/// An f16 scale, an f16 min, and 16 bytes of nibbles.
#[inline(always)]
pub fn q4_1(block: &[u8; 20], codes: &mut [u8; 32]) -> Scaling<2, 2> {
    unfold(&block[4..], 4, 0, codes);
    Scaling([0; 4], take(block, 0), take(block, 2))
}

/// An f16 scale, and the codes.
#[inline(always)]
pub fn q5_0(block: &[u8; 22], codes: &mut [u8; 32]) -> Scaling<2> {
    five_bits(&block[2..], codes);
    Scaling([0; 4], take(block, 0), [])
}

/// An f16 scale, an f16 min, and the codes.
#[inline(always)]
pub fn q5_1(block: &[u8; 24], codes: &mut [u8; 32]) -> Scaling<2, 2> {
    five_bits(&block[4..], codes);
    Scaling([0; 4], take(block, 0), take(block, 2))
}

/// A word with the top bit of each code, and 16 bytes of nibbles.
#[inline(always)]
fn five_bits(bytes: &[u8], codes: &mut [u8; 32]) {
    unfold(&bytes[4..], 4, 0, codes);
    for (codes, tops) in codes.as_chunks_mut::<16>().0.iter_mut().zip(bytes.as_chunks::<2>().0) {
        let tops: u64x2 = cast(tops.map(|it| BITS_AS_BYTES[usize::from(it)]));
        *codes = cast(cast::<_, u64x2>(*codes) | tops << 4_u32);
    }
}

/// An f16 scale, and 32 signed bytes.
#[inline(always)]
pub fn q8_0(block: &[u8; 34], codes: &mut [u8; 32]) -> Scaling<2> {
    *codes = take(block, 2);
    flip(codes, SIGN);
    Scaling([0; 4], take(block, 0), [])
}

/// 16 bytes that each have a scale and a min, pairs of bits, and the two f16 of the upper level.
#[inline(always)]
pub fn q2_k(block: &[u8; 84], codes: &mut [u8; 256]) -> Scaling<16> {
    two_bits(&block[16..80], 0, codes);
    Scaling(scale_and_min(block, 80), take(block, 0), [])
}

/// The top bits, the pairs of low bits, 16 scales of 6 bits that straddle 32, and an f16.
#[inline(always)]
pub fn q3_k(block: &[u8; 110], codes: &mut [u8; 256]) -> Scaling<16> {
    two_bits(&block[32..96], 0, codes);
    unfold(&block[..32], 1, 2, codes);
    let (lows, highs) = (u64::from_le_bytes(take(block, 96)), u32::from_le_bytes(take(block, 104)));
    let half = |nth: u32| {
        let highs = u64::from(highs >> (4 * nth)) | u64::from(highs >> (4 * nth + 2)) << 32;
        (lows >> (4 * nth) & (15 * EACH_BYTE) | (highs & (3 * EACH_BYTE)) << 4).to_le_bytes()
    };
    let scales: u8x16 = cast([half(0), half(1)]);
    Scaling(upper(block, 108, 1.0), cast(scales - u8x16::splat(32)), [])
}

/// Two f16, 12 bytes of scales and mins, and nibbles.
#[inline(always)]
pub fn q4_k(block: &[u8; 144], codes: &mut [u8; 256]) -> Scaling<8, 8> {
    nibbles::<32>(&block[16..], codes);
    six_bit_scales(block)
}

/// As Q4_K, with the top bits before the nibbles.
#[inline(always)]
pub fn q5_k(block: &[u8; 176], codes: &mut [u8; 256]) -> Scaling<8, 8> {
    nibbles::<32>(&block[48..], codes);
    unfold(&block[16..48], 1, 4, codes);
    six_bit_scales(block)
}

/// The low nibbles, the pairs of high bits, 16 signed scales and an f16.
#[inline(always)]
pub fn q6_k(block: &[u8; 210], codes: &mut [u8; 256]) -> Scaling<16> {
    nibbles::<64>(&block[..128], codes);
    two_bits(&block[128..192], 4, codes);
    Scaling(upper(block, 208, 1.0), take(block, 192), [])
}

/// 48 bytes that are each a fraction of five digits in base 3, four of four digits, and an f16.
#[inline(always)]
pub fn tq1_0(block: &[u8; 54], codes: &mut [u8; 256]) -> Scaling<4> {
    // SSE2 compares only signed bytes. Three times a fraction less a half is another, modulo 1.
    let signed =
        |fractions: [u8; 16]| cast::<_, i8x16>(cast::<_, u8x16>(fractions) ^ u8x16::splat(SIGN));
    let code = |fractions: i8x16| -> [u8; 16] {
        let is_past = |third: u8| fractions.simd_gt(i8x16::splat((third ^ SIGN) as i8));
        cast(i8x16::splat(3) + is_past(85) + is_past(170))
    };
    let sixteens = codes.as_chunks_mut::<16>().0;
    for nth in 0..3 {
        let (first, step) = if nth < 2 { (nth, 2) } else { (10, 1) };
        let mut fractions = signed(take(block, 16 * nth));
        for place in 0..5 {
            (sixteens[first + place * step], fractions) =
                (code(fractions), fractions + fractions + fractions);
        }
    }
    let last = u8x16::unpack_low(cast([take::<4>(block, 48); 4]), u8x16::splat(0));
    let times = |first, second| {
        (cast::<_, i16x8>(last) * cast::<_, i16x8>([[first; 4], [second; 4]])) & i16x8::splat(255)
    };
    sixteens[15] = code(signed(cast(u8x16::narrow_i16x8(times(1_i16, 3), times(9, 27)))));
    ternary_scale(take(block, 52))
}

/// Pairs of bits, and an f16.
#[inline(always)]
pub fn tq2_0(block: &[u8; 66], codes: &mut [u8; 256]) -> Scaling<4> {
    two_bits(&block[..64], 0, codes);
    flip(codes, 3);
    ternary_scale(take(block, 64))
}

/// The zero of ternary digits is 1. A code is 3 less its digit, and the scale negated, to make it the middle code.
/// Both chunks have that scale.
#[inline(always)]
fn ternary_scale([low, high]: [u8; 2]) -> Scaling<4> {
    Scaling([0; 4], [low, high ^ SIGN, low, high ^ SIGN], [])
}

#[inline(always)]
fn flip(codes: &mut [u8], bits: u8) {
    codes
        .as_chunks_mut::<16>()
        .0
        .iter_mut()
        .for_each(|it| *it = cast(cast::<_, u8x16>(*it) ^ u8x16::splat(bits)));
}

/// Each `BYTES` have twice as many codes.
#[inline(always)]
pub fn nibbles<const BYTES: usize>(bytes: &[u8], codes: &mut [u8]) {
    for (bytes, codes) in bytes.chunks_exact(BYTES).zip(codes.chunks_exact_mut(2 * BYTES)) {
        unfold(bytes, 4, 0, codes);
    }
}

/// Each 32 bytes have two bits of 128 codes.
#[inline(always)]
fn two_bits(bytes: &[u8], lowest: usize, codes: &mut [u8; 256]) {
    for (bytes, codes) in bytes.chunks_exact(32).zip(codes.chunks_exact_mut(128)) {
        unfold(bytes, 2, lowest, codes);
    }
}

/// ggml subtracts the min, and the packed form adds it.
#[inline(always)]
fn scale_and_min(block: &[u8], at: usize) -> [u8; 4] {
    [block[at], block[at + 1], block[at + 2], block[at + 3] ^ SIGN]
}

/// A word of scales and one of mins have the first four groups. The last four have their low bits in
/// a third word, and their high ones above those of the first four.
#[inline(always)]
fn six_bit_scales(block: &[u8]) -> Scaling<8, 8> {
    const EACH: u32 = 0x0101_0101;
    let [scales, mins, lows] = [4, 8, 12].map(|at| u32::from_le_bytes(take(block, at)));
    let join = |early: u32, lows: u32| {
        let late = lows & (15 * EACH) | early >> 2 & (48 * EACH);
        (u64::from(early & (63 * EACH)) | u64::from(late) << 32).to_le_bytes()
    };
    Scaling(scale_and_min(block, 0), join(scales, lows), join(mins, lows >> 4))
}
