//! The kernels for a quantised A, whose threads multiply four bytes at a time.

use super::tiled::{self, Row, prefetch};
use super::{vector, with_table};
use crate::internal::dots::{self, SLICE};
use crate::internal::index::Axis;
use crate::internal::instruction::Instruction;
use crate::internal::packing::CHUNK;
use crate::internal::policy::{Access, Policy};
use crate::internal::quantise::Quantised;
use crate::internal::select::Operands;
use crate::internal::smem::VECTOR_BYTES;
use crate::internal::target::Target;
use crate::internal::types::Types;
use crate::{DType, SmemLayout};

const TILES: &[Row] = &[
    prefetch(1, [128, 64], 64, [8, 8]),
    prefetch(1, [64, 64], 64, [8, 4]),
    prefetch(1, [64, 64], 128, [4, 4]),
    prefetch(1, [32, 128], 64, [8, 4]),
    prefetch(1, [32, 64], 128, [4, 4]),
    prefetch(1, [16, 128], 64, [4, 4]),
    prefetch(1, [16, 64], 128, [4, 4]),
];

/// The rows and columns that a thread sums, and the threads side by side along n.
const FEW_ROWS: &[([u32; 2], u32)] =
    &[([1, 4], 4), ([2, 4], 4), ([4, 4], 4), ([4, 4], 8), ([8, 4], 4), ([8, 4], 8)];

/// The same with a whole chunk for a thread, which then reads each record once.
const CHUNK_ROWS: &[([u32; 2], u32)] = &[([2, 4], 8), ([4, 4], 8)];

pub(super) fn policies(target: &Target, operands: &Operands) -> Vec<Policy> {
    let types = operands.types;
    if types.a != DType::I8 || types.transposed {
        return Vec::new();
    }
    // Floats are scaled while the dot products issue, so narrow groups cost little and round less.
    let quantised = types.quantised.map(|it| Quantised { group: it.group.min(SLICE), ..it });
    let operands = &Operands { types: Types { quantised, ..types }, ..*operands };
    let few_rows =
        FEW_ROWS.iter().map(|&(part, across)| vector::policy(operands, part, across, SLICE));
    let in_chunks = types.weights.is_some_and(|it| it.0.has_two_levels());
    let chunks = CHUNK_ROWS.iter().filter(|_| in_chunks);
    let few_rows =
        few_rows.chain(chunks.map(|&(part, across)| vector::policy(operands, part, across, CHUNK)));
    TILES.iter().map(|&row| in_tiles(target, operands, row)).chain(few_rows).collect()
}

fn in_tiles(target: &Target, operands: &Operands, row: Row) -> Policy {
    let (types, vectors) = (&operands.types, Access::ragged_vectors(Axis::K, VECTOR_BYTES));
    let b = if types.weights.is_some() { vectors.packed(SLICE) } else { vectors };
    let mut policy = tiled::policy(target, operands, Instruction::DOT4, row, [vectors, b]);
    policy.wave_tile.k = SLICE;
    policy.smem = with_table(dots::smem(types, policy.tile, SmemLayout::Padded), types);
    policy
}
