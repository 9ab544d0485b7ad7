//! Quantised weights, which become numbers in a thread's registers.
//!
//! A thread's part is a few columns over one short run of k, which lies in one chunk. It loads whole
//! vectors of codes, and the words of each column's record that its groups need.

use anygemm_core::internal::decode::{Biased, Join, inverse_of_factor};
use anygemm_core::internal::dots::SLICE;
use anygemm_core::internal::index::Int;
use anygemm_core::internal::packing::{
    CHUNK, Entry, Field, Packing, Scales, Shift, VECTOR_BYTES, VECTOR_WORDS, Values,
};
use anygemm_core::internal::policy::Policy;
use anygemm_core::{DType, Schedule};

use super::{Input, Part, Sources, Unscaled, bytes};
use crate::code::{Code, Index, component, list, wgsl};
use crate::convert::Raw;
use crate::formula;
use crate::global::Global;
use crate::interface::Binding;

const MANTISSA_BITS: u32 = f32::MANTISSA_DIGITS - 1;
/// The bit at which the top eight of a mantissa start.
const TOP_BYTE: u32 = MANTISSA_BITS - 8;
/// The k of a pair from each word of a vector.
const PAIRS_DEPTH: u32 = 2 * VECTOR_WORDS;

pub(super) fn declare_table(code: &Code, policy: &Policy) {
    let (count, as_bytes) = (policy.smem.table, policy.types.quantised.is_some());
    if count > 0 {
        let element = if as_bytes { DType::I32 } else { DType::F32 };
        wgsl!(
            code,
            "\n// What each code means.\nvar<workgroup> values: array<{element}, {count}>;"
        );
    }
    if count > 0 && as_bytes {
        bytes::declare_look_up(code);
    }
}

/// Some `bits` of a word as an f32, plus a power of two. A mask and an OR leave them where they are, under
/// the exponent that gives the lowest the worth of one.
fn in_mantissa(word: &str, lowest: u32, bits: u32) -> Biased<String> {
    let (mask, power) = (((1_u32 << bits) - 1) << lowest, 1 << (MANTISSA_BITS - lowest));
    (
        format!("bitcast<f32>(({word} & {mask:#x}u) | ({:#x}u + zero))", (power as f32).to_bits()),
        power,
    )
}

pub(super) struct Weights<'a> {
    code: &'a Code,
    packing: Packing,
    codes: Global<'a>,
    records: Global<'a>,
    part: Part<'a>,
    depth: u32,
    /// Whether scales are divided by their column's factor.
    fits: bool,
    /// Whether a group's sum takes its scale, and not each weight.
    unscaled: bool,
    /// Whether codes keep a bias, which the sum of A cancels. A shift then brings each byte of them to
    /// the top of the mantissa, where biases are at most 256.
    biased: bool,
    /// Whether they meet a quantised A.
    as_bytes: bool,
}

impl<'a> Weights<'a> {
    pub fn new(
        code: &'a Code,
        policy: &Policy,
        packing: Packing,
        sources: Sources<'a>,
        part: Part<'a>,
    ) -> Self {
        let (Sources { values: codes, scales, factors }, [_, depth]) =
            (sources, policy.input(part.operand).load());
        let records = scales.expect("weights have records");
        // Where the terms of a min cancel, what is left is exact enough only for an A of 16 bits.
        let has_min = packing.shift == Shift::Min;
        let as_bytes = policy.types.quantised.is_some();
        let unscaled = policy.schedule == Schedule::Vector
            && !as_bytes
            && (!has_min || policy.types.a.size() == 2);
        let biased = unscaled && has_min && depth == CHUNK;
        let weights = Self {
            code,
            packing,
            codes,
            records,
            part,
            depth,
            fits: factors.is_some(),
            unscaled,
            biased,
            as_bytes,
        };
        // UP's part follows B's, and shares these.
        let is_first = codes.binding != Binding::UP;
        if let Some(table) = packing.table().filter(|_| is_first) {
            let values = list(
                table
                    .values()
                    .iter()
                    .map(|it| if as_bytes { format!("{it}") } else { format!("{it:?}") }),
            );
            wgsl!(code, "if thread == 0u {{ values = array({values}); }}\nworkgroupBarrier();");
        }
        if is_first
            && (packing.values == Values::Whole && !as_bytes || packing.scales == Scales::Nibbles)
        {
            code.lines("// NVIDIA masks and ORs in one instruction only if the second operand isn't a constant.");
            code.lines("let zero = params.k >> 31u;");
        }
        for column in weights.part.rows() {
            factors.iter().for_each(|factors| weights.load_inverse(factors, column));
            for slot in 0..weights.part.slots {
                for (field, k) in weights.vectors() {
                    wgsl!(
                        code,
                        "var {}: vec4<u32>;",
                        weights.vector_register(slot, column, field, k)
                    );
                }
                for entry in weights.loaded_entries() {
                    wgsl!(code, "var {}: u32;", weights.entry_register(slot, column, entry));
                }
            }
        }
        weights
    }

    fn load_inverse(&self, factors: &Global<'a>, column: u32) {
        let (code, mut at) = (self.code, [self.code.constant(0); 2]);
        at[self.part.operand] = self.part.origin[0].plus(column);
        let factor = factors.raw(factors.load(factors.item(at[0], at[1]))).exact(code, 0);
        let inverse = inverse_of_factor(code.named(format!("bitcast<u32>({factor})")));
        wgsl!(code, "var {} = bitcast<f32>({inverse});", self.inverse(column));
    }

    fn inverse(&self, column: u32) -> String {
        format!("{}_inverse{column}", self.codes.name())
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
        let mut registers = std::collections::HashSet::new();
        each.filter(|&entry| registers.insert(self.entry_register(0, 0, entry))).collect()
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
        let word = first / self.packing.group * self.packing.entry_type(entry).size() / 4;
        match (entry, self.packing.scales) {
            _ if self.packing.record_words() == 1 => format!("{prefix}_record"),
            (Entry::UpperScale | Entry::UpperMin, _) => format!("{prefix}_upper"),
            (_, Scales::Nibbles) => format!("{prefix}_scales{word}"),
            _ => format!("{prefix}_{}s{word}", entry.name()),
        }
    }

    /// Names the scale and the offset of a column's group.
    fn decode_group(&self, slot: u32, column: u32, first: u32, k: Index<'a>) {
        let (code, singles) = (self.code, formula::of_singles());
        let read = |entry| {
            let (word, dtype) =
                (self.entry_register(slot, column, (entry, first)), self.packing.entry_type(entry));
            // Where the part's entries fill whole words, each lies at the same bit in every part.
            let is_fixed = self.depth.div_ceil(self.packing.group) * dtype.size() >= 4;
            let bit = |first, k| self.byte((entry, first), k).modulo(4).times(8);
            let shifts = match is_fixed {
                true => vec![bit(first, code.constant(0))],
                false => vec![bit(0, k), bit(first, code.constant(0)) - bit(0, code.constant(0))],
            };
            let shifts = shifts.iter().map(Index::to_string).filter(|it| it != "0u");
            let word = shifts.fold(word, |word, by| format!("({word} >> ({by}))"));
            if self.packing.scales == Scales::Nibbles && dtype == DType::I8 {
                let (value, power) =
                    in_mantissa(&word, if entry == Entry::Shift { 4 } else { 0 }, 4);
                return singles.value(format!("({value} - {power}.0)"));
            }
            let name = format!("({})", self.packing.entry_bits(entry, code.named(word)));
            singles.value(Raw { name, bytes: 4, dtype }.exact(code, 0))
        };
        let inverse = self.fits.then(|| singles.value(self.inverse(column)));
        let group = self.packing.group(read, inverse);
        let [scale, offset] = if self.as_bytes { self.packing.of_bytes(group) } else { group };
        wgsl!(code, "let {}_group{first} = vec2({scale}, {offset});", self.prefix(slot, column));
    }

    /// Names the vectors that have a column's codes whole.
    fn join(&self, slot: u32, column: u32) {
        for k in
            (0..self.depth).step_by(PAIRS_DEPTH as usize).filter(|&k| self.packing.joins(k).1 == 0)
        {
            let part = |join: Join| {
                bytes::joined(
                    &self.vector_register(slot, column, self.packing.field_of(join.line), k),
                    join,
                )
            };
            let parts: Vec<_> = self.packing.joins(k).0.map(part).collect();
            wgsl!(
                self.code,
                "let {}_joined{k} = {};",
                self.prefix(slot, column),
                parts.join(" | ")
            );
        }
    }

    /// The word that has the code at `k` whole, and the bit at which that starts.
    fn whole_code(&self, slot: u32, column: u32, k: u32) -> (String, u32) {
        let widest = self.packing.field_of(0);
        let [_, word, bit] = widest.place(k);
        if !self.packing.needs_joins() {
            return (
                format!("{}.{}", self.vector_register(slot, column, widest, k), component(word)),
                bit,
            );
        }
        // The joined vector has the name of its first k, and later ones are a pitch apart.
        let (_, bit) = self.packing.joins(k);
        let first = k - k % PAIRS_DEPTH - bit % 16 / widest.bits.max(4) * PAIRS_DEPTH;
        (format!("{}_joined{first}.{}", self.prefix(slot, column), component(word)), bit)
    }

    /// What the code at `k` means.
    fn value(&self, slot: u32, column: u32, k: u32) -> Biased<String> {
        let ((word, bit), bits) = (self.whole_code(slot, column, k), self.packing.bits);
        let mask = (1_u32 << bits) - 1;
        match self.packing.values {
            Values::Table(_) => (format!("values[({word} >> {bit}u) & {mask}u]"), 0),
            Values::Fp8 => {
                (Raw { name: word, bytes: 4, dtype: DType::Fp8 }.exact(self.code, bit / 8), 0)
            }
            Values::Whole => {
                let (word, bit) = match bit / 8 * 8 {
                    byte @ ..=TOP_BYTE if self.biased => {
                        (format!("({word} << {}u)", TOP_BYTE - byte), TOP_BYTE + bit % 8)
                    }
                    byte if self.biased => {
                        (format!("({word} >> {}u)", byte - TOP_BYTE), TOP_BYTE + bit % 8)
                    }
                    _ if bit + bits > MANTISSA_BITS => (format!("({word} >> 16u)"), bit - 16),
                    _ => (word, bit),
                };
                in_mantissa(&word, bit, bits)
            }
        }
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

    fn registers(&self, slot: u32) -> Vec<String> {
        let of_column = |column| {
            let vectors =
                self.vectors().map(move |(field, k)| self.vector_register(slot, column, field, k));
            vectors.chain(
                self.loaded_entries()
                    .into_iter()
                    .map(move |it| self.entry_register(slot, column, it)),
            )
        };
        self.part.rows().flat_map(of_column).collect()
    }

    fn invariants(&self) -> Vec<String> {
        self.part.rows().filter(|_| self.fits).map(|column| self.inverse(column)).collect()
    }

    /// In a part that starts within k, the weights past k are as finite as the last one, and meet zeros.
    /// Any other part gets codes and scales of zero.
    fn clear(&self, slot: u32, left: Index<'a>) {
        self.code.block(format!("if {} >= {left}", self.part.origin[1]), || {
            for column in self.part.rows() {
                // Codes may be NaN. And a load that this branch didn't need would be moved past it.
                for (field, k) in self.vectors() {
                    wgsl!(
                        self.code,
                        "{} = vec4(0u);",
                        self.vector_register(slot, column, field, k)
                    );
                }
                for entry in self.loaded_entries() {
                    wgsl!(self.code, "{} = 0u;", self.entry_register(slot, column, entry));
                }
            }
        });
        // Groups of 16 may end inside a part. What follows them is no code, and could read as NaN.
        let may_end = self.packing.values == Values::Fp8 && self.packing.unit() < self.depth;
        for (field, k) in self.vectors().filter(|it| may_end && it.1 > 0) {
            for vector in
                self.part.rows().map(|column| self.vector_register(slot, column, field, k))
            {
                wgsl!(
                    self.code,
                    "{vector} = select(vec4(0u), {vector}, {} < {left});",
                    self.part.origin[1].plus(k)
                );
            }
        }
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
            if self.as_bytes {
                let vector = |line| {
                    self.vector_register(
                        slot,
                        column,
                        self.packing.field_of(line),
                        self.packing.first_k(line),
                    )
                };
                for first in (0..self.depth).step_by(SLICE as usize) {
                    bytes::decode(code, self.packing, &self.prefix(slot, column), first, vector);
                }
            } else if self.packing.needs_joins() {
                self.join(slot, column);
            }
        }
    }

    fn factor(&self, slot: u32, [column, k]: [u32; 2], to: DType) -> String {
        let (prefix, first) = (self.prefix(slot, column), k - k % self.packing.group);
        if self.as_bytes {
            return format!(
                "{prefix}_bytes{}.{}",
                k - k % VECTOR_BYTES,
                component(k % VECTOR_BYTES / 4)
            );
        }
        let (singles, (value, bias)) = (formula::of_singles(), self.value(slot, column, k));
        let group = ['x', 'y'].map(|it| singles.value(format!("{prefix}_group{first}.{it}")));
        let weight = match (self.unscaled, (singles.value(value), bias)) {
            (true, (value, _)) if self.biased => value,
            (true, value) => self.packing.centred(value, group),
            (false, value) => self.packing.weight(value, group),
        };
        if to == DType::F32 { weight.to_string() } else { format!("{to}{weight}") }
    }

    fn entries(&self, slot: u32, [column, k]: [u32; 2]) -> Option<String> {
        self.as_bytes
            .then(|| format!("{}_group{}", self.prefix(slot, column), k - k % self.packing.group))
    }

    fn unscaled(&self) -> Option<&dyn Unscaled> {
        self.unscaled.then_some(self)
    }
}

impl Unscaled for Weights<'_> {
    fn depth(&self) -> u32 {
        self.packing.group.min(self.depth)
    }

    fn has_mins(&self) -> bool {
        self.packing.shift == Shift::Min
    }

    fn group(&self, [column, k]: [u32; 2]) -> String {
        format!("{}_group{}", self.prefix(0, column), k - k % self.packing.group)
    }

    fn bias(&self, k: u32) -> u32 {
        if self.biased { self.value(0, 0, k).1 } else { 0 }
    }
}
