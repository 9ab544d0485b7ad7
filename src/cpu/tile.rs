//! One tile of D, from its sums to its place in the buffer. A thread needs memory for no more than that.

use std::num::Wrapping;
use std::ops::Range;

use anygemm_core::internal::launch::Slot;
use anygemm_core::internal::types::SCALE_BLOCK;

use super::elements::{block, cut};
use super::epilogue::{Epilogue, Number, RUN, TERMS};
use super::job::Product;
use super::mainloop::{Float, MOST_PANEL_WIDTH, Mainloop, Stages};
use super::scratch::Scratch;

use crate::{DType, Layout, Result};

/// The most k of one mainloop, which holds D's buffer if A or B lies there.
const FLOAT_DEPTH: usize = 4096;
/// So many products of i8 sum to at most 2²⁴, so f32 holds them exactly.
const INTEGER_DEPTH: usize = 1024;

#[derive(Default)]
pub(super) struct Scratches {
    stages: Stages,
    sums: Scratch,
    /// Where sums are promoted to, if they are scaled by blocks or are integers.
    totals: Scratch,
    results: Scratch,
}

pub(super) struct Tile<'p, 'a> {
    pub product: &'p Product<'p, 'a>,
    pub rows: Range<usize>,
    pub cols: Range<usize>,
}

impl Tile<'_, '_> {
    pub fn compute(&self, scratches: &mut Scratches) -> Result<()> {
        let Scratches { stages, sums, totals, results } = scratches;
        let (job, count) = (self.product.job, self.rows.len() * self.pitch());
        match job.types.accumulator {
            DType::F64 => self.finish(self.floats::<f64>(sums.zeros(count)?, stages)?, results),
            DType::I32 => {
                let (sums, totals) = (sums.zeros(count)?, totals.zeros(count)?);
                self.integers(sums, totals, stages)?;
                if job.types.epilogue() == DType::I32 {
                    return self.finish(totals, results);
                }
                sums.iter_mut().zip(totals).for_each(|(sum, total)| *sum = total.0 as f32);
                self.finish(sums, results)
            }
            _ if job.types.scale_blocks.is_some() => {
                let (sums, totals) = (sums.zeros(count)?, totals.zeros(count)?);
                self.scaled_blocks(sums, totals, stages)?;
                self.finish(totals, results)
            }
            _ => {
                let sums = self.floats::<f32>(sums.zeros(count)?, stages)?;
                self.apply_outer_scales(sums);
                self.finish(sums, results)
            }
        }
    }

    /// From one row of sums to the next. It is an odd count of panels, so that the rows of a panel
    /// don't compete for one set of the cache.
    fn pitch(&self) -> usize {
        (self.cols.len().div_ceil(MOST_PANEL_WIDTH) | 1) * MOST_PANEL_WIDTH
    }

    /// Adds the products of some `k` to the sums.
    fn add<T: Float>(&self, k: Range<usize>, sums: &mut [T], stages: &mut Stages) -> Result<()> {
        self.product.reading([Slot::A, Slot::B], |&operands| {
            let [a, b] = operands.map(|it| it.expect("A and B are read unless k is zero"));
            let (rows, cols, pitch) = (self.rows.clone(), self.cols.clone(), self.pitch());
            let decoder = self.product.job.decoder.as_ref();
            Mainloop { a, b, decoder, rows, cols, k, pitch }.add_to(sums, stages)
        })
    }

    fn floats<'s, T: Float>(&self, sums: &'s mut [T], stages: &mut Stages) -> Result<&'s mut [T]> {
        cut(&(0..self.product.job.k), FLOAT_DEPTH).try_for_each(|k| self.add(k, sums, stages))?;
        Ok(sums)
    }

    /// The totals wrap, as they do on a GPU.
    fn integers(
        &self,
        sums: &mut [f32],
        totals: &mut [Wrapping<i32>],
        stages: &mut Stages,
    ) -> Result<()> {
        for k in cut(&(0..self.product.job.k), INTEGER_DEPTH) {
            self.add(k, sums, stages)?;
            for (total, sum) in totals.iter_mut().zip(&mut *sums) {
                *total += std::mem::take(sum) as i32;
            }
        }
        Ok(())
    }

    fn scaled_blocks(
        &self,
        sums: &mut [f32],
        totals: &mut [f32],
        stages: &mut Stages,
    ) -> Result<()> {
        let (block, pitch) = (SCALE_BLOCK as usize, self.pitch());
        for (step, k) in cut(&(0..self.product.job.k), block).enumerate() {
            self.add(k, sums, stages)?;
            self.product.reading([Slot::ScaleA, Slot::ScaleB], |scales| {
                let [of_a, of_b] = scales.map(|it| it.expect("A and B both have block scales"));
                // A tile starts at a multiple of the panel's width, so a panel has one scale.
                for cols in cut(&self.cols, MOST_PANEL_WIDTH) {
                    let of_b = of_b.at(step, cols.start / block);
                    for row in self.rows.clone() {
                        let scale = (of_a.at(row, step) * of_b) as f32;
                        let first = (row - self.rows.start) * pitch + cols.start - self.cols.start;
                        let totals = &mut totals[first..][..MOST_PANEL_WIDTH];
                        for (total, sum) in totals.iter_mut().zip(&mut sums[first..]) {
                            *total += scale * std::mem::take(sum);
                        }
                    }
                }
            });
        }
        Ok(())
    }

    fn apply_outer_scales(&self, sums: &mut [f32]) {
        let Some(decoder) = &self.product.job.decoder else { return };
        self.product.reading([Slot::B], |[weights]| {
            let Some(scales) = weights.and_then(|it| decoder.outer_scales(it)) else { return };
            for sums in sums.chunks_mut(self.pitch()) {
                for (sum, col) in sums.iter_mut().zip(self.cols.clone()) {
                    *sum *= scales.at(0, col) as f32;
                }
            }
        });
    }

    /// Runs the epilogue, and holds D's buffer only to copy the results there.
    fn finish<N: Number>(&self, sums: &[N], results: &mut Scratch) -> Result<()> {
        let Self { product, rows, cols } = self;
        let (types, scalars) = (&product.job.types, product.job.scalars);

        let row_bytes = cols.len() * types.d.size() as usize;
        let results = results.take(rows.len() * row_bytes + RUN * size_of::<f64>())?;
        product.reading(TERMS, |terms| {
            let (epilogue, pitch) = (Epilogue::new(types, scalars, terms), self.pitch());
            for (at, row) in rows.clone().enumerate() {
                epilogue.finish(row, cols, &sums[at * pitch..], &mut results[at * row_bytes..]);
            }
        });
        let sink = block(product.layout(Slot::D).expect("D is written"), rows, cols);
        let mut d = product.job.write_d();
        match sink.dtype().size() {
            1 => place::<1>(results, &mut d, sink),
            2 => place::<2>(results, &mut d, sink),
            4 => place::<4>(results, &mut d, sink),
            _ => place::<8>(results, &mut d, sink),
        }
        Ok(())
    }
}

/// Copies gapless rows of elements of `SIZE` bytes to the block `sink` of `d`.
fn place<const SIZE: usize>(results: &[u8], d: &mut [u8], sink: Layout) {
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
