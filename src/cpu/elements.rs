//! A matrix with the bytes that it lies in.

use std::ops::Range;

use anygemm_core::internal::launch::Slot;

use crate::Layout;
use crate::product::HostProduct;

/// One valid matrix in the host's memory.
#[derive(Clone, Copy)]
pub(super) struct Elements<'a> {
    pub bytes: &'a [u8],
    pub layout: Layout,
}

impl<'a> Elements<'a> {
    /// An input of a call, if it has that. One that has no bytes of its own lies in `d`.
    pub fn of(call: &HostProduct<'a>, slot: Slot, d: &'a [u8]) -> Option<Self> {
        let bytes = call.inputs.get(slot).copied().unwrap_or(d);
        call.problem.layouts().get(slot).map(|&layout| Self { bytes, layout })
    }

    /// The element, if it is one of the first `count` indices.
    pub fn index_at(&self, row: usize, col: usize, count: usize) -> Option<usize> {
        let index = self.at(row, col);
        (0.0..count as f64).contains(&index).then_some(index as usize)
    }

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

/// Copies gapless rows to the block `sink` of `d`.
pub(super) fn place(results: &[u8], d: &mut [u8], sink: Layout) {
    match sink.dtype().size() {
        1 => place_sized::<1>(results, d, sink),
        2 => place_sized::<2>(results, d, sink),
        4 => place_sized::<4>(results, d, sink),
        _ => place_sized::<8>(results, d, sink),
    }
}

fn place_sized<const SIZE: usize>(results: &[u8], d: &mut [u8], sink: Layout) {
    let (results, d) = (results.as_chunks::<SIZE>().0, d.as_chunks_mut().0);
    for row in 0..sink.rows() {
        let results = &results[row * sink.cols()..][..sink.cols()];
        if sink.col_stride() == 1 {
            d[sink.index(row, 0) as usize..][..results.len()].copy_from_slice(results);
        } else {
            results.iter().enumerate().for_each(|(col, &it)| d[sink.index(row, col) as usize] = it);
        }
    }
}
