//! The thread that keeps the ring full.

use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::smem::SmemTile;

use super::{Block, Ring};
use crate::ptx::{Address, Mbarrier, Value};

/// The lines of A's and of B's tile that one block loads. Blocks side by side in a cluster need the
/// same tile of A, and blocks one above the other the same tile of B: each loads a part for all.
pub fn lines_per_block(policy: &Policy) -> [u32; 2] {
    [policy.smem.a.lines() / policy.cluster[1], policy.smem.b.lines() / policy.cluster[0]]
}

pub(super) fn run(block: &Block<'_, '_>) {
    let Block { ptx, policy, job, maps, in_cluster, .. } = block;
    let (smem, ring) = (&policy.smem, Ring::new(ptx, policy));
    let [a_lines, b_lines] = lines_per_block(policy);
    let a = Part { map: maps[0], tile: smem.a, offset: 0, lines: a_lines, index: in_cluster[1] };
    let b = Part {
        map: maps[1],
        tile: smem.b,
        offset: smem.offset_b(),
        lines: b_lines,
        index: in_cluster[0],
    };

    block.for_each_unit(|_, work| {
        ptx.when(work.unit.k_tiles.gt(0), || {
            let (origin, corner) = (work.origin(job), block.corner());
            let (row, col) = (origin[0] + corner[0], origin[1] + corner[1]);
            let first = work.unit.first_k_tile;
            // As late as can be, with the divisions behind. After the first unit it costs nothing.
            ptx.wait_for_previous_kernel();
            ptx.count(first, first + work.unit.k_tiles, ptx.u32(1), |k_tile| {
                ring.wait_until_empty();
                let (full, k) = (ring.full(ring.stage), k_tile * policy.tile.k);
                full.arrive_expecting(smem.size_a() + smem.size_b());
                a.load(ring.stage, row, k, full);
                b.load(ring.stage, col, k, full);
                ring.advance();
            });
        });
    });

    if policy.cluster_size() > 1 {
        ptx.comment("The block must outlive its neighbours' last arrivals on its barriers.");
        ptx.count(ptx.u32(0), ptx.u32(smem.stages), ptx.u32(1), |_| {
            ring.wait_until_empty();
            ring.advance();
        });
    }
}

/// This block's part in loading one operand.
struct Part<'k> {
    map: Value<'k>,
    tile: SmemTile,
    /// Where the operand's first stage lies in shared memory.
    offset: u32,
    lines: u32,
    /// Which of the tile's parts it is.
    index: Value<'k>,
}

impl<'k> Part<'k> {
    /// Loads the part of the tile at `row` and `k` into `stage`: one box for each slab.
    fn load(&self, stage: Value<'k>, row: Value<'k>, k: Value<'k>, full: Mbarrier<'k>) {
        let (ptx, tile) = (stage.ptx, &self.tile);
        let [line, position] = if tile.k_major { [row, k] } else { [k, row] };
        let first_line = self.index * self.lines;
        let start =
            Address::shared(ptx.smem() + first_line * tile.pitch_bytes() + stage * tile.size())
                .plus(self.offset);
        for slab in 0..tile.slabs() {
            let corner = [position + slab * tile.pitch(), line + first_line];
            ptx.tma_load(
                start.plus(slab * tile.slab_bytes()),
                self.map,
                corner,
                full,
                tile.lines() / self.lines,
            );
        }
    }
}
