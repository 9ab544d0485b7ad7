//! 2:4 sparse weights. WGSL has no sparse instruction, so a thread puts the zeros back in.
//!
//! A thread's part is a few columns over one short run of k, whose positions lie in one word.

use anygemm_core::DType;
use anygemm_core::internal::index::{Axis, Int};
use anygemm_core::internal::packing::{CHUNK, Packing, VECTOR_BYTES, VECTOR_WORDS};
use anygemm_core::internal::policy::{Access, Policy};

use super::{Input, Part, Sources};
use crate::code::{Code, Index, wgsl};
use crate::convert::{Raw, raw_type};
use crate::global::Global;

/// The k of which two values are kept.
const QUAD: u32 = 4;

/// A part of this `depth` loads only its own values, a vector at most at a time.
pub(super) fn access(packing: Packing, depth: u32) -> Access {
    Access::ragged_vectors(Axis::K, (depth * packing.bits / 8).min(VECTOR_BYTES))
}

/// Declares `spread`, which makes four values of the two in the low bits of `kept`.
pub(super) fn declare_spread(code: &Code, dtype: DType) {
    let (width, four) = (8 * dtype.size(), raw_type(QUAD * dtype.size()));
    code.block(format!("\nfn spread(kept: u32, positions: u32) -> {four}"), || {
        wgsl!(
            code,
            "let bits = (vec2(positions, positions >> 2u) & vec2(3u)) * {width}u;
            let values = vec2(kept, kept >> {width}u) & vec2({:#x}u);
            let placed = values << (bits % 32u);",
            (1 << width) - 1
        );
        code.lines(match dtype.size() {
            1 => "return placed.x | placed.y;",
            _ => {
                "let low = select(vec2(0u), placed, bits < vec2(32u));
                let high = placed - low;
                return vec2(low.x | low.y, high.x | high.y);"
            }
        });
    });
}

pub(super) struct Sparse<'a> {
    code: &'a Code,
    packing: Packing,
    dtype: DType,
    values: Global<'a>,
    records: Global<'a>,
    part: Part<'a>,
    depth: u32,
}

impl<'a> Sparse<'a> {
    pub fn new(
        code: &'a Code,
        policy: &Policy,
        packing: Packing,
        sources: Sources<'a>,
        part: Part<'a>,
    ) -> Self {
        let (Sources { values, scales: records, .. }, [_, depth]) =
            (sources, policy.input(part.operand).load());
        let (records, dtype) = (records.expect("weights have records"), policy.types.b);
        let sparse = Self { code, packing, dtype, values, records, part, depth };
        for slot in 0..sparse.part.slots {
            for column in sparse.part.rows() {
                for k in sparse.loads() {
                    wgsl!(
                        code,
                        "var {}: {};",
                        sparse.kept(slot, column, k),
                        raw_type(values.item_bytes())
                    );
                }
                wgsl!(code, "var {}_positions: u32;", sparse.prefix(slot, column));
            }
        }
        sparse
    }

    /// The k whose values one load brings.
    fn load_depth(&self) -> u32 {
        8 * self.values.item_bytes() / self.packing.bits
    }

    /// The first k of each load of a column.
    fn loads(&self) -> impl Iterator<Item = u32> {
        (0..self.depth).step_by(self.load_depth() as usize)
    }

    fn prefix(&self, slot: u32, column: u32) -> String {
        format!("{}{slot}_{column}", self.values.name())
    }

    /// The register that has what is kept around `k`.
    fn kept(&self, slot: u32, column: u32, k: u32) -> String {
        format!("{}_kept{}", self.prefix(slot, column), k / self.load_depth())
    }

    /// The four values around `k`, once they are decoded.
    fn quad(&self, slot: u32, [column, k]: [u32; 2]) -> Raw {
        let name = format!("{}_quad{}", self.prefix(slot, column), k / QUAD);
        Raw { name, bytes: QUAD * self.dtype.size(), dtype: self.dtype }
    }
}

impl<'a> Input<'a> for Sparse<'a> {
    fn load(&self, slot: u32, k: Index<'a>) {
        let (code, name, [left, first_k]) = (self.code, self.values.name(), self.part.origin);
        let k = (k + first_k).bind(format!("{name}_from"));
        let chunk = k.over(CHUNK).bind(format!("{name}_chunk"));
        for deep in self.loads() {
            let [line, byte, _] = self.packing.kept_place(k.modulo(CHUNK).plus(deep));
            let line = chunk.times(self.packing.lines_per_chunk()) + line;
            let first = self.values.item(line, left.times(VECTOR_WORDS) + byte.over(4));
            let first = first.bind(format!("{name}_item{deep}"));
            for column in self.part.rows() {
                let item = first.plus(column * VECTOR_WORDS / self.values.pack());
                wgsl!(code, "{} = {};", self.kept(slot, column, deep), self.values.load(item));
            }
        }
        let ([.., bit], words) =
            (self.packing.kept_place(k.modulo(CHUNK)), self.packing.record_words());
        let first = self
            .records
            .item(chunk, left.times(words) + bit.over(32))
            .bind(format!("{name}_record"));
        for column in self.part.rows() {
            let word = self.records.load(first.plus(column * words));
            wgsl!(code, "{}_positions = {word};", self.prefix(slot, column));
        }
    }

    fn registers(&self, slot: u32) -> Vec<String> {
        let of_column = |column| {
            let positions = format!("{}_positions", self.prefix(slot, column));
            self.loads().map(move |k| self.kept(slot, column, k)).chain([positions])
        };
        self.part.rows().flat_map(of_column).collect()
    }

    /// A vector that starts within k has zeros past it.
    fn clear(&self, slot: u32, left: Index<'a>) {
        let zero = raw_type(self.values.item_bytes());
        for deep in self.loads() {
            self.code.block(format!("if {} >= {left}", self.part.origin[1].plus(deep)), || {
                for column in self.part.rows() {
                    wgsl!(self.code, "{} = {zero}();", self.kept(slot, column, deep));
                }
            });
        }
    }

    fn decode(&self, slot: u32, k: Index<'a>) {
        let code = self.code;
        let [.., bit] = self.packing.kept_place(k + self.part.origin[1]);
        let first_bit = bit.modulo(32).bind(format!("{}{slot}_bit", self.values.name()));
        for column in self.part.rows() {
            for k in (0..self.depth).step_by(QUAD as usize) {
                let [_, byte, _] = self.packing.kept_place(k % self.load_depth());
                let word = self.values.raw(self.kept(slot, column, k)).word(byte / 4);
                wgsl!(
                    code,
                    "let {} = spread({word} >> {}u, {}_positions >> ({}));",
                    self.quad(slot, [column, k]).name,
                    byte % 4 * 8,
                    self.prefix(slot, column),
                    first_bit.plus(k)
                );
            }
        }
    }

    fn factor(&self, slot: u32, at: [u32; 2], to: DType) -> String {
        let quad = self.quad(slot, at);
        if to.is_integer() { quad.name } else { quad.value(self.code, at[1] % QUAD, to) }
    }

    fn whole_run(&self, slot: u32, at: [u32; 2], extent: [u32; 2], to: DType) -> Option<String> {
        let is_a_quad = to == DType::F16 && extent == [1, QUAD] && self.code.casts_halves();
        is_a_quad.then(|| format!("bitcast<vec4<f16>>({})", self.quad(slot, at).name))
    }
}
