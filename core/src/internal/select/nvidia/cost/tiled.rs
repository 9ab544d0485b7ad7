//! The cost of the kernels whose threads load for themselves, and whose blocks each do one unit of work.

use super::Job;
use crate::Schedule;
use crate::internal::instruction::Family;
use crate::internal::policy::Placed;
use crate::internal::select::coefficients::{slowest, when};

pub(super) fn microseconds(job: &Job<'_>, blocks: u32) -> f64 {
    let Job { fit, policy, tiled, .. } = job;
    let (latency, start, streaming) = match policy.schedule {
        Schedule::Vector => (fit.vector_latency, fit.vector_start_us, fit.vector_streaming),
        schedule => {
            let latency = fit.tiled_latency / f64::from(policy.smem.stages.max(2) - 1);
            let barrier = when(schedule == Schedule::Basic, fit.basic_barrier_cycles);
            (latency + barrier, fit.tiled_start_us, fit.tiled_streaming)
        }
    };
    let (step, steps) = (issuing(job) + gathering(job) + job.decoding(), job.steps());
    let epilogue = job.elements() * (job.per_element() + job.storing());

    // The blocks that groups leave without a tile end at once.
    let blocks = if tiled.product.groups.is_some() { tiled.tiles() as f64 } else { blocks.into() };
    let per_unit = (blocks / job.units()).ceil();
    let rounds = (per_unit / f64::from(policy.blocks_per_unit)).ceil();
    let busy = per_unit * (steps * step + epilogue);
    let waiting = rounds * (steps * (fit.tiled_unhidden * step + latency) + epilogue);
    fit.launch_us
        + start
        + slowest([job.in_us(busy), job.in_us(waiting), streaming * job.streaming()], 8)
}

/// The cycles of a step's loads and products.
fn issuing(job: &Job<'_>) -> f64 {
    let (Job { fit, policy, .. }, multiplying, tile) = (job, job.multiplying(), job.policy.tile);
    let bytes = f64::from((tile.m + tile.n) * tile.k * policy.instruction.a.size());
    match (policy.schedule, policy.instruction.family) {
        (Schedule::Vector, _) => fit.vector_per_fma * multiplying + fit.vector_byte_cycles * bytes,
        (_, Family::Fma) => fit.tiled_per_fma * multiplying + fit.fma_byte_cycles * bytes,
        _ => f64::max(
            fit.mma_issue * multiplying + fit.mma_issue_byte_cycles * bytes,
            fit.tiled_per_mma * multiplying + fit.mma_byte_cycles * bytes,
        ),
    }
}

/// What inputs that are read by single elements add to a step.
fn gathering(&Job { fit, policy, tiled, .. }: &Job<'_>) -> f64 {
    let inputs = [Placed::a(tiled.product.a.layout), Placed::b(tiled.product.b.layout)];
    let cycles = |(operand, placed): (usize, &Placed)| {
        let input = policy.input(operand);
        let each = if placed.major() == input.access.along {
            fit.gather_cycles
        } else {
            fit.scatter_cycles
        };
        let by_elements = input.access.vector_bytes.is_none() && input.packing.is_none();
        when(by_elements, f64::from(input.rows * policy.tile.k) * each)
    };
    inputs.iter().enumerate().map(cycles).sum()
}
