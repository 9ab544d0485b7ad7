//! Decodes weights to the bytes that meet a quantised A, four at a time.
//!
//! A byte is a power of two times its code's value less the centre, whichever is cheapest to make. An i8 has the
//! code in its top bits, where flipping the sign bit subtracts the centre. An fp8 has a sign and a size, and its
//! codes from 0 to 16 are that many times its least value.

use anygemm_core::DType;
use anygemm_core::internal::decode::Join;
use anygemm_core::internal::packing::{Packing, VECTOR_BYTES, Values};
use anygemm_core::internal::types::Types;

use super::lookup;
use super::weights::{Group, joined};
use crate::ptx::Value;

const EACH_BYTE: u32 = 0x0101_0101;
const SIGN: u32 = 0x80;

/// A lane's word in the vector of bytes that starts at `k` in a chunk. `word` gives its word in each line,
/// and `group` reads what its weights share.
pub fn at<'k>(
    packing: &Packing,
    types: &Types,
    k: u32,
    word: impl Fn(u32) -> Value<'k>,
    group: impl Fn() -> Group<'k>,
) -> Value<'k> {
    let dtype = types.a;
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
    // Without the sums of A, no offset makes up for a zero point.
    let zero = if types.entries().is_none() { group().zero() } else { None };
    let vector = |k: u32| centred(packing, dtype, zero, k / VECTOR_BYTES, &word);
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

/// The word of the `nth` vector, as its joins leave it. A `zero` point takes the place of the centre.
fn centred<'k>(
    packing: &Packing,
    dtype: DType,
    zero: Option<Value<'k>>,
    nth: u32,
    word: impl Fn(u32) -> Value<'k>,
) -> Value<'k> {
    let (centre, lift) = (packing.centre(), lift(packing, dtype));
    let lifted = |it: Join| Join { up: it.up + lift as i32, mask: it.mask << lift, ..it };
    let is_of_nibbles = dtype == DType::Fp8 && centre == 8 && zero.is_none();
    if let Some(Join { line, up, .. }) = packing.byte_joins(nth).find(|_| is_of_nibbles) {
        return of_nibbles(word(line))[usize::from(up != 0)];
    }
    let codes = joined(packing.byte_joins(nth).map(lifted), word);
    let (ptx, each) = (codes.ptx, |byte: u32| byte * EACH_BYTE);
    // Where the `top` bit of a byte is set, the rest is the size. Where it is clear, the size is those bits
    // flipped, plus one, as in two's complement.
    let sign_and_size = |biased: Value<'k>, top: u32| {
        let is_negative = ((biased >> top.ilog2()) & EACH_BYTE) ^ EACH_BYTE;
        (biased ^ (is_negative * ((SIGN | (top - 1)) - top) + each(top))) + is_negative
    };
    match (zero, dtype) {
        (Some(zero), _) => sign_and_size(codes + (ptx.u32(each(SIGN)) - zero * EACH_BYTE), SIGN),
        _ if centre == 0 => codes,
        (_, DType::I8) => codes ^ ptx.resident(each(SIGN)),
        _ => sign_and_size(codes, centre),
    }
}

/// The fp8 of the low nibbles of a word of codes whose centre is 8, and those of the high nibbles. A size fits
/// a nibble too, so all eight are found at once.
fn of_nibbles(codes: Value<'_>) -> [Value<'_>; 2] {
    const EACH_NIBBLE: u32 = 0x1111_1111;
    let signs = (codes & (8 * EACH_NIBBLE)) ^ (8 * EACH_NIBBLE);
    let is_negative = signs >> 3;
    let sizes = ((codes ^ (is_negative * 7)) & (7 * EACH_NIBBLE)) + is_negative;
    [(sizes, signs * 16), (sizes >> 4, signs)]
        .map(|(sizes, signs)| sizes.blend(0xf * EACH_BYTE, signs))
}
