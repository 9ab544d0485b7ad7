//! How long a pass takes on an NVIDIA card.
//!
//! A kernel is as slow as the slowest of the units that it keeps busy: the multipliers, the way into
//! shared memory, the L2 cache, and memory. The peaks are the card's, and the overheads are coefficients.

mod hopper;
mod ring;
mod tiled;

use super::coefficients::Coefficients;
use crate::internal::index::Axis;
use crate::internal::instruction::Family;
use crate::internal::plan::{Kernel, Pass, Reduce, Task, Tiled};
use crate::internal::policy::{Mainloop, Policy};
use crate::internal::quantise::Quantised;
use crate::internal::select::coefficients::when;
use crate::internal::smem::SECTOR_BYTES;
use crate::internal::target::Target;
use crate::{Activation, DType};

/// Instructions of one thread that a multiprocessor issues in a cycle.
const ISSUE_RATE: f64 = 128.0;

pub(super) fn microseconds(
    target: &Target,
    fit: &Coefficients,
    kernel: &Kernel,
    pass: &Pass,
) -> f64 {
    let bytes_per_us = 1e3 * f64::from(target.peaks.memory_gb_per_s) * fit.memory_efficiency;
    match (kernel, &pass.task) {
        (_, Task::Copy { to, .. }) => {
            let bytes = to.layout.span().map_or(0, |span| span.end - span.start) as f64;
            let start =
                if matches!(kernel, Kernel::Repack(_)) { fit.repack_us } else { fit.convert_us };
            start + fit.repack_traffic * bytes * kernel.copy_traffic() / bytes_per_us
        }
        (Kernel::Product(policy), Task::Multiply(tiled)) => {
            let job = Job { target, fit, policy, tiled, bytes_per_us };
            when(policy.partials, fit.unadmitted_us)
                + match policy.mainloop {
                    Mainloop::Specialised(own) if policy.joins() => hopper::joined(&job, own),
                    Mainloop::Specialised(own) => hopper::persistent(&job, own),
                    _ => tiled::microseconds(&job, pass.blocks),
                }
        }
        (Kernel::Reduce(reduce), Task::Multiply(tiled)) => {
            let slots = f64::from(tiled.partition.slots());
            fit.reduce_us
                + fit.reduce_slot_us * slots / f64::from(tiled.partition.tail())
                + fit.reduce_block_us * f64::from(pass.blocks)
                + fit.reduce_traffic * slots * slot_bytes(reduce, tiled) / bytes_per_us
        }
        _ => 0.0,
    }
}

/// The mean bytes of a slot that lie inside D.
fn slot_bytes(reduce: &Reduce, tiled: &Tiled) -> f64 {
    let [rows, cols] = filled(tiled, reduce.tile);
    f64::from(reduce.slot_elements() * reduce.types.accumulator.size()) * rows * cols
}

/// The fraction of the tiles' rows, and of their columns, that lie inside D.
fn filled(tiled: &Tiled, [rows, cols]: [u32; 2]) -> [f64; 2] {
    let (size, order) = (tiled.product.typical().1, tiled.order);
    let fraction = |extent, tiles, tile| f64::from(extent) / (f64::from(tiles) * f64::from(tile));
    [fraction(size.m, order.tiles_m, rows), fraction(size.n, order.tiles_n, cols)]
}

/// A product kernel's pass on one card.
struct Job<'a> {
    target: &'a Target,
    fit: &'a Coefficients,
    policy: &'a Policy,
    tiled: &'a Tiled,
    bytes_per_us: f64,
}

impl Job<'_> {
    fn units(&self) -> f64 {
        self.target.units.into()
    }

    fn in_us(&self, cycles: f64) -> f64 {
        cycles / f64::from(self.target.peaks.megahertz)
    }

    fn filled(&self) -> [f64; 2] {
        let tile = self.policy.cluster_tile();
        filled(self.tiled, [tile.m, tile.n])
    }

    /// The mean elements of a block's tile that lie inside D.
    fn elements(&self) -> f64 {
        f64::from(self.policy.tile.m * self.policy.tile.n) * self.filled().iter().product::<f64>()
    }

    /// The k tiles of a block that does one unit of work.
    fn steps(&self) -> f64 {
        let partition = self.tiled.partition;
        if partition.tail() > 0 { partition.share } else { partition.k_tiles }.into()
    }

    /// The share of the tiles that stream-K deals out, whose blocks start anywhere along k.
    fn streamed(&self) -> f64 {
        let partition = self.tiled.partition;
        let tail = f64::from(partition.tail());
        when(partition.is_streamed(), tail / (tail + f64::from(partition.whole)).max(1.0))
    }

    /// The microseconds in which each matrix passes through memory once.
    fn streaming(&self) -> f64 {
        self.tiled.product.least_bytes() / self.bytes_per_us
    }

    /// The cycles in which a multiprocessor multiplies one k tile, at its peak.
    fn multiplying(&self) -> f64 {
        let (Policy { instruction, tile, .. }, peaks) = (self.policy, self.target.peaks);
        let of_halves = |rate: u32| rate * DType::F16.size() / instruction.a.size();
        let per_cycle = match (instruction.family, instruction.a) {
            (Family::Fma, DType::F64) => peaks.fma[1],
            (Family::Fma, _) => peaks.fma[0],
            (_, DType::F64) => peaks.matrix[1],
            (Family::Wgmma, _) => of_halves(peaks.matrix_from_smem),
            (_, DType::Fp8 | DType::Bf8) if self.target.can.widens_fp8 => peaks.matrix[0],
            (_, DType::I8) => peaks.matrix_i8.unwrap_or(of_halves(peaks.matrix[0])),
            _ => of_halves(peaks.matrix[0]),
        };
        tile.volume() / f64::from(per_cycle << u32::from(instruction.sparse))
    }

    /// The cycles in which a multiprocessor decodes the weights of one k tile.
    fn decoding(&self) -> f64 {
        let Policy { types, tile, instruction, .. } = *self.policy;
        let Some((packing, along)) = types.weights.filter(|_| !instruction.sparse) else {
            return 0.0;
        };
        let in_pairs = instruction.a.size() == 2
            && packing.bits <= 4
            && !packing.has_two_levels()
            && packing.table().is_none();
        let is_masked =
            packing.table().is_none() && (instruction.a.is_integer() || packing.bits == 8);
        let later_fields = (packing.fields().count() - 1) as f64;
        let instructions = match packing.bits {
            _ if types.quantised.is_some() => {
                let codes = if is_masked { self.fit.masked_bytes } else { self.fit.made_bytes };
                codes * packing.fields().count() as f64
                    + self.fit.group_decoding * packing.entries().count() as f64
                        / f64::from(packing.group)
            }
            _ if in_pairs => self.fit.paired_decoding,
            8 => self.fit.byte_decoding,
            _ => self.fit.single_decoding + self.fit.field_decoding * later_fields,
        };
        f64::from(tile.along(along) * tile.k) * instructions / ISSUE_RATE
    }

    /// The cycles in which a multiprocessor scales the sums of one k tile of a converted A, at its peak. A sum meets
    /// the weights' scale, a quantised A's, and any offset. Unless the first of those converts an integer, that is one more.
    fn scaling(&self) -> f64 {
        let Policy { types, tile, instruction, .. } = *self.policy;
        let once = |group: u32| tile.volume() / f64::from(group * self.target.peaks.fma[0]);
        let Some(Quantised { group, by_rows, .. }) = types.quantised else {
            return types.unrounded_weights().map_or(0.0, |it| once(it.group));
        };
        let packing = types.weights.map(|it| it.0);
        let converts = instruction.a.is_integer()
            && (instruction.family == Family::Wgmma || packing.is_none());
        let has_offsets = packing.is_some_and(|it| it.has_offsets()) && !by_rows;
        let steps = [!by_rows, converts, packing.is_some(), has_offsets];
        steps.into_iter().filter(|&it| it).count() as f64 * once(group)
    }

    /// The cycles in which a thread stores an element of D from its registers.
    fn storing(&self) -> f64 {
        match (self.policy.d.along, self.policy.d.vector_bytes) {
            (Axis::N, Some(_)) => self.fit.store_cycles,
            (_, Some(_)) => self.fit.store_run_cycles,
            (Axis::N, None) => self.fit.store_singly_cycles,
            _ => self.fit.store_across_cycles,
        }
    }

    /// The cycles that each element of D takes in the epilogue, on top of rounding and storing it. C's
    /// value costs as much as two of a line's.
    fn per_element(&self) -> f64 {
        let (types, fit) = (self.policy.types, self.fit);
        let activation = match types.activation {
            None | Some(Activation::Relu | Activation::SquaredRelu) => 0.0,
            Some(Activation::Gelu | Activation::Tanh) => fit.gelu_cycles,
            Some(_) => fit.activation_cycles,
        };
        activation
            + fit.line_cycles * (types.lines.iter().count() + 2 * types.c.iter().count()) as f64
    }
}
