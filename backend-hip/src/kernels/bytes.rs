//! The bare codes of quantised weights, as the bytes that meet a quantised A.

use anygemm_core::DType;
use anygemm_core::internal::lanes::CODE_RUN;
use anygemm_core::internal::packing::{Packing, Values};
use anygemm_core::internal::source::list;

use super::code::{Code, cpp};
use super::values::{Lookup, TABLE_CODES};

/// `bytes_of` makes bytes of this type from codes, and `scales_of` gives what undoes that for a group.
pub fn declare(code: &Code, packing: Packing, dtype: DType) {
    code.constants(&[("CODE_BITS", packing.bits), ("CODE_RUN", CODE_RUN)]);
    code.flags(&[("REGROUPS", packing.regroups_bytes())]);
    code.part(include_str!("cpp/pairs.h"));
    bytes_of(code, packing, dtype);
    code.block("\nDEVICE Array<f32, SCALES> scales_of(Group group)", || {
        let formula = code.formula(DType::F32);
        let scales = packing.of_bytes(["group.scale", "group.offset"].map(|it| formula.value(it)));
        let used = &scales[..1 + usize::from(packing.has_offsets())];
        cpp!(code, "return {{{}}};", list(used.iter().map(ToString::to_string)));
    });
}

/// `bytes_of`: what the codes at the low ends of a word's four bytes mean, less the centre.
fn bytes_of(code: &Code, packing: Packing, dtype: DType) {
    let centre = packing.centre();
    let bytes = match (packing.values, dtype) {
        (Values::Fp8, _) => "codes".into(),
        (Values::Whole, DType::I8) if centre == 0 => "codes & CODE_MASK * ALL_FOUR".into(),
        // With its sign bit flipped, a byte counts from -128. No sum then carries into the next byte.
        (Values::Whole, DType::I8) => format!(
            "((codes & CODE_MASK * ALL_FOUR) + (0x80 - {centre}) * ALL_FOUR) ^ 0x80 * ALL_FOUR"
        ),
        (Values::Whole, _) => {
            let values: Vec<_> =
                (0..1 << packing.bits).map(|it| it as f32 - centre as f32).collect();
            look_up(code, &values, dtype)
        }
        (Values::Table(table), _) => look_up(code, table.values(), dtype),
    };
    cpp!(code, "\nDEVICE u32 bytes_of(u32 codes) {{ return {bytes}; }}");
}

/// Declares the lookups, and gives the expression that finds `codes` among up to two tables of `values`.
fn look_up(code: &Code, values: &[f32], dtype: DType) -> String {
    code.part(include_str!("cpp/lookup.h"));
    let in_table = |values: &[f32]| {
        let mut words = [0; 4];
        for (code, &value) in values.iter().enumerate() {
            words[code / 4] |= u32::from(dtype.encode(value.into()) as u8) << (code % 4 * 8);
        }
        Lookup::new(values, dtype, words).of("codes")
    };
    // A selector of four or more takes its byte from the upper table, so a code's fifth bit moves to the third.
    let either = |lower, upper| {
        format!(
            "__builtin_amdgcn_perm({upper}, {lower}, blend(0x03020100, codes >> 2, 4 * ALL_FOUR))"
        )
    };
    values.chunks(TABLE_CODES).map(in_table).reduce(either).expect("a code has values")
}
