//! One tile of D, from its sums to its place in the buffer. A thread needs memory for no more than that.

use std::num::Wrapping;
use std::ops::Range;

use anygemm_core::internal::launch::Slot;
use anygemm_core::internal::types::{SCALE_BLOCK, Types};

use super::elements::{block, cut, place};
use super::epilogue::{Epilogue, Number, RUN, TERMS};
use super::job::Product;
use super::mainloop::{Float, MOST_PANEL_WIDTH, Mainloop, Stages};
use super::scratch::Scratch;

use crate::{DType, Result};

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
    outputs: Outputs,
}

#[derive(Default)]
struct Outputs {
    /// UP's product, in the epilogue's type and with the pitch of the sums.
    ups: Scratch,
    results: Scratch,
}

pub(super) struct Tile<'p, 'a> {
    pub product: &'p Product<'p, 'a>,
    pub rows: Range<usize>,
    pub cols: Range<usize>,
    /// The types of UP's product, while the tile computes that and not B's.
    pub of_up: Option<&'p Types>,
}

impl Tile<'_, '_> {
    pub fn compute(&self, scratches: &mut Scratches) -> Result<()> {
        if let of_up @ Some(_) = self.product.job.of_up.as_ref() {
            let (rows, cols) = (self.rows.clone(), self.cols.clone());
            Tile { of_up, rows, cols, ..*self }.compute_side(scratches)?;
        }
        self.compute_side(scratches)
    }

    /// Where this side of a gate finds its operands.
    fn slots<const N: usize>(&self, of_b: [Slot; N]) -> [Slot; N] {
        self.of_up.map_or(of_b, |_| of_b.map(|slot| self.product.job.twin(slot)))
    }

    fn compute_side(&self, scratches: &mut Scratches) -> Result<()> {
        let Scratches { stages, sums, totals, outputs } = scratches;
        let (job, count) = (self.product.job, self.rows.len() * self.pitch());
        match job.types.accumulator {
            DType::F64 => self.finish(self.floats::<f64>(sums.zeros(count)?, stages)?, outputs),
            DType::I32 => {
                let (sums, totals) = (sums.zeros(count)?, totals.zeros(count)?);
                self.integers(sums, totals, stages)?;
                if job.types.epilogue() == DType::I32 {
                    return self.finish(totals, outputs);
                }
                sums.iter_mut().zip(totals).for_each(|(sum, total)| *sum = total.0 as f32);
                self.finish(sums, outputs)
            }
            _ if job.types.scale_blocks.is_some() => {
                let (sums, totals) = (sums.zeros(count)?, totals.zeros(count)?);
                self.scaled_blocks(sums, totals, stages)?;
                self.finish(totals, outputs)
            }
            _ => {
                let sums = self.floats::<f32>(sums.zeros(count)?, stages)?;
                self.apply_outer_scales(sums);
                self.finish(sums, outputs)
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
        self.product.reading(self.slots([Slot::A, Slot::B]), |&operands| {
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
            self.product.reading(self.slots([Slot::ScaleA, Slot::ScaleB]), |scales| {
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
        self.product.reading(self.slots([Slot::B]), |[weights]| {
            let Some(scales) = weights.and_then(|it| decoder.outer_scales(it)) else { return };
            for sums in sums.chunks_mut(self.pitch()) {
                for (sum, col) in sums.iter_mut().zip(self.cols.clone()) {
                    *sum *= scales.at(0, col) as f32;
                }
            }
        });
    }

    /// Runs the epilogue, and holds D's buffer only to copy the results there.
    fn finish<N: Number>(&self, sums: &[N], outputs: &mut Outputs) -> Result<()> {
        let (Self { product, rows, cols, .. }, Outputs { ups, results }) = (self, outputs);
        let (types, scalars, pitch) = (&product.job.types, product.job.scalars, self.pitch());
        let ups = types.gating.map(|_| ups.take::<N>(sums.len())).transpose()?;
        if let Some(types) = self.of_up {
            let ups = ups.expect("the product is gated").chunks_mut(pitch);
            product.reading(self.slots(TERMS), |terms| {
                let epilogue = Epilogue::new(types, scalars, terms);
                for ((row, sums), ups) in rows.clone().zip(sums.chunks(pitch)).zip(ups) {
                    epilogue.keep(row, cols, sums, ups);
                }
            });
            return Ok(());
        }

        let row_bytes = cols.len() * types.d.size() as usize;
        let results = results.take(rows.len() * row_bytes + RUN * size_of::<f64>())?;
        product.reading(TERMS, |terms| {
            let epilogue = Epilogue::new(types, scalars, terms);
            for (at, row) in rows.clone().enumerate() {
                let (ups, to) = (ups.as_ref().map(|it| &it[at * pitch..]), at * row_bytes);
                epilogue.finish(row, cols, &sums[at * pitch..], ups, &mut results[to..]);
            }
        });
        let sink = block(product.layout(Slot::D).expect("D is written"), rows, cols);
        place(results, &mut product.job.write_d(), sink);
        Ok(())
    }
}
