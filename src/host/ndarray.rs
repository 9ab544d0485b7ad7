//! ndarray's arrays as inputs and results.

use ndarray::{Array, ArrayBase, ArrayView, Axis, Data, Dimension, Ix1, Ix2, Ix3, Ix4};

use super::operand::{Gather, Parts};
use super::{HostBuffer, describe, zeroed};
use crate::{Element, Error, Layout, Matrix, MatrixView, Result};

/// The shapes that are the end of `[outer, inner, rows, cols]`.
pub trait Axes: Dimension {}

impl Axes for Ix1 {}
impl Axes for Ix2 {}
impl Axes for Ix3 {}
impl Axes for Ix4 {}

/// An array of one to four axes, which are the last of `[outer, inner, rows, cols]`. So a vector is a row.
///
/// Transposed, reversed and broadcast arrays are read where they are. One that skips elements is
/// copied when it is used, since another thread may be writing those.
impl<'a, T: Element, S: Data<Elem = T> + Sync, D: Axes> From<&'a ArrayBase<S, D>>
    for MatrixView<'a, T>
{
    fn from(array: &'a ArrayBase<S, D>) -> Self {
        let distinct = without_repeats(array.view());
        let (source, strides) = match distinct.to_slice_memory_order() {
            Some(elements) => (HostBuffer::slice(elements), padded(distinct.strides(), 0)),
            None => (HostBuffer::Scattered(array), row_major(padded(distinct.shape(), 1))),
        };
        let counts = padded(distinct.shape(), 1);
        let strides = [0, 1, 2, 3].map(|it| if counts[it] > 1 { strides[it] as i64 } else { 0 });
        // A reversed axis starts at its far end.
        let offset: i64 = (0..4).map(|it| -strides[it].min(0) * (counts[it] as i64 - 1)).sum();
        let [outer, inner, rows, cols] = padded(array.shape(), 1);
        let layout = Layout::strided(T::DTYPE, rows, cols, strides[2], strides[3])
            .with_batches([outer, inner], [strides[0], strides[1]]);
        Self::over(source, layout.with_offset(offset as u64))
    }
}

impl<'a, T: Element, S: Data<Elem = T> + Sync, D: Axes> Parts<'a> for &'a ArrayBase<S, D> {
    type Holds = T;

    fn parts(self) -> (HostBuffer<'a>, Layout) {
        MatrixView::from(self).parts()
    }
}

impl<T: Element, S: Data<Elem = T> + Sync, D: Axes> Gather for ArrayBase<S, D> {
    fn gather(&self) -> Result<Vec<u8>> {
        let distinct = without_repeats(self.view());
        let mut bytes = zeroed((distinct.len() * size_of::<T>()) as u64)?;
        for (place, element) in bytes.chunks_exact_mut(size_of::<T>()).zip(&distinct) {
            place.copy_from_slice(bytemuck::bytes_of(element));
        }
        Ok(bytes)
    }
}

/// The array that has the last axes of `[outer, inner, rows, cols]`, with no copy. The axes before those
/// must be of size 1.
impl<T: Element, D: Axes> TryFrom<Matrix<T>> for Array<T, D> {
    type Error = Error;

    fn try_from(matrix: Matrix<T>) -> Result<Self> {
        let ([outer, inner], layout) = (matrix.batches(), matrix.view().layout());
        let (all, mut shape) = ([outer, inner, matrix.rows(), matrix.cols()], D::default());
        let (dropped, kept) = all.split_at(all.len() - shape.ndim());
        kept.iter().enumerate().for_each(|(axis, &count)| shape[axis] = count);
        let array = Self::from_shape_vec(shape, matrix.into_vec()).ok();
        array.filter(|_| dropped.iter().all(|&count| count == 1)).ok_or_else(|| {
            Error::Shape(format!("{} isn't an array of the shape {kept:?}", describe(layout)))
        })
    }
}

/// The array with each broadcast axis cut down to one element.
fn without_repeats<T, D: Axes>(mut array: ArrayView<'_, T, D>) -> ArrayView<'_, T, D> {
    for axis in (0..array.ndim()).map(Axis) {
        if array.stride_of(axis) == 0 && array.len_of(axis) > 1 {
            array.collapse_axis(axis, 0);
        }
    }
    array
}

fn padded<T: Copy>(last: &[T], missing: T) -> [T; 4] {
    let mut all = [missing; 4];
    all[4 - last.len()..].copy_from_slice(last);
    all
}

fn row_major([_, inner, rows, cols]: [usize; 4]) -> [isize; 4] {
    [inner * rows * cols, rows * cols, cols, 1].map(|stride| stride as isize)
}
