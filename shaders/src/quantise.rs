//! Quantises a matrix to i8, with a scale and a sum for each group of a row.

use anygemm_core::DType;
use anygemm_core::internal::batch::{Batching, divide};
use anygemm_core::internal::index::{Axis, Int};
use anygemm_core::internal::policy::{Access, Aliasing};
use anygemm_core::internal::quantise::{Quantise, Quantised};

use crate::code::{Code, component, list, on_lines, wgsl};
use crate::global::{Global, Memory};
use crate::interface::{self, Binding, entry_point, parameter};
use crate::work;

pub(crate) fn kernel(code: &Code, quantise: &Quantise) {
    let Quantise { quantised, batched, .. } = *quantise;
    let batching = if batched { Batching::Strided } else { Batching::Single };
    let memory = Memory { code, batching, routing: None, aliasing: Aliasing::Apart };
    let from = memory.elements(Binding::A, quantise.from);
    let to = memory.global(Binding::D, quantise.to, Access::vectors(Axis::N, Quantise::PACK));
    let scales = Memory { batching: Batching::Single, ..memory }.elements(Binding::B, DType::F32);
    wgsl!(
        code,
        "// Quantises an m×n matrix of {}, and writes each group's scale and sum to b.",
        from.dtype
    );
    interface::declare(code);
    work::declare(memory);
    [from, to, scales].iter().for_each(Global::declare);
    wgsl!(code, "var<workgroup> magnitudes: array<u32, {}>;", Quantise::THREADS);
    wgsl!(code, "var<workgroup> sums: array<i32, {}>;", Quantise::THREADS);
    from.declare_load();

    entry_point(code, Quantise::THREADS, &[], || {
        let (rows, cols, thread) =
            (parameter(code, "m"), parameter(code, "n"), code.named("thread"));
        let index = (code.named("block.x").times(Quantise::THREADS) + thread).bind("index");
        let [line, position] = quantise.position(index, cols);
        let (line, position) = (line.bind("line"), position.bind("position"));
        let inner = parameter(code, "inner");
        wgsl!(code, "let exists = {line} < {};", rows * inner * parameter(code, "outer"));
        let [matrix, row] = divide(line, rows);
        if batched {
            work::enter_product(code, divide(matrix.bind("matrix"), inner));
        }
        let (row, first) = (row.bind("row"), quantised.k_at(position).bind("first"));
        let element = |nth: u32| {
            let col = first.plus(quantised.k_at(nth));
            let value = from.raw(from.load(from.item(row, col))).value(code, 0, DType::F32);
            format!("select(0.0, {value}, {col} < {cols})")
        };
        wgsl!(code, "let elements = vec4(\n{});", on_lines((0..Quantise::PACK).map(element)));

        code.lines("\n// The group's largest magnitude.\nlet bits = bitcast<vec4<u32>>(elements);");
        let magnitude =
            |nth| Quantise::magnitude(code.named(format!("bits.{}", component(nth)))).to_string();
        let lanes = quantise.lanes();
        let leader = thread.over(lanes).times(lanes).bind("leader");
        let of_group =
            |array: &'static str| (0..lanes).map(move |it| format!("{array}[{}]", leader.plus(it)));
        wgsl!(
            code,
            "magnitudes[thread] = {};\nworkgroupBarrier();",
            greatest((0..Quantise::PACK).map(magnitude))
        );
        wgsl!(code, "let largest = {};", greatest(of_group("magnitudes")));
        let (peak, top) = (Quantise::peak(code.named("largest")).bind("peak"), quantise.top());

        wgsl!(
            code,
            "
            // The bytes. WGSL divides only by normal numbers whose inverse is normal too.
            let bytes = vec4<i32>(round(elements * ({:?} / (bitcast<f32>({peak}) * 0.25))));
            sums[thread] = bytes.x + bytes.y + bytes.z + bytes.w;
            workgroupBarrier();",
            top / 4.0
        );
        code.block(format!("if exists && {position} < {}", quantise.written(cols)), || {
            to.store(to.item(row, position), "pack4xI8(bytes)");
        });
        code.block(format!("if exists && thread == {leader}"), || {
            let entry =
                (scales.offset() + index.over(lanes).times(Quantised::ENTRIES)).bind("entry");
            wgsl!(code, "let scale = bitcast<f32>({peak}) * {:?};", 1.0 / top);
            wgsl!(code, "let sum = {};", of_group("sums").collect::<Vec<_>>().join(" + "));
            scales.store(entry, "bitcast<u32>(scale)");
            scales.store(entry.plus(1), "bitcast<u32>(scale * f32(sum))");
        });
    });
}

fn greatest(values: impl Iterator<Item = String>) -> String {
    values.reduce(|x, y| format!("max({})", list([x, y]))).unwrap_or_default()
}
