//! Where the elements of a matrix lie in a buffer.

use std::ops::Range;

use crate::internal::batch::BatchSteps;
use crate::internal::packing::{MOST_COLUMNS, Packing, SUPER_GROUP, VECTOR_BYTES};
use crate::{DType, Error, Result, WeightFormat};

/// A matrix without its data: element (i, j) is element `offset + i·row_stride + j·col_stride` of
/// some buffer.
///
/// Strides count elements. A negative one walks backwards and zero broadcasts. The stride of an axis
/// of size 1 is ignored.
///
/// It may also be a [batch](Self::with_batches) of such matrices, or packed [weights](Self::weights).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Layout {
    dtype: DType,
    shape: [usize; 2],
    strides: [i64; 2],
    offset: u64,
    /// Outer, then inner. Counts past the limit are kept as `u32::MAX`.
    batches: [u32; 2],
    batch_strides: [i64; 2],
    repeat: u32,
    format: Option<WeightFormat>,
}

/// A count in 32 bits, where one that doesn't fit stays too large.
const fn saturate(count: usize) -> u32 {
    if count > Layout::MAX_EXTENT { u32::MAX } else { count as u32 }
}

impl Layout {
    /// The most rows or columns that a matrix may have, and the most matrices in a batch.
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
        Self {
            dtype,
            shape: [rows, cols],
            strides: [row_stride, col_stride],
            offset: 0,
            batches: [1, 1],
            batch_strides: [0, 0],
            repeat: 1,
            format: None,
        }
    }

    /// Quantised or sparse weights of `k` rows and `n` columns, which can be the B of a product.
    ///
    /// Their elements are bytes, of type i8. The offset and the batch strides are multiples of 16,
    /// and the other strides mean nothing. They can't be transposed or cut into blocks.
    pub const fn weights(format: WeightFormat, k: usize, n: usize) -> Self {
        Self { format: Some(format), ..Self::strided(DType::I8, k, n, 0, 1) }
    }

    /// A batch of `count` such matrices, `stride` elements apart, along the inner axis.
    #[must_use]
    pub const fn batched(self, count: usize, stride: i64) -> Self {
        self.with_batches([1, count], [0, stride])
    }

    /// A batch of such matrices along an outer and an inner axis, such as sequences and heads. An
    /// axis of size 1 broadcasts: it serves every product along that axis of D.
    #[must_use]
    pub const fn with_batches(self, counts: [usize; 2], strides: [i64; 2]) -> Self {
        Self { batches: [saturate(counts[0]), saturate(counts[1])], batch_strides: strides, ..self }
    }

    /// Lets each matrix serve `times` products in a row along the inner axis, as when several heads
    /// share their keys.
    #[must_use]
    pub const fn repeated(self, times: usize) -> Self {
        Self { repeat: saturate(times), ..self }
    }

    /// The one matrix that the product at this place along the outer and the inner axis takes.
    pub fn batch(self, outer: usize, inner: usize) -> Result<Self> {
        self.span()?;
        let served = self.served();
        let place = [outer, inner].map(saturate);
        if (0..2).any(|axis| self.batches[axis] != 1 && u64::from(place[axis]) >= served[axis]) {
            return Err(Error::Shape(format!(
                "[{outer}, {inner}] isn't in a batch of {served:?} matrices"
            )));
        }
        let step = if self.is_empty() { 0 } else { BatchSteps::of(&self).offset(place, i64::from) };
        Ok(self.batched(1, 0).repeated(1).with_offset(self.offset.wrapping_add_signed(step)))
    }

    /// The products that the matrices serve along each axis, without broadcasting.
    pub(crate) fn served(&self) -> [u64; 2] {
        [self.batches[0].into(), u64::from(self.batches[1]) * u64::from(self.repeat)]
    }

    /// The same batches from the same offset, with another shape and strides.
    #[doc(hidden)]
    #[must_use]
    pub const fn reshaped(self, shape: [usize; 2], strides: [i64; 2]) -> Self {
        Self { shape, strides, ..self }
    }

    /// Whether two elements of a matrix that has a span lie at one address.
    #[doc(hidden)]
    pub fn overlaps_itself(&self) -> bool {
        crate::overlap::overlaps_itself(self)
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

    /// The block of these rows and columns, in each matrix of the batch.
    pub fn block(self, rows: Range<usize>, cols: Range<usize>) -> Result<Self> {
        self.span()?;
        if self.format.is_some() {
            return Err(Error::Unsupported("packed weights can't be cut into blocks".into()));
        }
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

    /// The matrices along the outer and the inner axis of the batch.
    pub const fn batches(&self) -> [usize; 2] {
        [self.batches[0] as usize, self.batches[1] as usize]
    }

    /// Elements from one matrix to the next, along the outer and the inner axis.
    pub const fn batch_strides(&self) -> [i64; 2] {
        self.batch_strides
    }

    /// The products in a row that each matrix serves along the inner axis.
    pub const fn repeat(&self) -> usize {
        self.repeat as usize
    }

    /// The format, if these are quantised or sparse weights.
    pub const fn format(&self) -> Option<WeightFormat> {
        self.format
    }

    /// What kernels tell apart of its elements.
    pub(crate) fn kind(&self) -> (DType, Option<Packing>) {
        (self.dtype, self.format.map(Packing::of))
    }

    /// The name of its format, or else of its type.
    pub(crate) fn contents(&self) -> String {
        self.format.map_or(self.dtype.to_string(), |it| it.to_string())
    }

    pub(crate) const fn holds_indices(&self) -> bool {
        matches!(self.dtype, DType::I32 | DType::I64)
    }

    /// Whether there are no elements.
    pub const fn is_empty(&self) -> bool {
        self.rows() == 0 || self.cols() == 0 || self.batches[0] == 0 || self.batches[1] == 0
    }

    /// Where element (`row`, `col`) of the first matrix lies in the buffer, in elements. It means
    /// something only for an element of a matrix that has a [`span`](Self::span).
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
        // Told that it is one dense matrix, the compiler drops most of the work.
        if self.is_lone() {
            Self { batches: [1, 1], repeat: 1, format: None, ..*self }.reach()
        } else {
            self.reach()
        }
    }

    /// Whether it is neither a batch nor packed.
    #[inline]
    pub(crate) fn is_lone(&self) -> bool {
        (self.batches, self.repeat, self.format) == ([1, 1], 1, None)
    }

    #[inline(always)]
    fn reach(&self) -> Option<Range<u64>> {
        if self.broken_limit().is_some() {
            return None;
        }
        if self.is_empty() {
            return Some(0..0);
        }
        let (mut first, mut last) = (self.offset, i64::try_from(self.offset).ok()?);
        for (steps, stride) in self.axes() {
            let reach = steps.checked_mul(stride)?;
            (first, last) =
                (first.checked_add_signed(reach.min(0))?, last.checked_add(reach.max(0))?);
        }
        let size = i64::from(self.dtype.size());
        Some(first.checked_mul(size as u64)?..last.checked_add(1)?.checked_mul(size)? as u64)
    }

    /// The steps along each axis, and its stride, for a matrix within the limits that has elements.
    /// Packed weights are one run of bytes.
    #[inline(always)]
    pub(crate) fn axes(&self) -> [(i64, i64); 4] {
        let own = |axis: usize| (self.shape[axis] as i64 - 1, self.strides[axis]);
        let batch = |axis: usize| (i64::from(self.batches[axis]) - 1, self.batch_strides[axis]);
        let [down, across] = match self.format.map(Packing::of) {
            None => [own(0), own(1)],
            Some(it) => [(0, 0), (it.bytes(self.rows() as u32, self.cols() as u32) as i64 - 1, 1)],
        };
        [down, across, batch(0), batch(1)]
    }

    /// What is wrong with the layout, wherever it may lie.
    #[inline(always)]
    fn broken_limit(&self) -> Option<&'static str> {
        let ([outer, inner], most) = (self.served(), Self::MAX_EXTENT as u64);
        if self.rows().max(self.cols()) > Self::MAX_EXTENT {
            return Some("has more than 2147483647 rows or columns");
        }
        if outer.max(inner).max(self.repeat.into()) > most || outer * inner > most {
            return Some("is in a batch of more than 2147483647");
        }
        if self.repeat == 0 {
            return Some("is repeated 0 times");
        }
        let packing = Packing::of(self.format?);
        let [outer, inner] = BatchSteps::of(self).strides;
        if self.strides != [0, 1] {
            Some("is packed, so it can't be transposed: make weights of the transpose")
        } else if self.cols() > MOST_COLUMNS {
            Some("is packed, and has more than 134217728 columns")
        } else if packing.has_two_levels() && !self.rows().is_multiple_of(SUPER_GROUP as usize) {
            Some("has scales of two levels, but its k isn't a multiple of 256")
        } else if packing.sorted && self.batches != [1, 1] {
            Some("is sorted along k, so it can't be a batch")
        } else if !(self.offset | outer as u64 | inner as u64).is_multiple_of(VECTOR_BYTES.into()) {
            Some("is packed, but its offset or a batch stride isn't a multiple of 16 bytes")
        } else {
            None
        }
    }

    #[cold]
    fn why_no_span(&self) -> Error {
        let [rows, cols] = self.shape;
        if let Some(reason) = self.broken_limit() {
            return Error::Shape(format!("a matrix of {rows}×{cols} {reason}"));
        }
        let back = self.axes().map(|(steps, stride)| i128::from(steps) * i128::from(stride.min(0)));
        let before = i128::from(self.offset) + back.iter().sum::<i128>() < 0;
        let side = if before { "before the start" } else { "past the end" };
        let batch = match self.batches {
            [1, 1] => String::new(),
            counts => format!(", in a batch of {counts:?} with strides {:?},", self.batch_strides),
        };
        Error::OutOfBounds(format!(
            "a {rows}×{cols} matrix at offset {} with strides {:?}{batch} reaches {side} of any buffer",
            self.offset, self.strides
        ))
    }
}
