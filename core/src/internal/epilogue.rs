//! The one epilogue, for the host and every emitter.

use super::index::Axis;
use super::narrow::TOP_EXPONENT;
use super::operands::Slot;
use super::real::Real;
use super::types::Types;
use crate::DType;

/// A matrix of D's shape that the epilogue reads. Where a launch is without it, it counts as zero:
/// that is only when alpha or beta is zero, or a later piece of k will add it.
#[derive(Debug, Clone, Copy)]
pub struct Term {
    pub slot: Slot,
    pub dtype: DType,
    /// The one axis along which it may vary, unless it is C.
    pub along: Option<Axis>,
}

impl Term {
    pub fn varies(&self, axis: Axis) -> bool {
        self.along.is_none_or(|along| along == axis)
    }
}

impl Types {
    pub fn terms(&self) -> impl Iterator<Item = Term> {
        let line = |(slot, &(dtype, along))| Term { slot, dtype, along: Some(along) };
        let c = self.c.map(|dtype| Term { slot: Slot::C, dtype, along: None });
        self.lines.iter().map(line).chain(c)
    }

    /// The factors of quantised weights, if the mainloop divides by them.
    pub fn fit(&self) -> Option<Term> {
        let (_, along) = self.weights.filter(|(it, _)| it.sparse().is_none() && !it.outer)?;
        self.terms().find(|term| term.slot == Slot::scale(along))
    }

    /// `activation(alpha · scales · sum + bias + beta · C)`, in the epilogue's type and in that order.
    /// `read` gives the value of each of the [`terms`](Self::terms).
    #[inline]
    pub fn result<R: Real>(&self, sum: R, [alpha, beta]: [R; 2], read: impl Fn(Slot) -> R) -> R {
        let value = self.before_c(sum, alpha, &read);
        self.after_c(self.c.map_or(value, |_| read(Slot::C).mul_add(beta, value)))
    }

    /// The steps of [`result`](Self::result) before C's, for an emitter that adds C under a branch.
    #[inline]
    pub fn before_c<R: Real>(&self, sum: R, alpha: R, read: impl Fn(Slot) -> R) -> R {
        let line = |slot| self.lines.has(slot).then(|| read(slot));
        // The scale of the problem's A comes first, so that swapping changes no bit.
        let scales =
            [Slot::ScaleA, Slot::ScaleB].map(|it| if self.transposed { it.swapped() } else { it });
        let scales = scales.into_iter().filter_map(line);
        let tops = self.narrowed.into_iter().filter(|&it| it).count() as u32 * TOP_EXPONENT;
        let lowered = if tops > 0 { sum * sum.number(1.0 / f64::from(1 << tops)) } else { sum };
        let (sum, factor) = match tops > 0 || self.quantised.is_some_and(|it| it.by_rows) {
            false => (sum, scales.fold(alpha, R::mul)),
            // The scales of converted inputs give back the true sum. With alpha, one alone could overflow.
            true => (scales.reduce(R::mul).map_or(lowered, |it| lowered * it), alpha),
        };
        line(Slot::Bias).map_or_else(|| sum * factor, |bias| sum.mul_add(factor, bias))
    }

    /// The steps after C's.
    #[inline]
    pub fn after_c<R: Real>(&self, value: R) -> R {
        self.activation.map_or(value, |activation| activation.apply(value))
    }
}
