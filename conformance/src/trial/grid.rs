//! The values of a trial's inputs. They repeat, which keeps the reference small for any size.

use anygemm::Layout;
use anygemm::internal::Slot;

use crate::reference::{index, stored};

/// The values of a matrix. They repeat where the matrix is larger than the grid.
#[derive(Clone)]
pub struct Grid {
    pub shape: [usize; 2],
    values: Vec<f64>,
}

impl Grid {
    pub fn new(rows: usize, cols: usize, mut value: impl FnMut(usize, usize) -> f64) -> Self {
        let values = (0..rows * cols).map(|index| value(index / cols, index % cols)).collect();
        Self { shape: [rows, cols], values }
    }

    pub fn all(value: f64) -> Self {
        Self::row(&[value])
    }

    pub fn row(values: &[f64]) -> Self {
        Self::new(1, values.len(), |_, col| values[col])
    }

    pub fn column(values: &[f64]) -> Self {
        Self::new(values.len(), 1, |row, _| values[row])
    }

    pub fn transposed(&self) -> Self {
        Self::new(self.shape[1], self.shape[0], |row, col| self.line(col)[row])
    }

    pub fn line(&self, row: usize) -> &[f64] {
        &self.values[row % self.shape[0] * self.shape[1]..][..self.shape[1]]
    }

    pub fn at(&self, [row, col]: [usize; 2]) -> f64 {
        self.line(row)[col % self.shape[1]]
    }

    /// Writes these values into the buffer of a matrix, or of a batch.
    pub fn paint(&self, image: &mut [u8], slot: Slot, layout: Layout) {
        matrices(&layout).for_each(|place| self.paint_one(image, slot, layout, place));
    }

    /// Only the matrix that the product at `place` takes.
    pub fn paint_one(&self, image: &mut [u8], slot: Slot, layout: Layout, place: [usize; 2]) {
        let [rows, cols] = distinct(&layout);
        let [down, across] = origin(slot, &layout, place);
        let matrix = layout.with_offset(index(&layout, place, 0, 0));
        for row in 0..rows {
            let values = self.line(down + row).iter().cycle().skip(across % self.shape[1]);
            for (col, &value) in (0..cols).zip(values) {
                layout.dtype().store(image, matrix.index(row, col), value);
            }
        }
    }
}

/// The rows and the columns of a matrix that have addresses of their own.
pub fn distinct(layout: &Layout) -> [usize; 2] {
    let axes = [(layout.rows(), layout.row_stride()), (layout.cols(), layout.col_stride())];
    let dense = layout.format().is_none();
    axes.map(|(extent, stride)| if stride == 0 && dense { extent.min(1) } else { extent })
}

/// For each matrix of a batch, the place of a product that takes it.
pub fn matrices(layout: &Layout) -> impl Iterator<Item = [usize; 2]> + use<> {
    let ([outer, inner], repeat) = (layout.batches(), layout.repeat());
    let count = if layout.is_empty() { 0 } else { outer * inner };
    (0..count).map(move |index| [index / inner, index % inner * repeat])
}

/// Where in its grid the matrix starts that the product at `place` takes. So that the matrices of
/// a batch differ, each starts a row further down, or for B and its scales a column further across.
pub fn origin(slot: Slot, layout: &Layout, place: [usize; 2]) -> [usize; 2] {
    let ([outer, inner], strides) = (stored(layout, place), layout.batch_strides());
    let steps = [outer * layout.batches()[1], inner];
    let shift = (0..2).filter(|&axis| strides[axis] != 0).map(|axis| steps[axis]).sum();
    if matches!(slot.like(), Slot::B | Slot::ScaleB) { [0, shift] } else { [shift, 0] }
}

/// Where in its grid an element of that matrix is. An axis of size 1 broadcasts.
pub fn position(slot: Slot, layout: &Layout, place: [usize; 2], at: [usize; 2]) -> [usize; 2] {
    let (origin, distinct) = (origin(slot, layout, place), distinct(layout));
    [0, 1].map(|axis| origin[axis] + if distinct[axis] > 1 { at[axis] } else { 0 })
}
