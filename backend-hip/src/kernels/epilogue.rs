//! The types of the epilogue, and its activation.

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
        let formula = code.formula(scalar);
        let x = formula.value("x");
        cpp!(code, "return {};", types.activation.map_or(x, |it| it.apply(x)));
    });
    code.part(include_str!("cpp/epilogue.h"));
}
