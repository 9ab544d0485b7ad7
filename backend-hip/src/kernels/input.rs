//! What a thread loads of A and of B at once: `PatchA` and `PatchB`.

use anygemm_core::DType;
use anygemm_core::internal::decode::inverse_of_factor;
use anygemm_core::internal::epilogue::Term;
use anygemm_core::internal::index::{Axis, Int};
use anygemm_core::internal::packing::{CHUNK, Packing, VECTOR_BYTES, Values};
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
            // The kernel that takes whole chunks has its own way to load them.
            Some(_) if depth == CHUNK => continue,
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

    let (fields, entries) = (packing.fields(), packing.entries());
    code.constants(&[
        ("FIELDS", fields.clone().count() as u32),
        ("ENTRIES", entries.clone().count() as u32),
    ]);
    let of_field =
        |part: usize| nth(code.named("field"), fields.clone().map(|it| it.place(k)[part]));
    code.function("code_place(u32 field, u32 k)", [of_field(0), of_field(2)]);
    let places = entries.map(|entry| packing.entry_at(entry, k.over(packing.group)));
    code.function("entry_place(u32 entry, u32 k)", [nth(code.named("entry"), places)]);
    let word = |index| code.named(format!("words[{index}]"));
    code.function("code_of(const u32* words)", [packing.code(word)]);
    value(code, packing);
    group(code, packing, fit);
    code.part(include_str!("cpp/quantised.h"));
}

/// The one of `values` that has this index.
fn nth<I: Int>(index: I, values: impl Iterator<Item = I>) -> I {
    let pick =
        |(_, earlier), (own, value)| (own, index.if_below(index.constant(own), earlier, value));
    (0..).zip(values).reduce(pick).expect("there is a value").1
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

/// Core's decode: `group_of` gives what some weights share, from words that each have one entry of their
/// record lowest, and `weight_of` applies that to the value of a code.
fn group(code: &Code, packing: Packing, fit: Option<Term>) {
    code.lines("\nstruct Group { f32 scale, offset; };");
    code.block(
        "\ntemplate <u32 OPERAND>\nDEVICE f32 inverse_of_factor(const Column<OPERAND>& column)",
        || {
            let Some(Term { slot, dtype, .. }) = fit else { return code.lines("return 1;") };
            cpp!(
                code,
                "const f32 factor = widen(load<{dtype}>(column.factor(column.args.{})));",
                slot.name()
            );
            cpp!(code, "return cast<f32>({});", inverse_of_factor(code.named("cast<u32>(factor)")));
        },
    );
    code.block("\nDEVICE Group group_of(const u32* entries, f32 inverse)", || {
        for (index, entry) in packing.entries().enumerate() {
            let (name, dtype) = (entry.name(), packing.entry_type(entry));
            let bits = packing.entry_bits(entry, code.named(format!("entries[{index}]")));
            cpp!(code, "const f32 {name} = widen(cast<{dtype}>(Raw<sizeof({dtype})>({bits})));");
        }
        let formula = code.formula(DType::F32);
        let inverse = fit.map(|_| formula.value("inverse"));
        let [scale, offset] = packing.group(|entry| formula.value(entry.name()), inverse);
        cpp!(code, "return {{{scale}, {offset}}};");
    });
    code.block("\nDEVICE f32 weight_of(f32 value, Group group)", || {
        let formula = code.formula(DType::F32);
        let group = ["group.scale", "group.offset"].map(|it| formula.value(it));
        cpp!(code, "return {};", packing.weight((formula.value("value"), 0), group));
    });
}
