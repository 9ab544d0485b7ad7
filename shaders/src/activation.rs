//! Core's activations, spelled for a run of values.

use std::cell::RefCell;
use std::fmt::{self, Display};
use std::ops::{Add, Mul, Sub};

use anygemm_core::internal::real::{Real, exp_by_arithmetic};
use anygemm_core::{Activation, DType};

use crate::code::{Code, wgsl};

/// Declares `activate`.
pub(crate) fn declare(code: &Code, activation: Activation, dtype: DType) {
    wgsl!(code, "\n// {activation}");
    code.block(format!("fn activate(x: vec4<{dtype}>) -> vec4<{dtype}>"), || {
        let function = Function { code, dtype, names: RefCell::default() };
        wgsl!(code, "return {};", activation.apply(function.value("x".into())));
    });
}

struct Function<'a> {
    code: &'a Code,
    dtype: DType,
    names: RefCell<Vec<String>>,
}

impl Function<'_> {
    fn value(&self, name: String) -> Value<'_> {
        let mut names = self.names.borrow_mut();
        names.push(name);
        Value { function: self, id: names.len() - 1 }
    }
}

/// A vector that has a name, or a constant.
#[derive(Clone, Copy)]
struct Value<'a> {
    function: &'a Function<'a>,
    id: usize,
}

impl Value<'_> {
    fn compute(self, expression: fmt::Arguments) -> Self {
        let name = format!("x{}", self.function.names.borrow().len());
        wgsl!(self.function.code, "let {name} = {expression};");
        self.function.value(name)
    }
}

impl Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.function.names.borrow()[self.id])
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
        self.function.value(match self.function.dtype {
            DType::I32 => format!("vec4<i32>({value})"),
            dtype => format!("vec4<{dtype}>({value:?})"),
        })
    }

    fn is_f64(self) -> bool {
        self.function.dtype == DType::F64
    }

    fn if_negative(self, then: Self, otherwise: Self) -> Self {
        self.compute(format_args!("select({otherwise}, {then}, {self} < {})", self.number(0.0)))
    }

    fn abs(self) -> Self {
        self.compute(format_args!("abs({self})"))
    }

    fn recip(self) -> Self {
        self.compute(format_args!("1.0 / {self}"))
    }

    fn exp(self) -> Self {
        if self.is_f64() {
            exp_by_arithmetic(self)
        } else {
            self.compute(format_args!("exp({self})"))
        }
    }
}
