//! From sums to D: alpha, beta and C, rounding, and stores straight from registers.

use anygemm_core::DType;
use anygemm_core::internal::policy::Access;

use super::job::{Job, Matrix, Work};
use crate::ptx::{Type, Value, split};

/// Values that a thread holds for neighbours in one row of D.
#[derive(Clone)]
pub struct Run<'k> {
    /// Rows and columns from the thread's first element.
    pub at: [u32; 2],
    pub values: Vec<Value<'k>>,
}

impl<'k> Run<'k> {
    /// The run in the widest pieces that `access` moves at once, each with its place.
    fn pieces(
        &self,
        access: Access,
        dtype: DType,
    ) -> impl Iterator<Item = ([u32; 2], &[Value<'k>])> {
        let width = access.vector_bytes.map_or(1, |bytes| bytes / dtype.size());
        let places = (0..).map(move |index| [self.at[0], self.at[1] + index * width]);
        places.zip(self.values.chunks(width as usize))
    }
}

/// The epilogue of a thread whose first element is at `first` in D.
pub struct Epilogue<'j, 'k> {
    pub job: &'j Job<'k>,
    pub c: Access,
    pub first: [Value<'k>; 2],
}

impl<'k> Epilogue<'_, 'k> {
    /// `alpha · sums + beta · C`, in the epilogue's type.
    pub fn apply(&self, sums: &[Run<'k>]) -> Vec<Run<'k>> {
        let (ptx, types) = (self.job.ptx, self.job.types);
        let scale = |&sum: &Value<'k>| {
            let scaled = sum.widen(types.accumulator, types.epilogue()) * self.job.alpha();
            if types.c.is_some() { ptx.variable(scaled) } else { scaled }
        };
        let scale_run =
            |run: &Run<'k>| Run { at: run.at, values: run.values.iter().map(scale).collect() };
        let runs: Vec<Run<'k>> = sums.iter().map(scale_run).collect();
        if let Some(dtype) = types.c {
            let c = self.job.c(self.c, dtype);
            ptx.when(c.address.ne(0), || self.add_c(&runs, c.from(self.first), dtype));
        }
        runs
    }

    fn add_c(&self, runs: &[Run<'k>], c: Matrix<'k>, dtype: DType) {
        for (at, values) in runs.iter().flat_map(|run| run.pieces(self.c, dtype)) {
            let count = values.len() as u32;
            let words = c.at(at).load(Type::of(dtype), count * dtype.size(), c.has(at));
            for (value, element) in values.iter().zip(split(&words, dtype, count)) {
                value.accumulate(self.job.beta(), element.widen(dtype, self.job.types.epilogue()));
            }
        }
    }

    /// Applies the epilogue to `sums`, and stores what is inside D.
    pub fn store(&self, sums: &[Run<'k>], access: Access) {
        /// Loads of C overlap within a batch. More at once would spill.
        const RUNS_PER_BATCH: usize = 8;
        let (d, dtype) = (self.job.d(access).from(self.first), self.job.types.d);
        for batch in sums.chunks(RUNS_PER_BATCH) {
            for (at, values) in self.apply(batch).iter().flat_map(|run| run.pieces(access, dtype)) {
                d.at(at).store(
                    &Value::narrow(values, dtype),
                    values.len() as u32 * dtype.size(),
                    d.has(at),
                );
            }
        }
    }
}

/// Ends a unit of work, for a thread whose first element is at `in_tile` in the tile at `origin`. Its
/// `sums` go to the unit's slot if they are partial. Otherwise `store` gets that element's place in D.
pub fn finish<'k>(
    job: &Job<'k>,
    work: &Work<'k>,
    origin: [Value<'k>; 2],
    in_tile: [Value<'k>; 2],
    sums: &[Run<'k>],
    store: impl FnOnce([Value<'k>; 2]),
) {
    let store_partial = || {
        job.ptx.comment("Partial sums, for the reduce pass.");
        let slot = job.slot(work.unit.slot, work.tile, origin).from(in_tile);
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
        store([origin[0] + in_tile[0], origin[1] + in_tile[1]]);
    });
}
