//! Element types, and their encodings on the host.

use crate::internal::types::Minifloat;

/// The type of a matrix's elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// IEEE binary64.
    F64,
    /// IEEE binary32.
    F32,
    /// IEEE binary16.
    F16,
    /// bfloat16.
    Bf16,
    /// OCP E4M3: up to 448, with NaN but no infinity.
    Fp8,
    /// OCP E5M2: up to 57,344.
    Bf8,
    /// A signed byte.
    I8,
    /// A signed 32-bit integer, for C, D and indices.
    I32,
    /// A signed 64-bit integer, for indices only.
    I64,
}

crate::named!(DType, "type", {
    F64 => "f64", F32 => "f32", F16 => "f16", Bf16 => "bf16",
    Fp8 => "fp8", Bf8 => "bf8", I8 => "i8", I32 => "i32", I64 => "i64",
});

impl DType {
    /// Bytes per element.
    pub const fn size(self) -> u32 {
        match self {
            Self::F64 | Self::I64 => 8,
            Self::F32 | Self::I32 => 4,
            Self::F16 | Self::Bf16 => 2,
            Self::Fp8 | Self::Bf8 | Self::I8 => 1,
        }
    }

    /// Whether this is an integer type.
    pub const fn is_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I32 | Self::I64)
    }

    /// The value of the element whose encoding is the low [`size`](Self::size) bytes of `bits`.
    #[inline]
    pub fn decode(self, bits: u64) -> f64 {
        match self {
            Self::F64 => f64::from_bits(bits),
            Self::F32 => f32::from_bits(bits as u32).into(),
            Self::F16 => half::f16::from_bits(bits as u16).to_f64_const(),
            Self::Bf16 => half::bf16::from_bits(bits as u16).to_f32().into(),
            Self::Fp8 => Minifloat::FP8.decode(bits as u32),
            Self::Bf8 => Minifloat::BF8.decode(bits as u32),
            Self::I8 => (bits as i8).into(),
            Self::I32 => (bits as i32).into(),
            Self::I64 => bits as i64 as f64,
        }
    }

    /// The encoding of `value`, rounded as outputs are: once, to nearest even. The 8-bit floats and
    /// the integers saturate, and NaN is 0 in an integer.
    #[inline]
    pub fn encode(self, value: f64) -> u64 {
        match self {
            Self::F64 => value.to_bits(),
            Self::F32 => (value as f32).to_bits().into(),
            Self::F16 => Minifloat::F16.encode(value).into(),
            Self::Bf16 => Minifloat::BF16.encode(value).into(),
            Self::Fp8 => Minifloat::FP8.encode(value).into(),
            Self::Bf8 => Minifloat::BF8.encode(value).into(),
            Self::I8 => (value.round_ties_even() as i8 as u8).into(),
            Self::I32 => (value.round_ties_even() as i32 as u32).into(),
            Self::I64 => value.round_ties_even() as i64 as u64,
        }
    }

    /// The value of element `index` of little-endian `bytes`, which must hold it.
    #[doc(hidden)]
    #[inline(always)]
    pub fn load(self, bytes: &[u8], index: u64) -> f64 {
        fn word<const N: usize>(bytes: &[u8], index: u64) -> [u8; N] {
            bytes.as_chunks().0[index as usize]
        }
        self.decode(match self.size() {
            1 => bytes[index as usize].into(),
            2 => u16::from_le_bytes(word(bytes, index)).into(),
            4 => u32::from_le_bytes(word(bytes, index)).into(),
            _ => u64::from_le_bytes(word(bytes, index)),
        })
    }

    /// Rounds `value` into element `index` of little-endian `bytes`, which must hold it.
    #[doc(hidden)]
    #[inline(always)]
    pub fn store(self, bytes: &mut [u8], index: u64, value: f64) {
        let (index, bits) = (index as usize, self.encode(value));
        match self.size() {
            1 => bytes[index] = bits as u8,
            2 => bytes.as_chunks_mut().0[index] = (bits as u16).to_le_bytes(),
            4 => bytes.as_chunks_mut().0[index] = (bits as u32).to_le_bytes(),
            _ => bytes.as_chunks_mut().0[index] = bits.to_le_bytes(),
        }
    }
}
