//! The Rust types of elements.

use bytemuck::{Pod, Zeroable};

use crate::{DType, bf16, f16};

/// A type that matrices can hold. It is sealed.
pub trait Element: Pod + Send + Sync + sealed::Sealed {
    /// Its name at run time.
    const DTYPE: DType;

    /// What [`Device::matmul`](crate::Device::matmul) gives for inputs of this type: the default
    /// output of [`Precision::types`](crate::Precision::types).
    type Output: Element;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($type:ty: $dtype:ident -> $output:ty),+) => {$(
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
            type Output = $output;
        }
    )+};
}

elements!(
    f64: F64 -> f64, f32: F32 -> f32, f16: F16 -> f16, bf16: Bf16 -> bf16,
    Fp8: Fp8 -> bf16, Bf8: Bf8 -> bf16, i8: I8 -> i32, i32: I32 -> i32, i64: I64 -> i64
);

macro_rules! eight_bit_float {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, Pod, Zeroable)]
        #[repr(transparent)]
        pub struct $name(u8);

        impl $name {
            /// The value that has this encoding.
            pub const fn from_bits(bits: u8) -> Self {
                Self(bits)
            }

            /// The encoding.
            pub const fn to_bits(self) -> u8 {
                self.0
            }

            /// The nearest value, with ties to even. It saturates.
            pub fn from_f32(value: f32) -> Self {
                Self(Self::DTYPE.encode(value.into()) as u8)
            }

            /// The same value, exactly.
            pub fn to_f32(self) -> f32 {
                Self::DTYPE.decode(self.0.into()) as f32
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.to_f32() == other.to_f32()
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.to_f32().fmt(f)
            }
        }
    };
}

eight_bit_float! {
    /// An OCP E4M3 float: up to 448, with NaN but no infinity.
    Fp8
}

eight_bit_float! {
    /// An OCP E5M2 float: up to 57,344.
    Bf8
}
