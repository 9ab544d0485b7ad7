//! The kernels that stream B past a few rows of A.

use super::{THREADS, load};
use crate::internal::index::{Axis, Shape};
use crate::internal::instruction::Instruction;
use crate::internal::lanes::CODE_RUN;
use crate::internal::packing::{CHUNK, Packing, Shift};
use crate::internal::policy::{Access, Aliasing, Mainloop, Policy};
use crate::internal::select::Operands;
use crate::internal::smem::{Smem, SmemTile, Staging, VECTOR_BYTES};
use crate::{DType, Schedule};

/// The loads of B that a thread has in flight, and the most elements in each.
const LOADS: u32 = 4;
const MOST_ELEMENTS: u32 = 8;
/// The columns of a tile.
const COLUMNS: u32 = 32;
/// The rows and the columns of the tiles that take whole chunks. The narrower splits k further among its
/// threads, so that a small matrix fills the card without a second pass.
const CHUNKED: [[u32; 2]; 3] = [[1, 32], [1, 16], [4, 32]];

pub(super) fn policies(operands: &Operands) -> Vec<Policy> {
    // Its threads are at different k, so they would each need block scales of their own.
    let serves = operands.types.scale_blocks.is_none() && operands.types.packings()[0].is_none();
    if !serves {
        return Vec::new();
    }
    let quantised = operands.types.packings()[1].filter(|it| it.sparse().is_none());
    let chunked =
        quantised.into_iter().flat_map(|it| CHUNKED.map(|tile| by_chunks(operands, it, tile)));
    // Beside a dense UP, each side has half of a tile's columns.
    let sides = if quantised.is_some() { 1 } else { operands.types.sides(1) };
    [1, 4].map(|rows| policy(operands, rows, sides * COLUMNS)).into_iter().chain(chunked).collect()
}

/// Each thread takes a chunk of one column of quantised weights. Shared memory has A, and in B's place
/// the total of each run of A, if those are to multiply the mins.
fn by_chunks(operands: &Operands, packing: Packing, [rows, columns]: [u32; 2]) -> Policy {
    let (types, slices) = (operands.types, THREADS / columns);
    let tile = Shape::new(rows, columns, slices * CHUNK);
    // An FMA widens f16 as it reads it. Other types are widened once, on their way to shared memory.
    let staged = if types.a == DType::F16 { DType::F16 } else { types.accumulator };
    let mins_apart = packing.shift == Shift::Min && types.a.size() == 2;
    let of_sums = |extent| SmemTile::plain(types.accumulator, extent, types.accumulator.size());
    let totals = of_sums([if mins_apart { rows } else { 0 }, tile.k / CODE_RUN]);
    let smem = Smem {
        staging: Some(Staging { tile: of_sums([rows, columns]), buffers: slices }),
        ..Smem::new(SmemTile::plain(staged, [rows, tile.k], VECTOR_BYTES), totals, 1)
    };
    let by_patches = policy(operands, rows, COLUMNS);
    Policy { tile, wave_tile: tile, smem, b: by_patches.b.packed(CHUNK), ..by_patches }
}

/// Threads stand in a grid of columns by k. They add up their sums through shared memory, so the
/// size of a wave doesn't matter.
fn policy(operands: &Operands, rows: u32, columns: u32) -> Policy {
    let (types, b) = (operands.types, load(operands, operands.b, MOST_ELEMENTS));
    let [cols, depth] = b.extent(types.b);
    let slices = THREADS / (columns / cols);
    let sums = SmemTile::plain(types.accumulator, [rows, columns], types.accumulator.size());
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
        tile: Shape::new(rows, columns, THREADS / columns * per_thread),
        wave_tile: Shape::new(rows, columns, slices * depth),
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
