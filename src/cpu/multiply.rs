//! Every product on the CPU, through `matrixmultiply`.
//!
//! Threads take tiles of D. For each slice of k, a thread widens or dequantises its panels of A and B
//! to f32 or f64, multiplies them, and adds the result to sums in f64. So the bits don't depend on
//! the threads.

use std::ops::Range;

use anygemm_core::internal::launch::Slot;
use anygemm_core::internal::types::{SCALE_BLOCK, Types};
use rayon::prelude::*;

use super::panel::{Panel, Real, Source};
use crate::product::HostProduct;
use crate::slots::Slots;
use crate::{DType, Result};

const TILE_M: usize = 256;
const TILE_N: usize = 256;
/// A slice's sums of i8 products stay below 2^24, so f32 holds them exactly.
const TILE_K: usize = 512;

/// Computes a valid product into `d`, which is gapless and row-major whatever the problem says.
/// It gives the rows that it wrote, which groups may make fewer than all.
pub(super) fn multiply(product: &HostProduct<'_>, d: &mut [u8]) -> Result<Range<usize>> {
    let problem = &product.problem;
    let (m, inner) = (problem.m(), problem.batches()[1]);
    if problem.d().is_empty() {
        return Ok(0..0);
    }
    let row_bytes = problem.n() * problem.d().dtype().size() as usize;
    let compute = |index: usize, rows, d| {
        Part::new(product, [index / inner, index % inner]).map(|part| part.compute(rows, d))
    };
    let Some(ends) = group_ends(product) else {
        let matrices = d.par_chunks_mut(m * row_bytes).enumerate();
        return matrices.try_for_each(|(index, d)| compute(index, 0..m, d)).map(|()| 0..m);
    };
    let mut rest = &mut d[ends[0] * row_bytes..];
    let take = |rows: &[usize]| {
        let d = rest.split_off_mut(..(rows[1] - rows[0]) * row_bytes).unwrap_or_default();
        (rows[0]..rows[1], d)
    };
    let groups: Vec<_> = ends.windows(2).map(take).collect();
    groups
        .into_par_iter()
        .enumerate()
        .try_for_each(|(index, (rows, d))| compute(index, rows, d))?;
    Ok(ends[0]..ends[ends.len() - 1])
}

/// The offsets of a grouped product, each from the one before it up to m.
fn group_ends(product: &HostProduct<'_>) -> Option<Vec<usize>> {
    let (layout, m) = (product.problem.offsets()?, product.problem.m());
    let (offsets, mut row) = (Source { bytes: product.inputs[Slot::Offsets], layout }, 0);
    let clamped = |index| {
        row = (offsets.at(index, index) as usize).clamp(row, m);
        row
    };
    Some((0..layout.rows() * layout.cols()).map(clamped).collect())
}

fn pieces(whole: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    whole.clone().step_by(size).map(move |start| start..whole.end.min(start + size))
}

/// One product of a batch, or one group.
struct Part<'a> {
    /// The inputs that are read.
    inputs: Slots<Source<'a>>,
    types: Types,
    n: usize,
    /// Zero if A and B aren't read. Then alpha is too.
    k: usize,
    alpha: f64,
    beta: f64,
}

impl<'a> Part<'a> {
    fn new(product: &HostProduct<'a>, [outer, inner]: [usize; 2]) -> Result<Self> {
        let HostProduct { ref problem, alpha, beta, ref inputs } = *product;
        let (k, alpha) =
            if alpha == 0.0 || problem.k() == 0 { (0, 0.0) } else { (problem.k(), alpha) };
        let read = problem.matrices().filter(|(slot, _)| match slot {
            Slot::A | Slot::B | Slot::ScaleA | Slot::ScaleB => k > 0,
            Slot::C => beta != 0.0,
            slot => *slot == Slot::Bias,
        });
        let sources = read.map(|(slot, layout)| {
            Ok((slot, Source { bytes: inputs[slot], layout: layout.batch(outer, inner)? }))
        });
        let inputs = sources.collect::<Result<_>>()?;
        Ok(Self { inputs, types: problem.types(), n: problem.n(), k, alpha, beta })
    }

    /// Fills `d` with these rows of the result.
    fn compute(&self, rows: Range<usize>, d: &mut [u8]) {
        let size = self.types.d.size() as usize;
        let mut tiles = Vec::new();
        let mut lines = d.chunks_mut(self.n * size);
        for rows in pieces(rows, TILE_M) {
            let first = tiles.len();
            tiles.extend(pieces(0..self.n, TILE_N).map(|cols| (rows.clone(), cols, Vec::new())));
            for line in lines.by_ref().take(rows.len()) {
                let runs = line.chunks_mut(TILE_N * size);
                tiles[first..].iter_mut().zip(runs).for_each(|(tile, run)| tile.2.push(run));
            }
        }
        tiles.into_par_iter().for_each(|(rows, cols, runs)| {
            let sums = match self.types.accumulator {
                DType::F64 => self.mainloop::<f64>(&rows, &cols),
                _ => self.mainloop::<f32>(&rows, &cols),
            };
            for ((row, run), sums) in rows.zip(runs).zip(sums.chunks(cols.len())) {
                self.epilogue(row, cols.start, sums, run);
            }
        });
    }

    /// The row-major sums of one tile of D.
    fn mainloop<T: Real>(&self, rows: &Range<usize>, cols: &Range<usize>) -> Vec<f64> {
        let block = self.types.scale_blocks.map(|_| SCALE_BLOCK as usize);
        let mut sums = vec![0.0; rows.len() * cols.len()];
        let mut partial = vec![T::default(); sums.len()];
        let (mut a, mut b) = (Panel::default(), Panel::default());
        for (step, slice) in pieces(0..self.k, block.unwrap_or(TILE_K)).enumerate() {
            a.fill(self.inputs[Slot::A], rows, &slice);
            b.fill(self.inputs[Slot::B], &slice, cols);
            a.times(&b, &mut partial);
            let Some(block) = block else {
                add(&mut sums, &partial, 1.0);
                continue;
            };
            // A tile starts at a multiple of the block.
            let lines = sums.chunks_mut(cols.len()).zip(partial.chunks(cols.len()));
            for (row, (sums, partial)) in rows.clone().zip(lines) {
                let of_a = self.inputs[Slot::ScaleA].at(row, step);
                let runs = sums.chunks_mut(block).zip(partial.chunks(block));
                for (across, (sums, partial)) in (cols.start / block..).zip(runs) {
                    add(sums, partial, of_a * self.inputs[Slot::ScaleB].at(step, across));
                }
            }
        }
        sums
    }

    /// Writes the `run` of a row of D that starts at `first_col`.
    fn epilogue(&self, row: usize, first_col: usize, sums: &[f64], run: &mut [u8]) {
        let Self { types, alpha, beta, .. } = self;
        let scale = |slot| self.inputs.get(slot).filter(|_| types.scale_blocks.is_none());
        let alpha = alpha * scale(Slot::ScaleA).map_or(1.0, |it| it.at(row, 0));
        let (of_b, c, bias) =
            (scale(Slot::ScaleB), self.inputs.get(Slot::C), self.inputs.get(Slot::Bias));
        let wrapped = |value: f64| value as i64 as i32;
        for (index, &sum) in sums.iter().enumerate() {
            let at = |it: &Source<'_>| it.at(row, first_col + index);
            let (c, bias) = (c.map_or(0.0, at), bias.map_or(0.0, at));
            // Integer sums wrap, as they do on a GPU.
            let sum = if types.accumulator == DType::I32 { wrapped(sum).into() } else { sum };
            let value = if types.epilogue() == DType::I32 {
                let scaled = |scale: f64, value: f64| wrapped(scale).wrapping_mul(wrapped(value));
                scaled(alpha, sum).wrapping_add(scaled(*beta, c)).wrapping_add(wrapped(bias)).into()
            } else {
                alpha * of_b.map_or(1.0, at) * sum + beta * c + bias
            };
            types.d.store(run, index as u64, types.activation.map_or(value, |it| it.apply(value)));
        }
    }
}

fn add<T: Real>(sums: &mut [f64], partial: &[T], scale: f64) {
    sums.iter_mut().zip(partial).for_each(|(sum, &part)| *sum += scale * part.into());
}
