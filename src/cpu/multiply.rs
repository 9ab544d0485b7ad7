//! Every product on the CPU, through `matrixmultiply`.
//!
//! Threads take tiles of D. For each slice of k, a thread widens or dequantises its panels of A and B
//! to f32 or f64, multiplies them, and adds the result to sums in f64. So the bits don't depend on
//! the threads. A finished tile goes straight to its place in D, so a thread needs memory for one
//! tile, whatever the product's size.

use std::num::Wrapping;
use std::ops::Range;
use std::sync::{PoisonError, RwLock};

use anygemm_core::internal::launch::Slot;
use anygemm_core::internal::operands::{Role, Slots};
use anygemm_core::internal::types::{SCALE_BLOCK, Types};
use rayon::prelude::*;

use super::panel::{Elements, Panel, Real};
use crate::host::{copy_elements, zeroed};
use crate::product::HostProduct;
use crate::{DType, Layout, Result};

const TILE_M: usize = 256;
const TILE_N: usize = 256;
/// A slice's sums of i8 products stay below 2^24, so f32 holds them exactly.
const TILE_K: usize = 512;

/// A valid product, and the buffer that holds its D.
pub(super) struct Job<'a> {
    /// An input that has no bytes here lies in D's buffer.
    product: HostProduct<'a>,
    /// No tile reads what another writes. The lock only lets inputs share the buffer.
    d: RwLock<&'a mut [u8]>,
    /// The rows at which the groups start, and then the one at which the last ends.
    group_ends: Option<Vec<usize>>,
}

impl<'a> Job<'a> {
    pub fn new(product: HostProduct<'a>, d: &'a mut [u8]) -> Result<Self> {
        let offsets = product.problem.offsets().map(|layout| Elements {
            bytes: product.inputs.get(Slot::Offsets).copied().unwrap_or(d),
            layout,
        });
        let group_ends = offsets.map(|it| group_ends(it, product.problem.m())).transpose()?;
        Ok(Self { product, d: RwLock::new(d), group_ends })
    }

    pub fn has_several_tiles(&self) -> bool {
        let problem = &self.product.problem;
        self.parts() > 1 || problem.m() > TILE_M || problem.n() > TILE_N
    }

    /// Computes it on this thread alone.
    pub fn in_turn(&self) -> Result<()> {
        (0..self.parts()).try_for_each(|index| {
            let part = Part::new(self, index)?;
            (0..part.tiles()).try_for_each(|tile| part.compute(tile))
        })
    }

    /// Computes it on the current pool of rayon.
    pub fn in_parallel(&self) -> Result<()> {
        (0..self.parts()).into_par_iter().try_for_each(|index| {
            let part = Part::new(self, index)?;
            (0..part.tiles()).into_par_iter().try_for_each(|tile| part.compute(tile))
        })
    }

    fn parts(&self) -> usize {
        let problem = &self.product.problem;
        if problem.d().is_empty() { 0 } else { problem.batches().into_iter().product() }
    }
}

/// The offsets of a grouped product, each from the one before it up to m.
fn group_ends(offsets: Elements<'_>, m: usize) -> Result<Vec<usize>> {
    let (mut ends, mut row) = (zeroed((offsets.layout.rows() * offsets.layout.cols()) as u64)?, 0);
    for (index, end) in ends.iter_mut().enumerate() {
        row = (offsets.at(index, index) as usize).clamp(row, m);
        *end = row;
    }
    Ok(ends)
}

/// The part at `index`, of those of `size` that `whole` is cut into.
fn part(whole: &Range<usize>, size: usize, index: usize) -> Range<usize> {
    let start = whole.start + index * size;
    start..whole.end.min(start + size)
}

/// One product of a batch, or one group.
struct Part<'j, 'a> {
    job: &'j Job<'a>,
    /// Those of D, and of the inputs that are read.
    layouts: Slots<Layout>,
    types: Types,
    rows: Range<usize>,
    n: usize,
    /// Zero if A and B aren't read. Then alpha is too.
    k: usize,
    alpha: f64,
    beta: f64,
}

impl<'j, 'a> Part<'j, 'a> {
    fn new(job: &'j Job<'a>, index: usize) -> Result<Self> {
        let HostProduct { ref problem, alpha, beta, .. } = job.product;
        let (k, alpha) =
            if alpha == 0.0 || problem.k() == 0 { (0, 0.0) } else { (problem.k(), alpha) };
        let used = problem.matrices().filter(|&(slot, _)| match (slot, slot.role()) {
            (Slot::A | Slot::B, _) | (_, Role::Scale(_)) => k > 0,
            (Slot::C, _) => beta != 0.0,
            (_, role) => role != Role::Indices,
        });
        let inner = problem.batches()[1];
        let layouts = used.map(|(slot, it)| Ok((slot, it.batch(index / inner, index % inner)?)));
        let layouts = layouts.collect::<Result<_>>()?;
        let rows = job.group_ends.as_ref().map_or(0..problem.m(), |it| it[index]..it[index + 1]);
        Ok(Self { job, layouts, types: problem.types(), rows, n: problem.n(), k, alpha, beta })
    }

    fn tiles(&self) -> usize {
        self.rows.len().div_ceil(TILE_M) * self.n.div_ceil(TILE_N)
    }

    /// Lends out those of these inputs that the product reads.
    fn reading<T>(&self, slots: &[Slot], read: impl FnOnce(&Slots<Elements<'_>>) -> T) -> T {
        let layouts = slots.iter().filter_map(|&slot| Some((slot, *self.layouts.get(slot)?)));
        let apart = |slot| self.job.product.inputs.get(slot).copied();
        let in_d = layouts.clone().any(|(slot, _)| apart(slot).is_none());
        let d = in_d.then(|| self.job.d.read().unwrap_or_else(PoisonError::into_inner));
        let source = |(slot, layout)| {
            Some((slot, Elements { bytes: apart(slot).or(d.as_ref().map(|d| &d[..]))?, layout }))
        };
        read(&layouts.filter_map(source).collect())
    }

    fn compute(&self, tile: usize) -> Result<()> {
        let across = self.n.div_ceil(TILE_N);
        let rows = part(&self.rows, TILE_M, tile / across);
        let cols = part(&(0..self.n), TILE_N, tile % across);
        let sums = match self.types.accumulator {
            DType::F64 => self.mainloop::<f64>(&rows, &cols),
            _ => self.mainloop::<f32>(&rows, &cols),
        }?;
        let (layout, size) =
            (Layout::row_major(self.types.d, rows.len(), cols.len()), self.types.d.size() as usize);
        let mut results = zeroed((sums.len() * size) as u64)?;
        let terms: Vec<_> = self.types.terms().map(|term| term.slot).collect();
        self.reading(&terms, |inputs| {
            let lines = sums.chunks(cols.len()).zip(results.chunks_mut(cols.len() * size));
            for (row, (sums, run)) in rows.clone().zip(lines) {
                self.epilogue(inputs, row, cols.start, sums, run);
            }
        });
        let sink = self.layouts[Slot::D].block(rows, cols)?;
        let mut d = self.job.d.write().unwrap_or_else(PoisonError::into_inner);
        copy_elements((&results, layout), (&mut d, sink))
    }

    /// The row-major sums of one tile of D.
    fn mainloop<T: Real>(&self, rows: &Range<usize>, cols: &Range<usize>) -> Result<Vec<f64>> {
        let block = self.types.scale_blocks.map(|_| SCALE_BLOCK as usize);
        let (count, depth) = ((rows.len() * cols.len()) as u64, block.unwrap_or(TILE_K));
        let (mut sums, mut partial) = (zeroed(count)?, zeroed::<T>(count)?);
        let [a, b] = [rows, cols].map(|lines| Panel::with_room(lines.len() * depth.min(self.k)));
        let (mut a, mut b) = (a?, b?);
        for step in 0..self.k.div_ceil(depth) {
            let slice = part(&(0..self.k), depth, step);
            self.reading(&[Slot::A, Slot::B], |inputs| {
                match inputs[Slot::B].order() {
                    Some(order) => a.gather(inputs[Slot::A], rows, &slice, order),
                    None => a.fill(inputs[Slot::A], rows, &slice),
                }
                b.fill(inputs[Slot::B], &slice, cols);
            });
            a.times(&b, &mut partial)?;
            let Some(block) = block else {
                add(&mut sums, &partial, 1.0);
                continue;
            };
            self.reading(&[Slot::ScaleA, Slot::ScaleB], |inputs| {
                // A tile starts at a multiple of the block.
                let lines = sums.chunks_mut(cols.len()).zip(partial.chunks(cols.len()));
                for (row, (sums, partial)) in rows.clone().zip(lines) {
                    let of_a = inputs[Slot::ScaleA].at(row, step);
                    let runs = sums.chunks_mut(block).zip(partial.chunks(block));
                    for (across, (sums, partial)) in (cols.start / block..).zip(runs) {
                        add(sums, partial, of_a * inputs[Slot::ScaleB].at(step, across));
                    }
                }
            });
        }
        Ok(sums)
    }

    /// Writes the `run` of a row of D that starts at `first_col`.
    fn epilogue(
        &self,
        inputs: &Slots<Elements<'_>>,
        row: usize,
        first_col: usize,
        sums: &[f64],
        run: &mut [u8],
    ) {
        let (types, scalars) = (&self.types, [self.alpha, self.beta]);
        let wrapped = |value: f64| Wrapping(value as i64 as i32);
        for (index, &sum) in sums.iter().enumerate() {
            let term = |slot| inputs.get(slot).map_or(0.0, |it| it.at(row, first_col + index));
            // Integer sums wrap, as they do on a GPU.
            let value = match (types.accumulator, types.epilogue()) {
                (_, DType::I32) => types
                    .result(wrapped(sum), scalars.map(wrapped), |it| wrapped(term(it)))
                    .0
                    .into(),
                (DType::I32, _) => types.result(wrapped(sum).0.into(), scalars, term),
                _ => types.result(sum, scalars, term),
            };
            types.d.store(run, index as u64, value);
        }
    }
}

fn add<T: Real>(sums: &mut [f64], partial: &[T], scale: f64) {
    sums.iter_mut().zip(partial).for_each(|(sum, &part)| *sum += scale * part.into());
}
