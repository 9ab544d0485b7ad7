//! From the arguments of `run` to its arrays, and the product that they make.

use std::path::Path;

use anygemm::internal::arrays::{Array, Launches, Rules, Stacks, broadcast_shapes};
use anygemm::internal::{HostProduct, Slot, Slots, zeroed};
use anygemm::{DType, Import, Layout, Precision, Problem};
use anygemm_conformance::random::random_bytes;
use anygemm_files::Tensor;
use anyhow::{Context, Result, bail, ensure};

use super::{Run, slots};
use crate::args::{self, WrongCall};

/// Random arrays repeat so many values: a prime, so that no two rows are alike.
const RANDOM_PERIOD: u64 = 1_000_003;

pub struct Operands {
    tensors: Slots<Tensor>,
    pub launches: Launches,
    /// The problem of the first launch.
    pub problem: Problem,
    /// The shape of the result.
    pub shape: Vec<usize>,
    alpha: f64,
    beta: f64,
}

impl Operands {
    /// The first launch.
    pub fn product(&self) -> HostProduct<'_> {
        let Self { problem, alpha, beta, .. } = *self;
        HostProduct { problem, alpha, beta, inputs: self.tensors.map(Tensor::bytes) }
    }

    /// B, if it is quantised and hasn't been [packed](Self::pack).
    pub fn weights(&self) -> Result<Option<Import<'_>>> {
        self.tensors[Slot::B].import()
    }

    /// Gives a quantised B or UP its bytes.
    pub fn pack(&mut self, slot: Slot) -> Result<()> {
        self.tensors.get_mut(slot).map_or(Ok(()), Tensor::pack)
    }
}

impl Run {
    pub(super) fn operands(&self) -> Result<Operands> {
        let mut tensors = self.tensors()?;
        let mut arrays = self.oriented(&tensors)?;
        slots::space_evenly(&mut tensors, &mut arrays)?;
        let mut stacks = Stacks::new(&arrays, self.out_type, Rules::Command)?;
        let mut beta = self.beta.unwrap_or(0.0);
        // A bias that varies along both axes of a matrix becomes C.
        let bias = stacks.arrays.get(Slot::Bias).map(Array::layout);
        if bias.is_some_and(|it| it.rows() != 1 && it.cols() != 1) {
            ensure!(
                self.c.is_none(),
                "beside --c, the bias must be the same for every row or for every column"
            );
            let (tensor, stack) =
                (tensors.set(Slot::Bias, None), stacks.arrays.set(Slot::Bias, None));
            tensors.set(Slot::C, tensor);
            stacks.arrays.set(Slot::C, stack);
            beta = 1.0;
        }
        let launches = Launches::new(&stacks)?;
        let (problem, shape) = (self.problem(&launches.layouts(0))?, stacks.result.shape);
        Ok(Operands { tensors, launches, problem, shape, alpha: self.alpha, beta })
    }

    fn tensors(&self) -> Result<Slots<Tensor>> {
        let [a, b] = self.factors()?;
        let is_quantised = b.array.stored.format().is_some();
        let mut tensors = Slots::default().with(Slot::A, a).with(Slot::B, b);
        tensors.set(Slot::Up, self.gate_by.as_deref().map(|it| self.open_like_b(it)).transpose()?);
        tensors.set(Slot::Routes, self.routes.as_deref().map(open_routes).transpose()?);
        let whole_numbers = self.precision.map(|it| match it {
            Precision::F64 => DType::F64,
            Precision::I8 => DType::I32,
            _ => DType::F32,
        });
        let terms = [
            (Slot::C, &self.c),
            (Slot::Bias, &self.bias),
            (Slot::UpBias, &self.up_bias),
            (Slot::RouteWeights, &self.route_weights),
        ];
        for (slot, path) in terms {
            let Some(path) = path else { continue };
            let mut term = Tensor::open_or_convert(path, whole_numbers)?;
            // NumPy's default type would take the whole product to f64, against --precision. Quantised
            // weights have no such product.
            let narrow = slot != Slot::C && self.precision.is_some_and(|it| it != Precision::F64);
            if (narrow || is_quantised) && term.array.stored.dtype() == Some(DType::F64) {
                term = term.converted(DType::F32).context(slot)?;
            }
            tensors = tensors.with(slot, term);
        }
        Ok(tensors)
    }

    fn factors(&self) -> Result<[Tensor; 2]> {
        let Some(b) = &self.b else {
            let given = self.a.to_string_lossy();
            let wrong =
                |why| WrongCall(format!("give two operands or one size, not {given:?}: {why}"));
            let [m, n, k] = args::size(&given).map_err(wrong)?;
            let types = self.precision.unwrap_or(Precision::F32).types();
            // Drawing the inputs may take long, so find out first whether there is room for D.
            zeroed::<u8>(Layout::row_major(types.output, m, n).span()?.end).context("D")?;
            let a = random(types.a, if self.trans_a { [k, m] } else { [m, k] }, 1)?;
            return Ok([a, random(types.b, if self.trans_b { [n, k] } else { [k, n] }, 2)?]);
        };
        Ok([Tensor::open(&self.a, self.precision.map(|it| it.types().a))?, self.open_like_b(b)?])
    }

    fn open_like_b(&self, path: &Path) -> Result<Tensor> {
        let tensor = Tensor::open(path, self.precision.map(|it| it.types().b))?;
        if self.trans_b { Ok(tensor) } else { tensor.with_k_first() }
    }

    /// The arrays, with A and B as the flags transpose them. A mismatch of those two is
    /// refused here, where the message can speak of the flags.
    fn oriented(&self, tensors: &Slots<Tensor>) -> Result<Slots<Array>> {
        let mut arrays = tensors.map(|it| it.array.clone());
        let shown = |slot| Rules::Command.show(&tensors[slot].array.shape);
        let flags = [(Slot::A, self.trans_a), (Slot::B, self.trans_b)];
        let of_up = tensors.has(Slot::Up).then_some((Slot::Up, self.trans_b));
        for (slot, transposed) in flags.into_iter().chain(of_up) {
            let Array { stored, ref shape, .. } = arrays[slot];
            let (axis, flag) = match tensors[slot].is_k_first() {
                true => ("its last axis but one", "without"),
                false => ("its last axis", "with"),
            };
            let fits = transposed != tensors[slot].is_k_first() || shape.len() == 1;
            ensure!(
                stored.format().is_none() || (slot != Slot::A && fits),
                "{slot} is {} of {stored}, which is quantised along {axis}: give it as {}, {flag} --trans-b",
                shown(slot),
                if slot == Slot::Up { slot } else { Slot::B }
            );
            if transposed {
                arrays.set(slot, Some(arrays[slot].clone().transposed()));
            }
        }
        if tensors.get(Slot::Up).is_some_and(|up| up.array.shape != tensors[Slot::B].array.shape) {
            bail!("the shapes don't match: UP is {}, but B is {}", shown(Slot::Up), shown(Slot::B));
        }
        let (a, b) = (&arrays[Slot::A], &arrays[Slot::B]);
        let (&[.., cols], &([rows @ b_cols] | [.., rows, b_cols])) = (&a.shape[..], &b.shape[..])
        else {
            return Ok(arrays);
        };
        let why = if cols != rows {
            let hint = match (cols == b_cols, self.trans_b) {
                (true, false) => " (--trans-b would make them fit)",
                (true, true) if b.stored.format().is_none() => " (they fit without --trans-b)",
                _ => "",
            };
            format!("so A has {cols} columns and B has {rows} rows{hint}")
        } else if self.routes.is_none() && broadcast_shapes(a.batches(), b.batches()).is_none() {
            "whose batch axes don't broadcast".into()
        } else {
            return Ok(arrays);
        };
        let [a, b] = flags
            .map(|(slot, transposed)| shown(slot) + if transposed { " transposed" } else { "" });
        bail!("the shapes don't match: A is {a} and B is {b}, {why}")
    }

    fn problem(&self, layouts: &Slots<Layout>) -> Result<Problem> {
        let (a, b) = (layouts[Slot::A], layouts[Slot::B]);
        ensure!(
            b.format().is_none() || a.dtype() != DType::F64,
            "quantised weights take an A of f32, f16 or bf16, not f64: --precision f32 rounds it"
        );
        let problem = Problem::of(*layouts, false)?;
        let problem = self.activation.map_or(Ok(problem), |it| problem.with_activation(it))?;
        let precision = self.precision.unwrap_or(Precision::F32);
        Ok(problem.with_compute(anygemm_conformance::flavour::compute(precision, self.compute)?))
    }
}

/// Integers of any type but i32 become i64.
fn open_routes(path: &Path) -> Result<Tensor> {
    let routes = Tensor::open_or_convert(path, Some(DType::I64))?;
    if routes.array.stored.dtype() == Some(DType::I8) {
        routes.converted(DType::I64)
    } else {
        Ok(routes)
    }
}

fn random(dtype: DType, [rows, cols]: [usize; 2], seed: u64) -> Result<Tensor> {
    let mut bytes = zeroed(Layout::row_major(dtype, rows, cols).span()?.end)?;
    let period = random_bytes(dtype, RANDOM_PERIOD.min(bytes.len() as u64 + 1), seed);
    bytes.chunks_mut(period.len()).for_each(|part| part.copy_from_slice(&period[..part.len()]));
    Ok(Tensor::new(Array::gapless(dtype, &[rows, cols]), bytes))
}
