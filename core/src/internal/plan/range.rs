//! The few kernels that keep a plan fast over its whole range.
//!
//! Every kernel is scored on a ladder of sample launches. Kernels then join the plan, the most useful
//! first, until each sample has one that is nearly as fast as its best.

use super::{Choice, cap};
use crate::internal::batch::Batching;
use crate::internal::index::Axis;
use crate::internal::launch::{Launch, Slot};
use crate::internal::policy::Placed;
use crate::internal::select::{self, score};
use crate::internal::target::Target;
use crate::{PlanOptions, Problem, Split};

/// Each costs a compilation, so a plan stops at this many however it fares.
const MOST_KERNELS: usize = 10;
/// How much slower than at its best a launch may be. A misaligned one is rarer.
const USUAL_SLACK: f64 = 1.04;
const MISALIGNED_SLACK: f64 = 1.2;
/// The most workspace that a plan asks for, just to repack a misaligned A.
const MOST_SPARE_BYTES: u64 = 256 << 20;

/// The sizes from `least` to `most` at which the best kernel may change: a few to each doubling, and
/// no finer than tiles of that size differ.
pub(super) fn ladder([least, most]: [usize; 2], per_doubling: usize) -> Vec<usize> {
    /// Past so many rows every tile fills the card many times over.
    const CROWDED: usize = 8192;
    let next = |&size: &usize| {
        let floor = 1 << size.ilog2();
        let step = if size < CROWDED { floor / per_doubling } else { floor * 3 };
        let finest = match size {
            ..8 => 1,
            8..32 => 4,
            _ => 16,
        };
        size.checked_add(step.max(finest)).filter(|&it| it < most)
    };
    let sizes = std::iter::successors(Some(1), next).filter(|size| (least..most).contains(size));
    sizes.chain([most]).collect()
}

/// The launches that a plan is meant for.
pub(super) struct Range<'a> {
    pub target: &'a Target,
    pub bounds: &'a Problem,
    pub options: &'a PlanOptions,
}

impl Range<'_> {
    pub fn rows(&self) -> [usize; 2] {
        [self.options.min_rows.unwrap_or(1), self.bounds.m()]
    }

    /// Launches with the layouts of the bounds. Their sizes are odd, as some kernels can't take those.
    pub fn usual(&self, per_doubling: usize) -> Vec<Problem> {
        let (bounds, [least, most]) = (self.bounds, self.rows());
        let odd = |size: usize, most| if size < most && size > 8 { size - 1 } else { size };
        let rows = ladder([least, most], per_doubling).into_iter();
        let mut samples: Vec<_> =
            rows.map(|m| bounds.resized([odd(m, most), bounds.n()])).collect();
        // Callers whose matrices are column-major have a token in each column.
        let has_tokens_along_n = Placed::output(bounds.d()).major() == Axis::M
            && bounds.b().format().is_none()
            && self.options.min_rows.is_none();
        if has_tokens_along_n {
            let cols = ladder([1, bounds.n()], per_doubling).into_iter();
            samples.extend(cols.map(|n| bounds.resized([most, odd(n, bounds.n())])));
        }
        samples
    }

    /// Launches whose A starts at an odd element. So do B and D where all three are activations,
    /// as in attention, or where the plan has no general kernel.
    pub fn misaligned(&self, has_general: bool) -> Vec<Problem> {
        let is_attention =
            self.bounds.types().batching == Batching::Strided && self.bounds.b().format().is_none();
        let slots: &[_] = match (is_attention, has_general) {
            (true, _) => &[Slot::A, Slot::B, Slot::D],
            (_, false) => &[Slot::A, Slot::C, Slot::D],
            _ => &[Slot::A],
        };
        let samples = self.usual(1).into_iter().rev().step_by(2);
        samples.map(|sample| sample.shifted(slots)).collect()
    }

    /// The options for misaligned launches, of a plan whose others use `usual` bytes of workspace.
    pub fn sparing(&self, usual: u64) -> PlanOptions {
        self.options.clone().max_workspace(cap(self.options).min(usual.max(MOST_SPARE_BYTES)))
    }

    /// Adds to the kernels that are `held`, for the usual launches.
    pub fn cover_usual(&self, held: &mut Vec<Choice>) {
        self.cover(held, &self.usual(4), self.options, USUAL_SLACK);
    }

    pub fn cover_misaligned(
        &self,
        held: &mut Vec<Choice>,
        samples: &[Problem],
        options: &PlanOptions,
    ) {
        self.cover(held, samples, options, MISALIGNED_SLACK);
    }

    fn cover(
        &self,
        held: &mut Vec<Choice>,
        samples: &[Problem],
        options: &PlanOptions,
        slack: f64,
    ) {
        let pool = self.pool(held, samples);
        let on_samples = |kernel: &Choice| {
            samples
                .iter()
                .map(|it| self.fastest(kernel, it, options).map_or(UNSERVED, |it| it.1))
                .collect()
        };
        let times: Vec<Vec<f64>> = pool.iter().map(on_samples).collect();
        let chosen = choose(&times, held.len(), slack);
        held.extend(chosen.into_iter().map(|index| pool[index]));
    }

    /// The kernels that are held, and then all others. Kernels are specialised for layouts, so those
    /// of the bounds and those of an odd sample both count.
    fn pool(&self, held: &[Choice], samples: &[Problem]) -> Vec<Choice> {
        // A lone row or column has no order of its own.
        let is_odd = |it: &&Problem| it.m().min(it.n()) > 1 && **it != *self.bounds;
        let odd = samples.iter().filter(is_odd).max_by_key(|it| (it.m() % 2, it.m()));
        let mut pool = held.to_vec();
        for problem in [self.bounds].into_iter().chain(odd) {
            for kernel in select::allowed(self.target, problem, self.options) {
                let variants = [Split::None, Split::Stream]
                    .map(|split| Choice { policy: kernel.policy.for_split(split), ..kernel });
                for variant in variants {
                    if !pool.contains(&variant) {
                        pool.push(variant);
                    }
                }
            }
        }
        pool
    }

    /// The kernel with the best of the splits that it is written for, and its microseconds.
    pub fn fastest(
        &self,
        kernel: &Choice,
        sample: &Problem,
        options: &PlanOptions,
    ) -> Option<(Choice, f64)> {
        let launch = Launch::ideal(sample);
        let splits = select::splits_of(self.target, kernel, sample, options).into_iter();
        let own = splits.filter(|&split| kernel.policy.for_split(split) == kernel.policy);
        let scored = own.map(|split| Choice { split, ..*kernel });
        let scored = scored
            .filter_map(|it| Some((it, score::score(self.target, &launch, options, &it).ok()?)));
        scored.min_by(|x, y| x.1.total_cmp(&y.1))
    }
}

/// Stands for the time of a kernel that can't take a sample.
const UNSERVED: f64 = 1e30;

/// Given each kernel's time for each sample, the kernels to add to the first `held`.
fn choose(times: &[Vec<f64>], held: usize, slack: f64) -> Vec<usize> {
    let least = |kernels: &[usize], sample: usize| {
        kernels.iter().map(|&it| times[it][sample]).fold(UNSERVED, f64::min)
    };
    let all: Vec<_> = (0..times.len()).collect();
    let enough: Vec<_> = (0..times[0].len()).map(|sample| slack * least(&all, sample)).collect();
    // How far the samples are from being fast enough.
    let shortfall = |kernels: &[usize]| -> f64 {
        let each =
            enough.iter().enumerate().map(|(sample, enough)| least(kernels, sample) / enough);
        each.map(|ratio| ratio.max(1.0).sqrt() - 1.0).sum()
    };
    let mut chosen: Vec<_> = (0..held).collect();
    while chosen.len() < MOST_KERNELS.max(held + 1) && shortfall(&chosen) > 0.0 {
        let with = |kernel: usize| (kernel, shortfall(&[&chosen[..], &[kernel]].concat()));
        let best = (held..times.len()).map(with).min_by(|x, y| x.1.total_cmp(&y.1));
        chosen.extend(best.map(|it| it.0));
        // Later kernels may have taken over all that an earlier one was for.
        let without = |index: usize| [&chosen[..index], &chosen[index + 1..]].concat();
        let needless =
            (held..chosen.len() - 1).find(|&it| shortfall(&without(it)) <= shortfall(&chosen));
        needless.map(|index| chosen.remove(index));
    }
    chosen.split_off(held)
}
