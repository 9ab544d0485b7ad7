//! All that an emitter needs to know to write a product kernel.

use super::batch::BatchSteps;
use super::index::{Axis, Shape};
use super::instruction::{Family, Instruction};
use super::pipeline::Pipeline;
use super::smem::Smem;
use super::target::{Arch, Target};
use super::types::Types;
use crate::{DType, Description, Layout, Schedule, Split};

/// How a kernel reaches one matrix in global memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Access {
    /// The axis along which neighbouring threads move.
    pub along: Axis,
    /// If there is one, lines along that axis are contiguous and start at multiples of this many
    /// bytes. If not, the kernel moves single elements and takes any strides.
    pub vector_bytes: Option<u32>,
    /// Whether a line may end inside a vector.
    pub ragged: bool,
}

impl Access {
    /// Single elements, with any strides.
    pub const fn elements(along: Axis) -> Self {
        Self { along, vector_bytes: None, ragged: true }
    }

    /// Vectors, in lines that are a whole number of them.
    pub const fn vectors(along: Axis, bytes: u32) -> Self {
        Self { along, vector_bytes: Some(bytes), ragged: false }
    }

    /// Vectors, in lines of any length.
    pub const fn ragged_vectors(along: Axis, bytes: u32) -> Self {
        Self { along, vector_bytes: Some(bytes), ragged: true }
    }
}

/// A matrix, with the axes of the product that its rows and its columns count.
#[derive(Debug, Clone, Copy)]
pub struct Placed {
    pub layout: Layout,
    pub axes: [Axis; 2],
}

impl Placed {
    pub const fn a(layout: Layout) -> Self {
        Self { layout, axes: [Axis::M, Axis::K] }
    }

    pub const fn b(layout: Layout) -> Self {
        Self { layout, axes: [Axis::K, Axis::N] }
    }

    /// C or D.
    pub const fn output(layout: Layout) -> Self {
        Self { layout, axes: [Axis::M, Axis::N] }
    }

    /// The matrix or its transpose, whichever has rows that run `along` an axis.
    pub fn lines(&self, along: Axis) -> Layout {
        if along == self.axes[1] { self.layout } else { self.layout.transposed() }
    }

    /// The axis along which elements lie closest together.
    pub fn major(&self) -> Axis {
        let distance = |along: Axis| {
            let lines = self.lines(along);
            let stride = lines.col_stride().unsigned_abs();
            // A lone row has no use for its second axis, even if a stride of 1 is written there.
            let useless = stride == 0 || (lines.cols() == 1 && lines.row_stride() == 1);
            (useless, stride, lines.cols() == 1)
        };
        let [down, across] = self.axes;
        if distance(down) < distance(across) { down } else { across }
    }

    /// Whether `access` can reach the matrix in a buffer that starts at `address`.
    pub fn allows(&self, access: Access, address: u64) -> bool {
        let Some(vector_bytes) = access.vector_bytes else { return true };
        let lines = self.lines(access.along);
        let size = u64::from(lines.dtype().size());
        let aligned = |elements: u64| elements.wrapping_mul(size) % u64::from(vector_bytes) == 0;
        // TMA's strides are unsigned, and have 40 bits of bytes.
        let good = |stride: i64| (0..1 << 36).contains(&stride) && aligned(stride as u64);
        let good_pitch = lines.row_stride() != 0 && good(lines.row_stride());
        lines.is_empty()
            || ((lines.cols() == 1 || lines.col_stride() == 1)
                && (lines.rows() == 1 || good_pitch)
                && BatchSteps::of(&lines).strides.into_iter().all(good)
                && aligned((address / size).wrapping_add(lines.offset()))
                && (access.ragged || aligned(lines.cols() as u64)))
    }

    /// `access` if the matrix allows it in an aligned buffer, else single elements.
    pub fn access_or_elements(&self, access: Access) -> Access {
        if self.allows(access, 0) { access } else { Access::elements(self.major()) }
    }
}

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
    /// The rows and columns of D that a thread sums, where each thread multiplies by itself.
    pub thread_tile: [u32; 2],
    pub threads: u32,
    /// Blocks that a compute unit is meant to hold at once.
    pub blocks_per_unit: u32,
    /// Blocks along m and n that share their loads.
    pub cluster: [u32; 2],
    pub smem: Smem,
    /// Tiles that wait in registers under the `prefetch` schedule.
    pub prefetch: u32,
    pub a: Access,
    pub b: Access,
    pub c: Access,
    pub d: Access,
    /// Whether each k tile, or each group of weights, is summed from zero and then scaled and added
    /// to the accumulators.
    pub promotes: bool,
    /// Whether the kernel takes units of a split product, which leave partial sums. On a target
    /// that has bindings, it then takes no others.
    pub partials: bool,
    /// Whether inputs may lie in D's buffer, on a target that has bindings.
    pub aliasing: bool,
}

impl Policy {
    /// Whether a block stays on its compute unit and takes one unit of work after another.
    pub const fn is_persistent(&self) -> bool {
        matches!(self.schedule, Schedule::Cooperative | Schedule::Pingpong)
    }

    pub const fn cluster_size(&self) -> u32 {
        self.cluster[0] * self.cluster[1]
    }

    /// What a cluster multiplies at a time. Tile orders and partitions count these.
    pub const fn cluster_tile(&self) -> Shape {
        Shape::new(self.tile.m * self.cluster[0], self.tile.n * self.cluster[1], self.tile.k)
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
        of_type.max(BUSY_ROWS / self.tile.m.min(self.tile.n)).into()
    }

    /// The slices in which a k tile is multiplied.
    pub const fn slices(&self) -> u32 {
        self.tile.k / self.wave_tile.k
    }

    /// The mainloop, for the schedules that have a list of steps.
    pub fn pipeline(&self) -> Option<Pipeline> {
        let in_registers = self.schedule == Schedule::Prefetch;
        let depth = if in_registers { self.prefetch } else { self.smem.stages };
        Pipeline::new(self.schedule, self.slices(), depth)
    }

    /// The kernel's name, which doesn't depend on layouts or on the type of the output.
    pub fn name(&self) -> String {
        let (precision, family) = (self.types.precision(), self.instruction.short_name());
        let name = format!("{}-{precision}-{family}-{}", self.schedule, self.tile);
        match self.cluster {
            [1, 1] => name,
            [m, n] => format!("{name}-c{m}x{n}"),
        }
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
            cluster: self.cluster,
            swapped: false,
            split: Split::None,
        }
    }
}
