//! Quantised weights in a stage of shared memory, still packed, as the kernels with `mma.sync` keep them.
//!
//! A stage has, for each chunk, its lines of codes and then its records. A wave takes 32 columns as the
//! rows of its instructions, of which a lane holds every eighth. The columns are dealt to those rows so
//! that a lane gets four neighbours: its records then lie together, and so do its elements of D.

use super::index::Int;
use super::packing::{Packing, VECTOR_BYTES};
use super::share::RUN;
use super::smem::SmemTile;
use crate::{DType, SmemLayout};

/// The columns of weights that a wave multiplies.
pub const WAVE_COLUMNS: u32 = 32;

/// One chunk of a tile's weights.
#[derive(Debug, Clone, Copy)]
pub struct StagedChunk {
    pub packing: Packing,
    pub columns: u32,
}

impl StagedChunk {
    pub const fn line_bytes(&self) -> u32 {
        self.columns * VECTOR_BYTES
    }

    pub fn record_bytes(&self) -> u32 {
        4 * self.packing.record_words()
    }

    /// The byte at which the records start.
    pub fn records(&self) -> u32 {
        self.packing.staged(self.columns)[0]
    }

    pub fn size(&self) -> u32 {
        self.packing.staged(self.columns).iter().sum()
    }

    /// The byte of a line at which a column's vector lies. A block of eight rows has every fourth
    /// column, and the swizzle gives each of those its own banks.
    pub fn vector<I: Int>(&self, column: I) -> I {
        let runs = SmemTile {
            layout: SmemLayout::Xor,
            ..SmemTile::plain(DType::I8, [self.columns / RUN, RUN * VECTOR_BYTES], VECTOR_BYTES)
        };
        runs.offset(column.over(RUN), column.modulo(RUN).times(VECTOR_BYTES))
    }
}

/// The column, among a wave's, that is a `row` of one of its four `block`s of eight rows.
pub fn column<I: Int>(block: I, row: I) -> I {
    row.times(RUN) + block
}
