//! What an element of D is made of: one product, or two with a gate, for each of a row's slots.

use anygemm::DType;
use anygemm::internal::Slot;

use super::{Allowed, Judge, epsilon};
use crate::reference::{Sum, expert, twin};

/// Where the inputs of a product are found.
pub trait Inputs {
    /// An element of the matrix that the product at `place` takes.
    fn value(&self, slot: Slot, place: [usize; 2], at: [usize; 2]) -> f64;

    /// Of a row of A and a column of `side`, which is B or UP, with any block scales.
    fn sum(&self, side: Slot, place: [usize; 2], at: [usize; 2]) -> Sum;
}

const ZERO: Allowed = Allowed { low: 0.0, high: 0.0 };

impl Judge {
    /// For an element of the D at `place`.
    pub fn allowed_at(&self, inputs: &impl Inputs, place: [usize; 2], at: [usize; 2]) -> Allowed {
        let unrounded = match (self.problem.routes(), self.problem.route_weights()) {
            (None, _) => self.gated(inputs, place, at[0], at),
            (Some(_), None) => self.slot(inputs, at).unwrap_or(ZERO),
            (Some(_), Some(_)) => self.weighted_sum(inputs, at),
        };
        unrounded.rounded(self.problem.d().dtype())
    }

    /// For the element `at` of D, which this row of A makes.
    fn gated(
        &self,
        inputs: &impl Inputs,
        place: [usize; 2],
        of_a: usize,
        at: [usize; 2],
    ) -> Allowed {
        let of_side = |judge: &Self, side: Slot| {
            let input = |slot| {
                let row = if slot == Slot::C { at[0] } else { of_a };
                inputs.value(twin(side, slot), place, [row, at[1]])
            };
            judge.unrounded(inputs.sum(side, place, [of_a, at[1]]), input)
        };
        let gate = of_side(self, Slot::B);
        let Some(problem) = self.problem.of_up() else { return gate };
        let up = of_side(&Self { problem, ..*self }, Slot::Up);
        gate.times(up).perhaps_rounded(problem.types().epilogue())
    }

    /// For a column of a slot, unless its route is out of range.
    fn slot(&self, inputs: &impl Inputs, [slot, col]: [usize; 2]) -> Option<Allowed> {
        let (problem, t) = (&self.problem, self.problem.slots());
        let expert = expert(problem, inputs.value(Slot::Routes, [0; 2], [slot / t, slot % t]))?;
        let of_a = if problem.a().rows() == problem.m() { slot / t } else { slot };
        Some(self.gated(inputs, [0, expert], of_a, [slot, col]))
    }

    fn weighted_sum(&self, inputs: &impl Inputs, [row, col]: [usize; 2]) -> Allowed {
        let (problem, t) = (&self.problem, self.problem.slots());
        let mut terms = Vec::new();
        for nth in 0..t {
            let Some(exact) = self.slot(inputs, [row * t + nth, col]) else { continue };
            let slot = exact.perhaps_rounded(problem.slot_type());
            if slot.size().is_infinite() && exact.size().is_finite() {
                // The slot overflows its type, so its row may be infinite or NaN.
                return Allowed::ANY;
            }
            let weight = inputs.value(Slot::RouteWeights, [0; 2], [row, nth]);
            terms.push(slot.times(Allowed::only(weight)));
        }
        if problem.c().is_some() && self.beta != 0.0 {
            terms.push(Allowed::only(self.beta * inputs.value(Slot::C, [0; 2], [row, col])));
        }
        let total = |of: fn(&Allowed) -> f64| terms.iter().map(of).sum::<f64>();
        let (size, wide) = (total(|it| it.size()), problem.slot_type() == DType::F64);
        // Each term is rounded as it is multiplied, and as it is added.
        let roundings = terms.len() as f64 * epsilon(if wide { DType::F64 } else { DType::F32 });
        let error = if size.is_finite() { roundings * size } else { 0.0 };
        Allowed { low: total(|it| it.low) - error, high: total(|it| it.high) + error }
    }
}

impl Allowed {
    fn only(value: f64) -> Self {
        Self { low: value, high: value }
    }

    fn size(self) -> f64 {
        self.low.abs().max(self.high.abs())
    }

    fn times(self, other: Self) -> Self {
        let ends = [self.low, self.high].map(|it| [it * other.low, it * other.high]);
        let ends = ends.as_flattened().iter().copied();
        if ends.clone().any(f64::is_nan) {
            return Self::only(f64::NAN);
        }
        Self {
            low: ends.clone().fold(f64::INFINITY, f64::min),
            high: ends.fold(-f64::INFINITY, f64::max),
        }
    }

    fn perhaps_rounded(self, dtype: DType) -> Self {
        let rounded = self.rounded(dtype);
        Self { low: self.low.min(rounded.low), high: self.high.max(rounded.high) }
    }
}
