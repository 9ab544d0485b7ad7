//! From sums to D: scales, C, the bias, the activation, rounding, and stores straight from registers.

use std::collections::BTreeMap;

use anygemm_core::DType;
use anygemm_core::internal::epilogue::Term;
use anygemm_core::internal::index::Axis;
use anygemm_core::internal::operands::{Slot, Slots};
use anygemm_core::internal::policy::{Access, Policy};
use anygemm_core::internal::share::within_side;
use anygemm_core::internal::types::Types;

use super::job::Work;
use super::site::Site;
use crate::ptx::{Type, Value, element};

/// Values that a thread holds for neighbours in one row of D. Once sums are [`paired`], each has UP's after it.
#[derive(Clone)]
pub struct Run<'k> {
    /// Rows and columns from the thread's first element.
    pub at: [u32; 2],
    pub values: Vec<Value<'k>>,
}

impl<'k> Run<'k> {
    /// The place of each value.
    pub fn places(&self) -> impl Iterator<Item = [u32; 2]> + use<> {
        let [row, col] = self.at;
        (0..self.values.len() as u32).map(move |index| [row, col + index])
    }
}

/// Of a kernel that has UP beside B, the sums at their places in D. Along that axis its tile has so many lines of B, a
/// `granule`, then the same of UP, and so on. Any other kernel's sums stay as they are.
pub fn paired<'k>(types: &Types, granule: u32, sums: Vec<Run<'k>>) -> Vec<Run<'k>> {
    let Some(axis) = types.gate().map(|it| it as usize) else { return sums };
    let values =
        BTreeMap::from_iter(sums.iter().flat_map(|run| run.places().zip(run.values.clone())));
    let moved = |mut at: [u32; 2], to: u32| {
        at[axis] = to;
        at
    };
    let pair = |run: &Run<'k>| {
        let own: Vec<_> =
            run.places().filter(|at| (at[axis] / granule).is_multiple_of(2)).collect();
        let both = |&at: &[u32; 2]| [values[&at], values[&moved(at, at[axis] + granule)]];
        let first = own.first()?[axis];
        let at = moved(run.at, within_side(first, 2, granule));
        Some(Run { at, values: own.iter().flat_map(both).collect() })
    };
    sums.iter().filter_map(pair).collect()
}

/// B's sums and UP's of `runs` that are paired, or else those runs alone.
fn sides<'k>(types: &Types, runs: &[Run<'k>]) -> (Vec<Run<'k>>, Option<Vec<Run<'k>>>) {
    let step = if types.gate().is_some() { 2 } else { 1 };
    let side = |nth: usize| {
        let own = |run: &Run<'k>| Run {
            at: run.at,
            values: run.values[nth..].iter().step_by(step).copied().collect(),
        };
        runs.iter().map(own).collect()
    };
    (side(0), types.gate().map(|_| side(1)))
}

/// The values of `runs` in the widest vectors that `access` moves at once, each with its place. A
/// vector along m has a value from each of several runs.
fn vectors<'k>(runs: &[Run<'k>], access: Access, dtype: DType) -> Vec<([u32; 2], Vec<Value<'k>>)> {
    let all = || runs.iter().flat_map(|run| run.places().zip(run.values.iter().copied()));
    let (values, width, axis) = (BTreeMap::from_iter(all()), access.pack(dtype), axis_of(access));
    let vector = |at: [u32; 2]| {
        let nth = |nth| [[at[0] + nth, at[1]], [at[0], at[1] + nth]][axis];
        (at, (0..width).map(|it| values[&nth(it)]).collect())
    };
    all().map(|(at, _)| at).filter(|at| at[axis] % width == 0).map(vector).collect()
}

/// The index, in a place, of the axis that vectors run along.
fn axis_of(access: Access) -> usize {
    usize::from(access.along != Axis::M)
}

/// The epilogue of a thread whose first element is at `first`.
pub struct Epilogue<'k> {
    pub first: Site<'k>,
    pub c: Access,
}

impl<'k> Epilogue<'k> {
    /// The results of `sums`, in the epilogue's type.
    pub fn apply(&self, sums: &[Run<'k>]) -> Vec<Run<'k>> {
        let (job, types) = (&self.first.job, self.first.job.types);
        let (ptx, [alpha, beta]) = (job.ptx, job.scalars());
        let (c, others): (Vec<_>, Vec<_>) = types.terms().partition(|term| term.slot == Slot::C);
        let (sums, ups) = &sides(&types, sums);
        let widened = |sum: Value<'k>| sum.widen(types.accumulator, types.epilogue());
        let load =
            |term: Term| (term.slot, self.load(term, sums, job.has(term.slot) & !job.is_void));
        let terms: Slots<_> = others.into_iter().map(load).collect();
        let runs = map(sums, |at, sum| {
            let value = types.before_c(widened(sum), alpha, |slot| terms[slot](at));
            if c.is_empty() { value } else { ptx.variable(value) }
        });
        // The branch keeps ptxas from moving C's loads ahead of earlier runs, which would spill.
        for c in c {
            ptx.when(job.has(Slot::C), || {
                let together = if self.c.along == Axis::M { self.c.pack(c.dtype) } else { 1 };
                for runs in runs.chunks(together as usize) {
                    let c = self.load(c, runs, ptx.always());
                    let values = runs.iter().flat_map(|run| run.places().zip(&run.values));
                    values.for_each(|(at, value)| value.accumulate(c(at), beta));
                }
            });
        }
        let ups = BTreeMap::from_iter(
            ups.iter().flatten().flat_map(|run| run.places().zip(run.values.clone())),
        );
        map(&runs, |at, value| {
            let up = || types.up(ups.get(&at).copied().map(widened), alpha, |slot| terms[slot](at));
            let value = types.after_c(value);
            let value = if types.gating.is_some() { value * up() } else { value };
            job.is_void.as_constant().map_or_else(|| (!job.is_void).select(value, 0), |_| value)
        })
    }

    /// Loads what `runs` need of a term if the launch `has_it`, and gives its value at each of their places.
    fn load(
        &self,
        term: Term,
        runs: &[Run<'k>],
        has_it: Value<'k>,
    ) -> impl Fn([u32; 2]) -> Value<'k> + use<'k> {
        let (Term { slot, dtype, along }, job) = (term, &self.first.job);
        let access = if slot == Slot::C { self.c } else { Access::elements(Axis::N) };
        let place = move |[row, col]: [u32; 2]| {
            [(row, Axis::M), (col, Axis::N)]
                .map(|(index, axis)| if term.varies(axis) { index } else { 0 })
        };
        let (pack, to) = (access.pack(dtype), job.types.epilogue());
        let whole = job.term(term).reached_by(access, Axis::N, dtype);
        let matrix = whole.from(self.first.origin);
        let scattered =
            along.is_none().then(|| self.first.locate(whole, runs.iter().flat_map(Run::places)));
        let mut loaded = BTreeMap::new();
        for (at, _) in vectors(runs, access, dtype) {
            let at @ [row, col] = place(at);
            loaded.entry(at).or_insert_with(|| {
                let (address, inside) = match (&scattered, along) {
                    (Some(locate), _) => locate(at),
                    (_, along) => (
                        matrix.at(at),
                        matrix.extents[along.map_or(0, |it| it as usize)].gt(row + col),
                    ),
                };
                let words = address.load(Type::of(dtype), pack * dtype.size(), inside & has_it);
                words.into_iter().map(Value::get).collect::<Vec<_>>()
            });
        }
        move |at| {
            let (mut first, axis) = (place(at), axis_of(access));
            let index = first[axis] % pack;
            first[axis] -= index;
            element(&loaded[&first], dtype, index).widen(dtype, to)
        }
    }

    /// Applies the epilogue to `sums`, and stores what is inside D.
    pub fn store(&self, sums: &[Run<'k>], access: Access) {
        /// Loads of C overlap within a batch. More at once would spill.
        const RUNS_PER_BATCH: usize = 8;
        let (job, dtype) = (&self.first.job, self.first.job.types.d);
        let locate = self.first.locate(
            job.d(access),
            sides(&job.types, sums).0.iter().flat_map(Run::places).collect::<Vec<_>>(),
        );
        for batch in sums.chunks(RUNS_PER_BATCH) {
            for (at, values) in vectors(&self.apply(batch), access, dtype) {
                let (words, (address, inside)) = (Value::narrow(&values, dtype), locate(at));
                address.store(&words, values.len() as u32 * dtype.size(), inside);
            }
        }
    }
}

/// Runs in the same places, with `change` applied to each place and value.
pub fn map<'k>(
    runs: &[Run<'k>],
    change: impl Fn([u32; 2], Value<'k>) -> Value<'k>,
) -> Vec<Run<'k>> {
    let each = |run: &Run<'k>| {
        let values = run.places().zip(&run.values).map(|(at, &value)| change(at, value));
        Run { at: run.at, values: values.collect() }
    };
    runs.iter().map(each).collect()
}

/// The same as [`finish`], where any sums of UP alternate with B's by [granules](Policy::granule). It stores them straight from registers.
pub fn finish_directly<'k>(
    policy: &Policy,
    work: &Work<'k>,
    site: &Site<'k>,
    in_tile: [Value<'k>; 2],
    sums: Vec<Run<'k>>,
) {
    let (types, granule) = (&policy.types, policy.granule());
    let in_tile = [0, 1].map(|it| within_side(in_tile[it], types.sides(it), granule));
    let sums = paired(types, granule, sums);
    finish(work, site, in_tile, &sums, |first| {
        Epilogue { first, c: policy.c }.store(&sums, policy.d)
    });
}

/// Ends a unit of work, for a thread whose first element is at `in_tile` in the tile at `site`. Its
/// `sums` go to the unit's slot if they are partial. Otherwise `store` gets that element's place in D.
pub fn finish<'k>(
    work: &Work<'k>,
    site: &Site<'k>,
    in_tile: [Value<'k>; 2],
    sums: &[Run<'k>],
    store: impl FnOnce(Site<'k>),
) {
    let job = &site.job;
    let store_partial = || {
        job.ptx.comment("Partial sums, for the reduce pass.");
        let slot = job.slot(work.unit.slot, work.tile, site.origin).from(in_tile);
        for Run { at, values } in sums {
            slot.at(*at).store(
                values,
                values.len() as u32 * job.types.accumulator.size(),
                slot.has(*at),
            );
        }
    };
    job.ptx.either(work.is_partial, store_partial, || {
        job.ptx.comment("Epilogue.");
        store(site.plus(in_tile));
    });
}
