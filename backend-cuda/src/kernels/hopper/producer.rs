//! The thread that keeps the ring full.
//!
//! It never loads rows past the end of A or B. TMA would fill them with zeros, but an H100 makes
//! only about eight such lines a nanosecond in all, a tenth of the rate at which it reads real ones.
//! Whatever the stage holds there instead reaches only elements outside D.

use anygemm_core::internal::index::Int;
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
    let Block { ptx, policy, job, .. } = block;
    let ring = Ring::new(ptx, policy);

    block.for_each_unit(|_, work| {
        ptx.when(work.unit.k_tiles.gt(0), || {
            let origin = work.origin(job);
            let [a, b] = [0, 1].map(|operand| Part::new(block, operand, origin));
            let (first, bytes) = (work.unit.first_k_tile, a.tile_bytes + b.tile_bytes);
            // As late as can be, with the divisions behind. After the first unit it costs nothing.
            ptx.wait_for_previous_kernel();
            ptx.count(first, first + work.unit.k_tiles, ptx.u32(1), |k_tile| {
                ring.wait_until_empty();
                let (full, k) = (ring.full(ring.stage), k_tile * policy.tile.k);
                full.arrive_expecting(bytes);
                a.load(ring.stage, k, full);
                b.load(ring.stage, k, full);
                ring.advance();
            });
        });
    });

    if policy.cluster_size() > 1 {
        ptx.comment("The block must outlive its neighbours' last arrivals on its barriers.");
        ptx.count(ptx.u32(0), ptx.u32(policy.smem.stages), ptx.u32(1), |_| {
            ring.wait_until_empty();
            ring.advance();
        });
    }
}

/// This block's part in loading one operand, for one tile of D: some lines of each slab.
struct Part<'k> {
    tile: SmemTile,
    lines: u32,
    first_line: Value<'k>,
    /// Where the part lies in the first stage.
    start: Address<'k>,
    map: Value<'k>,
    /// The row of the operand at which the part starts, and the rows that it has from there on.
    row: Value<'k>,
    rows_left: Value<'k>,
    /// The bytes that land in a stage, from all the blocks that share the tile.
    tile_bytes: Value<'k>,
}

impl<'k> Part<'k> {
    /// `operand` is 0 for A and 1 for B. The cluster's tile of D starts at `origin`.
    fn new(block: &Block<'_, 'k>, operand: usize, origin: [Value<'k>; 2]) -> Self {
        let (ptx, smem) = (block.ptx, &block.policy.smem);
        let (tile, offset) = [(smem.a, 0), (smem.b, smem.offset_b())][operand];
        let lines = lines_per_block(block.policy)[operand];
        let first_line = block.in_cluster[1 - operand] * lines;
        let (rows, tile_row) =
            (block.job.extents()[operand], origin[operand] + block.corner()[operand]);
        let tile_rows = rows.beyond(tile_row).at_most(ptx.u32(tile.rows));
        let row = if tile.k_major { tile_row + first_line } else { tile_row };
        let (rows_left, [whole, edge]) = (rows.beyond(row), block.maps.inputs[operand]);
        let (map, tile_bytes) = if tile.k_major {
            (rows_left.lt(lines).select(edge, whole), tile_rows * tile.pitch_bytes())
        } else {
            // A box can't be narrower than its swizzle, so the last slab is loaded whole.
            (whole, (tile_rows + (tile.pitch() - 1)) / tile.pitch() * tile.slab_bytes())
        };
        let start = Address::shared(ptx.smem() + first_line * tile.pitch_bytes()).plus(offset);
        Self { tile, lines, first_line, start, map, row, rows_left, tile_bytes }
    }

    /// Loads the part at `k` into `stage`.
    fn load(&self, stage: Value<'k>, k: Value<'k>, full: Mbarrier<'k>) {
        let (ptx, tile) = (stage.ptx, &self.tile);
        let start = Address { base: self.start.base + stage * tile.size(), ..self.start };
        // A k-major tile is one slab. The slabs of the others follow each other along the rows.
        for slab in 0..tile.slabs() {
            let (to, skipped) = (start.plus(slab * tile.slab_bytes()), slab * tile.pitch());
            let corner = if tile.k_major {
                [k, self.row]
            } else {
                [self.row + skipped, k + self.first_line]
            };
            ptx.when(self.rows_left.gt(skipped), || {
                ptx.tma_load(to, self.map, corner, full, tile.lines() / self.lines)
            });
        }
    }
}
