//! The types of the epilogue, and its activation.

use std::f64::consts::LOG2_E;

use anygemm_core::DType;
use anygemm_core::internal::formula::{Formula, Operation};
use anygemm_core::internal::policy::Access;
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
    code.constants(&[("D_PACK", d.pack(types.d))]);
    code.flags(&[
        ("HAS_C", types.c.is_some()),
        ("HAS_BIAS", bias.is_some()),
        ("SCALES_ROWS", types.scales[0]),
        ("SCALES_COLUMNS", types.scales[1]),
    ]);
    code.block("\nDEVICE Scalar activate(Scalar x)", || {
        Formula::new(code, "const Scalar", scalar, spell).write(types.activation);
    });
    code.part(include_str!("cpp/epilogue.h"));
}

fn spell(dtype: DType, operation: Operation<'_>) -> String {
    match (operation, dtype) {
        (Operation::Number(value), _) => format!("Scalar({value:?})"),
        (Operation::IfNegative { x, then, otherwise }, _) => {
            format!("{x} < 0 ? {then} : {otherwise}")
        }
        (Operation::Abs(x), DType::F64) => format!("__builtin_fabs({x})"),
        (Operation::Abs(x), _) => format!("__builtin_fabsf({x})"),
        (Operation::Recip(x), DType::F64) => format!("1 / {x}"),
        (Operation::Recip(x), _) => format!("__builtin_amdgcn_rcpf({x})"),
        (Operation::Exp(x), _) => format!("__builtin_amdgcn_exp2f({x} * Scalar({LOG2_E:?}))"),
        (Operation::MulAdd([x, factor, term]), _) => format!("mad({x}, {factor}, {term})"),
    }
}
