//! The integers that index arithmetic is written over.
//!
//! Shared-memory offsets, tile orders and lane mappings are generic over [`Int`]. With `u32` they
//! give numbers, which tests check. With an emitter's value type they give the kernel's code.

use std::ops::{Add, BitXor, Div, Mul, Rem, Sub};

/// An unsigned integer, on the host or in a kernel. No function written over it relies on wrapping.
pub trait Int:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Rem<Output = Self>
    + BitXor<Output = Self>
{
    /// A constant, in the same kernel as `self`.
    fn constant(self, value: u32) -> Self;

    /// `then` if `self < bound`, else `otherwise`.
    fn if_below(self, bound: Self, then: Self, otherwise: Self) -> Self;

    fn at_most(self, bound: Self) -> Self {
        self.if_below(bound, self, bound)
    }

    /// `self − other`, or zero if that would be negative.
    fn beyond(self, other: Self) -> Self {
        self - self.at_most(other)
    }

    fn plus(self, constant: u32) -> Self {
        self + self.constant(constant)
    }

    fn times(self, constant: u32) -> Self {
        self * self.constant(constant)
    }

    fn over(self, constant: u32) -> Self {
        self / self.constant(constant)
    }

    fn modulo(self, constant: u32) -> Self {
        self % self.constant(constant)
    }
}

macro_rules! host_int {
    ($($type:ty),+) => {$(
        impl Int for $type {
            fn constant(self, value: u32) -> Self {
                value.into()
            }

            fn if_below(self, bound: Self, then: Self, otherwise: Self) -> Self {
                if self < bound { then } else { otherwise }
            }
        }
    )+};
}
host_int!(u32, u64);

/// An axis of the product.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Axis {
    M,
    N,
    K,
}

impl Axis {
    /// The same axis in the transposed product.
    pub const fn swapped(self) -> Self {
        match self {
            Self::M => Self::N,
            Self::N => Self::M,
            Self::K => Self::K,
        }
    }
}

/// Extents along m, n and k.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape {
    pub m: u32,
    pub n: u32,
    pub k: u32,
}

impl Shape {
    pub const fn new(m: u32, n: u32, k: u32) -> Self {
        Self { m, n, k }
    }

    pub const fn along(self, axis: Axis) -> u32 {
        match axis {
            Axis::M => self.m,
            Axis::N => self.n,
            Axis::K => self.k,
        }
    }

    /// Multiply-adds in a product of this shape.
    pub fn volume(self) -> f64 {
        f64::from(self.m) * f64::from(self.n) * f64::from(self.k)
    }
}

impl std::fmt::Display for Shape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}x{}x{}", self.m, self.n, self.k)
    }
}
