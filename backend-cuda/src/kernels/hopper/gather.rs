//! The rows of sorted pairs, which go round the ring without a sorted copy.
//!
//! TMA can't gather, so the producer's later waves copy them with `cp.async`. The waves take eight rows of the tile
//! in turn. A lane keeps where a few of its wave's rows lie, and tells the lanes that copy them.
//!
//! As in CUTLASS's kernels of this kind, only the stage's barrier stands between a copy and the `wgmma` that reads it.

use anygemm_core::internal::index::Int;
use anygemm_core::internal::smem::{BANK_LINE_BYTES, VECTOR_BYTES};
use anygemm_core::internal::specialised::GATHERING_WAVES;

use super::{Block, Ring};
use crate::kernels::shared::Cursor;
use crate::ptx::{Address, Transfer, Type, Value};

/// The rows after which a swizzle repeats.
const TURN: u32 = 8;
/// The lanes along a line of a slab, and the rows that a wave copies at once.
const ACROSS: u32 = BANK_LINE_BYTES / VECTOR_BYTES;
const AT_ONCE: u32 = 32 / ACROSS;
/// Stands for a row past the group's end. Whatever the stage holds there reaches only elements outside D.
const NOWHERE: u32 = u32::MAX;

/// `wave` counts from the first that gathers.
pub(super) fn copy<'k>(block: &Block<'_, 'k>, wave: Value<'k>) {
    let Block { ptx, policy, .. } = block;
    let operand = policy.types.rows_axis() as usize;
    let (input, ring, lane) = (policy.input(operand), Ring::new(ptx, policy), ptx.lane());
    let (tile, size, own_rows) =
        (input.stage, input.dtype.size(), input.rows.div_ceil(GATHERING_WAVES * TURN) * TURN);
    let (first_k, start) =
        (lane % ACROSS * tile.pack(), ptx.smem() + [0, policy.smem.offset_b()][operand]);
    let cursor = Cursor::new(tile, [wave * TURN + lane / ACROSS, first_k]);
    block.for_each_unit(|_, work, tiles| {
        ptx.when(work.unit.k_tiles.gt(0), || {
            let site = tiles.site(work.unit.tile).plus(block.corner());
            let (groups, a, top) =
                (site.job.groups(), site.job.input(operand, input.access), site.origin[operand]);
            let inside = a.extents[0].beyond(top).at_most(ptx.u32(input.rows));
            // In vectors from A's start.
            let find = |done: u32| {
                let row = in_tile(lane + done) + wave * TURN;
                let pair =
                    site.job.table(groups.table_words + top + row).load_words(1, row.lt(inside))[0];
                let pitch = (a.strides[0] / VECTOR_BYTES).resize(Type::U32);
                row.lt(inside).select(pair / groups.sharing * pitch, NOWHERE)
            };
            let places: Vec<_> = (0..own_rows).step_by(32).map(find).collect();
            let first = work.unit.first_k_tile;
            ptx.count(first, first + work.unit.k_tiles, ptx.u32(1), |k_tile| {
                ring.wait_until_empty();
                let (k, stage) =
                    (k_tile * policy.tile.k + first_k, start + ring.stage * tile.size());
                let (column, left) = (a.address + k.wide() * size, site.job.k().beyond(k));
                for done in (0..own_rows).step_by(AT_ONCE as usize) {
                    let place = ptx.of_lane(places[done as usize / 32], lane / ACROSS + done % 32);
                    let from = Address::global(column + place.wide() * VECTOR_BYTES);
                    for along in (0..tile.depth).step_by(tile.pitch() as usize) {
                        Transfer {
                            to: cursor.at(stage, [in_tile(done), along]),
                            from: from.plus(along * size),
                            bytes: VECTOR_BYTES,
                            valid: left.beyond(ptx.u32(along)).at_most(ptx.u32(tile.pack())) * size,
                            guard: place.ne(NOWHERE),
                        }
                        .start();
                    }
                }
                ring.full(ring.stage).arrive_after_copies();
                ring.advance();
            });
        });
    });
}

/// The row of the tile that is the first wave's `nth`.
fn in_tile<I: Int>(nth: I) -> I {
    nth.over(TURN).times(GATHERING_WAVES * TURN) + nth.modulo(TURN)
}
