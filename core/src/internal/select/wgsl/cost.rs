//! How long a pass takes on a WebGPU device.
//!
//! WebGPU tells nothing of a device's speed. The model is one compute unit of an H100, times the
//! units of the device's class: enough to rank kernels, and not to predict times.

use super::coefficients::Coefficients;
use super::occupancy::registers;
use crate::internal::index::Axis;
use crate::internal::instruction::Family;
use crate::internal::packing::{Packing, VECTOR_BYTES};
use crate::internal::plan::{Kernel, Pass, Reduce, Task, Tiled};
use crate::internal::policy::{Input, Policy};
use crate::internal::select::coefficients::{slowest, when};
use crate::internal::target::{Class, Target};
use crate::{DType, Layout, Schedule, SmemLayout};

/// The least that the cache moves at a time, and that device memory does.
const SECTOR_BYTES: u32 = 32;
const BURST_BYTES: f64 = 64.0;
/// How many times longer a stream takes if a wave's threads are spread over several lines, as an H100
/// shows for a B far larger than its cache. Few of the timed products are such, so it isn't fitted.
const SPREAD_TRAFFIC: f64 = 1.15;
/// Instructions of one thread that a unit issues in a cycle.
const ISSUE_RATE: f64 = 128.0;

pub(super) fn microseconds(
    class: Class,
    target: &Target,
    fit: &Coefficients,
    kernel: &Kernel,
    pass: &Pass,
) -> f64 {
    let megahertz = f64::from(target.peaks.megahertz);
    let bytes_per_us = 1e3 * f64::from(target.peaks.memory_gb_per_s) * fit.memory_efficiency;
    let slots = |reduce: &Reduce, tiled: &Tiled| {
        f64::from(tiled.partition.slots())
            * f64::from(reduce.slot_elements() * reduce.types.accumulator.size())
    };
    match (kernel, &pass.task) {
        (_, Task::Copy { to, .. }) => {
            fit.repack_us + fit.repack_traffic * bytes(to.layout) / bytes_per_us
        }
        (Kernel::Reduce(reduce), Task::Multiply(tiled)) => {
            let in_turn = f64::from(tiled.partition.slices()) * fit.reduce_slot_cycles;
            fit.reduce_us
                + fit.reduce_traffic * slots(reduce, tiled) / bytes_per_us
                + in_turn / megahertz
        }
        (Kernel::Product(policy), Task::Multiply(tiled)) => {
            let (job, product) = (Job { target, fit, policy, tiled }, &tiled.product);
            let traffic = bytes(product.a.layout) * job.waste(0)
                + bytes(product.b.layout) * job.waste(1)
                + bytes(product.d.layout)
                + fit.partial_traffic * slots(&Reduce::of(policy), tiled);
            // Spills get dearer with each register that is missing.
            let spills =
                (f64::from(registers(policy)) / f64::from(class.registers())).max(1.0).powi(3);
            // Neither hides the other perfectly.
            fit.dispatch_us + (job.cycles() * spills / megahertz).hypot(traffic / bytes_per_us)
        }
        (Kernel::Repack(_), Task::Multiply(_)) => 0.0,
    }
}

fn bytes(matrix: Layout) -> f64 {
    let size = matrix
        .format()
        .map_or(matrix.dtype().size().into(), |it| Packing::of(it).bytes_per_weight());
    let [outer, inner] = matrix.batches();
    [outer, inner, matrix.rows(), matrix.cols()].map(|it| it as f64).iter().product::<f64>() * size
}

/// A product kernel's pass on one device.
struct Job<'a> {
    target: &'a Target,
    fit: &'a Coefficients,
    policy: &'a Policy,
    tiled: &'a Tiled,
}

impl Job<'_> {
    fn is_vector(&self) -> bool {
        self.policy.schedule == Schedule::Vector
    }

    fn streams_weights(&self) -> bool {
        self.is_vector() && self.policy.types.weights.is_some_and(|(it, _)| it.sparse().is_none())
    }

    /// How many times longer an input takes than its bytes would, where the vector schedule reads its
    /// lines in short parts.
    fn waste(&self, operand: usize) -> f64 {
        let (policy, Input { rows, access, dtype, .. }) = (self.policy, self.policy.input(operand));
        match access.along {
            _ if !self.is_vector() || policy.types.weights.is_some() => 1.0,
            Axis::K if policy.slices() < policy.threads => SPREAD_TRAFFIC,
            Axis::K => 1.0,
            _ => (BURST_BYTES / f64::from(rows * dtype.size())).max(1.0),
        }
    }

    /// The cycles of the busiest unit. Its blocks run in rounds, and hide each other's waits.
    fn cycles(&self) -> f64 {
        let (Self { target, fit, policy, tiled }, partition) = (self, self.tiled.partition);
        let (steps, blocks) = match partition.tail() {
            0 => (partition.k_tiles, tiled.tiles() as u32),
            _ => (partition.share, partition.units),
        };
        let (steps, blocks) = (f64::from(steps), blocks.div_ceil(target.units));
        let streams_both = self.is_vector() && tiled.order.tiles_m > 1 && !self.streams_weights();
        let busy = self.step() * (1.0 + when(streams_both, fit.uncached_a));
        let wait = match policy.schedule {
            Schedule::Vector => fit.vector_latency,
            Schedule::Basic => fit.latency,
            _ => {
                (fit.latency / f64::from(policy.tiles_in_flight()) - busy).max(0.0)
                    + fit.unhidden * busy
            }
        };
        let saturating =
            if self.is_vector() { fit.vector_saturating_threads } else { fit.saturating_threads };
        let alone = busy * slowest([1.0, saturating / f64::from(policy.threads)], 2);
        let [ends, ends_wait] = self.ends();
        let round = |blocks: u32| {
            let blocks = f64::from(blocks);
            when(
                blocks > 0.0,
                steps * slowest([blocks * busy, alone + wait], 4) + blocks * ends + ends_wait,
            )
        };
        if self.streams_weights() {
            // Such blocks drift apart, and the next starts as soon as one ends.
            let resident = blocks.clamp(1, policy.blocks_per_unit);
            return round(resident) * f64::from(blocks) / f64::from(resident);
        }
        let (full, rest) = (blocks / policy.blocks_per_unit, blocks % policy.blocks_per_unit);
        f64::from(full) * round(policy.blocks_per_unit) + round(rest)
    }

    /// The cycles for which a block's start and its epilogue keep a unit busy, and those for which it waits.
    fn ends(&self) -> [f64; 2] {
        let Self { fit, policy, .. } = self;
        let (area, threads) = (f64::from(policy.tile.m * policy.tile.n), f64::from(policy.threads));
        let singly =
            when(!policy.partials && policy.d.vector_bytes.is_none(), fit.single_store_cycles);
        let (store, wait) = match policy.instruction.family {
            Family::Cooperative => {
                let (part, matrix) = (policy.wave_tile, policy.instruction.shape);
                let matrices = f64::from(part.m / matrix.m * (part.n / matrix.n));
                (fit.staged_store_cycles, fit.latency + matrices * fit.staging_latency)
            }
            _ if self.is_vector() => (
                fit.store_cycles + f64::from(policy.slices()) * fit.vector_sum_cycles,
                fit.vector_start_cycles,
            ),
            _ => (fit.store_cycles, fit.latency),
        };
        [area * (store + singly) + threads * fit.thread_cycles, wait]
    }

    /// The cycles for which one k tile keeps a unit busy.
    fn step(&self) -> f64 {
        let ([a, a_bytes], [b, b_bytes]) = (self.copying(0), self.copying(1));
        let (fetched, barriers) = match self.policy.smem.stages {
            0 => (b_bytes, 0.0),
            stages => (a_bytes + b_bytes, self.fit.barrier_cycles / f64::from(stages)),
        };
        (self.multiplying() + a + b + barriers).max(fetched / self.fit.cache_bytes)
    }

    /// The cycles of a step's products, and of reading their factors.
    fn multiplying(&self) -> f64 {
        let (Self { fit, policy, .. }, peaks) = (self, self.target.peaks);
        let per_fma = if self.is_vector() { fit.vector_per_fma } else { fit.per_fma };
        let (rate, per_peak) = match (policy.instruction.family, policy.instruction.a) {
            (Family::Cooperative, DType::F16) => (peaks.matrix[0], fit.per_matrix),
            // Four products in an instruction, which issues at half the rate.
            (Family::Dot4, _) => (2 * peaks.fma[0], per_fma),
            (_, DType::F64) => (peaks.fma[1], per_fma),
            _ => (peaks.fma[0], per_fma),
        };
        let (part, read) = match policy.instruction.family {
            Family::Cooperative => ([policy.wave_tile.m, policy.wave_tile.n], fit.fragment_read),
            _ if self.is_vector() => (policy.thread_tile(), fit.vector_factor_read),
            _ => (policy.thread_tile(), fit.factor_read),
        };
        let reads: f64 = part.iter().map(|&extent| read / f64::from(extent)).sum();
        policy.tile.volume() / f64::from(rate) * per_peak * (1.0 + reads)
    }

    /// The cycles in which a step loads A, which is operand 0, or B, and the bytes that it fetches.
    fn copying(&self, operand: usize) -> [f64; 2] {
        let (Self { fit, policy, .. }, depth) = (self, self.policy.tile.k);
        let Input { rows, access, dtype, packing, stage } = policy.input(operand);
        let (elements, extent) = (f64::from(rows * depth), access.extent(dtype));
        if let Some(packing) = packing {
            let decoding = match self.streams_weights() {
                true => fit.streamed_decoding + fit.streamed_part / f64::from(extent[1]),
                false => {
                    let rounds = policy.instruction.family == Family::Cooperative;
                    let decoding = if packing.has_two_levels() {
                        fit.two_level_decoding
                    } else {
                        fit.decoding
                    };
                    decoding * if rounds { fit.rounded_decoding } else { 1.0 }
                }
            };
            // A tile that is shallower than a vector fetches all of it.
            let bytes = (depth * packing.bits / 8).max(VECTOR_BYTES);
            return [elements * decoding / ISSUE_RATE, f64::from(rows * bytes)];
        }
        let conflicts =
            access.along == Axis::K && stage.layout == SmemLayout::Plain && !self.is_vector();
        let per_load = match access.vector_bytes {
            _ if self.is_vector() => fit.vector_load_cycles,
            Some(_) => fit.load_cycles,
            None => fit.gather_cycles,
        };
        let per_element =
            per_load / f64::from(extent[0] * extent[1]) + when(conflicts, fit.conflict_cycles);
        let line = if access.along == Axis::K { depth } else { rows } * dtype.size();
        let fetched = f64::from(dtype.size() * SECTOR_BYTES) / f64::from(line.min(SECTOR_BYTES));
        [elements * per_element, elements * fetched]
    }
}
