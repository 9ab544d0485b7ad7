//! What makes a product more than `A·B`, for the commands that make up their own matrices.

use std::num::NonZero;

use anygemm::internal::{SCALE_BLOCK, Stored};
use anygemm::{Activation, Compute, DType, Error, Layout, Precision, Problem, Result};

/// Whether A, B and D are column-major.
pub type Orders = [bool; 3];

/// A and D are row-major and B is stored [n, k], as in a model's linear layer.
pub const LINEAR: Orders = [false, true, false];

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Flavour {
    pub batch: Option<NonZero<u32>>,
    /// So many groups, each of m rows.
    pub groups: Option<NonZero<u32>>,
    /// What B holds, if that isn't the precision's type.
    pub weights: Option<Stored>,
    pub scales: Option<Scales>,
    /// Whether each column has a bias.
    pub bias: bool,
    pub activation: Option<Activation>,
    pub compute: Option<Compute>,
}

/// What each scale of A and of B is for: the whole, a row or a column, or a block.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Scales {
    Tensor,
    Line,
    Block,
}

impl Scales {
    /// The shapes of A's scales and of B's.
    pub fn shapes(self, [m, n, k]: [usize; 3]) -> [[usize; 2]; 2] {
        let blocks = |extent: usize| extent.div_ceil(SCALE_BLOCK as usize);
        match self {
            Self::Tensor => [[1, 1]; 2],
            Self::Line => [[m, 1], [1, n]],
            Self::Block => [[m, blocks(k)], [blocks(k), blocks(n)]],
        }
    }

    pub fn apply(self, problem: Problem, [a, b]: [Layout; 2]) -> Result<Problem> {
        match self {
            Self::Block => problem.with_block_scales(a, b),
            _ => problem.with_scale_a(a)?.with_scale_b(b),
        }
    }
}

impl std::fmt::Display for Scales {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}-scaled").to_lowercase())
    }
}

/// The permission that a precision and any `compute` give together.
pub fn compute(precision: Precision, compute: Option<Compute>) -> Result<Compute> {
    match (precision, compute) {
        (Precision::Tf32, None | Some(Compute::Tf32)) => Ok(Compute::Tf32),
        (Precision::Tf32, Some(other)) => Err(Error::InvalidArgument(format!(
            "the precision tf32 computes in tf32, and not in {other}: use f32"
        ))),
        _ => Ok(compute.unwrap_or_default()),
    }
}

impl Flavour {
    /// The products of a batch, or the groups.
    pub fn count(&self) -> usize {
        self.batch.or(self.groups).map_or(1, |count| count.get() as usize)
    }

    /// The problem of gapless matrices. Its scales are column-major, as cuBLASLt's must be.
    pub fn problem(
        &self,
        precision: Precision,
        size: [usize; 3],
        orders: Orders,
    ) -> Result<Problem> {
        let ([m, n, k], types, count) = (size, precision.types(), self.count());
        let m = if self.groups.is_some() { m.saturating_mul(count) } else { m };
        let matrix = |col_major: bool, dtype, rows, cols| match col_major {
            false => Layout::row_major(dtype, rows, cols),
            true => Layout::col_major(dtype, rows, cols),
        };
        let batch = |one: Layout, count: usize| {
            let pitch = one.span()?.end / u64::from(one.dtype().size());
            Ok(if count > 1 { one.batched(count, pitch as i64) } else { one })
        };
        // Groups share out the rows of one matrix.
        let of_rows = if self.groups.is_some() { 1 } else { count };
        let scaled_integers = self.scales.is_some() && types.output.is_integer();
        let output = if scaled_integers { DType::Bf16 } else { types.output };
        let a = batch(matrix(orders[0], types.a, m, k), of_rows)?;
        let b = match self.weights.unwrap_or(Stored::Elements(types.b)).beside(types.a)? {
            Stored::Elements(dtype) => batch(matrix(orders[1], dtype, k, n), count)?,
            Stored::Packed(format) => batch(Layout::weights(format, k, n), count)?,
        };
        let d = batch(matrix(orders[2], output, m, n), of_rows)?;
        let mut problem = match self.groups {
            Some(_) => Problem::grouped(a, b, d, Layout::row_major(DType::I32, 1, count + 1))?,
            None => Problem::new(a, b, d)?,
        };
        if let Some(scales) = self.scales {
            let shapes = scales.shapes([m, n, k]);
            let [a, b] = shapes.map(|[rows, cols]| Layout::col_major(DType::F32, rows, cols));
            problem = scales.apply(problem, [batch(a, of_rows)?, batch(b, count)?])?;
        }
        if self.bias {
            problem = problem.with_bias(Layout::row_major(output, 1, n))?;
        }
        problem = self.activation.map_or(Ok(problem), |it| problem.with_activation(it))?;
        Ok(problem.with_compute(compute(precision, self.compute)?))
    }

    /// A word for each thing that the flavour has.
    pub fn words(&self) -> Vec<String> {
        let words = [
            self.batch.map(|count| format!("{count}-batched")),
            self.groups.map(|count| format!("{count}-grouped")),
            self.weights.map(|it| it.to_string()),
            self.scales.map(|it| it.to_string()),
            self.bias.then(|| "bias".into()),
            self.activation.map(|it| it.to_string()),
            self.compute.map(|it| format!("in-{it}")),
        ];
        words.into_iter().flatten().collect()
    }
}
