//! The kernels for few rows, which stream B from global memory straight into their products.

use super::{direct, output, thread_instruction, vectors, with_table};
use crate::Schedule;
use crate::internal::index::{Axis, Shape};
use crate::internal::packing::CHUNK;
use crate::internal::policy::{Access, Aliasing, Mainloop, Policy};
use crate::internal::select::Operands;
use crate::internal::share::RUN;
use crate::internal::smem::{Smem, SmemTile, Staging, VECTOR_BYTES};

const THREADS: u32 = 128;
/// Beside a quantised A, the rows that are added up at a time. More would leave room for too few blocks.
const STAGED_ROWS: u32 = 4;

/// The rows and columns that a thread sums, and the threads side by side along n. The others share
/// out k. One thread across suits a B that is contiguous along k. Four suit the other: they read
/// a whole cache line of f32, and leave enough tiles that a wide B needs no second pass.
const ROWS: &[([u32; 2], u32)] = &[([1, 4], 1), ([4, 4], 1), ([8, 4], 1), ([1, 8], 4), ([4, 8], 4)];

/// Beside UP, each side has half of a tile's columns.
const GATED_ROWS: &[([u32; 2], u32)] = &[([1, 8], 8), ([4, 8], 8)];

/// The same as `ROWS` for quantised weights, whose columns lie side by side.
const WEIGHT_ROWS: &[([u32; 2], u32)] = &[([1, 4], 2), ([1, 4], 4), ([1, 4], 8), ([4, 4], 4)];
/// The k that a thread takes of quantised weights: a vector of 4-bit codes.
const WEIGHT_DEPTH: u32 = 32;

/// Codes of 2 bits are so small that a part's scales and addresses cost as much as its products. So
/// these also come with a whole chunk for a part.
const CHUNK_ROWS: &[([u32; 2], u32)] = &[([1, 4], 4), ([1, 4], 8)];

pub(super) fn policies(operands: &Operands) -> Vec<Policy> {
    let types = operands.types;
    let depth = VECTOR_BYTES / types.precision().types().b.size();
    let families: &[_] = match types.weights {
        None if types.gate().is_some() => &[(ROWS, depth), (GATED_ROWS, depth)],
        None => &[(ROWS, depth)],
        Some((packing, Axis::N)) if packing.bits <= 2 && packing.has_two_levels() => {
            &[(WEIGHT_ROWS, WEIGHT_DEPTH), (CHUNK_ROWS, CHUNK)]
        }
        Some((_, Axis::N)) => &[(WEIGHT_ROWS, WEIGHT_DEPTH)],
        Some(_) => &[],
    };
    let family = |&(rows, depth): &(&'static [_], u32)| {
        rows.iter().map(move |&(thread_tile, across)| policy(operands, thread_tile, across, depth))
    };
    families.iter().flat_map(family).collect()
}

pub(super) fn policy(
    operands: &Operands,
    [rows, cols]: [u32; 2],
    across: u32,
    depth: u32,
) -> Policy {
    let (types, instruction) = (operands.types, thread_instruction(&operands.types));
    let slices = THREADS / across;
    let tile = Shape::new(rows, cols * across, depth * slices);

    let [a, b] = [(operands.a, rows), (operands.b, cols)].map(|(operand, lines)| {
        let (along, size) = (operand.major(), operand.layout.dtype().size());
        let elements = if along == Axis::K { depth } else { lines };
        let access = vectors(operand, elements);
        let fits = access.vector_bytes <= Some(elements * size);
        direct(&types, operand, if fits { access } else { Access::elements(along) })
    });
    // Shared memory holds only the sums of each slice, while they are added up.
    let at_once = if types.quantised.is_some() { rows.min(STAGED_ROWS) } else { rows };
    let sums =
        SmemTile::plain(types.accumulator, [at_once, tile.n], RUN * types.accumulator.size());
    let staging = Some(Staging { tile: sums, buffers: slices });
    Policy {
        schedule: Schedule::Vector,
        types,
        instruction,
        tile,
        wave_tile: Shape { k: depth, ..tile },
        threads: THREADS,
        blocks_per_unit: 1,
        smem: with_table(Smem::unstaged([types.accumulator; 2], RUN, staging), &types),
        a,
        b: if types.weights.is_some() { b.packed(depth) } else { b },
        c: output(&operands.types, operands.c),
        d: output(&operands.types, operands.d),
        partials: false,
        aliasing: Aliasing::None,
        mainloop: Mainloop::Vector { thread_tile: [rows, cols] },
    }
}
