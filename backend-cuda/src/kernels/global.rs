//! Addresses in matrices of global memory.

use std::mem::offset_of;

use anygemm_core::DType;
use anygemm_core::internal::batch::{BatchSteps, narrow_index};
use anygemm_core::internal::index::{Axis, Int};
use anygemm_core::internal::packing::{Packing, VECTOR_BYTES};
use anygemm_core::internal::policy::Access;

use crate::ptx::{Address, Ptx, Type, Value, join};
use anygemm_core::internal::arguments::MatrixArguments;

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

    /// The steps from batch to batch, in the record at `offset`.
    pub fn steps(ptx: &'k Ptx, offset: usize, name: &str) -> BatchSteps<Value<'k>, Value<'k>> {
        let field =
            |ty, field: usize, part| ptx.argument(ty, offset + field, &format!("{name}.{part}"));
        let outer = field(Type::U64, offset_of!(MatrixArguments, outer_stride), "outer_stride");
        let inner = field(Type::U64, offset_of!(MatrixArguments, inner_stride), "inner_stride");
        let repeat = field(Type::U32, offset_of!(MatrixArguments, repeat), "repeat");
        BatchSteps { strides: [outer, inner], repeat }
    }

    /// Makes the stride that `access` promises a constant. The columns count the axis `across`.
    pub fn reached_by(mut self, access: Access, across: Axis, dtype: DType) -> Self {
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

    /// An element of i32 or i64, as 32 bits. It is zero where `guard` fails.
    pub fn index(&self, at: [Value<'k>; 2], dtype: DType, guard: Value<'k>) -> Value<'k> {
        match self.from(at).at([0, 0]).load_words(dtype.size() / 4, guard)[..] {
            [low, high] => narrow_index([low, high]),
            ref words => words[0],
        }
    }

    /// Whether an element is inside the matrix.
    pub fn has(&self, [row, col]: [u32; 2]) -> Value<'k> {
        self.extents[0].gt(row) & self.extents[1].gt(col)
    }

    /// The words of the first row's first `count` elements, which fill whole vectors, with zeros outside the
    /// matrix. They come as vectors where they lie so, and nothing here then waits for them.
    pub fn load_run(&self, dtype: DType, count: u32) -> Vec<Value<'k>> {
        let (ptx, size) = (self.address.ptx, dtype.size());
        let is_aligned = (self.address.resize(Type::U32) % VECTOR_BYTES).eq(0);
        let is_whole = is_aligned & self.strides[1].eq(size) & self.has([0, count - 1]);
        let words = self.at([0, 0]).load(Type::U32, count * size, is_whole);
        ptx.when(!is_whole & self.has([0, 0]), || {
            let load = |nth| self.at([0, nth]).load(Type::U32, size, self.has([0, nth]))[0];
            let elements: Vec<_> = (0..count).map(load).collect();
            words.iter().zip(join(&elements, 8 * size)).for_each(|(word, value)| word.set(value));
        });
        words
    }
}

/// The planes of quantised weights, from some column on.
#[derive(Clone, Copy)]
pub struct Planes<'k> {
    pub packing: Packing,
    pub codes: Matrix<'k>,
    pub records: Matrix<'k>,
    /// The columns that are left.
    pub columns: Value<'k>,
}

impl<'k> Planes<'k> {
    pub fn from(mut self, column: Value<'k>) -> Self {
        self.codes.address = self.codes.address + column.wide() * VECTOR_BYTES;
        self.records.address =
            self.records.address + column.wide() * (4 * self.packing.record_words());
        Self { columns: self.columns.beyond(column), ..self }
    }

    /// The address of the first column's vector in a line of a chunk.
    pub fn vector(&self, chunk: Value<'k>, line: Value<'k>) -> Value<'k> {
        let line = chunk * self.packing.lines_per_chunk() + line;
        self.codes.address + line.wide() * self.codes.strides[0]
    }

    /// The address of the first column's record for a chunk.
    pub fn record(&self, chunk: Value<'k>) -> Value<'k> {
        self.records.address + chunk.wide() * self.records.strides[0]
    }
}
