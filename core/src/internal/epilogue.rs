//! The one epilogue, for the host and every emitter.

use super::index::Axis;
use super::narrow::TOP_EXPONENT;
use super::operands::{Role, Slot};
use super::real::Real;
use super::types::Types;
use crate::DType;

/// How a product comes by `activation(A·B) ⊙ (A·UP)`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Gating {
    /// Half of each tile's columns are B's, and half are the same columns of UP. Unless a mainloop says
    /// otherwise they alternate, so that a thread's run has both.
    Fused,
    /// An earlier launch of the kernel has left UP's product in the workspace. It is a term in UP's slot.
    Twice,
}

/// A matrix of D's shape that the epilogue reads. Where a launch is without it, it counts as zero:
/// that is only when alpha or beta is zero, or a later piece of k will add it.
#[derive(Debug, Clone, Copy)]
pub struct Term {
    pub slot: Slot,
    pub dtype: DType,
    /// The one axis along which it may vary, unless it is C or UP's product.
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
        let up = Term { slot: Slot::Up, dtype: self.epilogue(), along: None };
        let lines = self.lines.iter().filter(|it| it.0 == it.0.like() || self.gate().is_some());
        lines.map(line).chain(c).chain((self.gating == Some(Gating::Twice)).then_some(up))
    }

    /// The slot in which a gated kernel finds UP's counterpart of one of its operands. Both sides share A's.
    pub fn twin(&self, slot: Slot) -> Slot {
        let along = self.rows_axis().swapped();
        match slot {
            Slot::Bias => Slot::UpBias,
            _ if slot == Slot::scale(along) => Slot::UpScale,
            _ if slot == [Slot::A, Slot::B][along as usize] => Slot::Up,
            _ => slot,
        }
    }

    /// The types of UP's product, as a product of its own.
    pub fn of_up(&self) -> Self {
        let own =
            Slot::of_kernels().filter(|&slot| slot == slot.like() && slot.role() != Role::Main);
        let lines = own.filter_map(|slot| Some((slot, *self.lines.get(self.twin(slot))?)));
        let (lines, d) = (lines.collect(), self.epilogue());
        Self { c: None, d, lines, activation: None, gating: None, ..*self }
    }

    /// What multiplies the [`result`](Self::result) of a gated product. A fused kernel has UP's `sum`.
    #[inline]
    pub fn up<R: Real>(&self, sum: Option<R>, alpha: R, read: impl Fn(Slot) -> R) -> R {
        let finish = |sum| self.of_up().before_c(sum, alpha, |slot| read(self.twin(slot)));
        sum.map_or_else(|| read(Slot::Up), finish)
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
