//! Looks codes up in a table that lies in registers.
//!
//! `prmt` picks each byte of its result from among eight, by a nibble of its selector, so it looks up four
//! codes at once. If a nibble's top bit is set, it gives the sign of that byte eight times over.

use anygemm_core::DType;
use anygemm_core::internal::table::Table;

use super::weights::Codes;
use crate::ptx::{Type, Value};

const EACH_NIBBLE: u32 = 0x1111_1111;

/// A table's whole numbers as biased bytes, which lie in a word as codes of 8 bits do.
pub fn bytes<'k>(table: Table, codes: Codes<'k>) -> Codes<'k> {
    let (selector, values, bit) = (selector(codes), table.values(), codes.bit % 8 * 2);
    if values.len() <= 8 {
        return Codes { word: pick(&table.byte_tables(DType::I8)[0], selector), bit };
    }
    // Each half of these tables has one sign, and sizes below 128. So it gives zero for the other's codes.
    let bias =
        (1 << (table.whole_bits().expect("the table is of whole numbers") - 1)) * 0x0101_0101;
    let halves = values.chunks(8).zip([selector, selector ^ (8 * EACH_NIBBLE)]);
    let word = halves.fold(selector.ptx.u32(bias), |sum, (half, selector)| {
        let word = |four: &[f32; 4]| u32::from_le_bytes(four.map(|it| it.abs() as u8));
        let sizes = pick(&half.as_chunks().0.iter().map(word).collect::<Vec<_>>(), selector);
        if half[1] < 0.0 { sum - sizes } else { sum + sizes }
    });
    Codes { word, bit }
}

/// The words that hold two values of a table of 16 as `dtype`.
pub fn floats<'k>(table: Table, dtype: DType, codes: Codes<'k>) -> Vec<Value<'k>> {
    let (selector, nth) = (selector(codes), codes.bit % 8 / 4);
    let bytes: Vec<_> = table.byte_tables(dtype).iter().map(|it| of_16(it, selector)).collect();
    let halves = |two: &[Value<'k>]| two[0].permute(two[1], [0, 4, 2, 6].map(|it| it + nth));
    match bytes.chunks(2).map(halves).collect::<Vec<_>>()[..] {
        [low, high] => vec![low.permute(high, [0, 1, 4, 5]), low.permute(high, [2, 3, 6, 7])],
        ref pair => pair.to_vec(),
    }
}

/// The values of the four codes in the low half of `nibbles`, as `dtype`: i8 or fp8.
pub fn four(table: Table, dtype: DType, nibbles: Value<'_>) -> Value<'_> {
    let word = |four: &[f32; 4]| u32::from_le_bytes(four.map(|it| dtype.encode(it.into()) as u8));
    let mut words: Vec<_> = table.values().as_chunks().0.iter().map(word).collect();
    words.resize(words.len().max(2), 0);
    if words.len() == 2 { pick(&words, nibbles) } else { of_16(&words, nibbles) }
}

/// From all four words of `table`.
fn of_16<'k>(table: &[u32], selector: Value<'k>) -> Value<'k> {
    let within_half = selector & (7 * EACH_NIBBLE);
    let which_half = (selector >> 1).and_or(4 * EACH_NIBBLE, selector.ptx.u32(0x3210));
    let [low, high] = [0, 2].map(|first| pick(&table[first..], within_half));
    selector.ptx.compute(Type::U32, "prmt.b32", &[low, high, which_half])
}

/// The byte that has the first code, and the one that has the second.
fn selector(Codes { word, bit }: Codes<'_>) -> Value<'_> {
    word.permute(word, [bit / 8, bit / 8 + 2, 0, 0])
}

/// From the first two words of `table`.
fn pick<'k>(table: &[u32], selector: Value<'k>) -> Value<'k> {
    let ptx = selector.ptx;
    ptx.compute(Type::U32, "prmt.b32", &[ptx.resident(table[0]), ptx.u32(table[1]), selector])
}
