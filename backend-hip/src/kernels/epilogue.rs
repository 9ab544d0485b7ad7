//! Core's epilogue, in C++.

use anygemm_core::internal::index::Axis;
use anygemm_core::internal::operands::Slot;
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
    let scatters = |axis| types.scatters() && types.rows_axis() == axis;
    code.flags(&[("SCATTERS_ROWS", scatters(Axis::M)), ("SCATTERS_COLS", scatters(Axis::N))]);
    code.part(include_str!("cpp/epilogue.h"));
    let head = "\ntemplate <u32 N>
        DEVICE Array<D, N> results(const Arguments& args, const Site& site, u32 row, u32 first, const Array<Sum, N * SIDES>& sums)";
    code.block(head, || {
        for term in types.terms() {
            let (name, dtype) = (term.slot.name(), term.dtype);
            let [by_row, by_col] = [Axis::M, Axis::N].map(|axis| term.varies(axis));
            cpp!(code, "const auto {name} = terms<{dtype}, N, {by_row}, {by_col}>(args, args.{name}, site, row, first);");
        }
        code.lines("Array<D, N> run;");
        code.block("UNROLL for (u32 i = 0; i < N; i++)", || {
            let formula = code.formula(scalar);
            let scalars = ["scalar(args.alpha)", "scalar(args.beta)"].map(|it| formula.value(it));
            let term = |slot: Slot| formula.value(format!("{}[i]", slot.name()));
            let result = types.result(formula.value("Scalar(sums[SIDES * i])"), scalars, term);
            let up = types.gate().map(|_| formula.value("Scalar(sums[SIDES * i + 1])"));
            let result = types.gating.map_or(result, |_| result * types.up(up, scalars[0], term));
            cpp!(code, "run[i] = convert<D>(site.is_void ? 0 : {result});");
        });
        code.lines("return run;");
    });
}
