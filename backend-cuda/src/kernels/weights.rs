//! From the codes and scales of quantised weights to numbers.
//!
//! A code becomes a float without a conversion: it is put in the mantissa of a power of two whose
//! last place there is 1, and that power is subtracted along with the zero.

use anygemm_core::DType;
use anygemm_core::internal::packing::{Field, Packing, Scales, Shift};
use anygemm_core::internal::types::Minifloat;

use crate::ptx::{Ptx, Type, Value, element};

/// The codes of two neighbours along k: for each field, the word that has them and the bit at which
/// the first starts. The second is 16 bits further on.
pub type Codes<'k> = Vec<(Field, Value<'k>, u32)>;

/// The codes at an even `k` in a chunk. `word` gives a cell's word, by the cell's line in the chunk
/// and the word's index in the cell.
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
    /// The bits of the record's first word, and of the group's scale.
    pub upper: Value<'k>,
    pub scale: Value<'k>,
    /// A word, and the byte of it that is the group's zero or min.
    pub shift: (Value<'k>, u32),
}

impl<'k> Group<'k> {
    /// The group of `k`, from the words of its chunk's record.
    pub fn at(packing: Packing, record: &[Value<'k>], k: u32) -> Self {
        let (group, dtype) = (k / packing.group, packing.scale_type());
        let at = if packing.shift == Shift::Middle { 0 } else { packing.shift_at(group) };
        let shift = (record[at as usize / 4], at % 4);
        let scale = element(record, dtype, packing.scale_at(group) / dtype.size());
        Self { packing, upper: record[0], scale, shift }
    }

    /// Two weights as f32.
    pub fn singles(&self, codes: &Codes<'k>) -> [Value<'k>; 2] {
        self.unscaled_singles(codes).map(|code| match self.packing.shift {
            Shift::Min => code
                .fma(self.scale(), self.shift().widen(DType::I32, DType::F32) * self.min_scale()),
            _ => code * self.scale(),
        })
    }

    /// Two weights in one word, each rounded once to `to`: f16 or bf16.
    pub fn pair(&self, codes: &Codes<'k>, to: DType) -> Value<'k> {
        let in_pairs =
            |dtype| self.packing.bits <= mantissa_bits(to) && (dtype == to || dtype == DType::F16);
        let scale = match self.packing.scales {
            Scales::Plain(dtype) if in_pairs(dtype) => dtype,
            _ => return Value::narrow(&self.singles(codes), to)[0],
        };
        let (code, nothing) = (self.unscaled_pair(codes, to), twice(self.scale.ptx, to, -0.0));
        if scale == to {
            return fma_pairs(to, [code, self.scale * BOTH_HALVES, nothing]);
        }
        // An f16 is the sum of two bf16. The lesser has three bits, so its product with a code is exact.
        let greater = (self.scale().cast(Type::U32) & 0xffff_0000).cast(Type::F32);
        let [greater, lesser] =
            [greater, self.scale() - greater].map(|it| it.permute(it, [2, 3, 2, 3]));
        fma_pairs(to, [code, greater, fma_pairs(to, [code, lesser, nothing])])
    }

    /// Two codes less their zero, as f32.
    fn unscaled_singles(&self, codes: &Codes<'k>) -> [Value<'k>; 2] {
        let (ptx, mask) = (self.scale.ptx, (1 << self.packing.bits) - 1);
        let (word, bit) = match codes[..] {
            [(_, word, bit)] => (word, bit),
            _ => (assemble(codes, ptx.u32(0)), 0),
        };
        // A code stays where it is in the low half, and the power of two is chosen to suit.
        let power = ptx.f32((1 << (23 - bit)) as f32).cast(Type::U32);
        let origin = (power | (self.zero() << bit)).cast(Type::F32);
        [word, word >> 16].map(|word| word.and_or(mask << bit, power).cast(Type::F32) - origin)
    }

    /// Two codes less their zero, in one word. Both f16 and bf16 hold them exactly.
    pub fn unscaled_pair(&self, codes: &Codes<'k>, to: DType) -> Value<'k> {
        if self.packing.bits > mantissa_bits(to) {
            return Value::narrow(&self.unscaled_singles(codes), to)[0];
        }
        whole_numbers(to, |power| assemble(codes, power), self.zero())
    }

    /// The lower level of the min, in both halves of a word.
    pub fn min_pair(&self, to: DType) -> Value<'k> {
        let (word, byte) = self.shift;
        whole_numbers(to, |power| word.permute(power, [byte, 5, byte, 5]), word.ptx.u32(0))
    }

    fn shift(&self) -> Value<'k> {
        element(&[self.shift.0], DType::I8, self.shift.1)
    }

    fn zero(&self) -> Value<'k> {
        if self.packing.shift == Shift::Zero {
            self.shift()
        } else {
            self.scale.ptx.u32(self.packing.middle())
        }
    }

    pub fn scale(&self) -> Value<'k> {
        let dtype = self.packing.scale_type();
        let own = self.scale.cast(Type::of(dtype)).widen(dtype, DType::F32);
        if self.packing.scales == Scales::TwoLevel { own * self.upper(0) } else { own }
    }

    /// What the lower level of the min is multiplied by, before it is added.
    pub fn min_scale(&self) -> Value<'k> {
        self.upper(1) * self.upper.ptx.f32(-1.0)
    }

    /// What the record's scales are multiplied by, or its mins.
    fn upper(&self, index: u32) -> Value<'k> {
        element(&[self.upper], DType::F16, index).widen(DType::F16, DType::F32)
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
