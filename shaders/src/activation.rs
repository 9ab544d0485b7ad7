//! Core's activations, spelled for a run of values.

use anygemm_core::internal::formula::{Formula, Operation};
use anygemm_core::{Activation, DType};

use crate::code::{Code, wgsl};

/// Declares `activate`.
pub(crate) fn declare(code: &Code, activation: Activation, dtype: DType) {
    wgsl!(code, "\n// {activation}");
    code.block(format!("fn activate(x: vec4<{dtype}>) -> vec4<{dtype}>"), || {
        Formula::new(code, "let", dtype, spell).write(Some(activation));
    });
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
        Operation::MulAdd([x, factor, term]) => format!("{x} * {factor} + {term}"),
    }
}
