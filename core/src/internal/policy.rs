//! All that an emitter needs to know to write a product kernel.

pub use super::access::{Access, Placed};
use super::batch::Routing;
use super::epilogue::Gating;
use super::index::{Axis, Shape};
use super::instruction::{Family, Instruction};
use super::narrow::Part;
use super::operands::Slot;
use super::packing::Packing;
use super::pipeline::Pipeline;
use super::rows::Rows;
use super::smem::{Smem, SmemTile, Staging};
use super::specialised::Specialised;
use super::target::{Arch, Target};
use super::types::Types;
use crate::{DType, Description, Schedule, Split};

/// A product kernel. Two equal policies give the same source.
///
/// It speaks of the product that the kernel computes. Where a plan swaps the operands, the policy's
/// A is the problem's Bᵀ.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Policy {
    pub schedule: Schedule,
    pub types: Types,
    pub instruction: Instruction,
    /// What a block multiplies at a time.
    pub tile: Shape,
    /// What a wave multiplies at a time: its part of D's tile, by one slice of k. Under `wgmma` the
    /// wave is a warpgroup.
    pub wave_tile: Shape,
    pub threads: u32,
    /// Blocks that a compute unit is meant to hold at once.
    pub blocks_per_unit: u32,
    pub smem: Smem,
    pub a: Access,
    pub b: Access,
    pub c: Access,
    pub d: Access,
    /// Whether the kernel takes units of a split product, which leave partial sums. On a target
    /// that has bindings, it then takes no others.
    pub partials: bool,
    pub aliasing: Aliasing,
    pub mainloop: Mainloop,
}

/// Where a kernel's inputs may lie, beside what it writes. One dispatch can't bind a buffer both as
/// read-only and as writable, nor have writable bindings that overlap.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Aliasing {
    /// In other buffers. They are bound as read-only.
    None,
    /// In any buffer, if no two bindings overlap. All are bound as writable.
    Apart,
    /// The same for the offsets, and for the input whose rows count this axis and its scale. All others lie in other
    /// buffers, and are bound as read-only. So the planes of a batch of weights may overlap.
    Rows(Axis),
    /// Anywhere. The kernel takes pointers, or finds matrices that overlap behind one binding.
    Any,
}

impl Aliasing {
    /// Whether an operand is bound as writable.
    pub fn writes(self, slot: Slot) -> bool {
        match self {
            _ if slot == Slot::D => true,
            Self::None => false,
            Self::Rows(along) => {
                [[Slot::A, Slot::B][along as usize], Slot::scale(along), Slot::Offsets]
                    .contains(&slot)
            }
            Self::Apart | Self::Any => true,
        }
    }
}

/// How a kernel adds up the k of one element, when k isn't split. Equal ones give equal bits, and the
/// greater is the faster.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Summation {
    /// The k of one instruction, and those that are summed from zero before they are promoted.
    instruction_k: u32,
    promoted_k: Option<u32>,
    /// `wgmma` rounds a sum of 16-bit products as `mma.sync` does. It has its own ways with other types.
    rounds_as_wgmma: bool,
    /// Whether an input is narrowed, and whether that is to bf16.
    narrows: [bool; 2],
    /// Whether UP's product stays in registers.
    fuses: bool,
}

/// The kinds of mainloop, each with the data that only it has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Mainloop {
    /// All threads of a block follow the steps of one [`Pipeline`].
    Stepped {
        /// The k tiles that registers hold on their way to shared memory.
        slots: u32,
        /// The rows and columns of D that a thread sums, unless waves multiply together.
        thread_tile: Option<[u32; 2]>,
        /// Whether each k tile is summed from zero, and then scaled and added to the accumulators.
        promotes: bool,
        /// The *teams* of waves. Each multiplies its own part of every k tile, and at the end the first adds up their sums.
        teams: u32,
        decoding: Decoding,
    },
    /// B streams from global memory straight into each thread's sums.
    Vector { thread_tile: [u32; 2] },
    /// A producer feeds consumers.
    Specialised(Specialised),
    /// There is none: rows are moved, or added up.
    Rows(Rows),
}

/// Where a stepped mainloop decodes any weights.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Decoding {
    /// On their way to shared memory.
    IntoStages,
    /// On their way from there, where they are still [packed](super::staged).
    IntoFragments,
    /// The same, but fragments have the bare codes, and the sums of each group are scaled.
    BareCodes,
}

/// A or B, as a kernel takes it: as rows by k.
#[derive(Debug, Clone, Copy)]
pub struct Input {
    pub dtype: DType,
    pub access: Access,
    pub packing: Option<Packing>,
    /// Its rows in a tile, and that tile in shared memory.
    pub rows: u32,
    pub stage: SmemTile,
}

impl Input {
    /// The rows and the k of what a thread loads at once.
    pub fn load(&self) -> [u32; 2] {
        self.access.extent(self.dtype)
    }
}

impl Policy {
    /// A, which is operand 0, or B.
    pub fn input(&self, operand: usize) -> Input {
        let Self { types, tile, smem, .. } = *self;
        let (dtype, access, rows, stage) =
            [(types.a, self.a, tile.m, smem.a), (types.b, self.b, tile.n, smem.b)][operand];
        Input { dtype, access, packing: types.packings()[operand], rows, stage }
    }

    /// The rows and columns of D that a thread sums. Only where waves multiply together is there none.
    pub const fn thread_tile(&self) -> [u32; 2] {
        match self.mainloop {
            Mainloop::Stepped { thread_tile: Some(tile), .. }
            | Mainloop::Vector { thread_tile: tile } => tile,
            _ => panic!("this kernel's threads don't multiply by themselves"),
        }
    }

    /// The same kernel, with the factors of its weights as their scale if it needs them: where they are
    /// an outer scale, or where it rounds weights to f16.
    pub(crate) fn with_factors(mut self) -> Self {
        if let Some((packing, along)) = self.types.weights.filter(|it| it.0.sparse().is_none()) {
            let rounds_to_f16 = match self.mainloop {
                Mainloop::Stepped { decoding, .. } => match decoding {
                    Decoding::IntoStages => self.input(along as usize).stage.dtype == DType::F16,
                    Decoding::IntoFragments => self.types.a == DType::F16,
                    Decoding::BareCodes => false,
                },
                Mainloop::Specialised(own) => self.types.a == DType::F16 && !own.promotes,
                Mainloop::Vector { .. } | Mainloop::Rows(_) => false,
            };
            if packing.outer || rounds_to_f16 {
                let factors = Some((packing.factor_type(), along));
                self.types.lines.set(Slot::scale(along), factors);
                self.types
                    .lines
                    .set(Slot::UpScale, factors.filter(|_| self.types.gating.is_some()));
            }
        }
        self
    }

    /// Whether its matrix instructions take the bare codes of weights, and it scales the sums of each group.
    pub const fn scales_groups(&self) -> bool {
        match self.mainloop {
            Mainloop::Stepped { decoding, .. } => matches!(decoding, Decoding::BareCodes),
            Mainloop::Specialised(own) => own.scales_groups(&self.types),
            Mainloop::Vector { .. } | Mainloop::Rows(_) => false,
        }
    }

    /// The same tiles and stages as one that does, but with weights that are rounded to f16.
    pub(crate) fn rounding_weights(mut self) -> Self {
        match &mut self.mainloop {
            Mainloop::Stepped { decoding, .. } => *decoding = Decoding::IntoFragments,
            Mainloop::Specialised(own) => own.promotes = false,
            Mainloop::Vector { .. } | Mainloop::Rows(_) => {}
        }
        Self { types: Types { split: false, ..self.types }, ..self }.with_factors()
    }

    /// The same kernel for UP's product, of one that multiplies [twice](Gating::Twice). It writes elements of the epilogue's type.
    pub(crate) fn of_up(self) -> Self {
        let (types, mut smem, mut along) = (self.types.of_up(), self.smem, self.d.along);
        if let Some(Staging { tile, buffers }) = smem.staging.filter(|_| self.is_persistent()) {
            let depth = tile.depth * tile.dtype.size() / types.d.size();
            let tile = SmemTile { dtype: types.d, depth, k_major: true, ..tile };
            (smem.staging, along) = (Some(Staging { tile, buffers }), Axis::N);
        }
        Self { types, smem, c: Access::elements(along), d: Access::elements(along), ..self }
    }

    /// The same for a fused gate, whose accesses to C and D are half as long. Where a thread's neighbouring sums are
    /// B's and UP's, a run has no more elements of D. With [granules](Self::granule) it has, but is stored alike.
    pub(crate) fn with_neighbours_paired(self) -> Self {
        let d = self.d.halved();
        let c = if d.vector_bytes.is_some() { self.c.halved() } else { self.c.by_elements() };
        Self { c, d, ..self }
    }

    /// How a thread reads one matrix of an operand. Where B's columns alternate with UP's, a load that runs across
    /// them is half a vector of each.
    pub fn access_of_side(&self, operand: usize) -> Access {
        let input = self.input(operand);
        if self.loads_across_sides(operand) { input.access.halved() } else { input.access }
    }

    /// Whether the operand is B beside UP, and its vectors run across its columns.
    pub fn loads_across_sides(&self, operand: usize) -> bool {
        self.types.sides(operand) > 1 && self.input(operand).load()[0] > 1
    }

    /// The same kernel for the last launch of a product that [gates apart](Types::gates_apart).
    pub(crate) fn gating_apart(mut self) -> Self {
        self.types.lines.set(Slot::Bias, None);
        (self.types.c, self.c) = (Some(self.types.epilogue()), Access::elements(self.d.along));
        self
    }

    /// Whether it finds the rows of sorted pairs in A itself, and so needs no sorted copy.
    pub const fn gathers(&self) -> bool {
        matches!(self.mainloop, Mainloop::Specialised(Specialised { gathers: true, .. }))
    }

    /// Whether a block takes one unit of work after another.
    pub const fn is_persistent(&self) -> bool {
        matches!(self.mainloop, Mainloop::Specialised(_)) && !self.joins()
    }

    /// The same kernel, for products whose k is shared out in this way.
    pub fn for_split(self, split: Split) -> Self {
        Self { partials: split != Split::None && !self.joins(), ..self }
    }

    /// Whether the blocks that share a tile's k add up by themselves, with no slots and no second pass.
    pub const fn joins(&self) -> bool {
        matches!(self.schedule, Schedule::Cluster)
    }

    /// `None` if threads share out an element's k, or scale the sums of each group.
    pub fn summation(&self) -> Option<Summation> {
        let Instruction { family, shape, a, sparse, .. } = self.instruction;
        let promotes = match self.mainloop {
            _ if self.types.quantised.is_some() || self.scales_groups() => return None,
            Mainloop::Stepped { promotes, teams: 1, .. } => promotes,
            Mainloop::Specialised(own) if own.pairs == 1 => own.promotes,
            _ => return None,
        };
        Some(Summation {
            instruction_k: shape.k,
            promoted_k: promotes.then_some(self.tile.k),
            rounds_as_wgmma: family == Family::Wgmma && (a.size() != 2 || sparse),
            narrows: [true, a == DType::Bf16].map(|it| it && self.types.narrowed.contains(&true)),
            fuses: self.types.gate().is_some(),
        })
    }

    /// The k tiles whose loads a thread has in flight, at least one.
    pub const fn tiles_in_flight(&self) -> u32 {
        if let Mainloop::Stepped { slots: slots @ 1.., .. } = self.mainloop { slots } else { 1 }
    }

    /// Blocks along m and n that share their loads.
    pub const fn cluster(&self) -> [u32; 2] {
        if let Mainloop::Specialised(own) = self.mainloop { own.cluster } else { [1, 1] }
    }

    pub const fn cluster_size(&self) -> u32 {
        self.cluster()[0] * self.cluster()[1]
    }

    /// A block's tile of D. Where the kernel has both B and UP, that is half of what it multiplies.
    pub fn output_tile(&self) -> Shape {
        let Self { tile, types, .. } = self;
        Shape::new(tile.m / types.sides(0), tile.n / types.sides(1), tile.k)
    }

    /// A cluster's. Tile orders and partitions count these.
    pub fn cluster_tile(&self) -> Shape {
        let ([down, across], tile) = (self.cluster(), self.output_tile());
        Shape::new(tile.m * down, tile.n * across, tile.k)
    }

    /// The clusters that share out all the work of a launch, if each loops over several units.
    pub fn workers(&self, target: &Target) -> Option<u32> {
        self.is_persistent().then(|| self.resident(target))
    }

    /// Clusters that the device runs at once.
    pub fn resident(&self, target: &Target) -> u32 {
        (target.units * self.blocks_per_unit / self.cluster_size()).max(1)
    }

    /// What one multiply-add counts for against a watchdog. GeForce cards multiply f64 at 1/64 of
    /// their speed, of which the budget's margin covers a part. A thin tile waits for memory.
    pub fn work_per_multiply_add(&self) -> u64 {
        const F64: u32 = 8;
        const BUSY_ROWS: u32 = 16;
        let of_type = if self.types.accumulator == DType::F64 { F64 } else { 1 };
        let parts = Part::of(&self.types, Axis::M).len() as u64;
        parts * u64::from(of_type.max(BUSY_ROWS / self.tile.m.min(self.tile.n)))
    }

    pub const fn teams(&self) -> u32 {
        if let Mainloop::Stepped { teams, .. } = self.mainloop { teams } else { 1 }
    }

    /// The slices in which a wave multiplies its part of a k tile.
    pub const fn slices(&self) -> u32 {
        self.tile.k / self.teams() / self.wave_tile.k
    }

    /// Whether a step is so short, and its loads so small, that they go in [bursts](Pipeline::in_bursts).
    pub fn loads_in_bursts(&self) -> bool {
        self.instruction.family == Family::Cooperative
            && self.schedule == Schedule::Prefetch
            && self.types.weights.is_some_and(|it| it.0.sparse().is_none())
    }

    /// The steps of a mainloop that has a list of them.
    pub fn pipeline(&self) -> Option<Pipeline> {
        let Mainloop::Stepped { slots, promotes, .. } = self.mainloop else { return None };
        if self.loads_in_bursts() {
            return Some(Pipeline::in_bursts(self.slices(), slots));
        }
        let depth = if self.schedule == Schedule::Prefetch { slots } else { self.smem.stages };
        let pipeline = Pipeline::new(self.schedule, self.slices(), depth)?;
        // In so large a block, a thread has few copies to spread and few registers to spare.
        let pipeline = if self.threads >= 512 { pipeline.copying_at_once() } else { pipeline };
        // The scales of a quantised A's groups take the registers of a second set of fragments.
        let is_full = self.types.quantised.is_some() && self.instruction.family == Family::MmaSync;
        let pipeline = if is_full { pipeline.reading_late() } else { pipeline };
        Some(if promotes { pipeline.promoting() } else { pipeline })
    }

    /// The kernel's name, which doesn't depend on layouts or on the type of the output.
    pub fn name(&self) -> String {
        let (precision, family) = (self.types.precision(), self.instruction.short_name());
        if let Mainloop::Rows(Rows { origin, .. }) = self.mainloop {
            return format!("{origin:?}-rows").to_ascii_lowercase();
        }
        let mut name = format!("{}-{precision}-{family}-{}", self.schedule, self.tile);
        if let [m, n] = self.cluster()
            && m * n > 1
        {
            name += &format!("-c{m}x{n}");
        }
        if matches!(self.types.routing, Some(Routing::Pairs(_))) {
            name += "-pairs";
        }
        if self.types.gating == Some(Gating::Twice) {
            name += "-twice";
        }
        name
    }

    /// The kernel's description, in a plan that neither swaps nor splits.
    pub fn describe(&self, target: &Target) -> Description {
        Description {
            name: self.name(),
            target: target.name().into(),
            precision: self.types.precision(),
            schedule: self.schedule,
            instruction: match (self.instruction.family, target.arch) {
                (Family::Cooperative, Arch::Wgsl(wgsl)) => wgsl.compiler.matrix_product().into(),
                _ => self.instruction.mnemonic(),
            },
            tile: [self.tile.m, self.tile.n, self.tile.k],
            stages: self.smem.stages,
            sparse: self.types.sparse().is_some(),
            smem: self.smem.describe(),
            threads: self.threads,
            cluster: self.cluster(),
            swapped: false,
            split: Split::None,
        }
    }
}
