//! Copies a matrix with any strides into aligned rows, which a product kernel can read by vectors.

use anygemm_core::DType;
use anygemm_core::internal::batch::{Batching, divide};
use anygemm_core::internal::index::{Axis, Int};
use anygemm_core::internal::plan::Repack;
use anygemm_core::internal::policy::{Access, Aliasing};
use anygemm_core::internal::smem::VECTOR_BYTES;

use crate::code::{Code, list, wgsl};
use crate::global::{Global, Memory};
use crate::interface::{self, Binding, entry_point, parameter};
use crate::work;

pub(crate) fn kernel(code: &Code, repack: &Repack) {
    let (size, pack) = (repack.element_bytes, repack.pack());
    // Only the size of the elements matters.
    let dtype = DType::ALL.iter().copied().find(|it| it.size() == size).unwrap_or(DType::I8);
    let batching = if repack.batched { Batching::Strided } else { Batching::Single };
    let memory = Memory { code, batching, routing: None, aliasing: Aliasing::None };
    let from = memory.elements(Binding::A, dtype);
    let to = memory.global(Binding::D, dtype, Access::vectors(Axis::N, VECTOR_BYTES));
    wgsl!(code, "// Copies an m×n matrix of {size}-byte elements into aligned rows.");
    interface::declare(code);
    work::declare(memory);
    from.declare();
    to.declare();
    from.declare_load();
    let order = Memory { batching: Batching::Single, ..memory }.elements(Binding::B, DType::I32);
    if repack.gathers {
        code.lines("\n// For each column of the copy, the source's that it is. Loads never leave their binding.");
        order.declare();
        order.declare_load();
    }

    entry_point(code, Repack::THREADS, &["num_workgroups"], || {
        let (rows, cols) = (parameter(code, "m"), parameter(code, "n"));
        let per_row = cols.plus(pack - 1).over(pack).bind("vectors_per_row");
        let copy_vector = || {
            let turn = code.named("share").times(Repack::VECTORS_PER_THREAD) + code.named("i");
            let mut vector = (turn.times(Repack::THREADS) + code.named("thread")).bind("vector");
            let (vectors, inner) = (rows * per_row, parameter(code, "inner"));
            wgsl!(
                code,
                "if {vector} >= {} {{ return; }}",
                vectors * inner * parameter(code, "outer")
            );
            if repack.batched {
                let [matrix, rest] = divide(vector, vectors);
                work::enter_product(code, divide(matrix.bind("matrix"), inner));
                vector = rest.bind("in_matrix");
            }
            let [row, col] = repack.position(vector, rows, per_row);
            let (row, col) = (row.bind("row"), col.bind("col"));
            let first =
                from.item(row, if repack.gathers { code.constant(0) } else { col }).bind("first");
            for lane in 0..pack {
                let step = match repack.gathers {
                    true => code.named(order.load(order.offset() + col.plus(lane))),
                    false => code.constant(lane),
                };
                let item = first + from.field("col_stride") * step;
                let zero = if size == 8 { "vec2(0u)" } else { "0u" };
                wgsl!(
                    code,
                    "let e{lane} = select({zero}, load_a({item}), {} < {cols});",
                    col.plus(lane)
                );
            }
            to.store(to.item(row, col), &format!("vec4({})", packed(&from, pack)));
        };
        code.block("for (var share = block.x; ; share += num_workgroups.x)", || {
            code.block(
                format!("for (var i = 0u; i < {}u; i++)", Repack::VECTORS_PER_THREAD),
                copy_vector,
            );
        });
    });
}

/// The words of a vector, from its elements.
fn packed(from: &Global, pack: u32) -> String {
    let size = from.dtype.size();
    if size >= 4 {
        return list((0..pack).map(|lane| format!("e{lane}")));
    }
    let placed =
        |lane| format!("({} << {}u)", from.raw(format!("e{lane}")).bits(0), lane * size * 8 % 32);
    let lanes: Vec<String> = (0..pack).map(placed).collect();
    list(lanes.chunks((4 / size) as usize).map(|word| word.join(" | ")))
}
