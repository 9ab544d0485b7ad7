//! Block scales, which go round the ring with their tiles.
//!
//! They have any strides, so TMA can't load them. A second wave of the producer copies them one by one
//! with `cp.async`, and so hides their latency behind as many stages as the tiles'.

use anygemm_core::internal::index::{Axis, Int};
use anygemm_core::internal::specialised::StagedScales;
use anygemm_core::internal::types::SCALE_BLOCK;

use super::{Block, Ring};
use crate::kernels::epilogue::Run;
use crate::kernels::promotion::Factors;
use crate::ptx::{Address, Transfer, Type, Value};

const BYTES: u32 = StagedScales::BYTES;

/// The wave that keeps them coming. What it leaves out reaches only elements outside D.
pub(super) fn copy(block: &Block<'_, '_>, staged: StagedScales) {
    let Block { ptx, policy, .. } = block;
    let (ring, lane) = (Ring::new(ptx, policy), ptx.lane());
    block.for_each_unit(|_, work, tiles| {
        ptx.when(work.unit.k_tiles.gt(0), || {
            let site = tiles.site(work.unit.tile).plus(block.corner());
            let first_block = work.unit.first_k_tile * policy.tile.k / SCALE_BLOCK;
            let sides = [Axis::M, Axis::N].map(|axis| {
                let (rows, first) = (staged.blocks[axis as usize], site.origin[axis as usize]);
                let mut scales = site.job.block_scales(axis, rows);
                scales.extents[0] = scales.extents[0].at_most(first / rows + staged.count(axis));
                let scales = scales.from([first / rows + lane, first_block]);
                (axis, scales, ptx.variable(scales.address))
            });
            ptx.wait_for_previous_kernel();
            ptx.count(ptx.u32(0), work.unit.k_tiles, ptx.u32(1), |_| {
                ring.wait_until_empty();
                for (axis, scales, next) in sides {
                    let to = address(block, staged, ring.stage, axis, lane);
                    // One address for all rounds, since a producer has few registers.
                    let (from, count) = (ptx.variable(next), scales.extents[0]);
                    ptx.count(ptx.u32(0), ptx.u32(staged.count(axis)), ptx.u32(32), |done| {
                        let to = Address { base: to.base + done * BYTES, ..to };
                        let (valid, guard) = (ptx.u32(BYTES), count.gt(done));
                        let source = Address::global(from.get());
                        Transfer { to, from: source, bytes: BYTES, valid, guard }.start();
                        from.set(from + scales.strides[0] * 32);
                    });
                    next.set(next + scales.strides[1]);
                }
                ring.full(ring.stage).arrive_after_copies();
                ring.advance();
            });
        });
    });
}

/// The scales in a `stage`, for a thread that holds `sums` from `first` on in the block's tile.
pub(super) fn read<'k>(
    block: &Block<'_, 'k>,
    staged: StagedScales,
    stage: Value<'k>,
    first: [Value<'k>; 2],
    sums: &[Run<'k>],
) -> Factors<'k> {
    Factors::new(staged.blocks, sums, |axis, nth| {
        let own = first[axis as usize] / staged.blocks[axis as usize];
        let at = address(block, staged, stage, axis, own).plus(nth * BYTES);
        at.load(Type::F32, BYTES, block.ptx.always())[0]
    })
}

fn address<'k>(
    block: &Block<'_, 'k>,
    staged: StagedScales,
    stage: Value<'k>,
    axis: Axis,
    index: Value<'k>,
) -> Address<'k> {
    Address::shared(block.ptx.smem() + stage * staged.tile().size() + index * BYTES)
        .plus(block.policy.smem.offset_metadata() + staged.start(axis))
}
