//! How many blocks a compute unit holds. WebGPU doesn't tell, so the unit is an H100's.

use super::coefficients::Coefficients;
use crate::Schedule;
use crate::internal::instruction::Family;
use crate::internal::packing::VECTOR_WORDS;
use crate::internal::policy::{Input, Mainloop, Policy};
use crate::internal::select::coefficients::when;
use crate::internal::share::RUN;

const UNIT_REGISTERS: u32 = 65_536;
const UNIT_THREADS: u32 = 1024;
/// The shared memory that a large unit has. Splits are offered that fill it, and half of it.
const UNIT_SMEM: u32 = 128 << 10;
/// What the blocks of an H100's unit get of theirs through Vulkan. A second round shows in the
/// timings wherever they want more.
const GRANTED_SMEM: u32 = 48 << 10;
/// A thread's registers for addresses and fragments.
const OTHER_REGISTERS: u32 = 40;

/// An estimate of a thread's 32-bit registers.
pub(super) fn registers(policy: &Policy) -> u32 {
    sum_words(policy) + load_words(policy) + OTHER_REGISTERS
}

fn sum_words(policy: &Policy) -> u32 {
    match policy.instruction.family {
        Family::Cooperative => {
            (policy.tile.m * policy.tile.n / policy.threads) << u32::from(policy.types.split)
        }
        _ => policy.thread_tile().iter().product::<u32>() * (policy.types.accumulator.size() / 4),
    }
}

/// The words that a thread has in flight.
fn load_words(policy: &Policy) -> u32 {
    let Policy { tile, types, threads, .. } = *policy;
    let loads = |operand: usize| {
        let Input { rows, access, dtype, .. } = policy.input(operand);
        if let Some(packing) = types.packings()[operand] {
            let depth = access.extent(dtype)[1];
            let vectors: u32 = packing.fields().map(|field| depth.div_ceil(field.depth())).sum();
            let least = if policy.input(operand).stage.k_major { 1 } else { RUN };
            return (rows * tile.k / depth / threads).max(least) * (VECTOR_WORDS * vectors + 2);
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
    (loads(0) + loads(1)) * policy.tiles_in_flight()
}

/// With the most blocks that a large unit may hold.
pub(super) fn with_blocks_per_unit(policy: Policy) -> Policy {
    let by_registers = UNIT_REGISTERS / (policy.threads * registers(&policy));
    let blocks =
        by_registers.min(UNIT_SMEM / policy.smem.size()).min(UNIT_THREADS / policy.threads);
    Policy { blocks_per_unit: blocks.max(1), ..policy }
}

/// Whether a thread stores each run of its own tile with code of its own.
pub(super) fn unrolls_stores(policy: &Policy) -> bool {
    matches!(policy.mainloop, Mainloop::Stepped { thread_tile: Some(_), .. })
        && policy.d.vector_bytes.is_some()
}

/// The blocks that a unit should hold, and the chance that it holds one fewer. Only the driver knows how
/// many registers they take, so that chance is even where an estimate of them just fills the unit.
pub(super) fn resident(fit: &Coefficients, policy: &Policy) -> (u32, f64) {
    let blocks = policy.blocks_per_unit.min(GRANTED_SMEM / policy.smem.size());
    if blocks <= 1 {
        return (1, 0.0);
    }
    let unrolled = fit.unrolled_registers + when(policy.partials, fit.partial_registers);
    let per_word = fit.load_registers + when(unrolls_stores(policy), unrolled);
    let of_matrices =
        if policy.loads_in_bursts() { fit.burst_registers } else { fit.matrix_registers };
    let registers = f64::from(sum_words(policy))
        + f64::from(load_words(policy)) * per_word
        + when(policy.schedule == Schedule::DoubleBuffer, fit.double_buffer_registers)
        + when(policy.types.quantised.is_some(), fit.group_registers)
        + when(policy.instruction.family == Family::Cooperative, of_matrices);
    // An estimate that is a tenth too high makes the odds five to one.
    let odds =
        (registers * f64::from(blocks * policy.threads) / f64::from(UNIT_REGISTERS)).powi(16);
    (blocks, odds / (1.0 + odds))
}
