//! An input whose elements are numbers, which block scales may multiply, or the bytes of a quantised A.

use std::collections::BTreeSet;

use anygemm_core::DType;
use anygemm_core::internal::index::{Axis, Int};
use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::quantise::Quantised;
use anygemm_core::internal::types::SCALE_BLOCK;

use super::{Input, Part, Sources};
use crate::code::{Code, Index, list, wgsl};
use crate::convert::{Raw, raw_type};
use crate::global::Global;

/// Declares `mask_<name>`: the bits of an item of this `depth` that lie within `left` of k.
pub(super) fn declare_mask(code: &Code, global: &Global, depth: u32) {
    let (name, item) = (global.name(), raw_type(global.item_bytes()));
    code.block(format!("\nfn mask_{name}(left: u32) -> {item}"), || {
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
pub(super) fn declare_low_bits(code: &Code) {
    code.lines(
        "
        fn low_bits(count: u32) -> u32 {
            return select(~0u, (1u << (count % 32u)) - 1u, count < 32u);
        }",
    );
}

pub(super) struct Plain<'a> {
    code: &'a Code,
    global: Global<'a>,
    part: Part<'a>,
    /// The rows and the depth of a load.
    extent: [u32; 2],
    /// The item of the part's first element in the first k tile.
    first: Index<'a>,
    /// Items from one row to the next, and from one k to the next, where vectors don't run.
    strides: [Index<'a>; 2],
    /// The block scales, and the rows that share one. A part lies in one block of k, and in one
    /// block of rows unless each has its own.
    scales: Option<(Global<'a>, u32)>,
    /// Of a quantised A: the entries of its groups, and the k of a group.
    groups: Option<(Global<'a>, u32)>,
}

impl<'a> Plain<'a> {
    pub fn new(code: &'a Code, policy: &Policy, sources: Sources<'a>, part: Part<'a>) -> Self {
        let (Part { operand, origin: [row, k], slots, .. }, types) = (&part, policy.types);
        let Sources { values: global, scales, .. } = sources;
        let extent = global.access.extent(global.dtype);
        let (name, pack, (row, k, slots)) = (global.name(), global.pack(), (*row, *k, *slots));
        let fields = [["row_stride", "col_stride"], ["col_stride", "row_stride"]][*operand];
        let strides = [0, 1].map(|axis| match Self::vector_axis(&global) {
            Some(along) if along == axis => code.constant(1),
            _ => global
                .field(fields[axis])
                .over(pack)
                .bind(format!("{name}_per_{}", ["row", "k"][axis])),
        });
        let groups = scales.zip(types.quantised.map(|it| it.group));
        let scales = scales.zip(types.scale_blocks.map(|rows| rows[*operand]));
        let mut input = Self { code, global, part, extent, first: row, strides, scales, groups };
        let first = global.offset().over(pack) + input.distance(row, k);
        input.first = first.bind(format!("{name}_first"));
        for slot in 0..slots {
            for load in 0..input.part.loads.len() {
                wgsl!(
                    code,
                    "var {}: {};",
                    input.register(slot, load),
                    raw_type(global.item_bytes())
                );
            }
            for row in input.scaled_rows() {
                wgsl!(code, "var {}: f32;", input.scale(slot, row));
            }
            for at in input.group_starts() {
                wgsl!(code, "var {}: vec2<f32>;", input.group(slot, at));
            }
        }
        input
    }

    fn vector_axis(global: &Global) -> Option<usize> {
        global.access.vector_bytes.map(|_| usize::from(global.access.along == Axis::K))
    }

    /// The items that these rows and this much of k amount to.
    fn distance(&self, rows: Index<'a>, k: Index<'a>) -> Index<'a> {
        rows.over(self.extent[0]) * self.strides[0] + k.over(self.extent[1]) * self.strides[1]
    }

    fn register(&self, slot: u32, load: usize) -> String {
        format!("{}{slot}_{load}", self.global.name())
    }

    /// The rows of the part for which it loads a scale.
    fn scaled_rows(&self) -> BTreeSet<u32> {
        match self.scales {
            None => BTreeSet::new(),
            Some((_, 1)) => {
                self.part.loads.iter().flat_map(|&[row, _]| row..row + self.extent[0]).collect()
            }
            Some(_) => [0].into(),
        }
    }

    fn scale(&self, slot: u32, row: u32) -> String {
        format!("{}{slot}_scale{row}", self.global.name())
    }

    /// The first element of each of the part's groups.
    fn group_starts(&self) -> impl Iterator<Item = [u32; 2]> {
        let starts =
            |&[_, k]: &[u32; 2]| self.groups.is_some_and(|(_, depth)| k.is_multiple_of(depth));
        self.part.loads.iter().copied().filter(starts)
    }

    fn group(&self, slot: u32, [row, k]: [u32; 2]) -> String {
        format!("{}{slot}_group{row}_{k}", self.global.name())
    }

    fn load_groups(&self, slot: u32, k: Index<'a>) {
        let (Some((entries, depth)), [top, first_k]) = (self.groups, self.part.origin) else {
            return;
        };
        let first = entries.item(top, (k + first_k).over(depth).times(Quantised::ENTRIES));
        let first = first.bind(format!("{}_entries", self.global.name()));
        let per_row = entries.field("row_stride").over(Quantised::ENTRIES);
        for at @ [down, deep] in self.group_starts() {
            let pair = entries.load((first + per_row.times(down)).plus(deep / depth));
            wgsl!(self.code, "{} = bitcast<vec2<f32>>({pair});", self.group(slot, at));
        }
    }

    /// The register that holds an element of the part, and the element's lane in it.
    fn find(&self, slot: u32, [row, k]: [u32; 2]) -> (Raw, u32) {
        let [down, deep] = self.extent;
        let start = [row - row % down, k - k % deep];
        let load =
            self.part.loads.iter().position(|&it| it == start).expect("patches are whole loads");
        (self.global.raw(self.register(slot, load)), row % down + k % deep)
    }
}

impl<'a> Input<'a> for Plain<'a> {
    fn load(&self, slot: u32, k: Index<'a>) {
        let (code, name) = (self.code, self.global.name());
        let first = (self.first + self.distance(code.constant(0), k)).bind(format!("{name}_item"));
        for (load, &[down, deep]) in self.part.loads.iter().enumerate() {
            let item = first + self.distance(code.constant(down), code.constant(deep));
            wgsl!(code, "{} = {};", self.register(slot, load), self.global.load(item));
        }
        self.load_groups(slot, k);
        let Some((scales, rows)) = self.scales else { return };
        let [top, first_k] = self.part.origin;
        let mut block = [top.over(rows), (k + first_k).over(SCALE_BLOCK)];
        block.rotate_left(self.part.operand);
        let first = scales.item(block[0], block[1]).bind(format!("{name}_block"));
        let per_row = scales.field(["row_stride", "col_stride"][self.part.operand]);
        for row in self.scaled_rows() {
            wgsl!(
                code,
                "{} = bitcast<f32>({});",
                self.scale(slot, row),
                scales.load(first + per_row.times(row))
            );
        }
    }

    fn registers(&self, slot: u32) -> Vec<String> {
        let loads = (0..self.part.loads.len()).map(|load| self.register(slot, load));
        let scales = self.scaled_rows().into_iter().map(|row| self.scale(slot, row));
        loads.chain(scales).chain(self.group_starts().map(|at| self.group(slot, at))).collect()
    }

    fn clear(&self, slot: u32, left: Index<'a>) {
        let (code, name, first_k) = (self.code, self.global.name(), self.part.origin[1]);
        for deep in self.part.loads.iter().map(|&[_, deep]| deep).collect::<BTreeSet<_>>() {
            wgsl!(
                code,
                "let {name}_mask{deep} = mask_{name}({});",
                left.beyond(first_k.plus(deep))
            );
        }
        for (load, [_, deep]) in self.part.loads.iter().enumerate() {
            wgsl!(code, "{} &= {name}_mask{deep};", self.register(slot, load));
        }
        for scale in self.scaled_rows().into_iter().map(|row| self.scale(slot, row)) {
            wgsl!(code, "{scale} = select(0.0, {scale}, {first_k} < {left});");
        }
        for (group, k) in self.group_starts().map(|at| (self.group(slot, at), first_k.plus(at[1])))
        {
            wgsl!(code, "{group} = select(vec2(0.0), {group}, {k} < {left});");
        }
    }

    fn factor(&self, slot: u32, [row, k]: [u32; 2], to: DType) -> String {
        let (raw, lane) = self.find(slot, [row, k]);
        if let Some((_, rows)) = self.scales {
            let scale = self.scale(slot, if rows == 1 { row } else { 0 });
            return format!("({} * {scale})", raw.value(self.code, lane, to));
        }
        if !to.is_integer() {
            return raw.value(self.code, lane, to);
        }
        if Self::vector_axis(&self.global) == Some(1) {
            return raw.word(lane);
        }
        let bytes = (0..4).map(|byte| self.find(slot, [row, k + byte]));
        format!("pack4xU8(vec4({}))", list(bytes.map(|(raw, lane)| raw.bits(lane))))
    }

    fn entries(&self, slot: u32, at: [u32; 2]) -> Option<String> {
        self.groups.map(|_| self.group(slot, at))
    }

    fn whole_run(&self, slot: u32, at: [u32; 2], extent: [u32; 2], to: DType) -> Option<String> {
        let (raw, lane) = self.find(slot, at);
        if to != raw.dtype || self.extent[0] < extent[0] || self.extent[1] < extent[1] {
            return None;
        }
        match to {
            DType::F32 => Some(format!("bitcast<vec4<f32>>({})", raw.name)),
            DType::F16 if self.code.casts_halves() => {
                Some(format!("bitcast<vec4<f16>>({})", raw.two_words(lane)))
            }
            _ => None,
        }
    }
}
