//! What can be an input of a product on the host.

use std::borrow::Cow;

use crate::{Element, Layout, Matrix, MatrixView, Result, Weights, bf16, f16};

/// The buffer that an input's layout counts in.
#[derive(Clone, Copy)]
pub enum HostBuffer<'a> {
    Bytes(&'a [u8]),
    /// Elements whose neighbours aren't ours to read. The layout counts in a copy.
    #[cfg_attr(not(feature = "ndarray"), allow(dead_code))]
    Scattered(&'a dyn Gather),
}

pub trait Gather: Sync {
    fn gather(&self) -> Result<Vec<u8>>;
}

impl<'a> HostBuffer<'a> {
    pub(crate) fn slice<T: Element>(elements: &'a [T]) -> Self {
        Self::Bytes(bytemuck::cast_slice(elements))
    }

    pub(crate) fn bytes(self) -> Result<Cow<'a, [u8]>> {
        match self {
            Self::Bytes(bytes) => Ok(bytes.into()),
            Self::Scattered(elements) => elements.gather().map(Cow::Owned),
        }
    }
}

impl std::fmt::Debug for HostBuffer<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Bytes(bytes) => write!(f, "{} bytes", bytes.len()),
            Self::Scattered(_) => f.write_str("scattered elements"),
        }
    }
}

/// A matrix on the host that can be B: a [`MatrixView`] of any type, whatever converts to one, or
/// [`&Weights`](Weights).
pub trait Operand<'a>: Parts<'a> {}

impl<'a, B: Parts<'a>> Operand<'a> for B {}

/// An [`Operand`] that [`Device::matmul`](crate::Device::matmul) multiplies an A of type `T` by: one of
/// that type, one of f16 or bf16 if `T` is f32, or [`&Weights`](Weights).
#[diagnostic::on_unimplemented(
    message = "`matmul` can't multiply a matrix of `{T}` by `{Self}`",
    note = "`Matmul::new` takes inputs of any two types"
)]
pub trait Multiplies<'a, T>: Operand<'a> {}

impl<'a, B: Operand<'a>, T: Takes<B::Holds>> Multiplies<'a, T> for B {}

pub trait Takes<B> {}

impl<T: Element> Takes<T> for T {}
impl<T: Element> Takes<Weights> for T {}
impl Takes<f16> for f32 {}
impl Takes<bf16> for f32 {}

pub trait Parts<'a> {
    /// The type of the elements, or `Weights`.
    type Holds;

    fn parts(self) -> (HostBuffer<'a>, Layout);
}

impl<'a, T: Element> Parts<'a> for MatrixView<'a, T> {
    type Holds = T;

    fn parts(self) -> (HostBuffer<'a>, Layout) {
        (self.source(), self.layout())
    }
}

impl<'a, T: Element> Parts<'a> for &'a Matrix<T> {
    type Holds = T;

    fn parts(self) -> (HostBuffer<'a>, Layout) {
        self.view().parts()
    }
}

impl<'a> Parts<'a> for &'a Weights {
    type Holds = Weights;

    fn parts(self) -> (HostBuffer<'a>, Layout) {
        (HostBuffer::Bytes(self.bytes()), self.layout())
    }
}
