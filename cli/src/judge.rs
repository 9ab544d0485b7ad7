//! What an element of D may be under the numerical contract. `verify`, `bench` and `run` all ask here.

use anygemm::{DType, Problem};
use anyhow::{Result, ensure};

/// The dot product behind one element of D, in f64.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sum {
    pub value: f64,
    /// The sum of the terms' absolute values, which rounding errors grow with.
    pub magnitude: f64,
}

impl Sum {
    pub fn of(terms: impl Iterator<Item = f64>) -> Self {
        terms.fold(Self::default(), |Self { value, magnitude }, term| Self {
            value: value + term,
            magnitude: magnitude + term.abs(),
        })
    }
}

/// The values of D's type that are right for one element.
#[derive(Debug, Clone, Copy)]
pub struct Allowed {
    low: f64,
    high: f64,
}

impl Allowed {
    pub fn admits(self, found: f64) -> bool {
        (self.low <= found && found <= self.high) || (self.low.is_nan() && found.is_nan())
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

/// Elements that [`Judge::check_samples`] looks at, besides the corners.
const SAMPLES: usize = 28;

impl Judge {
    /// For `D = A·B` on random data.
    pub fn plain(problem: Problem) -> Self {
        Self { problem, alpha: 1.0, beta: 0.0, tolerance: Tolerance::Rounding }
    }

    pub fn allowed(&self, sum: Sum, c: f64) -> Allowed {
        let (types, wrapped) = (self.problem.types(), |value: f64| value as i64 as i32);
        if types.epilogue() == DType::I32 {
            let scaled = |scale, value| wrapped(scale).wrapping_mul(wrapped(value));
            let exact = scaled(self.alpha, sum.value).wrapping_add(scaled(self.beta, c)).into();
            return Allowed { low: exact, high: exact };
        }
        let value =
            if types.accumulator == DType::I32 { wrapped(sum.value).into() } else { sum.value };
        let scaled = |scale: f64, value: f64| if scale == 0.0 { 0.0 } else { scale * value };
        let (product, addend) = (scaled(self.alpha, value), scaled(self.beta, c));
        let error = match self.tolerance {
            Tolerance::Exact => 0.0,
            Tolerance::Within(error) => error,
            Tolerance::Rounding => {
                let epilogue = 2.0 * epsilon(types.epilogue());
                scaled(self.alpha.abs(), self.error_of_sum() * sum.magnitude)
                    + epilogue * (product.abs() + addend.abs())
            }
        };
        // An infinite result has no error, which would make one of its bounds NaN.
        let error = if (product + addend).is_finite() { error } else { 0.0 };
        // Rounding keeps order, so a result within the error rounds to between these two.
        let dtype = self.problem.d().dtype();
        let rounded = |value: f64| dtype.decode(dtype.encode(value));
        Allowed { low: rounded(product + addend - error), high: rounded(product + addend + error) }
    }

    /// The error of a dot product, as a share of its magnitude.
    fn error_of_sum(&self) -> f64 {
        let types = self.problem.types();
        // Errors of random sign add up like a random walk. Tensor cores truncate, which doubles each.
        let summing = (8.0 + (self.problem.k() as f64).sqrt()) * epsilon(types.accumulator);
        let eight_bit = |dtype| matches!(dtype, DType::Fp8 | DType::Bf8);
        let narrowing = if types.tf32 {
            // Each factor may be truncated to 10 bits of mantissa.
            2.0 / 1024.0
        } else if eight_bit(types.a) && eight_bit(types.b) {
            // Tensor cores keep about 14 bits of these sums, over as many as 128 terms.
            1.0 / 1024.0
        } else {
            0.0
        };
        summing + narrowing
    }

    /// Checks the corners of D and some other elements. A, B and C are the buffers of the problem's
    /// layouts, as functions of an element's index, and `d` gives an element by its row and column.
    pub fn check_samples(
        &self,
        [a, b, c]: [&dyn Fn(u64) -> f64; 3],
        d: impl Fn(usize, usize) -> Result<f64>,
    ) -> Result<()> {
        let (problem, mut random) = (&self.problem, fastrand::Rng::with_seed(1));
        let (m, n) = (problem.m(), problem.n());
        if problem.d().is_empty() {
            return Ok(());
        }
        let corners = [(0, 0), (0, n - 1), (m - 1, 0), (m - 1, n - 1)];
        let others = (0..SAMPLES).map(|_| (random.usize(..m), random.usize(..n)));
        for (row, col) in corners.into_iter().chain(others) {
            let term = |l| a(problem.a().index(row, l)) * b(problem.b().index(l, col));
            let c = problem.c().map_or(0.0, |layout| c(layout.index(row, col)));
            let allowed = self.allowed(Sum::of((0..problem.k()).map(term)), c);
            let found = d(row, col)?;
            ensure!(allowed.admits(found), "D[{row}, {col}] is {found:?}, and should be {allowed}");
        }
        Ok(())
    }
}

/// The distance from 1 to the next value of a type that sums are kept in.
fn epsilon(dtype: DType) -> f64 {
    match dtype {
        DType::I32 => 0.0,
        DType::F64 => f64::EPSILON,
        _ => f32::EPSILON.into(),
    }
}

/// A value of `dtype`: any byte for the integers, and else one in [−1, 1]. None is subnormal in f16,
/// because a WGSL device may flush those.
pub fn random_value(dtype: DType, random: &mut fastrand::Rng) -> f64 {
    if dtype.is_integer() {
        return random.i8(..).into();
    }
    let value = 2.0 * random.f64() - 1.0;
    dtype.decode(dtype.encode(if value.abs() < 1.0 / 16_384.0 { 0.5 } else { value }))
}

/// `count` such values, encoded.
pub fn random_bytes(dtype: DType, count: u64, seed: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut bytes = vec![0; (count * u64::from(dtype.size())) as usize];
    (0..count).for_each(|index| dtype.store(&mut bytes, index, random_value(dtype, &mut random)));
    bytes
}

#[cfg(test)]
mod tests {
    use anygemm::{Layout, Precision};

    use super::*;

    const DOTS: usize = 400;

    /// How many of `DOTS` random dot products the judge refuses, when `dot` computes them into f32.
    fn refused(precision: Precision, k: usize, dot: impl Fn(&[(f32, f32)]) -> f32) -> usize {
        let (packed, dtype) = (Problem::packed(precision, 1, 1, k).unwrap(), precision.types().a);
        let problem = Problem::new(packed.a(), packed.b(), Layout::row_major(DType::F32, 1, 1));
        let judge = Judge::plain(problem.unwrap().with_tf32(packed.tf32()));
        let mut random = fastrand::Rng::with_seed(7);
        let mut value = || random_value(dtype, &mut random) as f32;
        let wrong = |_: &usize| {
            let pairs: Vec<_> = (0..k).map(|_| (value(), value())).collect();
            let sum = Sum::of(pairs.iter().map(|&(a, b)| f64::from(a) * f64::from(b)));
            !judge.allowed(sum, 0.0).admits(dot(&pairs).into())
        };
        (0..DOTS).filter(wrong).count()
    }

    fn in_f32(pairs: &[(f32, f32)]) -> f32 {
        pairs.iter().map(|(a, b)| a * b).sum()
    }

    fn in_tf32(pairs: &[(f32, f32)]) -> f32 {
        let tf32 = |value: f32| f32::from_bits((value.to_bits() + 0x1000) & !0x1fff);
        pairs.iter().map(|&(a, b)| tf32(a) * tf32(b)).sum()
    }

    #[test]
    fn honest_sums_pass() {
        for k in [1, 7, 330, 4096] {
            assert_eq!(refused(Precision::F32, k, in_f32), 0);
            assert_eq!(refused(Precision::F16, k, in_f32), 0);
            assert_eq!(refused(Precision::Tf32, k, in_tf32), 0);
        }
    }

    #[test]
    fn tf32_rounding_is_caught() {
        assert!(refused(Precision::F32, 330, in_tf32) > DOTS / 2);
    }

    #[test]
    fn f16_accumulation_is_caught() {
        let add = |sum: f32, &(a, b): &(f32, f32)| anygemm::f16::from_f32(sum + a * b).to_f32();
        assert!(refused(Precision::F16, 330, |pairs| pairs.iter().fold(0.0, add)) > DOTS * 9 / 10);
    }

    #[test]
    fn a_dropped_term_is_caught() {
        for precision in [Precision::F32, Precision::Tf32, Precision::Bf16, Precision::Fp8] {
            assert!(refused(precision, 330, |pairs| in_f32(&pairs[1..])) > DOTS / 3, "{precision}");
        }
    }

    #[test]
    fn integers_wrap_and_infinities_stay() {
        let allowed = |precision, alpha, value: f64| {
            let judge = Judge::plain(Problem::packed(precision, 1, 1, 1).unwrap());
            Judge { alpha, ..judge }.allowed(Sum::of([value].into_iter()), 0.0)
        };
        let wrapping = allowed(Precision::I8, 1_073_741_824.0, 3.0);
        assert!(wrapping.admits(-1_073_741_824.0) && !wrapping.admits(i32::MAX.into()));
        let infinite = allowed(Precision::F32, f64::INFINITY, 3.0);
        assert!(infinite.admits(f64::INFINITY) && !infinite.admits(f64::NAN));
    }

    #[test]
    fn nan_is_wrong_where_a_number_is_due() {
        assert_eq!(refused(Precision::F32, 5, |_| f32::NAN), DOTS);
    }
}
