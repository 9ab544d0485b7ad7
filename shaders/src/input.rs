//! A and B on their way from global memory into a thread's registers.
//!
//! Both are seen as rows by k: B's rows are the columns of D. A row past the end loads whatever
//! lies there, since it feeds only sums that are never stored. What lies past the end of k is
//! cleared.

use std::collections::BTreeSet;

use anygemm_core::DType;
use anygemm_core::internal::index::{Axis, Int};
use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::share::{RUN, load_extent};

use crate::code::{Code, Index, list, wgsl};
use crate::convert::{Raw, raw_type};
use crate::global::Global;
use crate::interface::Binding;

pub(crate) fn globals<'a>(code: &'a Code, policy: &Policy) -> [Global<'a>; 2] {
    [(Binding::A, policy.types.a, policy.a), (Binding::B, policy.types.b, policy.b)]
        .map(|(binding, dtype, access)| Global::new(code, binding, dtype, access, policy.aliasing))
}

/// Declares `load_<name>`, and `mask_<name>`: the bits of an item that lie within `left` of k.
pub(crate) fn declare_loads(code: &Code, global: &Global) {
    global.declare_load();
    let (name, item) = (global.name(), raw_type(global.item_bytes()));
    code.block(format!("\nfn mask_{name}(left: u32) -> {item}"), || {
        let [_, depth] = load_extent(global.access, global.dtype);
        if depth == 1 {
            return wgsl!(code, "return {item}(select(0u, ~0u, left > 0u));");
        }
        let bits = code.named("left").at_most(code.constant(depth));
        let bits = bits.times(8 * global.dtype.size()).bind("bits");
        let word = |word| format!("low_bits({})", bits.beyond(code.constant(32 * word)));
        wgsl!(code, "return {item}({});", list((0..global.item_bytes() / 4).map(word)));
    });
}

/// Declares what the masks of both inputs use.
pub(crate) fn declare_low_bits(code: &Code) {
    code.lines(
        "
        fn low_bits(count: u32) -> u32 {
            return select(~0u, (1u << (count % 32u)) - 1u, count < 32u);
        }",
    );
}

/// One thread's part of an input, in each k tile.
pub(crate) struct Input<'a> {
    code: &'a Code,
    global: Global<'a>,
    /// Where each of its loads starts, in rows and in k from its first element.
    loads: Vec<[u32; 2]>,
    /// The item of its first element in the first k tile, and that element's k.
    first: Index<'a>,
    first_k: Index<'a>,
    /// Items from one row to the next, and from one k to the next, where vectors don't run.
    strides: [Index<'a>; 2],
}

impl<'a> Input<'a> {
    /// Declares `slots` sets of registers, for a part whose first element is at `row` and `k`.
    pub fn new(
        code: &'a Code,
        global: Global<'a>,
        [row, k]: [Index<'a>; 2],
        loads: Vec<[u32; 2]>,
        slots: u32,
    ) -> Self {
        let (name, pack) = (global.name(), global.pack());
        let fields = match global.binding {
            Binding::A => ["row_stride", "col_stride"],
            _ => ["col_stride", "row_stride"],
        };
        let strides = [0, 1].map(|axis| match Self::vector_axis(&global) {
            Some(along) if along == axis => code.constant(1),
            _ => global
                .field(fields[axis])
                .over(pack)
                .bind(format!("{name}_per_{}", ["row", "k"][axis])),
        });
        let mut input = Self { code, global, loads, first: row, first_k: k, strides };
        let first = global.field("offset").over(pack) + input.distance(row, k);
        input.first = first.bind(format!("{name}_first"));
        for slot in 0..slots {
            for load in 0..input.loads.len() {
                wgsl!(
                    code,
                    "var {}: {};",
                    input.register(slot, load),
                    raw_type(global.item_bytes())
                );
            }
        }
        input
    }

    fn vector_axis(global: &Global) -> Option<usize> {
        global.access.vector_bytes.map(|_| usize::from(global.access.along == Axis::K))
    }

    /// The items that these rows and this much of k amount to.
    fn distance(&self, rows: Index<'a>, k: Index<'a>) -> Index<'a> {
        let [down, deep] = load_extent(self.global.access, self.global.dtype);
        rows.over(down) * self.strides[0] + k.over(deep) * self.strides[1]
    }

    fn register(&self, slot: u32, load: usize) -> String {
        format!("{}{slot}_{load}", self.global.name())
    }

    /// Loads the tile that starts at `k`.
    pub fn load(&self, slot: u32, k: Index<'a>) {
        let (code, name) = (self.code, self.global.name());
        let first = (self.first + self.distance(code.constant(0), k)).bind(format!("{name}_item"));
        for (load, &[down, deep]) in self.loads.iter().enumerate() {
            let item = first + self.distance(code.constant(down), code.constant(deep));
            wgsl!(code, "{} = load_{name}({item});", self.register(slot, load));
        }
    }

    /// Clears all but the first `left` of the tile's k.
    fn clear(&self, slot: u32, left: Index<'a>) {
        let (code, name) = (self.code, self.global.name());
        for deep in self.loads.iter().map(|&[_, deep]| deep).collect::<BTreeSet<_>>() {
            wgsl!(
                code,
                "let {name}_mask{deep} = mask_{name}({});",
                left.beyond(self.first_k.plus(deep))
            );
        }
        for (load, [_, deep]) in self.loads.iter().enumerate() {
            wgsl!(code, "{} &= {name}_mask{deep};", self.register(slot, load));
        }
    }

    /// The register that holds an element of the part, and the element's lane in it.
    fn find(&self, slot: u32, [row, k]: [u32; 2]) -> (Raw, u32) {
        let [down, deep] = load_extent(self.global.access, self.global.dtype);
        let start = [row - row % down, k - k % deep];
        let load = self.loads.iter().position(|&it| it == start).expect("patches are whole loads");
        (self.global.raw(self.register(slot, load)), row % down + k % deep)
    }

    /// The cell that starts at an element of the part. Integer cells are four bytes of k.
    pub fn cell(&self, slot: u32, [row, k]: [u32; 2], cells: DType) -> String {
        let (raw, lane) = self.find(slot, [row, k]);
        if !cells.is_integer() {
            return raw.value(lane, cells);
        }
        if Self::vector_axis(&self.global) == Some(1) {
            return raw.word(lane);
        }
        let bytes = (0..4).map(|byte| self.find(slot, [row, k + byte]));
        format!("pack4xU8(vec4({}))", list(bytes.map(|(raw, lane)| raw.bits(lane))))
    }

    /// The run of cells that starts at an element of the part, and covers this `extent`.
    pub fn run(&self, slot: u32, [row, k]: [u32; 2], extent: [u32; 2], cells: DType) -> String {
        let (raw, lane) = self.find(slot, [row, k]);
        let [down, deep] = load_extent(self.global.access, self.global.dtype);
        if cells == raw.dtype && down >= extent[0] && deep >= extent[1] {
            match cells {
                DType::F32 => return format!("bitcast<vec4<f32>>({})", raw.name),
                DType::F16 if self.code.casts_halves() => {
                    return format!("bitcast<vec4<f16>>({})", raw.two_words(lane));
                }
                _ => {}
            }
        }
        let at = |cell| if extent[0] == RUN { [row + cell, k] } else { [row, k + cell] };
        format!("vec4({})", list((0..RUN).map(|cell| self.cell(slot, at(cell), cells))))
    }
}

/// Clears what lies at or past `end` in the tile that was loaded from `k`. Only the last tile pays
/// for it, and only when the tile is used: a check beside each load would wait for that load.
pub(crate) fn clear_past<'a>(
    inputs: [&Input<'a>; 2],
    slot: u32,
    [k, end]: [Index<'a>; 2],
    depth: u32,
) {
    inputs[0].code.block(format!("if {} > {end}", k.plus(depth)), || {
        let left = end.beyond(k).bind("k_left");
        inputs.iter().for_each(|input| input.clear(slot, left));
    });
}

/// The WGSL type of cells of `dtype`.
pub(crate) const fn cell_type(dtype: DType) -> &'static str {
    if dtype.is_integer() { "u32" } else { dtype.name() }
}
