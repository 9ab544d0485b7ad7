//! How long a pass takes on a WebGPU device.
//!
//! WebGPU tells nothing of a device's speed. The model is one compute unit of an H100, times the
//! units of the device's class: enough to rank kernels, and not to predict times.

use super::coefficients::Coefficients;
use super::occupancy::{registers, resident, unrolls_stores};
use crate::internal::index::Axis;
use crate::internal::instruction::Family;
use crate::internal::operands::Slot;
use crate::internal::packing::{Packing, VECTOR_BYTES};
use crate::internal::plan::{Kernel, Pass, Reduce, Task, Tiled};
use crate::internal::policy::{Aliasing, Input, Policy};
use crate::internal::quantise::Quantised;
use crate::internal::select::coefficients::{slowest, when};
use crate::internal::share::TileCopy;
use crate::internal::smem::SECTOR_BYTES;
use crate::internal::target::{Class, Target};
use crate::{DType, Layout, Schedule, SmemLayout};

/// The least that device memory moves at a time.
const BURST_BYTES: f64 = 64.0;
/// How many times longer a stream takes if a wave's threads are spread over several lines, as an H100
/// shows for a B far larger than its cache. Few of the timed products are such, so it isn't fitted.
const SPREAD_TRAFFIC: f64 = 1.15;
/// The bytes a cycle that the L2 cache has for each unit. Kernels that want more are too slow to be timed.
const MOST_CACHE_BYTES: f64 = 32.0;
/// Instructions of one thread that a unit issues in a cycle.
const ISSUE_RATE: f64 = 128.0;
/// The issue slots that scale a group's sum: a conversion, which takes three, and one for each operand's scale.
/// It isn't fitted, since the timed card leaves large products to its cooperative matrices.
const GROUP_SCALING: f64 = 5.0;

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
            let (start, traffic) = match kernel {
                Kernel::Repack(_) => (fit.repack_us, fit.repack_traffic),
                Kernel::Narrow(_) => (fit.narrow_us, fit.convert_traffic),
                _ => (fit.quantise_us, fit.convert_traffic),
            };
            start + traffic * bytes(to.layout) * kernel.copy_traffic() / bytes_per_us
        }
        (Kernel::Reduce(reduce), Task::Multiply(tiled)) => {
            let in_turn = f64::from(tiled.partition.slices()) * fit.reduce_slot_cycles;
            let each = elements(tiled.product.d.layout) / f64::from(target.units);
            let singly = when(reduce.d.vector_bytes.is_none(), each * fit.reduce_single_cycles);
            fit.reduce_us
                + fit.reduce_traffic * slots(reduce, tiled) / bytes_per_us
                + (in_turn + singly) / megahertz
        }
        (Kernel::Product(policy), Task::Multiply(tiled)) => {
            let (job, product) = (Job { target, fit, policy, tiled }, &tiled.product);
            let traffic = product.bytes_of(Slot::A) * job.waste(0)
                + product.bytes_of(Slot::B) * job.waste(1)
                + product.bytes_of(Slot::D)
                + fit.partial_traffic * slots(&Reduce::of(policy), tiled);
            // Spills get dearer with each register that is missing.
            let spills =
                (f64::from(registers(policy)) / f64::from(class.registers())).max(1.0).powi(3);
            let cycles = job.cycles() * spills * (1.0 + job.writable());
            // Neither hides the other perfectly.
            let working = (cycles / megahertz).hypot(traffic / bytes_per_us);
            fit.dispatch_us + product.busy_share() * working + job.idling() / megahertz
        }
        _ => 0.0,
    }
}

fn elements(matrix: Layout) -> f64 {
    let [outer, inner] = matrix.batches();
    [outer, inner, matrix.rows(), matrix.cols()].map(|it| it as f64).iter().product()
}

fn bytes(matrix: Layout) -> f64 {
    let size = matrix
        .format()
        .map_or(matrix.dtype().size().into(), |it| Packing::of(it).bytes_per_weight());
    elements(matrix) * size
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

    fn is_cooperative(&self) -> bool {
        self.policy.instruction.family == Family::Cooperative
    }

    /// What cooperative matrices lose, as a share, where inputs are bound as writable.
    fn writable(&self) -> f64 {
        match self.policy.aliasing {
            _ if !self.is_cooperative() => 0.0,
            Aliasing::None => 0.0,
            Aliasing::Rows(_) => self.fit.writable_rows,
            Aliasing::Apart | Aliasing::Any => self.fit.writable_inputs,
        }
    }

    fn has_bytes(&self) -> bool {
        self.policy.types.quantised.is_some()
    }

    /// The value for this kind of kernel.
    fn by_kind(&self, by_threads: f64, cooperative: f64, vector: f64) -> f64 {
        match (self.is_vector(), self.is_cooperative()) {
            (true, _) => vector,
            (_, true) => cooperative,
            _ => by_threads,
        }
    }

    /// The share of the tiles that lies inside the product, along m, n and k. Loads past an edge
    /// repeat an address, and nothing is stored there.
    fn filled(&self) -> [f64; 3] {
        let (size, tile) = (self.tiled.product.typical().1, self.policy.output_tile());
        let share = |size: u32, tile: u32| {
            f64::from(size) / f64::from(size.div_ceil(tile)) / f64::from(tile)
        };
        [(size.m, tile.m), (size.n, tile.n), (size.k, tile.k)].map(|it| share(it.0.max(1), it.1))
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
            _ => (partition.share, tiled.busy_units() as u32),
        };
        let steps = f64::from(steps);
        let ([busy, alone], [ends, ends_wait]) =
            (self.step(steps * f64::from(blocks)), self.ends());
        let round = |blocks: u32| {
            let blocks = f64::from(blocks);
            when(
                blocks > 0.0,
                steps * slowest([blocks * busy, alone], 4) + blocks * ends + ends_wait,
            )
        };
        let (blocks, drift) =
            (blocks.div_ceil(target.units), self.by_kind(0.0, 0.0, fit.vector_drift));
        let by_threads = if unrolls_stores(policy) { fit.unrolled_bunching } else { fit.bunching };
        let bunching = self.by_kind(by_threads, fit.matrix_bunching, 0.0);
        let with = |resident: u32| {
            let resident = resident.min(blocks).max(1);
            let (full, rest) = (round(resident), blocks % resident);
            let drifting = full * f64::from(rest) / f64::from(resident);
            let last = mix(mix(round(rest), drifting, drift), full, when(rest > 0, bunching));
            f64::from(blocks / resident) * full + last
        };
        let (resident, crowded) = resident(fit, policy);
        mix(with(resident), with(resident - 1), crowded)
    }

    /// The cycles that a unit gives to blocks which find that they have no tile. Only the device knows whose rows are
    /// whose, so a launch has blocks for the most tiles that its rows could make, even in a piece with an eighth of the
    /// groups. The fit has no such piece, so a spare block is taken to wait as long as any does at its ends.
    fn idling(&self) -> f64 {
        let Self { target, fit, policy, tiled } = self;
        let busy = tiled.product.busy_share() * tiled.busy_units() as f64;
        let idle = (f64::from(tiled.partition.units) - busy).max(0.0);
        idle / f64::from(target.units * resident(fit, policy).0) * fit.start_cycles
    }

    /// The cycles for which a block's start and its epilogue keep a unit busy, and those for which it waits.
    fn ends(&self) -> [f64; 2] {
        let (Self { fit, policy, .. }, [rows, cols, _]) = (self, self.filled());
        let (area, threads) = (f64::from(policy.tile.m * policy.tile.n), f64::from(policy.threads));
        let single = self.by_kind(
            fit.single_store_cycles,
            fit.staged_single_cycles,
            fit.staged_single_cycles,
        );
        let gapped = self.by_kind(fit.gapped_store_cycles, fit.staged_gapped_cycles, 0.0);
        let single = single + when(self.tiled.product.d.layout.col_stride() == 1, gapped);
        let singly =
            when(!policy.partials && policy.d.vector_bytes.is_none(), rows * cols * single);
        let (store, wait) = if self.is_cooperative() {
            let (part, matrix) = (policy.wave_tile, policy.instruction.shape);
            let matrices = f64::from(part.m / matrix.m * (part.n / matrix.n));
            let store =
                if policy.partials { fit.staged_partial_cycles } else { fit.staged_store_cycles };
            (store, fit.matrix_start_cycles + matrices * fit.staging_latency)
        } else if self.is_vector() {
            let adding = f64::from(policy.slices()) * fit.vector_sum_cycles;
            let sums = f64::from(policy.thread_tile().iter().product::<u32>());
            (fit.store_cycles + adding, fit.vector_start_cycles + sums * fit.vector_sum_latency)
        } else {
            (fit.store_cycles, fit.start_cycles + area / threads * fit.store_latency)
        };
        [area * (store + singly) + threads * fit.thread_cycles, wait]
    }

    /// The cycles for which one of the pass's `steps` keeps a unit busy, and those that it takes in a
    /// block that has the unit to itself.
    fn step(&self, steps: f64) -> [f64; 2] {
        let (Self { fit, policy, tiled, .. }, [rows, cols, depth]) = (self, self.filled());
        let ([a, a_bytes], [b, b_bytes]) = (self.copying(0), self.copying(1));
        let fetched =
            (a_bytes * rows * self.by_kind(1.0, 1.0, fit.uncached_a) + b_bytes * cols) * depth;
        let threads = f64::from(policy.threads);
        let looping =
            threads * self.by_kind(fit.step_cycles, fit.matrix_step_cycles, fit.step_cycles);
        let rate = self.by_kind(fit.cache_bytes, fit.matrix_cache_bytes, fit.vector_cache_bytes);
        let issuing = self.multiplying() + self.scaling() + a + b + looping;
        let busy = slowest([issuing, fetched / rate], 4).max(fetched / MOST_CACHE_BYTES);

        // Each byte comes from memory once, and from the cache after that.
        let once = tiled.product.bytes_of(Slot::A) + tiled.product.bytes_of(Slot::B);
        let readers_of_a = tiled.product.size().n.div_ceil(policy.output_tile().n).max(1);
        let missed_rows = f64::from(policy.tile.m) / f64::from(readers_of_a);
        let of_matrices =
            if policy.loads_in_bursts() { fit.burst_latency } else { fit.matrix_latency };
        let latency = self.by_kind(fit.latency, of_matrices, fit.vector_latency)
            + (once / (fetched * steps)).min(1.0) * fit.miss_latency
            + when(self.is_vector(), missed_rows * fit.row_miss_latency);
        let saturating = self.by_kind(
            fit.saturating_threads,
            fit.matrix_saturating_threads,
            fit.vector_saturating_threads,
        );
        let barriers = self.by_kind(fit.barrier_cycles, fit.matrix_barrier_cycles, 0.0)
            / f64::from(policy.smem.stages.max(1));
        let working = busy * slowest([1.0, saturating / threads], 2) + barriers;
        let alone = match policy.schedule {
            Schedule::Vector | Schedule::Basic => working + latency,
            _ => {
                slowest([working, latency / f64::from(policy.tiles_in_flight())], 2)
                    + when(policy.partials && unrolls_stores(policy), fit.sunk_loads * latency)
            }
        };
        [busy, alone]
    }

    /// The cycles of a step's products, and of reading their factors.
    fn multiplying(&self) -> f64 {
        let (Self { fit, policy, .. }, peaks) = (self, self.target.peaks);
        let per_fma = if self.is_vector() { fit.vector_per_fma } else { fit.per_fma };
        let (rate, per_peak) = match (policy.instruction.family, policy.instruction.a) {
            (Family::Cooperative, DType::F16) => (peaks.matrix[0], fit.per_matrix),
            // Four products in an instruction, which issues at half the rate.
            (Family::Dot4, _) if self.has_bytes() && self.is_vector() => {
                (2 * peaks.fma[0], fit.vector_per_group_dot)
            }
            (Family::Dot4, _) => (2 * peaks.fma[0], fit.per_dot),
            (_, DType::F64) => (peaks.fma[1], per_fma),
            _ => (peaks.fma[0], per_fma),
        };
        let part = match self.is_cooperative() {
            true => [policy.wave_tile.m, policy.wave_tile.n],
            false => policy.thread_tile(),
        };
        let read = match self.has_bytes() {
            true => self.by_kind(fit.byte_read, 0.0, 0.0),
            false => self.by_kind(fit.factor_read, fit.fragment_read, fit.vector_factor_read),
        };
        let reads: f64 = part.iter().map(|&extent| read / f64::from(extent)).sum();
        policy.tile.volume() / f64::from(rate) * per_peak * (1.0 + reads)
    }

    /// The cycles in which a step scales the sums of each group of a quantised A, and adds any offsets.
    fn scaling(&self) -> f64 {
        let Policy { types, tile, .. } = *self.policy;
        let Some(Quantised { group, .. }) = types.quantised else { return 0.0 };
        let offsets = when(types.weights.is_some_and(|it| it.0.has_offsets()), 1.0);
        tile.volume() / f64::from(group) * (GROUP_SCALING + offsets) / ISSUE_RATE
    }

    /// The cycles in which a step loads A, which is operand 0, or B, and the bytes that it fetches.
    fn copying(&self, operand: usize) -> [f64; 2] {
        let (Self { fit, policy, .. }, depth) = (self, self.policy.tile.k);
        let Input { rows, access, dtype, packing, stage } = policy.input(operand);
        let (elements, extent) =
            (f64::from(rows * depth), policy.access_of_side(operand).extent(dtype));
        if let Some(packing) = packing {
            // A tile that is shallower than a vector fetches all of it.
            let bytes = (depth * packing.bits / 8).max(VECTOR_BYTES);
            return [elements * self.decoding(operand) / ISSUE_RATE, f64::from(rows * bytes)];
        }
        let per_load = match access.vector_bytes {
            // The threads of a slice all load the same rows of A.
            _ if self.is_vector() => {
                let each = if self.has_bytes() {
                    fit.vector_byte_load_cycles
                } else {
                    fit.vector_load_cycles
                };
                each * f64::from([policy.threads / policy.slices(), 1][operand])
            }
            Some(_) => fit.load_cycles,
            None => fit.gather_cycles,
        };
        let conflicts = when(stage.layout == SmemLayout::Plain, fit.conflict_cycles);
        // Bytes for dot products are stored four at a time.
        let transposing =
            (fit.transposing_cycles + conflicts) / f64::from(policy.instruction.shape.k);
        let storing = self.by_kind(transposing, conflicts, 0.0);
        let widens = policy.instruction.family == Family::Fma && dtype != policy.instruction.a;
        let per_element = per_load / f64::from(extent[0] * extent[1])
            + when(access.along == Axis::K && !self.has_bytes(), storing)
            + when(widens && !self.is_vector(), fit.widening_cycles);
        let line = if access.along == Axis::K { depth } else { rows } * dtype.size();
        let lines = elements * f64::from(dtype.size()) / f64::from(line);
        let fetched = f64::from(dtype.size() * SECTOR_BYTES) / f64::from(line.min(SECTOR_BYTES));
        let per_line = self.by_kind(fit.line_cycles, fit.matrix_line_cycles, 0.0);
        [elements * per_element + lines * per_line, elements * fetched]
    }

    /// The instructions for each weight of an operand that is packed.
    fn decoding(&self, operand: usize) -> f64 {
        let Self { fit, policy, .. } = self;
        let depth = f64::from(policy.input(operand).load()[1]);
        if self.streams_weights() {
            return match self.has_bytes() {
                true => fit.streamed_byte_decoding + fit.streamed_byte_part / depth,
                false => fit.streamed_decoding + fit.streamed_part / depth,
            };
        }
        if self.is_vector() {
            return fit.streamed_sparse;
        }
        let patches = TileCopy::of(policy)[operand].patches();
        let idle = f64::from(policy.threads.saturating_sub(patches)) / f64::from(patches);
        let by_threads = if self.has_bytes() { fit.byte_decoding } else { fit.decoding };
        let busy = self.by_kind(by_threads, fit.matrix_decoding + fit.matrix_patch / depth, 0.0);
        busy * (1.0 + idle * fit.idle_decoding)
    }
}

/// So much of the way from one time to another.
fn mix(from: f64, to: f64, share: f64) -> f64 {
    from + share.min(1.0) * (to - from)
}
