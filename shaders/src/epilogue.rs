//! From sums to D: scaled, added to C and the bias, activated, rounded once and stored, a run at a time.

use anygemm_core::DType;
use anygemm_core::internal::epilogue::Term;
use anygemm_core::internal::index::{Axis, Int};
use anygemm_core::internal::operands::Slot;
use anygemm_core::internal::plan::Reduce;
use anygemm_core::internal::policy::{Aliasing, Policy};
use anygemm_core::internal::share::RUN;
use anygemm_core::internal::types::Types;

use crate::code::{Code, Index, component, list, wgsl};
use crate::convert::{declare_encode, declare_f64};
use crate::global::{Global, Memory, declare_array, declare_words};
use crate::interface::Binding;
use crate::work::{self, Work};
use crate::{formula, input};

/// Declares the bindings of a product kernel, and the functions that reach them.
pub(crate) fn declare_product(code: &Code, policy: &Policy) {
    let inputs = input::globals(code, policy);
    inputs.iter().for_each(Global::declare);
    if policy.partials {
        declare_array(
            code,
            Binding::D,
            &format!("vec4<{}>", policy.types.accumulator),
            policy.aliasing,
        );
        if policy.types.accumulator == DType::F64 {
            declare_f64(code);
        }
    } else {
        declare(Memory::of(code, policy), &Reduce::of(policy), &inputs);
    }
    input::declare_functions(code, policy);
}

/// Hands on the run of `sums` that starts at a row and column of the block's tile.
pub(crate) fn store<'a>(
    code: &'a Code,
    policy: &Policy,
    work: &Work<'a>,
    [row, col]: [Index<'a>; 2],
    sums: &str,
) {
    let Some(slot) = work.slot else {
        return wgsl!(code, "finish({}, {}, {sums});", work.origin[0] + row, work.origin[1] + col);
    };
    let element = (slot.times(policy.tile.m) + row).times(policy.tile.n) + col;
    wgsl!(code, "d[{}] = {sums};", element.over(RUN));
}

/// Declares what the epilogue reads and writes, and `finish(row, col, sums)`. The kernel's other
/// bindings are `inputs`.
pub(crate) fn declare(memory: Memory, outputs: &Reduce, inputs: &[Global]) {
    let (code, types, shares_bindings) =
        (memory.code, outputs.types, memory.aliasing == Aliasing::Any);
    let d = memory.global(Binding::D, types.d, outputs.d);
    let global = |term: Term| match term.slot {
        Slot::C => memory.global(Binding::C, term.dtype, outputs.c),
        slot => memory.elements(Binding::new(slot), term.dtype),
    };
    let read: Vec<Global> = types.terms().map(global).collect();
    // The mainloop may read a term too.
    let own: Vec<_> = read
        .iter()
        .copied()
        .filter(|it| inputs.iter().all(|input| input.binding != it.binding))
        .collect();
    own.iter().chain([&d]).for_each(Global::declare);
    if shares_bindings {
        declare_words(code, &[inputs, &read, &[d]].concat());
    }
    // A C that is D itself can't have a binding of its own.
    let in_place = (!shares_bindings && types.c == Some(types.d)).then_some(d);
    own.iter().chain(&in_place).for_each(Global::declare_load);
    if types.accumulator == DType::F64 {
        declare_f64(code);
    }
    if let Some(function) = types.activation {
        let dtype = types.epilogue();
        code.block(
            format!("\n// {function}\nfn activate(x: vec4<{dtype}>) -> vec4<{dtype}>"),
            || {
                wgsl!(code, "return {};", function.apply(formula::of_runs(code, dtype).value("x")));
            },
        );
    }
    if types.d != DType::F64 {
        declare_encode(code, types.epilogue(), types.d);
    }

    let head = format!("\nfn finish(row: u32, col: u32, sums: vec4<{}>)", types.accumulator);
    code.block(head, || {
        let [m, n] = work::ends(memory);
        wgsl!(code, "if row >= {m} || col >= {n} {{ return; }}");
        let (dtype, runs) = (types.epilogue(), formula::of_runs(code, types.epilogue()));
        for (term, own) in types.terms().zip(&read) {
            let (name, binding) = (format!("{}_run", own.name()), own.field("binding"));
            wgsl!(code, "var {name} = vec4<{dtype}>();");
            for source in [own].into_iter().chain(in_place.iter().filter(|_| term.slot == Slot::C))
            {
                let holds_it = match shares_bindings {
                    true => format!("{binding} != 0u"),
                    false => format!("{binding} == {}u", source.binding.number()),
                };
                code.block(format!("if {holds_it}"), || {
                    wgsl!(code, "{name} = {};", load_run(code, source, term, dtype));
                });
            }
        }
        let scalars =
            ["alpha", "beta"].map(|name| runs.value(format!("vec4({})", scalar(name, &types))));
        let (sums, term) =
            (format!("vec4<{dtype}>(sums)"), |slot: Slot| format!("{}_run", slot.name()));
        // Where k is cut, only the last piece activates.
        let linear = Types { activation: None, ..types };
        wgsl!(
            code,
            "var value = {};",
            linear.result(runs.value(sums), scalars, |slot| runs.value(term(slot)))
        );
        if types.activation.is_some() {
            code.lines("if params.activates != 0u { value = activate(value); }");
        }
        store_run(code, &d, n);
    });
}

fn scalar(name: &str, types: &Types) -> String {
    match types.epilogue() {
        DType::F64 => format!("f64_from_words(params.{name})"),
        dtype => format!("bitcast<{dtype}>(params.{name}.x)"),
    }
}

/// Loads a term's values for the run, as `to`. Unless it varies along n, they are all one.
fn load_run<'a>(code: &'a Code, source: &Global<'a>, term: Term, to: DType) -> String {
    let (row, col, pack) = (code.named("row"), code.named("col"), source.pack());
    let count = if term.varies(Axis::N) { RUN } else { 1 };
    for item in 0..count / pack {
        wgsl!(code, "let item{item} = {};", source.load(source.item(row, col.plus(item))));
    }
    let element = |nth| source.raw(format!("item{}", nth / pack)).value(code, nth % pack, to);
    format!("vec4({})", list((0..count).map(element)))
}

/// Stores the part of the run that lies before column `end`.
fn store_run<'a>(code: &'a Code, d: &Global<'a>, end: Index<'a>) {
    let (row, col) = (code.named("row"), code.named("col"));
    if d.dtype != DType::F64 {
        code.lines("let bits = encode(value);");
    }
    if d.access.vector_bytes.is_some() {
        let packed = match d.dtype.size() {
            4 => "bits",
            2 => "bits.xz | (bits.yw << vec2(16u))",
            _ => "pack4xU8(bits)",
        };
        return d.store(d.item(row, col), packed);
    }
    for nth in 0..RUN {
        let raw = match d.dtype {
            DType::F64 => format!("f64_to_words(value.{})", component(nth)),
            _ => format!("bits.{}", component(nth)),
        };
        let inside = (nth > 0).then(|| format!("{} < {end}", col.plus(nth)));
        code.only_if(inside, || d.store(d.item(row, col.plus(nth)), &raw));
    }
}
