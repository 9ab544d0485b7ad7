//! What the codes of quantised weights mean. Every kernel decodes them in pairs.

use anygemm_core::DType;
use anygemm_core::internal::packing::{Packing, Shift, Values};
use anygemm_core::internal::source::list;
use anygemm_core::internal::table::Table;

use super::code::{Code, cpp};

/// `values_of`: what the two codes at a `bit` of each half of a word mean, less any zero that is a whole
/// number. A has the type `a`.
pub fn declare(code: &Code, packing: Packing, a: DType) {
    code.constants(&[("CODE_BITS", packing.bits)]);
    code.part(include_str!("cpp/pairs.h"));
    if packing.table().is_some() {
        code.part(include_str!("cpp/lookup.h"));
    }
    code.block("\nDEVICE auto values_of(u32 word, u32 bit, Group group)", || {
        match packing.values {
            Values::Whole => {
                let own = if packing.shift == Shift::Zero { " + f16(group.offset)" } else { "" };
                cpp!(code, "return whole_pair(word, bit, f16({}){own});", packing.middle());
            }
            Values::Fp8 => code.lines("return small_fp8_pair(word, bit) * f16(FP8_WORTH);"),
            Values::Table(table) => look_up(code, table, a),
        }
    });
}

fn look_up(code: &Code, table: Table, a: DType) {
    let lookups = |dtype| {
        table.byte_tables(dtype).into_iter().map(move |it| Lookup::new(table.values(), dtype, it))
    };
    let bytes = |dtype| list(lookups(dtype).map(|it| it.of("word >> bit % 8")));
    match table.whole_bits() {
        // A lookup among sixteen bytes and a subtraction take less than two such lookups.
        Some(bits) if lookups(DType::F16).all(|it| it.words.len() == 4) => {
            cpp!(code, "return byte_pair({}, bit, f16({}));", bytes(DType::I8), 1 << (bits - 1))
        }
        // Only beside a 16-bit A may a table be rounded.
        None if a.size() != 2 => cpp!(code, "return wide_pair({}, bit);", bytes(DType::F32)),
        _ => cpp!(code, "return cast<Halves>(interleave({}, bit));", bytes(DType::F16)),
    }
}

/// The most values that one lookup picks from.
pub const TABLE_CODES: usize = 16;

/// A function of `lookup.h`, and the words that it takes. Bytes that are all zero need none.
pub struct Lookup {
    name: &'static str,
    words: Vec<u32>,
}

impl Lookup {
    /// The cheapest, for `words` that have one byte of each of these `values` as `dtype`.
    pub fn new(values: &[f32], dtype: DType, words: [u32; 4]) -> Self {
        let (lower, upper) = words.split_at(2);
        let mirrored = values.len() == TABLE_CODES
            && (0..8).all(|it| values[it] >= 0.0 && values[it + 8] == -values[it]);
        let (name, words) = match words {
            [0, 0, 0, 0] => ("", Vec::new()),
            _ if values.len() <= 8 || lower == upper => ("look_up_in_eight", lower.into()),
            // Only the byte that has the sign tells a float from its negative.
            _ if mirrored && !dtype.is_integer() => ("look_up_with_signs", lower.into()),
            _ => ("look_up_in_sixteen", words.into()),
        };
        Self { name, words }
    }

    /// The bytes for a word of `codes`.
    pub fn of(&self, codes: &str) -> String {
        let words = list(self.words.iter().map(|it| format!("{it:#x}u")));
        if words.is_empty() { "0".into() } else { format!("{}({codes}, {words})", self.name) }
    }
}

/// A word of whole codes, from that of each field and the bits that the field has in it. The first field's
/// word also fills the bits above each code, which every decode masks.
pub fn join(fields: impl Iterator<Item = (String, u32)>) -> String {
    let blend = |(all, _), (field, mask)| (format!("blend({all}, {field}, {mask:#x}u)"), mask);
    fields.reduce(blend).expect("a code has bits").0
}
