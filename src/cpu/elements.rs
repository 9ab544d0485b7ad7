//! A matrix with the bytes that it lies in.

use std::ops::Range;

use crate::Layout;

/// One valid matrix in the host's memory.
#[derive(Clone, Copy)]
pub(super) struct Elements<'a> {
    pub bytes: &'a [u8],
    pub layout: Layout,
}

impl Elements<'_> {
    /// An axis of size 1 broadcasts.
    #[inline]
    pub fn at(&self, row: usize, col: usize) -> f64 {
        let (row, col) = (row.min(self.layout.rows() - 1), col.min(self.layout.cols() - 1));
        self.layout.dtype().load(self.bytes, self.layout.index(row, col))
    }

    /// Where an element starts in the bytes.
    #[inline(always)]
    pub fn byte(&self, row: usize, col: usize) -> usize {
        self.layout.index(row, col) as usize * self.layout.dtype().size() as usize
    }

    #[inline]
    pub fn block(self, rows: &Range<usize>, cols: &Range<usize>) -> Self {
        Self { layout: block(self.layout, rows, cols), ..self }
    }

    #[inline]
    pub fn transposed(self) -> Self {
        Self { layout: self.layout.transposed(), ..self }
    }
}

/// [`Layout::block`] without its checks, for a block that is known to lie in a dense matrix.
#[inline]
pub(super) fn block(layout: Layout, rows: &Range<usize>, cols: &Range<usize>) -> Layout {
    layout
        .reshaped([rows.len(), cols.len()], [layout.row_stride(), layout.col_stride()])
        .with_offset(layout.index(rows.start, cols.start))
}

/// The ranges of `size` that `whole` is cut into. The last may be shorter.
#[inline]
pub(super) fn cut(whole: &Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> + use<> {
    let end = whole.end;
    let from = move |start: usize| (start < end).then(|| start..end.min(start + size));
    std::iter::successors(from(whole.start), move |last| from(last.end))
}
