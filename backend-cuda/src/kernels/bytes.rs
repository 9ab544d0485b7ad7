//! Decodes weights to the bytes that meet a quantised A, four at a time.
//!
//! A byte is a power of two times its code's value less the centre, whichever is cheapest to make. An i8 has the
//! code in its top bits, where flipping the sign bit subtracts the centre. An fp8 has a sign and a size, and its
//! codes from 0 to 16 are that many times its least value.

use anygemm_core::DType;
use anygemm_core::internal::decode::Join;
use anygemm_core::internal::packing::{Packing, VECTOR_BYTES, Values};

use super::lookup;
use super::weights::joined;
use crate::ptx::Value;

const EACH_BYTE: u32 = 0x0101_0101;
const SIGN: u32 = 0x80;

/// A lane's word in the vector of bytes that starts at `k` in a chunk. `word` gives its word in each line.
pub fn at<'k>(
    packing: &Packing,
    dtype: DType,
    k: u32,
    word: impl Fn(u32) -> Value<'k>,
) -> Value<'k> {
    // A word of nibbles has some of two vectors.
    let (first, nth) = (k - k % (2 * VECTOR_BYTES), k / VECTOR_BYTES % 2);
    if let Some(table) = packing.table() {
        let nibbles = joined(packing.joins(first).0, word);
        let [low, high] = [0, 16].map(|bit| lookup::four(table, dtype, nibbles >> bit));
        let bytes = match packing.regroups_bytes() {
            true => [0, 1, 4, 5].map(|it| it + 2 * nth),
            false => [0, 2, 4, 6].map(|it| it + nth),
        };
        return low.permute(high, bytes);
    }
    let vector = |k: u32| centred(packing, dtype, k / VECTOR_BYTES, &word);
    match packing.regroups_bytes() {
        true => {
            vector(first).permute(vector(first + VECTOR_BYTES), [0, 4, 2, 6].map(|it| it + nth))
        }
        false => vector(k),
    }
}

/// The value that a byte of 1.0 stands for.
pub fn unit(packing: &Packing, dtype: DType) -> f32 {
    match (packing.values, dtype) {
        (Values::Whole, DType::Fp8) => 1.0 / dtype.decode(1) as f32,
        _ => 1.0 / (1 << lift(packing, dtype)) as f32,
    }
}

/// The bits of a byte that lie below its code.
fn lift(packing: &Packing, dtype: DType) -> u32 {
    if dtype.is_integer() && packing.centre() > 0 { 8 - packing.bits } else { 0 }
}

/// The word of the `nth` vector, as its joins leave it.
fn centred<'k>(
    packing: &Packing,
    dtype: DType,
    nth: u32,
    word: impl Fn(u32) -> Value<'k>,
) -> Value<'k> {
    let (centre, lift) = (packing.centre(), lift(packing, dtype));
    let lifted = |it: Join| Join { up: it.up + lift as i32, mask: it.mask << lift, ..it };
    let codes = joined(packing.byte_joins(nth).map(lifted), word);
    match dtype {
        _ if centre == 0 => codes,
        DType::I8 => codes ^ codes.ptx.resident(SIGN * EACH_BYTE),
        _ => {
            // In two's complement, a negative number's size is its bits flipped, plus one.
            let signed = codes ^ (centre * EACH_BYTE);
            let is_negative = (signed >> centre.ilog2()) & EACH_BYTE;
            (signed ^ (is_negative * (SIGN | (2 * centre - 1)))) + is_negative
        }
    }
}
