//! The stages of a kernel whose threads multiply a [quantised](super::quantise) A by packed dot products.
//!
//! A thread reads vectors along k, from each row of a run. So a line of a stage has a whole run of rows, and
//! its padding puts the runs of neighbouring threads in different banks.

use super::index::{Int, Shape};
use super::policy::Policy;
use super::quantise::Quantised;
use super::share::RUN;
use super::smem::{Smem, SmemTile, VECTOR_BYTES};
use super::types::Types;
use crate::{DType, SmemLayout};

/// The k that a thread copies or multiplies at a time: the widest span.
pub const SLICE: u32 = 2 * VECTOR_BYTES;

/// One stage of bytes, and the entries of each group: for the rows of A, and then for any weights' columns.
pub fn smem(types: &Types, tile: Shape, layout: SmemLayout) -> Smem {
    let stage = |rows: u32| SmemTile {
        layout,
        ..SmemTile::plain(DType::I8, [rows / RUN, RUN * tile.k], VECTOR_BYTES)
    };
    let rows = tile.m + types.weights.map_or(0, |_| tile.n);
    let shape = [tile.k / group(types), Quantised::ENTRIES * rows];
    let entries = SmemTile::plain(DType::F32, shape, Quantised::ENTRIES * DType::F32.size());
    Smem { metadata: Some(entries), ..Smem::new(stage(tile.m), stage(tile.n), 1) }
}

/// The k whose products are summed as integers.
pub fn group(types: &Types) -> u32 {
    types.quantised.map_or(SLICE, |it| it.group)
}

impl Policy {
    /// The vector of an operand's stage that starts at `k` in a row. Those of a thread's rows add up.
    pub fn vector_at<I: Int>(&self, operand: usize, row: I, k: I) -> I {
        let (stage, depth) = (self.input(operand).stage, self.tile.k / VECTOR_BYTES);
        row.over(RUN).times(stage.pitch() / VECTOR_BYTES)
            + row.modulo(RUN).times(depth)
            + k.over(VECTOR_BYTES)
    }

    /// The same for the pair of entries of the group that starts there.
    pub fn entries_at<I: Int>(&self, operand: usize, row: I, k: I) -> I {
        let rows = self.smem.metadata.map_or(0, |it| it.pitch() / Quantised::ENTRIES);
        k.over(group(&self.types)).times(rows) + row.plus([0, self.tile.m][operand])
    }
}
