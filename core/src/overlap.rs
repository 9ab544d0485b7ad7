//! Whether strided matrices share bytes. Blocks of one matrix interleave without sharing any, so
//! comparing their spans isn't enough.

use crate::Layout;
use crate::internal::sort::sort_by;

/// How many partial sums a search may try. Matrices with a pitch in common need a handful; when
/// unrelated pitches use it up, they are taken to overlap.
const BUDGET: u32 = 1 << 20;

/// Whether two elements of a valid matrix, or of its batch, lie at one address.
pub(crate) fn overlaps_itself(matrix: &Layout) -> bool {
    !matrix.is_empty() && (rows_overlap(matrix) || batches_overlap(matrix))
}

fn rows_overlap(matrix: &Layout) -> bool {
    let (rows, cols) = (matrix.rows() as u64, matrix.cols() as u64);
    let (down, across) = (matrix.row_stride().unsigned_abs(), matrix.col_stride().unsigned_abs());
    if down == 0 || across == 0 {
        return (down == 0 && rows > 1) || (across == 0 && cols > 1);
    }
    // The least solution of i·down = j·across.
    let divisor = gcd(down, across);
    across / divisor < rows && down / divisor < cols
}

/// Whether a step or more along some axis can be undone by steps, either way, along finer ones.
fn batches_overlap(matrix: &Layout) -> bool {
    if matrix.batches() == [1, 1] {
        return false;
    }
    let mut axes: Vec<Axis> = axes_in_bytes(matrix).take(4).filter(|it| it.steps > 0).collect();
    sort_by(&mut axes, |x, y| x.stride.cmp(&y.stride));
    let undone = |index: usize| {
        let (axis, finer) = (&axes[index], &axes[..index]);
        // Counted from their farthest step back, the finer axes have twice the steps.
        let back: i128 = finer.iter().map(|it| it.stride * it.steps).sum();
        let both_ways = finer.iter().map(|it| Axis { steps: 2 * it.steps, ..*it });
        let all: Vec<Axis> = both_ways.chain([Axis { steps: axis.steps - 1, ..*axis }]).collect();
        axis.stride == 0
            || (back >= axis.stride && reaches(&all, back - axis.stride, &mut { BUDGET }))
    };
    (0..axes.len()).any(undone)
}

/// Whether two valid matrices share a byte, when their buffers start at these addresses.
pub(crate) fn overlap(x: &Layout, x_buffer: u64, y: &Layout, y_buffer: u64) -> bool {
    let (Ok(x_span), Ok(y_span)) = (x.span(), y.span()) else { return true };
    let at = |buffer: u64, offset: u64| i128::from(buffer) + i128::from(offset);
    let (x_start, y_end) = (at(x_buffer, x_span.start), at(y_buffer, y_span.end));
    let apart = y_end <= x_start || at(x_buffer, x_span.end) <= at(y_buffer, y_span.start);
    if x.is_empty() || y.is_empty() || apart {
        return false;
    }
    // Count x's bytes up from its first and y's down from its last. They meet if some number of
    // steps along each axis adds up to the distance between the two.
    let mut axes: Vec<Axis> = [x, y].into_iter().flat_map(axes_in_bytes).collect();
    axes.retain(|axis| axis.stride > 0 && axis.steps > 0);
    sort_by(&mut axes, |x, y| x.stride.cmp(&y.stride));
    // An axis that continues a finer one without a gap only lengthens it.
    axes.dedup_by(|coarse, fine| {
        let ratio = coarse.stride / fine.stride;
        let continues = coarse.stride % fine.stride == 0 && ratio <= fine.steps + 1;
        fine.steps += if continues { ratio * coarse.steps } else { 0 };
        continues
    });
    reaches(&axes, y_end - 1 - x_start, &mut { BUDGET })
}

struct Axis {
    stride: i128,
    steps: i128,
}

/// The matrix's four axes, and then the bytes of an element.
fn axes_in_bytes(matrix: &Layout) -> impl Iterator<Item = Axis> + use<> {
    let size = i128::from(matrix.dtype().size());
    let axis = |(steps, stride): (i64, i64)| Axis {
        stride: i128::from(stride).abs() * size,
        steps: steps.into(),
    };
    matrix.axes().map(axis).into_iter().chain([Axis { stride: 1, steps: size - 1 }])
}

/// Whether steps along `axes`, which are sorted from fine to coarse, can add up to `distance`.
fn reaches(axes: &[Axis], distance: i128, budget: &mut u32) -> bool {
    let Some((coarsest, finer)) = axes.split_last() else { return distance == 0 };
    let finer_reach: i128 = finer.iter().map(|axis| axis.stride * axis.steps).sum();
    let fewest = ((distance - finer_reach).max(0) + coarsest.stride - 1) / coarsest.stride;
    let most = (distance / coarsest.stride).min(coarsest.steps);
    (fewest..=most).any(|steps| {
        *budget = budget.saturating_sub(1);
        *budget == 0 || reaches(finer, distance - steps * coarsest.stride, budget)
    })
}

fn gcd(x: u64, y: u64) -> u64 {
    if y == 0 { x } else { gcd(y, x % y) }
}
