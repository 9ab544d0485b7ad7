//! The routes that are timed.

use std::collections::HashSet;

use anygemm::Problem;

/// For each row, distinct experts that are uniformly random.
pub struct Routes {
    /// Those of each set, row after row.
    pub sets: Vec<Vec<i32>>,
    experts: usize,
}

impl Routes {
    pub fn draw(problem: &Problem, sets: u64) -> Self {
        let ([top, experts], mut random) = (problem.batches(), fastrand::Rng::with_seed(1));
        let mut order: Vec<_> = (0..experts as i32).collect();
        let mut draw = |pair: usize| {
            // The first steps of a shuffle.
            let slot = pair % top;
            order.swap(slot, random.usize(slot..experts));
            order[slot]
        };
        let sets = (0..sets).map(|_| (0..problem.m() * top).map(&mut draw).collect()).collect();
        Self { sets, experts }
    }

    /// The mean share of the experts that a set names.
    pub fn share_of_experts(&self) -> f64 {
        let named: usize = self.sets.iter().map(|it| it.iter().collect::<HashSet<_>>().len()).sum();
        named as f64 / (self.sets.len() * self.experts) as f64
    }
}

#[cfg(test)]
mod tests {
    use anygemm::Precision;
    use anygemm_conformance::flavour::{Flavour, LINEAR, Routed};

    use super::*;

    #[test]
    fn a_row_has_distinct_experts_and_each_set_has_others() {
        let routed = Some(Routed { experts: 16, top: 4, per_slot: false, summed: false });
        let flavour = Flavour { routed, ..Flavour::default() };
        let draw =
            |m| Routes::draw(&flavour.problem(Precision::F32, [m, 8, 8], LINEAR).unwrap(), 9);
        assert_eq!([1, 100].map(|m| draw(m).share_of_experts()), [0.25, 1.0]);
        assert_eq!(draw(2).sets.iter().collect::<HashSet<_>>().len(), 9);
    }
}
