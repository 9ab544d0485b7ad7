//! How a call is shared out among threads: as products, and those as tiles of D.
//!
//! One thread sums all of a tile's k, in an order that no tile's width changes. Only the width
//! depends on the count of threads, so the bits don't.

use std::ops::Range;
use std::sync::{PoisonError, RwLock, RwLockWriteGuard};

use anygemm_core::internal::batch::{BatchSteps, divide};
use anygemm_core::internal::launch::Slot;
use anygemm_core::internal::operands::{Role, Slots};
use anygemm_core::internal::types::Types;
use rayon::prelude::*;

use super::elements::Elements;
use super::mainloop::{Decoder, MOST_LANES, MOST_PANEL_WIDTH, MOST_REGISTER_ROWS};
use super::tile::{Scratches, Tile};
use crate::host::zeroed;
use crate::product::HostProduct;
use crate::{Layout, Result};

/// The most rows of a tile, its most columns, and its most sums, which stay in the L2 cache.
const TILE_ROWS: usize = 22 * MOST_REGISTER_ROWS;
const TILE_COLS: usize = 4096;
const TILE_SUMS: usize = TILE_ROWS * 256;

/// Work is counted in multiply-adds. So many take as long as loading an element of B, finishing one
/// of D, and setting a product up.
const WORK_OF_B: u64 = 8;
const WORK_OF_D: u64 = 32;
const WORK_OF_PRODUCT: u64 = 1 << 14;
/// The work that pays for waking a thread.
const WORK_OF_THREAD: u64 = 1 << 21;

/// A valid call, and the buffer that holds its D.
///
/// It may be *swapped*, to Dᵀ = BᵀAᵀ. Then every layout here is transposed, and A's and B's have
/// changed places.
pub(super) struct Job<'a> {
    /// Those of D, and of the inputs that are read.
    layouts: Slots<Layout>,
    /// An input that has no bytes here lies in D's buffer.
    inputs: Slots<&'a [u8]>,
    /// No tile reads what another writes. The lock only lets inputs share the buffer.
    d: RwLock<&'a mut [u8]>,
    batches: [usize; 2],
    /// The rows at which the groups start, and then the one at which the last ends.
    group_ends: Option<Vec<usize>>,
    swapped: bool,
    pub types: Types,
    /// Those of UP's product, if it is gated.
    pub of_up: Option<Types>,
    pub decoder: Option<Decoder>,
    /// Zero if A and B aren't read. Then alpha is too.
    pub k: usize,
    /// Alpha and beta.
    pub scalars: [f64; 2],
}

impl<'a> Job<'a> {
    pub fn new(call: HostProduct<'a>, d: &'a mut [u8]) -> Result<Self> {
        let HostProduct { problem, alpha, beta, mut inputs } = call;
        let offsets = Elements::of(&call, Slot::Offsets, d);
        let group_ends = offsets.map(|it| group_ends(it, problem.m())).transpose()?;
        let (k, alpha) =
            if alpha == 0.0 || problem.k() == 0 { (0, 0.0) } else { (problem.k(), alpha) };
        let used =
            problem.matrices().filter(|&(slot, _)| match (slot.like(), slot.like().role()) {
                (Slot::A | Slot::B, _) | (_, Role::Scale(_)) => k > 0,
                (Slot::C, _) => beta != 0.0,
                (_, role) => role != Role::Indices,
            });
        let mut layouts: Slots<_> = used.map(|(slot, &layout)| (slot, layout)).collect();
        let types = problem.types();
        let swapped =
            types.weights.is_none() && types.scale_blocks.is_none() && runs_down(problem.d());
        if swapped {
            layouts = layouts.map(|layout| layout.transposed());
            swap_a_and_b(&mut layouts);
            swap_a_and_b(&mut inputs);
        }
        Ok(Self {
            layouts,
            inputs,
            d: RwLock::new(d),
            batches: if problem.d().is_empty() { [0, 0] } else { problem.batches() },
            group_ends,
            swapped,
            types,
            of_up: types.gating.map(|_| types.of_up()),
            decoder: types.weights.map(|(packing, _)| Decoder::new(packing)),
            k,
            scalars: [alpha, beta],
        })
    }

    pub fn is_worth_sharing(&self) -> bool {
        let products = if self.group_ends.is_some() { 1 } else { self.products() as u64 };
        self.work_of_product().saturating_mul(products) >= 2 * WORK_OF_THREAD
    }

    /// Computes it on this thread alone.
    pub fn in_turn(&self) -> Result<()> {
        let scratches = &mut Scratches::default();
        (0..self.products()).try_for_each(|index| Product::new(self, index, 1).in_turn(scratches))
    }

    /// Computes it on the current pool of rayon.
    pub fn in_parallel(&self) -> Result<()> {
        let (products, threads) = (self.products(), rayon::current_num_threads());
        let together = WORK_OF_THREAD.div_ceil(self.work_of_product()) as usize;
        // Groups may be of any size, so each is cut for all the threads.
        let sharers = if self.group_ends.is_some() { threads } else { threads.div_ceil(products) };
        let compute = |scratches: &mut _, index| match Product::new(self, index, sharers) {
            product if product.tiles() <= 1 => product.in_turn(scratches),
            product => (0..product.tiles())
                .into_par_iter()
                .try_for_each_init(Scratches::default, |it, tile| product.tile(tile).compute(it)),
        };
        let products = (0..products).into_par_iter().with_min_len(together);
        products.try_for_each_init(Scratches::default, compute)
    }

    /// The slot in which UP's product finds what B's has in this one.
    pub fn twin(&self, slot: Slot) -> Slot {
        match (slot, self.swapped) {
            (Slot::A, true) => Slot::Up,
            (Slot::B, true) => slot,
            _ => self.types.twin(slot),
        }
    }

    pub fn write_d(&self) -> RwLockWriteGuard<'_, &'a mut [u8]> {
        self.d.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn products(&self) -> usize {
        self.batches[0] * self.batches[1]
    }

    /// Of one product of a batch, or of all the groups.
    fn work_of_product(&self) -> u64 {
        let d = &self.layouts[Slot::D];
        let sides = 1 + u64::from(self.of_up.is_some());
        work(d.rows(), d.cols(), self.k).saturating_mul(sides).saturating_add(WORK_OF_PRODUCT)
    }
}

fn work(m: usize, n: usize, k: usize) -> u64 {
    let [m, n, k] = [m, n, k].map(|it| it as u64);
    ((m + WORK_OF_B) * k + m * WORK_OF_D).saturating_mul(n)
}

/// Whether vectors do better down the columns of D than along its rows.
fn runs_down(d: Layout) -> bool {
    if d.rows().min(d.cols()) < MOST_LANES && d.rows() != d.cols() {
        return d.cols() < d.rows();
    }
    d.row_stride().unsigned_abs() < d.col_stride().unsigned_abs()
}

fn swap_a_and_b<T>(slots: &mut Slots<T>) {
    let a = slots.set(Slot::A, None);
    let b = slots.set(Slot::B, a);
    slots.set(Slot::A, b);
}

/// The offsets of a grouped product, each from the one before it up to m.
fn group_ends(offsets: Elements<'_>, m: usize) -> Result<Vec<usize>> {
    let (mut ends, mut row) = (zeroed((offsets.layout.rows() * offsets.layout.cols()) as u64)?, 0);
    for (index, end) in ends.iter_mut().enumerate() {
        row = (offsets.at(index, index) as usize).clamp(row, m);
        *end = row;
    }
    Ok(ends)
}

/// One product of a batch, or one group.
pub(super) struct Product<'j, 'a> {
    pub job: &'j Job<'a>,
    /// Along the outer and the inner axis of the batch.
    place: [u32; 2],
    /// The rows and the columns of D that it has, and the most that a tile has.
    ranges: [Range<usize>; 2],
    tile: [usize; 2],
}

impl<'j, 'a> Product<'j, 'a> {
    /// It has a tile for each of so many `threads`, if it has work enough.
    fn new(job: &'j Job<'a>, index: usize, threads: usize) -> Self {
        let d = &job.layouts[Slot::D];
        let mut ranges = [0..d.rows(), 0..d.cols()];
        if let Some(ends) = &job.group_ends {
            ranges[usize::from(job.swapped)] = ends[index]..ends[index + 1];
        }
        let [m, n] = [&ranges[0], &ranges[1]].map(|it| it.len().max(1));
        let down = m.div_ceil(TILE_ROWS);
        let rows = m.div_ceil(down).next_multiple_of(MOST_REGISTER_ROWS);
        let threads = (work(m, n, job.k) / WORK_OF_THREAD).clamp(1, threads as u64) as usize;
        let across = n.div_ceil(TILE_COLS.min(TILE_SUMS / rows));
        let across = across.next_multiple_of(threads.div_ceil(down));
        let tile = [rows, n.div_ceil(across).next_multiple_of(MOST_PANEL_WIDTH)];
        Self { job, place: divide(index as u32, job.batches[1] as u32), ranges, tile }
    }

    fn tiles_along(&self, axis: usize) -> usize {
        self.ranges[axis].len().div_ceil(self.tile[axis])
    }

    fn tiles(&self) -> usize {
        self.tiles_along(0) * self.tiles_along(1)
    }

    fn tile(&self, index: usize) -> Tile<'_, 'a> {
        let place = [index / self.tiles_along(1), index % self.tiles_along(1)];
        let range = |axis: usize| {
            let start = self.ranges[axis].start + place[axis] * self.tile[axis];
            start..self.ranges[axis].end.min(start + self.tile[axis])
        };
        Tile { product: self, rows: range(0), cols: range(1), of_up: None }
    }

    fn in_turn(&self, scratches: &mut Scratches) -> Result<()> {
        (0..self.tiles()).try_for_each(|index| self.tile(index).compute(scratches))
    }

    /// Its own matrix of those in a slot, unless that isn't read.
    #[inline]
    pub fn layout(&self, slot: Slot) -> Option<Layout> {
        let batch = self.job.layouts.get(slot)?;
        let step = BatchSteps::of(batch).offset(self.place, i64::from);
        Some(batch.batched(1, 0).repeated(1).with_offset(batch.offset().wrapping_add_signed(step)))
    }

    /// Lends out those of these inputs that are read.
    #[inline]
    pub fn reading<const N: usize, T>(
        &self,
        slots: [Slot; N],
        read: impl FnOnce(&[Option<Elements<'_>>; N]) -> T,
    ) -> T {
        let Job { layouts, inputs, d, .. } = self.job;
        let in_d = slots.iter().any(|&slot| layouts.has(slot) && !inputs.has(slot));
        let d = in_d.then(|| d.read().unwrap_or_else(PoisonError::into_inner));
        let bytes = |slot| inputs.get(slot).copied().or(d.as_ref().map(|d| &d[..]));
        let mut lent = [None; N];
        for (to, slot) in lent.iter_mut().zip(slots) {
            if let (Some(layout), Some(bytes)) = (self.layout(slot), bytes(slot)) {
                *to = Some(Elements { bytes, layout });
            }
        }
        read(&lent)
    }
}
