//! The numbers that activations, the epilogue and decoding are written over, as index arithmetic is over [`Int`](super::index::Int).

use std::num::Wrapping;
use std::ops::{Add, Mul, Sub};

/// An f32 or an f64, on the host or in a kernel. In an integer epilogue it is an i32 that wraps, and
/// that meets no activation but ReLU.
pub trait Real: Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> {
    /// A constant of the same type, in the same kernel as `self`.
    fn number(self, value: f64) -> Self;

    fn is_f64(self) -> bool;

    /// `then` if `self < 0`, else `otherwise`.
    fn if_negative(self, then: Self, otherwise: Self) -> Self;

    fn abs(self) -> Self;

    fn recip(self) -> Self;

    /// `eˣ`. No GPU has it for f64: see [`exp_by_arithmetic`].
    fn exp(self) -> Self;

    fn mul_add(self, factor: Self, term: Self) -> Self {
        self * factor + term
    }
}

/// The polynomial that has these coefficients, the highest first.
pub fn polynomial<R: Real>(x: R, coefficients: &[f64]) -> R {
    let first = x.number(coefficients[0]);
    coefficients[1..].iter().fold(first, |sum, &next| sum.mul_add(x, x.number(next)))
}

/// `eˣ` in f64, to within `4 · (4 + |x|)` epsilons.
///
/// It sums the series of `eʸ − 1` for a small y, and doubles y until it is |x|. Leaving the 1 out
/// keeps the small terms.
pub fn exp_by_arithmetic<R: Real>(x: R) -> R {
    const DOUBLINGS: u32 = 12;
    const TERMS: u32 = 12;
    let y = x.abs() * x.number(1.0 / f64::from(1 << DOUBLINGS));
    let coefficient = |power| 1.0 / (1..=power).map(f64::from).product::<f64>();
    let series = y * polynomial(y, &(1..=TERMS).rev().map(coefficient).collect::<Vec<_>>());
    let large = (0..DOUBLINGS).fold(series, |e, _| e * (e + x.number(2.0))) + x.number(1.0);
    x.if_negative(large.recip(), large)
}

/// `$new` makes one from an f64, and `$float` is the reverse.
macro_rules! host_real {
    ($type:ty, $new:expr, $float:expr) => {
        impl Real for $type {
            fn number(self, value: f64) -> Self {
                $new(value)
            }

            fn is_f64(self) -> bool {
                size_of::<Self>() == 8
            }

            fn if_negative(self, then: Self, otherwise: Self) -> Self {
                if self < Self::default() { then } else { otherwise }
            }

            fn abs(self) -> Self {
                self.if_negative(-self, self)
            }

            fn recip(self) -> Self {
                $new(f64::recip($float(self)))
            }

            fn exp(self) -> Self {
                $new(f64::exp($float(self)))
            }
        }
    };
}
host_real!(f64, f64::from, f64::from);
host_real!(f32, |value| value as f32, f64::from);
host_real!(Wrapping<i32>, |value| Wrapping(value as i64 as i32), |it: Self| f64::from(it.0));
