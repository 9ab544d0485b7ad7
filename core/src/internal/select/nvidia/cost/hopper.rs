//! The cost of Hopper's kernels, around the steps of their rings.

use super::Job;
use super::ring::Ring;
use crate::Schedule;
use crate::internal::policy::Policy;
use crate::internal::select::coefficients::{slowest, when};
use crate::internal::smem::BANK_LINE_BYTES;
use crate::internal::specialised::{Inbox, Specialised};

/// The blocks that an H100 holds at once in clusters of 1 to 8, at one and at two for each multiprocessor,
/// as its driver gives them. A cluster can't leave its GPC, and those differ in size.
const CLUSTERED_BLOCKS: [[u32; Inbox::MOST_BLOCKS as usize]; 2] =
    [[132, 132, 117, 120, 110, 102, 105, 120], [264, 264, 237, 248, 235, 234, 224, 240]];

/// Each block takes one unit of work after another.
pub(super) fn persistent(job: &Job<'_>, own: Specialised) -> f64 {
    let (Job { fit, policy, tiled, .. }, ring) = (job, Ring::new(job, own));
    let (partition, resident) = (tiled.partition, policy.resident(job.target));
    let (is_split, k_tiles) = (partition.tail() > 0, f64::from(partition.k_tiles));
    // Groups have fewer tiles than there is room for.
    let waves = tiled.tiles().min(partition.whole.into()).div_ceil(resident.into()) as f64;
    let tail_steps = when(
        is_split,
        f64::from(partition.workers.div_ceil(resident)) * f64::from(partition.share),
    );
    let (steps, tiles) =
        (waves * k_tiles + tail_steps, tiled.tiles() as f64 * f64::from(policy.cluster_size()));
    let step = ring.step(tiles * k_tiles / steps.max(1.0), 1.0, steps);

    let by_tma =
        policy.smem.staging.is_some_and(|it| tiled.product.has_d_in_vectors(it.along(), 0));
    let (bytes, area) =
        (f64::from(policy.types.d.size()), f64::from(policy.tile.m * policy.tile.n));
    let per_element =
        fit.staged_byte_cycles * bytes + when(!by_tma, fit.by_lanes_cycles) + job.per_element();
    let epilogue =
        fit.epilogue_cycles + area * per_element + fit.narrow_box_cycles * narrow_boxes(policy);
    let between_tiles = match policy.schedule {
        Schedule::Pingpong => {
            (epilogue - k_tiles * step).max(0.0) + fit.pingpong_unhidden * epilogue
        }
        _ if own.held_registers > 0 && by_tma && k_tiles >= 8.0 => fit.held_unhidden * epilogue,
        _ => epilogue,
    };
    let busy = steps * step + (waves - when(!is_split, 1.0)) * between_tiles.max(fit.seek_cycles);
    let mainloop = slowest([job.in_us(busy), ring.streaming(), ring.clipping()], 4);

    // Nothing hides the last tiles, which all reach memory at once.
    let last_bytes = tiles.min(job.units()) * job.elements() * bytes;
    let last = match (is_split, partition.units > partition.whole + partition.workers) {
        (false, _) => job.in_us(epilogue).max(fit.last_traffic * last_bytes / job.bytes_per_us),
        (true, false) => job.in_us(fit.partial_cycles * job.elements()),
        (true, true) => job.in_us(fit.streamed_partial_cycles * job.elements()),
    };
    fit.launch_us
        + fit.persistent_start_us
        + when(policy.cluster_size() > 1, fit.multicast_start_us)
        + mainloop
        + last
}

/// The boxes in which a wave stores its part of a tile, less those that whole lines would take.
fn narrow_boxes(policy: &Policy) -> f64 {
    let (row_bytes, fragments) =
        (policy.tile.n * policy.types.d.size(), policy.wave_tile.m / policy.instruction.shape.m);
    let boxes = policy.smem.staging.map_or(0, |it| policy.tile.n / it.tile.depth);
    f64::from(fragments * boxes.saturating_sub(row_bytes.div_ceil(BANK_LINE_BYTES)))
}

/// Each cluster shares one tile's k.
pub(super) fn joined(job: &Job<'_>, own: Specialised) -> f64 {
    let (Job { fit, policy, tiled, .. }, ring) = (job, Ring::new(job, own));
    let (slices, per_unit) = (tiled.partition.slices(), policy.blocks_per_unit);
    let blocks = tiled.tiles() as f64 * f64::from(slices);
    let room = |per_unit: u32| {
        let blocks = CLUSTERED_BLOCKS[per_unit as usize - 1][slices as usize - 1];
        f64::from(blocks) * job.units() / f64::from(CLUSTERED_BLOCKS[0][0])
    };
    let (rounds, running) = ((blocks / room(per_unit)).ceil(), blocks.min(room(per_unit)));
    let neighbours = match running > room(1) {
        true => 2.0,
        false => 1.0 + when(per_unit > 1, (fit.doubling_up * running / job.units()).min(1.0)),
    };
    let step = ring.step(running, neighbours, rounds * job.steps());

    let (slices, area) = (f64::from(slices), f64::from(policy.tile.m * policy.tile.n));
    let store = fit.joined_store * job.storing();
    let sending = area * (1.0 - 1.0 / slices) * fit.sent_sum_cycles;
    let finishing = (area * job.per_element() + job.elements() * store) / slices;
    let join = when(slices > 1.0, fit.join_us + fit.join_block_us * slices);
    let block = job.in_us(job.steps() * step + neighbours * (sending + finishing)) + join;

    let starts_early = 2.0 * blocks <= room(per_unit);
    let start = fit.launch_us + fit.cluster_start_us + when(!starts_early, fit.crowded_start_us);
    let streaming = fit.cluster_streaming * ring.streaming()
        + if starts_early { fit.early_streaming_us } else { fit.late_streaming_us };
    slowest([start + rounds * block + (rounds - 1.0) * fit.round_us, streaming, ring.clipping()], 4)
}
