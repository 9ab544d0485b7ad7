//! Rounds a matrix to 16 bits, after a power of two for each row.

use anygemm_core::DType;
use anygemm_core::internal::batch::{Batching, divide};
use anygemm_core::internal::index::{Axis, Int};
use anygemm_core::internal::narrow::Narrow;
use anygemm_core::internal::policy::{Access, Aliasing};
use anygemm_core::internal::smem::VECTOR_BYTES;

use crate::code::{Code, list, wgsl};
use crate::convert::declare_encode;
use crate::global::{Global, Memory};
use crate::interface::{self, Binding, entry_point, parameter};
use crate::work;

pub(crate) fn kernel(code: &Code, narrow: &Narrow) {
    let batching = if narrow.batched { Batching::Strided } else { Batching::Single };
    let memory = Memory { code, batching, aliasing: Aliasing::Apart };
    let from = memory.elements(Binding::A, narrow.from);
    let to = memory.global(Binding::D, narrow.to, Access::vectors(Axis::N, VECTOR_BYTES));
    let scales = Memory { batching: Batching::Single, ..memory }.elements(Binding::B, DType::F32);
    wgsl!(
        code,
        "// Rounds an m×n matrix of {} to {}, and writes each row's scale to b.",
        narrow.from,
        narrow.to
    );
    interface::declare(code);
    work::declare(memory);
    [from, to, scales].iter().for_each(Global::declare);
    wgsl!(code, "var<workgroup> found: array<atomic<u32>, {}>;", narrow.rows());
    from.declare_load();
    declare_encode(code, DType::F32, narrow.to);
    code.lines(
        "
        fn pack(low: vec4<u32>, high: vec4<u32>) -> vec4<u32> {
            return vec4(low.xz, high.xz) | (vec4(low.yw, high.yw) << vec4(16u));
        }",
    );
    let greater = Narrow::greater(code.named("largest"), code.named("bits"));
    wgsl!(code, "\nfn greater(largest: u32, bits: u32) -> u32 {{\n    return {greater};\n}}");

    entry_point(code, Narrow::THREADS, &[], || {
        let (rows, cols) = (parameter(code, "m"), parameter(code, "n"));
        let [own_row, lane] = narrow.position(code.named("thread"));
        let (own_row, lane) = (own_row.bind("own_row"), lane.bind("lane"));
        let index = (code.named("block.x").times(narrow.rows()) + own_row).bind("index");
        let inner = parameter(code, "inner");
        wgsl!(code, "let exists = {index} < {};", rows * inner * parameter(code, "outer"));
        let [matrix, row] = divide(index, rows);
        if narrow.batched {
            work::enter_product(code, divide(matrix.bind("matrix"), inner));
        }
        let (row, col) = (row.bind("row"), code.named("col"));
        // The body has the vector's elements as `e0` and so on, in f32.
        let each_vector = |body: &dyn Fn()| {
            let (first, step) = (lane.times(Narrow::PACK), narrow.lanes() * Narrow::PACK);
            code.block(
                format!("for (var col = {first}; exists && col < {cols}; col += {step}u)"),
                || {
                    for nth in 0..Narrow::PACK {
                        let (raw, col) =
                            (from.raw(from.load(from.item(row, col.plus(nth)))), col.plus(nth));
                        let value = raw.value(code, 0, DType::F32);
                        wgsl!(code, "let e{nth} = select(0.0, {value}, {col} < {cols});");
                    }
                    body();
                },
            );
        };

        wgsl!(
            code,
            "
            // The row's largest magnitude.
            if {lane} == 0u {{ atomicStore(&found[{own_row}], 0u); }}
            workgroupBarrier();
            var largest = 0u;"
        );
        each_vector(&|| {
            (0..Narrow::PACK)
                .for_each(|nth| wgsl!(code, "largest = greater(largest, bitcast<u32>(e{nth}));"))
        });
        wgsl!(
            code,
            "atomicMax(&found[{own_row}], largest);
            workgroupBarrier();
            largest = atomicLoad(&found[{own_row}]);"
        );
        let [factor, scale] = Narrow::factors(code.named("largest"));
        code.block("if exists && lane == 0u", || {
            scales.store(scales.offset() + index, &scale.to_string())
        });

        wgsl!(code, "\n// The rounded row.\nlet factor = bitcast<f32>({factor});");
        each_vector(&|| {
            for nth in 0..Narrow::PACK {
                wgsl!(code, "let bits{nth} = bitcast<u32>(e{nth} * factor);");
            }
            for (index, part) in (0..).zip(narrow.parts) {
                let value = |nth| match part.bits(code.named(format!("bits{nth}"))) {
                    (bits, None) => format!("bitcast<f32>({bits})"),
                    (bits, Some(less)) => format!("bitcast<f32>({bits}) - bitcast<f32>({less})"),
                };
                let [low, high] =
                    [0..4, 4..8].map(|it| format!("encode(vec4({}))", list(it.map(value))));
                let col = col + Narrow::part_pitch(cols).times(index);
                to.store(to.item(row, col), &format!("pack({low}, {high})"));
            }
        });
    });
}
