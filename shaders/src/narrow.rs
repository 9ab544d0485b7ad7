//! Rounds a matrix to 16 bits, after a power of two for each row.

use anygemm_core::DType;
use anygemm_core::internal::batch::{Batching, divide};
use anygemm_core::internal::index::{Axis, Int};
use anygemm_core::internal::narrow::Narrow;
use anygemm_core::internal::policy::{Access, Aliasing};
use anygemm_core::internal::smem::VECTOR_BYTES;

use crate::code::{Code, list, on_lines, wgsl};
use crate::convert::{Raw, declare_encode};
use crate::global::{Global, Memory};
use crate::interface::{self, Binding, entry_point, parameter};
use crate::work;

/// The vectors that a thread keeps from finding the largest magnitude to rounding, so most rows are read only once.
const KEPT: u32 = 2;

pub(crate) fn kernel(code: &Code, narrow: &Narrow) {
    let batching = if narrow.batched { Batching::Strided } else { Batching::Single };
    let memory = Memory { code, batching, routing: None, aliasing: Aliasing::Apart };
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
    declare_vector_at(code, &from);
    declare_greatest(code);
    declare_round(code, narrow, &to);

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
        let row = row.bind("row");
        let start = from.item(row, code.constant(0)).bind("start");
        let col = |nth: u32| lane.plus(nth * narrow.lanes()).times(Narrow::PACK);
        (0..KEPT).for_each(|nth| wgsl!(code, "let kept{nth} = vector_at({start}, {});", col(nth)));
        // `statement` is given a vector and its column.
        let each_vector = |statement: &dyn Fn(&str, &str) -> String| {
            for nth in 0..KEPT {
                code.lines(&statement(&format!("kept{nth}"), &col(nth).to_string()));
            }
            let (first, step) = (col(KEPT), narrow.lanes() * Narrow::PACK);
            code.block(format!("for (var col = {first}; col < {cols}; col += {step}u)"), || {
                code.lines(&statement(&format!("vector_at({start}, col)"), "col"))
            });
        };

        wgsl!(
            code,
            "
            // The row's largest magnitude.
            if {lane} == 0u {{ atomicStore(&found[{own_row}], 0u); }}
            workgroupBarrier();
            var largest = 0u;"
        );
        each_vector(&|vector, _| format!("largest = greatest(largest, {vector});"));
        wgsl!(
            code,
            "atomicMax(&found[{own_row}], largest);
            workgroupBarrier();
            if !exists {{ return; }}
            largest = atomicLoad(&found[{own_row}]);"
        );
        let [factor, scale] = Narrow::factors(code.named("largest"));
        code.block("if lane == 0u", || scales.store(scales.offset() + index, &scale.to_string()));

        wgsl!(code, "\n// The rounded row.\nlet factor = bitcast<f32>({factor});");
        each_vector(&|vector, col| format!("store_rounded({row}, {col}, {vector}, factor);"));
    });
}

/// `vector_at` gives the elements from a column on, of the row that has this `start`. Those past its end are zeros.
fn declare_vector_at(code: &Code, from: &Global) {
    let (cols, stride) = (parameter(code, "n"), from.field("col_stride"));
    let (first, col, per_word) = (code.named("first"), code.named("col"), 4 / from.dtype.size());
    wgsl!(code, "\nalias Vector = array<f32, {}>;\n", Narrow::PACK);
    code.block("fn vector_at(start: u32, col: u32) -> Vector", || {
        wgsl!(code, "let first = start + {};", col * stride);
        let in_words = |nth: u32| {
            let name = from.load(first.over(per_word).plus(nth / per_word).times(per_word));
            Raw { name, bytes: 4, dtype: from.dtype }.value(code, nth % per_word, DType::F32)
        };
        let aligned = if per_word > 1 { " && first % 2u == 0u" } else { "" };
        code.block(
            format!("if {} <= {cols} && {stride} == 1u{aligned}", col.plus(Narrow::PACK)),
            || {
                wgsl!(code, "return Vector(\n{});", on_lines((0..Narrow::PACK).map(in_words)));
            },
        );
        wgsl!(code, "if col >= {cols} {{ return Vector(); }}");
        let singly = |nth: u32| {
            let value = from.raw(from.load(first + stride.times(nth))).value(code, 0, DType::F32);
            format!("select(0.0, {value}, {} < {cols})", col.plus(nth))
        };
        wgsl!(code, "return Vector(\n{});", on_lines((0..Narrow::PACK).map(singly)));
    });
}

fn declare_greatest(code: &Code) {
    let greater = Narrow::greater(code.named("largest"), code.named("bits"));
    wgsl!(code, "\nfn greater(largest: u32, bits: u32) -> u32 {{\n    return {greater};\n}}");
    code.block("\nfn greatest(so_far: u32, vector: Vector) -> u32", || {
        code.lines("var largest = so_far;");
        for nth in 0..Narrow::PACK {
            wgsl!(code, "largest = greater(largest, bitcast<u32>(vector[{nth}]));");
        }
        code.lines("return largest;");
    });
}

fn declare_round(code: &Code, narrow: &Narrow, to: &Global) {
    code.lines(
        "
        fn pack(low: vec4<u32>, high: vec4<u32>) -> vec4<u32> {
            return vec4(low.xz, high.xz) | (vec4(low.yw, high.yw) << vec4(16u));
        }",
    );
    code.block("\nfn store_rounded(row: u32, col: u32, vector: Vector, factor: f32)", || {
        let cols = parameter(code, "n");
        wgsl!(code, "if col >= {cols} {{ return; }}");
        for nth in 0..Narrow::PACK {
            wgsl!(code, "let bits{nth} = bitcast<u32>(vector[{nth}] * factor);");
        }
        for (index, part) in (0..).zip(narrow.parts) {
            let value = |nth| match part.bits(code.named(format!("bits{nth}"))) {
                (bits, None) => format!("bitcast<f32>({bits})"),
                (bits, Some(less)) => format!("bitcast<f32>({bits}) - bitcast<f32>({less})"),
            };
            let [low, high] =
                [0..4, 4..8].map(|it| format!("encode(vec4({}))", list(it.map(value))));
            let col = code.named("col") + Narrow::part_pitch(cols).times(index);
            to.store(to.item(code.named("row"), col), &format!("pack({low}, {high})"));
        }
    });
}
