//! Core's epilogue, on a run of elements at a time, so that they share its questions about types.

use std::num::Wrapping;
use std::ops::{Add, Mul, Range, Sub};

use anygemm_core::internal::launch::Slot;
use anygemm_core::internal::real::Real;
use anygemm_core::internal::types::Types;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::elements::{Elements, cut};
use crate::DType;

/// The inputs that an epilogue may read.
pub(super) const TERMS: [Slot; 4] = [Slot::C, Slot::Bias, Slot::ScaleA, Slot::ScaleB];

pub(super) const RUN: usize = 16;

/// A type in which the epilogue computes.
pub(super) trait Number: Real + Default + bytemuck::Pod {
    fn to_f64(self) -> f64;

    #[inline]
    fn from_f64(value: f64) -> Self {
        Self::default().number(value)
    }
}

impl Number for f32 {
    fn to_f64(self) -> f64 {
        self.into()
    }
}

impl Number for f64 {
    fn to_f64(self) -> f64 {
        self
    }
}

impl Number for Wrapping<i32> {
    fn to_f64(self) -> f64 {
        self.0.into()
    }
}

pub(super) struct Epilogue<'a, N> {
    types: &'a Types,
    scalars: [Run<N>; 2],
    terms: &'a [Option<Elements<'a>>; TERMS.len()],
}

impl<'a, N: Number> Epilogue<'a, N> {
    pub fn new(types: &'a Types, scalars: [f64; 2], terms: &'a [Option<Elements<'a>>; 4]) -> Self {
        Self { types, scalars: scalars.map(Run::splat), terms }
    }

    /// Turns the sums of some columns of a row into elements of D. All are padded to whole runs.
    pub fn finish(
        &self,
        row: usize,
        cols: &Range<usize>,
        sums: &[N],
        ups: Option<&[N]>,
        to: &mut [u8],
    ) {
        let size = self.types.d.size() as usize;
        for (index, cols) in cut(cols, RUN).enumerate() {
            let result = self.result(row, &cols, sums.as_chunks().0[index]);
            let result = ups.map_or(result, |ups| result * Run(ups.as_chunks().0[index]));
            result.store(self.types.d, &mut to[index * RUN * size..]);
        }
    }

    /// The same, without rounding.
    pub fn keep(&self, row: usize, cols: &Range<usize>, sums: &[N], to: &mut [N]) {
        for (index, cols) in cut(cols, RUN).enumerate() {
            to.as_chunks_mut().0[index] = self.result(row, &cols, sums.as_chunks().0[index]).0;
        }
    }

    #[inline(always)]
    fn result(&self, row: usize, cols: &Range<usize>, sums: [N; RUN]) -> Run<N> {
        let read = |slot| {
            let term =
                TERMS.iter().position(|&it| it == slot).and_then(|at| self.terms[at].as_ref());
            term.map_or(Run::splat(0.0), |term| Run::load(term, row, cols))
        };
        self.types.result(Run(sums), self.scalars, read)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Run<N>([N; RUN]);

impl<N: Number> Run<N> {
    #[inline]
    pub fn splat(value: f64) -> Self {
        Self([N::from_f64(value); RUN])
    }

    #[inline(always)]
    fn each(mut value: impl FnMut(usize) -> N) -> Self {
        let mut run = Self::splat(0.0);
        (0..RUN).for_each(|at| run.0[at] = value(at));
        run
    }

    pub fn load(term: &Elements<'_>, row: usize, cols: &Range<usize>) -> Self {
        let layout = &term.layout;
        if layout.cols() == 1 {
            return Self::splat(term.at(row, 0));
        }
        if layout.col_stride() != 1 || cols.len() < RUN {
            let mut run = Self::splat(0.0);
            let pairs = run.0.iter_mut().zip(cols.clone());
            pairs.for_each(|(to, col)| *to = N::from_f64(term.at(row, col)));
            return run;
        }
        let bytes = &term.bytes[term.byte(row.min(layout.rows() - 1), cols.start)..];
        match layout.dtype() {
            DType::F32 => Self::decode(DType::F32, bytes),
            DType::F64 => Self::decode(DType::F64, bytes),
            DType::Bf16 => Self::decode(DType::Bf16, bytes),
            DType::F16 => {
                let halves: [f16; RUN] = bytemuck::pod_read_unaligned(&bytes[..2 * RUN]);
                let mut floats = [0.0; RUN];
                halves.convert_to_f32_slice(&mut floats);
                Self::each(|at| N::from_f64(floats[at].into()))
            }
            dtype => Self::decode(dtype, bytes),
        }
    }

    #[inline(always)]
    fn decode(dtype: DType, bytes: &[u8]) -> Self {
        let bytes = &bytes[..RUN * dtype.size() as usize];
        Self::each(|at| N::from_f64(dtype.load(bytes, at as u64)))
    }

    /// Rounds it into the start of `to`.
    #[inline]
    pub fn store(self, dtype: DType, to: &mut [u8]) {
        let floats = || self.0.map(|it| it.to_f64() as f32);
        match dtype {
            DType::F32 => copy_to(&floats(), to),
            DType::F64 => copy_to(&self.0.map(N::to_f64), to),
            DType::I32 if !self.is_f64() => self.encode(DType::I32, to),
            // An f64 would be rounded twice.
            DType::Bf16 if !self.is_f64() => copy_to(&floats().map(bf16::from_f32), to),
            DType::F16 if !self.is_f64() => {
                let mut halves = [f16::ZERO; RUN];
                halves.convert_from_f32_slice(&floats());
                copy_to(&halves, to);
            }
            _ => self.encode(dtype, to),
        }
    }

    #[inline(always)]
    fn encode(self, dtype: DType, to: &mut [u8]) {
        let to = &mut to[..RUN * dtype.size() as usize];
        (0..).zip(self.0).for_each(|(at, value)| dtype.store(to, at, value.to_f64()));
    }
}

#[inline(always)]
fn copy_to<T: bytemuck::Pod>(values: &[T; RUN], to: &mut [u8]) {
    to[..size_of_val(values)].copy_from_slice(bytemuck::cast_slice(values));
}

macro_rules! elementwise {
    ($($trait:ident::$method:ident),+) => {$(
        impl<N: Number> $trait for Run<N> {
            type Output = Self;

            #[inline]
            fn $method(self, other: Self) -> Self {
                Self::each(|at| self.0[at].$method(other.0[at]))
            }
        }
    )+};
}
elementwise!(Add::add, Sub::sub, Mul::mul);

impl<N: Number> Real for Run<N> {
    fn number(self, value: f64) -> Self {
        Self::splat(value)
    }

    fn is_f64(self) -> bool {
        self.0[0].is_f64()
    }

    fn if_negative(self, then: Self, otherwise: Self) -> Self {
        Self::each(|at| self.0[at].if_negative(then.0[at], otherwise.0[at]))
    }

    fn abs(self) -> Self {
        Self(self.0.map(N::abs))
    }

    fn recip(self) -> Self {
        Self(self.0.map(N::recip))
    }

    fn exp(self) -> Self {
        Self(self.0.map(N::exp))
    }
}
