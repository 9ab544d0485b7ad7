//! The mainloops for a few rows of A. They read the lines of a dense B where those lie, four at a
//! time, and take little longer than memory takes to deliver B.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::dense::{Stage, lines};
use super::vectors::{Float, LINES, Vector};
use super::{MOST_LANES, MOST_PANEL_WIDTH, Mainloop, Stages, has_many_registers};
use crate::Result;
use crate::cpu::elements::Elements;

/// Shorter lines don't pay for the work at their ends.
const LEAST_LINE: usize = 128;

/// Whether this is faster than staging B. The limits on rows are where the two were measured to cross.
pub fn suits<T: Float, S: Simd>(mainloop: &Mainloop<'_>) -> bool {
    let (b, rows) = (&mainloop.b.layout, mainloop.rows.len());
    let is_few = match (b.row_stride(), b.col_stride()) {
        (1, _) => {
            mainloop.k.len() >= LEAST_LINE && rows <= if has_many_registers::<S>() { 16 } else { 8 }
        }
        (_, 1) => b.cols() >= LEAST_LINE && rows <= 2,
        _ => false,
    };
    is_few && mainloop.decoder.is_none() && T::loads(b.dtype())
}

#[cfg_attr(optimized, inline(always))]
pub fn add<T: Float, S: Simd>(
    simd: S,
    mainloop: &Mainloop<'_>,
    sums: &mut [T],
    stages: &mut Stages,
) -> Result<()> {
    let Mainloop { a, b, ref rows, ref cols, ref k, pitch, .. } = *mainloop;
    let a_pitch = k.len().next_multiple_of(MOST_PANEL_WIDTH) + MOST_LANES;
    let room = if a.layout.col_stride() == 1 { LINES } else { MOST_LANES };
    let staged = stages.a.take(rows.len().next_multiple_of(room) * a_pitch)?;
    Stage::rows::<S>(staged, a_pitch).fill(simd, a.block(rows, k));
    let mut few = FewRows { simd, count: rows.len(), a: staged, a_pitch, sums, pitch };
    match b.block(k, cols) {
        b if b.layout.row_stride() == 1 => few.times_columns(&b.transposed()),
        b => few.times_rows(&b),
    }
    Ok(())
}

/// Some rows of A, staged, and their sums.
struct FewRows<'a, T, S> {
    simd: S,
    count: usize,
    a: &'a [T],
    a_pitch: usize,
    sums: &'a mut [T],
    pitch: usize,
}

impl<T: Float, S: Simd> FewRows<'_, T, S> {
    /// For a B whose rows are lines. The lanes are columns, and the sums stay in memory.
    #[cfg_attr(optimized, inline(always))]
    fn times_rows(&mut self, b: &Elements<'_>) {
        let Self { simd, count, a, a_pitch, ref mut sums, pitch } = *self;
        let (lanes, depth, width) = (Vector::<T, S>::LEN, b.layout.rows(), b.layout.cols());
        let (whole_depth, whole_width) = (depth - depth % LINES, width - width % lanes);
        for k in (0..whole_depth).step_by(LINES) {
            let lines = lines(b, k, whole_width);
            for row in 0..count {
                let a = &a[row * a_pitch + k..][..LINES];
                let mut factors = [Vector::<T, S>::splat(simd, T::default()); LINES];
                unroll!(at < LINES => factors[at] = Vector::<T, S>::splat(simd, a[at]); 0 1 2 3);
                let sums = sums[row * pitch..][..whole_width].chunks_exact_mut(lanes);
                for (index, sums) in sums.enumerate() {
                    let b = T::load_lines(simd, b.layout.dtype(), lines, index);
                    let mut sum = Vector::<T, S>::from_slice(simd, sums);
                    unroll!(line < LINES => sum = factors[line].mul_add(b[line], sum); 0 1 2 3);
                    sum.store_slice(sums);
                }
            }
        }
        self.singly(b, whole_depth..depth, 0..whole_width);
        self.singly(b, 0..depth, whole_width..width);
    }

    /// For a B whose `columns` are lines. The lanes are k.
    #[cfg_attr(optimized, inline(always))]
    fn times_columns(&mut self, columns: &Elements<'_>) {
        let (width, depth) = (columns.layout.rows(), columns.layout.cols());
        for col in (0..width).step_by(LINES) {
            let mut row = 0;
            while row < self.count {
                row += match self.count - row {
                    4.. if const { has_many_registers::<S>() } => self.dots::<4>(row, columns, col),
                    2.. => self.dots::<2>(row, columns, col),
                    _ => self.dots::<1>(row, columns, col),
                };
            }
        }
        self.singly(&columns.transposed(), depth - depth % Vector::<T, S>::LEN..depth, 0..width);
    }

    /// Adds the whole vectors of `ROWS` rows times [`LINES`] columns, and gives `ROWS`.
    #[cfg_attr(optimized, inline(always))]
    fn dots<const ROWS: usize>(
        &mut self,
        first: usize,
        columns: &Elements<'_>,
        col: usize,
    ) -> usize {
        let (simd, lanes) = (self.simd, Vector::<T, S>::LEN);
        let depth = columns.layout.cols() / lanes * lanes;
        let (lines, mut a) = (lines(columns, col, depth), [&self.a[..depth]; ROWS]);
        unroll!(row < ROWS => a[row] = &self.a[(first + row) * self.a_pitch..][..depth]; 0 1 2 3);
        let mut dots = [[Vector::<T, S>::splat(simd, T::default()); LINES]; ROWS];
        for index in 0..depth / lanes {
            let b = T::load_lines(simd, columns.layout.dtype(), lines, index);
            unroll!(row < ROWS => {
                let a = Vector::<T, S>::from_slice(simd, &a[row][index * lanes..][..lanes]);
                unroll!(line < LINES => dots[row][line] = a.mul_add(b[line], dots[row][line]); 0 1 2 3)
            }; 0 1 2 3);
        }
        unroll!(row < ROWS => {
            let sums = &mut self.sums[(first + row) * self.pitch + col..][..LINES];
            unroll!(line < LINES => sums[line] += dots[row][line].reduce_sum(); 0 1 2 3)
        }; 0 1 2 3);
        ROWS
    }

    /// For what is left over of B.
    #[inline(never)]
    fn singly(&mut self, b: &Elements<'_>, k: Range<usize>, cols: Range<usize>) {
        for k in k {
            for col in cols.clone() {
                let b = T::from_f64(b.at(k, col));
                for row in 0..self.count {
                    self.sums[row * self.pitch + col] += self.a[row * self.a_pitch + k] * b;
                }
            }
        }
    }
}
