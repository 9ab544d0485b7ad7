//! Which block computes what: the order of tiles, and how their k is shared out.
//!
//! The host fills these records with `u32`s. A kernel reads the same fields as parameters and calls
//! the same methods.

use super::index::{Int, Shape};
use crate::Split;

/// Declares a record of integers that kernels take as parameters, field by field.
macro_rules! parameters {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[repr(C)]
        pub struct $name<I> {
            $($(#[$field_doc])* pub $field: I),+
        }

        impl<I: Copy> $name<I> {
            /// Makes each field, in order, from its name.
            pub fn from_names(mut field: impl FnMut(&'static str) -> I) -> Self {
                Self { $($field: field(stringify!($field))),+ }
            }

            /// The fields, in order.
            pub fn values(&self) -> impl Iterator<Item = I> + use<I> {
                [$(self.$field),+].into_iter()
            }
        }
    };
}
pub(super) use parameters;

parameters! {
    /// The order of D's tiles: down the columns of one band of rows, then back along the next band.
    /// Blocks that run together then cover a compact patch, whose A and B stay in the L2 cache.
    TileOrder {
        tiles_m,
        tiles_n,
        /// Rows of tiles in a band.
        band,
    }
}

impl TileOrder<u32> {
    /// The order for `resident` blocks at a time, whose patch is as square as can be.
    pub fn new(size: Shape, tile: Shape, resident: u32) -> Self {
        let (tiles_m, tiles_n) = (size.m.div_ceil(tile.m), size.n.div_ceil(tile.n));
        let band = (resident * tile.n / tile.m).isqrt().max(1);
        // Bands of equal height, so that the last isn't a sliver.
        let bands = (tiles_m / band).max(1);
        Self { tiles_m, tiles_n, band: tiles_m.div_ceil(bands).max(1) }
    }

    pub fn tiles(&self) -> u64 {
        u64::from(self.tiles_m) * u64::from(self.tiles_n)
    }
}

impl<I: Int> TileOrder<I> {
    /// The row and column, in tiles, of the tile at `index` in the order.
    pub fn position(&self, index: I) -> [I; 2] {
        let per_band = self.band * self.tiles_n;
        let band = index / per_band;
        let (top, within) = (band * self.band, index - band * per_band);
        let height = self.band.at_most(self.tiles_m - top);
        let column = within / height;
        let backwards = self.tiles_n - column.plus(1);
        let row = top + (within - column * height);
        [row, band.modulo(2).if_below(index.constant(1), column, backwards)]
    }
}

parameters! {
    /// How tiles become *units* of work.
    ///
    /// The first `whole` tiles are a unit each. The k tiles of the others, the *tail*, are laid end
    /// to end, `span` steps apart, and each worker takes `share` steps. Split-K pads the span to a
    /// whole number of shares. Stream-K doesn't, so a worker may have a second unit, in the next
    /// tile. A unit of the tail leaves its sums in a slot of the workspace, for a reduce pass.
    Partition {
        units,
        k_tiles,
        whole,
        workers,
        share,
        span,
        /// Steps in the tail.
        steps,
    }
}

/// One unit of work: some k tiles of one tile of D.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Unit<I> {
    /// The tile's index in the [`TileOrder`].
    pub tile: I,
    pub first_k_tile: I,
    /// Under stream-K this may be zero. Then the unit has no tile and no slot.
    pub k_tiles: I,
    /// Where a unit of the tail leaves its sums.
    pub slot: I,
}

/// Under stream-K, a shorter share costs more to store and add up than to compute.
const LEAST_SHARE: u32 = 4;

impl Partition<u32> {
    /// Every tile is one unit.
    pub const fn unsplit(tiles: u32, k_tiles: u32) -> Self {
        Self { units: tiles, k_tiles, whole: tiles, workers: 1, share: 1, span: 1, steps: 0 }
    }

    /// Shares out `tiles` for `resident` blocks at a time. The result has no tail if there is
    /// nothing to split, or too much to count in 31 bits.
    pub fn new(tiles: u32, k_tiles: u32, split: Split, resident: u32) -> Self {
        let with_tail = |tail: u32, share: u32, span: u32, units_per_worker: u32| {
            let fits = |count: &u32| i32::try_from(*count).is_ok();
            let steps = tail.checked_mul(span).filter(fits).filter(|_| share < k_tiles)?;
            let (whole, workers) = (tiles - tail, steps.div_ceil(share));
            let units = workers.checked_mul(units_per_worker)?.checked_add(whole).filter(fits)?;
            (tail > 0).then_some(Self { units, k_tiles, whole, workers, share, span, steps })
        };
        let in_slices = |tail: u32, slices: u32| {
            let share = k_tiles.div_ceil(slices.max(1)).max(1);
            with_tail(tail, share, k_tiles.next_multiple_of(share), 1)
        };
        let tail = tiles % resident;
        let partition = match split {
            Split::None => None,
            Split::Slices(slices) => in_slices(tiles, slices),
            Split::Stream if tail == 0 => None,
            // Blocks in equal slices read the same k at the same time, which suits the L2 cache.
            Split::Stream if resident % tail <= resident / 8 => {
                in_slices(tail, (resident / tail).min(k_tiles / LEAST_SHARE))
            }
            Split::Stream => {
                let share = (u64::from(tail) * u64::from(k_tiles)).div_ceil(resident.into());
                with_tail(tail, (share as u32).max(LEAST_SHARE), k_tiles, 2).map(|partition| {
                    // A persistent block takes every `resident`th unit: give it both of a worker's.
                    Self { workers: resident, units: partition.whole + 2 * resident, ..partition }
                })
            }
        };
        partition.unwrap_or(Self::unsplit(tiles, k_tiles))
    }

    /// Tiles in the tail.
    pub const fn tail(&self) -> u32 {
        self.steps / self.span
    }

    /// Whether the tail's workers start anywhere along k, so that each may have two units.
    pub const fn is_streamed(&self) -> bool {
        self.units > self.whole + self.workers
    }

    /// The blocks that share each tile under split-K.
    pub const fn slices(&self) -> u32 {
        self.span / self.share
    }

    /// Slots of partial sums in the workspace.
    pub fn slots(&self) -> u32 {
        self.tail().checked_sub(1).map_or(0, |last| self.slots_of(last).iter().sum())
    }
}

impl<I: Int> Partition<I> {
    /// The unit at `index`. It belongs to the tail unless `index` is below `whole`.
    pub fn unit(&self, index: I) -> Unit<I> {
        let in_tail = index.beyond(self.whole);
        let second = in_tail / self.workers;
        let worker = in_tail - second * self.workers;
        let begin = worker * self.share;
        let end = (begin + self.share).at_most(self.steps);
        let tile = begin / self.span + second;
        let origin = tile * self.span;
        let (first, last) = (begin.beyond(origin), end.beyond(origin).at_most(self.k_tiles));
        let choose = |whole, tail| index.if_below(self.whole, whole, tail);
        Unit {
            tile: choose(index, self.whole + tile),
            first_k_tile: choose(index.constant(0), first),
            k_tiles: choose(self.k_tiles, last.beyond(first)),
            // From one unit to the next along the tail, the worker or the tile goes up.
            slot: worker + tile,
        }
    }

    /// The first slot of a tile of the tail, counted from the tail's start, and how many it has.
    pub fn slots_of(&self, tile: I) -> [I; 2] {
        let origin = tile * self.span;
        let first_worker = origin / self.share;
        let last_worker = (origin + self.k_tiles - tile.constant(1)) / self.share;
        [first_worker + tile, (last_worker - first_worker).plus(1)]
    }
}
