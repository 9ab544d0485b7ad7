//! What a thread loads of A and of B at once: `PatchA` and `PatchB`.

use anygemm_core::DType;
use anygemm_core::internal::decode::inverse_of_factor;
use anygemm_core::internal::epilogue::Term;
use anygemm_core::internal::index::{Axis, Int};
use anygemm_core::internal::packing::{CHUNK, Field, Packing, Shift, VECTOR_BYTES};
use anygemm_core::internal::policy::{Input, Policy};
use anygemm_core::internal::types::Types;

use super::code::{Code, cpp};
use super::{bytes, values};

pub fn declare(code: &Code, policy: &Policy) {
    if let Some((packing, _)) = policy.types.weights {
        weights(code, packing, &policy.types);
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
            Some(_) if policy.types.quantised.is_some() => format!("Bytes<{operand}, {depth}>"),
            // The kernel that takes whole chunks has its own way to load them.
            Some(_) if depth == CHUNK => continue,
            Some(_) => format!("Codes<{operand}, {depth}>"),
        };
        cpp!(code, "typedef {patch} Patch{name};");
    }
}

fn weights(code: &Code, packing: Packing, types: &Types) {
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
    group(code, packing, types.fit());
    let patches = if types.quantised.is_some() {
        bytes::declare(code, packing, types.a);
        include_str!("cpp/bytes.h")
    } else {
        weight_of(code, packing);
        values::declare(code, packing, types.a);
        include_str!("cpp/quantised.h")
    };
    join_bytes(code, packing);
    code.part(patches);
}

/// `join_bytes`: four whole codes, from words that each have one field of those at the low ends of their bytes.
fn join_bytes(code: &Code, packing: Packing) {
    let in_bytes = |(index, Field { bits, lowest })| {
        (format!("words[{index}] << {lowest}"), (((1 << bits) - 1) << lowest) * 0x0101_0101)
    };
    code.block("\nDEVICE u32 join_bytes(const u32* words)", || {
        cpp!(code, "return {};", values::join(packing.fields().enumerate().map(in_bytes)));
    });
}

/// The one of `values` that has this index.
fn nth<I: Int>(index: I, values: impl Iterator<Item = I>) -> I {
    let pick =
        |(_, earlier), (own, value)| (own, index.if_below(index.constant(own), earlier, value));
    (0..).zip(values).reduce(pick).expect("there is a value").1
}

/// Core's decode: `group_of` gives what some weights share, from words that each have one entry of their
/// record lowest.
fn group(code: &Code, packing: Packing, fit: Option<Term>) {
    code.lines("\nstruct Group { f32 scale, offset; };");
    code.block(
        "\ntemplate <u32 OPERAND>\nDEVICE f32 inverse_of_factor(const Column<OPERAND>& column)",
        || {
            let Some(Term { slot, dtype, .. }) = fit else { return code.lines("return 1;") };
            let factors = format!("column.is_up ? column.factor(column.args.up_scale) : column.factor(column.args.{})", slot.name());
            cpp!(code, "const f32 factor = widen(load<{dtype}>({factors}));");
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
}

/// `weight_of` applies what a group shares to what `values_of` gives.
fn weight_of(code: &Code, packing: Packing) {
    code.block("\nDEVICE f32 weight_of(f32 value, Group group)", || {
        let formula = code.formula(DType::F32);
        let group = ["group.scale", "group.offset"].map(|it| formula.value(it));
        let value = formula.value("value");
        match packing.shift {
            // A whole zero has been subtracted. An FMA widens an f16 as it reads it, and a product doesn't.
            Shift::Middle | Shift::Zero => cpp!(code, "return mad({value}, group.scale, 0.0f);"),
            _ => cpp!(code, "return {};", packing.weight((value, 0), group)),
        }
    });
}
