//! Matrices in the host's memory.

use std::ops::{Index, Range};

pub(crate) use anygemm_core::internal::weights::zeroed;

use crate::{Backend, DType, Element, Error, Layout, Result, WeightFormat, Weights};

/// A matrix, or a batch of them, in a borrowed slice.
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

    /// A batch of row-major matrices along an outer and an inner axis, as in an array of the shape
    /// `[outer, inner, rows, cols]`. The slice has exactly that many elements.
    pub fn batched(data: &'a [T], batches: [usize; 2], rows: usize, cols: usize) -> Result<Self> {
        Self::gapless(data, gapless(T::DTYPE, batches, rows, cols))
    }

    /// Any layout of this type that lies in the slice.
    pub fn new(data: &'a [T], layout: Layout) -> Result<Self> {
        check_type(layout, T::DTYPE)?;
        span_within(layout, size_of_val(data) as u64)?;
        Ok(Self { data, layout })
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
        Weights::quantize(format, self.bytes(), self.layout)
    }

    /// This k×n matrix, or batch, which must be 2:4 sparse, as weights: see [`Weights::compress`].
    pub fn compress(self) -> Result<Weights> {
        Weights::compress(self.bytes(), self.layout)
    }

    /// The two largest of each four values along k, as sparse weights: see [`Weights::prune`].
    pub fn prune(self) -> Result<Weights> {
        Weights::prune(self.bytes(), self.layout)
    }

    /// Where the elements lie in the slice.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    pub(crate) fn bytes(&self) -> &'a [u8] {
        bytemuck::cast_slice(self.data)
    }
}

/// A row-major matrix that came back from a device, or a batch of them.
///
/// Index it by `(row, col)`, which reaches the first matrix, or by `(outer, inner, row, col)`.
#[derive(Debug, Clone)]
pub struct Matrix<T> {
    data: Vec<T>,
    layout: Layout,
    backend: Backend,
}

impl<T: Element> Matrix<T> {
    /// With the shape and the batches of `like`.
    pub(crate) fn zeros(like: Layout, backend: Backend) -> Result<Self> {
        let layout = gapless(T::DTYPE, like.batches(), like.rows(), like.cols());
        let count = like.batches().into_iter().chain([like.rows(), like.cols()]);
        let data = zeroed(count.fold(1, |count: u64, it| count.saturating_mul(it as u64)))?;
        Ok(Self { data, layout, backend })
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.data)
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.layout.rows()
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.layout.cols()
    }

    /// The matrices along the outer and the inner batch axis.
    pub fn batches(&self) -> [usize; 2] {
        self.layout.batches()
    }

    /// The backend that it came from. It is the CPU if a product fell back to that.
    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// The matrix as an input.
    pub fn view(&self) -> MatrixView<'_, T> {
        MatrixView { data: &self.data, layout: self.layout }
    }

    /// The elements, row after row and matrix after matrix.
    pub fn as_slice(&self) -> &[T] {
        &self.data
    }

    /// The elements, row after row and matrix after matrix.
    pub fn into_vec(self) -> Vec<T> {
        self.data
    }
}

impl<T> Index<(usize, usize)> for Matrix<T> {
    type Output = T;

    /// Like a slice, it panics outside the matrix.
    fn index(&self, (row, col): (usize, usize)) -> &T {
        &self[(0, 0, row, col)]
    }
}

impl<T> Index<(usize, usize, usize, usize)> for Matrix<T> {
    type Output = T;

    /// Like a slice, it panics outside the batch.
    fn index(&self, at: (usize, usize, usize, usize)) -> &T {
        let ([outer, inner], rows, cols) =
            (self.layout.batches(), self.layout.rows(), self.layout.cols());
        let inside = at.0 < outer && at.1 < inner && at.2 < rows && at.3 < cols;
        assert!(inside, "{at:?} is outside {}", describe(self.layout));
        &self.data[((at.0 * inner + at.1) * rows + at.2) * cols + at.3]
    }
}

/// Row-major matrices that follow each other without gaps.
pub fn gapless(dtype: DType, batches: [usize; 2], rows: usize, cols: usize) -> Layout {
    let (one, pitch) =
        (Layout::row_major(dtype, rows, cols), (rows as i64).saturating_mul(cols as i64));
    let strides = [pitch.saturating_mul(batches[1] as i64), pitch];
    one.with_batches(batches, [0, 1].map(|axis| if batches[axis] > 1 { strides[axis] } else { 0 }))
}

fn describe(layout: Layout) -> String {
    let (rows, cols) = (layout.rows(), layout.cols());
    let kind = layout.format().map_or(layout.dtype().name(), |_| "packed");
    match layout.batches() {
        [1, 1] => format!("a {rows}×{cols} {kind} matrix"),
        batches => format!("a batch of {batches:?} {rows}×{cols} {kind} matrices"),
    }
}

/// Checks that a matrix has elements of this type.
pub(crate) fn check_type(layout: Layout, wanted: DType) -> Result<()> {
    let found = layout.format().map_or(layout.dtype().name(), |_| "packed");
    if found != wanted.name() {
        return Err(Error::InvalidArgument(format!("the matrix is {found}, not {wanted}")));
    }
    Ok(())
}

/// The span of a matrix that must lie in a buffer of `bytes`.
pub(crate) fn span_within(layout: Layout, bytes: u64) -> Result<Range<u64>> {
    let span = layout.span()?;
    if span.end > bytes {
        return Err(Error::OutOfBounds(format!(
            "{} reaches byte {} of a buffer of {bytes} bytes",
            describe(layout),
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

/// Copies the elements of one batch of matrices to another of the same shape and type.
pub(crate) fn copy_elements(
    (from, source): (&[u8], Layout),
    (to, sink): (&mut [u8], Layout),
) -> Result<()> {
    let (size, [outer, inner]) = (sink.dtype().size() as usize, sink.batches());
    let contiguous = source.col_stride() == 1 && sink.col_stride() == 1;
    let run = if contiguous { sink.cols() } else { 1 };
    let bytes = |index: u64| index as usize * size..(index as usize + run) * size;
    for index in 0..if sink.is_empty() { 0 } else { outer * inner } {
        let matrix = |batch: Layout| batch.repeated(1).batch(index / inner, index % inner);
        let (source, sink) = (matrix(source)?, matrix(sink)?);
        for row in 0..sink.rows() {
            for col in (0..sink.cols()).step_by(run) {
                to[bytes(sink.index(row, col))]
                    .copy_from_slice(&from[bytes(source.index(row, col))]);
            }
        }
    }
    Ok(())
}
