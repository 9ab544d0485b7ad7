//! Core's generic arithmetic on floats, as source text.

use std::cell::RefCell;
use std::fmt::{self, Display};
use std::ops::{Add, Mul, Sub};

use super::real::{Real, exp_by_arithmetic};
use super::source::Source;
use crate::DType;

/// What languages spell differently. No operand needs brackets.
#[derive(Clone, Copy)]
pub enum Operation<'a> {
    Number(f64),
    IfNegative {
        x: Value<'a>,
        then: Value<'a>,
        otherwise: Value<'a>,
    },
    Abs(Value<'a>),
    Recip(Value<'a>),
    /// Only of an f32.
    Exp(Value<'a>),
    MulAdd([Value<'a>; 3]),
}

/// Arithmetic in one type, as one language spells it.
pub struct Formula<'a> {
    /// Where each operation is declared as a constant, and the keyword that does so. Without this,
    /// each value is one expression.
    steps: Option<(&'a Source, &'static str)>,
    dtype: DType,
    spell: fn(DType, Operation<'_>) -> String,
    /// How each value is written.
    values: RefCell<Vec<String>>,
}

impl<'a> Formula<'a> {
    pub fn new(dtype: DType, spell: fn(DType, Operation<'_>) -> String) -> Self {
        Self { steps: None, dtype, spell, values: RefCell::default() }
    }

    /// For a formula that uses its values several times.
    pub fn in_steps(self, source: &'a Source, keyword: &'static str) -> Self {
        Self { steps: Some((source, keyword)), ..self }
    }

    /// The value of a name, or of an expression that needs no brackets.
    pub fn value(&self, text: impl Display) -> Value<'_> {
        let text = text.to_string();
        let mut values = self.values.borrow_mut();
        values.push(text);
        Value { formula: self, id: values.len() - 1 }
    }
}

/// A float in a kernel, or a vector of them.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    formula: &'a Formula<'a>,
    id: usize,
}

impl Value<'_> {
    fn declare(self, expression: String) -> Self {
        let Some((source, keyword)) = self.formula.steps else {
            return self.formula.value(format!("({expression})"));
        };
        let name = format!("x{}", self.formula.values.borrow().len());
        source.lines(&format!("{keyword} {name} = {expression};"));
        self.formula.value(name)
    }

    fn spell(self, operation: Operation<'_>) -> String {
        (self.formula.spell)(self.formula.dtype, operation)
    }
}

impl Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.formula.values.borrow()[self.id])
    }
}

impl Add for Value<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.declare(format!("{self} + {other}"))
    }
}

impl Sub for Value<'_> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.declare(format!("{self} - {other}"))
    }
}

impl Mul for Value<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        match self.formula.dtype {
            // C++'s own product of integers doesn't wrap.
            DType::I32 => self.mul_add(other, self.number(0.0)),
            _ => self.declare(format!("{self} * {other}")),
        }
    }
}

impl Real for Value<'_> {
    fn number(self, value: f64) -> Self {
        self.formula.value(self.spell(Operation::Number(value)))
    }

    fn is_f64(self) -> bool {
        self.formula.dtype == DType::F64
    }

    fn if_negative(self, then: Self, otherwise: Self) -> Self {
        self.declare(self.spell(Operation::IfNegative { x: self, then, otherwise }))
    }

    fn abs(self) -> Self {
        self.declare(self.spell(Operation::Abs(self)))
    }

    fn recip(self) -> Self {
        self.declare(self.spell(Operation::Recip(self)))
    }

    fn exp(self) -> Self {
        match self.is_f64() {
            true => exp_by_arithmetic(self),
            false => self.declare(self.spell(Operation::Exp(self))),
        }
    }

    fn mul_add(self, factor: Self, term: Self) -> Self {
        self.declare(self.spell(Operation::MulAdd([self, factor, term])))
    }
}
