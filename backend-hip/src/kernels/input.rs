//! What a thread loads of A and of B at once: `PatchA` and `PatchB`.

use anygemm_core::DType;
use anygemm_core::internal::index::{Axis, Int};
use anygemm_core::internal::packing::{CHUNK, Packing, VECTOR_BYTES};
use anygemm_core::internal::policy::{Input, Policy};

use super::code::{Code, cpp};

pub fn declare(code: &Code, policy: &Policy) {
    if let Some((packing, _)) = policy.types.weights {
        weights(code, packing);
    }
    code.lines("");
    for (operand, name) in ["A", "B"].into_iter().enumerate() {
        let input @ Input { dtype, access, packing, .. } = policy.input(operand);
        let ([rows, depth], along_k) = (input.load(), access.along == Axis::K);
        let patch = match packing {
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
        ("VECTOR_BYTES", VECTOR_BYTES),
        ("RECORD_BYTES", 4 * packing.record_words()),
    ]);
    code.part(include_str!("cpp/weights.h"));
    let k = code.named("k");
    if packing.sparse().is_some() {
        code.function("kept_place(u32 k)", packing.kept_place(k));
        return code.part(include_str!("cpp/sparse.h"));
    }

    let (fields, field) = (packing.fields(), code.named("field"));
    code.constants(&[("FIELDS", fields.clone().count() as u32)]);
    let of_field = |part: usize| {
        let places = (0..).zip(fields.clone()).map(|(index, it)| (index, it.place(k)[part]));
        places.fold(k.constant(0), |earlier, (index, own)| match index {
            0 => own,
            _ => field.if_below(k.constant(index), earlier, own),
        })
    };
    code.function("code_place(u32 field, u32 k)", [of_field(0), of_field(2)]);
    let word = |index| code.named(format!("words[{index}]"));
    code.function("code_of(const u32* words)", [packing.code(word)]);
    group(code, packing);
    code.part(include_str!("cpp/quantised.h"));
}

/// `Group`: the entries of a record that some weights share, and core's decode over them.
fn group(code: &Code, packing: Packing) {
    code.lines("\nstruct Group {");
    packing.entries().for_each(|it| cpp!(code, "{} {};", packing.entry_type(it), it.name()));
    code.block("\nDEVICE void fetch(const char* record, u32 k)", || {
        for entry in packing.entries() {
            let at = packing.entry_at(entry, code.named("k").over(packing.group));
            cpp!(code, "{} = load<{}>(record + ({at}));", entry.name(), packing.entry_type(entry));
        }
    });
    code.block("\nDEVICE f32 weight(f32 code) const", || {
        let formula = code.formula(DType::F32);
        let group = packing.group(|it| formula.value(format!("convert<f32>({})", it.name())));
        cpp!(code, "return {};", packing.weight((formula.value("code"), 0), group));
    });
    code.lines("};");
}
