//! The kernels of a plan, and their launches.

use crate::internal::index::{Int, Shape};
use crate::internal::launch::Slot;
use crate::internal::order::{Partition, TileOrder};
use crate::internal::policy::{Access, Policy};
use crate::internal::smem::CHUNK_BYTES;
use crate::internal::types::Types;
use crate::{DType, Layout, Problem};

/// A matrix in one of a launch's buffers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Operand {
    pub slot: Slot,
    pub layout: Layout,
}

impl Operand {
    pub const fn transposed(self) -> Self {
        Self { layout: self.layout.transposed(), ..self }
    }
}

/// `D = alpha · A·B + beta · C`, as a kernel computes it: after any swapping, cutting and repacking.
///
/// Planning has applied the BLAS rules. If alpha was 0 then k is 0, and if k is 0 then alpha is 0.
/// `c` is `None` exactly when beta is 0, even for a kernel whose types have a C. D is never empty.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Product {
    pub a: Operand,
    pub b: Operand,
    pub c: Option<Operand>,
    pub d: Operand,
    pub alpha: f64,
    pub beta: f64,
}

impl Product {
    /// The whole of `problem`. A C that is D itself is found in D's slot.
    pub fn new(problem: &Problem, alpha: f64, beta: f64, c_is_d: bool) -> Self {
        let operand = |slot, layout| Operand { slot, layout };
        let (mut a, mut b) = (problem.a(), problem.b());
        let no_sum = alpha == 0.0 || problem.k() == 0;
        if no_sum {
            a = Layout::row_major(a.dtype(), problem.m(), 0);
            b = Layout::col_major(b.dtype(), 0, problem.n());
        }
        let d = operand(Slot::D, problem.d());
        let c = problem.c().map(|c| if c_is_d { d } else { operand(Slot::C, c) });
        Self {
            a: operand(Slot::A, a),
            b: operand(Slot::B, b),
            c: c.filter(|_| beta != 0.0),
            d,
            alpha: if no_sum { 0.0 } else { alpha },
            beta,
        }
    }

    /// Dᵀ = BᵀAᵀ.
    pub fn swapped(self) -> Self {
        let (a, b) = (self.b.transposed(), self.a.transposed());
        Self { a, b, c: self.c.map(Operand::transposed), d: self.d.transposed(), ..self }
    }

    pub const fn size(&self) -> Shape {
        let (a, d) = (&self.a.layout, &self.d.layout);
        Shape::new(d.rows() as u32, d.cols() as u32, a.cols() as u32)
    }
}

/// A product, and how it is shared among blocks.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Tiled {
    pub product: Product,
    pub order: TileOrder<u32>,
    pub partition: Partition<u32>,
    /// The byte of the workspace at which the slots of partial sums start. A slot is one row-major
    /// cluster tile, in the accumulator's type. Its elements outside D may be left unwritten.
    pub partials: u64,
}

/// A kernel that copies a matrix with any strides into aligned rows.
///
/// A thread writes chunks of 16 bytes, and fills the last chunk of a row with zeros. Block b's
/// thread t takes the chunks `(b · CHUNKS_PER_THREAD + i) · THREADS + t`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Repack {
    pub element_bytes: u32,
    /// Whether chunks are counted down the columns, which suits a source whose columns are
    /// contiguous. Either way the kernel takes any strides.
    pub transposes: bool,
}

impl Repack {
    pub const THREADS: u32 = 256;
    pub const CHUNKS_PER_THREAD: u32 = 2;

    /// Elements in a chunk.
    pub const fn pack(&self) -> u32 {
        CHUNK_BYTES / self.element_bytes
    }

    /// The row and the first column of the chunk at `index`.
    pub fn position<I: Int>(&self, index: I, rows: I, chunks_per_row: I) -> [I; 2] {
        let inner = if self.transposes { rows } else { chunks_per_row };
        let slow = index / inner;
        let fast = index - slow * inner;
        let [row, chunk] = if self.transposes { [fast, slow] } else { [slow, fast] };
        [row, chunk.times(self.pack())]
    }
}

/// A kernel that adds up the slots of each tile of the tail, in order, and applies the epilogue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Reduce {
    pub types: Types,
    /// The rows and columns of a slot.
    pub tile: [u32; 2],
    pub c: Access,
    pub d: Access,
    pub aliasing: bool,
}

impl Reduce {
    pub const THREADS: u32 = 128;
    /// A thread sums this many neighbours in a row.
    pub const WIDTH: u32 = 4;

    pub const fn of(policy: &Policy) -> Self {
        let (Policy { types, c, d, aliasing, .. }, tile) = (*policy, policy.cluster_tile());
        Self { types, tile: [tile.m, tile.n], c, d, aliasing }
    }

    pub const fn slot_elements(&self) -> u32 {
        self.tile[0] * self.tile[1]
    }

    pub const fn blocks_per_tile(&self) -> u32 {
        self.slot_elements().div_ceil(Self::THREADS * Self::WIDTH)
    }

    /// A thread's tile of the tail, and the index of its first element in a slot. The thread is idle
    /// unless that is below [`slot_elements`](Self::slot_elements).
    pub fn position<I: Int>(&self, block: I, thread: I) -> [I; 2] {
        let in_tile = block.modulo(self.blocks_per_tile()).times(Self::THREADS) + thread;
        [block.over(self.blocks_per_tile()), in_tile.times(Self::WIDTH)]
    }
}

/// Something that an emitter writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kernel {
    Repack(Repack),
    Product(Policy),
    Reduce(Reduce),
}

impl Kernel {
    pub const fn threads(&self) -> u32 {
        match self {
            Self::Repack(_) => Repack::THREADS,
            Self::Product(policy) => policy.threads,
            Self::Reduce(_) => Reduce::THREADS,
        }
    }

    /// The type of alpha and beta, in a kernel that has them.
    pub fn scalar_type(&self) -> Option<DType> {
        match self {
            Self::Repack(_) => None,
            Self::Product(Policy { types, .. }) | Self::Reduce(Reduce { types, .. }) => {
                Some(types.epilogue())
            }
        }
    }
}

/// What one kernel launch works on.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Task {
    /// For a [`Repack`]: two matrices of one shape, the second row-major and in the workspace.
    Copy { from: Operand, to: Operand },
    /// For a product kernel, and for the [`Reduce`] that follows it.
    Multiply(Tiled),
}

/// One kernel launch. A pass sees all that earlier passes wrote.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Pass<K = usize> {
    /// The index of the kernel among [`Plan::kernels`](super::Plan::kernels).
    pub kernel: K,
    /// Blocks in the grid, which has one axis.
    pub blocks: u32,
    pub task: Task,
}
