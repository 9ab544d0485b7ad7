//! What a thread loads of A and of B at once: `PatchA` and `PatchB`.

use anygemm_core::DType;
use anygemm_core::internal::decode::inverse_of_factor;
use anygemm_core::internal::epilogue::Term;
use anygemm_core::internal::index::{Axis, Int};
use anygemm_core::internal::packing::{CHUNK, Entry, Packing, VECTOR_BYTES, Values};
use anygemm_core::internal::policy::{Input, Policy};
use anygemm_core::internal::source::list;

use super::code::{Code, cpp};

pub fn declare(code: &Code, policy: &Policy) {
    if let Some((packing, _)) = policy.types.weights {
        weights(code, packing, policy.types.fit());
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

fn weights(code: &Code, packing: Packing, fit: Option<Term>) {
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
    value(code, packing);
    group(code, packing, fit);
    code.part(include_str!("cpp/quantised.h"));
}

/// `value_of`: what a code means.
fn value(code: &Code, packing: Packing) {
    if packing.table().is_some() {
        code.part(include_str!("cpp/lookup.h"));
    }
    code.block("\nDEVICE f32 value_of(u32 code)", || match packing.values {
        Values::Whole => code.lines("return code;"),
        Values::Fp8 => code.lines("return widen(cast<fp8>(u8(code)));"),
        Values::Table(table) => {
            let look_up = |words: &[u32; 4]| {
                format!("look_up(code, {})", list(words.map(|it| format!("{it:#x}u"))))
            };
            let bytes = |dtype| list(table.byte_tables(dtype).iter().map(look_up));
            match table.whole_bits() {
                Some(bits) => cpp!(code, "return i32({}) - {};", bytes(DType::I8), 1 << (bits - 1)),
                None => cpp!(code, "return cast<f32>(Array<u8, 4>{{{}}});", bytes(DType::F32)),
            }
        }
    });
}

/// `Group`: the entries of a record that some weights share, any factor of their column, and core's
/// decode over them.
fn group(code: &Code, packing: Packing, fit: Option<Term>) {
    code.lines("\nstruct Group {");
    packing.entries().for_each(|it| cpp!(code, "{} {};", packing.entry_type(it), it.name()));
    fit.iter().for_each(|term| cpp!(code, "{} factor;", term.dtype));
    code.block(
        "\ntemplate <u32 OPERAND>\nDEVICE void fetch(const Column<OPERAND>& column, u32 k)",
        || {
            for entry in packing.entries() {
                let at = packing.entry_at(entry, code.named("k").over(packing.group));
                cpp!(
                    code,
                    "{} = load<{}>(column.record() + ({at}));",
                    entry.name(),
                    packing.entry_type(entry)
                );
            }
            if let Some(Term { slot, dtype, .. }) = fit {
                cpp!(code, "factor = load<{dtype}>(column.factor(column.args.{}));", slot.name());
            }
        },
    );
    code.block("\nDEVICE f32 weight(u32 code) const", || {
        let formula = code.formula(DType::F32);
        let inverse = inverse_of_factor(code.named("cast<u32>(widen(factor))"));
        let read = |entry: Entry| match packing.entry_type(entry) {
            DType::I8 => format!(
                "f32(i8({}))",
                packing.entry_bits(entry, code.named(format!("u8({})", entry.name())))
            ),
            _ => format!("widen({})", entry.name()),
        };
        let inverse = fit.map(|_| formula.value(format!("cast<f32>({inverse})")));
        let group = packing.group(|entry| formula.value(read(entry)), inverse);
        cpp!(code, "return {};", packing.weight((formula.value("value_of(code)"), 0), group));
    });
    code.lines("};");
}
