//! Every product on the CPU, through `matrixmultiply`.
//!
//! Threads take tiles of D. For each slice of k, a thread widens its tiles of A and B to f32 or f64,
//! multiplies them, and adds the result to sums in f64. So the bits don't depend on the threads.

use std::ops::Range;

use rayon::prelude::*;

use crate::matmul::HostProduct;
use crate::{DType, Layout};

const TILE_M: usize = 256;
const TILE_N: usize = 256;
/// A slice's sums of i8 products stay below 2^24, so f32 holds them exactly.
const TILE_K: usize = 512;

/// Computes a valid product into `d`, which is gapless and row-major whatever the problem says.
pub(super) fn multiply(product: &HostProduct<'_>, d: &mut [u8]) {
    let problem = &product.problem;
    if problem.d().is_empty() {
        return;
    }
    let (n, size) = (problem.n(), problem.d().dtype().size() as usize);
    let band_bytes = TILE_M.min(problem.m()) * n * size;
    d.par_chunks_mut(band_bytes).enumerate().for_each(|(index, band)| {
        let rows = tile_range(index, TILE_M, problem.m());
        let mut tiles: Vec<Vec<&mut [u8]>> = (0..n.div_ceil(TILE_N)).map(|_| Vec::new()).collect();
        for row in band.chunks_mut(n * size) {
            tiles.iter_mut().zip(row.chunks_mut(TILE_N * size)).for_each(|(it, run)| it.push(run));
        }
        tiles.into_par_iter().enumerate().for_each(|(index, runs)| {
            let cols = tile_range(index, TILE_N, n);
            let sums = match problem.accumulator() {
                DType::F64 => mainloop::<f64>(product, &rows, &cols),
                _ => mainloop::<f32>(product, &rows, &cols),
            };
            for ((row, run), sums) in rows.clone().zip(runs).zip(sums.chunks(cols.len())) {
                epilogue(product, row, cols.start, sums, run);
            }
        });
    });
}

fn tile_range(index: usize, tile: usize, extent: usize) -> Range<usize> {
    index * tile..extent.min((index + 1) * tile)
}

/// The row-major sums of one tile of D.
fn mainloop<T: Real>(
    product: &HostProduct<'_>,
    rows: &Range<usize>,
    cols: &Range<usize>,
) -> Vec<f64> {
    let problem = &product.problem;
    let k = if product.alpha == 0.0 { 0 } else { problem.k() };
    let mut sums = vec![0.0; rows.len() * cols.len()];
    let mut partial = vec![T::narrow(0.0); sums.len()];
    let (mut a, mut b) = (Vec::new(), Vec::new());
    for slice in (0..k.div_ceil(TILE_K)).map(|index| tile_range(index, TILE_K, k)) {
        let [a_down, a_across] = widen(product.a, problem.a(), rows, &slice, &mut a);
        let [b_down, b_across] = widen(product.b, problem.b(), &slice, cols, &mut b);
        let (m, n, one, zero) = (rows.len(), cols.len(), T::narrow(1.0), T::narrow(0.0));
        let (a, b, d) = (a.as_ptr(), b.as_ptr(), partial.as_mut_ptr());
        // SAFETY: the three vectors hold gapless matrices of these shapes, with these strides.
        unsafe {
            T::GEMM(
                m,
                slice.len(),
                n,
                one,
                a,
                a_down,
                a_across,
                b,
                b_down,
                b_across,
                zero,
                d,
                n as isize,
                1,
            );
        }
        sums.iter_mut().zip(&partial).for_each(|(sum, &part)| *sum += part.into());
    }
    sums
}

/// Fills `tile` with a block of a matrix, read in the order of its memory, and gives its strides.
fn widen<T: Real>(
    bytes: &[u8],
    layout: Layout,
    rows: &Range<usize>,
    cols: &Range<usize>,
    tile: &mut Vec<T>,
) -> [isize; 2] {
    if layout.row_stride().unsigned_abs() < layout.col_stride().unsigned_abs() {
        let [across, down] = widen(bytes, layout.transposed(), cols, rows, tile);
        return [down, across];
    }
    tile.clear();
    for row in rows.clone() {
        let indices = cols.clone().map(|col| layout.index(row, col));
        match layout.dtype() {
            // The types that need no decoding get loops of their own.
            DType::F32 => tile.extend(indices.map(|it| T::narrow(DType::F32.load(bytes, it)))),
            DType::F64 => tile.extend(indices.map(|it| T::narrow(DType::F64.load(bytes, it)))),
            dtype => tile.extend(indices.map(|it| T::narrow(dtype.load(bytes, it)))),
        }
    }
    [cols.len() as isize, 1]
}

/// Writes the `run` of a row of D that starts at `first_col`.
fn epilogue(product: &HostProduct<'_>, row: usize, first_col: usize, sums: &[f64], run: &mut [u8]) {
    let HostProduct { problem, alpha, beta, .. } = *product;
    let (types, c) = (problem.types(), problem.c().filter(|_| beta != 0.0));
    let alpha = if problem.k() == 0 { 0.0 } else { alpha };
    let wrapped = |value: f64| value as i64 as i32;
    for (index, &sum) in sums.iter().enumerate() {
        let c = c.map_or(0.0, |c| c.dtype().load(product.c, c.index(row, first_col + index)));
        // Integer sums wrap, as they do on a GPU.
        let sum = if types.accumulator == DType::I32 { wrapped(sum).into() } else { sum };
        let value = if types.epilogue() == DType::I32 {
            let scaled = |scale: f64, value: f64| wrapped(scale).wrapping_mul(wrapped(value));
            scaled(alpha, sum).wrapping_add(scaled(beta, c)).into()
        } else {
            alpha * sum + beta * c
        };
        types.d.store(run, index as u64, value);
    }
}

/// m, k, n, alpha, A and its strides, B and its strides, beta, D and its strides.
#[rustfmt::skip]
type Gemm<T> = unsafe fn(
    usize, usize, usize, T, *const T, isize, isize, *const T, isize, isize, T, *mut T, isize, isize,
);

/// A type that `matrixmultiply` multiplies.
trait Real: Copy + Into<f64> {
    const GEMM: Gemm<Self>;

    fn narrow(value: f64) -> Self;
}

impl Real for f32 {
    const GEMM: Gemm<Self> = matrixmultiply::sgemm;

    fn narrow(value: f64) -> Self {
        value as f32
    }
}

impl Real for f64 {
    const GEMM: Gemm<Self> = matrixmultiply::dgemm;

    fn narrow(value: f64) -> Self {
        value
    }
}
