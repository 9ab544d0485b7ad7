//! The types of the epilogue, and its activation.

use std::cell::Cell;
use std::f64::consts::LOG2_E;
use std::fmt::{self, Display};
use std::ops::{Add, Mul, Sub};

use anygemm_core::DType;
use anygemm_core::internal::policy::Access;
use anygemm_core::internal::real::{Real, exp_by_arithmetic};
use anygemm_core::internal::types::Types;

use super::code::{Code, cpp};

pub fn declare(code: &Code, types: &Types, d: Access) {
    // An input that isn't there is never read, so it may have any type.
    let (scalar, bias) = (types.epilogue(), types.bias.map(|(dtype, _)| dtype));
    let named = [("Sum", types.accumulator), ("Scalar", scalar), ("D", types.d)];
    code.lines("");
    for (name, dtype) in named
        .into_iter()
        .chain([("C", types.c.unwrap_or(scalar)), ("Bias", bias.unwrap_or(scalar))])
    {
        cpp!(code, "typedef {dtype} {name};");
    }
    code.constants(&[("D_PACK", d.vector_bytes.map_or(1, |bytes| bytes / types.d.size()))]);
    code.flags(&[
        ("HAS_C", types.c.is_some()),
        ("HAS_BIAS", bias.is_some()),
        ("SCALES_ROWS", types.scales[0]),
        ("SCALES_COLUMNS", types.scales[1]),
    ]);
    code.block("\nDEVICE Scalar activate(Scalar x0)", || {
        let function = Function { code, dtype: scalar, values: Cell::new(1) };
        let argument = Value { function: &function, form: Form::Named(0) };
        cpp!(code, "return {};", types.activation.map_or(argument, |it| it.apply(argument)));
    });
    code.part(include_str!("cpp/epilogue.h"));
}

/// The body of `activate`, with a constant for each operation.
struct Function<'c> {
    code: &'c Code,
    dtype: DType,
    values: Cell<u32>,
}

#[derive(Clone, Copy)]
struct Value<'f> {
    function: &'f Function<'f>,
    form: Form,
}

#[derive(Clone, Copy)]
enum Form {
    Number(f64),
    Named(u32),
}

impl Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.form {
            Form::Number(value) => write!(f, "Scalar({value:?})"),
            Form::Named(index) => write!(f, "x{index}"),
        }
    }
}

impl Value<'_> {
    fn compute(self, expression: impl Display) -> Self {
        let Function { code, values, .. } = self.function;
        let result = Self { form: Form::Named(values.replace(values.get() + 1)), ..self };
        cpp!(code, "const Scalar {result} = {expression};");
        result
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $symbol:literal),+) => {$(
        impl $trait for Value<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.compute(format_args!("{self} {} {other}", $symbol))
            }
        }
    )+};
}
operators!(Add add '+', Sub sub '-', Mul mul '*');

impl Real for Value<'_> {
    fn number(self, value: f64) -> Self {
        Self { form: Form::Number(value), ..self }
    }

    fn is_f64(self) -> bool {
        self.function.dtype == DType::F64
    }

    fn if_negative(self, then: Self, otherwise: Self) -> Self {
        self.compute(format_args!("{self} < 0 ? {then} : {otherwise}"))
    }

    fn abs(self) -> Self {
        self.compute(format_args!("__builtin_fabs{}({self})", if self.is_f64() { "" } else { "f" }))
    }

    fn recip(self) -> Self {
        match self.is_f64() {
            true => self.compute(format_args!("1 / {self}")),
            false => self.compute(format_args!("__builtin_amdgcn_rcpf({self})")),
        }
    }

    fn exp(self) -> Self {
        match self.is_f64() {
            true => exp_by_arithmetic(self),
            false => {
                self.compute(format_args!("__builtin_amdgcn_exp2f({})", self * self.number(LOG2_E)))
            }
        }
    }

    fn mul_add(self, factor: Self, term: Self) -> Self {
        self.compute(format_args!("mad({self}, {factor}, {term})"))
    }
}
