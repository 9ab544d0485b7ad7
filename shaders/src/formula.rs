//! Core's arithmetic on floats, in WGSL.

use anygemm_core::DType;
use anygemm_core::internal::formula::{Formula, Operation};

use crate::code::Code;

/// Arithmetic on a run of values, with a constant for each operation.
pub(crate) fn of_runs(code: &Code, dtype: DType) -> Formula<'_> {
    Formula::new(dtype, spell).in_steps(code, "let")
}

/// Arithmetic on single f32, as expressions.
pub(crate) fn of_singles<'a>() -> Formula<'a> {
    Formula::new(DType::F32, |dtype, operation| match operation {
        Operation::Number(value) => format!("{value:?}"),
        _ => spell(dtype, operation),
    })
}

fn spell(dtype: DType, operation: Operation<'_>) -> String {
    match operation {
        Operation::Number(value) if dtype == DType::I32 => format!("vec4<i32>({value})"),
        Operation::Number(value) => format!("vec4<{dtype}>({value:?})"),
        Operation::IfNegative { x, then, otherwise } => {
            format!("select({otherwise}, {then}, {x} < vec4<{dtype}>())")
        }
        Operation::Abs(x) => format!("abs({x})"),
        Operation::Recip(x) => format!("1.0 / {x}"),
        Operation::Exp(x) => format!("exp({x})"),
        Operation::MulAdd([x, factor, term]) if dtype == DType::I32 => {
            format!("{x} * {factor} + {term}")
        }
        Operation::MulAdd([x, factor, term]) => format!("fma({x}, {factor}, {term})"),
    }
}
