//! Blocks of A and B, widened to a type that `matrixmultiply` multiplies.

use std::ops::Range;

use anygemm_core::internal::packing::Packing;
use anygemm_core::internal::weights::dequantize_block;

use crate::{DType, Error, Layout, Result};

/// One matrix in the host's memory.
#[derive(Clone, Copy)]
pub(super) struct Elements<'a> {
    pub bytes: &'a [u8],
    pub layout: Layout,
}

impl Elements<'_> {
    /// An axis of size 1 broadcasts.
    pub fn at(&self, row: usize, col: usize) -> f64 {
        let (row, col) = (row.min(self.layout.rows() - 1), col.min(self.layout.cols() - 1));
        self.layout.dtype().load(self.bytes, self.layout.index(row, col))
    }

    /// If these are sorted weights: for each k, the column of A that it meets.
    pub fn order(&self) -> Option<Self> {
        let packing = self.layout.format().map(Packing::of).filter(|it| it.sorted)?;
        Some(Self { layout: packing.planes_of(&self.layout)[3], ..*self })
    }
}

/// A gapless block.
pub(super) struct Panel<T> {
    values: Vec<T>,
    shape: [usize; 2],
    strides: [isize; 2],
}

impl<T: Real> Panel<T> {
    /// One that holds so many elements without allocating again.
    pub fn with_room(elements: usize) -> Result<Self> {
        Ok(Self { values: room(elements)?, shape: [0; 2], strides: [0; 2] })
    }

    /// Becomes a block of a matrix, which is read in the order of its memory.
    pub fn fill(&mut self, source: Elements<'_>, rows: &Range<usize>, cols: &Range<usize>) {
        let (Elements { bytes, layout }, quantised) = (source, source.layout.format().is_some());
        let by_columns =
            quantised || layout.row_stride().unsigned_abs() < layout.col_stride().unsigned_abs();
        self.shape = [rows.len(), cols.len()];
        self.strides = if by_columns { [1, rows.len() as isize] } else { [cols.len() as isize, 1] };
        if quantised {
            self.values.resize(rows.len() * cols.len(), T::default());
            dequantize_block(bytes, &layout, rows.clone(), cols.clone(), &mut self.values);
        } else if by_columns {
            self.widen(bytes, layout.transposed(), cols, rows);
        } else {
            self.widen(bytes, layout, rows, cols);
        }
    }

    /// Becomes the block of A that meets some `k` of sorted weights.
    pub fn gather(&mut self, a: Elements, rows: &Range<usize>, k: &Range<usize>, order: Elements) {
        (self.shape, self.strides) = ([rows.len(), k.len()], [k.len() as isize, 1]);
        self.values.clear();
        for row in rows.clone() {
            self.values.extend(k.clone().map(|k| T::narrow(a.at(row, order.at(0, k) as usize))));
        }
    }

    fn widen(&mut self, bytes: &[u8], layout: Layout, rows: &Range<usize>, cols: &Range<usize>) {
        let tile = &mut self.values;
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
    }

    /// Fills `product`, row after row, with this times `right`.
    pub fn times(&self, right: &Self, product: &mut [T]) -> Result<()> {
        let ([m, k], n) = (self.shape, right.shape[1]);
        assert!(k == right.shape[0] && product.len() == m * n);
        // `matrixmultiply` packs both panels, and aborts if it has no memory for that.
        drop(std::hint::black_box(room::<T>(self.values.len() + right.values.len())?));
        let ([a_down, a_across], [b_down, b_across]) = (self.strides, right.strides);
        let (a, b, d) = (self.values.as_ptr(), right.values.as_ptr(), product.as_mut_ptr());
        let (one, zero, pitch) = (T::from(1.0), T::from(0.0), n as isize);
        // SAFETY: the three hold gapless matrices of these shapes, with these strides.
        unsafe {
            T::GEMM(m, k, n, one, a, a_down, a_across, b, b_down, b_across, zero, d, pitch, 1);
        }
        Ok(())
    }
}

/// An empty list with this capacity, or an error where `Vec::with_capacity` would abort.
fn room<T>(elements: usize) -> Result<Vec<T>> {
    let (mut values, bytes) = (Vec::new(), elements * size_of::<T>());
    let full = |_| Error::OutOfMemory(format!("the host can't allocate {bytes} bytes"));
    values.try_reserve_exact(elements).map(|()| values).map_err(full)
}

/// m, k, n, alpha, A and its strides, B and its strides, beta, D and its strides.
#[rustfmt::skip]
type Gemm<T> = unsafe fn(
    usize, usize, usize, T, *const T, isize, isize, *const T, isize, isize, T, *mut T, isize, isize,
);

/// A type that `matrixmultiply` multiplies.
pub(super) trait Real: Copy + Default + bytemuck::Zeroable + From<f32> + Into<f64> {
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
