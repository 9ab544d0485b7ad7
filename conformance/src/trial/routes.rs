//! The routes of a trial.

use std::collections::BTreeSet;

use anygemm::internal::Slot;
use anygemm::{DType, Problem};
use fastrand::Rng;

use super::{Grid, Trial};
use crate::reference::expert;

/// Routes that name no expert. In the last two of i64, the low word alone would.
pub fn void_routes(count: usize, dtype: DType) -> Vec<i64> {
    let narrow = [-1, count as i64, i32::MIN.into(), i32::MAX.into(), count as i64 + 65_536];
    let wide = [i64::MIN, i64::MAX, 1 << 32, count as i64 - 1 - (1 << 32)];
    narrow.into_iter().chain(wide.into_iter().filter(|_| dtype == DType::I64)).collect()
}

/// Any experts, so that a row may have one twice, but never the second of three or more. An eighth
/// of the routes are out of range.
pub fn mixed(problem: &Problem, dtype: DType, random: &mut Rng) -> impl FnMut(usize, usize) -> i64 {
    let experts = problem.batches()[1];
    let void = void_routes(experts, dtype);
    move |_, _| match (random.u8(..8), random.usize(..experts)) {
        (0, _) => void[random.usize(..void.len())],
        (_, 1) if experts > 2 => 2,
        (_, expert) => expert as i64,
    }
}

impl Trial {
    /// With the route of each row and slot.
    pub fn with_routes(self, mut route: impl FnMut(usize, usize) -> i64) -> Self {
        let (m, t) = (self.judge.problem.m().max(1), self.judge.problem.slots());
        let grid = Grid::new(m, t, |row, slot| route(row, slot) as f64);
        Self { extras: self.extras.with(Slot::Routes, grid), ..self }
    }

    /// Each row and slot, and its expert if it has one.
    pub(super) fn routes(&self) -> impl Iterator<Item = ([usize; 2], Option<usize>)> {
        let (problem, t) = (&self.judge.problem, self.judge.problem.slots());
        let pairs = problem.routes().map_or(0, |it| it.rows() * t);
        let each = (0..pairs).map(move |pair| [pair / t, pair % t]);
        each.map(|at| (at, expert(problem, self.value(Slot::Routes, [0; 2], at))))
    }

    /// The places of the experts that some route names.
    pub(super) fn named_experts(&self) -> Vec<[usize; 2]> {
        let named: BTreeSet<_> = self.routes().filter_map(|it| it.1).collect();
        named.into_iter().map(|expert| [0, expert]).collect()
    }
}
