//! Owned matrices, which are the results.

use std::ops::Index;

use super::{HostBuffer, describe, gapless, zeroed};
use crate::{Backend, Element, Layout, MatrixView, Result};

/// A row-major matrix that came back from a device, or a batch of them.
///
/// Index it by `(row, col)`, which reaches the first matrix, or by `(outer, inner, row, col)`.
#[derive(Debug, Clone)]
pub struct Matrix<T> {
    data: Vec<T>,
    layout: Layout,
    backend: Backend,
}

impl<T: Element> Matrix<T> {
    /// With the shape and the batches of `like`.
    pub(crate) fn zeros(like: Layout, backend: Backend) -> Result<Self> {
        let layout = gapless(T::DTYPE, like.batches(), like.rows(), like.cols());
        let count = like.batches().into_iter().chain([like.rows(), like.cols()]);
        let data = zeroed(count.fold(1, |count: u64, it| count.saturating_mul(it as u64)))?;
        Ok(Self { data, layout, backend })
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.data)
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.layout.rows()
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.layout.cols()
    }

    /// The matrices along the outer and the inner batch axis.
    pub fn batches(&self) -> [usize; 2] {
        self.layout.batches()
    }

    /// The backend that it came from. It is the CPU if a product fell back to that.
    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// The matrix as an input.
    pub fn view(&self) -> MatrixView<'_, T> {
        MatrixView::over(HostBuffer::slice(&self.data), self.layout)
    }

    /// The elements, row after row and matrix after matrix.
    pub fn as_slice(&self) -> &[T] {
        &self.data
    }

    /// The elements, row after row and matrix after matrix.
    pub fn into_vec(self) -> Vec<T> {
        self.data
    }
}

impl<'a, T: Element> From<&'a Matrix<T>> for MatrixView<'a, T> {
    fn from(matrix: &'a Matrix<T>) -> Self {
        matrix.view()
    }
}

impl<T> Index<(usize, usize)> for Matrix<T> {
    type Output = T;

    /// Like a slice, it panics outside the matrix.
    fn index(&self, (row, col): (usize, usize)) -> &T {
        &self[(0, 0, row, col)]
    }
}

impl<T> Index<(usize, usize, usize, usize)> for Matrix<T> {
    type Output = T;

    /// Like a slice, it panics outside the batch.
    fn index(&self, at: (usize, usize, usize, usize)) -> &T {
        let ([outer, inner], rows, cols) =
            (self.layout.batches(), self.layout.rows(), self.layout.cols());
        let inside = at.0 < outer && at.1 < inner && at.2 < rows && at.3 < cols;
        assert!(inside, "{at:?} is outside {}", describe(self.layout));
        &self.data[((at.0 * inner + at.1) * rows + at.2) * cols + at.3]
    }
}
