//! The kernels of a plan, and their launches.

use super::product::{Operand, Product};
use crate::DType;
use crate::internal::batch::Groups;
use crate::internal::index::{Axis, Int};
use crate::internal::narrow::Narrow;
use crate::internal::order::{Partition, TileOrder};
use crate::internal::policy::{Access, Aliasing, Mainloop, Policy};
use crate::internal::quantise::Quantise;
use crate::internal::smem::VECTOR_BYTES;
use crate::internal::tabulate::Tabulate;
use crate::internal::target::Target;
use crate::internal::types::Types;

/// A product, and how it is shared among blocks.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Tiled {
    pub product: Product,
    /// The tiles of one product of the batch, or of a group of the mean size.
    pub order: TileOrder<u32>,
    /// Of the tiles of all the products. For groups it has room for the most that they can have.
    pub partition: Partition<u32>,
    /// The byte of the workspace at which the slots of partial sums start. A slot is one row-major
    /// cluster tile, in the accumulator's type, with any sum of UP's after B's for each element.
    /// Its elements outside D may be left unwritten.
    pub partials: u64,
    pub place: Place,
}

/// Where a product stands in the one that it was cut from, on a target that has limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    /// Its first product along the inner axis. That may be in the middle of a matrix's repeats.
    pub first_batch: u32,
    /// Whether it has the last of k. If not, it leaves out the activation.
    pub ends_k: bool,
}

impl Place {
    pub const WHOLE: Self = Self { first_batch: 0, ends_k: true };
}

impl Tiled {
    /// The tiles of all the products, if any groups are of equal size.
    pub fn tiles(&self) -> u64 {
        self.order.tiles() * self.product.typical().0
    }

    /// The units of work that those are.
    pub fn busy_units(&self) -> u64 {
        match self.product.groups {
            Some(_) => self.tiles() * u64::from(self.partition.slices()),
            None => self.partition.units.into(),
        }
    }
}

/// A kernel that copies a matrix with any strides into aligned rows.
///
/// A thread writes vectors of 16 bytes, and fills the last vector of a row with zeros. Block b's
/// thread t takes the vectors `(b · VECTORS_PER_THREAD + i) · THREADS + t`. Where the grid is too small for that, b goes
/// on by the grid's size.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Repack {
    pub element_bytes: u32,
    /// Whether vectors are counted down the columns, which suits a source whose columns are
    /// contiguous. Either way the kernel takes any strides.
    pub transposes: bool,
    /// Whether it copies a batch. The vectors of each matrix then follow those of the one before.
    pub batched: bool,
    /// Whether each column of the copy is the one of the source that a row of indices names. No index
    /// reaches outside the source's buffer.
    pub gathers: bool,
}

impl Repack {
    pub const THREADS: u32 = 256;
    pub const VECTORS_PER_THREAD: u32 = 2;

    /// Elements in a vector.
    pub const fn pack(&self) -> u32 {
        VECTOR_BYTES / self.element_bytes
    }

    /// The row and the first column of the vector at `index`.
    pub fn position<I: Int>(&self, index: I, rows: I, vectors_per_row: I) -> [I; 2] {
        let inner = if self.transposes { rows } else { vectors_per_row };
        let slow = index / inner;
        let fast = index - slow * inner;
        let [row, vector] = if self.transposes { [fast, slow] } else { [slow, fast] };
        [row, vector.times(self.pack())]
    }
}

/// A kernel that adds up the slots of each tile of the tail, in order, and applies the epilogue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Reduce {
    pub types: Types,
    /// The rows and columns of D that a slot has.
    pub tile: [u32; 2],
    pub c: Access,
    pub d: Access,
    pub aliasing: Aliasing,
}

impl Reduce {
    pub const THREADS: u32 = 128;
    /// A thread sums this many neighbours in a row.
    pub const WIDTH: u32 = 4;

    pub fn of(policy: &Policy) -> Self {
        let (Policy { types, aliasing, .. }, tile) = (*policy, policy.cluster_tile());
        let [c, d] =
            [policy.c, policy.d].map(|it| if it.along == Axis::N { it } else { it.by_elements() });
        Self { types, tile: [tile.m, tile.n], c, d, aliasing }
    }

    /// The sums that an element of D has.
    pub fn sides(&self) -> u32 {
        self.types.sides(0) * self.types.sides(1)
    }

    /// The sums in a row of a slot.
    pub fn slot_width(&self) -> u32 {
        self.tile[1] * self.sides()
    }

    pub fn slot_elements(&self) -> u32 {
        self.tile[0] * self.slot_width()
    }

    pub fn blocks_per_tile(&self) -> u32 {
        self.slot_elements().div_ceil(Self::THREADS * Self::WIDTH)
    }

    /// A thread's tile of the tail, and the index of its first element in a slot. The thread is idle
    /// unless that is below [`slot_elements`](Self::slot_elements).
    pub fn position<I: Int>(&self, block: I, thread: I) -> [I; 2] {
        let in_tile = block.modulo(self.blocks_per_tile()).times(Self::THREADS) + thread;
        let ([rows, cols], strip) = ([self.tile[0], self.slot_width()], 2 * Self::WIDTH);
        let fills_blocks = self.slot_elements().is_multiple_of(Self::THREADS * Self::WIDTH);
        let element = if self.d.along == Axis::M && fills_blocks && cols.is_multiple_of(strip) {
            // D's lines run down a slot. So do threads, in pairs: then loads and stores both fill sectors.
            let (pair, own) = (in_tile.over(2), in_tile.modulo(2).times(Self::WIDTH));
            pair.modulo(rows).times(cols) + pair.over(rows).times(strip) + own
        } else {
            in_tile.times(Self::WIDTH)
        };
        [block.over(self.blocks_per_tile()), element]
    }
}

/// Something that an emitter writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kernel {
    Repack(Repack),
    Narrow(Narrow),
    Quantise(Quantise),
    Tabulate(Tabulate),
    Product(Policy),
    Reduce(Reduce),
}

impl Kernel {
    pub const fn threads(&self) -> u32 {
        match self {
            Self::Repack(_) => Repack::THREADS,
            Self::Narrow(_) => Narrow::THREADS,
            Self::Quantise(_) => Quantise::THREADS,
            Self::Tabulate(tabulate) => tabulate.threads,
            Self::Product(policy) => policy.threads,
            Self::Reduce(_) => Reduce::THREADS,
        }
    }

    /// The most shared memory that it takes.
    pub fn smem_bytes(&self) -> u32 {
        match self {
            Self::Repack(_) | Self::Reduce(_) => 0,
            Self::Narrow(_) => Narrow::SMEM_BYTES,
            Self::Quantise(_) => Quantise::SMEM_BYTES,
            Self::Tabulate(_) => 4 * Tabulate::SMEM_WORDS,
            Self::Product(policy) => policy.smem.size(),
        }
    }

    /// The name of its function, which profilers show.
    pub fn entry_name(&self) -> String {
        match self {
            Self::Repack(_) => "anygemm_repack".into(),
            Self::Narrow(_) => "anygemm_narrow".into(),
            Self::Quantise(_) => "anygemm_quantise".into(),
            Self::Tabulate(_) => "anygemm_tabulate".into(),
            Self::Reduce(_) => "anygemm_reduce".into(),
            Self::Product(policy) => format!("anygemm_{}", policy.name().replace('-', "_")),
        }
    }

    /// The comment at the head of its source.
    pub fn header(&self, target: &Target) -> String {
        let lines = match self {
            Self::Repack(Repack { element_bytes, gathers, .. }) => {
                let how = if *gathers { ", with its columns in another order" } else { "" };
                vec![format!(
                    "Copies a matrix of {element_bytes}-byte elements into aligned rows{how}."
                )]
            }
            Self::Narrow(Narrow { from, to, parts, .. }) => {
                vec![format!(
                    "Rounds a matrix of {from} to {to}, after a power of two for each row. The copy has {parts:?}."
                )]
            }
            Self::Quantise(Quantise { from, to, quantised, .. }) => {
                let entries = match quantised.by_rows {
                    true => "a scale for each row".into(),
                    false => format!("a scale and a sum for every {} of a row", quantised.group),
                };
                vec![format!("Quantises a matrix of {from} to {to}, with {entries}.")]
            }
            Self::Tabulate(Tabulate { routes, .. }) => {
                let sorts =
                    routes.map(|it| format!("Sorts pairs by their routes, which are {it}."));
                sorts.into_iter().chain(["Writes a table of the groups' tiles.".into()]).collect()
            }
            Self::Product(Policy { mainloop: Mainloop::Rows(rows), types, .. }) => {
                vec![rows.remark(types)]
            }
            Self::Reduce(Reduce { tile: [rows, cols], .. }) => {
                vec![format!("Adds up partial sums of {rows}×{cols} tiles, in order.")]
            }
            Self::Product(policy @ Policy { types, a, b, .. }) => {
                let c = types.c.map(|c| format!(", C is {c}")).unwrap_or_default();
                let inputs = format!(
                    "A is {} along {:?}, B is {} along {:?}",
                    types.a, a.along, types.b, b.along
                );
                let first = [
                    format!("{}.", policy.describe(target)),
                    format!("{inputs}{c}, and D is {}.", types.d),
                ];
                first.into_iter().chain(types.remarks()).collect()
            }
        };
        // Some compilers take only ASCII, even in comments.
        lines.iter().map(|line| format!("// {}\n", line.replace('×', "x"))).collect()
    }

    /// The type of the elements that it keeps in registers, if a block agrees on the scales of whole rows.
    pub fn kept_type(&self) -> Option<crate::DType> {
        match self {
            Self::Narrow(narrow) => Some(narrow.from),
            Self::Quantise(quantise) if quantise.quantised.by_rows => Some(quantise.from),
            _ => None,
        }
    }

    /// The blocks whose registers must fit an NVIDIA multiprocessor. Without it, ptxas would spill to fit one more.
    pub fn blocks_per_unit(&self) -> Option<u32> {
        match self {
            Self::Product(policy) => Some(policy.blocks_per_unit),
            Self::Reduce(_) => Some(6),
            Self::Tabulate(_) => Some(1),
            _ => self.kept_type().map(|it| if it.size() > 2 { 2 } else { 3 }),
        }
    }

    /// What a kernel that copies moves for each byte that it writes, over what a repack does. Narrowing reads its source twice.
    pub fn copy_traffic(&self) -> f64 {
        match self {
            Self::Narrow(Narrow { from, to, parts, .. }) => {
                0.5 + f64::from(from.size()) / f64::from(to.size()) / parts.len() as f64
            }
            Self::Quantise(Quantise { from, .. }) => 0.5 + 0.5 * f64::from(from.size()),
            _ => 1.0,
        }
    }

    /// Those that copy or tabulate have none.
    pub const fn types(&self) -> Option<Types> {
        match self {
            Self::Repack(_) | Self::Narrow(_) | Self::Quantise(_) | Self::Tabulate(_) => None,
            Self::Product(Policy { types, .. }) | Self::Reduce(Reduce { types, .. }) => {
                Some(*types)
            }
        }
    }

    /// The bits of alpha and of beta, as a kernel that has an epilogue takes them.
    pub fn scalars(&self, product: &Product) -> [u64; 2] {
        let dtype = self.types().map_or(DType::F32, |types| types.epilogue());
        [product.alpha, product.beta].map(|value| dtype.encode(value))
    }
}

/// What one kernel launch works on.
#[derive(Debug, Clone, Copy, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "a box would cost every launch an allocation")]
pub enum Task {
    /// Two matrices or batches, the second row-major and in the workspace. A [`Repack`] may have an `order`
    /// of indices, and a pass that rounds has one row of `scales`.
    Copy { from: Operand, to: Operand, order: Option<Operand>, scales: Option<Operand> },
    /// From the offsets or the routes, to one row of words in the workspace.
    Tabulate { from: Operand, to: Operand, groups: Groups<u32>, tile_rows: u32 },
    /// For a product kernel, and for the [`Reduce`] that follows it.
    Multiply(Tiled),
}

/// One kernel launch. A pass sees all that earlier passes wrote.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Pass {
    /// The index of the kernel among [`Plan::kernels`](super::Plan::kernels).
    pub kernel: usize,
    /// Blocks in the grid, which has one axis.
    pub blocks: u32,
    pub task: Task,
}
