//! The sums of a tile, in the widest vectors that the CPU has.
//!
//! [`outer`] takes any operands, and stages B in panels. It is faster to read B where it lies for a few rows
//! by a dense B, as [`streams`] does, and for one row by packed weights, as [`dots`] does.
//!
//! Each function is compiled once for every set of instructions `S`. Only code that is inlined into
//! `S::vectorize` may use them, hence all the `inline(always)`. An unoptimised build goes without: it would
//! keep every arm of every inlined match, and the compiler would need tens of GB.

/// Repeats a body for each index below a constant of at most 16. Arrays that it indexes then stay in
/// registers, however little the build optimises. Listing the indices that can occur saves compile time.
macro_rules! unroll {
    ($index:ident < $count:expr => $body:expr) => {
        unroll!($index < $count => $body; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    ($index:ident < $count:expr => $body:expr; $($each:literal)+) => {{$(
        if const { $each < $count } {
            let $index: usize = std::convert::identity($each);
            $body;
        }
    )+}};
}

mod decoder;
mod dense;
mod dots;
mod outer;
mod records;
mod streams;
mod vectors;
mod weights;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::Range;
use std::sync::LazyLock;

use fearless_simd::{Level, Simd, SimdBase};

pub(super) use self::decoder::Decoder;
pub(super) use self::vectors::Float;
use super::elements::Elements;
use super::scratch::Scratch;
use crate::Result;

/// The lanes of f32 in the widest vector.
pub(super) const MOST_LANES: usize = 16;
/// The vectors across a panel of B.
const PANEL_VECTORS: usize = 2;
/// A multiple of every panel's width.
pub(super) const MOST_PANEL_WIDTH: usize = PANEL_VECTORS * MOST_LANES;
/// A multiple of the rows whose sums fill the registers of any CPU.
pub(super) const MOST_REGISTER_ROWS: usize = 12;

/// The best instructions that the CPU has, unless `ANYGEMM_SIMD` names older ones to test.
static LEVEL: LazyLock<Level> = LazyLock::new(|| {
    let best = Level::new();
    let named = match std::env::var("ANYGEMM_SIMD").as_deref() {
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        Ok("avx2") => best.as_avx2().map(Level::Avx2),
        Ok("baseline") => Some(Level::baseline()),
        _ => None,
    };
    named.unwrap_or(best)
});

/// Whether there are 32 vector registers, and not 16.
const fn has_many_registers<S: Simd>() -> bool {
    S::f32s::LEN == MOST_LANES || cfg!(target_arch = "aarch64")
}

/// Where blocks of A and B are put in the type of the sums.
#[derive(Default)]
pub(super) struct Stages {
    a: Scratch,
    b: Scratch,
}

/// Some rows of A times some columns of B, over some k that start at a chunk.
#[derive(Clone)]
pub(super) struct Mainloop<'a> {
    pub a: Elements<'a>,
    pub b: Elements<'a>,
    /// If B is packed.
    pub decoder: Option<&'a Decoder>,
    pub rows: Range<usize>,
    pub cols: Range<usize>,
    pub k: Range<usize>,
    /// From one row of the sums to the next: at least the columns, in whole panels.
    pub pitch: usize,
}

impl Mainloop<'_> {
    pub fn add_to<T: Float>(&self, sums: &mut [T], stages: &mut Stages) -> Result<()> {
        // SSE4.2 would gain too little over SSE2 to be worth compiling.
        #[cfg(target_arch = "x86_64")]
        return match (*LEVEL, LEVEL.as_avx2(), LEVEL.as_sse2().expect("x86-64 has SSE2")) {
            (Level::Avx512(simd), Some(avx2), _) => self.add_with(simd, avx2, sums, stages),
            (_, Some(avx2), _) => self.add_with(avx2, avx2, sums, stages),
            (_, None, sse2) => self.add_with(sse2, sse2, sums, stages),
        };
        #[cfg(not(target_arch = "x86_64"))]
        return fearless_simd::dispatch!(*LEVEL, simd => self.add_with(simd, simd, sums, stages));
    }

    /// `narrow` is the widest set whose vectors have no more lanes than an octet has k.
    fn add_with<T: Float, S: Simd, N: Simd>(
        &self,
        simd: S,
        narrow: N,
        sums: &mut [T],
        stages: &mut Stages,
    ) -> Result<()> {
        let mut rest = self.clone();
        if let Some(k) = dots::suited_k::<N>(self) {
            rest.k.start = k.end;
            // Packed weights are summed in f32.
            let (chunks, sums) = (Self { k, ..self.clone() }, bytemuck::cast_slice_mut(sums));
            narrow.vectorize(
                #[inline(always)]
                || dots::add(narrow, &chunks, sums, stages),
            )?;
        }
        if streams::suits::<T, S>(&rest) {
            simd.vectorize(
                #[inline(always)]
                || streams::add(simd, &rest, sums, stages),
            )
        } else {
            simd.vectorize(
                #[inline(always)]
                || outer::add(simd, &rest, sums, stages),
            )
        }
    }
}
