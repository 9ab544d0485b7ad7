//! Quantised weights, which become numbers in a thread's registers.
//!
//! A thread's part is a few columns over one short run of k, which lies in one chunk. It loads whole
//! vectors of codes, and the words of each column's record that its groups need.

use anygemm_core::DType;
use anygemm_core::internal::index::Int;
use anygemm_core::internal::packing::{CHUNK, Entry, Field, Packing, VECTOR_WORDS};
use anygemm_core::internal::policy::Policy;

use super::{Input, Part, matrices};
use crate::code::{Code, Index, component, wgsl};
use crate::convert::Raw;
use crate::formula;
use crate::global::Global;

const MANTISSA_BITS: u32 = f32::MANTISSA_DIGITS - 1;

pub(super) struct Weights<'a> {
    code: &'a Code,
    packing: Packing,
    codes: Global<'a>,
    records: Global<'a>,
    part: Part<'a>,
    depth: u32,
}

impl<'a> Weights<'a> {
    pub fn new(code: &'a Code, policy: &Policy, packing: Packing, part: Part<'a>) -> Self {
        let ((codes, records), [_, depth]) =
            (matrices(code, policy, part.operand), policy.input(part.operand).load());
        let records = records.expect("weights have records");
        let weights = Self { code, packing, codes, records, part, depth };
        for (slot, column) in
            (0..weights.part.slots).flat_map(|slot| weights.part.rows().map(move |it| (slot, it)))
        {
            for (field, k) in weights.vectors() {
                wgsl!(code, "var {}: vec4<u32>;", weights.vector_register(slot, column, field, k));
            }
            for entry in weights.loaded_entries() {
                wgsl!(code, "var {}: u32;", weights.entry_register(slot, column, entry));
            }
        }
        weights
    }

    /// The field and the first k of each vector of a column.
    fn vectors(&self) -> impl Iterator<Item = (Field, u32)> {
        let starts = |field: Field| (0..self.depth).step_by(field.depth() as usize);
        self.packing.fields().flat_map(move |field| starts(field).map(move |k| (field, k)))
    }

    fn groups(&self) -> impl Iterator<Item = u32> {
        (0..self.depth).step_by(self.packing.group as usize)
    }

    /// The entries whose words are loaded, each with the first k of its group in the part. Entries
    /// that always share a word share its register.
    fn loaded_entries(&self) -> Vec<(Entry, u32)> {
        let each = self.packing.entries().flat_map(|entry| self.groups().map(move |k| (entry, k)));
        let mut entries: Vec<_> = each.collect();
        entries.dedup_by_key(|entry| self.entry_register(0, 0, *entry));
        entries
    }

    /// The byte of a record at which an entry lies, for a part that starts at `k`.
    fn byte(&self, (entry, first): (Entry, u32), k: Index<'a>) -> Index<'a> {
        let group = k.plus(first).over(self.packing.group).modulo(self.packing.groups());
        self.packing.entry_at(entry, group)
    }

    fn prefix(&self, slot: u32, column: u32) -> String {
        format!("{}{slot}_{column}", self.codes.name())
    }

    fn vector_register(&self, slot: u32, column: u32, field: Field, k: u32) -> String {
        format!("{}_field{}_{}", self.prefix(slot, column), field.lowest, k / field.depth())
    }

    fn entry_register(&self, slot: u32, column: u32, (entry, first): (Entry, u32)) -> String {
        let prefix = self.prefix(slot, column);
        match entry {
            _ if self.packing.record_words() == 1 => format!("{prefix}_record"),
            Entry::UpperScale | Entry::UpperMin => format!("{prefix}_upper"),
            _ => format!("{prefix}_{}s{first}", entry.name()),
        }
    }

    /// Names the scale and the offset of a column's group.
    fn decode_group(&self, slot: u32, column: u32, first: u32, k: Index<'a>) {
        let singles = formula::of_singles();
        let [scale, offset] = self.packing.group(|entry| {
            let word = self.entry_register(slot, column, (entry, first));
            let name = format!("({word} >> ({}))", self.byte((entry, first), k).modulo(4).times(8));
            singles.value(
                Raw { name, bytes: 4, dtype: self.packing.entry_type(entry) }.exact(self.code, 0),
            )
        });
        wgsl!(
            self.code,
            "let {}_group{first} = vec2({scale}, {offset});",
            self.prefix(slot, column)
        );
    }

    /// An f32 that is a field of the code at `k` plus a power of two, and that power. A mask and an
    /// OR leave the field in a mantissa, under the exponent that gives its lowest bit the right worth.
    fn biased_field(&self, slot: u32, column: u32, field: Field, k: u32) -> (String, u32) {
        let [_, word, bit] = field.place(k);
        let word = format!("{}.{}", self.vector_register(slot, column, field, k), component(word));
        // The powers of all fields must add up to less than 2^24.
        let (word, bit) = match bit {
            _ if bit + field.bits > MANTISSA_BITS => (format!("({word} >> 12u)"), bit - 12),
            ..8 if field.lowest > 0 => (format!("({word} << 8u)"), bit + 8),
            _ => (word, bit),
        };
        let (mask, power) =
            (((1 << field.bits) - 1_u32) << bit, 1 << (MANTISSA_BITS - bit + field.lowest));
        (format!("bitcast<f32>(({word} & {mask:#x}u) | {:#x}u)", (power as f32).to_bits()), power)
    }
}

impl<'a> Input<'a> for Weights<'a> {
    fn load(&self, slot: u32, k: Index<'a>) {
        let (code, name, [left, first_k]) = (self.code, self.codes.name(), self.part.origin);
        let k = (k + first_k).bind(format!("{name}_from"));
        let chunk = k.over(CHUNK).bind(format!("{name}_chunk"));
        for (vector, (field, deep)) in self.vectors().enumerate() {
            let [line, ..] = field.place(k.modulo(CHUNK).plus(deep));
            let line = chunk.times(self.packing.lines_per_chunk()) + line;
            let first = self
                .codes
                .item(line, left.times(VECTOR_WORDS))
                .bind(format!("{name}_vector{vector}"));
            for column in self.part.rows() {
                let register = self.vector_register(slot, column, field, deep);
                wgsl!(code, "{register} = {};", self.codes.load(first.plus(column)));
            }
        }
        let words = self.packing.record_words();
        let record = self.records.item(chunk, left.times(words)).bind(format!("{name}_record"));
        for (index, entry) in self.loaded_entries().into_iter().enumerate() {
            let first = (record + self.byte(entry, k).over(4)).bind(format!("{name}_entry{index}"));
            for column in self.part.rows() {
                let register = self.entry_register(slot, column, entry);
                wgsl!(code, "{register} = {};", self.records.load(first.plus(column * words)));
            }
        }
    }

    /// In a part that starts within k, the weights past k are zero already. Any other part gets
    /// scales of zero.
    fn clear(&self, slot: u32, left: Index<'a>) {
        self.code.block(format!("if {} >= {left}", self.part.origin[1]), || {
            for column in self.part.rows() {
                for entry in self.loaded_entries() {
                    wgsl!(self.code, "{} = 0u;", self.entry_register(slot, column, entry));
                }
            }
        });
    }

    fn decode(&self, slot: u32, k: Index<'a>) {
        let (code, name) = (self.code, self.codes.name());
        let k = (k + self.part.origin[1]).bind(format!("{name}{slot}_at"));
        // A part may be only some of a vector. Its codes move to the start.
        for field in self.packing.fields().filter(|field| field.depth() > self.depth) {
            let [.., bit] = field.place(k);
            let bit = bit.bind(format!("{name}{slot}_bit{}", field.lowest));
            for column in self.part.rows() {
                wgsl!(code, "{} >>= vec4({bit});", self.vector_register(slot, column, field, 0));
            }
        }
        for column in self.part.rows() {
            self.groups().for_each(|first| self.decode_group(slot, column, first, k));
        }
    }

    fn factor(&self, slot: u32, [column, k]: [u32; 2], to: DType) -> String {
        let (prefix, first) = (self.prefix(slot, column), k - k % self.packing.group);
        let (fields, powers): (Vec<_>, Vec<_>) =
            self.packing.fields().map(|field| self.biased_field(slot, column, field, k)).unzip();
        let singles = formula::of_singles();
        let group = ['x', 'y'].map(|it| singles.value(format!("{prefix}_group{first}.{it}")));
        let weight =
            self.packing.weight((singles.value(fields.join(" + ")), powers.iter().sum()), group);
        if to == DType::F32 { weight.to_string() } else { format!("{to}{weight}") }
    }
}
