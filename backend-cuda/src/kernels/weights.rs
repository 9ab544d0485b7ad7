//! NVIDIA's fast spellings of core's decode.
//!
//! A code becomes a float without a conversion: it is put in the mantissa of a power of two whose
//! last place there is 1, and that power is subtracted along with the zero. Where f16 or bf16 holds
//! each step exactly, two neighbours are decoded at once.

use anygemm_core::DType;
use anygemm_core::internal::decode::Biased;
use anygemm_core::internal::packing::{Entry, Field, Packing, Scales, Shift};
use anygemm_core::internal::types::Minifloat;

use crate::ptx::{Ptx, Type, Value, element};

/// The codes of two neighbours along k: for each field, the word that has them and the bit at which
/// the first starts. The second is 16 bits further on.
pub type Codes<'k> = Vec<(Field, Value<'k>, u32)>;

/// The codes at an even `k` in a chunk. `word` gives a vector's word, by the vector's line in the chunk
/// and the word's index in the vector.
pub fn codes_at<'k>(packing: &Packing, k: u32, word: impl Fn(u32, u32) -> Value<'k>) -> Codes<'k> {
    let find = |field: Field| {
        let [line, index, bit] = field.place(k);
        (field, word(line, index), bit)
    };
    packing.fields().map(find).collect()
}

/// The weights that share a scale.
#[derive(Clone, Copy)]
pub struct Group<'k> {
    pub packing: Packing,
    /// For each entry that the format has: a word, and the entry's index among that word's elements.
    pub entries: [Option<(Value<'k>, u32)>; Entry::ALL.len()],
}

impl<'k> Group<'k> {
    pub fn new(packing: Packing, find: impl Fn(Entry) -> (Value<'k>, u32)) -> Self {
        let has = |entry| packing.entries().any(|it| it == entry);
        Self { packing, entries: Entry::ALL.map(|entry| has(entry).then(|| find(entry))) }
    }

    /// The group of `k`, from the words of its chunk's record.
    pub fn at(packing: Packing, record: &[Value<'k>], k: u32) -> Self {
        Self::new(packing, |entry| {
            let byte = packing.entry_at(entry, k / packing.group);
            (record[byte as usize / 4], byte % 4 / packing.entry_type(entry).size())
        })
    }

    /// Two weights as f32.
    pub fn singles(&self, codes: &Codes<'k>) -> [Value<'k>; 2] {
        self.biased(codes).map(|code| self.packing.weight(code, self.factors()))
    }

    /// Two weights in one word, each rounded once to `to`: f16 or bf16.
    pub fn pair(&self, codes: &Codes<'k>, to: DType) -> Value<'k> {
        let in_pairs =
            |dtype| self.packing.bits <= mantissa_bits(to) && (dtype == to || dtype == DType::F16);
        let scale = match self.packing.scales {
            Scales::Plain(dtype) if in_pairs(dtype) => dtype,
            _ => return Value::narrow(&self.singles(codes), to)[0],
        };
        let code = self.unscaled_pair(codes, to);
        let nothing = twice(code.ptx, to, -0.0);
        if scale == to {
            return fma_pairs(to, [code, self.bits(Entry::Scale) * BOTH_HALVES, nothing]);
        }
        // An f16 is the sum of two bf16. The lesser has three bits, so its product with a code is exact.
        let greater = (self.scale().cast(Type::U32) & 0xffff_0000).cast(Type::F32);
        let [greater, lesser] =
            [greater, self.scale() - greater].map(|it| it.permute(it, [2, 3, 2, 3]));
        fma_pairs(to, [code, greater, fma_pairs(to, [code, lesser, nothing])])
    }

    /// Two codes as f32. Each stays where it is in the low half, and the power of two is chosen to suit.
    fn biased(&self, codes: &Codes<'k>) -> [Biased<Value<'k>>; 2] {
        let (ptx, mask) = (codes[0].1.ptx, (1 << self.packing.bits) - 1);
        let (word, bit) = match codes[..] {
            [(_, word, bit)] => (word, bit),
            _ => (assemble(codes, ptx.u32(0)), 0),
        };
        let power = 1 << (23 - bit);
        let exponent = ptx.f32(power as f32).cast(Type::U32);
        [word, word >> 16].map(|word| (word.and_or(mask << bit, exponent).cast(Type::F32), power))
    }

    /// Two codes less their zero, in one word. Both f16 and bf16 hold them exactly.
    pub fn unscaled_pair(&self, codes: &Codes<'k>, to: DType) -> Value<'k> {
        let (packing, ptx) = (self.packing, codes[0].1.ptx);
        if packing.bits > mantissa_bits(to) {
            let singles = self.biased(codes).map(|code| packing.centred(code, self.factors()));
            return Value::narrow(&singles, to)[0];
        }
        let shift = (packing.shift == Shift::Zero).then(|| self.read(Entry::Shift, DType::I32));
        let zero = shift.unwrap_or(ptx.u32(0)) + packing.middle();
        whole_numbers(to, |power| assemble(codes, power), zero)
    }

    /// The lower level of the min, in both halves of a word.
    pub fn min_pair(&self, to: DType) -> Value<'k> {
        let (word, byte) = self.place(Entry::Shift);
        whole_numbers(to, |power| word.permute(power, [byte, 5, byte, 5]), word.ptx.u32(0))
    }

    pub fn scale(&self) -> Value<'k> {
        self.factors()[0]
    }

    pub fn min_scale(&self) -> Value<'k> {
        Packing::min_scale(|entry| self.read(entry, DType::F32))
    }

    fn factors(&self) -> [Value<'k>; 2] {
        self.packing.group(|entry| self.read(entry, DType::F32))
    }

    fn place(&self, entry: Entry) -> (Value<'k>, u32) {
        self.entries[entry as usize].expect("the format has this entry")
    }

    fn bits(&self, entry: Entry) -> Value<'k> {
        let ((word, index), dtype) = (self.place(entry), self.packing.entry_type(entry));
        element(&[word], dtype, index).cast(Type::of(dtype))
    }

    fn read(&self, entry: Entry, to: DType) -> Value<'k> {
        self.bits(entry).widen(self.packing.entry_type(entry), to)
    }
}

/// A number below 2¹⁶ times this has a copy in each half.
const BOTH_HALVES: u32 = 0x1_0001;

/// `base`, with all the bits of each code at the bottom of its half.
fn assemble<'k>(codes: &Codes<'k>, base: Value<'k>) -> Value<'k> {
    codes.iter().fold(base, |all, &(Field { bits, lowest }, word, bit)| {
        let word = if bit < lowest { word << (lowest - bit) } else { word >> (bit - lowest) };
        word.and_or((((1 << bits) - 1) << lowest) * BOTH_HALVES, all)
    })
}

/// Two whole numbers less `zero`, as `to`. `insert` puts them in the mantissas of a pair of powers.
fn whole_numbers<'k>(
    to: DType,
    insert: impl Fn(Value<'k>) -> Value<'k>,
    zero: Value<'k>,
) -> Value<'k> {
    let (ptx, power) = (zero.ptx, f64::from(1 << mantissa_bits(to)));
    let minus_origin = twice(ptx, to, -power) | (zero * BOTH_HALVES);
    fma_pairs(to, [insert(twice(ptx, to, power)), twice(ptx, to, 1.0), minus_origin])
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
