//! The kernels that stream B past a few rows of A.

use super::{THREADS, load};
use crate::Schedule;
use crate::internal::index::{Axis, Shape};
use crate::internal::instruction::Instruction;
use crate::internal::policy::{Access, Aliasing, Mainloop, Policy};
use crate::internal::select::Operands;
use crate::internal::smem::{Smem, SmemTile, Staging, VECTOR_BYTES};

/// The loads of B that a thread has in flight, and the most elements in each.
const LOADS: u32 = 4;
const MOST_ELEMENTS: u32 = 8;
/// The columns of a tile.
const COLUMNS: u32 = 32;

pub(super) fn policies(operands: &Operands) -> Vec<Policy> {
    // Its threads are at different k, so they would each need block scales of their own.
    let serves = operands.types.scale_blocks.is_none() && operands.types.packings()[0].is_none();
    [1, 4].into_iter().filter(|_| serves).map(|rows| policy(operands, rows)).collect()
}

/// Threads stand in a grid of columns by k. They add up their sums through shared memory, so the
/// size of a wave doesn't matter.
fn policy(operands: &Operands, rows: u32) -> Policy {
    let (types, b) = (operands.types, load(operands, operands.b, MOST_ELEMENTS));
    let [cols, depth] = b.extent(types.b);
    let slices = THREADS / (COLUMNS / cols);
    let sums = SmemTile::plain(types.accumulator, [rows, COLUMNS], types.accumulator.size());
    let smem =
        Smem::unstaged([types.accumulator; 2], 1, Some(Staging { tile: sums, buffers: slices }));
    let a = Some(load(operands, operands.a, depth)).filter(|a| depth > 1 && a.along == Axis::K);
    // The tile, and so the kernel's name, is the same however B lies.
    let per_thread = match types.weights {
        None => LOADS * MOST_ELEMENTS.min(VECTOR_BYTES / types.b.size()),
        // Decoded weights, and each row of A beside them, take a register for each element.
        Some(_) if rows > 1 => depth,
        Some(_) => LOADS * depth,
    };
    Policy {
        schedule: Schedule::Vector,
        types,
        instruction: Instruction::fma(types.accumulator),
        tile: Shape::new(rows, COLUMNS, THREADS / COLUMNS * per_thread),
        wave_tile: Shape::new(rows, COLUMNS, slices * depth),
        threads: THREADS,
        blocks_per_unit: 4,
        smem,
        a: a.unwrap_or(Access::elements(Axis::K)),
        b,
        c: Access::elements(Axis::N),
        d: Access::elements(Axis::N),
        partials: false,
        aliasing: Aliasing::Any,
        mainloop: Mainloop::Vector { thread_tile: [rows, cols] },
    }
}
