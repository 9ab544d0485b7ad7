//! What a product means, written apart from the library's own arithmetic so that it can judge that.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};
use std::ops::Range;

use anygemm::internal::Slot;
use anygemm::{Activation, Layout, Problem};

/// The dot product behind one element of D, in f64.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sum {
    pub value: f64,
    /// The sum of the terms' absolute values, which rounding errors grow with.
    pub magnitude: f64,
    /// The same if each element of A were as large as any that may share its scale. It is zero unless A may be quantised.
    pub coarse: f64,
}

impl Sum {
    pub fn of(terms: impl Iterator<Item = f64>) -> Self {
        terms.fold(Self::default(), |sum, term| {
            sum.plus(Self { value: term, magnitude: term.abs(), coarse: 0.0 })
        })
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            value: self.value + other.value,
            magnitude: self.magnitude + other.magnitude,
            coarse: self.coarse + other.coarse,
        }
    }

    pub fn times(self, scale: f64) -> Self {
        Self {
            value: self.value * scale,
            magnitude: self.magnitude * scale.abs(),
            coarse: self.coarse * scale.abs(),
        }
    }
}

pub fn activate(activation: Activation, x: f64) -> f64 {
    match activation {
        Activation::Relu if x < 0.0 => 0.0,
        Activation::Relu => x,
        Activation::Gelu => 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
        Activation::GeluTanh => {
            0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh())
        }
        Activation::Silu => x / (1.0 + (-x).exp()),
        Activation::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Activation::Tanh => x.tanh(),
        Activation::SquaredRelu => activate(Activation::Relu, x).powi(2),
        // No number agrees with this, so a new activation fails `verify` until it is written here.
        _ => f64::NAN,
    }
}

/// Each product's place along the two batch axes, and its rows. Only groups need `offsets`. The rows of
/// a routed product count as one, since each has experts of its own.
pub fn products(problem: &Problem, offsets: &[i32]) -> Vec<([usize; 2], Range<usize>)> {
    let ([outer, inner], m) = (problem.batches(), problem.m());
    if problem.routes().is_some() {
        return vec![([0; 2], 0..problem.d().rows())];
    }
    if problem.offsets().is_none() {
        return (0..outer * inner).map(|index| ([index / inner, index % inner], 0..m)).collect();
    }
    let reached = offsets.iter().scan(0, |highest, &offset| {
        *highest = offset.max(*highest);
        Some(m.min(*highest as usize))
    });
    let ends: Vec<usize> = reached.collect();
    (0..inner).map(|group| ([0, group], ends[group]..ends[group + 1])).collect()
}

/// The expert that a route names, unless it is out of range.
pub fn expert(problem: &Problem, route: f64) -> Option<usize> {
    (0.0..problem.batches()[1] as f64).contains(&route).then_some(route as usize)
}

/// What takes the place of one of B's operands in the product with `side`, which is B or UP.
pub fn twin(side: Slot, slot: Slot) -> Slot {
    match (side, slot) {
        (Slot::Up, Slot::B) => Slot::Up,
        (Slot::Up, Slot::Bias) => Slot::UpBias,
        (Slot::Up, Slot::ScaleB) => Slot::UpScale,
        _ => slot,
    }
}

/// Which matrix of a batch the product at `place` takes.
pub fn stored(layout: &Layout, place: [usize; 2]) -> [usize; 2] {
    let steps = [place[0], place[1] / layout.repeat()];
    [0, 1].map(|axis| if layout.batches()[axis] == 1 { 0 } else { steps[axis] })
}

/// Where an element of that matrix lies in the buffer. An axis of size 1 broadcasts.
pub fn index(layout: &Layout, place: [usize; 2], row: usize, col: usize) -> u64 {
    let first = layout.index(row.min(layout.rows() - 1), col.min(layout.cols() - 1));
    let steps = stored(layout, place).into_iter().zip(layout.batch_strides());
    steps.fold(first, |index, (steps, stride)| index.wrapping_add_signed(steps as i64 * stride))
}
