//! From the codes and scales of quantised weights to numbers.
//!
//! A code becomes a float without a conversion: it is put in the mantissa of a power of two whose
//! last place there is 1, and that power is subtracted along with the zero.

use anygemm_core::DType;
use anygemm_core::internal::packing::{Field, Packing, Scales, Shift};

use crate::ptx::{Type, Value, element};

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
    /// The bits of the record's first word, of the group's scale, and of its zero or min.
    pub upper: Value<'k>,
    pub scale: Value<'k>,
    pub shift: Value<'k>,
}

impl<'k> Group<'k> {
    /// The group of `k`, from the words of its chunk's record.
    pub fn at(packing: Packing, record: &[Value<'k>], k: u32) -> Self {
        let (group, dtype) = (k / packing.group, packing.scale_type());
        let shift = match packing.shift {
            Shift::Middle => record[0].ptx.u32(0),
            _ => element(record, DType::I8, packing.shift_at(group)),
        };
        let scale = element(record, dtype, packing.scale_at(group) / dtype.size());
        Self { packing, upper: record[0], scale, shift }
    }

    /// Two weights as f32.
    pub fn singles(&self, codes: &Codes<'k>) -> [Value<'k>; 2] {
        let (ptx, (word, bit)) = (self.scale.ptx, whole_codes(codes));
        let (scale, mask) = (self.scale(), (1 << self.packing.bits) - 1);
        [word, word >> 16].map(|word| {
            // The code stays where it is in the low half, and the power of two is chosen to suit.
            let power = ptx.f32((1 << (23 - bit)) as f32).cast(Type::U32);
            let origin = match self.packing.shift {
                Shift::Zero => (power | (self.shift << bit)).cast(Type::F32),
                _ => (power | (self.packing.middle() << bit)).cast(Type::F32),
            };
            let code = word.and_or(mask << bit, power).cast(Type::F32) - origin;
            match self.packing.shift {
                Shift::Min => code.fma(scale, self.minus_min()),
                _ => code * scale,
            }
        })
    }

    /// Two weights in one word, each rounded once to `to`: f16 or bf16.
    pub fn pair(&self, codes: &Codes<'k>, to: DType) -> Value<'k> {
        let (ptx, bits) = (self.scale.ptx, self.packing.bits);
        let opcode = format!("fma.rn.{to}x2");
        let fma = |x, y, z| ptx.compute(Type::U32, &opcode, &[x, y, z].map(Value::in_register));
        let both = |value: f64| ptx.u32(to.encode(value) as u32 * 0x1_0001);
        let mantissa_bits = if to == DType::F16 { 10 } else { 7 };
        let scale = match self.packing.scales {
            Scales::Plain(dtype)
                if bits <= mantissa_bits && (dtype == to || dtype == DType::F16) =>
            {
                dtype
            }
            _ => return Value::narrow(&self.singles(codes), to)[0],
        };
        let ((word, bit), power) = (whole_codes(codes), f64::from(1 << mantissa_bits));
        let zero = if self.packing.shift == Shift::Zero {
            self.shift
        } else {
            ptx.u32(self.packing.middle())
        };
        let biased = (word >> bit).and_or(((1 << bits) - 1) * 0x1_0001, both(power));
        let code = fma(biased, both(1.0), both(-power) | (zero * 0x1_0001));
        if scale == to {
            return fma(code, self.scale * 0x1_0001, both(-0.0));
        }
        // An f16 is the sum of two bf16. The lesser has three bits, so its product with a code is exact.
        let greater = (self.scale().cast(Type::U32) & 0xffff_0000).cast(Type::F32);
        let [greater, lesser] = [greater, self.scale() - greater].map(Value::upper_half_twice);
        fma(code, greater, fma(code, lesser, both(-0.0)))
    }

    fn scale(&self) -> Value<'k> {
        let dtype = self.packing.scale_type();
        let own = self.scale.cast(Type::of(dtype)).widen(dtype, DType::F32);
        if self.packing.scales == Scales::TwoLevel { own * self.upper(0) } else { own }
    }

    fn minus_min(&self) -> Value<'k> {
        self.shift.widen(DType::I32, DType::F32) * (self.upper(1) * self.upper.ptx.f32(-1.0))
    }

    /// What the record's scales are multiplied by, or its mins.
    fn upper(&self, index: u32) -> Value<'k> {
        element(&[self.upper], DType::F16, index).widen(DType::F16, DType::F32)
    }
}

/// A word that has all the bits of both codes side by side, and the bit at which the first starts.
fn whole_codes<'k>(codes: &Codes<'k>) -> (Value<'k>, u32) {
    let in_place = |&(field, word, bit): &(Field, Value<'k>, u32)| {
        let word = if bit < field.lowest {
            word << (field.lowest - bit)
        } else {
            word >> (bit - field.lowest)
        };
        (word, (((1 << field.bits) - 1) << field.lowest) * 0x1_0001)
    };
    match codes[..] {
        [(_, word, bit)] => (word, bit),
        _ => (
            codes
                .iter()
                .map(in_place)
                .fold(codes[0].1.ptx.u32(0), |all, (word, mask)| word.and_or(mask, all)),
            0,
        ),
    }
}
