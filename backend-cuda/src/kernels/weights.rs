//! NVIDIA's fast spellings of core's decode.
//!
//! A code becomes a float without a conversion: it is put in the mantissa of a power of two whose
//! last place there is 1, and that power is subtracted along with the zero. Where f16 or bf16 holds
//! each step exactly, two neighbours are decoded at once.

use anygemm_core::DType;
use anygemm_core::internal::decode::{Biased, Join, inverse_of_factor};
use anygemm_core::internal::packing::{Entry, Packing, Scales, Shift, Values};
use anygemm_core::internal::types::Minifloat;

use super::site::Site;
use super::{bytes, lookup};
use crate::ptx::{Ptx, Type, Value, element};

/// The codes of two neighbours along k: a word that has them whole, and the bit at which the first
/// starts. The second is 16 bits further on.
#[derive(Clone, Copy)]
pub struct Codes<'k> {
    pub word: Value<'k>,
    pub bit: u32,
}

/// The codes at an even `k` in a chunk. `word` gives a vector's word, by the vector's line in the chunk
/// and the word's index in the vector.
pub fn codes_at<'k>(packing: &Packing, k: u32, word: impl Fn(u32, u32) -> Value<'k>) -> Codes<'k> {
    let [line, index, bit] = packing.field_of(0).place(k);
    if !packing.needs_joins() {
        return Codes { word: word(line, index), bit };
    }
    let (joins, bit) = packing.joins(k);
    Codes { word: joined(joins, |line| word(line, index)), bit }
}

/// The word that has codes whole. `word` gives the one of each line that has their fields.
pub fn joined<'k>(joins: impl Iterator<Item = Join>, word: impl Fn(u32) -> Value<'k>) -> Value<'k> {
    let word = joins.fold(None, |all, Join { line, up, mask }| {
        let word = word(line);
        let moved = if up > 0 { word << up.unsigned_abs() } else { word >> up.unsigned_abs() };
        Some(all.map_or_else(|| moved & mask, |all| moved.and_or(mask, all)))
    });
    word.expect("a code has bits")
}

/// If the kernel brings weights into the range of f16: what does so for the column that lies `ahead`
/// of the one at `site`, on the same side of any gate.
pub fn inverse<'k>(Site { job, origin }: &Site<'k>, ahead: u32) -> Option<Value<'k>> {
    let term = job.types.fit()?;
    let (factors, axis) = (job.term(term).from(*origin), term.along? as usize);
    job.ptx.wait_for_previous_kernel();
    let (dtype, inside) = (term.dtype, job.has(term.slot) & factors.extents[axis].gt(ahead));
    let bits = factors.at([ahead; 2]).load(Type::of(dtype), dtype.size(), inside)[0].get();
    Some(inverse_of_factor(bits.widen(dtype, DType::F32).cast(Type::U32)).cast(Type::F32))
}

/// The weights that share a scale.
#[derive(Clone, Copy)]
pub struct Group<'k> {
    pub packing: Packing,
    /// For each entry that the format has: a word, and the entry's index among that word's elements.
    pub entries: [Option<(Value<'k>, u32)>; Entry::ALL.len()],
    /// The [`inverse`] of their column's factor.
    pub inverse: Option<Value<'k>>,
}

/// Two whole numbers, each plus `bias`. They lie in a word as [`Codes`] do.
#[derive(Clone, Copy)]
struct Wholes<'k> {
    word: Value<'k>,
    bit: u32,
    bits: u32,
    bias: u32,
    /// Whether each has a byte to itself.
    in_bytes: bool,
}

impl<'k> Group<'k> {
    pub fn new(packing: Packing, find: impl Fn(Entry) -> (Value<'k>, u32)) -> Self {
        let has = |entry| packing.entries().any(|it| it == entry);
        let entries = Entry::ALL.map(|entry| has(entry).then(|| find(entry)));
        Self { packing, entries, inverse: None }
    }

    /// The group of `k`, from the words of its chunk's `record`.
    pub fn at(packing: Packing, record: impl Fn(u32) -> Value<'k>, k: u32) -> Self {
        Self::new(packing, |entry| {
            let byte = packing.entry_at(entry, k / packing.group);
            (record(byte / 4), byte % 4 / packing.entry_type(entry).size())
        })
    }

    /// Two weights as f32.
    pub fn singles(&self, codes: Codes<'k>) -> [Value<'k>; 2] {
        self.values(codes, DType::F32).map(|value| self.packing.weight(value, self.factors()))
    }

    /// Two weights in one word, each rounded to `to`: f16 or bf16.
    pub fn pair(&self, codes: Codes<'k>, to: DType) -> Value<'k> {
        let fits = self.wholes(codes).is_some_and(|it| it.bits <= mantissa_bits(to));
        let (ptx, fitted) = (codes.word.ptx, self.inverse.is_some());
        let nothing = twice(ptx, to, -0.0);
        let as_stored = |entry| {
            let both = self.bits(entry) * BOTH_HALVES;
            let inverse = self.inverse.map(|it| Value::narrow(&[it; 2], to)[0]);
            inverse.map_or(both, |inverse| fma_pairs(to, [both, inverse, nothing]))
        };
        let scaled = |scale, term| fma_pairs(to, [self.unscaled_pair(codes, to), scale, term]);
        match (self.packing.scales, self.packing.shift) {
            (Scales::Plain(dtype), Shift::Min) if fits && dtype == to => {
                scaled(as_stored(Entry::Scale), as_stored(Entry::Shift))
            }
            (Scales::Plain(dtype), Shift::Middle | Shift::Zero) if fits && dtype == to => {
                scaled(as_stored(Entry::Scale), nothing)
            }
            // In range, an f16 holds a bf16.
            (Scales::Plain(DType::Bf16), Shift::Middle | Shift::Zero) if fits && fitted => {
                scaled(Value::narrow(&[self.scale(); 2], to)[0], nothing)
            }
            // An f16 is the sum of two bf16. The lesser has three bits, so its product with a code is exact.
            (Scales::Plain(DType::F16), Shift::Middle | Shift::Zero) if fits => {
                let greater = (self.scale().cast(Type::U32) & 0xffff_0000).cast(Type::F32);
                let [greater, lesser] =
                    [greater, self.scale() - greater].map(|it| it.permute(it, [2, 3, 2, 3]));
                scaled(greater, scaled(lesser, nothing))
            }
            _ => {
                let weight = |value| self.packing.weight(value, self.factors());
                Value::narrow(&self.values(codes, DType::F16).map(weight), to)[0]
            }
        }
    }

    /// What two codes mean less their zero, in one word. Both f16 and bf16 hold all but a table of floats exactly.
    pub fn unscaled_pair(&self, codes: Codes<'k>, to: DType) -> Value<'k> {
        let (packing, ptx) = (self.packing, codes.word.ptx);
        match (self.wholes(codes), packing.values) {
            (Some(wholes), _) if wholes.bits <= mantissa_bits(to) => {
                wholes.pair(to, self.zero().unwrap_or(ptx.u32(packing.middle())))
            }
            (None, Values::Table(table)) => lookup::floats(table, to, codes)[0],
            (None, _) if to == DType::F16 => fp8_pair(codes),
            _ => {
                let centred = |value| packing.centred(value, self.factors());
                Value::narrow(&self.values(codes, DType::F32).map(centred), to)[0]
            }
        }
    }

    /// The lower level of the min, in both halves of a word.
    pub fn min_pair(&self, to: DType) -> Value<'k> {
        let (word, byte) = self.place(Entry::Shift);
        let (bit, bits) = if self.packing.scales == Scales::Nibbles { (4, 4) } else { (0, 6) };
        let word = word.permute(word, [byte; 4]);
        Wholes { word, bit, bits, bias: 0, in_bytes: false }.pair(to, word.ptx.u32(0))
    }

    pub fn scale(&self) -> Value<'k> {
        self.factors()[0]
    }

    /// What the [byte](super::bytes) of a weight is multiplied by, and what is then added.
    pub fn of_bytes(&self, dtype: DType) -> [Value<'k>; 2] {
        let ([scale, offset], unit) =
            (self.packing.of_bytes(self.factors()), bytes::unit(&self.packing, dtype));
        [if unit == 1.0 { scale } else { scale * scale.ptx.f32(unit) }, offset]
    }

    /// Its zero point, if that is a code.
    pub fn zero(&self) -> Option<Value<'k>> {
        let zero = || self.read(Entry::Shift, DType::I32) + self.packing.middle();
        (self.packing.shift == Shift::Zero).then(zero)
    }

    pub fn min_scale(&self) -> Value<'k> {
        self.read(Entry::UpperMin, DType::F32)
    }

    /// What two codes mean, if that is whole numbers.
    fn wholes(&self, codes @ Codes { word, bit }: Codes<'k>) -> Option<Wholes<'k>> {
        match self.packing.values {
            Values::Whole => {
                let bits = self.packing.bits;
                Some(Wholes { word, bit, bits, bias: 0, in_bytes: bits > 4 })
            }
            Values::Table(table) => table.whole_bits().map(|bits| {
                let Codes { word, bit } = lookup::bytes(table, codes);
                Wholes { word, bit, bits, bias: 1 << (bits - 1), in_bytes: true }
            }),
            Values::Fp8 => None,
        }
    }

    /// What two codes mean, as f32. A table of floats is looked up in `precision`: f32, or f16 for half the work.
    fn values(&self, codes: Codes<'k>, precision: DType) -> [Biased<Value<'k>>; 2] {
        let widened = |words: &[Value<'k>], dtype, indices: [u32; 2]| {
            indices.map(|index| {
                (element(words, dtype, index).cast(Type::of(dtype)).widen(dtype, DType::F32), 0)
            })
        };
        match (self.wholes(codes), self.packing.values) {
            (Some(wholes), _) => wholes.singles(),
            (_, Values::Table(table)) => {
                widened(&lookup::floats(table, precision, codes), precision, [0, 1])
            }
            _ => widened(&[fp8_pair(codes)], DType::F16, [0, 1]),
        }
    }

    fn factors(&self) -> [Value<'k>; 2] {
        self.packing.group(|entry| self.read(entry, DType::F32), self.inverse)
    }

    fn place(&self, entry: Entry) -> (Value<'k>, u32) {
        self.entries[entry as usize].expect("the format has this entry")
    }

    fn bits(&self, entry: Entry) -> Value<'k> {
        let ((word, index), dtype) = (self.place(entry), self.packing.entry_type(entry));
        self.packing.entry_bits(entry, element(&[word], dtype, index)).cast(Type::of(dtype))
    }

    fn read(&self, entry: Entry, to: DType) -> Value<'k> {
        self.bits(entry).widen(self.packing.entry_type(entry), to)
    }
}

impl<'k> Wholes<'k> {
    /// Each stays where it is in its half, and the power of two is chosen to suit.
    fn singles(self) -> [Biased<Value<'k>>; 2] {
        let Self { word, bit, bits, bias, in_bytes } = self;
        let power = 1 << if in_bytes { 23 } else { 23 - bit };
        let exponent = word.ptx.f32(power as f32).cast(Type::U32);
        let single = |half: u32| match in_bytes {
            true => word.permute(
                word.ptx.resident((power as f32).to_bits()),
                [2 * half + bit / 8, 5, 6, 7],
            ),
            false => (word >> (16 * half)).and_or(((1 << bits) - 1) << bit, exponent),
        };
        [0, 1].map(|half| (single(half).cast(Type::F32), power + bias))
    }

    /// Both less `zero`, as `to`. Where the mantissa has room they stay where they are in their bytes.
    fn pair(self, to: DType, zero: Value<'k>) -> Value<'k> {
        let (Self { word, bit, bits, bias, in_bytes }, ptx) = (self, zero.ptx);
        let kept = if bit % 8 + bits <= mantissa_bits(to) { bit % 8 } else { 0 };
        let power = f64::from(1 << (mantissa_bits(to) - kept));
        let biased = match in_bytes {
            true => {
                word.permute(ptx.resident(to.encode(power) as u32), [bit / 8, 5, bit / 8 + 2, 5])
            }
            false => (word >> (bit - kept))
                .and_or((((1 << bits) - 1) << kept) * BOTH_HALVES, twice(ptx, to, power)),
        };
        let minus_origin = twice(ptx, to, -power) | ((zero + bias) * (BOTH_HALVES << kept));
        fma_pairs(to, [biased, twice(ptx, to, 1.0), minus_origin])
    }
}

/// A number below 2¹⁶ times this has a copy in each half.
const BOTH_HALVES: u32 = 0x1_0001;

/// Two E4M3 codes as f16, in one word. The cards that round to pairs of them also widen them.
fn fp8_pair(Codes { word, bit }: Codes<'_>) -> Value<'_> {
    let ptx = word.ptx;
    if ptx.can.round_pairs.contains(&DType::Fp8) {
        return word.permute(word, [bit / 8, bit / 8 + 2, 0, 0]).fp8_as_f16();
    }
    // In an f16's place these bits are 2⁸ too small, subnormals included.
    let word = word << (8 - bit);
    let size = (word >> 1) & (0x3f80 * BOTH_HALVES);
    // Only NaN carries into the exponent's top bit, which makes it NaN there too.
    let size = (size + 0x80 * BOTH_HALVES).and_or(0x4000 * BOTH_HALVES, size);
    let small = word.and_or(0x8000 * BOTH_HALVES, size);
    fma_pairs(DType::F16, [small, twice(ptx, DType::F16, 256.0), twice(ptx, DType::F16, -0.0)])
}

fn mantissa_bits(dtype: DType) -> u32 {
    Minifloat::of(dtype).map_or(0, |format| format.mantissa_bits)
}

fn twice(ptx: &Ptx, dtype: DType, value: f64) -> Value<'_> {
    ptx.u32(dtype.encode(value) as u32 * BOTH_HALVES)
}

fn fma_pairs(dtype: DType, operands: [Value<'_>; 3]) -> Value<'_> {
    operands[0].ptx.compute(
        Type::U32,
        format_args!("fma.rn.{dtype}x2"),
        &operands.map(Value::in_register),
    )
}
