//! From sums to D: `alpha · sum + beta · C`, rounded once and stored, a run at a time.

use anygemm_core::DType;
use anygemm_core::internal::index::Int;
use anygemm_core::internal::plan::Reduce;
use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::share::RUN;
use anygemm_core::internal::types::Types;

use crate::code::{Code, Index, component, list, wgsl};
use crate::convert::{declare_encode, declare_f64};
use crate::global::{Global, declare_array, declare_load_word};
use crate::input;
use crate::interface::{Binding, Work, parameter};

/// Declares the bindings of a product kernel, and the functions that reach them.
pub(crate) fn declare_product(code: &Code, policy: &Policy) {
    let inputs = input::globals(code, policy);
    inputs.iter().for_each(Global::declare);
    if policy.partials {
        declare_array(code, Binding::D, &format!("vec4<{}>", policy.types.accumulator), false);
        if policy.types.accumulator == DType::F64 {
            declare_f64(code);
        }
    } else {
        declare(code, &Reduce::of(policy), &inputs);
    }
    input::declare_low_bits(code);
    inputs.iter().for_each(|global| input::declare_loads(code, global));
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

/// Declares C, D and `finish(row, col, sums)`. The kernel's other bindings are `inputs`.
pub(crate) fn declare(code: &Code, outputs: &Reduce, inputs: &[Global]) {
    let Reduce { types, aliasing, .. } = *outputs;
    let c = types.c.map(|dtype| Global::new(code, Binding::C, dtype, outputs.c, aliasing));
    let d = Global::new(code, Binding::D, types.d, outputs.d, aliasing);
    c.iter().chain([&d]).for_each(Global::declare);
    if aliasing {
        declare_load_word(code, &[inputs, c.as_slice()].concat(), &d);
    }
    // A C that is D itself can't have a binding of its own.
    let in_place = (!aliasing && types.c == Some(types.d)).then_some(d);
    let sources: Vec<Global> = c.into_iter().chain(in_place).collect();
    sources.iter().for_each(Global::declare_load);
    if types.accumulator == DType::F64 {
        declare_f64(code);
    }
    if types.d != DType::F64 {
        declare_encode(code, types.epilogue(), types.d);
    }

    let head = format!("\nfn finish(row: u32, col: u32, sums: vec4<{}>)", types.accumulator);
    code.block(head, || {
        code.lines("if row >= params.m || col >= params.n { return; }");
        wgsl!(code, "var value = {} * vec4<{}>(sums);", scalar("alpha", &types), types.epilogue());
        for source in &sources {
            let holds_c = match aliasing {
                true => "params.c.binding != 0u".into(),
                false => format!("params.c.binding == {}u", source.binding as u32),
            };
            code.block(format!("if {holds_c}"), || add_c(code, source, &types));
        }
        store_run(code, &d);
    });
}

fn scalar(name: &str, types: &Types) -> String {
    match types.epilogue() {
        DType::F64 => format!("f64_from_words(params.{name})"),
        dtype => format!("bitcast<{dtype}>(params.{name}.x)"),
    }
}

fn add_c<'a>(code: &'a Code, source: &Global<'a>, types: &Types) {
    let (row, col, pack) = (code.named("row"), code.named("col"), source.pack());
    for item in 0..RUN / pack {
        wgsl!(code, "let c{item} = load_{}({});", source.name(), source.item(row, col.plus(item)));
    }
    let element =
        |cell| source.raw(format!("c{}", cell / pack)).value(cell % pack, types.epilogue());
    wgsl!(code, "value += {} * vec4({});", scalar("beta", types), list((0..RUN).map(element)));
}

fn store_run<'a>(code: &'a Code, d: &Global<'a>) {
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
    for cell in 0..RUN {
        let raw = match d.dtype {
            DType::F64 => format!("f64_to_words(value.{})", component(cell)),
            _ => format!("bits.{}", component(cell)),
        };
        let inside = (cell > 0).then(|| format!("{} < {}", col.plus(cell), parameter(code, "n")));
        code.only_if(inside, || d.store(d.item(row, col.plus(cell)), &raw));
    }
}
