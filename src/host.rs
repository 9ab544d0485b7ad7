//! Matrices in the host's memory.

use std::ops::{Index, Range};

use crate::{Backend, Element, Error, Layout, Result};

/// A matrix in a borrowed slice.
#[derive(Debug, Clone, Copy)]
pub struct MatrixView<'a, T> {
    data: &'a [T],
    layout: Layout,
}

impl<'a, T: Element> MatrixView<'a, T> {
    /// Row after row. The slice has exactly `rows · cols` elements.
    pub fn row_major(data: &'a [T], rows: usize, cols: usize) -> Result<Self> {
        Self::gapless(data, Layout::row_major(T::DTYPE, rows, cols))
    }

    /// Column after column. The slice has exactly `rows · cols` elements.
    pub fn col_major(data: &'a [T], rows: usize, cols: usize) -> Result<Self> {
        Self::gapless(data, Layout::col_major(T::DTYPE, rows, cols))
    }

    /// Element (i, j) is `data[offset + i·row_stride + j·col_stride]`. A negative stride walks
    /// backwards, and zero broadcasts.
    pub fn strided(
        data: &'a [T],
        offset: usize,
        [rows, cols]: [usize; 2],
        [row_stride, col_stride]: [isize; 2],
    ) -> Result<Self> {
        let layout = Layout::strided(T::DTYPE, rows, cols, row_stride as i64, col_stride as i64)
            .with_offset(offset as u64);
        span_within(layout, size_of_val(data) as u64)?;
        Ok(Self { data, layout })
    }

    fn gapless(data: &'a [T], layout: Layout) -> Result<Self> {
        if layout.span()?.end != size_of_val(data) as u64 {
            let (rows, cols, given) = (layout.rows(), layout.cols(), data.len());
            return Err(Error::Shape(format!(
                "{given} elements don't make a {rows}×{cols} matrix"
            )));
        }
        Ok(Self { data, layout })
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

    /// Where the elements lie in the slice.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    pub(crate) fn bytes(&self) -> &'a [u8] {
        bytemuck::cast_slice(self.data)
    }
}

/// A row-major matrix that came back from a device. Index it by `(row, col)`.
#[derive(Debug, Clone)]
pub struct Matrix<T> {
    data: Vec<T>,
    shape: [usize; 2],
    backend: Backend,
}

impl<T: Element> Matrix<T> {
    pub(crate) fn zeros(rows: usize, cols: usize, backend: Backend) -> Result<Self> {
        let data = zeroed((rows as u64).saturating_mul(cols as u64))?;
        Ok(Self { data, shape: [rows, cols], backend })
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.data)
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.shape[0]
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.shape[1]
    }

    /// The backend that it came from. It is the CPU if a product fell back to that.
    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// The matrix as an input.
    pub fn view(&self) -> MatrixView<'_, T> {
        let layout = Layout::row_major(T::DTYPE, self.rows(), self.cols());
        MatrixView { data: &self.data, layout }
    }

    /// The elements, row after row.
    pub fn as_slice(&self) -> &[T] {
        &self.data
    }

    /// The elements, row after row.
    pub fn into_vec(self) -> Vec<T> {
        self.data
    }
}

impl<T> Index<(usize, usize)> for Matrix<T> {
    type Output = T;

    /// Like a slice, it panics outside the matrix.
    fn index(&self, (row, col): (usize, usize)) -> &T {
        let [rows, cols] = self.shape;
        assert!(row < rows && col < cols, "({row}, {col}) is outside a {rows}×{cols} matrix");
        &self.data[row * cols + col]
    }
}

/// `count` zeros, or an error where `vec!` would abort.
pub(crate) fn zeroed<T: bytemuck::Pod>(count: u64) -> Result<Vec<T>> {
    let zeros = usize::try_from(count).ok().and_then(|it| bytemuck::try_zeroed_vec(it).ok());
    let bytes = u128::from(count) * size_of::<T>() as u128;
    zeros.ok_or_else(|| Error::OutOfMemory(format!("the host can't allocate {bytes} bytes")))
}

/// The span of a matrix that must lie in a buffer of `bytes`.
pub(crate) fn span_within(layout: Layout, bytes: u64) -> Result<Range<u64>> {
    let span = layout.span()?;
    if span.end > bytes {
        let (rows, cols, dtype) = (layout.rows(), layout.cols(), layout.dtype());
        return Err(Error::OutOfBounds(format!(
            "a {rows}×{cols} {dtype} matrix reaches byte {} of a buffer of {bytes} bytes",
            span.end
        )));
    }
    Ok(span)
}

/// The span of a matrix in a buffer of `bytes`, and its layout in a copy of that span alone.
pub(crate) fn cropped(layout: Layout, bytes: u64) -> Result<(Range<u64>, Layout)> {
    let span = span_within(layout, bytes)?;
    let skipped = span.start / u64::from(layout.dtype().size());
    Ok((span, layout.with_offset(layout.offset() - skipped)))
}

/// Copies the elements of one matrix to another of the same shape and type.
pub(crate) fn copy_elements((from, source): (&[u8], Layout), (to, sink): (&mut [u8], Layout)) {
    let size = sink.dtype().size() as usize;
    let contiguous = source.col_stride() == 1 && sink.col_stride() == 1;
    let run = if contiguous { sink.cols().max(1) } else { 1 };
    let bytes = |index: u64| index as usize * size..(index as usize + run) * size;
    for row in 0..sink.rows() {
        for col in (0..sink.cols()).step_by(run) {
            to[bytes(sink.index(row, col))].copy_from_slice(&from[bytes(source.index(row, col))]);
        }
    }
}
