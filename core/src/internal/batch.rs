//! Which of several products a tile belongs to, and where that product's matrices lie.
//!
//! The tiles of one product follow those of the one before. In a strided batch each has as many. The
//! groups of a grouped product are batches too, along the inner axis, but each has only some rows.
//!
//! A routed product is grouped too. Each of its *pairs* is a row and one of that row's slots. Either they are
//! sorted by expert, or each is a group of its own, and the slots are the outer axis of a batch.

use super::index::{Axis, Int};
use super::order::{TileOrder, parameters};
use crate::{DType, Layout};

/// How a kernel finds its products.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Batching {
    Single,
    Strided,
    /// Offsets on the device share out the *rows*: m, or n where the operands are swapped.
    Grouped(Axis),
}

/// How a kernel finds the experts of a routed product.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Routing {
    /// A tile has one pair. It reads that pair's route, which has this type, in the place of the offsets.
    Pairs(DType),
    /// A pass has [sorted](super::tabulate) the pairs. The kernel gathers A's rows, or reads a copy in that order.
    Sorted,
}

/// An index of i64 as one of 32 bits, from its two words. Like a negative i32, one that doesn't fit is too large.
pub fn narrow_index<I: Int>([low, high]: [I; 2]) -> I {
    high.if_below(high.constant(1), low, high.constant(u32::MAX))
}

impl<I: Int> TileOrder<I> {
    /// The batch of the tile at `index` among those of a strided batch, and its index in that one.
    pub fn in_batch(&self, index: I) -> [I; 2] {
        divide(index, self.tiles_m * self.tiles_n)
    }
}

/// The quotient and the remainder. By the inner axis's count, they are a batch's place along the
/// outer and the inner axis.
pub fn divide<I: Int>(index: I, divisor: I) -> [I; 2] {
    let quotient = index / divisor;
    [quotient, index - quotient * divisor]
}

/// The way from a matrix's first batch to the others. `S` is a stride, and `I` an index.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BatchSteps<S, I> {
    /// Along the outer and the inner axis. It is zero where the matrix broadcasts.
    pub strides: [S; 2],
    pub repeat: I,
}

impl BatchSteps<i64, u32> {
    /// In elements.
    pub fn of(layout: &Layout) -> Self {
        let (counts, strides) = (layout.batches(), layout.batch_strides());
        let strides = [0, 1].map(|axis| if counts[axis] > 1 { strides[axis] } else { 0 });
        Self { strides, repeat: layout.repeat() as u32 }
    }
}

impl<S: Copy, I: Int> BatchSteps<S, I> {
    /// Which of the stored matrices the product at this place takes.
    pub fn stored(&self, [outer, inner]: [I; 2]) -> [I; 2] {
        [outer, inner / self.repeat]
    }

    /// The offset of the matrix that the product at `place` takes. `widen` makes an index a stride.
    pub fn offset(&self, place: [I; 2], widen: impl Fn(I) -> S) -> S
    where
        S: std::ops::Add<Output = S> + std::ops::Mul<Output = S>,
    {
        let [outer, inner] = self.stored(place).map(widen);
        outer * self.strides[0] + inner * self.strides[1]
    }
}

parameters! {
    /// The groups that a pass computes, and the rows that it has. A pass that is cut from a larger
    /// product leaves out the groups below `first` and the rows below `first_row`: its matrices
    /// start there, but its offsets are still all those up to `end`.
    Groups {
        first,
        end,
        first_row,
        rows,
        /// The groups of the whole product. A route that isn't below this names none.
        all,
        /// The pairs of each row.
        slots,
        /// The words of the [table](super::tabulate) that stands in the place of the offsets, or zero. The
        /// order of any sorted pairs follows them.
        table_words,
        /// Where a kernel gathers: the pairs that share a row of A.
        sharing,
    }
}

impl Groups<u32> {
    /// All of so many `groups`, with no table.
    pub const fn whole(groups: u32, rows: u32, slots: u32) -> Self {
        Self {
            first: 0,
            end: groups,
            first_row: 0,
            rows,
            all: groups,
            slots,
            table_words: 0,
            sharing: 1,
        }
    }

    pub const fn pairs(&self) -> u32 {
        self.rows * self.slots
    }

    /// The most tiles of `tile_rows` that the groups can have, one below the other.
    pub fn most_tiles(&self, tile_rows: u32) -> u64 {
        let ragged = u64::from((self.end - self.first).min(self.pairs()));
        (u64::from(self.pairs()) + ragged * u64::from(tile_rows - 1)) / u64::from(tile_rows)
    }

    /// The pass's share of the whole product's groups, and of `all_rows`.
    pub fn shares(&self, all_rows: u32) -> [f64; 2] {
        [(self.end - self.first, self.all), (self.rows, all_rows)]
            .map(|(part, all)| f64::from(part) / f64::from(all.max(1)))
    }

    /// The groups that have rows, and the rows of each, if the whole product shares out `all_rows` evenly.
    /// A pass that is cut from it has fewer groups, which are no larger for that.
    pub fn even(&self, all_rows: u32) -> [u32; 2] {
        let (busy, [of_groups, of_rows]) = (self.all.min(all_rows).max(1), self.shares(all_rows));
        let own = (f64::from(busy) * of_groups.min(of_rows)).round().max(1.0);
        [own as u32, all_rows.div_ceil(busy).min(self.rows)]
    }

    /// The same for routes at random. The rows are a standard deviation above the mean, as a tile that is
    /// just too small costs a second.
    pub fn random(&self) -> [u32; 2] {
        let mean = f64::from(self.pairs()) / f64::from(self.all);
        let busy = 1.0 - 1.0 / (1.0 + mean * (1.0 + mean / 2.0 * (1.0 + mean / 3.0)));
        let rows = (mean / busy.max(f64::MIN_POSITIVE)).max(1.0);
        let groups = (busy * f64::from(self.end - self.first)).ceil().max(1.0);
        [groups as u32, ((rows + (rows - 1.0).sqrt()) as u32).min(self.pairs().max(1))]
    }
}

/// A walk along the groups. To find the tile at some index, a kernel goes on while that isn't below
/// `end_tile`. If it would pass the last group, there is no such tile.
///
/// Any offsets give rows that are inside the matrices, and that no other group has: an offset is
/// taken as at least the one before it, and from 0 to the number of rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GroupWalk<I> {
    /// The offset that was read last. It ends the current group, whose number is one less.
    pub read: I,
    /// The current group's rows, and its tiles.
    pub rows: [I; 2],
    pub first_tile: I,
    pub end_tile: I,
}

impl<I: Int> Groups<I> {
    /// The bits of an i32 offset, as a row of the pass.
    pub(super) fn row(&self, offset: I) -> I {
        let positive = offset.if_below(offset.constant(1 << 31), offset, offset.constant(0));
        positive.beyond(self.first_row).at_most(self.rows)
    }

    /// Before the first group, given the first offset.
    pub fn start(&self, offset: I) -> GroupWalk<I> {
        let (zero, row) = (offset.constant(0), self.row(offset));
        GroupWalk { read: zero, rows: [row, row], first_tile: zero, end_tile: zero }
    }

    /// At the next group, given the offset after `walk.read`. A group has `across` tiles for every
    /// `tile_rows` of its rows.
    pub fn advance(
        &self,
        walk: GroupWalk<I>,
        offset: I,
        tile_rows: u32,
        across: I,
    ) -> GroupWalk<I> {
        let rows = self.row(offset).beyond(walk.rows[1]);
        let tiles = rows.plus(tile_rows - 1).over(tile_rows) * across;
        GroupWalk {
            read: walk.read.plus(1),
            rows: [walk.rows[1], walk.rows[1] + rows],
            first_tile: walk.end_tile,
            end_tile: walk.end_tile + walk.read.if_below(self.first, offset.constant(0), tiles),
        }
    }

    /// At the group of the tile at `index`, given the table's entry for its row of tiles, `index / across`.
    pub fn recall(&self, [group, start, end, above]: [I; 4], index: I, across: I) -> GroupWalk<I> {
        let end_tile = start.if_below(end, index.plus(1), index.constant(0));
        GroupWalk { read: group.plus(1), rows: [start, end], first_tile: above * across, end_tile }
    }

    /// The row and the slot of the pair that has the tile at `index`.
    pub fn pair(&self, index: I, across: I) -> [I; 2] {
        divide(index / across, self.slots)
    }

    /// At that pair's own group, given its `row` and its route. It has no tiles if the expert is another pass's. A route
    /// that isn't below `all` makes the pair *void*: its tiles have no k, and their elements are zeros.
    pub fn alone(&self, row: I, route: I, index: I, across: I) -> GroupWalk<I> {
        let (none, next) = (index.constant(0), index.plus(1));
        let later = route.if_below(self.end, next, route.if_below(self.all, none, next));
        let last = self.end - index.constant(1);
        GroupWalk {
            read: route.if_below(self.first, self.first, route.at_most(last)).plus(1),
            rows: [row, row.plus(1)],
            first_tile: index / across * across,
            end_tile: route.if_below(self.first, none, later),
        }
    }

    /// The current group's place among the pass's batches.
    pub fn place(&self, walk: &GroupWalk<I>) -> [I; 2] {
        [self.first.constant(0), walk.read - self.first.plus(1)]
    }
}

impl<I: Int> GroupWalk<I> {
    /// The fields, in order. A kernel keeps a variable for each.
    pub fn values(self) -> impl Iterator<Item = I> {
        [self.read, self.rows[0], self.rows[1], self.first_tile, self.end_tile].into_iter()
    }

    pub fn map(self, change: impl Fn(I) -> I) -> Self {
        let [read, first_tile, end_tile] = [self.read, self.first_tile, self.end_tile].map(&change);
        Self { read, rows: self.rows.map(change), first_tile, end_tile }
    }

    /// The row and column of D at which the current group's tile at `index` starts.
    pub fn origin(&self, order: TileOrder<I>, along: Axis, tile: [u32; 2], index: I) -> [I; 2] {
        let ([first, end], axis) = (self.rows, usize::from(along == Axis::N));
        let mut tiles = [order.tiles_m, order.tiles_n];
        tiles[axis] = (end - first).plus(tile[axis] - 1).over(tile[axis]);
        let order = TileOrder { tiles_m: tiles[0], tiles_n: tiles[1], ..order };
        let position = order.position(index - self.first_tile);
        let mut origin = [0, 1].map(|axis| position[axis].times(tile[axis]));
        origin[axis] = origin[axis] + first;
        origin
    }
}
