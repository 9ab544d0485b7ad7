//! The mainloop whose lanes are columns. It sums outer products in registers.
//!
//! For each k tile it stages A's rows, and then a few panels of B at a time, widened or decoded. A
//! panel stays in the L1 cache while all the rows pass it.

use std::ops::Range;

use anygemm_core::internal::packing::CHUNK;
use fearless_simd::prelude::*;

use super::dense::{Stage, gather, panel_width};
use super::vectors::{Float, Vector, prefetch};
use super::weights::Reader;
use super::{
    MOST_LANES, MOST_PANEL_WIDTH, MOST_REGISTER_ROWS, Mainloop, PANEL_VECTORS, Stages,
    has_many_registers,
};
use crate::Result;
use crate::cpu::elements::{Elements, cut};

/// The most k of a k tile.
const DEPTH: usize = CHUNK as usize;
/// From one staged row of A to the next. The padding spreads the rows over the sets of the cache.
pub const A_PITCH: usize = DEPTH + MOST_LANES;
/// Up to so many rows, a product is bound by reading B.
const FEW_ROWS: usize = 32;

/// The k and the columns of B that are staged at a time.
fn block_of_b(mainloop: &Mainloop<'_>, panel_width: usize) -> [usize; 2] {
    let rows_are_lines = mainloop.decoder.is_none() && mainloop.b.layout.col_stride() == 1;
    match (rows_are_lines, mainloop.rows.len()) {
        // Each line is a stream, and a prefetcher follows only so many.
        (true, ..=FEW_ROWS) => [16, 128],
        (true, _) => [DEPTH, 256],
        (false, _) => [DEPTH, panel_width],
    }
}

#[cfg_attr(optimized, inline(always))]
pub fn add<T: Float, S: Simd>(
    simd: S,
    mainloop: &Mainloop<'_>,
    sums: &mut [T],
    stages: &mut Stages,
) -> Result<()> {
    let Mainloop { b, decoder, ref rows, ref cols, ref k, pitch, .. } = *mainloop;
    let width = panel_width::<T, S>();
    let [depth, block_width] = block_of_b(mainloop, width);
    let panel_pitch = (depth.min(k.len()).next_multiple_of(MOST_LANES) + 1) * width;
    let panels = block_width.min(cols.len().next_multiple_of(MOST_PANEL_WIDTH)) / width;
    let staged_a = stages.a.take(rows.len().next_multiple_of(MOST_LANES) * A_PITCH)?;
    let staged_b = stages.b.take(panels * panel_pitch)?;
    let mut reader = decoder.map(|decoder| Reader::new(simd, decoder, b));
    for k in cut(k, depth) {
        let staged_a = stage_a(simd, mainloop, &k, staged_a);
        for block in cut(cols, block_width) {
            match &mut reader {
                // Packed weights are summed in f32.
                Some(reader) => reader.decode(&k, &block, bytemuck::cast_slice_mut(staged_b)),
                None => Stage::panels::<S>(staged_b, panel_pitch).fill(simd, b.block(&k, &block)),
            }
            let [next_k, next_cols] = next_block(mainloop, &k, &block, [depth, block_width]);
            let mut next_panels = cut(&next_cols, width);
            for index in 0..block.len().div_ceil(width) {
                let panel = &staged_b[index * panel_pitch..][..k.len() * width];
                let sums = &mut sums[block.start - cols.start + index * width..];
                let next = b.block(&next_k, &next_panels.next().unwrap_or_default());
                multiply(simd, staged_a, panel, sums, pitch, Upcoming::new(next, rows.len()));
            }
        }
    }
    Ok(())
}

/// Stages a k tile of A's rows, in the order that B has. `to` has room for a multiple of [`MOST_LANES`] rows.
#[cfg_attr(optimized, inline(always))]
pub fn stage_a<'s, T: Float, S: Simd>(
    simd: S,
    &Mainloop { a, b, decoder, ref rows, .. }: &Mainloop<'_>,
    k: &Range<usize>,
    to: &'s mut [T],
) -> &'s [[T; A_PITCH]] {
    match decoder.and_then(|decoder| decoder.order(b)) {
        Some(order) => {
            gather(a.block(rows, &(0..a.layout.cols())), order.block(&(0..1), k), to, A_PITCH);
        }
        None => Stage::rows::<S>(to, A_PITCH).fill(simd, a.block(rows, k)),
    }
    &to.as_chunks().0[..rows.len()]
}

/// The k and the columns to prefetch while a block is multiplied: those of the block after it. The
/// hardware follows the few lines of a shallow block by itself.
#[inline]
fn next_block(
    mainloop: &Mainloop<'_>,
    k: &Range<usize>,
    cols: &Range<usize>,
    [depth, width]: [usize; 2],
) -> [Range<usize>; 2] {
    let Mainloop { k: all_k, cols: all_cols, .. } = mainloop;
    let [k, col] =
        if cols.end < all_cols.end { [k.start, cols.end] } else { [k.end, all_cols.start] };
    let depth = if depth < DEPTH { 0 } else { depth };
    [k..all_k.end.min(k + depth), col..all_cols.end.min(col + width)]
}

const fn register_rows<S: Simd>() -> usize {
    if has_many_registers::<S>() { MOST_REGISTER_ROWS } else { MOST_REGISTER_ROWS / 2 }
}

/// The lines of a panel of B that will be staged next. They are too short for the hardware to
/// prefetch, so each row of A asks for some while the panel before is multiplied.
struct Upcoming<'a> {
    lines: Elements<'a>,
    left: Range<usize>,
    per_row: usize,
}

impl<'a> Upcoming<'a> {
    #[inline]
    fn new(panel: Elements<'a>, rows: usize) -> Self {
        let lines = if panel.layout.col_stride() == 1 { panel } else { panel.transposed() };
        let has_lines = lines.layout.col_stride() == 1
            && lines.layout.format().is_none()
            && !lines.layout.is_empty();
        let count = if has_lines { lines.layout.rows() } else { 0 };
        Self { lines, left: 0..count, per_row: count.div_ceil(rows) }
    }

    #[cfg_attr(optimized, inline(always))]
    fn prefetch(&mut self, rows: usize) {
        let Self { lines, left, per_row } = self;
        let length = lines.layout.cols() * lines.layout.dtype().size() as usize;
        for line in left.take(rows * *per_row) {
            let bytes = &lines.bytes[lines.byte(line, 0)..][..length];
            // A line that isn't aligned ends in one more line of the cache.
            prefetch(bytes);
            prefetch(&bytes[length - 1..]);
        }
    }
}

/// Adds all the rows times one panel to the sums.
#[cfg_attr(optimized, inline(always))]
fn multiply<T: Float, S: Simd>(
    simd: S,
    a: &[[T; A_PITCH]],
    panel: &[T],
    sums: &mut [T],
    pitch: usize,
    mut upcoming: Upcoming<'_>,
) {
    let mut row = 0;
    while row < a.len() {
        upcoming.prefetch(register_rows::<S>());
        let (a, sums) = (&a[row..], &mut sums[row * pitch..]);
        row += match a.len() {
            12.. if const { has_many_registers::<S>() } => {
                in_registers::<T, S, 12, 1>(simd, a, panel, sums, pitch)
            }
            6.. => in_registers::<T, S, 6, 1>(simd, a, panel, sums, pitch),
            4.. => in_registers::<T, S, 4, 1>(simd, a, panel, sums, pitch),
            2.. => in_registers::<T, S, 2, 2>(simd, a, panel, sums, pitch),
            _ => in_registers::<T, S, 1, 4>(simd, a, panel, sums, pitch),
        };
    }
}

/// Adds the first `ROWS` rows times a panel to the sums, and gives `ROWS`. It takes eight sums to hide
/// a multiply-add's latency, so fewer rows keep several `WAYS` of sums, which take turns along k.
#[cfg_attr(optimized, inline(always))]
fn in_registers<T: Float, S: Simd, const ROWS: usize, const WAYS: usize>(
    simd: S,
    a: &[[T; A_PITCH]],
    panel: &[T],
    sums: &mut [T],
    pitch: usize,
) -> usize {
    const { assert!(ROWS <= MOST_REGISTER_ROWS) };
    let (lanes, width) = (Vector::<T, S>::LEN, panel_width::<T, S>());
    let (a, depth) = (&a[..ROWS], DEPTH.min(panel.len() / width));
    let mut held = [[[Vector::<T, S>::splat(simd, T::default()); PANEL_VECTORS]; ROWS]; WAYS];
    for (turn, panel) in (0..depth / WAYS).zip(panel.chunks_exact(WAYS * width)) {
        unroll!(way < WAYS => {
            outer_product::<T, S, ROWS>(simd, a, turn * WAYS + way, &panel[way * width..], &mut held[way]);
        }; 0 1 2 3);
    }
    if const { WAYS > 1 } {
        for k in depth - depth % WAYS..depth {
            outer_product::<T, S, ROWS>(simd, a, k, &panel[k * width..], &mut held[0]);
        }
    }
    unroll!(row < ROWS => {
        let sums = &mut sums[row * pitch..][..width];
        unroll!(side < PANEL_VECTORS => {
            let sums = &mut sums[side * lanes..][..lanes];
            let mut sum = Vector::<T, S>::from_slice(simd, sums);
            unroll!(way < WAYS => sum += held[way][row][side]; 0 1 2 3);
            sum.store_slice(sums);
        }; 0 1)
    });
    ROWS
}

/// Adds column `k` of A times a row of a panel to what the registers hold.
#[cfg_attr(optimized, inline(always))]
fn outer_product<T: Float, S: Simd, const ROWS: usize>(
    simd: S,
    a: &[[T; A_PITCH]],
    k: usize,
    b: &[T],
    held: &mut [[Vector<T, S>; PANEL_VECTORS]; ROWS],
) {
    let lanes = Vector::<T, S>::LEN;
    let left = Vector::<T, S>::from_slice(simd, &b[..lanes]);
    let right = Vector::<T, S>::from_slice(simd, &b[lanes..2 * lanes]);
    unroll!(row < ROWS => {
        let a = Vector::<T, S>::splat(simd, a[row][k]);
        held[row] = [a.mul_add(left, held[row][0]), a.mul_add(right, held[row][1])];
    });
}
