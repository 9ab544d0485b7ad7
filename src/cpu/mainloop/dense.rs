//! Stages a block of a dense matrix of any type and strides: in the type of the sums, row by row.

use std::ops::Range;

use anygemm_core::internal::packing::CHUNK;
use fearless_simd::prelude::*;

use super::vectors::{Float, LINES, Lines, Vector};
use super::{MOST_LANES, PANEL_VECTORS};
use crate::cpu::elements::Elements;

/// Where a block goes. It has room for whole panels, and for a multiple of [`MOST_LANES`] rows.
pub struct Stage<'a, T> {
    values: &'a mut [T],
    /// From a row to the next, and from a panel's columns to those of the next.
    row_pitch: usize,
    panel_pitch: usize,
}

pub const fn panel_width<T: Float, S: Simd>() -> usize {
    PANEL_VECTORS * Vector::<T, S>::LEN
}

impl<'a, T: Float> Stage<'a, T> {
    /// Whole rows that are `pitch` apart.
    #[inline]
    pub fn rows<S: Simd>(values: &'a mut [T], pitch: usize) -> Self {
        Self { values, row_pitch: pitch, panel_pitch: panel_width::<T, S>() }
    }

    /// Gapless panels that are `pitch` apart.
    #[inline]
    pub fn panels<S: Simd>(values: &'a mut [T], pitch: usize) -> Self {
        Self { values, row_pitch: panel_width::<T, S>(), panel_pitch: pitch }
    }

    #[cfg_attr(optimized, inline(always))]
    fn index<S: Simd>(&self, row: usize, col: usize) -> usize {
        let width = panel_width::<T, S>();
        row * self.row_pitch + col / width * self.panel_pitch + col % width
    }

    /// Puts vectors in the rows from `row` on.
    #[cfg_attr(optimized, inline(always))]
    fn store<S: Simd>(&mut self, row: usize, col: usize, vectors: &[Vector<T, S>]) {
        let (first, pitch, lanes) =
            (self.index::<S>(row, col), self.row_pitch, Vector::<T, S>::LEN);
        let to = &mut self.values[first..];
        for (at, vector) in vectors.iter().enumerate() {
            vector.store_slice(&mut to[at * pitch..at * pitch + lanes]);
        }
    }

    #[inline(never)]
    pub fn fill<S: Simd>(mut self, simd: S, block: Elements<'_>) {
        let layout = block.layout;
        if T::loads(layout.dtype()) && layout.col_stride() == 1 {
            simd.vectorize(
                #[inline(always)]
                move || self.copy(simd, block),
            );
        } else if T::loads(layout.dtype()) && layout.row_stride() == 1 {
            simd.vectorize(
                #[inline(always)]
                move || self.transpose(simd, block),
            );
        } else {
            self.singly::<S>(&block, 0..layout.rows(), 0..layout.cols());
        }
    }

    /// For a block whose rows are lines.
    #[cfg_attr(optimized, inline(always))]
    fn copy<S: Simd>(&mut self, simd: S, block: Elements<'_>) {
        let (lanes, layout) = (Vector::<T, S>::LEN, block.layout);
        let zero = Vector::<T, S>::splat(simd, T::default());
        let numbers = Vector::<T, S>::from_fn(simd, |lane| T::from(lane as u8));
        let length = readable(&block, lanes);
        for row in (0..layout.rows()).step_by(LINES) {
            let lines = lines(&block, row, length);
            for index in 0..length / lanes {
                let (col, mut vectors) =
                    (index * lanes, T::load_lines(simd, layout.dtype(), lines, index));
                if layout.cols() - col < lanes {
                    // Stray bytes could be subnormal, and slow to multiply.
                    let inside = numbers.simd_lt(T::from((layout.cols() - col) as u8));
                    unroll!(line < LINES => vectors[line] = inside.select(vectors[line], zero); 0 1 2 3);
                }
                self.store::<S>(row, col, &vectors);
            }
        }
        if length < layout.cols() {
            self.singly::<S>(&block, 0..layout.rows(), length..layout.cols());
        }
    }

    /// For a block whose columns are lines: it transposes squares of as many as a vector has lanes.
    #[cfg_attr(optimized, inline(always))]
    fn transpose<S: Simd>(&mut self, simd: S, block: Elements<'_>) {
        let (lanes, layout, columns) = (Vector::<T, S>::LEN, block.layout, block.transposed());
        let length = readable(&columns, lanes);
        let mut square = [Vector::<T, S>::splat(simd, T::default()); MOST_LANES];
        let mut sources = [[&block.bytes[..0]; LINES]; MOST_LANES / LINES];
        let sources = &mut sources[..lanes.div_ceil(LINES)];
        for col in (0..layout.cols()).step_by(lanes) {
            for (index, source) in sources.iter_mut().enumerate() {
                *source = lines(&columns, col + index * LINES, length);
            }
            for index in 0..length / lanes {
                for (vectors, &lines) in square.as_chunks_mut().0.iter_mut().zip(&*sources) {
                    *vectors = T::load_lines(simd, layout.dtype(), lines, index);
                }
                // Each round of interleaving moves one bit of a lane's number into its vector's.
                let mut vectors = square;
                unroll!(_round < Vector::<T, S>::LEN.ilog2() => {
                    let before = vectors;
                    unroll!(at < Vector::<T, S>::LEN / 2 => {
                        let (low, high) = before[at].interleave(before[at + lanes / 2]);
                        (vectors[2 * at], vectors[2 * at + 1]) = (low, high);
                    }; 0 1 2 3 4 5 6 7)
                }; 0 1 2 3);
                self.store::<S>(index * lanes, col, &vectors[..lanes]);
            }
        }
        if length < layout.rows() {
            self.singly::<S>(&block, length..layout.rows(), 0..layout.cols());
        }
    }

    #[inline(never)]
    fn singly<S: Simd>(&mut self, block: &Elements<'_>, rows: Range<usize>, cols: Range<usize>) {
        let Elements { bytes, layout } = *block;
        for row in rows {
            for col in cols.clone() {
                let value = layout.dtype().load(bytes, layout.index(row, col));
                self.values[self.index::<S>(row, col)] = T::from_f64(value);
            }
        }
    }
}

/// How much of each row of a block, whose rows are lines, can be read in whole vectors. The last
/// vector reads on past its row, unless the buffer ends there.
#[cfg_attr(optimized, inline(always))]
fn readable(block: &Elements<'_>, lanes: usize) -> usize {
    let (layout, padded) = (&block.layout, block.layout.cols().next_multiple_of(lanes));
    let end = block.byte(0, padded).max(block.byte(layout.rows() - 1, padded));
    if end <= block.bytes.len() { padded } else { padded - lanes }
}

/// The first `length` elements of some rows that are lines. Those past the last row repeat it.
#[cfg_attr(optimized, inline(always))]
pub fn lines<'a>(block: &Elements<'a>, first: usize, length: usize) -> Lines<'a> {
    let (last, bytes) = (block.layout.rows() - 1, length * block.layout.dtype().size() as usize);
    let mut lines = [block.bytes; LINES];
    unroll!(at < LINES => lines[at] = &block.bytes[block.byte(last.min(first + at), 0)..][..bytes]; 0 1 2 3);
    lines
}

/// Stages the columns of `a` that a chunk's `order` names, in rows that are `pitch` apart. The order
/// is device data, so a column that A hasn't is taken as its last.
pub fn gather<T: Float>(a: Elements<'_>, order: Elements<'_>, to: &mut [T], pitch: usize) {
    let Elements { bytes, layout } = a;
    let mut cols = [0; CHUNK as usize];
    let cols = &mut cols[..order.layout.cols()];
    for (k, col) in cols.iter_mut().enumerate() {
        *col = (order.at(0, k) as usize).min(layout.cols() - 1);
    }
    for (row, to) in to.chunks_mut(pitch).take(layout.rows()).enumerate() {
        for (to, &col) in to.iter_mut().zip(&*cols) {
            *to = T::from_f64(layout.dtype().load(bytes, layout.index(row, col)));
        }
    }
}
