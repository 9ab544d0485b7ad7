//! How long a pass takes on an AMD card.

use super::coefficients::Coefficients;
use crate::internal::instruction::{Family, Instruction};
use crate::internal::lanes::{Lanes, SIDE};
use crate::internal::packing::CHUNK;
use crate::internal::plan::{Kernel, Pass, Task};
use crate::internal::policy::Policy;
use crate::internal::smem::{SmemTile, VECTOR_BYTES};
use crate::internal::target::{Gfx, Peaks, Target};
use crate::{DType, Schedule};

/// What a lane's access takes of a bank or of the cache, however little it asks for.
const WORD_BYTES: u32 = 4;

pub(super) fn microseconds(
    gfx: Gfx,
    target: &Target,
    fit: &Coefficients,
    kernel: &Kernel,
    pass: &Pass,
) -> f64 {
    let peaks = target.peaks;
    if let Task::Copy { to, .. } = pass.task {
        // Each byte is read, and written.
        let bytes = 2.0 * to.layout.span().map_or(0, |span| span.end - span.start) as f64;
        return fit.launch_us
            + kernel.copy_traffic() * bytes / (1e3 * f64::from(peaks.memory_gb_per_s));
    }
    let (Kernel::Product(policy), Task::Multiply(tiled)) = (kernel, &pass.task) else {
        return fit.launch_us;
    };
    let (partition, tile) = (tiled.partition, policy.tile);
    let (steps, blocks) = match partition.tail() {
        0 => (partition.k_tiles, tiled.tiles() as f64),
        _ => (partition.share, tiled.busy_units() as f64),
    };
    let gathers = [policy.a, policy.b].iter().filter(|it| it.vector_bytes.is_none()).count() as f64;
    let arithmetic = (decode_instructions(policy, fit) + group_instructions(policy, fit))
        / f64::from(peaks.fma[0]);
    let smem =
        f64::from(smem_traffic(policy)) / (fit.smem_share * f64::from(gfx.smem_bytes_per_cycle()));
    // Reads of shared memory hide only partly under the products that wait for them.
    let multiply = (tile.volume() / f64::from(rate(gfx, policy, peaks)) + arithmetic).hypot(smem);
    let scales = policy.smem.metadata.filter(|_| policy.types.quantised.is_some());
    let scales = f64::from(scales.map_or(0, |it| it.size()));
    let load = (loaded_bytes(policy, 0) + loaded_bytes(policy, 1) + scales) / fit.cache_bytes;
    let (step, tiles_in_flight) = match policy.schedule {
        Schedule::Basic => (multiply + load, 1.0),
        Schedule::Vector if !takes_chunks(policy) => {
            (multiply.max(load), fit.vector_tiles_in_flight)
        }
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

fn takes_chunks(policy: &Policy) -> bool {
    policy.b.packed_depth == Some(CHUNK)
}

/// What a block asks of the cache for one k tile of A, which is operand 0, or of B.
fn loaded_bytes(policy: &Policy, operand: usize) -> f64 {
    let input = policy.input(operand);
    let each = match input.packing {
        Some(packing) if packing.sparse().is_some() || takes_chunks(policy) => {
            packing.bytes_per_weight()
        }
        // A thread loads a vector of each field, for one patch of its codes.
        Some(packing) => {
            f64::from(packing.fields().count() as u32 * VECTOR_BYTES) / f64::from(input.load()[1])
        }
        None if input.access.vector_bytes.is_some() => input.dtype.size().into(),
        None => WORD_BYTES.max(input.dtype.size()).into(),
    };
    each * f64::from(input.rows * policy.tile.k)
}

/// What all of a block's threads spend on the quantised weights of one k tile.
fn decode_instructions(policy: &Policy, fit: &Coefficients) -> f64 {
    let Some((packing, along)) = policy.types.weights.filter(|it| it.0.sparse().is_none()) else {
        return 0.0;
    };
    let each = match policy.types.quantised {
        Some(_) => fit.decode_to_bytes * packing.fields().count() as f64,
        None if takes_chunks(policy) => fit.decode_in_chunks,
        None => fit.decode_in_patches,
    };
    each * f64::from(policy.tile.along(along) * policy.tile.k)
}

/// What they spend on the groups of a quantised A in one k tile.
fn group_instructions(policy: &Policy, fit: &Coefficients) -> f64 {
    let Policy { types, tile, .. } = policy;
    let Some(quantised) = types.quantised else { return 0.0 };
    let has_offsets = types.weights.is_some_and(|it| it.0.has_offsets());
    let per_sum = fit.promote + if has_offsets { fit.promote_offset } else { 0.0 };
    f64::from(tile.k / quantised.group)
        * (per_sum * f64::from(tile.m * tile.n) + fit.stage_scales * f64::from(tile.m + tile.n))
}

/// The bytes that a block writes to its stages, and reads from them, for one k tile.
fn smem_traffic(policy: &Policy) -> u32 {
    if policy.schedule == Schedule::Vector {
        // Each column reads any stage of A.
        return policy.smem.size_a() * (1 + policy.tile.n);
    }
    let [down, across] = policy.waves();
    let of_operand = |(operand, stage): (usize, SmemTile)| {
        let size = stage.dtype.size();
        let (readers, bytes) = match Lanes::of(policy.instruction) {
            Some(lanes) => {
                let copies = lanes.cores.wave_size() / SIDE / lanes.groups();
                (
                    [across, down][operand] * copies,
                    if stage.k_major { size } else { size.max(WORD_BYTES) },
                )
            }
            None => (policy.threads * policy.thread_tile()[operand] / stage.rows, size),
        };
        stage.rows * stage.depth * (size + readers * bytes)
    };
    let tiles: u32 = [policy.smem.a, policy.smem.b].into_iter().enumerate().map(of_operand).sum();
    tiles + scales_traffic(policy)
}

/// The same for the scales of groups. Each lane reads those of the rows and the columns of its sums.
fn scales_traffic(policy: &Policy) -> u32 {
    let (Some(_), Some(scales), Some(lanes)) =
        (policy.types.quantised, policy.smem.metadata, Lanes::of(policy.instruction))
    else {
        return 0;
    };
    let lines = (policy.wave_tile.m + policy.wave_tile.n * lanes.sums()) / SIDE;
    scales.size() + policy.threads * lines * scales.depth * scales.dtype.size()
}

/// Multiply-adds in one compute unit's cycle.
fn rate(gfx: Gfx, policy: &Policy, peaks: Peaks) -> u32 {
    let Instruction { family, shape, a, sparse, .. } = policy.instruction;
    match (family, a) {
        (Family::Fma, DType::F64) => peaks.fma[1],
        (Family::Fma, _) => peaks.fma[0],
        (_, DType::F64) => peaks.matrix[1],
        _ if a.size() == 1 => {
            let dense = peaks.matrix[0] * gfx.byte_speedup();
            // Zeros fill up an instruction that is deeper than a slice.
            (dense << u32::from(sparse)) / shape.k.div_ceil(policy.wave_tile.k)
        }
        // Each other instruction takes about as long as that for f16, whose k is 16.
        _ => peaks.matrix[0] * shape.k / 16,
    }
}
