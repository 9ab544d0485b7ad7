//! Where the elements of a matrix lie in a buffer.

use std::ops::Range;

use crate::{DType, Error, Result};

/// A matrix without its data: element (i, j) is element `offset + i·row_stride + j·col_stride` of
/// some buffer.
///
/// Strides count elements. A negative one walks backwards and zero broadcasts. The stride of an axis
/// of size 1 is ignored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Layout {
    dtype: DType,
    shape: [usize; 2],
    strides: [i64; 2],
    offset: u64,
}

impl Layout {
    /// The most rows or columns that a matrix may have.
    pub const MAX_EXTENT: usize = i32::MAX as usize;

    /// Rows that follow each other without gaps.
    pub const fn row_major(dtype: DType, rows: usize, cols: usize) -> Self {
        Self::strided(dtype, rows, cols, cols as i64, 1)
    }

    /// Columns that follow each other without gaps.
    pub const fn col_major(dtype: DType, rows: usize, cols: usize) -> Self {
        Self::strided(dtype, rows, cols, 1, rows as i64)
    }

    /// `row_stride` elements from one row to the next, and `col_stride` from one column to the next.
    pub const fn strided(
        dtype: DType,
        rows: usize,
        cols: usize,
        row_stride: i64,
        col_stride: i64,
    ) -> Self {
        Self { dtype, shape: [rows, cols], strides: [row_stride, col_stride], offset: 0 }
    }

    /// The same matrix, with its element (0, 0) at element `offset` of the buffer.
    #[must_use]
    pub const fn with_offset(self, offset: u64) -> Self {
        Self { offset, ..self }
    }

    /// The transpose, over the same elements.
    #[must_use]
    pub const fn transposed(self) -> Self {
        let ([rows, cols], [row_stride, col_stride]) = (self.shape, self.strides);
        Self { shape: [cols, rows], strides: [col_stride, row_stride], ..self }
    }

    /// The block of these rows and columns.
    pub fn block(self, rows: Range<usize>, cols: Range<usize>) -> Result<Self> {
        self.span()?;
        let within = |range: &Range<usize>, size| range.start <= range.end && range.end <= size;
        if !within(&rows, self.rows()) || !within(&cols, self.cols()) {
            return Err(Error::Shape(format!(
                "rows {rows:?} and columns {cols:?} aren't a block of a {}×{} matrix",
                self.rows(),
                self.cols()
            )));
        }
        let empty = rows.is_empty() || cols.is_empty();
        let offset = if empty { self.offset } else { self.index(rows.start, cols.start) };
        Ok(Self { shape: [rows.len(), cols.len()], offset, ..self })
    }

    /// The type of the elements.
    pub const fn dtype(&self) -> DType {
        self.dtype
    }

    /// The number of rows.
    pub const fn rows(&self) -> usize {
        self.shape[0]
    }

    /// The number of columns.
    pub const fn cols(&self) -> usize {
        self.shape[1]
    }

    /// Elements from one row to the next.
    pub const fn row_stride(&self) -> i64 {
        self.strides[0]
    }

    /// Elements from one column to the next.
    pub const fn col_stride(&self) -> i64 {
        self.strides[1]
    }

    /// Where element (0, 0) lies in the buffer, in elements.
    pub const fn offset(&self) -> u64 {
        self.offset
    }

    /// Whether the matrix has no elements.
    pub const fn is_empty(&self) -> bool {
        self.rows() == 0 || self.cols() == 0
    }

    /// Where element (`row`, `col`) lies in the buffer, in elements. It means something only for an
    /// element of a matrix that has a [`span`](Self::span).
    #[inline]
    pub const fn index(&self, row: usize, col: usize) -> u64 {
        self.offset
            .wrapping_add_signed((row as i64).wrapping_mul(self.row_stride()))
            .wrapping_add_signed((col as i64).wrapping_mul(self.col_stride()))
    }

    /// The bytes of the buffer from the lowest element to the end of the highest: `0..0` for an empty
    /// matrix. It fails for a matrix that no buffer could hold.
    #[inline]
    pub fn span(&self) -> Result<Range<u64>> {
        self.checked_span().ok_or_else(|| self.why_no_span())
    }

    /// Every launch asks for this a dozen times, so it keeps to 64 bits and builds no message.
    #[inline]
    fn checked_span(&self) -> Option<Range<u64>> {
        if self.rows().max(self.cols()) > Self::MAX_EXTENT {
            return None;
        }
        if self.is_empty() {
            return Some(0..0);
        }
        let reach = |axis: usize| (self.shape[axis] as i64 - 1).checked_mul(self.strides[axis]);
        let (down, across, size) = (reach(0)?, reach(1)?, i64::from(self.dtype.size()));
        let first = self.offset.checked_add_signed(down.min(0).checked_add(across.min(0))?)?;
        let last = i64::try_from(self.offset)
            .ok()?
            .checked_add(down.max(0))?
            .checked_add(across.max(0))?;
        let end = last.checked_add(1)?.checked_mul(size)?;
        Some(first * size as u64..end as u64)
    }

    #[cold]
    fn why_no_span(&self) -> Error {
        let ([rows, cols], most) = (self.shape, Self::MAX_EXTENT);
        if rows.max(cols) > most {
            return Error::Shape(format!(
                "a matrix of {rows}×{cols} has more than {most} rows or columns"
            ));
        }
        let back =
            |axis: usize| (self.shape[axis] as i128 - 1) * i128::from(self.strides[axis].min(0));
        let before = i128::from(self.offset) + back(0) + back(1) < 0;
        let side = if before { "before the start" } else { "past the end" };
        Error::OutOfBounds(format!(
            "a {rows}×{cols} matrix at offset {} with strides {:?} reaches {side} of any buffer",
            self.offset, self.strides
        ))
    }
}
