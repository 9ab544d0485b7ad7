//! From the arguments of `run` to its arrays, and the product that they make.

use anygemm::internal::{HostProduct, Slot, Slots, Stored, zeroed};
use anygemm::{DType, Layout, Precision, Problem};
use anyhow::{Context, Result, ensure};

use super::Run;
use super::array::Array;
use super::batches::Batches;
use super::shapes::{self, Shape, Stack};
use crate::args::{self, WrongCall};

pub struct Operands {
    arrays: Slots<Array>,
    pub batches: Batches,
    /// That of the first launch.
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
        HostProduct { problem, alpha, beta, inputs: self.arrays.map(Array::bytes) }
    }
}

impl Run {
    pub(super) fn operands(&self) -> Result<Operands> {
        let mut arrays = self.arrays()?;
        let (shape, stacks, beta) = self.stacks(&mut arrays)?;
        let (a, b) = (&stacks[Slot::A].matrix, &stacks[Slot::B].matrix);
        let output = self.out_type.unwrap_or(shapes::default_output(a, b));
        let batches = Batches::new(&shape, &stacks, output)?;
        let (problem, shape) = (self.problem(&batches.layouts(0))?, shape.result());
        Ok(Operands { arrays, batches, problem, shape, alpha: self.alpha, beta })
    }

    fn arrays(&self) -> Result<Slots<Array>> {
        let [a, b] = self.factors()?;
        let mut arrays = Slots::default().with(Slot::A, a).with(Slot::B, b);
        if let Some(c) = &self.c {
            arrays = arrays.with(Slot::C, Array::open(c)?);
        }
        let Some(bias) = &self.bias else { return Ok(arrays) };
        let mut bias = Array::open(bias)?;
        // NumPy's default type would take the whole product to f64, against --precision.
        let narrow = self.precision.is_some_and(|it| it != Precision::F64);
        if narrow && bias.stored == Stored::Elements(DType::F64) {
            bias = bias.converted(DType::F32).context("the bias")?;
        }
        Ok(arrays.with(Slot::Bias, bias))
    }

    fn factors(&self) -> Result<[Array; 2]> {
        let Some(b) = &self.b else {
            let given = self.a.to_string_lossy();
            let wrong =
                |why| WrongCall(format!("give two operands or one size, not {given:?}: {why}"));
            let [m, n, k] = args::size(&given).map_err(wrong)?;
            let types = self.precision.unwrap_or(Precision::F32).types();
            // Drawing the inputs may take long, so find out first whether there is room for D.
            zeroed::<u8>(Layout::row_major(types.output, m, n).span()?.end).context("D")?;
            let a = Array::random(types.a, if self.trans_a { [k, m] } else { [m, k] }, 1)?;
            return Ok([a, Array::random(types.b, if self.trans_b { [n, k] } else { [k, n] }, 2)?]);
        };
        let (a, b) = (Array::open(&self.a)?, Array::open(b)?);
        let Some(types) = self.precision.map(Precision::types) else { return Ok([a, b]) };
        Ok([a.converted(types.a).context("A")?, b.converted(types.b).context("B")?])
    }

    /// The shape of the product, how each array is laid over it, and beta. A bias that varies along
    /// both axes of a matrix becomes C.
    fn stacks(&self, arrays: &mut Slots<Array>) -> Result<(Shape, Slots<Stack>, f64)> {
        let (shape, [a, b]) =
            shapes::product([(&arrays[Slot::A], self.trans_a), (&arrays[Slot::B], self.trans_b)])?;
        let (mut stacks, beta) =
            (Slots::default().with(Slot::A, a).with(Slot::B, b), self.beta.unwrap_or(0.0));
        if let Some(c) = arrays.get(Slot::C) {
            stacks = stacks.with(Slot::C, shape.broadcast("C", c)?);
        }
        let Some(bias) = arrays.get(Slot::Bias) else { return Ok((shape, stacks, beta)) };
        let mut bias = shape.broadcast("the bias", bias)?;
        let strides = [bias.matrix.row_stride(), bias.matrix.col_stride()];
        if strides.contains(&0) {
            let extents =
                [0, 1].map(|axis| if strides[axis] == 0 { 1 } else { shape.matrix[axis] });
            bias.matrix = bias.matrix.reshaped(extents, strides);
            return Ok((shape, stacks.with(Slot::Bias, bias), beta));
        }
        ensure!(
            self.c.is_none(),
            "beside --c, the bias must be the same for every row or for every column"
        );
        let array = arrays.set(Slot::Bias, None);
        arrays.set(Slot::C, array);
        Ok((shape, stacks.with(Slot::C, bias), 1.0))
    }

    fn problem(&self, layouts: &Slots<Layout>) -> Result<Problem> {
        let (a, b) = (layouts[Slot::A], layouts[Slot::B]);
        ensure!(
            b.format().is_none() || a.dtype() != DType::F64,
            "quantised weights take an A of f32, f16 or bf16, not f64: --precision f32 rounds it"
        );
        let wide_bias = layouts.get(Slot::Bias).is_some_and(|it| it.dtype() == DType::F64);
        ensure!(
            b.format().is_none() || !wide_bias,
            "quantised weights take no bias of f64: --precision f32 rounds it"
        );
        let problem = Problem::of(*layouts, false)?;
        let problem = self.activation.map_or(Ok(problem), |it| problem.with_activation(it))?;
        Ok(problem.with_tf32(self.precision == Some(Precision::Tf32)))
    }
}
