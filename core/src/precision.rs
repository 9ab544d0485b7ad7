//! Presets for the types of a product.

use crate::DType;

/// A preset for the types of a product. [`Precision::types`] has the table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// Double precision throughout.
    F64,
    /// True single precision.
    F32,
    /// f32 matrices that tensor cores may read with 10 bits of mantissa.
    Tf32,
    /// IEEE half precision.
    F16,
    /// bfloat16.
    Bf16,
    /// OCP E4M3.
    Fp8,
    /// OCP E5M2.
    Bf8,
    /// Signed bytes.
    I8,
}

crate::named!(Precision, "precision", {
    F64 => "f64", F32 => "f32", Tf32 => "tf32", F16 => "f16",
    Bf16 => "bf16", Fp8 => "fp8", Bf8 => "bf8", I8 => "i8",
});

/// The types that a [`Precision`] stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TypeConfig {
    /// The type of A.
    pub a: DType,
    /// The type of B.
    pub b: DType,
    /// The type in which products are summed.
    pub accumulator: DType,
    /// The default type of D.
    pub output: DType,
}

impl Precision {
    /// The types of this precision.
    ///
    /// | Precision | A and B | Accumulator | Default output |
    /// |---|---|---|---|
    /// | `f64` | f64 | f64 | f64 |
    /// | `f32`, `tf32` | f32 | f32 | f32 |
    /// | `f16` | f16 | f32 | f16 |
    /// | `bf16` | bf16 | f32 | bf16 |
    /// | `fp8` | E4M3 | f32 | bf16 |
    /// | `bf8` | E5M2 | f32 | bf16 |
    /// | `i8` | i8 | i32 | i32 |
    pub const fn types(self) -> TypeConfig {
        use DType::*;
        let (input, accumulator, output) = match self {
            Self::F64 => (F64, F64, F64),
            Self::F32 | Self::Tf32 => (F32, F32, F32),
            Self::F16 => (F16, F32, F16),
            Self::Bf16 => (Bf16, F32, Bf16),
            Self::Fp8 => (Fp8, F32, Bf16),
            Self::Bf8 => (Bf8, F32, Bf16),
            Self::I8 => (I8, I32, I32),
        };
        TypeConfig { a: input, b: input, accumulator, output }
    }

    /// The precision that multiplies two matrices of `dtype` at full accuracy. There is none for i32.
    pub fn of(dtype: DType) -> Option<Self> {
        Self::ALL.iter().copied().find(|precision| precision.types().a == dtype)
    }
}
