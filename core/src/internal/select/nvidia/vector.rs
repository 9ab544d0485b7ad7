//! The kernels that stream B past a few rows of A.

use crate::Schedule;
use crate::internal::index::{Axis, Shape};
use crate::internal::instruction::Instruction;
use crate::internal::packing::CHUNK;
use crate::internal::policy::{Access, Aliasing, Mainloop, Placed, Policy};
use crate::internal::select::Operands;
use crate::internal::smem::{Smem, VECTOR_BYTES};

const WAVES: u32 = 4;
/// The loads of B that a thread has in flight.
const LOADS: u32 = 8;

/// For one row and for four, a kernel that reads B along k, and one that reads it along n.
pub(super) fn policies(operands: &Operands) -> Vec<Policy> {
    let geometries = [(1, Axis::K), (4, Axis::K), (1, Axis::N), (4, Axis::N)];
    // Its lanes are at different k, so they would each need block scales of their own.
    let geometries = match (operands.types.weights, operands.types.scale_blocks) {
        (None, None) => &geometries[..],
        (Some((packing, Axis::N)), _) if packing.sparse().is_none() => &geometries[..2],
        _ => &[],
    };
    geometries.iter().map(|&(rows, along)| policy(operands, rows, along)).collect()
}

fn policy(operands: &Operands, rows: u32, along: Axis) -> Policy {
    let types = operands.types;
    // A load takes 16 bytes of the wider input, and at most 8 elements, which bounds the registers.
    let pack = VECTOR_BYTES / types.a.size().max(types.b.size()).max(types.accumulator.size() / 2);
    let (cols, wave_tile, slices) = if types.weights.is_some() {
        // Eight lanes along the columns of the weights, in four chunks.
        (2, Shape::new(rows, 16, 4 * CHUNK), 1)
    } else if along == Axis::K {
        // All lanes along k. More rows of A are worth sharing among more columns.
        let cols = if rows == 1 { 2 } else { 4 };
        (cols, Shape::new(rows, cols, 32 * pack), LOADS / cols)
    } else {
        // Eight lanes along a line of B, on four lines.
        (pack, Shape::new(rows, 8 * pack, 4), LOADS)
    };
    let access = |operand: Placed, along: Axis, pack: u32| {
        let vectors = Access::vectors(along, pack * operand.layout.dtype().size());
        let allowed = pack > 1 && operands.is_aligned(along) && operand.allows(vectors, 0);
        if allowed { vectors } else { Access::elements(along) }
    };
    let (a, b) = (
        access(operands.a, Axis::K, if along == Axis::K { pack } else { 1 }),
        access(operands.b, along, pack),
    );
    // Single elements take a register each.
    let gathers = b.vector_bytes.is_none() || (along == Axis::K && a.vector_bytes.is_none());
    let blocks = if rows == 1 { 5 } else { 3 };
    Policy {
        schedule: Schedule::Vector,
        types,
        instruction: Instruction::fma(types.accumulator),
        tile: Shape::new(rows, WAVES * wave_tile.n, slices * wave_tile.k),
        wave_tile,
        threads: 32 * WAVES,
        blocks_per_unit: if gathers { 2 } else { blocks },
        smem: Smem::unstaged([types.a, types.b], pack, None),
        a,
        b,
        c: Access::elements(Axis::N),
        d: Access::elements(Axis::N),
        partials: false,
        aliasing: Aliasing::Any,
        mainloop: Mainloop::Vector { thread_tile: [rows, cols] },
    }
}
