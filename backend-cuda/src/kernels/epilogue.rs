//! From sums to D: scales, C, the bias, the activation, rounding, and stores straight from registers.

use std::collections::BTreeMap;

use anygemm_core::DType;
use anygemm_core::internal::epilogue::Term;
use anygemm_core::internal::index::Axis;
use anygemm_core::internal::operands::{Slot, Slots};
use anygemm_core::internal::policy::Access;

use super::job::Work;
use super::site::Site;
use crate::ptx::{Type, Value, element};

/// Values that a thread holds for neighbours in one row of D.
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

    /// The run in the widest vectors that `access` moves at once, each with its place.
    fn vectors(
        &self,
        access: Access,
        dtype: DType,
    ) -> impl Iterator<Item = ([u32; 2], &[Value<'k>])> {
        let width = access.pack(dtype);
        let places = (0..).map(move |index| [self.at[0], self.at[1] + index * width]);
        places.zip(self.values.chunks(width as usize))
    }
}

/// The epilogue of a thread whose first element is at `first`.
pub struct Epilogue<'k> {
    pub first: Site<'k>,
    pub c: Access,
}

impl<'k> Epilogue<'k> {
    /// The results of `sums`, in the epilogue's type. All their loads come first, so those overlap.
    pub fn apply(&self, sums: &[Run<'k>]) -> Vec<Run<'k>> {
        let (job, types) = (&self.first.job, self.first.job.types);
        let terms: Slots<_> =
            types.terms().map(|term| (term.slot, self.load(term, sums))).collect();
        map(sums, |at, sum| {
            let sum = sum.widen(types.accumulator, types.epilogue());
            types.result(sum, job.scalars(), |slot| terms[slot](at))
        })
    }

    /// Loads what `runs` need of a term, and gives its value at each of their places.
    fn load(&self, term: Term, runs: &[Run<'k>]) -> impl Fn([u32; 2]) -> Value<'k> + use<'k> {
        let (Term { slot, dtype, along }, job) = (term, &self.first.job);
        let access = if slot == Slot::C { self.c } else { Access::elements(Axis::N) };
        let place = move |[row, col]: [u32; 2]| {
            [(row, Axis::M), (col, Axis::N)]
                .map(|(index, axis)| if term.varies(axis) { index } else { 0 })
        };
        let (ptx, pack, to) = (job.ptx, access.pack(dtype), job.types.epilogue());
        let mut vectors = BTreeMap::new();
        for (at, _) in runs.iter().flat_map(|run| run.vectors(access, dtype)) {
            let count = (pack * dtype.size()).div_ceil(Type::of(dtype).bytes());
            vectors.entry(place(at)).or_insert_with(|| ptx.zeros(Type::of(dtype), count));
        }
        let load = |has_it: Value<'k>| {
            let matrix = job.term(term).reached_by(access, Axis::N, dtype).from(self.first.origin);
            for (&at @ [row, col], words) in &vectors {
                let inside = along
                    .map_or_else(|| matrix.has(at), |it| matrix.extents[it as usize].gt(row + col));
                matrix.at(at).load_into(words, pack * dtype.size(), inside & has_it);
            }
        };
        // The branch keeps ptxas from moving C's loads ahead of earlier runs, which would spill.
        match slot {
            Slot::C => ptx.when(job.has(slot), || load(ptx.always())),
            _ => load(job.has(slot)),
        }
        vectors.values_mut().flatten().for_each(|word| *word = word.get());
        move |at| {
            let [row, col] = place(at);
            element(&vectors[&[row, col - col % pack]], dtype, col % pack).widen(dtype, to)
        }
    }

    /// Applies the epilogue to `sums`, and stores what is inside D.
    pub fn store(&self, sums: &[Run<'k>], access: Access) {
        /// Loads of C overlap within a batch. More at once would spill.
        const RUNS_PER_BATCH: usize = 8;
        let (d, dtype) = (self.first.job.d(access).from(self.first.origin), self.first.job.types.d);
        for batch in sums.chunks(RUNS_PER_BATCH) {
            for (at, values) in self.apply(batch).iter().flat_map(|run| run.vectors(access, dtype))
            {
                d.at(at).store(
                    &Value::narrow(values, dtype),
                    values.len() as u32 * dtype.size(),
                    d.has(at),
                );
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
