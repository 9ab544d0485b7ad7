//! How long a pass takes on an AMD card.

use super::coefficients::Coefficients;
use crate::internal::instruction::Family;
use crate::internal::plan::{Kernel, Pass, Task};
use crate::internal::policy::Policy;
use crate::internal::target::{Peaks, Target};
use crate::{DType, Schedule};

pub(super) fn microseconds(
    target: &Target,
    fit: &Coefficients,
    kernel: &Kernel,
    pass: &Pass,
) -> f64 {
    let peaks = target.peaks;
    let (Kernel::Product(policy), Task::Multiply(tiled)) = (kernel, &pass.task) else {
        return fit.launch_us;
    };
    let (partition, tile) = (tiled.partition, policy.tile);
    let (steps, blocks) = match partition.tail() {
        0 => (partition.k_tiles, tiled.tiles() as f64),
        _ => (partition.share, partition.units.into()),
    };
    let bytes = f64::from((tile.m + tile.n) * tile.k * policy.instruction.a.size());
    let gathers = [policy.a, policy.b].iter().filter(|it| it.vector_bytes.is_none()).count() as f64;
    let (multiply, load) =
        (tile.volume() / f64::from(rate(policy, peaks)), bytes * (1.0 + gathers) / fit.cache_bytes);
    let (step, tiles_in_flight) = match policy.schedule {
        Schedule::Basic => (multiply + load, 1.0),
        Schedule::Vector => (multiply, fit.vector_tiles_in_flight),
        _ => (multiply.max(load), policy.tiles_in_flight().into()),
    };
    // Single elements each take a register, which a large tile doesn't have to spare.
    let spills = tile.m > 64 && gathers > f64::from(policy.types.weights.is_some());
    let step = if spills { fit.spilling * step } else { step };
    let per_unit = (blocks / f64::from(target.units)).ceil();
    let waves = (per_unit / f64::from(policy.blocks_per_unit)).ceil();
    let cycles = (per_unit * step).max(waves * fit.latency / tiles_in_flight);
    let busy = (f64::from(steps) * cycles
        + per_unit * fit.store_cycles * f64::from(tile.m * tile.n))
        / f64::from(peaks.megahertz);
    fit.launch_us
        + busy.hypot(tiled.product.least_bytes() / (1e3 * f64::from(peaks.memory_gb_per_s)))
}

/// Multiply-adds in one compute unit's cycle.
fn rate(policy: &Policy, peaks: Peaks) -> u32 {
    match (policy.instruction.family, policy.instruction.a) {
        (Family::Fma, DType::F64) => peaks.fma[1],
        (Family::Fma, _) => peaks.fma[0],
        (_, DType::F64) => peaks.matrix[1],
        // Each of an architecture's instructions takes about as long as that for f16, whose k is 16.
        _ => peaks.matrix[0] * policy.instruction.shape.k / 16,
    }
}
