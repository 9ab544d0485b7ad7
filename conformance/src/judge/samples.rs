//! A check of a few elements, for products that are too large to check whole.

use std::collections::HashSet;

use anygemm::internal::Slot;
use anyhow::{Result, ensure};

use super::{Inputs, Judge};
use crate::reference::{Sum, products, twin};

/// Elements that [`Judge::check_samples`] looks at, besides the corners.
const SAMPLES: usize = 28;
/// The terms after which a check of samples takes no further element.
pub const MOST_TERMS: usize = 1 << 24;

/// Inputs that are read an element at a time.
struct Elements<'a, F>(&'a Judge, F);

impl<F: Fn(Slot, [usize; 2], usize, usize) -> f64> Inputs for Elements<'_, F> {
    fn value(&self, slot: Slot, place: [usize; 2], [row, col]: [usize; 2]) -> f64 {
        self.1(slot, place, row, col)
    }

    fn sum(&self, side: Slot, place: [usize; 2], [row, col]: [usize; 2]) -> Sum {
        let (judge, block) = (self.0, self.0.block());
        let input = |slot, at| self.value(twin(side, slot), place, at);
        let scale = |step| match judge.problem.is_block_scaled() {
            true => input(Slot::ScaleA, [row, step]) * input(Slot::ScaleB, [step, col / block]),
            false => 1.0,
        };
        let factors = |l| (scale(l / block) * input(Slot::A, [row, l]), input(Slot::B, [l, col]));
        let (a, b): (Vec<_>, Vec<_>) = (0..judge.problem.k()).map(factors).unzip();
        judge.sum(&a, &b)
    }
}

impl Judge {
    /// Checks the corners of the first and the last product, and some other elements.
    pub fn check_samples(
        &self,
        offsets: &[i32],
        input: impl Fn(Slot, [usize; 2], usize, usize) -> f64,
        d: impl Fn([usize; 2], usize, usize) -> Result<f64>,
    ) -> Result<()> {
        let (problem, mut random) = (&self.problem, fastrand::Rng::with_seed(1));
        let (n, inputs) = (problem.n(), Elements(self, input));
        let mut products =
            if problem.d().is_empty() { Vec::new() } else { products(problem, offsets) };
        products.retain(|(_, rows)| !rows.is_empty());
        let Some((first, last)) = products.first().zip(products.last()) else { return Ok(()) };
        let corners = [(first.0, first.1.start), (last.0, last.1.end - 1)];
        let corners =
            corners.into_iter().flat_map(|(place, row)| [0, n - 1].map(|col| (place, row, col)));
        let others = (0..SAMPLES).map(|_| {
            let (place, rows) = &products[random.usize(..products.len())];
            (*place, random.usize(rows.clone()), random.usize(..n))
        });
        let mut seen = HashSet::new();
        let elements = corners.chain(others).filter(|&element| seen.insert(element));
        let terms = problem.k() * problem.route_weights().map_or(1, |it| it.cols());
        for (place, row, col) in elements.take(MOST_TERMS.div_ceil(terms.max(1))) {
            let allowed = self.allowed_at(&inputs, place, [row, col]);
            let (found, name) = (d(place, row, col)?, self.element(place, row, col));
            ensure!(allowed.admits(found), "{name} is {found:?}, and should be {allowed}");
        }
        Ok(())
    }
}
