//! Quantised weights as signed bytes, in the order of a quantised A.

use anygemm_core::internal::decode::Join;
use anygemm_core::internal::packing::{Packing, VECTOR_BYTES};

use crate::code::{Code, wgsl};

/// One field's share of a joined vector.
pub(super) fn joined(vector: &str, Join { up, mask, .. }: Join) -> String {
    match up {
        0 => format!("({vector} & vec4({mask:#x}u))"),
        1.. => format!("(({vector} << vec4({up}u)) & vec4({mask:#x}u))"),
        _ => format!("(({vector} >> vec4({}u)) & vec4({mask:#x}u))", -up),
    }
}

/// Declares `look_up`, which replaces each byte of a vector of codes with its value in the table.
pub(super) fn declare_look_up(code: &Code) {
    code.lines(
        "
        fn look_up_word(codes: u32) -> u32 {
            let each = unpack4xU8(codes);
            return pack4xI8(vec4(values[each.x], values[each.y], values[each.z], values[each.w]));
        }

        fn look_up(codes: vec4<u32>) -> vec4<u32> {
            return vec4(look_up_word(codes.x), look_up_word(codes.y), look_up_word(codes.z), look_up_word(codes.w));
        }",
    );
}

/// Names the two vectors of bytes of the slice from k `first` on, as `{prefix}_bytes{k}`. `vector` gives the
/// register that has a line of the chunk.
pub(super) fn decode(
    code: &Code,
    packing: Packing,
    prefix: &str,
    first: u32,
    vector: impl Fn(u32) -> String,
) {
    let mut codes = [0, 1].map(|half| {
        let nth = first / VECTOR_BYTES + half;
        let fields: Vec<_> =
            packing.byte_joins(nth).map(|it| joined(&vector(it.line), it)).collect();
        wgsl!(code, "let {prefix}_codes{nth} = {};", fields.join(" | "));
        format!("{prefix}_codes{nth}")
    });
    if packing.regroups_bytes() {
        let ([low, high], even, odd) = (&codes, "vec4(0x00ff00ffu)", "vec4(0xff00ff00u)");
        codes = [
            format!("(({low} & {even}) | (({high} << vec4(8u)) & {odd}))"),
            format!("((({low} >> vec4(8u)) & {even}) | ({high} & {odd}))"),
        ];
    }
    for (first, codes) in (first..).step_by(VECTOR_BYTES as usize).zip(codes) {
        // Adding this moves the centre to 128, and carries into no other byte.
        let raised = (128 - packing.centre()) * 0x0101_0101;
        let bytes = match packing.centre() {
            _ if packing.table().is_some() => format!("look_up({codes})"),
            0 => codes,
            _ => format!("({codes} + vec4({raised:#x}u)) ^ vec4(0x80808080u)"),
        };
        wgsl!(code, "let {prefix}_bytes{first} = {bytes};");
    }
}
