//! Borrowed matrices, which are the inputs.

use std::marker::PhantomData;
use std::ops::Range;

use super::{HostBuffer, alternate_columns, check_type, describe, gapless, span_within};
use crate::{Element, Error, Layout, Result, WeightFormat, Weights};

/// A matrix, or a batch of them, in borrowed memory.
///
/// Functions that take one also take a [`&Matrix`](crate::Matrix) and, with the `ndarray` feature, a
/// reference to an array.
#[derive(Debug, Clone, Copy)]
pub struct MatrixView<'a, T> {
    source: HostBuffer<'a>,
    layout: Layout,
    element: PhantomData<&'a [T]>,
}

impl<'a, T: Element> MatrixView<'a, T> {
    /// `layout` has type `T`, and lies in `source`.
    pub(super) fn over(source: HostBuffer<'a>, layout: Layout) -> Self {
        Self { source, layout, element: PhantomData }
    }

    /// Row after row. The slice has exactly `rows · cols` elements.
    pub fn row_major(data: &'a [T], rows: usize, cols: usize) -> Result<Self> {
        Self::gapless(data, Layout::row_major(T::DTYPE, rows, cols))
    }

    /// Column after column. The slice has exactly `rows · cols` elements.
    pub fn col_major(data: &'a [T], rows: usize, cols: usize) -> Result<Self> {
        Self::gapless(data, Layout::col_major(T::DTYPE, rows, cols))
    }

    /// A batch of row-major matrices along an outer and an inner axis, as in an array of the shape
    /// `[outer, inner, rows, cols]`. The slice has exactly that many elements.
    pub fn batched(data: &'a [T], batches: [usize; 2], rows: usize, cols: usize) -> Result<Self> {
        Self::gapless(data, gapless(T::DTYPE, batches, rows, cols))
    }

    /// Any layout of this type that lies in the slice.
    pub fn new(data: &'a [T], layout: Layout) -> Result<Self> {
        check_type(layout, T::DTYPE)?;
        span_within(layout, size_of_val(data) as u64)?;
        Ok(Self::over(HostBuffer::slice(data), layout))
    }

    /// Element (i, j) is `data[offset + i·row_stride + j·col_stride]`. A negative stride walks
    /// backwards, and zero broadcasts.
    pub fn strided(
        data: &'a [T],
        offset: usize,
        [rows, cols]: [usize; 2],
        [row_stride, col_stride]: [isize; 2],
    ) -> Result<Self> {
        let layout = Layout::strided(T::DTYPE, rows, cols, row_stride as i64, col_stride as i64);
        Self::new(data, layout.with_offset(offset as u64))
    }

    fn gapless(data: &'a [T], layout: Layout) -> Result<Self> {
        if layout.span()?.end != size_of_val(data) as u64 {
            let (given, wanted) = (data.len(), describe(layout));
            return Err(Error::Shape(format!("{given} elements don't make {wanted}")));
        }
        Ok(Self::over(HostBuffer::slice(data), layout))
    }

    /// The transpose, over the same elements.
    #[must_use]
    pub fn transposed(self) -> Self {
        Self { layout: self.layout.transposed(), ..self }
    }

    /// The block of these rows and columns.
    pub fn block(self, rows: Range<usize>, cols: Range<usize>) -> Result<Self> {
        Ok(Self { layout: self.layout.block(rows, cols)?, ..self })
    }

    /// Its even columns and its odd ones, such as a B and an UP that are interleaved.
    pub fn alternate_columns(self) -> Result<[Self; 2]> {
        Ok(alternate_columns(self.layout)?.map(|layout| Self { layout, ..self }))
    }

    /// Lets each matrix serve `times` products in a row along the inner batch axis.
    #[must_use]
    pub fn repeated(self, times: usize) -> Self {
        Self { layout: self.layout.repeated(times), ..self }
    }

    /// The one matrix that the product at this place along the outer and the inner axis takes.
    pub fn batch(self, outer: usize, inner: usize) -> Result<Self> {
        Ok(Self { layout: self.layout.batch(outer, inner)?, ..self })
    }

    /// Rounds this k×n matrix, or batch, to weights of `format`: see [`Weights::quantize`].
    pub fn quantize(self, format: WeightFormat) -> Result<Weights> {
        Weights::quantize(format, &self.source.bytes()?, self.layout)
    }

    /// This k×n matrix, or batch, which must be 2:4 sparse, as weights: see [`Weights::compress`].
    pub fn compress(self) -> Result<Weights> {
        Weights::compress(&self.source.bytes()?, self.layout)
    }

    /// The two largest of each four values along k, as sparse weights: see [`Weights::prune`].
    pub fn prune(self) -> Result<Weights> {
        Weights::prune(&self.source.bytes()?, self.layout)
    }

    /// Its type and shape, and where its elements lie.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    pub(crate) fn source(&self) -> HostBuffer<'a> {
        self.source
    }
}
