//! Hopper's kernels: a TMA producer feeds two `wgmma` consumers.

use super::{chunks, instruction, packed_stage};
use crate::internal::index::{Axis, Shape};
use crate::internal::instruction::{Family, Instruction};
use crate::internal::policy::{Access, Placed, Policy};
use crate::internal::select::Operands;
use crate::internal::smem::{BANK_LINE_BYTES, BARRIER_BYTES, CHUNK_BYTES, Smem, SmemTile, Staging};
use crate::internal::target::Target;
use crate::internal::types::{SCALE_BLOCK, Types};
use crate::{Schedule, SmemLayout};

/// The threads of a warpgroup. A block has one for a producer, and its consumers.
const WARPGROUP: u32 = 128;
/// A multiprocessor's registers, and those that a producer's thread keeps.
const REGISTERS: u32 = 65_536;
const PRODUCER_REGISTERS: u32 = 24;
/// The waves of two consumers store a tile. Each stages its 16 rows by itself, in two buffers.
const STORING_WAVES: u32 = 8;
const BUFFERS_PER_WAVE: u32 = 2;
/// Of a consumer thread's 240 registers, what is left for sums.
const MOST_ACCUMULATORS: u32 = 192;
/// More stages hide no more latency.
const MOST_STAGES: u32 = 16;
/// Bytes that keep memory busy. Asking for more at once only delays the first stage.
const WEIGHTS_IN_FLIGHT: u32 = 72 << 10;

/// The schedule, the rows of a tile, and its widths. Widths that aren't powers of two fill the last
/// wave better.
const TILES: [(Schedule, u32, &[u32]); 4] = [
    (Schedule::Cooperative, 128, &[256, 224, 192, 160, 128, 64]),
    (Schedule::Cooperative, 256, &[128]),
    (Schedule::Pingpong, 128, &[128, 192]),
    (Schedule::Pingpong, 64, &[192, 128, 112, 96, 64, 48, 32, 16]),
];

/// Quantised weights stand in for A, which `wgmma` takes from registers. Each consumer decodes 64 of
/// their columns, and no two blocks share any.
const QUANTISED_TILES: [(Schedule, u32, &[u32]); 1] =
    [(Schedule::Cooperative, 128, &[192, 128, 64, 32, 16, 8])];

/// So do sparse weights, which it takes from shared memory.
const SPARSE_TILES: [(Schedule, u32, &[u32]); 3] = [
    (Schedule::Cooperative, 128, &[256, 192, 128, 64, 16]),
    (Schedule::Cooperative, 256, &[128]),
    (Schedule::Pingpong, 128, &[128]),
];

pub(super) fn policies(target: &Target, operands: &Operands) -> Vec<Policy> {
    let (types, mut policies) = (operands.types, Vec::new());
    let sparse = types.sparse().is_some();
    let Some(wgmma) = instruction(target, Family::Wgmma, sparse, operands) else { return policies };
    let tiles: &[_] = match types.weights {
        None => &TILES,
        Some((_, Axis::M)) if sparse => &SPARSE_TILES,
        Some((_, Axis::M)) if types.a.size() == 2 => &QUANTISED_TILES,
        Some(_) => &[],
    };
    for &(schedule, m, widths) in tiles {
        // A row of a staging buffer is at least a chunk.
        for &n in widths.iter().filter(|&n| n * types.d.size() >= CHUNK_BYTES) {
            let alone = policy(target, operands, wgmma, schedule, m, n);
            // With promotion, one instruction's sums need registers beside the accumulators.
            let rows = alone.wave_tile.m + if alone.promotes { wgmma.shape.m } else { 0 };
            let loading_scales = if types.scales[1] && !alone.promotes { 16 } else { 0 };
            if rows * n / 128 + loading_scales <= MOST_ACCUMULATORS && holds_its_scales(&types, n) {
                // Larger clusters would leave some multiprocessors of each GPC without a block.
                // In the smaller `pingpong` tiles, sharing a wide B is measurably slower than sharing A.
                let clusters = [[2, 1], [1, 2], [1, 1]]
                    .into_iter()
                    .skip((schedule == Schedule::Pingpong && n > 64 && m * n <= 128 * 128).into())
                    .filter(|&cluster| types.weights.is_none() || suits_weights(cluster, m, n));
                policies.extend(clusters.map(|cluster| Policy { cluster, ..alone }));
            }
        }
    }
    policies
}

/// Blocks share weights by whole slabs, and a narrow B isn't worth sharing.
fn suits_weights([down, across]: [u32; 2], m: u32, n: u32) -> bool {
    m >= across * Policy::PACKED_SLAB && (down == 1 || n > 32)
}

/// Whether a consumer has registers for the block scales of a tile of this width: one for all its
/// columns, or one for each of a few.
fn holds_its_scales(types: &Types, n: u32) -> bool {
    match types.scale_blocks {
        None => true,
        Some([_, 1]) => n <= 32,
        Some(_) => SCALE_BLOCK.is_multiple_of(n),
    }
}

fn policy(
    target: &Target,
    operands: &Operands,
    wgmma: Instruction,
    schedule: Schedule,
    m: u32,
    n: u32,
) -> Policy {
    let types = operands.types;
    // A k-major row of a tile fills the widest swizzle, and a consumer decodes a chunk at a time.
    let [packing, _] = types.packings();
    // The narrowest tiles are all decoding, which takes more waves than two consumers have to hide its
    // latency. Then a second pair takes every other chunk.
    let pairs = if packing.is_some() && !wgmma.sparse && n <= 16 { 2 } else { 1 };
    let depth = packing.map_or(BANK_LINE_BYTES / types.a.size(), |it| pairs * it.staged_depth());
    let tile = Shape::new(m, n, depth);
    // `wgmma` transposes only 16-bit types.
    let load = |operand| chunks(operands, operand, types.a.size() == 2 && packing.is_none());
    let (a, b) = (load(operands.a), load(operands.b));
    let stage = |dtype, rows, access: Access| SmemTile {
        layout: SmemLayout::Xor,
        dtype,
        rows,
        depth: tile.k,
        k_major: access.along == Axis::K,
        vector_bytes: CHUNK_BYTES,
    };
    let stage_a = packing.map_or(stage(types.a, m, a), |packing| packed_stage(packing, m, depth));
    let mut smem = Smem {
        staging: Some(staging(operands, n, pairs)),
        barriers: 0,
        ..Smem::new(stage_a, stage(types.b, n, b), 0)
    };
    // A stage has a barrier that says it is full, and one that says it is empty.
    let per_stage = smem.size_a() + smem.size_b() + 2 * BARRIER_BYTES;
    smem.stages =
        (target.smem_per_block.saturating_sub(smem.size()) / per_stage).clamp(2, MOST_STAGES);
    if pairs > 1 {
        smem.stages = smem.stages.min((WEIGHTS_IN_FLIGHT / smem.size_a()).max(3));
    }
    smem.barriers = 2 * smem.stages;

    let consumers_per_tile = if schedule == Schedule::Cooperative { 2 } else { 1 };
    let pair = |matrix: Placed| Access::vectors(Axis::N, 2 * matrix.layout.dtype().size());
    Policy {
        schedule,
        types,
        instruction: Instruction { shape: Shape { n, ..wgmma.shape }, ..wgmma },
        tile,
        wave_tile: Shape::new(m / consumers_per_tile, n, wgmma.shape.k),
        thread_tile: [0, 0],
        threads: (1 + 2 * pairs) * WARPGROUP,
        blocks_per_unit: 1,
        cluster: [1, 1],
        smem,
        prefetch: 0,
        a,
        b,
        c: operands.access_or_elements(operands.c, pair(operands.c)),
        // The kernel stores through TMA in the launches where D allows it.
        d: Access::elements(operands.d.major()),
        // Their few sums are cheaper to scale than the weights are.
        promotes: wgmma.sums_short() || pairs > 1,
        partials: false,
        aliasing: true,
    }
}

/// A wave's 16 rows of D, by as many columns as one swizzle holds and the tile's width is a multiple of.
fn staging(operands: &Operands, tile_n: u32, pairs: u32) -> Staging {
    let dtype = operands.types.d;
    let bytes = 1 << ((tile_n * dtype.size()) | BANK_LINE_BYTES).trailing_zeros();
    // Weights make a kernel swap its operands, which transposes D. `stmatrix` undoes that for 16 bits.
    let transposes =
        operands.types.weights.is_some() && dtype.size() == 2 && operands.d.major() == Axis::M;
    let layout =
        if bytes > CHUNK_BYTES || transposes { SmemLayout::Xor } else { SmemLayout::Plain };
    let depth = bytes / dtype.size();
    let tile = SmemTile {
        layout,
        dtype,
        rows: 16,
        depth,
        k_major: !transposes,
        vector_bytes: CHUNK_BYTES,
    };
    // After the buffers, there is room for the sums that a second pair hands to the first.
    let handed = (pairs - 1) * tile.rows * tile_n * operands.types.accumulator.size();
    Staging { tile, buffers: STORING_WAVES * (BUFFERS_PER_WAVE + handed.div_ceil(tile.size())) }
}

impl Policy {
    /// The most columns of packed weights that TMA loads at once. A wider tile is several such slabs.
    pub const PACKED_SLAB: u32 = 128;

    /// The pairs of consumers of a Hopper kernel. Each pair takes a part of every k tile.
    pub const fn consumer_pairs(&self) -> u32 {
        self.threads / WARPGROUP / 2
    }

    /// The registers of a producer's thread, and of a consumer's. The producer gives up what the
    /// consumers gain, in units of eight.
    pub const fn register_split(&self) -> [u32; 2] {
        let all = REGISTERS / self.threads / 8 * 8 * (self.threads / WARPGROUP);
        [PRODUCER_REGISTERS, (all - PRODUCER_REGISTERS) / (2 * self.consumer_pairs()) / 8 * 8]
    }

    /// The bytes that L2 fetches at once for a line that TMA loads. More of them stream weights a little
    /// faster, and the scattered slices of a split product slower.
    pub const fn fetch_bytes(&self, packed: bool) -> u32 {
        if self.partials && !packed { 128 } else { 256 }
    }

    /// The staging buffers of each wave that stores, and the byte of shared memory at which the sums
    /// that one pair hands to another start.
    pub fn staging_use(&self) -> [u32; 2] {
        let buffer = self.smem.staging.map_or(0, |staging| staging.tile.size());
        [BUFFERS_PER_WAVE, self.smem.offset_staging() + STORING_WAVES * BUFFERS_PER_WAVE * buffer]
    }

    /// The registers in which a consumer of a Hopper kernel holds rounded results, to store them
    /// during its next mainloop. Under `pingpong` the other consumer covers for a slow store, and
    /// promotion leaves none.
    pub fn held_registers(&self) -> u32 {
        let accumulators = self.wave_tile.m * self.tile.n / 128;
        let holds = self.schedule == Schedule::Cooperative && !self.promotes;
        let Types { c, weights, .. } = self.types;
        let others = 32 * u32::from(c.is_some() || !self.types.is_plain())
            + 32 * u32::from(weights.is_some() && !self.instruction.sparse);
        if holds { MOST_ACCUMULATORS.saturating_sub(accumulators + others).min(64) } else { 0 }
    }
}
