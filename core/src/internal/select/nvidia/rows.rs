//! The geometries of the kernels that follow a list of steps.

use crate::Schedule::{self, Basic, DoubleBuffer, Multistage};
use crate::internal::packing::CHUNK;
use crate::internal::staged::WAVE_COLUMNS;

/// The geometry of a kernel.
#[derive(Clone, Copy)]
pub struct Row {
    pub schedule: Schedule,
    pub tile: [u32; 2],
    pub wave_tile: [u32; 2],
    /// The tile's k, in bytes of the instruction's input, and the teams that share it out.
    pub depth_bytes: u32,
    pub teams: u32,
    /// The fewest that keep it busy, and the most that help.
    pub stages: [u32; 2],
    /// Blocks whose registers fit a multiprocessor, with 32-bit accumulators.
    pub blocks: u32,
    /// Whether it copies its inputs as they are, in whole vectors. Any weights then stay packed.
    pub only_vectors: bool,
}

/// A row whose threads load, convert and store.
const fn loading(
    schedule: Schedule,
    tile: [u32; 2],
    wave_tile: [u32; 2],
    depth_bytes: u32,
    blocks: u32,
) -> Row {
    let stages = if matches!(schedule, Basic) { [1, 1] } else { [2, 2] };
    Row { schedule, tile, wave_tile, depth_bytes, teams: 1, stages, blocks, only_vectors: false }
}

/// A row whose stages `cp.async` fills.
const fn copying(
    tile: [u32; 2],
    wave_tile: [u32; 2],
    depth_bytes: u32,
    stages: [u32; 2],
    blocks: u32,
) -> Row {
    Row { stages, only_vectors: true, ..loading(Multistage, tile, wave_tile, depth_bytes, blocks) }
}

/// The first row of each table that takes any layout is the general kernel.
pub const MMA: &[Row] = &[
    loading(DoubleBuffer, [64, 64], [32, 32], 64, 2),
    loading(DoubleBuffer, [128, 128], [64, 32], 64, 1),
    loading(Basic, [64, 64], [32, 32], 64, 2),
    copying([128, 256], [64, 64], 64, [3, 4], 1),
    copying([128, 128], [64, 64], 64, [3, 4], 2),
    copying([64, 128], [32, 64], 128, [2, 3], 2),
    copying([64, 64], [32, 32], 128, [3, 4], 3),
    copying([64, 16], [16, 16], 256, [4, 4], 3),
];

/// For 16-bit inputs: large tiles with half the barriers, and narrow ones that fill the card without splitting k among blocks.
pub const DEEP_MMA: &[Row] = &[
    copying([128, 256], [64, 64], 128, [2, 4], 1),
    copying([128, 128], [64, 64], 128, [2, 3], 2),
    Row { teams: 2, ..copying([64, 32], [32, 32], 256, [3, 4], 2) },
    Row { teams: 2, ..copying([32, 16], [16, 16], 256, [4, 6], 4) },
];

/// The same for cards without `cp.async`.
pub const TURING_MMA: &[Row] = &[
    Row { only_vectors: true, ..loading(DoubleBuffer, [128, 256], [64, 64], 64, 1) },
    Row { only_vectors: true, ..loading(DoubleBuffer, [64, 128], [32, 64], 64, 2) },
    Row { only_vectors: true, teams: 2, ..loading(DoubleBuffer, [32, 16], [16, 16], 256, 4) },
];

/// Each wave decodes columns of its own, so no weight of a tile is decoded twice. Each team takes a chunk.
const fn quantised(tile: [u32; 2], teams: u32, stages: [u32; 2], blocks: u32) -> Row {
    Row { teams, ..copying(tile, [WAVE_COLUMNS, tile[1]], teams * CHUNK * 2, stages, blocks) }
}

/// For quantised weights beside 16-bit activations, as the columns of the weights by the rows of those.
/// With more rows, their two sets of fragments would spill.
pub const QUANTISED_MMA: &[Row] = &[
    quantised([256, 64], 1, [2, 4], 1),
    quantised([128, 64], 2, [2, 4], 1),
    quantised([128, 64], 1, [2, 4], 2),
    quantised([128, 32], 2, [2, 4], 1),
    quantised([128, 32], 1, [2, 4], 2),
    quantised([128, 16], 2, [2, 5], 1),
    quantised([128, 8], 2, [2, 5], 1),
    quantised([64, 32], 2, [2, 4], 2),
    quantised([64, 16], 2, [3, 6], 2),
    quantised([64, 8], 2, [3, 6], 3),
    quantised([32, 16], 4, [2, 5], 2),
    quantised([32, 8], 4, [2, 5], 3),
];

/// The same beside a quantised A, of which a chunk has half the bytes.
const fn of_bytes(tile: [u32; 2], teams: u32, stages: [u32; 2], blocks: u32) -> Row {
    Row { depth_bytes: teams * CHUNK, ..quantised(tile, teams, stages, blocks) }
}

/// For quantised weights beside a quantised A. With fewer rows, a thread would have less than a vector of it to copy.
pub const QUANTISED_BYTE_MMA: &[Row] = &[
    of_bytes([256, 64], 1, [2, 4], 1),
    of_bytes([128, 64], 2, [2, 4], 1),
    of_bytes([128, 64], 1, [2, 4], 2),
    of_bytes([128, 32], 2, [2, 4], 1),
    of_bytes([128, 32], 1, [2, 4], 2),
    of_bytes([128, 16], 2, [2, 5], 1),
    of_bytes([64, 16], 2, [3, 6], 2),
    of_bytes([64, 8], 2, [3, 6], 3),
    of_bytes([32, 8], 4, [2, 5], 3),
];

/// For a dense B beside a quantised A. A k tile is one of its groups.
pub const DENSE_BYTE_MMA: &[Row] = &[
    copying([128, 128], [64, 32], CHUNK, [2, 4], 1),
    copying([64, 64], [32, 32], CHUNK, [2, 3], 2),
    copying([64, 16], [16, 16], CHUNK, [4, 4], 3),
];

/// For sums that take twice the registers: f64, and those that are promoted.
pub const MMA_WIDE_SUMS: &[Row] = &[
    loading(DoubleBuffer, [64, 64], [32, 32], 64, 1),
    loading(Basic, [64, 64], [32, 32], 64, 1),
    copying([128, 128], [64, 32], 128, [2, 3], 1),
    copying([128, 64], [64, 32], 128, [2, 3], 2),
    copying([64, 64], [32, 32], 128, [3, 3], 2),
    copying([64, 16], [16, 16], 128, [4, 4], 3),
];

/// A wave's 32 threads stand in 8 rows of 4.
pub const FMA: &[Row] = &[
    loading(DoubleBuffer, [64, 64], [32, 16], 64, 2),
    loading(DoubleBuffer, [128, 128], [64, 32], 64, 2),
    loading(DoubleBuffer, [128, 64], [64, 32], 64, 3),
    loading(DoubleBuffer, [64, 16], [32, 16], 64, 4),
    loading(Basic, [64, 64], [32, 16], 64, 2),
];

pub const FMA_WIDE_SUMS: &[Row] =
    &[loading(DoubleBuffer, [64, 64], [32, 16], 64, 1), loading(Basic, [64, 64], [32, 16], 64, 1)];

/// For `mma.sp`. A stage has 128 bytes of the dense operand's k.
pub const SPARSE_MMA: &[Row] = &[
    copying([128, 128], [64, 32], 128, [3, 3], 1),
    copying([64, 64], [32, 32], 128, [3, 3], 3),
    copying([64, 16], [16, 16], 128, [6, 6], 3),
];

/// For batches of small matrices, of which a multiprocessor should hold many at once.
pub const SMALL_MMA: Row = loading(Basic, [32, 32], [16, 32], 64, 10);
pub const SMALL_FMA: Row = loading(Basic, [32, 16], [32, 16], 64, 16);
