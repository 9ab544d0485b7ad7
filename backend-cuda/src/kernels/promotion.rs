//! Promotion: each k tile is summed from zero, and then added up in true f32, times any block scales.

use std::collections::BTreeMap;

use anygemm_core::internal::index::Axis;
use anygemm_core::internal::types::SCALE_BLOCK;

use super::epilogue::Run;
use super::global::Matrix;
use super::site::Site;
use crate::ptx::{Type, Value};

/// The block scales of one k tile that a thread needs.
#[derive(Clone)]
pub struct Factors<'k> {
    /// For A and for B: the rows that share a scale, and the scale of each such block, counted from the thread's first.
    blocks: [u32; 2],
    scales: [BTreeMap<u32, Value<'k>>; 2],
}

impl<'k> Factors<'k> {
    /// For a thread that holds `sums`. `scale` gives that of one of its blocks along an axis.
    pub fn new(blocks: [u32; 2], sums: &[Run<'k>], scale: impl Fn(Axis, u32) -> Value<'k>) -> Self {
        let scales = [Axis::M, Axis::N].map(|axis| {
            let mut scales = BTreeMap::new();
            for at in sums.iter().flat_map(Run::places) {
                let nth = at[axis as usize] / blocks[axis as usize];
                scales.entry(nth).or_insert_with(|| scale(axis, nth));
            }
            scales
        });
        Self { blocks, scales }
    }

    fn at(&self, place: [u32; 2]) -> Value<'k> {
        let [of_a, of_b] = [0, 1].map(|axis| self.scales[axis][&(place[axis] / self.blocks[axis])]);
        of_a * of_b
    }
}

/// Adds the `terms` of a k tile to the `sums` that have the same places.
pub fn promote<'k>(sums: &[Run<'k>], terms: &[Run<'k>], factors: Option<&Factors<'k>>) {
    for (sums, terms) in sums.iter().zip(terms) {
        for ((at, &sum), &term) in sums.places().zip(&sums.values).zip(&terms.values) {
            match factors {
                Some(factors) => sum.accumulate(term, factors.at(at)),
                None => sum.set(sum + term),
            }
        }
    }
}

/// Block scales that a thread loads for itself, a k tile ahead.
pub struct LoadedScales<'k> {
    /// Of A and of B, as blocks of rows by blocks of k, from the thread's first.
    matrices: [Matrix<'k>; 2],
    /// Variables: the scales of the coming k tile, and the k whose scales are loaded next. It goes up by `depth`.
    coming: Factors<'k>,
    k: Value<'k>,
    depth: u32,
}

impl<'k> LoadedScales<'k> {
    /// For a thread that holds `sums` from `first` on, and starts at `k` with tiles of this `depth`.
    pub fn new(first: &Site<'k>, sums: &[Run<'k>], k: Value<'k>, depth: u32) -> Option<Self> {
        let (job, ptx, blocks) = (&first.job, first.job.ptx, first.job.types.scale_blocks?);
        let matrices = [Axis::M, Axis::N].map(|axis| {
            let (rows, first) = (blocks[axis as usize], first.origin[axis as usize]);
            job.block_scales(axis, rows).from([first / rows, ptx.u32(0)])
        });
        let coming = Factors::new(blocks, sums, |_, _| ptx.register(Type::F32));
        let scales = Self { matrices, coming, k: ptx.variable(k), depth };
        scales.load();
        Some(scales)
    }

    fn load(&self) {
        for (matrix, coming) in self.matrices.iter().zip(&self.coming.scales) {
            let matrix = matrix.from([self.k.ptx.u32(0), self.k / SCALE_BLOCK]);
            // Where the guard fails, the scale reaches no element of D.
            for (&block, &scale) in coming {
                matrix.at([block, 0]).load_into(&[scale], 4, matrix.has([block, 0]));
            }
        }
        self.k.set(self.k + self.depth);
    }

    /// Gives the scales of one k tile, and starts loading those of the next.
    pub fn take(&self) -> Factors<'k> {
        let mut current = self.coming.clone();
        current.scales.iter_mut().flat_map(BTreeMap::values_mut).for_each(|it| *it = it.get());
        self.load();
        current
    }
}
