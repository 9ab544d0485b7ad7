//! Block scales, or the entries of a quantised A, which go round the ring with their tiles.
//!
//! They have any strides, so TMA can't load them. A second wave of the producer copies them one by one
//! with `cp.async`, and so hides their latency behind as many stages as the tiles'.

use anygemm_core::internal::index::{Axis, Int};
use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::staged::StagedScales;

use super::{Block, Ring};
use crate::kernels::epilogue::Run;
use crate::kernels::global::Matrix;
use crate::kernels::promotion::Factors;
use crate::ptx::{Address, Transfer, Type, Value};

/// The wave that keeps them coming. The rows that it leaves out reach only elements outside D.
pub(super) fn copy(block: &Block<'_, '_>, staged: StagedScales) {
    let Block { ptx, policy, .. } = block;
    let (ring, lane, bytes) = (Ring::new(ptx, policy), ptx.lane(), staged.bytes());
    block.for_each_unit(|_, work, tiles| {
        ptx.when(work.unit.k_tiles.gt(0), || {
            let site = tiles.site(work.unit.tile).plus(block.corner());
            let first_group = work.unit.first_k_tile * policy.tile.k / staged.group;
            let side = |(axis, rows)| {
                let first = site.origin[axis as usize];
                let mut scales = site.job.block_scales(axis, rows);
                scales.extents[0] = scales.extents[0].at_most(first / rows + staged.count(axis));
                let scales = scales.from([first / rows + lane, first_group]);
                (axis, scales, ptx.variable(scales.address))
            };
            let sides: Vec<_> = staged.sides().map(side).collect();
            ptx.wait_for_previous_kernel();
            ptx.count(ptx.u32(0), work.unit.k_tiles, ptx.u32(1), |k_tile| {
                ring.wait_until_empty();
                for (axis, scales, next) in sides {
                    let to = address(block, staged, ring.stage, axis, lane);
                    // One address for all rounds, since a producer has few registers.
                    let (from, count) = (ptx.variable(next), scales.extents[0]);
                    // A stage's later groups may lie past k. Their scales are then zero.
                    let valid = |group| match group {
                        0 => ptx.u32(bytes),
                        _ => {
                            let left = scales.extents[1] - k_tile * staged.groups();
                            left.gt(group).select(ptx.u32(bytes), 0)
                        }
                    };
                    ptx.count(ptx.u32(0), ptx.u32(staged.count(axis)), ptx.u32(32), |done| {
                        let to = Address { base: to.base + done * bytes, ..to };
                        let guard = count.gt(done);
                        let row = Matrix { address: from.get(), ..scales };
                        for group in 0..staged.groups() {
                            let (to, from) =
                                (to.plus(group * staged.group_bytes()), row.at([0, group]));
                            Transfer { to, from, bytes, valid: valid(group), guard }.start();
                        }
                        from.set(from + scales.strides[0] * 32);
                    });
                    next.set(next + scales.strides[1] * staged.groups());
                }
                ring.full(ring.stage).arrive_after_copies();
                ring.advance();
            });
        });
    });
}

/// Any block scales in a `stage`, for a thread that holds `sums` from `first` on in the block's tile.
pub(super) fn read<'k>(
    block: &Block<'_, 'k>,
    stage: Value<'k>,
    first: [Value<'k>; 2],
    sums: &[Run<'k>],
) -> Option<Factors<'k>> {
    let Policy { types, tile, .. } = block.policy;
    let (blocks, staged) = types.scale_blocks.zip(StagedScales::of(types, *tile))?;
    Some(Factors::new(blocks, sums, |axis, nth| {
        let own = first[axis as usize] / blocks[axis as usize];
        let at = address(block, staged, stage, axis, own).plus(nth * staged.bytes());
        at.load(Type::F32, staged.bytes(), block.ptx.always())[0]
    }))
}

/// Where the scale at `index` along an axis lies in a stage, counted from its first group's.
pub(super) fn address<'k>(
    block: &Block<'_, 'k>,
    staged: StagedScales,
    stage: Value<'k>,
    axis: Axis,
    index: Value<'k>,
) -> Address<'k> {
    Address::shared(block.ptx.smem() + stage * staged.tile().size() + index * staged.bytes())
        .plus(block.policy.smem.offset_metadata() + staged.start(axis))
}
