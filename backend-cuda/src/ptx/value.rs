//! Registers and constants, and the arithmetic on them.

use std::fmt::{self, Display, Formatter};
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Not, Rem, Shl, Shr, Sub};

use anygemm_core::DType;
use anygemm_core::internal::index::Int;

use super::Ptx;

/// What a register holds. Integers wrap, so `U32` serves for i32 too.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Pred,
    U16,
    U32,
    U64,
    F32,
    F64,
}

impl Type {
    /// Registers are declared as plain bits, in these classes, so a value changes type for free.
    pub(super) const CLASSES: [(&str, &str); 4] =
        [("pred", "%p"), ("b16", "%h"), ("b32", "%r"), ("b64", "%rd")];

    pub(super) const fn class(self) -> usize {
        match self {
            Self::Pred => 0,
            Self::U16 => 1,
            Self::U32 | Self::F32 => 2,
            Self::U64 | Self::F64 => 3,
        }
    }

    /// The register for an element of `dtype`. Narrow elements lie in the low bits of a `U32`.
    pub const fn of(dtype: DType) -> Self {
        match dtype {
            DType::F64 => Self::F64,
            DType::F32 => Self::F32,
            _ => Self::U32,
        }
    }

    pub const fn bytes(self) -> u32 {
        1 << self.class()
    }

    /// The type's name for instructions that only move bits.
    pub const fn bits(self) -> &'static str {
        Self::CLASSES[self.class()].0
    }

    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Constant(u64),
    /// A register that one instruction writes.
    Result(u32),
    /// A register that may be written again.
    Variable(u32),
}

/// A register or a constant of the kernel `'k`.
#[derive(Clone, Copy)]
pub struct Value<'k> {
    pub ptx: &'k Ptx,
    pub ty: Type,
    pub(super) form: Form,
}

impl Display for Value<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match (self.form, self.ty) {
            (Form::Constant(bits), Type::F32) => write!(f, "0f{bits:08X}"),
            (Form::Constant(bits), Type::F64) => write!(f, "0d{bits:016X}"),
            (Form::Constant(bits), _) if bits > 1 << 20 => write!(f, "{bits:#x}"),
            (Form::Constant(bits), _) => write!(f, "{bits}"),
            (Form::Result(index) | Form::Variable(index), ty) => {
                write!(f, "{}{index}", Type::CLASSES[ty.class()].1)
            }
        }
    }
}

/// The right side of an operator: a value, or a number that takes the left side's type.
pub trait Operand<'k>: Copy {
    fn beside(self, left: Value<'k>) -> Value<'k>;
}

impl<'k> Operand<'k> for Value<'k> {
    fn beside(self, left: Value<'k>) -> Value<'k> {
        debug_assert_eq!(self.ty, left.ty, "the operands' types differ");
        self
    }
}

impl<'k> Operand<'k> for u32 {
    fn beside(self, left: Value<'k>) -> Value<'k> {
        debug_assert!(!left.ty.is_float() || self == 0, "a number stands beside a float");
        left.ptx.constant(left.ty, self.into())
    }
}

impl<'k> Value<'k> {
    pub fn as_constant(self) -> Option<u64> {
        if let Form::Constant(bits) = self.form { Some(bits) } else { None }
    }

    /// Assigns to a variable.
    pub fn set(self, value: impl Operand<'k>) {
        debug_assert!(matches!(self.form, Form::Variable(_)), "only a variable can be assigned");
        self.ptx.emit(format_args!("mov.{} {self}, {}", self.ty, value.beside(self)));
    }

    /// What a variable holds now.
    pub fn get(self) -> Self {
        self.ptx.compute(self.ty, format_args!("mov.{}", self.ty), &[self])
    }

    /// For instructions that take no constants.
    pub fn in_register(self) -> Self {
        if self.as_constant().is_some() { self.get() } else { self }
    }

    /// The same bits as another type of the same size.
    pub fn cast(self, ty: Type) -> Self {
        debug_assert_eq!(self.ty.class(), ty.class(), "a cast changes the size");
        Self { ty, ..self }
    }

    /// An unsigned integer in another width.
    pub fn resize(self, ty: Type) -> Self {
        match self.form {
            Form::Constant(_) => Self { ty, ..self },
            _ => self.ptx.compute(ty, format_args!("cvt.{ty}.{}", self.ty), &[self]),
        }
    }

    pub fn wide(self) -> Self {
        self.resize(Type::U64)
    }

    /// Adds `a · b` to a variable, rounding once.
    pub fn accumulate(self, a: Self, b: Self) {
        let opcode = if self.ty.is_float() { "fma.rn" } else { "mad.lo" };
        self.ptx.emit(format_args!("{opcode}.{} {self}, {a}, {b}, {self}", self.ty));
    }

    /// `self & mask | others`, in one instruction even if both are constants.
    pub fn and_or(self, mask: u32, others: Self) -> Self {
        let operands = [self, self.ptx.u32(mask), others, self.ptx.u32(0xea)];
        self.ptx.compute(Type::U32, "lop3.b32", &operands)
    }

    /// The bits of `self` under `mask`, and those of `others` elsewhere.
    pub fn blend(self, mask: u32, others: Self) -> Self {
        let operands = [self, self.ptx.u32(mask), others, self.ptx.u32(0xe2)];
        self.ptx.compute(Type::U32, "lop3.b32", &operands)
    }

    pub fn max(self, other: Self) -> Self {
        self.binary("max", other, 0, u64::max)
    }

    /// The word of these `bytes`, the lowest first. This word's are 0 to 3, and `other`'s 4 to 7.
    pub fn permute(self, other: Self, bytes: [u32; 4]) -> Self {
        let selector = bytes.iter().rfold(0, |selector, byte| selector << 4 | byte);
        self.ptx.compute(Type::U32, "prmt.b32", &[self, other, self.ptx.u32(selector)])
    }

    pub fn lt(self, other: impl Operand<'k>) -> Self {
        self.compare("lt", other.beside(self))
    }

    pub fn gt(self, other: impl Operand<'k>) -> Self {
        self.compare("gt", other.beside(self))
    }

    pub fn ge(self, other: impl Operand<'k>) -> Self {
        self.compare("ge", other.beside(self))
    }

    pub fn eq(self, other: impl Operand<'k>) -> Self {
        self.compare("eq", other.beside(self))
    }

    pub fn ne(self, other: impl Operand<'k>) -> Self {
        self.compare("ne", other.beside(self))
    }

    pub fn is_nan(self) -> Self {
        self.compare("nan", self)
    }

    fn compare(self, relation: &str, other: Self) -> Self {
        self.ptx.compute(Type::Pred, format_args!("setp.{relation}.{}", self.ty), &[self, other])
    }

    /// `then` where this predicate holds, and `otherwise` elsewhere.
    pub fn select(self, then: Self, otherwise: impl Operand<'k>) -> Self {
        let operands = [then, otherwise.beside(then), self];
        self.ptx.compute(then.ty, format_args!("selp.{}", then.ty), &operands)
    }

    /// An operation on two values of one type. For integers, two constants `fold`, and an operand
    /// that is the `identity` leaves the other as it is.
    fn binary(self, opcode: &str, other: Self, identity: u64, fold: fn(u64, u64) -> u64) -> Self {
        let commutes = matches!(opcode, "add" | "mul.lo" | "and" | "or" | "xor");
        let mask = u64::MAX >> (64 - if self.ty == Type::Pred { 1 } else { 8 * self.ty.bytes() });
        let settled =
            |value: Self| if matches!(value.form, Form::Variable(_)) { value.get() } else { value };
        match (self.as_constant(), other.as_constant()) {
            _ if self.ty.is_float() => {}
            (Some(x), Some(y)) => return self.ptx.constant(self.ty, fold(x, y) & mask),
            (_, Some(y)) if y == identity & mask => return settled(self),
            (Some(_), _) if commutes => return other.binary(opcode, self, identity, fold),
            (_, Some(0)) if matches!(opcode, "mul.lo" | "and") => return other,
            _ => {}
        }
        let on_bits = matches!(opcode, "and" | "or" | "xor" | "shl");
        let suffix = if on_bits { self.ty.bits().into() } else { self.ty.to_string() };
        self.ptx.compute(self.ty, format_args!("{opcode}.{suffix}"), &[self, other])
    }

    /// The exponent, if this is an integer constant and a power of two.
    fn log2(self) -> Option<u32> {
        self.as_constant()
            .filter(|bits| !self.ty.is_float() && bits.is_power_of_two())
            .map(u64::ilog2)
    }
}

macro_rules! operator {
    ($trait:ident, $method:ident, |$x:ident, $y:ident| $body:expr) => {
        impl<'k, R: Operand<'k>> $trait<R> for Value<'k> {
            type Output = Self;

            fn $method(self, other: R) -> Self {
                let ($x, $y) = (self, other.beside(self));
                $body
            }
        }
    };
}

// With `.rn`, ptxas doesn't fuse float operations behind the kernel's back.
operator!(Add, add, |x, y| x.binary(
    if x.ty.is_float() { "add.rn" } else { "add" },
    y,
    0,
    u64::wrapping_add
));
operator!(Sub, sub, |x, y| x.binary(
    if x.ty.is_float() { "sub.rn" } else { "sub" },
    y,
    0,
    u64::wrapping_sub
));
operator!(Mul, mul, |x, y| x.binary(
    if x.ty.is_float() { "mul.rn" } else { "mul.lo" },
    y,
    1,
    u64::wrapping_mul
));
operator!(Div, div, |x, y| y
    .log2()
    .map_or_else(|| x.binary("div", y, 1, u64::div), |bits| x >> bits));
operator!(Rem, rem, |x, y| y
    .log2()
    .map_or_else(|| x.binary("rem", y, !0, u64::rem), |bits| x & !(!0 << bits)));
operator!(BitAnd, bitand, |x, y| x.binary("and", y, !0, u64::bitand));
operator!(BitOr, bitor, |x, y| x.binary("or", y, 0, u64::bitor));
operator!(BitXor, bitxor, |x, y| x.binary("xor", y, 0, u64::bitxor));
operator!(Shl, shl, |x, y| x.binary("shl", y, 0, u64::shl));
operator!(Shr, shr, |x, y| x.binary("shr", y, 0, u64::shr));

impl Not for Value<'_> {
    type Output = Self;

    fn not(self) -> Self {
        match self.as_constant() {
            Some(truth) => self.ptx.constant(Type::Pred, (truth == 0).into()),
            None => self.ptx.compute(Type::Pred, "not.pred", &[self]),
        }
    }
}

impl Int for Value<'_> {
    fn constant(self, value: u32) -> Self {
        value.beside(self)
    }

    fn if_below(self, bound: Self, then: Self, otherwise: Self) -> Self {
        self.lt(bound).select(then, otherwise)
    }

    fn at_most(self, bound: Self) -> Self {
        self.binary("min", bound, !0, u64::min)
    }
}
