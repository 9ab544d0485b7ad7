//! Some neighbouring columns of the packed form, while they are written.

use std::ops::Range;

use prefetch_index::prefetch_index;

use super::vectors::Vector;
use crate::internal::packing::Packing;

/// The most columns of a strip. Shorter parts of a row would each wait for memory, and longer ones leave the cache.
pub const WIDTH: usize = 64;

pub const CACHE_LINE: usize = 64;

/// Bytes that will soon be needed. A strip jumps from row to row or from column to column, which no CPU foresees.
pub struct ReadAhead<'b>(pub &'b [u8]);

impl ReadAhead<'_> {
    /// Starts to bring `count` bytes from `at` on into the cache. They may lie past the end.
    #[inline(always)]
    pub fn fetch(&self, at: usize, count: usize) {
        (0..count.div_ceil(CACHE_LINE))
            .for_each(|nth| prefetch_index(self.0, at + nth * CACHE_LINE));
    }
}

/// The part of each row of the planes that some neighbouring columns of one matrix have.
pub struct Strip<'b> {
    pub packing: Packing,
    /// Among those of all the matrices.
    pub columns: Range<usize>,
    pub lines: Vec<&'b mut [Vector]>,
    pub records: Vec<&'b mut [u8]>,
    /// Empty for sparse weights.
    pub factors: &'b mut [u8],
}

impl<'b> Strip<'b> {
    /// Cuts off the first columns, up to `most` of them.
    pub fn split_off(&mut self, most: usize) -> Option<Self> {
        fn front<'b, T>(row: &mut &'b mut [T], length: usize) -> &'b mut [T] {
            row.split_off_mut(..length).expect("the row has those columns")
        }
        let (all, first) = (self.columns.len(), self.columns.start);
        let count = Some(most.min(all)).filter(|&count| count > 0)?;
        let (record_bytes, factor_bytes) = (self.record_bytes(), self.factors.len() / all);
        self.columns.start += count;
        Some(Self {
            packing: self.packing,
            columns: first..first + count,
            lines: self.lines.iter_mut().map(|row| front(row, count)).collect(),
            records: self.records.iter_mut().map(|row| front(row, count * record_bytes)).collect(),
            factors: front(&mut self.factors, count * factor_bytes),
        })
    }

    /// All of one gapless matrix, which has these `columns`. The gaps after its rows become zeros.
    pub fn of_matrix(
        packing: Packing,
        k: usize,
        columns: Range<usize>,
        bytes: &'b mut [u8],
    ) -> Self {
        let ([lines, records, factors, _], mut rest) =
            (packing.planes(k as u32, columns.len() as u32), bytes);
        let [lines, records, mut factors] = [lines, records, factors].map(|plane| {
            let size = plane.dtype().size() as usize;
            let (pitch, used) = (plane.row_stride() as usize * size, plane.cols() * size);
            let rows = (0..plane.rows()).map(|_| {
                let (row, gap) =
                    rest.split_off_mut(..pitch).expect("the plane is inside").split_at_mut(used);
                gap.fill(0);
                row
            });
            rows.collect::<Vec<_>>()
        });
        let lines = lines.into_iter().map(|row| row.as_chunks_mut().0).collect();
        Self { packing, columns, lines, records, factors: factors.pop().unwrap_or_default() }
    }

    pub fn record_bytes(&self) -> usize {
        4 * self.packing.record_words() as usize
    }
}
