//! From sums to D: scales, C, the bias, the activation, rounding, and stores straight from registers.

use std::collections::BTreeMap;

use anygemm_core::internal::index::Axis;
use anygemm_core::internal::policy::Access;
use anygemm_core::{Activation, DType};

use super::global::Matrix;
use super::job::Work;
use super::site::Site;
use crate::ptx::{Type, Value, split};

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

    /// The run in the widest pieces that `access` moves at once, each with its place.
    fn pieces(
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
    /// `activation(alpha · scales · sums + beta · C + bias)`, in the epilogue's type.
    pub fn apply(&self, sums: &[Run<'k>]) -> Vec<Run<'k>> {
        let job = &self.first.job;
        let (ptx, types) = (job.ptx, job.types);
        let scales = [Axis::M, Axis::N].map(|axis| {
            types.scales[axis as usize]
                .then(|| self.along(axis, job.scales(axis), DType::F32, sums))
        });
        let bias = types.bias.map(|(dtype, axis)| self.along(axis, job.bias(axis), dtype, sums));
        let runs = map(sums, |at, sum| {
            let factor =
                scales.iter().flatten().fold(job.alpha(), |factor, scale| factor * scale(at));
            let sum = sum.widen(types.accumulator, types.epilogue());
            let value = match &bias {
                Some(bias) if sum.ty.is_float() => sum.fma(factor, bias(at)),
                Some(bias) => sum * factor + bias(at),
                None => sum * factor,
            };
            if types.c.is_some() { ptx.variable(value) } else { value }
        });
        if let Some(dtype) = types.c {
            ptx.when(job.has_c(), || {
                self.add_c(&runs, job.c(self.c, dtype).from(self.first.origin), dtype)
            });
        }
        match (types.activation, types.epilogue()) {
            (None, _) => runs,
            (Some(Activation::Relu), DType::I32) => {
                map(&runs, |_, value| ptx.compute(Type::U32, "max.s32", &[value, ptx.u32(0)]))
            }
            (Some(activation), _) => map(&runs, |_, value| activation.apply(value)),
        }
    }

    /// Loads what `runs` need of a column that counts `axis`, and gives its value at each place.
    fn along(
        &self,
        axis: Axis,
        column: Matrix<'k>,
        dtype: DType,
        runs: &[Run<'k>],
    ) -> impl Fn([u32; 2]) -> Value<'k> + use<'k> {
        let (job, axis) = (&self.first.job, axis as usize);
        let column = column.from([self.first.origin[axis], job.ptx.u32(0)]);
        let mut values = BTreeMap::new();
        for index in runs.iter().flat_map(Run::places).map(|at| at[axis]) {
            values.entry(index).or_insert_with(|| {
                let inside = column.extents[0].gt(index);
                let bits = column.at([index, 0]).load(Type::of(dtype), dtype.size(), inside);
                bits[0].get().widen(dtype, job.types.epilogue())
            });
        }
        move |at| values[&at[axis]]
    }

    fn add_c(&self, runs: &[Run<'k>], c: Matrix<'k>, dtype: DType) {
        let job = &self.first.job;
        for (at, values) in runs.iter().flat_map(|run| run.pieces(self.c, dtype)) {
            let count = values.len() as u32;
            let words = c.at(at).load(Type::of(dtype), count * dtype.size(), c.has(at));
            for (value, element) in values.iter().zip(split(&words, dtype, count)) {
                value.accumulate(job.beta(), element.widen(dtype, job.types.epilogue()));
            }
        }
    }

    /// Applies the epilogue to `sums`, and stores what is inside D.
    pub fn store(&self, sums: &[Run<'k>], access: Access) {
        /// Loads of C overlap within a batch. More at once would spill.
        const RUNS_PER_BATCH: usize = 8;
        let (d, dtype) = (self.first.job.d(access).from(self.first.origin), self.first.job.types.d);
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
