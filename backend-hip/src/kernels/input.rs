//! What a thread loads of A and of B at once: `PatchA` and `PatchB`.

use anygemm_core::internal::index::{Axis, Int};
use anygemm_core::internal::packing::{CELL_BYTES, CHUNK, Field, Packing, Scales, Shift};
use anygemm_core::internal::policy::Policy;

use super::code::{Code, cpp};

pub fn declare(code: &Code, policy: &Policy) {
    if let Some((packing, _)) = policy.types.weights {
        weights(code, packing);
    }
    code.lines("");
    let inputs = [("A", policy.types.a, policy.a), ("B", policy.types.b, policy.b)];
    for (operand, (name, dtype, access)) in inputs.into_iter().enumerate() {
        let ([rows, depth], along_k) = (policy.input(operand).load(), access.along == Axis::K);
        let patch = match policy.types.packings()[operand] {
            None => format!("Elements<{operand}, {dtype}, {rows}, {depth}, {along_k}>"),
            Some(packing) if packing.sparse().is_some() => {
                format!("Kept<{operand}, {dtype}, {depth}>")
            }
            Some(_) => format!("Codes<{operand}, {depth}>"),
        };
        cpp!(code, "typedef {patch} Patch{name};");
    }
}

fn weights(code: &Code, packing: Packing) {
    code.constants(&[
        ("CHUNK", CHUNK),
        ("LINES_PER_CHUNK", packing.lines_per_chunk()),
        ("CELL_BYTES", CELL_BYTES),
        ("RECORD_BYTES", 4 * packing.record_words()),
    ]);
    code.part(include_str!("cpp/weights.h"));
    let k = code.named("k");
    if packing.sparse().is_some() {
        code.function("kept_place(u32 k)", packing.kept_place(k));
        return code.part(include_str!("cpp/sparse.h"));
    }

    let fields: Vec<_> = packing.fields().collect();
    code.constants(&[("FIELDS", fields.len() as u32), ("MIDDLE", packing.middle())]);
    code.flags(&[
        ("HAS_ZEROS", packing.shift == Shift::Zero),
        ("HAS_MINS", packing.shift == Shift::Min),
        ("TWO_LEVELS", packing.scales == Scales::TwoLevel),
    ]);
    cpp!(code, "typedef {} WeightScale;", packing.scale_type());
    // There are at most two fields.
    let (low, high) = (fields[0], fields[fields.len() - 1]);
    let of_field = |part: usize| {
        code.named("field").if_below(k.constant(1), low.place(k)[part], high.place(k)[part])
    };
    code.function("code_place(u32 field, u32 k)", [of_field(0), of_field(2)]);
    let bits = |Field { bits, lowest }| format!("(word & {}u) << {lowest}", (1 << bits) - 1);
    cpp!(
        code,
        "\nDEVICE u32 code_bits(u32 field, u32 word) {{ return field == 0 ? {} : {}; }}",
        bits(low),
        bits(high)
    );
    let group = k.over(packing.group);
    code.function("group_place(u32 k)", [packing.scale_at(group), packing.shift_at(group)]);
    code.part(include_str!("cpp/quantised.h"));
}
