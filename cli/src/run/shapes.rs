//! The rules of `numpy.matmul`: vectors, batches and broadcasting.

use anygemm::internal::Stored;
use anygemm::{DType, Layout, Precision};
use anyhow::{Result, bail, ensure};

use super::array::{Array, show_shape};

/// An array as a stack of matrices.
#[derive(Clone)]
pub struct Stack {
    pub matrix: Layout,
    /// Elements from one matrix to the next along each batch axis of the result. It is zero where
    /// the array broadcasts.
    pub strides: Vec<i64>,
}

/// The shape of a product.
pub struct Shape {
    /// The result's batch axes.
    pub batches: Vec<usize>,
    /// The rows and the columns of each matrix.
    pub matrix: [usize; 2],
    /// Whether the result has an axis for each of those. A vector on that side drops it.
    kept: [bool; 2],
}

/// The product of two arrays, each perhaps transposed. A vector is a row on the left and a column on
/// the right.
pub fn product([(a, trans_a), (b, trans_b)]: [(&Array, bool); 2]) -> Result<(Shape, [Stack; 2])> {
    let left = matrix("A", a, trans_a && a.shape.len() != 1)?;
    let right = matrix("B", b, trans_b || b.shape.len() == 1)?;
    let mismatch = |why: String| {
        let shown = |array: &Array, transposed: bool| {
            show_shape(&array.shape) + if transposed { " transposed" } else { "" }
        };
        format!(
            "the shapes don't match: A is {} and B is {}, {why}",
            shown(a, trans_a),
            shown(b, trans_b)
        )
    };
    if left.cols() != right.rows() {
        let hint = match (left.cols() == right.cols() && b.shape.len() > 1, trans_b) {
            (true, false) => " (--trans-b would make them fit)",
            (true, true) if right.format().is_none() => " (they fit without --trans-b)",
            _ => "",
        };
        bail!(mismatch(format!(
            "so A has {} columns and B has {} rows{hint}",
            left.cols(),
            right.rows()
        )));
    }

    let [of_a, of_b] = [a, b].map(|array| &array.shape[..array.shape.len().saturating_sub(2)]);
    let (mut batches, fewer) =
        if of_a.len() < of_b.len() { (of_b.to_vec(), of_a) } else { (of_a.to_vec(), of_b) };
    for (extent, &other) in batches.iter_mut().rev().zip(fewer.iter().rev()) {
        ensure!(
            *extent == other || *extent == 1 || other == 1,
            mismatch("whose batch axes don't broadcast".into())
        );
        *extent = if other == 1 { *extent } else { other };
    }
    let stack = |matrix, array: &Array, own: &[usize]| Stack {
        matrix,
        strides: aligned(own, &array.strides(), batches.len()),
    };
    let stacks = [stack(left, a, of_a), stack(right, b, of_b)];
    let kept = [a, b].map(|array| array.shape.len() > 1);
    Ok((Shape { batches, matrix: [left.rows(), right.cols()], kept }, stacks))
}

/// The strides of an array along the last of so many axes, where it doesn't broadcast.
fn aligned(extents: &[usize], strides: &[i64], axes: usize) -> Vec<i64> {
    let own = extents.iter().zip(strides).map(|(&extent, &it)| if extent == 1 { 0 } else { it });
    std::iter::repeat_n(0, axes - extents.len()).chain(own).collect()
}

/// The first matrix of an array. A vector is a row.
fn matrix(name: &str, array: &Array, transposed: bool) -> Result<Layout> {
    let (rows, cols, down, across) = match (&array.shape[..], &array.strides()[..]) {
        (&[.., rows, cols], &[.., down, across]) => (rows, cols, down, across),
        (&[cols], _) => (1, cols, cols as i64, 1),
        _ => bail!("{name} is a scalar, not a vector or a matrix"),
    };
    match array.stored {
        Stored::Elements(dtype) => {
            let layout = Layout::strided(dtype, rows, cols, down, across);
            Ok(if transposed { layout.transposed() } else { layout })
        }
        Stored::Packed(format) if name == "B" && transposed => {
            Ok(Layout::weights(format, cols, rows))
        }
        stored => bail!(
            "{name} is {} of {stored}, which is quantised along its last axis: give it as B, with --trans-b",
            show_shape(&array.shape)
        ),
    }
}

/// The default of the wider input's precision, or f32 where neither 16-bit type holds the other.
pub fn default_output(a: &Layout, b: &Layout) -> DType {
    let (a, b) = (a.dtype(), if b.format().is_some() { a.dtype() } else { b.dtype() });
    let wider = if (b.size(), !b.is_integer()) > (a.size(), !a.is_integer()) { b } else { a };
    match Precision::of(wider) {
        Some(_) if a != b && a.size() == 2 && b.size() == 2 => DType::F32,
        Some(precision) => precision.types().output,
        None => wider,
    }
}

impl Shape {
    /// The shape of the result.
    pub fn result(&self) -> Vec<usize> {
        let kept = [0, 1].into_iter().filter(|&axis| self.kept[axis]).map(|axis| self.matrix[axis]);
        self.batches.iter().copied().chain(kept).collect()
    }

    /// Broadcasts an array over the result.
    pub fn broadcast(&self, name: &str, array: &Array) -> Result<Stack> {
        let Stored::Elements(dtype) = array.stored else { bail!("{name} can't be quantised") };
        let result = self.result();
        let mut pairs = array.shape.iter().rev().zip(result.iter().rev());
        ensure!(
            array.shape.len() <= result.len() && pairs.all(|(&own, &of_d)| own == of_d || own == 1),
            "{name} is {}, which doesn't broadcast to the result's {}",
            show_shape(&array.shape),
            show_shape(&result)
        );
        let mut strides = aligned(&array.shape, &array.strides(), result.len());
        let mut last = strides.split_off(self.batches.len()).into_iter();
        let [down, across] = self.kept.map(|kept| if kept { last.next().unwrap_or(0) } else { 0 });
        let [rows, cols] = self.matrix;
        Ok(Stack { matrix: Layout::strided(dtype, rows, cols, down, across), strides })
    }
}
