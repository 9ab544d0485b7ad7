//! Core's epilogue, in C++.

use anygemm_core::internal::index::Axis;
use anygemm_core::internal::policy::Access;
use anygemm_core::internal::types::Types;

use super::code::{Code, cpp};

pub fn declare(code: &Code, types: &Types, d: Access) {
    let scalar = types.epilogue();
    cpp!(
        code,
        "\ntypedef {} Sum;\ntypedef {scalar} Scalar;\ntypedef {} D;",
        types.accumulator,
        types.d
    );
    code.constants(&[("D_PACK", d.pack(types.d))]);
    code.part(include_str!("cpp/epilogue.h"));
    let head =
        "\nDEVICE D result(const Arguments& args, const Site& site, u32 row, u32 col, Sum sum)";
    code.block(head, || {
        for term in types.terms() {
            let index = |axis, name| if term.varies(axis) { name } else { "0" };
            let (name, dtype) = (term.slot.name(), term.dtype);
            let (row, col) = (index(Axis::M, "row"), index(Axis::N, "col"));
            cpp!(code, "const Scalar {name} = term<{dtype}>(args.{name}, site, {row}, {col});");
        }
        let formula = code.formula(scalar);
        let scalars = ["scalar(args.alpha)", "scalar(args.beta)"].map(|it| formula.value(it));
        let result =
            types.result(formula.value("Scalar(sum)"), scalars, |slot| formula.value(slot.name()));
        cpp!(code, "return convert<D>({result});");
    });
}
