//! Cuts a product into pieces that each fit the bindings, the grid and the time of one dispatch.

use super::product::{Operand, Product};
use crate::Layout;
use crate::internal::index::{Axis, Shape};
use crate::internal::policy::Placed;
use crate::internal::target::DispatchLimits;

/// With fewer tiles than this a piece leaves the device idle, so k is cut instead.
const FEWEST_TILES: u64 = 64;

/// The size of the pieces of `product`, for a kernel that has this `tile`.
pub(super) fn piece_size(product: &Product, tile: Shape, limits: &DispatchLimits) -> Shape {
    let mut piece = product.size();
    while let Some(axis) = axis_to_cut(product, piece, tile, limits) {
        // Whole tiles, or powers of two, keep the pieces as aligned as the product is.
        let (extent, step) = (piece.along(axis), tile.along(axis));
        let half = if extent > step {
            extent.div_ceil(2).next_multiple_of(step)
        } else {
            extent.next_power_of_two() / 2
        };
        match axis {
            Axis::M => piece.m = half,
            Axis::N => piece.n = half,
            Axis::K => piece.k = half,
        }
    }
    piece
}

fn axis_to_cut(
    product: &Product,
    piece: Shape,
    tile: Shape,
    limits: &DispatchLimits,
) -> Option<Axis> {
    let inputs = [Placed::a(product.a.layout), Placed::b(product.b.layout)];
    let outputs = product.c.into_iter().chain([product.d]).map(|it| Placed::output(it.layout));
    // A binding starts at an aligned offset before the first element, and ends with a whole vector.
    let room = limits.binding_bytes - 2 * u64::from(limits.binding_alignment.max(16));
    for matrix in inputs.into_iter().chain(outputs).filter(|it| !it.layout.is_empty()) {
        let reach = |axis: Axis| {
            u64::from(piece.along(axis) - 1) * matrix.lines(axis).col_stride().unsigned_abs()
        };
        let [down, across] = matrix.axes;
        if (reach(down) + reach(across) + 1) * u64::from(matrix.layout.dtype().size()) > room {
            return Some(if reach(down) > reach(across) { down } else { across });
        }
    }
    let [down, across] =
        [Axis::M, Axis::N].map(|axis| piece.along(axis).div_ceil(tile.along(axis)));
    let (tiles, longer) =
        (u64::from(down) * u64::from(across), if down > across { Axis::M } else { Axis::N });
    let work = tiles as f64 * Shape { k: piece.k, ..tile }.volume();
    let too_slow = work > limits.work as f64;
    if tiles > limits.blocks.into() || (too_slow && tiles > FEWEST_TILES) {
        Some(longer)
    } else {
        (too_slow && piece.k > tile.k).then_some(Axis::K)
    }
}

/// How many pieces there are along m, n and k. An empty k has one.
pub(super) fn piece_counts(size: Shape, piece: Shape) -> [u32; 3] {
    [Axis::M, Axis::N, Axis::K]
        .map(|axis| size.along(axis).div_ceil(piece.along(axis).max(1)).max(1))
}

/// The piece of `product` that has this index along m, n and k.
pub(super) fn piece_at(product: &Product, piece: Shape, index: [u32; 3]) -> Product {
    let size = product.size();
    if piece == size {
        return *product;
    }
    let range = |axis: Axis, index: u32| {
        let start = index * piece.along(axis);
        (start as usize, piece.along(axis).min(size.along(axis) - start) as usize)
    };
    let [m, n, k] = [range(Axis::M, index[0]), range(Axis::N, index[1]), range(Axis::K, index[2])];
    let block = |Operand { slot, layout }, (row, rows), (col, cols)| {
        let part =
            Layout::strided(layout.dtype(), rows, cols, layout.row_stride(), layout.col_stride());
        Operand { slot, layout: part.with_offset(layout.index(row, col)) }
    };
    Product {
        a: block(product.a, m, k),
        b: block(product.b, k, n),
        c: product.c.map(|c| block(c, m, n)),
        d: block(product.d, m, n),
        ..*product
    }
}
