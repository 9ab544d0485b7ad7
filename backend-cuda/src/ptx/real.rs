//! The arithmetic of activations, the epilogue and decoding.

use std::f64::consts::LOG2_E;

use anygemm_core::DType;
use anygemm_core::internal::real::{Real, exp_by_arithmetic};

use super::{Type, Value};

/// The approximate instructions are within two units in the last place.
impl Real for Value<'_> {
    fn number(self, value: f64) -> Self {
        let dtype = [DType::F64, DType::F32].into_iter().find(|&it| Type::of(it) == self.ty);
        self.ptx.constant(self.ty, dtype.unwrap_or(DType::I32).encode(value))
    }

    fn is_f64(self) -> bool {
        self.ty == Type::F64
    }

    fn if_negative(self, then: Self, otherwise: Self) -> Self {
        let is_negative = if self.ty.is_float() { self.lt(0) } else { self.ge(1 << 31) };
        is_negative.select(then, otherwise)
    }

    fn abs(self) -> Self {
        self.ptx.compute(self.ty, format_args!("abs.{}", self.ty), &[self])
    }

    fn recip(self) -> Self {
        let opcode = if self.is_f64() { "rcp.rn.f64" } else { "rcp.approx.ftz.f32" };
        self.ptx.compute(self.ty, opcode, &[self])
    }

    fn exp(self) -> Self {
        if self.is_f64() {
            return exp_by_arithmetic(self);
        }
        self.ptx.compute(Type::F32, "ex2.approx.ftz.f32", &[self * self.number(LOG2_E)])
    }

    fn mul_add(self, factor: Self, term: Self) -> Self {
        let opcode = if self.ty.is_float() { "fma.rn" } else { "mad.lo" };
        self.ptx.compute(self.ty, format_args!("{opcode}.{}", self.ty), &[self, factor, term])
    }
}
