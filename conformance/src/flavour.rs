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
    pub routed: Option<Routed>,
    /// Whether there is an UP, which has a bias and scales if B does.
    pub gated: bool,
    /// What B holds, if that isn't the precision's type.
    pub weights: Option<Stored>,
    pub scales: Option<Scales>,
    /// Whether each column has a bias.
    pub bias: bool,
    pub activation: Option<Activation>,
    pub compute: Option<Compute>,
}

/// Each row goes to `top` of so many experts.
#[derive(Clone, Copy, PartialEq)]
pub struct Routed {
    pub experts: usize,
    pub top: usize,
    /// Whether A has a row for each slot.
    pub per_slot: bool,
    /// Whether D is the weighted sum of the slots.
    pub summed: bool,
}

/// Gates a problem by an UP that may have scales, of the kind that B's are.
pub fn with_up(problem: Problem, up: Layout, scales: Option<Layout>) -> Result<Problem> {
    match scales {
        Some(scales) if problem.is_block_scaled() => problem.with_block_scaled_up(up, scales),
        Some(scales) => problem.with_up(up)?.with_up_scale(scales),
        None => problem.with_up(up),
    }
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
    /// The products of a batch, the groups or the experts.
    pub fn count(&self) -> usize {
        let products = self.batch.or(self.groups).map_or(1, |count| count.get() as usize);
        self.routed.map_or(products, |it| it.experts)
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
        let of_rows = if self.groups.is_some() || self.routed.is_some() { 1 } else { count };
        let rows = |has_slots: fn(&Routed) -> bool| {
            self.routed.filter(has_slots).map_or(m, |it| m.saturating_mul(it.top))
        };
        let (rows_of_a, rows_of_d) = (rows(|it| it.per_slot), rows(|it| !it.summed));
        let needs_floats =
            self.scales.is_some() || self.gated || self.routed.is_some_and(|it| it.summed);
        let output =
            if needs_floats && types.output.is_integer() { DType::Bf16 } else { types.output };
        let a = batch(matrix(orders[0], types.a, rows_of_a, k), of_rows)?;
        let b = match self.weights.unwrap_or(Stored::Elements(types.b)).beside(types.a)? {
            Stored::Elements(dtype) => batch(matrix(orders[1], dtype, k, n), count)?,
            Stored::Packed(format) => batch(Layout::weights(format, k, n), count)?,
        };
        let d = batch(matrix(orders[2], output, rows_of_d, n), of_rows)?;
        let mut problem = match (self.groups, self.routed) {
            (Some(_), _) => Problem::grouped(a, b, d, Layout::row_major(DType::I32, 1, count + 1))?,
            (None, Some(Routed { top, summed, .. })) => {
                let [routes, weights] =
                    [DType::I32, DType::F32].map(|it| Layout::row_major(it, m, top));
                if summed {
                    Problem::routed_sum(a, b, d, routes, weights)?
                } else {
                    Problem::routed(a, b, d, routes)?
                }
            }
            (None, None) => Problem::new(a, b, d)?,
        };
        if let Some(scales) = self.scales {
            let shapes = scales.shapes([rows_of_a, n, k]);
            let [a, b] = shapes.map(|[rows, cols]| Layout::col_major(DType::F32, rows, cols));
            problem = scales.apply(problem, [batch(a, of_rows)?, batch(b, count)?])?;
        }
        if self.bias {
            problem = problem.with_bias(Layout::row_major(output, 1, n))?;
        }
        if self.gated {
            problem = with_up(problem, b, problem.scale_b())?;
            problem = problem.bias().map_or(Ok(problem), |it| problem.with_up_bias(it))?;
        }
        problem = self.activation.map_or(Ok(problem), |it| problem.with_activation(it))?;
        Ok(problem.with_compute(compute(precision, self.compute)?))
    }

    /// A word for each thing that the flavour has.
    pub fn words(&self) -> Vec<String> {
        let words = [
            self.batch.map(|count| format!("{count}-batched")),
            self.groups.map(|count| format!("{count}-grouped")),
            self.routed.map(|it| format!("top-{}-of-{}", it.top, it.experts)),
            self.routed.filter(|it| it.per_slot).map(|_| "per-slot".into()),
            self.routed.filter(|it| it.summed).map(|_| "summed".into()),
            self.gated.then(|| "gated".into()),
            self.weights.map(|it| it.to_string()),
            self.scales.map(|it| it.to_string()),
            self.bias.then(|| "bias".into()),
            self.activation.map(|it| it.to_string()),
            self.compute.map(|it| format!("in-{it}")),
        ];
        words.into_iter().flatten().collect()
    }
}
