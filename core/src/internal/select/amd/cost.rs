//! How long a pass takes on an AMD card. Nothing here has been timed: the peaks come from data
//! sheets, and the overheads are guesses that only rank the kernels.

use crate::internal::instruction::Family;
use crate::internal::plan::{Kernel, Pass, Task};
use crate::internal::policy::Policy;
use crate::internal::target::{Gfx, Target};
use crate::{DType, Schedule};

const LAUNCH_US: f64 = 3.0;
const CYCLES_PER_US: f64 = 2000.0;
/// From a load's start to its data being there.
const LATENCY_CYCLES: f64 = 900.0;
/// Bytes that reach a compute unit in a cycle.
const CACHE_BYTES: f64 = 32.0;

pub(super) fn microseconds(gfx: Gfx, target: &Target, kernel: &Kernel, pass: &Pass) -> f64 {
    // Gigabytes a second, and the multiply-adds of f16 in one compute unit's cycle.
    let (memory, matrix) = match gfx {
        Gfx::Gfx90a => (1600.0, 512.0),
        Gfx::Gfx942 => (5300.0, 1024.0),
        Gfx::Gfx950 => (8000.0, 1024.0),
        Gfx::Gfx1100 => (960.0, 512.0),
        Gfx::Gfx1201 | Gfx::Other => (640.0, 1024.0),
    };
    let (Kernel::Product(policy), Task::Multiply(tiled)) = (kernel, &pass.task) else {
        return LAUNCH_US;
    };
    let (partition, tile) = (tiled.partition, policy.tile);
    let (steps, blocks) = match partition.tail() {
        0 => (partition.k_tiles, tiled.tiles() as f64),
        _ => (partition.share, partition.units.into()),
    };
    let bytes = f64::from((tile.m + tile.n) * tile.k * policy.instruction.a.size());
    let gathers = [policy.a, policy.b].iter().filter(|it| it.vector_bytes.is_none()).count() as f64;
    let (multiply, load) =
        (tile.volume() / rate(policy, matrix), bytes * (1.0 + gathers) / CACHE_BYTES);
    let (step, tiles_in_flight) = match policy.schedule {
        Schedule::Basic => (multiply + load, 1),
        Schedule::Vector => (multiply, 4),
        _ => (multiply.max(load), policy.tiles_in_flight()),
    };
    // Single elements each take a register, which a large tile doesn't have to spare.
    let spills = tile.m > 64 && gathers > f64::from(policy.types.weights.is_some());
    let step = if spills { 4.0 * step } else { step };
    let per_unit = (blocks / f64::from(target.units)).ceil();
    let waves = (per_unit / f64::from(policy.blocks_per_unit)).ceil();
    let cycles = (per_unit * step).max(waves * LATENCY_CYCLES / f64::from(tiles_in_flight));
    let busy =
        (f64::from(steps) * cycles + per_unit * 0.2 * f64::from(tile.m * tile.n)) / CYCLES_PER_US;
    LAUNCH_US + busy.hypot(tiled.product.least_bytes() / (1e3 * memory))
}

/// Multiply-adds in one compute unit's cycle, if its matrix cores do `halves` of f16.
fn rate(policy: &Policy, halves: f64) -> f64 {
    match (policy.instruction.family, policy.instruction.a) {
        (Family::Fma, DType::F64) => 16.0,
        (Family::Fma, _) => 64.0,
        // Each of an architecture's instructions takes about as long as the next.
        _ => halves * f64::from(policy.instruction.shape.k) / 16.0,
    }
}
