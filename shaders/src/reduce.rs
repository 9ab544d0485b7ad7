//! The second pass of a split product: adds up each tile's partial sums, in order.

use anygemm_core::internal::index::Int;
use anygemm_core::internal::plan::Reduce;

use crate::code::{Code, wgsl};
use crate::global::{Global, Memory, declare_array};
use crate::interface::{self, Binding, entry_point};
use crate::{epilogue, work};

pub(crate) fn kernel(code: &Code, reduce: &Reduce) {
    let Reduce { types, tile: [rows, cols], .. } = *reduce;
    wgsl!(code, "// Adds up {rows}×{cols} tiles of partial sums, into {}.", types.d);
    interface::extensions(code, &types, reduce.d, reduce.aliasing, false);
    interface::declare(code);
    let memory = Memory::with(code, &types, reduce.aliasing);
    work::declare(memory);
    declare_array(code, Binding::A, &format!("vec4<{}>", types.accumulator), reduce.aliasing);
    let offsets = Vec::from_iter(memory.offsets());
    offsets.iter().for_each(Global::declare);
    epilogue::declare(memory, reduce, &offsets);
    offsets.iter().for_each(Global::declare_load);

    entry_point(code, Reduce::THREADS, &[], || {
        let [tile, element] = reduce.position(code.named("block.x"), code.named("thread"));
        let (tile, element) = (tile.bind("tile"), element.bind("element"));
        wgsl!(code, "if {element} >= {}u {{ return; }}", reduce.slot_elements());
        let [top, left] = work::enter_tile(memory, tile, reduce.tile, work::Exit::Return);
        let [first, count] = work::partition(code).slots_of(tile);
        let (first, count) = (first.bind("first"), count.bind("count"));
        let slot = first + code.named("slice");
        wgsl!(
            code,
            "var sums = vec4<{}>();
            for (var slice = 0u; slice < {count}; slice++) {{
                sums += a[{}];
            }}",
            types.accumulator,
            (slot.times(reduce.slot_elements()) + element).over(Reduce::WIDTH)
        );
        let (row, col) = (element.over(reduce.slot_width()), element.modulo(reduce.slot_width()));
        wgsl!(code, "finish({}, {}, sums);", top + row, left + col.over(reduce.sides()));
    });
}
