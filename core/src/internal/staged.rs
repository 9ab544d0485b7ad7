//! What NVIDIA's kernels keep in a stage of shared memory besides plain tiles: packed weights, and scales.
//!
//! Under `mma.sync` a stage has, for each chunk, its lines of codes and then its records. A wave takes 32 columns as the
//! rows of its instructions, of which a lane holds every eighth. The columns are dealt to those rows so
//! that a lane gets four neighbours: its records then lie together, and so do its elements of D.

use super::index::{Axis, Int, Shape};
use super::packing::{Packing, VECTOR_BYTES};
use super::quantise::Quantised;
use super::share::RUN;
use super::smem::SmemTile;
use super::types::{SCALE_BLOCK, Types};
use crate::{DType, SmemLayout};

/// The columns of weights that a wave multiplies.
pub const WAVE_COLUMNS: u32 = 32;

/// One chunk of a tile's weights.
#[derive(Debug, Clone, Copy)]
pub struct StagedChunk {
    pub packing: Packing,
    pub columns: u32,
    /// Two, where B's columns alternate with UP's.
    pub sides: u32,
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

    /// A column's place in a line. Beside UP, the middle two of each run trade places, so that the halves of a sector
    /// stay together. `cp.async` would otherwise fetch the sector twice. The function is its own inverse.
    pub fn traded<I: Int>(&self, column: I) -> I {
        if self.sides == 1 { column } else { column ^ (column ^ column.over(2)).modulo(2).times(3) }
    }

    /// The byte of a line at which a column's vector lies. A block of eight rows has every fourth
    /// column, and the swizzle gives each of those its own banks.
    pub fn vector<I: Int>(&self, column: I) -> I {
        let runs = SmemTile {
            layout: SmemLayout::Xor,
            ..SmemTile::plain(DType::I8, [self.columns / RUN, RUN * VECTOR_BYTES], VECTOR_BYTES)
        };
        runs.offset(column.over(RUN), self.traded(column).modulo(RUN).times(VECTOR_BYTES))
    }
}

/// The column, among a wave's, that is a `row` of one of its four `block`s of eight rows.
pub fn column<I: Int>(block: I, row: I) -> I {
    row.times(RUN) + block
}

/// The scales in a stage: block scales, or the entries of a quantised A. For each group of k it has those of the
/// tile's rows, and then those of its columns.
#[derive(Debug, Clone, Copy)]
pub struct StagedScales {
    /// The rows of D that share a scale, and the columns, for each input that has scales.
    pub blocks: [Option<u32>; 2],
    /// The k that share one.
    pub group: u32,
    /// The f32 of each. Where weights have offsets, the sum of A's group follows its scale.
    pub words: u32,
    tile: Shape,
}

impl StagedScales {
    pub fn of(types: &Types, tile: Shape) -> Option<Self> {
        let Some(Quantised { group, .. }) = types.entries() else {
            let blocks = types.scale_blocks?.map(Some);
            return Some(Self { blocks, group: SCALE_BLOCK, words: 1, tile });
        };
        let blocks = [Axis::M, Axis::N].map(|axis| (axis == types.rows_axis()).then_some(1));
        let has_offsets = types.weights.is_some_and(|(packing, _)| packing.has_offsets());
        Some(Self { blocks, group, words: if has_offsets { Quantised::ENTRIES } else { 1 }, tile })
    }

    /// Each axis that has scales, and the rows or columns that share one.
    pub fn sides(&self) -> impl Iterator<Item = (Axis, u32)> + use<> {
        [Axis::M, Axis::N].into_iter().zip(self.blocks).filter_map(|(axis, it)| Some((axis, it?)))
    }

    /// Whether every tile has whole blocks, or lies in one.
    pub fn are_aligned(&self) -> bool {
        let mut sides = self.sides().map(|(axis, block)| (block, self.tile.along(axis)));
        sides.all(|(block, side)| side.is_multiple_of(block) || block.is_multiple_of(side))
    }

    /// The bytes of one scale.
    pub const fn bytes(&self) -> u32 {
        self.words * DType::F32.size()
    }

    /// The groups of a stage.
    pub const fn groups(&self) -> u32 {
        self.tile.k.div_ceil(self.group)
    }

    /// The scales that each of those has along an axis.
    pub fn count(&self, axis: Axis) -> u32 {
        self.blocks[axis as usize].map_or(0, |block| self.tile.along(axis).div_ceil(block))
    }

    /// The byte of a group at which those start.
    pub fn start(&self, axis: Axis) -> u32 {
        let before = if axis == Axis::N { self.count(Axis::M) } else { 0 };
        (before * self.bytes()).next_multiple_of(VECTOR_BYTES)
    }

    /// The bytes from one group to the next.
    pub fn group_bytes(&self) -> u32 {
        self.start(Axis::N) + self.count(Axis::N) * self.bytes()
    }

    pub fn tile(&self) -> SmemTile {
        let words = self.group_bytes() / DType::F32.size();
        SmemTile::plain(DType::F32, [self.groups(), words], VECTOR_BYTES)
    }

    /// The registers of a thread that hold a group's scales of columns. It has a quarter of those.
    pub fn registers(&self) -> u32 {
        self.count(Axis::N) / 4 * self.words
    }
}
