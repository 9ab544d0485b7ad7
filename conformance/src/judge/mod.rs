//! What an element of D may be under the numerical contract. `verify`, `bench` and `run` all ask here.

mod layer;
mod samples;

use anygemm::internal::{SCALE_BLOCK, Slot};
use anygemm::{Activation, Compute, DType, Problem};

pub use self::layer::Inputs;
pub use self::samples::MOST_TERMS;
use crate::reference::{Sum, activate};

/// The values of D's type that are right for one element.
#[derive(Debug, Clone, Copy)]
pub struct Allowed {
    low: f64,
    high: f64,
}

impl Allowed {
    /// Every value, and NaN.
    const ANY: Self = Self { low: f64::INFINITY, high: f64::NEG_INFINITY };

    pub fn admits(self, found: f64) -> bool {
        let is_any = self.low == Self::ANY.low && self.high == Self::ANY.high;
        is_any || (self.low <= found && found <= self.high) || (self.low.is_nan() && found.is_nan())
    }

    /// Rounding keeps order, so a value between two others rounds to between what they do.
    fn rounded(self, dtype: DType) -> Self {
        let [low, high] = [self.low, self.high].map(|value| dtype.decode(dtype.encode(value)));
        Self { low, high }
    }
}

impl std::fmt::Display for Allowed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { low, high } = self;
        if low < high { write!(f, "{low:?} to {high:?}") } else { write!(f, "{low:?}") }
    }
}

/// How far a result may lie from the true one, before it is rounded to D's type.
#[derive(Debug, Clone, Copy)]
pub enum Tolerance {
    /// Nothing rounds on the way, as with small integers.
    Exact,
    /// The bound for random data that docs/numerics.md states.
    Rounding,
    /// The bound for any data, where a few terms may outweigh all the others.
    WorstCase,
    /// This far.
    Within(f64),
}

#[derive(Debug, Clone, Copy)]
pub struct Judge {
    pub problem: Problem,
    pub alpha: f64,
    pub beta: f64,
    pub tolerance: Tolerance,
}

impl Judge {
    /// For `D = A·B` on random data.
    pub fn plain(problem: Problem) -> Self {
        Self { problem, alpha: 1.0, beta: 0.0, tolerance: Tolerance::Rounding }
    }

    /// The type to which A may be quantised.
    pub fn quantised_to(&self) -> Option<DType> {
        let (a, b) = (self.problem.a().dtype(), self.problem.b());
        let to = match self.problem.compute() {
            Compute::I8 => DType::I8,
            Compute::Fp8 => DType::Fp8,
            _ => return None,
        };
        let meets_bytes = b.format().map_or(b.dtype() == to, |it| it.sparse_type().is_none());
        (meets_bytes && matches!(a, DType::F32 | DType::F16 | DType::Bf16)).then_some(to)
    }

    /// Of a row of A and a column of B.
    pub fn sum(&self, a: &[f64], b: &[f64]) -> Sum {
        let sum = Sum::of(a.iter().zip(b).map(|(a, b)| a * b));
        if self.quantised_to().is_none() {
            return sum;
        }
        // Sorted weights bring together any elements of a row, and beside any weights fp8 may scale a row as one.
        let is_fp8 = self.quantised_to() == Some(DType::Fp8);
        let is_whole = self.problem.b().format().is_some_and(|it| it.is_sorted() || is_fp8);
        let group = if is_whole { a.len().max(1) } else { SCALE_BLOCK as usize };
        let coarse = |(a, b): (&[f64], &[f64])| {
            a.iter().fold(0.0, |most, it| it.abs().max(most))
                * b.iter().map(|it| it.abs()).sum::<f64>()
        };
        Sum { coarse: a.chunks(group).zip(b.chunks(group)).map(coarse).sum(), ..sum }
    }

    /// For the element that has this sum. `input` gives its C, its bias and the scales of its row
    /// and its column, of those that the problem has.
    pub fn allowed(&self, sum: Sum, input: impl Fn(Slot) -> f64) -> Allowed {
        self.unrounded(sum, input).rounded(self.problem.d().dtype())
    }

    /// The same before any gate, and before it is rounded.
    fn unrounded(&self, sum: Sum, input: impl Fn(Slot) -> f64) -> Allowed {
        let (problem, wrapped) = (&self.problem, |value: f64| value as i64 as i32);
        let types = problem.types();
        let c = types.c.map_or(0.0, |_| input(Slot::C));
        let bias = problem.bias().map_or(0.0, |_| input(Slot::Bias));
        if types.epilogue() == DType::I32 {
            let scaled = |scale, value| wrapped(scale).wrapping_mul(wrapped(value));
            let exact = scaled(self.alpha, sum.value).wrapping_add(scaled(self.beta, c));
            return self.around(exact.wrapping_add(wrapped(bias)).into(), 0.0);
        }
        let value =
            if types.accumulator == DType::I32 { wrapped(sum.value).into() } else { sum.value };
        let scales = [Slot::ScaleA, Slot::ScaleB].into_iter().filter(|&it| types.lines.has(it));
        let alpha = scales.fold(self.alpha, |alpha, it| alpha * input(it));
        let scaled = |scale: f64, value: f64| if scale == 0.0 { 0.0 } else { scale * value };
        let terms = [scaled(alpha, value), scaled(self.beta, c), bias];
        let error = match self.tolerance {
            Tolerance::Exact => 0.0,
            Tolerance::Within(error) => error,
            Tolerance::Rounding | Tolerance::WorstCase => {
                // Each scale, and the bias, is one more rounding.
                let more = types.lines.iter().filter(|it| it.0.like() == it.0);
                let epilogue = (2.0 + 0.5 * more.count() as f64) * epsilon(types.epilogue());
                scaled(alpha.abs(), self.error_of(sum))
                    + epilogue * terms.iter().map(|it| it.abs()).sum::<f64>()
            }
        };
        self.around(terms[0] + terms[1] + terms[2], error)
    }

    /// What the activation may give if its argument is within `error` of `x`.
    fn around(&self, x: f64, error: f64) -> Allowed {
        /// No activation but the square is steeper.
        const SLOPE: f64 = 1.13;
        // An infinite result has no error, which would make one of its bounds NaN.
        let error = if x.is_finite() { error } else { 0.0 };
        let epsilon = epsilon(self.problem.types().epilogue());
        let [low, high] = match self.problem.activation() {
            None => [x - error, x + error],
            Some(relu @ Activation::Relu) => [x - error, x + error].map(|it| activate(relu, it)),
            Some(square @ Activation::SquaredRelu) => {
                [-1.0, 1.0].map(|side| activate(square, x + side * error) * (1.0 + side * epsilon))
            }
            Some(smooth) => {
                let y = activate(smooth, x);
                let is_bounded = matches!(smooth, Activation::Sigmoid | Activation::Tanh);
                let size = if is_bounded { x.abs().min(1.0).max(y.abs()) } else { x.abs() };
                let error = SLOPE * error + 16.0 * epsilon * size;
                [y - error, y + error]
            }
        };
        Allowed { low, high }
    }

    /// The error of a dot product.
    fn error_of(&self, sum: Sum) -> f64 {
        let types = self.problem.types();
        let (k, worst) = (self.problem.k() as f64, matches!(self.tolerance, Tolerance::WorstCase));
        // Errors of random sign add up like a random walk. Tensor cores truncate, which doubles each.
        let summing = (8.0 + if worst { k } else { k.sqrt() }) * epsilon(types.accumulator);
        let of_random_signs = if worst { 1.0 } else { (8.0 / k.sqrt()).min(1.0) };
        let eight_bit = |dtype| matches!(dtype, DType::Fp8 | DType::Bf8);
        // Tensor cores keep about 14 bits of sums of 8-bit floats, over as many as 128 terms.
        let short_sums = if worst { 1.0 / 64.0 } else { 1.0 / 1024.0 };
        let narrowing = if types.tf32 {
            // Each factor may be truncated to 10 bits of mantissa.
            2.0 / 1024.0
        } else if eight_bit(types.a) && eight_bit(types.b) {
            short_sums
        } else if types.weights.is_some() && types.sparse().is_none() {
            // A weight may be rounded to A's type. Those errors too have random signs.
            epsilon(types.a) * of_random_signs
        } else {
            0.0
        };
        // Two factors are each rounded by half of this.
        let converting = match self.problem.compute() {
            // Of each factor, and the product of their low parts.
            Compute::Split => 8.0 * epsilon(DType::F32),
            Compute::F16 | Compute::I8 | Compute::Fp8 => epsilon(DType::F16),
            Compute::Bf16 => epsilon(DType::Bf16),
            _ => 0.0,
        };
        // Half a step of the byte. fp8's steps are in proportion to the element, down to its subnormals.
        let quantising = match self.quantised_to() {
            Some(DType::I8) => of_random_signs * sum.coarse / 254.0,
            Some(_) => {
                of_random_signs * (sum.magnitude / 16.0 + sum.coarse / f64::from(1 << 18))
                    + short_sums * sum.magnitude
            }
            None => 0.0,
        };
        (summing + narrowing + converting * (1.0 + converting) * of_random_signs) * sum.magnitude
            + quantising
    }

    /// The k that are summed before scales are applied.
    pub fn block(&self) -> usize {
        if self.problem.is_block_scaled() { SCALE_BLOCK as usize } else { self.problem.k().max(1) }
    }

    /// What an element of D is called in messages.
    pub fn element(&self, place: [usize; 2], row: usize, col: usize) -> String {
        match (self.problem.offsets(), self.problem.batches()) {
            (Some(_), _) => format!("D[{row}, {col}], in group {},", place[1]),
            (None, [1, 1]) => format!("D[{row}, {col}]"),
            (None, _) => format!("D[{row}, {col}] of product {place:?}"),
        }
    }
}

/// The distance from 1 to the next value of a type that sums or weights are kept in.
fn epsilon(dtype: DType) -> f64 {
    match dtype {
        DType::I32 => 0.0,
        DType::F64 => f64::EPSILON,
        _ => dtype.decode(dtype.encode(1.0) + 1) - 1.0,
    }
}
