//! Vectors of floats from elements of any type. Every conversion here is exact.

use anygemm_core::internal::packing::VECTOR_WORDS;
use anygemm_core::internal::types::Minifloat;
use fearless_simd::SimdFloatElement;
use fearless_simd::prelude::*;

use super::MOST_LANES;
#[cfg(target_arch = "x86_64")]
use super::x86;
use crate::DType;

/// The lines that [`Float::load_lines`] reads at once.
pub const LINES: usize = 4;
pub type Lines<'a> = [&'a [u8]; LINES];

/// Those of a line of packed weights.
pub const WORDS: usize = VECTOR_WORDS as usize;

pub type Vector<T, S> = <T as SimdFloatElement>::Native<S>;

/// A type of sums.
pub trait Float: SimdFloatElement + bytemuck::Pod {
    fn from_f64(value: f64) -> Self;

    /// Whether [`load_lines`](Self::load_lines) takes this type.
    fn loads(dtype: DType) -> bool;

    /// The vector at `index` in each line. The lines share one match on the type.
    fn load_lines<S: Simd>(
        simd: S,
        dtype: DType,
        lines: Lines<'_>,
        index: usize,
    ) -> [Vector<Self, S>; LINES];
}

/// What `$load` makes of the `$bytes` of each line, where a vector has `$size` of them.
macro_rules! each_line {
    ($lines:ident[$index:ident], $bytes:ident: $size:expr => $load:expr) => {{
        let range = $index * $size..($index + 1) * $size;
        let [first, second, third, fourth] = $lines;
        let [first, second, third, fourth] =
            [&first[range.clone()], &second[range.clone()], &third[range.clone()], &fourth[range]];
        [
            {
                let $bytes = first;
                $load
            },
            {
                let $bytes = second;
                $load
            },
            {
                let $bytes = third;
                $load
            },
            {
                let $bytes = fourth;
                $load
            },
        ]
    }};
}

impl Float for f32 {
    #[inline]
    fn from_f64(value: f64) -> Self {
        value as f32
    }

    fn loads(dtype: DType) -> bool {
        use DType::*;
        matches!(dtype, F32 | F16 | Bf16 | Fp8 | Bf8 | I8)
    }

    #[cfg_attr(optimized, inline(always))]
    fn load_lines<S: Simd>(
        simd: S,
        dtype: DType,
        lines: Lines<'_>,
        index: usize,
    ) -> [S::f32s; LINES] {
        let lanes = S::f32s::LEN;
        if dtype == DType::F32 {
            return each_line!(lines[index], it: 4 * lanes => load(simd, it).bitcast());
        }
        if dtype == DType::F16 {
            return each_line!(lines[index], it: 2 * lanes => load_f16(simd, it));
        }
        if dtype == DType::Bf16 {
            return each_line!(lines[index], it: 2 * lanes => widen::<S>(DType::Bf16, load_u16(simd, it)));
        }
        let words = each_line!(lines[index], it: lanes => load_u8(simd, it));
        let mut floats = [S::f32s::splat(simd, 0.0); LINES];
        match dtype {
            DType::Fp8 => {
                unroll!(at < LINES => floats[at] = widen::<S>(DType::Fp8, words[at]); 0 1 2 3)
            }
            DType::Bf8 => {
                unroll!(at < LINES => floats[at] = widen::<S>(DType::Bf8, words[at]); 0 1 2 3)
            }
            _ => unroll!(at < LINES => floats[at] = widen::<S>(DType::I8, words[at]); 0 1 2 3),
        }
        floats
    }
}

impl Float for f64 {
    #[inline]
    fn from_f64(value: f64) -> Self {
        value
    }

    fn loads(dtype: DType) -> bool {
        dtype == DType::F64
    }

    #[cfg_attr(optimized, inline(always))]
    fn load_lines<S: Simd>(simd: S, _: DType, lines: Lines<'_>, index: usize) -> [S::f64s; LINES] {
        each_line!(lines[index], it: S::u8s::LEN => load(simd, it).bitcast())
    }
}

#[cfg_attr(optimized, inline(always))]
fn load<S: Simd>(simd: S, bytes: &[u8]) -> S::u8s {
    S::u8s::from_slice(simd, &bytes[..S::u8s::LEN])
}

/// Gives each lane the four words at `pitch` times its number. Those past the end of the bytes are zero.
#[cfg_attr(optimized, inline(always))]
pub fn load_words<S: Simd>(simd: S, bytes: &[u8], pitch: usize) -> [S::u32s; 4] {
    let padded;
    let (bytes, pitch) = if bytes.len() >= (S::u32s::LEN - 1) * pitch + 16 {
        (bytes, pitch)
    } else {
        padded = pad(bytes, pitch);
        (padded.as_flattened(), 16)
    };
    #[cfg(target_arch = "x86_64")]
    if let Some(words) = x86::load_words(simd, bytes, pitch) {
        return words;
    }
    let (mut vectors, each) = ([S::u8s::splat(simd, 0); 4], S::u8s::LEN / 16);
    unroll!(lane < S::u32s::LEN => {
        vectors[lane / each].as_mut_slice()[lane % each * 16..][..16].copy_from_slice(&bytes[lane * pitch..][..16]);
    });
    let left = vectors[0].bitcast::<S::u32s>().deinterleave(vectors[1].bitcast::<S::u32s>());
    let right = vectors[2].bitcast::<S::u32s>().deinterleave(vectors[3].bitcast::<S::u32s>());
    let (even, odd) = (left.0.deinterleave(right.0), left.1.deinterleave(right.1));
    [even.0, odd.0, even.1, odd.1]
}

#[cold]
fn pad(bytes: &[u8], pitch: usize) -> [[u8; 16]; MOST_LANES] {
    use std::array::from_fn;
    from_fn(|lane| from_fn(|at| bytes.get(lane * pitch + at).copied().unwrap_or(0)))
}

/// A vector that starts with `count` bytes, and is otherwise zero.
#[cfg_attr(optimized, inline(always))]
fn load_start<S: Simd>(simd: S, bytes: &[u8], count: usize) -> S::u8s {
    let mut vector = S::u8s::splat(simd, 0);
    vector.as_mut_slice()[..count].copy_from_slice(&bytes[..count]);
    vector
}

#[cfg_attr(optimized, inline(always))]
pub fn load_u16<S: Simd>(simd: S, bytes: &[u8]) -> S::u32s {
    load_start(simd, bytes, 2 * S::u32s::LEN).bitcast::<S::u16s>().widen().0
}

#[cfg_attr(optimized, inline(always))]
fn load_u8<S: Simd>(simd: S, bytes: &[u8]) -> S::u32s {
    load_start(simd, bytes, S::u32s::LEN).widen().0.widen().0
}

#[cfg_attr(optimized, inline(always))]
fn load_f16<S: Simd>(simd: S, bytes: &[u8]) -> S::f32s {
    #[cfg(target_arch = "x86_64")]
    if let Some(floats) = x86::load_f16(simd, bytes) {
        return floats;
    }
    widen::<S>(DType::F16, load_u16(simd, bytes))
}

/// The value of the element in the low bits of each word.
#[cfg_attr(optimized, inline(always))]
pub fn widen<S: Simd>(dtype: DType, words: S::u32s) -> S::f32s {
    #[cfg(target_arch = "x86_64")]
    if dtype == DType::F16 {
        let halves: S::u16s = words.bitcast();
        let bytes: S::u8s = halves.unzip_low(halves).bitcast();
        if let Some(floats) = x86::load_f16(words.token(), bytes.as_slice()) {
            return floats;
        }
    }
    match dtype {
        DType::F16 => widen_minifloat::<S>(Minifloat::F16, words),
        DType::Fp8 => widen_minifloat::<S>(Minifloat::FP8, words),
        DType::Bf8 => widen_minifloat::<S>(Minifloat::BF8, words),
        DType::Bf16 => (words << 16).bitcast(),
        DType::I8 => ((words << 24).cast_signed() >> 24).to_float(),
        _ => words.bitcast(),
    }
}

/// It computes with no subnormal f32, which would cost some CPUs a hundred cycles.
#[cfg_attr(optimized, inline(always))]
fn widen_minifloat<S: Simd>(format: Minifloat, words: S::u32s) -> S::f32s {
    const MANTISSA_BITS: u32 = f32::MANTISSA_DIGITS - 1;
    const BIAS: u32 = f32::MAX_EXP as u32 - 1;
    let (code, rebias) = ((words & format.nan()).cast_signed(), BIAS - format.bias());
    let normal =
        (code << (MANTISSA_BITS - format.mantissa_bits)) + (rebias << MANTISSA_BITS) as i32;
    let spacing = f32::from_bits((rebias + 1 - format.mantissa_bits) << MANTISSA_BITS);
    let subnormal: S::i32s = (code.to_float::<S::f32s>() * spacing).bitcast();
    let finite = code.simd_lt(1 << format.mantissa_bits).select(subnormal, normal);
    let not_finite = normal | f32::INFINITY.to_bits() as i32;
    let magnitude = code.simd_gt(format.largest as i32).select(not_finite, finite);
    let sign = (words & format.sign_bit()) << format.sign_bit().leading_zeros();
    (magnitude.cast_unsigned() | sign).bitcast()
}

/// The entry of `table` that each code names.
#[cfg_attr(optimized, inline(always))]
pub fn look_up<S: Simd>(simd: S, table: &[f32; MOST_LANES], codes: S::u32s) -> S::f32s {
    #[cfg(target_arch = "x86_64")]
    if let Some(values) = x86::look_up(simd, table, codes) {
        return values;
    }
    S::f32s::from_fn(simd, |lane| table[codes[lane] as usize % MOST_LANES])
}

/// Asks for some bytes to be brought into the cache, where stable Rust has a way to.
#[cfg_attr(optimized, inline(always))]
pub fn prefetch(bytes: &[u8]) {
    const CACHE_LINE: usize = 64;
    for _at in (0..bytes.len().div_ceil(CACHE_LINE)).map(|it| it * CACHE_LINE) {
        #[cfg(target_arch = "x86_64")]
        x86::prefetch(&bytes[_at]);
    }
}
