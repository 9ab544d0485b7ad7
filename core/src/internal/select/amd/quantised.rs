//! The tiled kernels that multiply a [quantised](crate::internal::quantise) A by bytes.
//!
//! A slice is one group. Its sums are promoted as soon as they are multiplied, so only the totals stay in registers.

use super::tiled::{self, Row};
use crate::Schedule::{Interwave, Prefetch};
use crate::internal::index::{Axis, Shape};
use crate::internal::instruction::Instruction;
use crate::internal::lanes::{Lanes, SIDE};
use crate::internal::packing::Field;
use crate::internal::policy::{Access, Policy};
use crate::internal::quantise::Quantised;
use crate::internal::select::Operands;
use crate::internal::smem::{Smem, SmemTile, VECTOR_BYTES};
use crate::internal::target::Target;
use crate::internal::types::Types;
use crate::{DType, SmemLayout};

const TILES: &[Row] =
    &[(Prefetch, [16, 64]), (Prefetch, [64, 64]), (Interwave, [128, 64]), (Interwave, [128, 128])];

/// The most k of a fragment that a lane holds, which takes 16 registers. Wider groups are narrowed to fit.
const LONGEST_RUN: u32 = 64;

/// A lane reads a scale for each column of its sums, and only one for each fragment's rows. So waves are narrow.
const WIDEST_WAVE: u32 = 2 * SIDE;

/// The most totals of a lane. It holds as many sums of the group, besides the fragments and their scales.
const MOST_TOTALS: u32 = 32;

pub(super) fn policies(target: &Target, operands: &Operands) -> Vec<Policy> {
    let types = &operands.types;
    let takes = |it: &&Instruction| (it.a, it.b, it.sparse) == (types.a, types.b, false);
    let Some(&instruction) = target.instructions.iter().find(takes) else { return Vec::new() };
    TILES.iter().filter_map(|&row| policy(tiled::policy(operands, instruction, row))).collect()
}

/// From the kernel that would multiply the same bytes without any groups.
fn policy(plain: Policy) -> Option<Policy> {
    let Policy { types, tile, .. } = plain;
    let (lanes, widest) = (Lanes::of(plain.instruction)?, types.quantised?);
    let [a, b] = [0, 1].map(|operand| access(&plain, operand));

    // An element of a dense B takes a register of its own, unless it is loaded and read in vectors along k.
    let is_k_major = [a, b].iter().all(|it| it.along == Axis::K);
    let gathers = [a, b].iter().any(|it| it.vector_bytes.or(it.packed_depth).is_none());
    if tile.m > 64 && (gathers || !is_k_major) {
        return None;
    }
    let longest = if is_k_major { LONGEST_RUN } else { lanes.run() };
    let group = widest.group.min(longest * lanes.groups());

    let threads = plain.threads.max(tile.m * tile.n / MOST_TOTALS);
    let waves = threads / lanes.cores.wave_size();
    let across = (tile.n / WIDEST_WAVE).max(plain.waves()[1]);
    let wave_tile = Shape::new(tile.m / (waves / across), tile.n / across, group);

    let [stage_a, stage_b] = [plain.smem.a, plain.smem.b].map(|it| stage(it, lanes.sliced(group)));
    let smem = Smem { a: stage_a, b: stage_b, metadata: Some(scales(&plain, group)), ..plain.smem };
    Some(Policy {
        types: Types { quantised: Some(Quantised { group, ..widest }), ..types },
        wave_tile,
        threads,
        blocks_per_unit: tiled::blocks_per_unit(&smem),
        smem,
        a,
        b,
        ..plain
    })
}

fn access(plain: &Policy, operand: usize) -> Access {
    let input = plain.input(operand);
    match input.packing.and_then(|it| it.fields().next()) {
        // Narrower codes lie a nibble apart too.
        Some(widest) => input.access.packed(Field { bits: widest.bits.max(4), ..widest }.depth()),
        // The pass fills the last vector of each row with zeros.
        None if operand == plain.types.rows_axis() as usize => {
            Access::ragged_vectors(Axis::K, VECTOR_BYTES)
        }
        None => input.access,
    }
}

/// `xor` spreads out whole vectors. Where a lane's run is shorter, half a vector of padding does.
fn stage(plain: SmemTile, lanes: Lanes) -> SmemTile {
    match plain.k_major && lanes.run() < VECTOR_BYTES {
        true => SmemTile { layout: SmemLayout::Padded, vector_bytes: VECTOR_BYTES / 2, ..plain },
        false => plain,
    }
}

/// For each group of a k tile: a line with the scales of A's rows and then B's, and another if the weights have offsets.
fn scales(plain: &Policy, group: u32) -> SmemTile {
    let has_offsets = plain.types.weights.is_some_and(|it| it.0.has_offsets());
    SmemTile {
        layout: SmemLayout::Padded,
        dtype: DType::F32,
        rows: plain.tile.m + plain.tile.n,
        depth: plain.tile.k / group * (1 + u32::from(has_offsets)),
        k_major: false,
        vector_bytes: VECTOR_BYTES,
    }
}
