//! Conversions between the types of elements, and packing elements into words.

use anygemm_core::DType;
use anygemm_core::internal::index::Int;
use anygemm_core::internal::types::Minifloat;

use super::{Type, Value};

/// The f32 whose last place is 1, with room for 22 bits and a sign on either side. Adding a float to it rounds that to
/// an integer in its low bits, and adding an integer to its bits converts that. Most cards' own conversions are slow.
pub const ORIGIN: f32 = (3 << 22) as f32;

/// The element at `index` among those of `dtype` in `words`, in a register of its own.
pub fn element<'k>(words: &[Value<'k>], dtype: DType, index: u32) -> Value<'k> {
    match 8 * dtype.size() {
        32.. => words[index as usize],
        8 if !index.is_multiple_of(4) => {
            let word = words[index as usize / 4];
            word.permute(word.ptx.u32(0), [index % 4, 4, 4, 4])
        }
        bits => (words[(index * bits / 32) as usize] >> (index * bits % 32)) & ((1 << bits) - 1),
    }
}

/// The first `count` elements of `dtype` in `words`.
pub fn split<'k>(words: &[Value<'k>], dtype: DType, count: u32) -> Vec<Value<'k>> {
    (0..count).map(|index| element(words, dtype, index)).collect()
}

/// All the floats of `dtype` in `words`, as f32.
pub fn singles<'k>(words: &[Value<'k>], dtype: DType) -> Vec<Value<'k>> {
    let elements = split(words, dtype, words.len() as u32 * 4 / dtype.size()).into_iter();
    elements.map(|it| it.get().cast(Type::of(dtype)).widen(dtype, DType::F32)).collect()
}

/// The words that hold `parts` of `bits` each, the first lowest.
pub fn join<'k>(parts: &[Value<'k>], bits: u32) -> Vec<Value<'k>> {
    let word = |parts: &[Value<'k>]| {
        parts[1..]
            .iter()
            .zip(1..)
            .fold(parts[0], |word, (&part, index)| word | (part << (index * bits)))
    };
    parts.chunks((32 / bits).max(1) as usize).map(word).collect()
}

impl<'k> Value<'k> {
    /// An element of type `from`, as `to`: f64, f32, or i32 if it is an integer.
    pub fn widen(self, from: DType, to: DType) -> Self {
        let (ptx, ty) = (self.ptx, Type::of(to));
        let half = |bits: Self| ptx.compute(Type::F32, "cvt.f32.f16", &[bits.resize(Type::U16)]);
        match from {
            _ if from == to => self,
            DType::I8 => ptx.compute(Type::U32, "cvt.s32.s8", &[self]).widen(DType::I32, to),
            DType::I32 => ptx.compute(ty, format_args!("cvt.rn.{ty}.s32"), &[self]),
            _ if to == DType::F64 => {
                ptx.compute(ty, "cvt.f64.f32", &[self.widen(from, DType::F32)])
            }
            DType::Bf16 => (self << 16).cast(Type::F32),
            DType::Bf8 => half(self << 8),
            DType::Fp8 => {
                // In an f16's place these bits are 2⁸ too small, subnormals included.
                let (sign, code) = (self & 0x80, self & 0x7f);
                let value = half((sign << 8) | (code << 7)) * ptx.f32(256.0);
                code.eq(Minifloat::FP8.nan()).select(ptx.f32(f32::NAN), value)
            }
            _ => half(self),
        }
    }

    /// The two fp8 in this word's low half, as f16, on a card that rounds to pairs of them.
    pub fn fp8_as_f16(self) -> Self {
        self.ptx.compute(Type::U32, "cvt.rn.f16x2.e4m3x2", &[self.resize(Type::U16)])
    }

    /// The words that hold `values` as `to`, each rounded once to nearest even.
    pub fn narrow(values: &[Self], to: DType) -> Vec<Self> {
        let (ptx, bits) = (values[0].ptx, 8 * to.size());
        let Some(format) = Minifloat::of(to) else {
            return join(
                &values.iter().map(|value| value.narrow_plain(to)).collect::<Vec<_>>(),
                bits,
            );
        };
        let values: Vec<Self> = values.iter().map(|value| value.rounded_to_odd()).collect();
        let (opcode, ty) = match to {
            DType::F16 => ("cvt.rn.f16x2.f32", Type::U32),
            DType::Bf16 => ("cvt.rn.bf16x2.f32", Type::U32),
            DType::Fp8 => ("cvt.rn.satfinite.e4m3x2.f32", Type::U16),
            _ => ("cvt.rn.satfinite.e5m2x2.f32", Type::U16),
        };
        if !ptx.can.round_pairs.contains(&to) {
            return join(
                &values.iter().map(|value| value.encode(to, format)).collect::<Vec<_>>(),
                bits,
            );
        }
        let pair = |pair: &[Self]| {
            let both =
                ptx.compute(ty, opcode, &[pair.get(1).copied().unwrap_or(ptx.f32(0.0)), pair[0]]);
            if ty == Type::U16 { both.resize(Type::U32) } else { both }
        };
        join(&values.chunks(2).map(pair).collect::<Vec<_>>(), 2 * bits)
    }

    /// To f64, f32 or an integer.
    fn narrow_plain(self, to: DType) -> Self {
        let (ptx, from) = (self.ptx, self.ty);
        match to {
            _ if Type::of(to) == from => self,
            DType::F32 => ptx.compute(Type::F32, "cvt.rn.f32.f64", &[self]),
            _ => {
                // These conversions saturate. They give 0 for NaN only from f32 to 32 bits.
                let number = self.is_nan().select(ptx.constant(from, 0), self);
                let bits = 8 * to.size();
                ptx.compute(Type::U32, format_args!("cvt.rni.s{bits}.{from}"), &[number])
                    & (!0 >> (32 - bits))
            }
        }
    }

    /// An f32 that rounds to any narrower format as this value does: it is odd unless it is exact.
    fn rounded_to_odd(self) -> Self {
        if self.ty == Type::F32 {
            return self;
        }
        let truncated = self.ptx.compute(Type::F32, "cvt.rz.f32.f64", &[self]);
        let inexact = truncated.widen(DType::F32, DType::F64).ne(self);
        (truncated.cast(Type::U32) | inexact.select(self.ptx.u32(1), 0)).cast(Type::F32)
    }

    /// An f32 as one narrow float, on a target that can't convert pairs of them.
    fn encode(self, to: DType, format: Minifloat) -> Self {
        let ptx = self.ptx;
        if to == DType::F16 {
            return ptx.compute(Type::U16, "cvt.rn.f16.f32", &[self]).resize(Type::U32);
        }
        let (bits, dropped) = (self.cast(Type::U32), 23 - format.mantissa_bits);
        let magnitude = bits & 0x7fff_ffff;
        let rebiased = magnitude - ((127 - format.bias()) << 23);
        // Just under a half, and one more if the bits that are kept are odd: ties go to even.
        let mut code =
            (rebiased + ((1 << (dropped - 1)) - 1) + ((rebiased >> dropped) & 1)) >> dropped;
        if format.exponent_bits < 8 {
            let in_steps = magnitude.cast(Type::F32) * ptx.f32(1.0 / format.decode(1) as f32);
            let subnormal = ptx.compute(Type::U32, "cvt.rni.u32.f32", &[in_steps]);
            code = magnitude.lt((128 - format.bias()) << 23).select(subnormal, code);
        }
        let signed = code.at_most(ptx.u32(format.overflow())) | ((bits >> 31) * format.sign_bit());
        self.is_nan().select(ptx.u32(format.nan()), signed)
    }
}
