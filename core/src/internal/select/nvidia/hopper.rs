//! Hopper's kernels: a TMA producer feeds `wgmma` consumers.

use super::{NARROW, RESERVED_SMEM, instruction, packed_stage, scales_sums, vectors};
use crate::internal::epilogue::Gating;
use crate::internal::index::{Axis, Shape};
use crate::internal::instruction::{Family, Instruction};
use crate::internal::operands::Slot;
use crate::internal::policy::{Access, Aliasing, Input, Mainloop, Placed, Policy};
use crate::internal::select::Operands;
use crate::internal::smem::{BANK_LINE_BYTES, Smem, SmemTile, VECTOR_BYTES};
use crate::internal::specialised::{Inbox, PANEL_COLUMNS, Specialised};
use crate::internal::staged::StagedScales;
use crate::internal::target::Target;
use crate::internal::types::Types;
use crate::{Schedule, SmemLayout};

/// Of a consumer thread's 240 registers, what is left for sums.
const MOST_ACCUMULATORS: u32 = 192;
/// For more rows, a pass that copies them is faster, and the lanes that gather would spill.
const MOST_GATHERED_ROWS: u32 = 64;
/// More stages hide no more latency.
const MOST_STAGES: u32 = 16;
/// Bytes that keep memory busy. Asking for more at once only delays the first stage.
const WEIGHTS_IN_FLIGHT: u32 = 72 << 10;

/// The schedule, the rows of a tile, and its widths. Widths that aren't powers of two fill the last
/// wave better.
const TILES: [(Schedule, u32, &[u32]); 4] = [
    (Schedule::Cooperative, 128, &[256, 224, 208, 192, 176, 160, 144, 128, 112, 96, 80, 64, 32]),
    (Schedule::Cooperative, 256, &[192, 160, 128, 96]),
    (Schedule::Pingpong, 128, &[128, 192, 160]),
    (Schedule::Pingpong, 64, &[192, 160, 128, 112, 96, 80, 64, 48, 32, 16]),
];

/// Quantised weights stand in for A, which `wgmma` takes from registers. Each consumer decodes 64 of
/// their columns, and no two blocks share any. A quantised A has these tiles beside a dense B too.
const QUANTISED_TILES: [(Schedule, u32, &[u32]); 1] =
    [(Schedule::Cooperative, 128, &[192, 128, 64, 32, 16, 8])];

/// So do sparse weights, which it takes from shared memory.
const SPARSE_TILES: [(Schedule, u32, &[u32]); 3] = [
    (Schedule::Cooperative, 128, &[256, 192, 128, 64, 16]),
    (Schedule::Cooperative, 256, &[128]),
    (Schedule::Pingpong, 128, &[128]),
];

/// The rows and the widths of the tiles for small products, with dense operands and with quantised weights.
const SMALL_TILES: [(u32, &[u32]); 2] = [(64, &[128, 64, 32, 16]), (128, &[128, 64, 32, 16])];
const SMALL_QUANTISED_TILES: [(u32, &[u32]); 1] = [(128, &[128, 64, 32, 16, 8])];
/// A small product's block takes half a multiprocessor if its sums take no more of a thread's registers
/// than this. The next kernel then starts beside it, and fetches its weights meanwhile.
const MOST_SUMS_IN_HALF: u32 = 64;

/// What such a block fetches early. A whole ring's worth slows the kernel that is running.
const PREFETCHED_BYTES: u32 = 32 << 10;

pub(super) fn policies(target: &Target, operands: &Operands) -> Vec<Policy> {
    let (types, mut policies) = (operands.types, Vec::new());
    let sparse = types.sparse().is_some();
    let is_dense = types.weights.is_none() && types.quantised.is_none();
    let Some(wgmma) = instruction(target, Family::Wgmma, sparse, operands) else { return policies };
    let tiles: &[_] = match types.weights {
        None if types.quantised.is_some() => &QUANTISED_TILES,
        None => &TILES,
        Some((_, Axis::M)) if sparse => &SPARSE_TILES,
        Some((packing, _)) if types.split && !scales_sums(packing, wgmma) => &[],
        Some((_, Axis::M)) if types.a.size() == 2 => &QUANTISED_TILES,
        Some((_, Axis::M)) if types.quantised.is_some_and(|it| it.group >= wgmma.shape.k) => {
            &QUANTISED_TILES
        }
        Some(_) => &[],
    };
    for &(schedule, m, widths) in tiles {
        // A row of a staging buffer is at least a vector.
        let least_bytes =
            VECTOR_BYTES * if types.gating == Some(Gating::Twice) { 2 } else { types.sides(1) };
        let has_vectors = |n: &&u32| (*n * types.d.size()).is_multiple_of(least_bytes);
        for &n in widths.iter().chain(more_widths(&types, schedule, m)).filter(has_vectors) {
            let (alone, own) = policy(target, operands, wgmma, schedule, m, n);
            if has_registers(&alone, own) && suits_scales(&alone) {
                // Larger clusters would leave some multiprocessors of each GPC without a block.
                // In the smaller `pingpong` tiles, sharing a wide B is measurably slower than sharing A.
                let clusters = [[2, 1], [1, 2], [1, 1]]
                    .into_iter()
                    .skip((schedule == Schedule::Pingpong && n > 64 && m * n <= 128 * 128).into())
                    .filter(|&cluster| is_dense || suits_weights(cluster, m, n));
                // Only TMA shares the rows that it loads.
                let gathers = |cluster: [u32; 2]| {
                    own.gathers && cluster[types.rows_axis().swapped() as usize] == 1
                };
                let mainloops = clusters.map(|cluster| Specialised {
                    cluster,
                    gathers: gathers(cluster),
                    ..own
                });
                policies.extend(
                    mainloops.map(|it| Policy { mainloop: Mainloop::Specialised(it), ..alone }),
                );
            }
        }
    }
    let small_tiles: &[_] = match types.weights {
        _ if tiles.is_empty() || sparse || !target.can.store_async => &[],
        None => &SMALL_TILES,
        Some(_) => &SMALL_QUANTISED_TILES,
    };
    for &(m, widths) in small_tiles {
        let small = |&n| policy(target, operands, wgmma, Schedule::Cluster, m, n);
        let has_groups = types.quantised.is_some() || types.unrounded_weights().is_some();
        let fits = |it: &(Policy, _)| !has_groups || has_registers(&it.0, it.1);
        policies.extend(widths.iter().map(small).filter(fits).map(|it| it.0).filter(suits_scales));
    }
    policies
}

/// The widths that only some types have. Dense experts have their pairs along n, where a tile that is a little wider
/// than the mean saves most groups a second.
fn more_widths(types: &Types, schedule: Schedule, m: u32) -> &'static [u32] {
    match (schedule, m) {
        // These have no scales of A in registers, and decode the weights of a tile once for more rows.
        _ if types.quantised.is_some_and(|it| it.by_rows) => &[160],
        _ if !types.transposed || types.weights.is_some() || types.quantised.is_some() => &[],
        (Schedule::Cooperative, 256) if types.scatters() => &[144],
        (Schedule::Pingpong, 128) if types.scatters() => &[144, 96, 64, 48, 32, 16],
        (Schedule::Pingpong, 128) if types.gate().is_some() => &[64, 32, 16],
        _ => &[],
    }
}

/// Whether each thread has sums of B and of UP for the same elements. A stage has those as its two halves.
pub(super) fn has_both_sides(
    policy @ Policy { types, wave_tile, .. }: &Policy,
    own: Specialised,
) -> bool {
    /// The lines after which a swizzle repeats.
    const SWIZZLED: u32 = 8;
    let operand = usize::from(!types.transposed);
    let Input { stage, packing, .. } = policy.input(operand);
    let is_paired = match (operand, packing) {
        (1, _) => !policy.joins() || Inbox::new([policy.tile.m, policy.tile.n]).vectors > 1,
        // A lane reads the rows of its fragments where it likes.
        (_, Some(_)) => own.cluster[1] == 1,
        _ => wave_tile.m == 2 * policy.instruction.shape.m,
    };
    let whole = if stage.k_major { SWIZZLED * own.cluster[1 - operand] } else { stage.pitch() };
    is_paired && stage.rows.is_multiple_of(2 * whole)
}

/// Whether a consumer can hold its sums. With promotion, one instruction's need registers beside the accumulators.
fn has_registers(policy @ Policy { types, tile, .. }: &Policy, own: Specialised) -> bool {
    let apart = groups_apart(types);
    let rows = policy.wave_tile.m + apart * u32::from(own.promotes) * policy.instruction.shape.m;
    let scales = match StagedScales::of(types, *tile) {
        Some(staged) => apart * staged.registers(),
        // Those of the decoded codes, and of their mins.
        None if types.unrounded_weights().is_some() || types.quantised.is_some() => 32,
        None => 16 * u32::from(types.lines.has(Slot::ScaleB) && !own.promotes),
    };
    // Where the rows of a second fragment lie in UP's product.
    let places = 4 * u32::from(types.gating == Some(Gating::Twice) && policy.wave_tile.m > 64);
    rows * tile.n / 128 + scales + places <= MOST_ACCUMULATORS
}

/// The groups whose sums a consumer of a wide tile holds at once. Beside a split A, mins have sums too.
fn groups_apart(types: &Types) -> u32 {
    let at_once = |group| Specialised::scaled_depth(group) / group;
    match types.unrounded_weights() {
        Some(packing) => at_once(packing.group) + u32::from(types.splits_beside_mins()),
        None => types.quantised.map_or(1, |it| at_once(it.group)),
    }
}

/// Blocks share weights by whole panels, and a narrow B isn't worth sharing.
fn suits_weights([down, across]: [u32; 2], m: u32, n: u32) -> bool {
    m >= across * PANEL_COLUMNS && (down == 1 || n > 32)
}

/// Whether a tile's block scales are the same for each of its places in D.
fn suits_scales(policy: &Policy) -> bool {
    StagedScales::of(&policy.types, policy.tile).is_none_or(|it| it.are_aligned())
}

fn policy(
    target: &Target,
    operands: &Operands,
    wgmma: Instruction,
    schedule: Schedule,
    m: u32,
    n: u32,
) -> (Policy, Specialised) {
    let types = operands.types;
    // A k-major row of a tile fills the widest swizzle, and a consumer decodes a chunk at a time.
    let [packing, _] = types.packings();
    let (joins, is_narrow) =
        (schedule == Schedule::Cluster, packing.is_some() && !wgmma.sparse && n <= NARROW);
    // The narrowest tiles are all decoding, which takes more waves than two consumers have to hide its
    // latency. Then a second pair takes every other chunk, unless a second block is there for that.
    let pairs = if is_narrow && !joins { 2 } else { 1 };
    let depth = packing.map_or(BANK_LINE_BYTES / types.a.size(), |it| pairs * it.staged_depth());
    let tile = Shape::new(m, n, depth);
    let (consumers, rows) = match schedule {
        Schedule::Cluster => (m / wgmma.shape.m, wgmma.shape.m),
        Schedule::Cooperative => (2 * pairs, m / 2),
        _ => (2, m),
    };
    let wave_tile = Shape::new(rows, n, wgmma.shape.k);
    let promotes = wgmma.sums_short()
        || types.split
        || types.quantised.is_some()
        || (is_narrow && packing.is_some_and(|it| scales_sums(it, wgmma)));
    // Under `pingpong` the other consumer covers for a slow store, and promotion leaves no registers.
    let holds =
        schedule == Schedule::Cooperative && !promotes && pairs == 1 && !types.gates_weights();
    let held_registers = if holds { spare_registers(&types, wgmma, wave_tile) } else { 0 };
    // On an H100 turns take a ninth off a split product, and slow down those of fp8.
    let takes_turns = types.split && packing.is_none() && schedule == Schedule::Cooperative;
    let mut own = Specialised {
        cluster: [1, 1],
        consumers,
        pairs,
        promotes,
        takes_turns,
        // A pass that converts A takes a sorted copy, and only TMA rounds to tf32.
        gathers: types.scatters()
            && !types.converts()
            && types.scale_blocks.is_none()
            && tile.along(types.rows_axis()) <= MOST_GATHERED_ROWS
            && types.a.size() <= 2,
        prefetched: 0,
        held_registers,
    };
    // `wgmma` transposes only 16-bit types.
    let load = |operand| vectors(operands, operand, types.a.size() == 2 && packing.is_none());
    let (a, b) = (load(operands.a), load(operands.b));
    let stage = |dtype, rows, access: Access| SmemTile {
        layout: SmemLayout::Xor,
        dtype,
        rows,
        depth: tile.k,
        k_major: access.along == Axis::K,
        vector_bytes: VECTOR_BYTES,
    };
    let stage_a = packing.map_or(stage(types.a, m, a), |packing| packed_stage(packing, m, depth));
    let (staging, inbox) = (staging_buffer(operands, n / types.sides(1)), Inbox::new([m, n]));
    let (staging, barriers) = match joins {
        true => (inbox.staging(types.accumulator), inbox.barriers()),
        false => (Some(own.staging(staging, staging.rows * n * types.accumulator.size())), 0),
    };
    let scales = StagedScales::of(&types, tile);
    let metadata = scales.map(|it| it.tile());
    let smem = Smem { metadata, staging, barriers, ..Smem::new(stage_a, stage(types.b, n, b), 0) };
    // Beside its sums a thread has their terms under promotion, and any decoded weights, mins or scales.
    let apart = groups_apart(&types);
    let busy = n / 2 * (1 + apart * u32::from(promotes))
        + 32 * u32::from(packing.is_some())
        + 16 * u32::from(types.splits_beside_mins())
        + apart * scales.map_or(0, |it| it.registers());
    let blocks_per_unit =
        if joins && busy <= MOST_SUMS_IN_HALF && m * n <= 64 * 128 { 2 } else { 1 };
    let room = (target.smem_per_block + RESERVED_SMEM) / blocks_per_unit - RESERVED_SMEM;
    // A stage has a barrier that says it is full, and one that says it is empty.
    let with = |stages| Smem { stages, barriers: barriers + 2 * stages, ..smem };
    let mut stages = (2..=MOST_STAGES).rfind(|&it| with(it).size() <= room).unwrap_or(2);
    if pairs > 1 {
        stages = stages.min((WEIGHTS_IN_FLIGHT / smem.size_a()).max(3));
    }
    let smem = with(stages);
    if joins {
        own.prefetched = PREFETCHED_BYTES.div_ceil(smem.size_a() + smem.size_b());
    }

    let pair = |matrix: Placed| Access::vectors(Axis::N, 2 * matrix.layout.dtype().size());
    let policy = Policy {
        schedule,
        types,
        instruction: Instruction { shape: Shape { n, ..wgmma.shape }, ..wgmma },
        tile,
        wave_tile,
        threads: own.threads(),
        blocks_per_unit,
        smem,
        a,
        b,
        c: operands.access_or_elements(operands.c, pair(operands.c)),
        d: match joins || types.gates_weights() {
            true => operands.access_or_elements(operands.d, pair(operands.d)),
            // The kernel stores through TMA in the launches where D allows it.
            false => Access::elements(operands.d.major()),
        },
        partials: false,
        aliasing: Aliasing::Any,
        mainloop: Mainloop::Specialised(own),
    };
    (policy, own)
}

/// What a consumer's thread has left, beside its sums, its epilogue's loads and any decoded weights.
fn spare_registers(types: &Types, wgmma: Instruction, wave_tile: Shape) -> u32 {
    let others = 32 * u32::from(types.c.is_some() || !types.is_plain())
        + 32 * u32::from(types.weights.is_some() && !wgmma.sparse);
    MOST_ACCUMULATORS.saturating_sub(wave_tile.m * wave_tile.n / 128 + others).min(64)
}

/// A wave's 16 rows of D, by as many columns as one swizzle holds and the tile's width is a multiple of.
fn staging_buffer(operands: &Operands, tile_n: u32) -> SmemTile {
    let dtype = operands.types.d;
    let bytes = 1 << ((tile_n * dtype.size()) | BANK_LINE_BYTES).trailing_zeros();
    // Weights make a kernel swap its operands, which transposes D. `stmatrix` undoes that for 16 bits.
    let Types { weights, quantised, gating, routing, .. } = operands.types;
    let swaps = weights.is_some() || quantised.is_some() || gating.is_some() || routing.is_some();
    let transposes = swaps && dtype.size() == 2 && operands.d.major() == Axis::M;
    let layout =
        if bytes > VECTOR_BYTES || transposes { SmemLayout::Xor } else { SmemLayout::Plain };
    let depth = bytes / dtype.size();
    SmemTile { layout, dtype, rows: 16, depth, k_major: !transposes, vector_bytes: VECTOR_BYTES }
}
