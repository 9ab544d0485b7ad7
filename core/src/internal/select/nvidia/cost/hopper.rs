//! The cost of Hopper's persistent kernels. A *step* is one k tile in one block.

use super::{Job, slowest};
use crate::Schedule;
use crate::internal::policy::{Access, Placed};
use crate::internal::smem::{BANK_LINE_BYTES, SmemTile};
use crate::internal::specialised::Specialised;

/// Lines that the L2 cache delivers in a cycle, to all multiprocessors together.
const CACHE_LINES_PER_CYCLE: f64 = 55.0;
/// From a stage's release to its being full again.
const REFILL_CYCLES: f64 = 1400.0;
/// Lines that TMA pads with zeros in a microsecond, for all multiprocessors together.
const CLIPPED_LINES_PER_US: f64 = 20_000.0;
/// Barriers, tensor maps and the first load.
const START_US: f64 = 0.25;

pub(super) fn microseconds(job: &Job<'_>, own: Specialised) -> f64 {
    let Job { card, policy, tiled } = job;
    let (partition, product) = (tiled.partition, &tiled.product);
    let (resident, split) = (card.units as u32 / policy.cluster_size(), partition.tail() > 0);
    // Groups have fewer tiles than there is room for.
    let whole = tiled.tiles().min(partition.whole.into());
    let (waves, k_tiles) = (whole.div_ceil(resident.into()) as f64, f64::from(partition.k_tiles));
    let tail_waves = if split { f64::from(partition.workers.div_ceil(resident)) } else { 0.0 };
    let steps = waves * k_tiles + tail_waves * f64::from(partition.share);
    let all_steps = tiled.tiles() as f64 * f64::from(policy.cluster_size()) * k_tiles;

    let ([rows, cols], order) = (job.filled(), tiled.order);
    let inputs = [
        Loads::new(
            &policy.smem.a,
            Placed::a(product.a.layout),
            policy.a,
            rows,
            [own.cluster[1], order.tiles_n],
        ),
        Loads::new(
            &policy.smem.b,
            Placed::b(product.b.layout),
            policy.b,
            cols,
            [own.cluster[0], order.tiles_m],
        ),
    ];
    let both = |part: fn(&Loads) -> f64| part(&inputs[0]) + part(&inputs[1]);
    let from_cache = all_steps / steps.max(1.0) * both(|it| it.cache_lines) / CACHE_LINES_PER_CYCLE;
    // Each fragment of 64 rows reads itself and all of B from shared memory, which TMA writes meanwhile.
    let (m, n) = (f64::from(policy.tile.m), f64::from(policy.tile.n));
    let through_smem = match policy.types.weights {
        None => 0.8 * (m / 64.0 * (64.0 + n) + m + n),
        Some(_) if policy.instruction.sparse => 0.8 * (m / 64.0 * (32.0 + n) + 0.625 * m + n),
        Some(_) => 1.6 * (m / 64.0 + 1.0) * n,
    };
    // The card runs at its power limit, so moving data slows the products down, and more so in a
    // long run.
    let per_cache_cycle = 0.14 + 0.12 * (steps / 256.0).min(1.0);
    let moving = per_cache_cycle * from_cache + 0.15 * both(|it| it.multicast_lines);
    // While one consumer promotes its sums, only a second one on the same tile can multiply.
    let promotion = match (own.promotes, policy.schedule) {
        (false, _) => 1.0,
        (true, Schedule::Cooperative) => 1.07,
        (true, _) => 1.6,
    };
    let multiply = card.multiply(&policy.instruction, policy.tile) * promotion;
    let issue = 150.0 + both(|it| it.issue_cycles);
    let refill = REFILL_CYCLES / f64::from(policy.smem.stages);
    // A consumer's own products don't overlap its decoding, and a pair's waves can't hide its latency.
    let decoding = match (policy.types.weights, own.pairs) {
        _ if policy.instruction.sparse => 0.0,
        (None, _) => 0.0,
        (Some(_), 1) => job.decoding() + 380.0 + 0.45 * multiply,
        (Some(_), _) => 0.8 * job.decoding() + 0.4 * multiply,
    };
    let step =
        slowest([multiply.max(through_smem) + moving, issue, from_cache, refill, decoding], 8);

    let by_tma = policy.smem.staging.is_some_and(|it| product.has_d_in_vectors(it.along(), 0));
    let per_element = 0.041 * f64::from(policy.types.d.size()) + if by_tma { 0.0 } else { 0.12 };
    let epilogue = 360.0 + m * n * (per_element + job.per_element());
    let between_tiles = match policy.schedule {
        Schedule::Pingpong => (epilogue - k_tiles * step).max(0.0) + 0.3 * epilogue,
        _ if own.held_registers > 0 && by_tma && k_tiles >= 8.0 => 0.6 * epilogue,
        _ => epilogue,
    };
    let busy = steps * step + (waves - if split { 0.0 } else { 1.0 }) * between_tiles;
    // Stream-K's blocks store twice, and are out of step along k, which costs them the cache.
    let out_of_step = partition.units > partition.whole + partition.workers;
    // Nothing hides the last tiles, which all reach memory at once.
    let last_tiles = (tiled.tiles() as f64).min(resident.into()) * f64::from(policy.cluster_size());
    let last_bytes = last_tiles * m * n * rows * cols * f64::from(policy.types.d.size());
    let last = match (split, out_of_step) {
        (false, _) => epilogue.max(last_bytes / card.memory_bytes_per_us * card.cycles_per_us),
        (true, false) => 0.18 * m * n * rows * cols,
        (true, true) => 0.75 * m * n * rows * cols,
    };

    // The two halves of the L2 cache may each fetch what several clusters read at once.
    let streaming = job.streaming() + 0.11 * both(|it| it.shared_bytes) / card.memory_bytes_per_us;
    let clipping = both(|it| it.clipped_lines) / CLIPPED_LINES_PER_US;
    let cluster_start = if policy.cluster_size() > 1 { 0.09 } else { 0.0 };
    let mainloop = slowest([busy / card.cycles_per_us, streaming, clipping], 4);
    START_US + cluster_start + mainloop + last / card.cycles_per_us
}

/// What loading one operand takes.
#[derive(Default)]
struct Loads {
    /// In each step of a block: TMA's cycles, the lines that it reads, and those that arrive by multicast.
    issue_cycles: f64,
    cache_lines: f64,
    multicast_lines: f64,
    /// In all: the bytes that more than one cluster reads, and the lines that end outside the operand.
    shared_bytes: f64,
    clipped_lines: f64,
}

impl Loads {
    /// A fraction `filled` of the tiles is inside the operand. Each is read by `clusters`, whose
    /// `sharers` blocks load a part each.
    fn new(
        tile: &SmemTile,
        operand: Placed,
        access: Access,
        filled: f64,
        [sharers, clusters]: [u32; 2],
    ) -> Self {
        if operand.layout.format().is_some() {
            let cache_lines = f64::from(tile.size() / BANK_LINE_BYTES / sharers) * filled;
            return Self { issue_cycles: 56.0, cache_lines, ..Self::default() };
        }
        let (matrix, size) = (operand.lines(access.along), tile.dtype.size());
        let lines = f64::from(tile.lines() * tile.slabs() / sharers) * filled;
        // A line that doesn't start on a line of the cache may straddle two.
        let pitch = (matrix.row_stride() as u32).wrapping_mul(size);
        let alignment = 1 << (pitch | BANK_LINE_BYTES).trailing_zeros();
        let straddling =
            f64::from(tile.pitch_bytes().saturating_sub(alignment)) / f64::from(BANK_LINE_BYTES);
        let clipped = !tile.k_major && !(matrix.cols() as u32).is_multiple_of(tile.pitch());
        let (rows, cols) = (matrix.rows() as f64, matrix.cols() as f64);
        Self {
            issue_cycles: 28.0 * f64::from(tile.slabs())
                + if alignment < 32 { 0.7 * lines } else { 0.0 },
            cache_lines: lines * (1.0 + straddling),
            multicast_lines: if sharers > 1 { tile.rows.into() } else { 0.0 },
            shared_bytes: if clusters > 1 { rows * cols * f64::from(size) } else { 0.0 },
            clipped_lines: if clipped { rows * f64::from(clusters) } else { 0.0 },
        }
    }
}
