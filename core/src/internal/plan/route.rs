//! Which of a plan's kernels takes a launch.
//!
//! A launch that differs from the bounds only in its rows finds its kernel in a table. For any other,
//! the cost model ranks the plan's kernels, and the plan remembers the winner.

use std::hash::BuildHasher;
use std::sync::{Mutex, PoisonError};

use rustc_hash::FxBuildHasher;

use super::lower::{Lowering, Refusal};
use super::{Choice, Pass, Plan};
use crate::internal::launch::{Launch, Region};
use crate::internal::operands::MATRICES;
use crate::internal::select::{self, score};
use crate::internal::smem::VECTOR_BYTES;
use crate::internal::sort::sort_by;
use crate::{Problem, Split};

/// One of the plan's product kernels, and how it shares out k.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Route {
    pub kernel: usize,
    pub split: Split,
}

/// A row of the table, for launches with more rows than the one before has.
#[derive(Debug, Clone, Copy)]
pub(super) struct Rung {
    pub most_rows: usize,
    pub route: Route,
    /// Whether it is known to repack the kernel's A, and its B.
    pub copies: [bool; 2],
}

/// A launch on its route.
pub(super) struct Routed {
    pub choice: Choice,
    pub passes: Vec<Pass>,
    copies: [bool; 2],
    /// The bytes that it uses.
    pub workspace: u64,
}

/// The routes of recent launches, by their fingerprints. Each has one place, so a later one may evict it.
#[derive(Debug)]
pub(super) struct Recent(Mutex<[Option<(u64, Route)>; Self::PLACES]>);

impl Recent {
    const PLACES: usize = 128;

    pub const fn new() -> Self {
        Self(Mutex::new([None; Self::PLACES]))
    }

    fn with<T>(&self, fingerprint: u64, act: impl FnOnce(&mut Option<(u64, Route)>) -> T) -> T {
        let mut places = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        act(&mut places[fingerprint as usize % Self::PLACES])
    }
}

impl Plan {
    /// The best choice for a valid launch that may use `room` bytes of workspace, and its passes.
    pub(super) fn route(&self, launch: &Launch<Region>, room: u64) -> Result<Routed, Refusal> {
        let rung = self.rungs[self.rungs.partition_point(|it| it.most_rows < launch.problem.m())];
        let has_no_rival =
            self.choices.len() == 1 + usize::from(self.has_general) && self.options.split.is_some();
        if (has_no_rival || self.differs_only_in_rows(&launch.problem))
            && let Ok(routed) = self.follow(rung.route, launch, room)
            && (has_no_rival
                || (0..2).all(|operand| routed.copies[operand] <= rung.copies[operand]))
        {
            return Ok(routed);
        }
        let (fingerprint, follow) =
            (self.fingerprint(launch, room), |route| self.follow(route, launch, room).ok());
        let known = self.recent.with(fingerprint, |place| place.filter(|it| it.0 == fingerprint));
        let found = known.and_then(|(_, route)| follow(route)).or_else(|| {
            let (route, found) =
                self.ranked(launch, room).into_iter().find_map(|it| Some((it, follow(it)?)))?;
            self.recent.with(fingerprint, |place| *place = Some((fingerprint, route)));
            Some(found)
        });
        // If none serves, the usual route says why.
        found.map_or_else(|| self.follow(rung.route, launch, room), Ok)
    }

    pub(super) fn differs_only_in_rows(&self, problem: &Problem) -> bool {
        let others = |it: &Problem| (it.n(), it.k(), it.batches());
        others(problem) == others(&self.bounds)
    }

    pub(super) fn choice(&self, Route { kernel, split }: Route) -> Choice {
        Choice { split, ..self.choices[kernel] }
    }

    fn follow(&self, route: Route, launch: &Launch<Region>, room: u64) -> Result<Routed, Refusal> {
        let choice = self.choice(route);
        let mut lowering = Lowering::new(&self.target, &choice, launch, room);
        lowering.within_plan(&self.kernels);
        lowering.all()?;
        let Lowering { passes, copies, workspace, .. } = lowering;
        Ok(Routed { choice, passes, copies, workspace })
    }

    /// The routes that may serve, the fastest first. Then come those that ignore the split that was
    /// asked for, and last the general kernel.
    fn ranked(&self, launch: &Launch<Region>, room: u64) -> Vec<Route> {
        let fast = &self.choices[..self.choices.len() - usize::from(self.has_general)];
        let mut scored = Vec::new();
        for (kernel, choice) in fast.iter().enumerate() {
            let mut splits =
                select::splits_of(&self.target, choice, &launch.problem, &self.options);
            splits.retain(|&split| {
                choice.policy.partials || !choice.policy.for_split(split).partials
            });
            for route in splits.into_iter().map(|split| Route { kernel, split }) {
                let choice = self.choice(route);
                let mut lowering = Lowering::new(&self.target, &choice, launch, room);
                lowering.within_plan(&self.kernels);
                scored
                    .extend(score::estimate(&self.target, &mut lowering).map(|time| (route, time)));
            }
        }
        sort_by(&mut scored, |x, y| x.1.total_cmp(&y.1));
        let unsplit = (0..self.choices.len()).map(|kernel| Route { kernel, split: Split::None });
        scored.into_iter().map(|it| it.0).chain(unsplit).collect()
    }

    /// A hash of all that the ranking depends on, so that a launch's bits don't depend on those before it.
    fn fingerprint(&self, launch: &Launch<Region>, room: u64) -> u64 {
        let first_in = |space| launch.matrices().find(|it| it.2.space == space).map(|it| it.0);
        let limits = self.target.limits;
        let shares = limits.is_some()
            && launch.matrices().any(|(slot, _, it)| first_in(it.space) != Some(slot));
        let mut matrices = [None; MATRICES];
        for (slot, layout, region) in launch.matrices() {
            let start = region
                .address
                .wrapping_add(layout.offset().wrapping_mul(layout.dtype().size().into()));
            // Bindings in one buffer may overlap, which depends on just where they start and end.
            let start = if shares { start } else { start % u64::from(VECTOR_BYTES) };
            let spare = region.bytes - layout.span().map_or(0, |span| span.end);
            let is_vast = limits.is_some_and(|it| region.bytes > it.binding_bytes);
            let place = (start, spare.min(VECTOR_BYTES.into()), first_in(region.space), is_vast);
            matrices[slot as usize] = Some((layout.with_offset(0), place));
        }
        let scalars = [launch.alpha == 0.0, launch.beta == 0.0, launch.c_is_d()];
        FxBuildHasher.hash_one((matrices, scalars, room))
    }
}
