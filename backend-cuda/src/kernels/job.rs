//! A launch's arguments, as a kernel sees them.

use std::mem::offset_of;

use anygemm_core::DType;
use anygemm_core::internal::index::{Axis, Int, Shape};
use anygemm_core::internal::order::{Partition, TileOrder, Unit};
use anygemm_core::internal::policy::{Access, Policy};
use anygemm_core::internal::types::Types;

use crate::arguments::{MatrixArguments, ProductArguments};
use crate::ptx::{Address, Ptx, Type, Value};

/// A matrix in global memory, or what is left of one from some element on.
#[derive(Clone, Copy)]
pub struct Matrix<'k> {
    pub address: Value<'k>,
    /// In bytes, from row to row and from column to column.
    pub strides: [Value<'k>; 2],
    /// Rows and columns.
    pub extents: [Value<'k>; 2],
}

impl<'k> Matrix<'k> {
    /// The matrix whose record lies at `offset` in the arguments.
    pub fn load(ptx: &'k Ptx, offset: usize, name: &str, extents: [Value<'k>; 2]) -> Self {
        let field =
            |field: usize, part| ptx.argument(Type::U64, offset + field, &format!("{name}.{part}"));
        let address = field(offset_of!(MatrixArguments, address), "address");
        let row_stride = field(offset_of!(MatrixArguments, row_stride), "row_stride");
        let col_stride = field(offset_of!(MatrixArguments, col_stride), "col_stride");
        Self { address, strides: [row_stride, col_stride], extents }
    }

    /// Makes the stride that `access` promises a constant. The columns count the axis `across`.
    fn reached_by(mut self, access: Access, across: Axis, dtype: DType) -> Self {
        if access.vector_bytes.is_some() {
            self.strides[usize::from(access.along == across)] = self.address.constant(dtype.size());
        }
        self
    }

    /// The part from this row and column on. It is empty if they are outside the matrix.
    pub fn from(self, [row, col]: [Value<'k>; 2]) -> Self {
        let address = self.address + row.wide() * self.strides[0] + col.wide() * self.strides[1];
        Self {
            address,
            extents: [self.extents[0].beyond(row), self.extents[1].beyond(col)],
            ..self
        }
    }

    /// The address of an element.
    pub fn at(&self, position: [u32; 2]) -> Address<'k> {
        let step =
            |address: Address<'k>, (index, stride): (u32, Value<'k>)| match stride.as_constant() {
                Some(bytes) => address.plus(index * bytes as u32),
                None => Address { base: address.base + stride * index, ..address },
            };
        position.into_iter().zip(self.strides).fold(Address::global(self.address), step)
    }

    /// Whether an element is inside the matrix.
    pub fn has(&self, [row, col]: [u32; 2]) -> Value<'k> {
        self.extents[0].gt(row) & self.extents[1].gt(col)
    }
}

/// The arguments of a product or a reduce kernel.
pub struct Job<'k> {
    pub ptx: &'k Ptx,
    pub types: Types,
    pub order: TileOrder<Value<'k>>,
    pub partition: Partition<Value<'k>>,
    /// The m, n and k of the product.
    size: [Value<'k>; 3],
}

/// Loads a field of [`ProductArguments`].
macro_rules! argument {
    ($ptx:expr, $ty:expr, $field:ident) => {
        $ptx.argument($ty, offset_of!(ProductArguments, $field), stringify!($field))
    };
}

impl<'k> Job<'k> {
    pub fn load(ptx: &'k Ptx, types: Types) -> Self {
        let words_from = |mut offset: usize| {
            move |name| {
                offset += 4;
                ptx.argument(Type::U32, offset - 4, name)
            }
        };
        let size = [
            argument!(ptx, Type::U32, m),
            argument!(ptx, Type::U32, n),
            argument!(ptx, Type::U32, k),
        ];
        let order = TileOrder::from_names(words_from(offset_of!(ProductArguments, order)));
        let partition = Partition::from_names(words_from(offset_of!(ProductArguments, partition)));
        Self { ptx, types, order, partition, size }
    }

    /// A, as m by k.
    pub fn a(&self, access: Access) -> Matrix<'k> {
        let [m, _, k] = self.size;
        Matrix::load(self.ptx, offset_of!(ProductArguments, a), "a", [m, k]).reached_by(
            access,
            Axis::K,
            self.types.a,
        )
    }

    /// Bᵀ, as n by k.
    pub fn b(&self, access: Access) -> Matrix<'k> {
        let [_, n, k] = self.size;
        Matrix::load(self.ptx, offset_of!(ProductArguments, b), "b", [n, k]).reached_by(
            access,
            Axis::K,
            self.types.b,
        )
    }

    /// C, whose address is zero if beta is.
    pub fn c(&self, access: Access, dtype: DType) -> Matrix<'k> {
        Matrix::load(self.ptx, offset_of!(ProductArguments, c), "c", self.extents()).reached_by(
            access,
            Axis::N,
            dtype,
        )
    }

    pub fn d(&self, access: Access) -> Matrix<'k> {
        Matrix::load(self.ptx, offset_of!(ProductArguments, d), "d", self.extents()).reached_by(
            access,
            Axis::N,
            self.types.d,
        )
    }

    /// The rows and columns of D.
    pub fn extents(&self) -> [Value<'k>; 2] {
        [self.size[0], self.size[1]]
    }

    pub fn alpha(&self) -> Value<'k> {
        argument!(self.ptx, Type::of(self.types.epilogue()), alpha)
    }

    pub fn beta(&self) -> Value<'k> {
        argument!(self.ptx, Type::of(self.types.epilogue()), beta)
    }

    /// Whether TMA can store D.
    pub fn d_in_chunks(&self) -> Value<'k> {
        argument!(self.ptx, Type::U32, d_in_chunks).ne(0)
    }

    /// The slot of partial sums at `index`, for a tile of this size at `origin` in D. Its extents
    /// are those of D from there on.
    pub fn slot(
        &self,
        index: Value<'k>,
        [rows, cols]: [u32; 2],
        origin: [Value<'k>; 2],
    ) -> Matrix<'k> {
        let (first, size) =
            (argument!(self.ptx, Type::U64, partials), self.types.accumulator.size());
        Matrix {
            address: first + index.wide() * (rows * cols * size),
            strides: [first.constant(cols * size), first.constant(size)],
            extents: [0, 1].map(|axis| self.size[axis] - origin[axis]),
        }
    }

    /// The row and column of D at which the tile at `index` in the order starts.
    pub fn origin(&self, index: Value<'k>, [rows, cols]: [u32; 2]) -> [Value<'k>; 2] {
        let [row, col] = self.order.position(index);
        [row * rows, col * cols]
    }

    /// The unit of work at `index`.
    pub fn work(&self, policy: &Policy, index: Value<'k>) -> Work<'k> {
        let (zero, Shape { m, n, .. }) = (self.ptx.u32(0), policy.cluster_tile());
        let (unit, is_partial) = if policy.partials {
            (self.partition.unit(index), index.ge(self.partition.whole))
        } else {
            let whole = Unit {
                tile: index,
                first_k_tile: zero,
                k_tiles: self.partition.k_tiles,
                slot: zero,
            };
            (whole, !self.ptx.always())
        };
        Work { unit, is_partial, tile: [m, n] }
    }
}

/// A unit of work, and where its sums go.
#[derive(Clone, Copy)]
pub struct Work<'k> {
    pub unit: Unit<Value<'k>>,
    /// Whether they go to a slot, rather than through the epilogue.
    pub is_partial: Value<'k>,
    /// The rows and columns of its tile, which a cluster shares.
    pub tile: [u32; 2],
}

impl<'k> Work<'k> {
    pub fn origin(&self, job: &Job<'k>) -> [Value<'k>; 2] {
        job.origin(self.unit.tile, self.tile)
    }
}
