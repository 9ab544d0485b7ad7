//! Whether strided matrices share bytes. Blocks of one matrix interleave without sharing any, so
//! comparing their spans isn't enough.

use crate::Layout;

/// How many partial sums a search may try. Matrices with a pitch in common need a handful; when
/// unrelated pitches use it up, they are taken to overlap.
const BUDGET: u32 = 1 << 20;

/// Whether two elements of the matrix lie at one address.
pub(crate) fn overlaps_itself(matrix: &Layout) -> bool {
    let (rows, cols) = (matrix.rows() as u64, matrix.cols() as u64);
    let (down, across) = (matrix.row_stride().unsigned_abs(), matrix.col_stride().unsigned_abs());
    if matrix.is_empty() {
        return false;
    }
    if down == 0 || across == 0 {
        return (down == 0 && rows > 1) || (across == 0 && cols > 1);
    }
    // The least solution of i·down = j·across.
    let divisor = gcd(down, across);
    across / divisor < rows && down / divisor < cols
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
    axes.sort_by_key(|axis| axis.stride);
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

fn axes_in_bytes(matrix: &Layout) -> [Axis; 3] {
    let size = i128::from(matrix.dtype().size());
    let axis = |stride: i64, extent: usize| Axis {
        stride: i128::from(stride).abs() * size,
        steps: extent as i128 - 1,
    };
    [
        axis(matrix.row_stride(), matrix.rows()),
        axis(matrix.col_stride(), matrix.cols()),
        Axis { stride: 1, steps: size - 1 },
    ]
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
