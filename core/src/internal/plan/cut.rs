//! Cuts a product into pieces that each fit the bindings, the grid and the time of one dispatch.
//!
//! Whether k is cut depends on k and the strides alone. So a launch within a plan's bounds needs no
//! running sum, and no kernel for one, that the plan lacks.

use std::ops::Range;

use super::product::{Operand, Product};
use crate::internal::batch::{BatchSteps, Groups, Routing};
use crate::internal::index::Axis;
use crate::internal::operands::{Role, Slot};
use crate::internal::packing::{CHUNK, VECTOR_WORDS};
use crate::internal::policy::Policy;
use crate::internal::target::DispatchLimits;
use crate::internal::types::{SCALE_BLOCK, Types};

/// Something for each axis of a batch of products.
pub(super) type Axes<T> = [T; 5];
pub(super) const OUTER: usize = 0;
pub(super) const INNER: usize = 1;
pub(super) const M: usize = 2;
pub(super) const N: usize = 3;
pub(super) const K: usize = 4;

/// Fewer blocks than this leave a device idle, and take no less time.
const FEWEST_BLOCKS: u32 = 32;

pub(super) fn extents(product: &Product) -> Axes<u32> {
    let size = product.size();
    [product.batches[0], product.batches[1], size.m, size.n, size.k]
}

/// How one axis of a matrix follows an axis of the product: `steps` for every `per` of that.
#[derive(Clone, Copy)]
struct Follows {
    axis: usize,
    steps: u32,
    per: u32,
}

const fn along(axis: usize) -> Follows {
    Follows { axis, steps: 1, per: 1 }
}

impl Follows {
    fn range(&self, piece: &Axes<Range<u32>>) -> Range<usize> {
        let [start, end] = [piece[self.axis].start, piece[self.axis].end].map(|it| it as u64);
        let (steps, per) = (u64::from(self.steps), u64::from(self.per));
        (start / per * steps) as usize..(end.div_ceil(per) * steps) as usize
    }

    /// The most steps from the first to the last, in a piece of these extents.
    fn reach(&self, piece: &Axes<u32>) -> u64 {
        let extent = u64::from(piece[self.axis]);
        match self.axis {
            // Such a piece may start in the middle of a matrix's repeats.
            INNER => (extent - 1).div_ceil(self.per.into()),
            _ => extent.div_ceil(self.per.into()) * u64::from(self.steps) - 1,
        }
    }
}

/// The axis that any groups share out.
fn rows_of(product: &Product) -> usize {
    if matches!(product.groups, Some((_, Axis::N))) { N } else { M }
}

/// Replaces each matrix of the product, given what its rows and its columns follow.
fn map_matrices(
    product: &Product,
    types: &Types,
    mut convert: impl FnMut(Operand, [Follows; 2]) -> Operand,
) -> Product {
    let (blocks, like_d) = (|axis, per| Follows { axis, steps: 1, per }, [along(M), along(N)]);
    let scales = types.scale_blocks.map_or([like_d; 2], |[rows, cols]| {
        [[blocks(M, rows), blocks(K, SCALE_BLOCK)], [blocks(K, SCALE_BLOCK), blocks(N, cols)]]
    });
    let planes = product.planes.zip(types.weights).map(|([codes, records], (packing, columns))| {
        let words = |steps| Follows { axis: if columns == Axis::M { M } else { N }, steps, per: 1 };
        let lines = Follows { axis: K, steps: packing.lines(packing.unit()), per: packing.unit() };
        [
            convert(codes, [lines, words(VECTOR_WORDS)]),
            convert(records, [blocks(K, CHUNK), words(packing.record_words())]),
        ]
    });
    let unsorted = product.unsorted.zip(types.weights).map(|([whole, order], (_, columns))| {
        let all_of_k = Follows { axis: K, steps: whole.layout.cols() as u32, per: u32::MAX };
        let (rows, one) =
            (along(if columns == Axis::M { N } else { M }), Follows { steps: 1, ..all_of_k });
        [convert(whole, [rows, all_of_k]), convert(order, [one, along(K)])]
    });
    let extra = |(slot, &operand): (Slot, &Operand)| match slot.role() {
        Role::Indices => (slot, operand),
        Role::Routing => (slot, convert(operand, [along(rows_of(product)), along(OUTER)])),
        Role::Scale(axis) => (slot, convert(operand, scales[axis as usize])),
        _ => (slot, convert(operand, like_d)),
    };
    let extras = product.extras.iter().map(extra).collect();
    Product {
        a: convert(product.a, [along(M), along(K)]),
        b: convert(product.b, [along(K), along(N)]),
        c: product.c.map(|c| convert(c, like_d)),
        d: convert(product.d, like_d),
        extras,
        planes,
        unsorted,
        ..*product
    }
}

/// What the outer and the inner axis of a matrix's batch follow.
const fn batch_axes(operand: &Operand) -> [Follows; 2] {
    [along(OUTER), Follows { axis: INNER, steps: 1, per: operand.layout.repeat() as u32 }]
}

/// The part of `product` that has these ranges.
pub(super) fn piece_at(product: &Product, types: &Types, ranges: &Axes<Range<u32>>) -> Product {
    let mut piece = map_matrices(product, types, |operand, follows| {
        let (whole, [rows, cols]) = (operand.layout, follows.map(|it| it.range(ranges)));
        let (steps, mut counts) = (BatchSteps::of(&whole), whole.batches());
        for (count, follows) in counts.iter_mut().zip(batch_axes(&operand)) {
            *count = follows.range(ranges).len().min(*count);
        }
        let batch = steps.offset([ranges[OUTER].start, ranges[INNER].start], i64::from);
        let layout = whole
            .reshaped([rows.len(), cols.len()], [whole.row_stride(), whole.col_stride()])
            .with_batches(counts, steps.strides)
            .with_offset(whole.index(rows.start, cols.start).wrapping_add_signed(batch));
        Operand { layout, ..operand }
    });
    piece.batches = [OUTER, INNER].map(|axis| ranges[axis].len() as u32);
    piece.groups = product.groups.map(|(groups, along)| {
        let (Range { start: first, end }, rows) =
            (ranges[INNER].clone(), &ranges[rows_of(product)]);
        (Groups { first, end, first_row: rows.start, rows: rows.len() as u32, ..groups }, along)
    });
    piece
}

/// A product that isn't empty, and all that bounds its pieces.
pub(super) struct Cutter<'a> {
    pub product: &'a Product,
    pub up: Option<&'a Product>,
    pub policy: &'a Policy,
    /// The blocks that share a tile's k.
    pub slices: u32,
    pub limits: DispatchLimits,
    /// The k of the pieces, if that mustn't depend on the kernel.
    pub depth: Option<u32>,
    /// Whether the workspace has room for a piece of these extents, if that has a running sum, or else none.
    pub has_room: &'a dyn Fn(&Axes<u32>, bool) -> bool,
}

impl Cutter<'_> {
    /// The extents of the pieces, unless even the smallest is larger than a binding.
    pub fn piece_size(&self) -> Option<Axes<u32>> {
        let (whole, tile) = (extents(self.product), self.policy.output_tile());
        // A row's slots stay together.
        let kept = usize::from(self.product.routing.is_some());
        // The smallest piece that room is a reason for: a tile, or one routed row of it.
        let smallest_fits = |depth| {
            let mut piece = [1, 1, whole[M].min(tile.m), whole[N].min(tile.n), depth];
            if kept > 0 {
                (piece[OUTER], piece[rows_of(self.product)]) = (whole[OUTER], 1);
            }
            (self.has_room)(&piece, depth < whole[K])
        };
        let mut piece = whole;
        let quick = || self.own_depth(true).filter(|&depth| smallest_fits(depth));
        piece[K] = self.depth.or_else(quick).or_else(|| self.own_depth(false))?;
        let (sums, can_fit) = (piece[K] < whole[K], smallest_fits(piece[K]));
        loop {
            let axis = match self.reaches(&piece).iter().find(|it| self.overflows(it)) {
                Some(reach) => (kept..K).max_by_key(|&axis| reach[axis])?,
                None if can_fit && !(self.has_room)(&piece, sums) => self.roomiest(&piece),
                None if self.has_too_many_tiles(&piece) => self.longest(&piece),
                None => return Some(piece),
            };
            piece[axis] = self.half(axis, piece[axis])?;
        }
    }

    /// The k of the pieces. Only if there is room for a running sum is k cut for the sake of time.
    fn own_depth(&self, can_sum: bool) -> Option<u32> {
        let mut piece = extents(self.product);
        // A sixteenth of each binding is left for the other axes.
        while self.reaches(&piece).iter().any(|reach| reach[K] > self.room() / 16 * 15) {
            piece[K] = self.half(K, piece[K])?;
        }
        let fewest = f64::from(FEWEST_BLOCKS.max(self.slices)) / f64::from(self.slices);
        while can_sum && piece[K] > self.step(K) && self.is_slow(fewest, &piece) {
            piece[K] = self.half(K, piece[K])?;
        }
        Some(piece[K])
    }

    /// A binding starts at an aligned offset before the first element, and ends with a whole vector.
    fn room(&self) -> u64 {
        self.limits.binding_bytes - 2 * u64::from(self.limits.binding_alignment.max(16))
    }

    fn overflows(&self, reach: &Axes<u64>) -> bool {
        reach.iter().fold(0, |sum: u64, &it| sum.saturating_add(it)) > self.room()
    }

    /// For each matrix, the bytes that a piece spans along each axis.
    fn reaches(&self, piece: &Axes<u32>) -> Vec<Axes<u64>> {
        let all = [self.product].into_iter().chain(self.up);
        all.flat_map(|product| self.reaches_of(product, piece)).collect()
    }

    fn reaches_of(&self, product: &Product, piece: &Axes<u32>) -> Vec<Axes<u64>> {
        let mut reaches = Vec::new();
        map_matrices(product, &self.policy.types, |operand, follows| {
            let (layout, mut reach) = (operand.layout, [0; 5]);
            if !layout.is_empty() && layout.format().is_none() {
                let strides =
                    [[layout.row_stride(), layout.col_stride()], BatchSteps::of(&layout).strides];
                for (follows, stride) in [follows, batch_axes(&operand)]
                    .as_flattened()
                    .iter()
                    .zip(strides.as_flattened())
                {
                    reach[follows.axis] += follows.reach(piece)
                        * stride.unsigned_abs()
                        * u64::from(layout.dtype().size());
                }
                reaches.push(reach);
            }
            operand
        });
        // A binding for both planes spans whole matrices, however k is cut. The codes come first.
        if let Some(([codes, records], true)) =
            product.planes.zip(Some(self.policy.types.planes_share_a_binding()))
        {
            let end = records.layout.index(records.layout.rows(), 0);
            reaches[0][K] = 4 * (end - codes.layout.offset());
        }
        reaches
    }

    /// Pieces that are whole steps, or powers of two, are as aligned as the product is. They also
    /// lie in whole blocks of scales, or within one.
    fn step(&self, axis: usize) -> u32 {
        let (tile, types) = (self.policy.output_tile(), self.policy.types);
        let [rows, cols] = types.scale_blocks.unwrap_or([1, 1]);
        let depth = types.weights.map(|_| CHUNK).or(types.scale_blocks.map(|_| SCALE_BLOCK));
        [1, 1, tile.m.max(rows), tile.n.max(cols), tile.k.max(depth.unwrap_or(1))][axis]
    }

    fn half(&self, axis: usize, extent: u32) -> Option<u32> {
        let step = self.step(axis);
        let half = match extent > step {
            true => extent.div_ceil(2).next_multiple_of(step),
            false => extent.next_power_of_two() / 2,
        };
        let least = if axis == K && self.product.planes.is_some() { CHUNK } else { 1 };
        (half >= least).then_some(half)
    }

    fn is_slow(&self, tiles: f64, piece: &Axes<u32>) -> bool {
        let tile = self.policy.tile;
        tiles * f64::from(piece[K].div_ceil(tile.k)) * tile.volume() > self.limits.work as f64
    }

    fn has_too_many_tiles(&self, piece: &Axes<u32>) -> bool {
        let first = piece_at(self.product, &self.policy.types, &piece.map(|extent| 0..extent));
        let (_, tiles) = first.tiling(self.policy.output_tile(), 1);
        tiles > self.limits.blocks.into() || (tiles > 1 && self.is_slow(tiles as f64, piece))
    }

    /// The axis that has the most tiles. The products of a batch share nothing, so they part first.
    fn longest(&self, piece: &Axes<u32>) -> usize {
        let tile = self.policy.output_tile();
        let mut tiles =
            [piece[OUTER], piece[INNER], piece[M].div_ceil(tile.m), piece[N].div_ceil(tile.n)];
        if let Some(routing) = self.product.routing {
            let rows = rows_of(self.product);
            (tiles[OUTER], tiles[rows]) =
                (0, piece[rows].min(tiles[rows].saturating_mul(piece[OUTER])));
            // Each piece would have a tile for every pair, whatever its experts.
            if routing != Routing::Sorted {
                (tiles[INNER], tiles[rows]) = (0, piece[rows]);
            }
        }
        // A group adds a tile only by leaving one partly empty, so fewer groups have no fewer tiles of one row.
        if self.product.groups.is_some_and(|(_, along)| tile.along(along) == 1) {
            tiles[INNER] = 0;
        }
        let batch = (0..M).find(|&axis| tiles[axis] > 1 && self.product.groups.is_none());
        batch.or((0..K).max_by_key(|&axis| tiles[axis])).unwrap_or(N)
    }

    /// The axis whose cut frees the most workspace. All that routes need there grows with the rows.
    fn roomiest(&self, piece: &Axes<u32>) -> usize {
        let rows = rows_of(self.product);
        match self.product.routing {
            Some(_) if piece[rows] > 1 => rows,
            _ => self.longest(piece),
        }
    }
}
