//! The data of a wave-specialised mainloop, in which a TMA producer feeds `wgmma` consumers.

use super::index::Int;
use super::smem::{Smem, SmemTile, Staging, VECTOR_BYTES};

/// The threads of a warpgroup. A block has one for its producer, and one for each consumer.
pub const WARPGROUP: u32 = 128;
/// The waves of a pair of consumers. Each stores its 16 rows of a tile by itself, through two buffers.
pub const PAIR_WAVES: u32 = 8;
pub const BUFFERS_PER_WAVE: u32 = 2;
/// The columns of packed weights that TMA loads at once. A wider tile is several such panels.
pub const PANEL_COLUMNS: u32 = 128;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Specialised {
    /// Blocks along m and n that share their loads.
    pub cluster: [u32; 2],
    /// The pairs of consumers. Each takes a part of every k tile, and hands its sums to the first.
    pub pairs: u32,
    /// Whether each k tile, or each group of weights, is summed from zero, and then scaled and added
    /// to the accumulators.
    pub promotes: bool,
    /// The registers in which a consumer's thread holds rounded results, to store them during its
    /// next mainloop.
    pub held_registers: u32,
}

impl Specialised {
    pub const fn threads(&self) -> u32 {
        (1 + 2 * self.pairs) * WARPGROUP
    }

    /// The registers of a producer's thread, and of a consumer's. The producer gives up what the
    /// consumers gain, in units of eight.
    pub const fn registers(&self) -> [u32; 2] {
        const OF_A_UNIT: u32 = 65_536;
        const PRODUCER: u32 = 24;
        let all = OF_A_UNIT / self.threads() / 8 * 8 * (1 + 2 * self.pairs);
        [PRODUCER, (all - PRODUCER) / (2 * self.pairs) / 8 * 8]
    }

    /// Each wave's buffers of this shape, and after them room for the `sums` bytes that each wave of
    /// a second pair hands over.
    pub const fn staging(&self, tile: SmemTile, sums: u32) -> Staging {
        let handed = ((self.pairs - 1) * sums).div_ceil(tile.size());
        Staging { tile, buffers: PAIR_WAVES * (BUFFERS_PER_WAVE + handed) }
    }

    /// The byte of shared memory at which a lane hands over its `nth` vector of sums. Neighbouring
    /// lanes write neighbouring vectors, so no two share a bank.
    pub fn handed_at<I: Int>(smem: &Smem, wave: I, lane: I, nth: u32) -> (I, u32) {
        let buffers = PAIR_WAVES * BUFFERS_PER_WAVE * smem.staging.map_or(0, |it| it.tile.size());
        let own = (wave.times(32) + lane).times(VECTOR_BYTES);
        (own, smem.offset_staging() + buffers + nth * PAIR_WAVES * 32 * VECTOR_BYTES)
    }
}
