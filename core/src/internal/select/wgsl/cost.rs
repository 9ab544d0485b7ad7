//! How long a pass takes on a WebGPU device.
//!
//! WebGPU tells nothing of a device's speed. The model is one compute unit of an H100, times the
//! units of the device's class: enough to rank kernels, and not to predict times.

use crate::internal::index::Axis;
use crate::internal::instruction::Family;
use crate::internal::packing::VECTOR_WORDS;
use crate::internal::plan::{Kernel, Pass, Reduce, Task, Tiled};
use crate::internal::policy::{Input, Policy};
use crate::internal::share::RUN;
use crate::internal::target::{Class, Target};
use crate::{DType, Layout, Schedule, SmemLayout};

const CYCLES_PER_MICROSECOND: f64 = 1700.0;
/// A dispatch and the barrier after it.
const DISPATCH_MICROSECONDS: f64 = 4.0;
/// Cycles from a load of global memory to its result, while memory is busy.
const LATENCY: f64 = 1400.0;
/// Bytes a cycle that one unit gets from device memory, and from the L2 cache.
const MEMORY_RATE: f64 = 12.5;
const CACHE_RATE: f64 = 30.0;
/// The least that device memory moves at a time.
const BURST_BYTES: f64 = 64.0;
/// What a compute unit holds.
const UNIT_REGISTERS: u32 = 65_536;
const UNIT_SMEM: u32 = 128 << 10;
const UNIT_THREADS: u32 = 1024;

/// Instructions that turn a code into a weight, and how many of them a unit issues a cycle.
const DECODING: f64 = 3.5;
const ISSUE_RATE: f64 = 128.0;
/// A kernel that streams weights scales sums instead. Its instructions for each code, and for a column's
/// scales and addresses in each part, were fitted to six formats in nine shapes.
const STREAMED_DECODING: [f64; 2] = [1.5, 32.0];

fn streams_weights(policy: &Policy) -> bool {
    let is_quantised = policy.types.weights.is_some_and(|(it, _)| it.sparse().is_none());
    policy.schedule == Schedule::Vector && is_quantised
}

/// An estimate of a thread's 32-bit registers: its sums, its loads, and its addresses.
fn registers(policy: &Policy) -> u32 {
    let Policy { tile, types, threads, .. } = *policy;
    let words = types.accumulator.size() / 4;
    let sums = match policy.instruction.family {
        Family::Cooperative => tile.m * tile.n / threads,
        _ => policy.thread_tile().iter().product::<u32>() * words,
    };
    let loads = |operand: usize| {
        let Input { rows, access, dtype, .. } = policy.input(operand);
        if let Some(packing) = types.packings()[operand] {
            let depth = access.extent(dtype)[1];
            let vectors: u32 = packing.fields().map(|field| depth.div_ceil(field.depth())).sum();
            return (rows * tile.k / depth / threads).max(RUN) * (VECTOR_WORDS * vectors + 2);
        }
        let bytes = if access.vector_bytes.is_some() { dtype.size() } else { dtype.size().max(4) };
        // Under the vector schedule, the threads of a slice all load the same rows of A.
        let rows = if types.weights.is_some() && policy.schedule == Schedule::Vector {
            rows * threads / policy.slices()
        } else {
            rows
        };
        rows * tile.k * bytes / 4 / threads
    };
    let loads = loads(0) + loads(1);
    sums + loads * policy.tiles_in_flight() + 40
}

pub(super) fn blocks_per_unit(policy: &Policy) -> u32 {
    let by_registers = UNIT_REGISTERS / (policy.threads * registers(policy));
    by_registers.min(UNIT_SMEM / policy.smem.size()).min(UNIT_THREADS / policy.threads).max(1)
}

pub(super) fn microseconds(class: Class, target: &Target, kernel: &Kernel, pass: &Pass) -> f64 {
    let streaming = |bytes: f64| LATENCY + bytes / (MEMORY_RATE * f64::from(target.units));
    let cycles = match (kernel, &pass.task) {
        (_, Task::Copy { to, .. }) => streaming(2.5 * bytes(to.layout)),
        (Kernel::Reduce(reduce), Task::Multiply(tiled)) => {
            let slots = f64::from(tiled.partition.slots());
            let in_turn = slots / f64::from(tiled.partition.tail()) * LATENCY / 8.0;
            streaming(slots * slot_bytes(reduce)) + in_turn
        }
        (Kernel::Product(policy), Task::Multiply(tiled)) => {
            let [a, b, d] = [tiled.product.a, tiled.product.b, tiled.product.d];
            let partials = f64::from(tiled.partition.slots()) * slot_bytes(&Reduce::of(policy));
            let inputs = bytes(a.layout) * waste(policy, 0) + bytes(b.layout) * waste(policy, 1);
            let memory = streaming(inputs + bytes(d.layout) + partials);
            let spills = (f64::from(registers(policy)) / f64::from(class.registers())).max(1.0);
            // Neither hides the other perfectly.
            (product(target, policy, tiled) * spills.powi(3)).hypot(memory)
        }
        (Kernel::Repack(_), Task::Multiply(_)) => 0.0,
    };
    DISPATCH_MICROSECONDS + cycles / CYCLES_PER_MICROSECOND
}

fn bytes(matrix: Layout) -> f64 {
    let size = matrix.format().map_or(8 * matrix.dtype().size(), |format| format.bits());
    let [outer, inner] = matrix.batches();
    [outer, inner, matrix.rows(), matrix.cols()].map(|it| it as f64).iter().product::<f64>()
        * f64::from(size)
        / 8.0
}

/// How many times longer an input takes than its bytes would, where the vector schedule reads its
/// lines in short parts.
fn waste(policy: &Policy, operand: usize) -> f64 {
    let Input { rows, access, dtype, .. } = policy.input(operand);
    match access.along {
        _ if policy.schedule != Schedule::Vector || policy.types.weights.is_some() => 1.0,
        // Measured, where the threads of a wave are spread over several lines.
        Axis::K if policy.slices() < policy.threads => 1.15,
        Axis::K => 1.0,
        _ => (BURST_BYTES / f64::from(rows * dtype.size())).max(1.0),
    }
}

fn slot_bytes(reduce: &Reduce) -> f64 {
    f64::from(reduce.slot_elements() * reduce.types.accumulator.size())
}

/// The cycles of the busiest unit. Its blocks run in rounds, and hide each other's waits.
fn product(target: &Target, policy: &Policy, tiled: &Tiled) -> f64 {
    let partition = tiled.partition;
    let steps = if partition.tail() > 0 { partition.share } else { partition.k_tiles };
    let units = if partition.tail() > 0 { partition.units } else { tiled.tiles() as u32 };
    let blocks = units.div_ceil(target.units);
    // Without shared memory, only the rows of one tile of A stay in the first cache.
    let streams_both =
        policy.schedule == Schedule::Vector && tiled.order.tiles_m > 1 && !streams_weights(policy);
    let busy = step(policy) * if streams_both { 2.0 } else { 1.0 };
    let wait = match policy.schedule {
        Schedule::Basic | Schedule::Vector => LATENCY,
        _ => (LATENCY / f64::from(policy.tiles_in_flight()) - busy).max(0.0) + 0.2 * busy,
    };
    let epilogue = f64::from(policy.tile.m * policy.tile.n) / 8.0 + f64::from(policy.threads) / 2.0;
    let round = |blocks: u32| {
        let (blocks, steps) = (f64::from(blocks), f64::from(steps));
        steps * (blocks * busy).max(busy + wait) + blocks * epilogue + LATENCY
    };
    if streams_weights(policy) {
        // Such blocks drift apart, and the next starts as soon as one ends.
        let resident = blocks.clamp(1, policy.blocks_per_unit);
        return round(resident) * f64::from(blocks) / f64::from(resident);
    }
    let (full, rest) = (blocks / policy.blocks_per_unit, blocks % policy.blocks_per_unit);
    f64::from(full) * round(policy.blocks_per_unit) + if rest > 0 { round(rest) } else { 0.0 }
}

/// The cycles for which one k tile keeps a unit busy.
fn step(policy: &Policy) -> f64 {
    let Policy { tile, types, instruction, smem, .. } = *policy;
    // Multiply-adds a cycle, and what reading a row or a column of fragments costs in those.
    let (rate, read) = match (instruction.family, instruction.a) {
        (Family::Cooperative, DType::F16) => (900.0, 6.0),
        (Family::Cooperative, _) => (128.0, 2.0),
        (Family::Dot4, _) => (256.0, 0.5),
        (_, DType::F64) => (32.0, 0.5),
        _ => (128.0, 1.0),
    };
    let [rows, cols] = match instruction.family {
        Family::Cooperative => [policy.wave_tile.m, policy.wave_tile.n],
        _ => policy.thread_tile(),
    };
    let products = tile.volume() / rate * (1.0 + read / f64::from(rows) + read / f64::from(cols));

    let copy = |operand: usize, layout: SmemLayout| {
        let Input { rows, access, dtype, .. } = policy.input(operand);
        let elements = f64::from(rows * tile.k);
        let pack = f64::from(access.extent(dtype).iter().product::<u32>());
        if let Some(packing) = types.packings()[operand] {
            // A tile that is shallower than a vector fetches all of it.
            let bytes = (tile.k * packing.bits / 8).max(4 * VECTOR_WORDS);
            let ([per_code, per_part], depth) =
                (STREAMED_DECODING, f64::from(access.extent(dtype)[1]));
            let decoding =
                if streams_weights(policy) { per_code + per_part / depth } else { DECODING };
            return (elements * decoding / ISSUE_RATE, f64::from(rows * bytes));
        }
        let conflicts = access.along == Axis::K && layout == SmemLayout::Plain && smem.stages > 0;
        // Memory moves 32 bytes at a time, however few of them a line of the tile has.
        let line = if access.along == Axis::K { tile.k } else { rows } * dtype.size();
        let fetched = elements * f64::from(dtype.size() * 32) / f64::from(line.min(32));
        (elements / pack / 16.0 + if conflicts { elements / 32.0 } else { 0.0 }, fetched)
    };
    let (a, a_bytes) = copy(0, smem.a.layout);
    let (b, b_bytes) = copy(1, smem.b.layout);

    let fetched = if policy.schedule == Schedule::Vector { b_bytes } else { a_bytes + b_bytes };
    let barriers =
        if policy.schedule == Schedule::Vector { 0.0 } else { 60.0 / f64::from(smem.stages) };
    (products + a + b + barriers).max(fetched / CACHE_RATE)
}
