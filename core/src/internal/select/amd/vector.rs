//! The kernels that stream B past a few rows of A.

use super::{base, load};
use crate::internal::index::{Axis, Shape};
use crate::internal::instruction::Instruction;
use crate::internal::policy::{Access, Policy};
use crate::internal::select::Operands;
use crate::internal::smem::{CHUNK_BYTES, Smem, SmemTile, Staging};
use crate::{Schedule, SmemLayout};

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
    let buffer = |rows, depth| SmemTile {
        layout: SmemLayout::Plain,
        dtype: types.accumulator,
        rows,
        depth,
        k_major: true,
        vector_bytes: types.accumulator.size(),
    };
    let (instruction, any) = (Instruction::fma(types.accumulator), Shape::new(1, 1, 1));
    let loading = Policy {
        b,
        ..base(
            operands,
            Schedule::Vector,
            instruction,
            any,
            Smem::new(buffer(1, 1), buffer(1, 1), 1),
        )
    };
    let [cols, depth] = loading.patch(1);
    let slices = loading.threads / (COLUMNS / cols);
    let wave_tile = Shape::new(rows, COLUMNS, slices * depth);
    let staging = Staging { tile: buffer(rows, wave_tile.n), buffers: slices };
    let a = match depth {
        1 => Access::elements(Axis::K),
        _ => Some(load(operands, operands.a, depth))
            .filter(|a| a.along == Axis::K)
            .unwrap_or(loading.a),
    };
    // The tile, and so the kernel's name, is the same however B lies.
    let per_thread = match types.weights {
        None => LOADS * MOST_ELEMENTS.min(CHUNK_BYTES / types.b.size()),
        // Decoded weights, and each row of A beside them, take a register for each element.
        Some(_) if rows > 1 => depth,
        Some(_) => LOADS * depth,
    };
    Policy {
        tile: Shape { k: loading.threads / COLUMNS * per_thread, ..wave_tile },
        wave_tile,
        thread_tile: [rows, cols],
        smem: Smem { staging: Some(staging), ..Smem::new(buffer(0, 1), buffer(0, 1), 0) },
        a,
        ..loading
    }
}
