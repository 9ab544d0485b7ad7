//! How many blocks a compute unit holds. WebGPU doesn't tell, so the unit is an H100's.

use crate::Schedule;
use crate::internal::instruction::Family;
use crate::internal::packing::VECTOR_WORDS;
use crate::internal::policy::{Input, Policy};
use crate::internal::share::RUN;

const UNIT_REGISTERS: u32 = 65_536;
const UNIT_SMEM: u32 = 128 << 10;
const UNIT_THREADS: u32 = 1024;
/// A thread's registers for addresses and fragments.
const OTHER_REGISTERS: u32 = 40;

/// An estimate of a thread's 32-bit registers: its sums, its loads, and its addresses.
pub(super) fn registers(policy: &Policy) -> u32 {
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
    sums + loads * policy.tiles_in_flight() + OTHER_REGISTERS
}

pub(super) fn blocks_per_unit(policy: &Policy) -> u32 {
    let by_registers = UNIT_REGISTERS / (policy.threads * registers(policy));
    by_registers.min(UNIT_SMEM / policy.smem.size()).min(UNIT_THREADS / policy.threads).max(1)
}
