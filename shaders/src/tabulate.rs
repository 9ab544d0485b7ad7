//! What core's pass that tabulates groups needs of WGSL.

use anygemm_core::DType;
use anygemm_core::internal::batch::Batching;
use anygemm_core::internal::policy::Aliasing;
use anygemm_core::internal::tabulate::{Tabulate, Written};

use crate::code::{Code, wgsl};
use crate::global::Memory;
use crate::interface::{self, Binding, entry_point, parameter};
use crate::work;

pub(crate) fn kernel(code: &Code, tabulate: &Tabulate) {
    let memory =
        Memory { code, batching: Batching::Single, routing: None, aliasing: Aliasing::None };
    let from = memory.elements(Binding::A, tabulate.routes.unwrap_or(DType::I32));
    let to = memory.elements(Binding::D, DType::I32);
    code.lines("// Writes a table of the groups' tiles, which have m rows.");
    interface::declare(code);
    from.declare();
    to.declare();
    from.declare_load();
    wgsl!(
        code,
        "
        var<workgroup> words: array<atomic<u32>, {}>;

        fn barrier() {{ workgroupBarrier(); }}
        fn get_shared(i: u32) -> u32 {{ return atomicLoad(&words[i]); }}
        fn set_shared(i: u32, value: u32) {{ atomicStore(&words[i], value); }}
        fn increment(i: u32) -> u32 {{ return atomicAdd(&words[i], 1u); }}
        fn read_index(row: u32, col: u32) -> u32 {{ return {}; }}
        fn write_word(i: u32, value: u32) {{ d[{} + i] = value; }}",
        Tabulate::SMEM_WORDS,
        from.index(["row", "col"].map(|it| code.named(it))),
        to.offset()
    );
    entry_point(code, tabulate.threads, &["num_workgroups"], || {
        code.lines("let thread_index = thread;\nlet block_index = block.x;\nlet blocks = num_workgroups.x;");
        tabulate.kernel(
            &Written { source: code, keyword: "var" },
            work::groups(code),
            parameter(code, "m"),
        );
    });
}
