//! What makes a product more than `A·B`, for the commands that make up their own matrices.

use std::num::NonZero;

use anygemm::internal::SCALE_BLOCK;
use anygemm::{Activation, DType, Layout, Precision, Problem, Result};

use crate::stored::{Stored, weights};

/// Whether A, B and D are column-major.
pub type Orders = [bool; 3];

/// A and D are row-major and B is stored [n, k], as in a model's linear layer.
pub const LINEAR: Orders = [false, true, false];

#[derive(Clone, Copy, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Kind of product")]
pub struct Flavour {
    /// A batch of so many products
    #[arg(long, value_name = "N")]
    pub batch: Option<NonZero<u32>>,
    /// So many groups, each of m rows
    #[arg(long, value_name = "N", conflicts_with = "batch")]
    pub groups: Option<NonZero<u32>>,
    /// B's own type or format: f16, bf16, sparse, q4_0, q8_0, q4_k, q6_k, or int4 or int8 with perhaps -g32
    /// (the group, or -column; the default is 128), -zeros and -bf16 or -f32 (the scales)
    #[arg(long, value_name = "FORMAT")]
    pub weights: Option<Stored>,
    /// Scale A and B
    #[arg(long)]
    pub scales: Option<Scales>,
    /// Add a bias to each column
    #[arg(long)]
    pub bias: bool,
    /// relu, gelu, gelu-tanh or silu
    #[arg(long)]
    pub activation: Option<Activation>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, clap::ValueEnum)]
pub enum Scales {
    /// One for A, and one for B
    Tensor,
    /// One for each row of A, and each column of B
    Line,
    /// One for each 1×128 of A, and each 128×128 of B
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
        let b = match self.weights.unwrap_or(Stored::Elements(types.b)) {
            Stored::Elements(dtype) => batch(matrix(orders[1], dtype, k, n), count)?,
            Stored::Packed(format) => batch(weights(format, types.a, k, n)?, count)?,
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
        Ok(problem.with_tf32(precision == Precision::Tf32))
    }

    /// A word for each thing that it has.
    pub fn words(&self) -> Vec<String> {
        let words = [
            self.batch.map(|count| format!("{count}-batched")),
            self.groups.map(|count| format!("{count}-grouped")),
            self.weights.map(|it| it.to_string()),
            self.scales.map(|it| it.to_string()),
            self.bias.then(|| "bias".into()),
            self.activation.map(|it| it.to_string()),
        ];
        words.into_iter().flatten().collect()
    }
}
