//! The rules of `numpy.matmul`, for arrays of one or two axes.

use anygemm::{DType, Layout, Precision, Problem};
use anyhow::{Result, bail, ensure};

use super::array::{Array, show_shape};

/// The product of two arrays, each perhaps transposed, and the shape of its result. A vector is a row
/// on the left and a column on the right, and the result loses that axis.
pub fn product(
    [(a, trans_a), (b, trans_b)]: [(&Array, bool); 2],
    output: Option<DType>,
) -> Result<(Problem, Vec<usize>)> {
    let left = matrix("A", a, trans_a && a.shape.len() != 1)?;
    let right = matrix("B", b, trans_b || b.shape.len() == 1)?;
    if left.cols() != right.rows() {
        let shown = |array: &Array, transposed: bool| {
            show_shape(&array.shape) + if transposed { " transposed" } else { "" }
        };
        let hint = match (left.cols() == right.cols() && b.shape.len() == 2, trans_b) {
            (true, false) => " (--trans-b would make them fit)",
            (true, true) => " (they fit without --trans-b)",
            _ => "",
        };
        bail!(
            "the shapes don't match: A is {} and B is {}, so A has {} columns and B has {} rows{hint}",
            shown(a, trans_a),
            shown(b, trans_b),
            left.cols(),
            right.rows(),
        );
    }
    let (m, n) = (left.rows(), right.cols());
    let d = Layout::row_major(output.unwrap_or(default_output(a.dtype, b.dtype)), m, n);
    let kept = [(m, a), (n, b)].into_iter().filter(|(_, array)| array.shape.len() == 2);
    Ok((Problem::new(left, right, d)?, kept.map(|(extent, _)| extent).collect()))
}

/// A vector is a row.
fn matrix(name: &str, array: &Array, transposed: bool) -> Result<Layout> {
    let layout = match (&array.shape[..], &array.strides()[..]) {
        (&[rows, cols], &[down, across]) => Layout::strided(array.dtype, rows, cols, down, across),
        (&[cols], _) => Layout::row_major(array.dtype, 1, cols),
        ([], _) => bail!("{name} is a scalar, not a vector or a matrix"),
        (shape, _) => bail!(
            "{name} is {}, but batches aren't supported: an operand has one or two axes",
            show_shape(shape)
        ),
    };
    Ok(if transposed { layout.transposed() } else { layout })
}

/// The default of the wider input's precision, or f32 where neither 16-bit type holds the other.
fn default_output(a: DType, b: DType) -> DType {
    let wider = if (b.size(), !b.is_integer()) > (a.size(), !a.is_integer()) { b } else { a };
    match Precision::of(wider) {
        Some(_) if a != b && a.size() == 2 && b.size() == 2 => DType::F32,
        Some(precision) => precision.types().output,
        None => wider,
    }
}

/// The layout that broadcasts `c` over D. `kept` says whether the result has D's rows and its columns.
pub fn broadcast(c: &Array, d: Layout, kept: [bool; 2], result: &[usize]) -> Result<Layout> {
    let aligned = c.shape.iter().rev().zip(result.iter().rev());
    let fits =
        c.shape.len() <= result.len() && aligned.into_iter().all(|(&c, &d)| c == d || c == 1);
    ensure!(
        fits,
        "C is {}, which doesn't broadcast to the result's {}",
        show_shape(&c.shape),
        show_shape(result)
    );
    let mut strides = [0; 2];
    let axes = [1, 0].into_iter().filter(|&axis| kept[axis]);
    for (axis, (&extent, stride)) in axes.zip(c.shape.iter().zip(c.strides()).rev()) {
        strides[axis] = if extent == 1 { 0 } else { stride };
    }
    Ok(Layout::strided(c.dtype, d.rows(), d.cols(), strides[0], strides[1]))
}
