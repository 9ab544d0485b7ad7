//! The readers of the types whose codes each name a value in a table.

use std::array::from_fn;

use bytemuck::cast;
use half::f16;
use wide::u64x2;

use super::blocks::Scaling;
use super::linear::{nibbles, q4_0};
use super::{EACH_BYTE, take, unfold, upper};

/// As Q4_0.
#[inline(always)]
pub fn iq4_nl(block: &[u8; 18], codes: &mut [u8; 32]) -> Scaling<2> {
    q4_0(block, codes)
}

/// An f16, the high and then the low bits of 8 scales that straddle 32, and nibbles.
#[inline(always)]
pub fn iq4_xs(block: &[u8; 136], codes: &mut [u8; 256]) -> Scaling<8> {
    nibbles::<16>(&block[8..], codes);
    let low = |at: usize| block[4 + at / 2] >> (at % 2 * 4) & 15;
    let scale = |at: usize| low(at) | (block[2 + at / 4] >> (at % 4 * 2) & 3) << 4;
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
