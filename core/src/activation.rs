//! The functions that end an epilogue, written once for the host and for every emitter.

use std::f64::consts::FRAC_2_PI;

use crate::internal::real::{Real, polynomial};

/// A function that is applied to each element of the result, before it is rounded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// `max(x, 0)`, which keeps a NaN.
    Relu,
    /// `x · Φ(x)`, where Φ is the normal distribution's integral.
    Gelu,
    /// GELU's approximation `x/2 · (1 + tanh(√(2/π) · (x + 0.044715 x³)))`.
    GeluTanh,
    /// `x / (1 + e⁻ˣ)`.
    Silu,
    /// `1 / (1 + e⁻ˣ)`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `max(x, 0)²`, which keeps a NaN.
    SquaredRelu,
}

crate::named!(Activation, "activation", {
    Relu => "relu", Gelu => "gelu", GeluTanh => "gelu-tanh", Silu => "silu",
    Sigmoid => "sigmoid", Tanh => "tanh", SquaredRelu => "squared-relu",
});

impl Activation {
    #[doc(hidden)]
    pub fn apply<R: Real>(self, x: R) -> R {
        let number = |value| x.number(value);
        let sigmoid_of_minus = |y: R| (number(1.0) + y.exp()).recip();
        match self {
            Self::Relu => x.if_negative(number(0.0), x),
            Self::Gelu => {
                let tail = normal_tail(x.abs());
                x * x.if_negative(tail, number(1.0) - tail)
            }
            Self::GeluTanh => {
                // (1 + tanh y) / 2 is the sigmoid of 2y, which has no cancellation.
                let slope = -2.0 * FRAC_2_PI.sqrt();
                x * sigmoid_of_minus(x * polynomial(x * x, &[0.044715 * slope, slope]))
            }
            Self::Silu => x * sigmoid_of_minus(x * number(-1.0)),
            Self::Sigmoid => sigmoid_of_minus(x * number(-1.0)),
            Self::Tanh => {
                let far = sigmoid_of_minus(x * number(-2.0)).mul_add(number(2.0), number(-1.0));
                (x.abs() - number(0.5)).if_negative(small_tanh(x), far)
            }
            Self::SquaredRelu => x.if_negative(number(0.0), x * x),
        }
    }
}

/// tanh below 1/2, where its sigmoid would cancel, as Lambert's fraction `x / (1 + x² / (3 + x² / (5 + …)))`.
fn small_tanh<R: Real>(x: R) -> R {
    let levels: u32 = if x.is_f64() { 8 } else { 4 };
    let (odd, square) = (|level: u32| x.number(f64::from(2 * level + 1)), x * x);
    let outwards =
        |[above, below]: [R; 2], level| [above.mul_add(odd(level), square * below), above];
    let [above, below] = (0..levels - 1).rev().fold([odd(levels - 1), odd(0)], outwards);
    x * below * above.recip()
}

/// Φ(−x) for x ≥ 0, as `e^(−x²/2) · t · P(2t − 1)` with `t = 4 / (4 + x)`.
fn normal_tail<R: Real>(x: R) -> R {
    let t = x.mul_add(x.number(0.25), x.number(1.0)).recip();
    let fit: &[f64] = if x.is_f64() { &TAIL_F64 } else { &TAIL_F32 };
    (x * x * x.number(-0.5)).exp() * t * polynomial(polynomial(t, &[2.0, -1.0]), fit)
}

/// P, interpolated at Chebyshev's nodes. It is within 1.1e-8.
#[rustfmt::skip]
const TAIL_F32: [f64; 10] = [
    4.065409e-5, 3.23350186e-5, -3.93938039e-4, -8.69049094e-4, 1.88031389e-3,
    1.50988283e-2, 4.66310461e-2, 9.67843899e-2, 0.151974149, 0.188821282,
];

/// The same, within 1.3e-17.
#[rustfmt::skip]
const TAIL_F64: [f64; 24] = [
    3.734239608945284e-11, -4.2146271840028153e-10, 1.0443053447627538e-10, 4.012989153997083e-9,
    -4.354765698038299e-9, -1.9686744070540703e-8, 3.979107740665321e-8, 6.617115053750976e-8,
    -2.5605920689248427e-7, -1.562285501170815e-7, 1.4803223457365404e-6, 1.7864506891130274e-7,
    -8.78624702938816e-6, -4.769171296638143e-7, 5.77737466863316e-5, 3.333605188815341e-5,
    -4.0770461569462993e-4, -8.69923089112726e-4, 1.8850472417491471e-3, 1.5099143722587022e-2,
    4.663046448991294e-2, 9.678435018555673e-2, 0.15197416049297302, 0.18882128260393785,
];
