//! The kernels for few rows, which stream B from global memory straight into their products.

use super::{output, thread_instruction, vectors};
use crate::internal::index::{Axis, Shape};
use crate::internal::policy::{Access, Policy};
use crate::internal::select::Operands;
use crate::internal::share::RUN;
use crate::internal::smem::{CHUNK_BYTES, Smem, SmemTile, Staging};
use crate::{Schedule, SmemLayout};

const THREADS: u32 = 128;

/// The rows and columns that a thread sums, and the threads side by side along n. The others share
/// out k. One thread across suits a B that is contiguous along k, and many suit the other.
const ROWS: &[([u32; 2], u32)] =
    &[([1, 4], 1), ([4, 4], 1), ([8, 4], 1), ([1, 8], 16), ([4, 8], 16)];

pub(super) fn policies(operands: &Operands) -> impl Iterator<Item = Policy> {
    ROWS.iter().map(|&(thread_tile, across)| policy(operands, thread_tile, across))
}

fn policy(operands: &Operands, [rows, cols]: [u32; 2], across: u32) -> Policy {
    let (types, instruction) = (operands.types, thread_instruction(&operands.types));
    let depth = CHUNK_BYTES / types.precision().types().b.size();
    let slices = THREADS / across;
    let tile = Shape::new(rows, cols * across, depth * slices);

    let [a, b] = [(operands.a, rows), (operands.b, cols)].map(|(operand, lines)| {
        let (along, size) = (operand.major(), operand.layout.dtype().size());
        let elements = if along == Axis::K { depth } else { lines };
        let access = vectors(operand, elements);
        match access.vector_bytes <= Some(elements * size) {
            true => operand.access_or_elements(access),
            false => Access::elements(along),
        }
    });
    // Shared memory holds only the sums of each slice, while they are added up.
    let sums = SmemTile {
        layout: SmemLayout::Plain,
        dtype: types.accumulator,
        rows,
        depth: tile.n,
        k_major: true,
        vector_bytes: RUN * types.accumulator.size(),
    };
    let (nothing, staging) =
        (SmemTile { rows: 0, ..sums }, Staging { tile: sums, buffers: slices });
    Policy {
        schedule: Schedule::Vector,
        types,
        instruction,
        tile,
        wave_tile: Shape { k: depth, ..tile },
        thread_tile: [rows, cols],
        threads: THREADS,
        blocks_per_unit: 1,
        cluster: [1, 1],
        smem: Smem { staging: Some(staging), ..Smem::new(nothing, nothing, 0) },
        prefetch: 0,
        a,
        b,
        c: output(operands.c),
        d: output(operands.d),
        promotes: false,
        partials: false,
        aliasing: false,
    }
}
