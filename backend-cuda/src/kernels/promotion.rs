//! Promotion: each k tile is summed from zero, and then added up in true f32, times any block scales.

use std::collections::BTreeMap;

use anygemm_core::internal::index::Axis;
use anygemm_core::internal::types::SCALE_BLOCK;

use super::epilogue::Run;
use super::global::Matrix;
use super::site::Site;
use crate::ptx::{Type, Value};

/// Adds up the k tiles of one unit of work.
pub struct Promotion<'k> {
    /// Of A and of B.
    scales: Option<[Scales<'k>; 2]>,
    /// A variable: the k whose scales are loaded next. It goes up by `depth`.
    k: Value<'k>,
    depth: u32,
}

/// The block scales of one operand that a thread needs.
struct Scales<'k> {
    /// As blocks of rows by blocks of k, from the thread's first.
    matrix: Matrix<'k>,
    /// The rows that share a scale: one, or all that the thread has.
    block: u32,
    /// For each of the thread's blocks, a variable with its scale in the coming k tile.
    coming: BTreeMap<u32, Value<'k>>,
}

/// The scales of one k tile, for each of a thread's blocks of A and of B.
pub struct Factors<'k>(Vec<BTreeMap<u32, Value<'k>>>);

impl<'k> Promotion<'k> {
    /// For a thread that holds `sums` from `first` on, and starts at `k` with tiles of this `depth`.
    pub fn new(first: &Site<'k>, sums: &[Run<'k>], k: Value<'k>, depth: u32) -> Self {
        let (job, ptx) = (&first.job, first.job.ptx);
        let side = |axis: usize, block: u32| Scales {
            matrix: job
                .block_scales([Axis::M, Axis::N][axis], block)
                .from([first.origin[axis] / block, ptx.u32(0)]),
            block,
            coming: BTreeMap::from_iter(
                sums.iter()
                    .flat_map(Run::places)
                    .map(|at| (at[axis] / block, ptx.register(Type::F32))),
            ),
        };
        let scales =
            job.types.scale_blocks.map(|blocks| [0, 1].map(|axis| side(axis, blocks[axis])));
        let promotion =
            Self { k: if scales.is_some() { ptx.variable(k) } else { k }, scales, depth };
        promotion.load();
        promotion
    }

    fn load(&self) {
        let Some(sides) = &self.scales else { return };
        for Scales { matrix, coming, .. } in sides {
            let matrix = matrix.from([self.k.ptx.u32(0), self.k / SCALE_BLOCK]);
            // Where the guard fails, the scale reaches no element of D.
            for (&block, &scale) in coming {
                matrix.at([block, 0]).load_into(&[scale], 4, matrix.has([block, 0]));
            }
        }
        self.k.set(self.k + self.depth);
    }

    /// Gives the scales of one k tile, and starts loading those of the next.
    pub fn take_scales(&self) -> Factors<'k> {
        let current =
            |side: &Scales<'k>| side.coming.iter().map(|(&at, it)| (at, it.get())).collect();
        let factors = Factors(self.scales.iter().flatten().map(current).collect());
        self.load();
        factors
    }

    /// Adds the `terms` of a k tile to the `sums` that have the same places.
    pub fn add(&self, sums: &[Run<'k>], terms: &[Run<'k>], Factors(factors): &Factors<'k>) {
        for (sums, terms) in sums.iter().zip(terms) {
            for ((at, &sum), &term) in sums.places().zip(&sums.values).zip(&terms.values) {
                let Some(sides) = &self.scales else {
                    sum.set(sum + term);
                    continue;
                };
                let [of_a, of_b] =
                    [0, 1].map(|axis| factors[axis][&(at[axis] / sides[axis].block)]);
                sum.accumulate(term, of_a * of_b);
            }
        }
    }
}
