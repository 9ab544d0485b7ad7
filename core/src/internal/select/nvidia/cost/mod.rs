//! How long a pass takes on an NVIDIA card.
//!
//! A kernel is as slow as the slowest of the units that it keeps busy: the multipliers, the way into
//! shared memory, the L2 cache, and memory. The peaks come from data sheets. The overheads, in cycles
//! and microseconds, are fitted to timings of every kernel over a few hundred shapes on an H100, and
//! the other cards borrow them.

mod hopper;

use crate::internal::index::{Axis, Shape};
use crate::internal::instruction::{Family, Instruction};
use crate::internal::plan::{Kernel, Pass, Reduce, Task, Tiled};
use crate::internal::policy::{Mainloop, Placed, Policy};
use crate::internal::target::{Sm, Target};
use crate::{Activation, DType, Schedule};

/// The peaks of a typical card of one architecture.
struct Card {
    cycles_per_us: f64,
    memory_bytes_per_us: f64,
    /// Multiply-adds in a cycle of one multiprocessor: FMAs of f32 and of f64, then tensor cores on
    /// 16-bit inputs and on f64.
    fma: [f64; 2],
    tensor: [f64; 2],
    units: f64,
}

impl Card {
    fn new(sm: Sm, target: &Target) -> Self {
        let (cycles_per_us, gb_per_s, fma, tensor) = match sm {
            Sm::Sm75 => (1400.0, 280.0, [64.0, 2.0], [512.0, 2.0]),
            Sm::Sm80 => (1400.0, 1400.0, [64.0, 32.0], [1024.0, 64.0]),
            Sm::Sm89 => (2500.0, 920.0, [128.0, 2.0], [256.0, 2.0]),
            Sm::Sm90a => (1980.0, 2950.0, [128.0, 64.0], [2048.0, 128.0]),
        };
        Self {
            cycles_per_us,
            memory_bytes_per_us: 1e3 * gb_per_s,
            fma,
            tensor,
            units: target.units.into(),
        }
    }

    /// The cycles in which a multiprocessor multiplies `tile`, at its peak.
    fn multiply(&self, instruction: &Instruction, tile: Shape) -> f64 {
        let per_cycle = match (instruction.family, instruction.a) {
            (Family::Fma, DType::F64) => self.fma[1],
            (Family::Fma, _) => self.fma[0],
            (_, DType::F64) => self.tensor[1],
            (_, input) => self.tensor[0] * 2.0 / f64::from(input.size()),
        };
        tile.volume() / per_cycle / if instruction.sparse { 2.0 } else { 1.0 }
    }
}

/// From one kernel's end to the next one's first load.
const LAUNCH_US: f64 = 1.5;

pub(super) fn microseconds(sm: Sm, target: &Target, kernel: &Kernel, pass: &Pass) -> f64 {
    let card = Card::new(sm, target);
    match (kernel, &pass.task) {
        (_, Task::Copy { to, .. }) => {
            // It reads and writes each byte, though the cache often holds the copy.
            let bytes = to.layout.span().map_or(0, |span| span.end - span.start) as f64;
            0.6 + 1.45 * bytes / card.memory_bytes_per_us
        }
        (Kernel::Product(policy), Task::Multiply(tiled)) => {
            let job = Job { card, policy, tiled };
            match policy.mainloop {
                Mainloop::Specialised(own) => LAUNCH_US + hopper::microseconds(&job, own),
                _ => LAUNCH_US + job.in_waves(pass.blocks),
            }
        }
        (Kernel::Reduce(reduce), Task::Multiply(tiled)) => {
            reduction(&card, reduce, tiled, pass.blocks)
        }
        (Kernel::Repack(_), Task::Multiply(_)) => 0.0,
    }
}

fn reduction(card: &Card, reduce: &Reduce, tiled: &Tiled, blocks: u32) -> f64 {
    let slots = f64::from(tiled.partition.slots());
    let slot_bytes = f64::from(reduce.slot_elements() * reduce.types.accumulator.size());
    let bytes = slots * slot_bytes * filled(tiled, reduce.tile).iter().product::<f64>();
    let in_turn = slots / f64::from(tiled.partition.tail());
    1.7 + 0.08 * in_turn + 0.0012 * f64::from(blocks) + bytes / (2.0 * card.memory_bytes_per_us)
}

/// The fraction of the tiles' rows, and of their columns, that lie inside D.
fn filled(tiled: &Tiled, [rows, cols]: [u32; 2]) -> [f64; 2] {
    let (size, order) = (tiled.product.typical().1, tiled.order);
    let fraction = |extent, tiles, tile| f64::from(extent) / (f64::from(tiles) * f64::from(tile));
    [fraction(size.m, order.tiles_m, rows), fraction(size.n, order.tiles_n, cols)]
}

/// A maximum with rounded corners: units that are all nearly saturated get in each other's way.
fn slowest<const N: usize>(times: [f64; N], sharpness: i32) -> f64 {
    times.iter().map(|time| time.powi(sharpness)).sum::<f64>().powf(1.0 / f64::from(sharpness))
}

struct Job<'a> {
    card: Card,
    policy: &'a Policy,
    tiled: &'a Tiled,
}

impl Job<'_> {
    fn filled(&self) -> [f64; 2] {
        let tile = self.policy.cluster_tile();
        filled(self.tiled, [tile.m, tile.n])
    }

    /// The microseconds in which each matrix passes through memory once.
    fn streaming(&self) -> f64 {
        self.tiled.product.least_bytes() / self.card.memory_bytes_per_us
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
        let instructions = if in_pairs { 3.0 } else { 5.5 };
        f64::from(tile.along(along) * tile.k) * instructions / 128.0
    }

    /// The cycles that each element of D takes in the epilogue, on top of rounding and storing it.
    fn per_element(&self) -> f64 {
        let types = self.policy.types;
        let activation = match types.activation {
            None | Some(Activation::Relu) => 0.0,
            Some(Activation::Gelu) => 0.3,
            Some(_) => 0.19,
        };
        let vectors = types.lines.iter().count();
        activation + 0.15 * vectors as f64 + if types.c.is_some() { 0.3 } else { 0.0 }
    }

    /// Kernels whose blocks each do one unit of work.
    fn in_waves(&self, blocks: u32) -> f64 {
        let Self { card, policy, tiled } = self;
        let (tile, partition) = (policy.tile, tiled.partition);
        let steps =
            f64::from(if partition.tail() > 0 { partition.share } else { partition.k_tiles });
        let multiply = card.multiply(&policy.instruction, tile);
        let bytes = f64::from((tile.m + tile.n) * tile.k * policy.instruction.a.size());
        let product = &tiled.product;
        let inputs = [
            (Placed::a(product.a.layout), policy.a, tile.m),
            (Placed::b(product.b.layout), policy.b, tile.n),
        ];
        let gathering = inputs.map(|(operand, access, rows)| {
            let elements = f64::from(rows * tile.k);
            // Against the grain, each element is a request of its own.
            let per_element = if operand.major() == access.along { 0.04 } else { 2.5 };
            let whole = access.vector_bytes.is_some() || operand.layout.format().is_some();
            if whole { 0.0 } else { elements * per_element }
        });
        let issue = match (policy.schedule, policy.instruction.family) {
            // Widening each element costs more than multiplying it.
            (Schedule::Vector, _) => 3.5 * multiply + bytes / 100.0,
            // FMAs share their issue slots with loads. Tensor cores run beside them.
            (_, Family::Fma) => 1.1 * multiply + bytes / 42.0,
            _ => (0.5 * multiply + bytes / 35.0).max(multiply + bytes / 150.0),
        };
        let latency = 900.0 / f64::from(policy.smem.stages.max(2) - 1)
            + if policy.schedule == Schedule::Basic { 250.0 } else { 0.0 };
        // Between a tile's barriers, fewer loads are in flight than memory needs.
        let streaming =
            self.streaming() * if policy.schedule == Schedule::Vector { 1.0 } else { 1.1 };
        let step = issue + gathering.iter().sum::<f64>() + self.decoding();
        let stored = f64::from(tile.m * tile.n) * self.filled().iter().product::<f64>();
        let epilogue =
            stored * (self.per_element() + if policy.d.along == Axis::N { 0.2 } else { 0.5 });

        // The blocks that groups leave without a tile end at once.
        let blocks = if product.groups.is_some() { tiled.tiles() as f64 } else { blocks.into() };
        let per_unit = (blocks / card.units).ceil();
        let waves = (per_unit / f64::from(policy.blocks_per_unit)).ceil();
        let cycles = [
            per_unit * (steps * step + epilogue),
            waves * (steps * (0.85 * step + latency) + epilogue),
        ];
        slowest([cycles[0] / card.cycles_per_us, cycles[1] / card.cycles_per_us, streaming], 8)
    }
}
