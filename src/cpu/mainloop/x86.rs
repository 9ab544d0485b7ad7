//! Faster spellings of [`vectors`](super::vectors), for x86-64. Those that need AVX2 give `None` without it.

use std::arch::x86_64::*;

use fearless_simd::prelude::*;
use fearless_simd::{Level, f32x8, f32x16, kernel, u8x16, u8x32, u32x8, u32x16};

#[cfg_attr(optimized, inline(always))]
pub fn load_f16<S: Simd>(simd: S, bytes: &[u8]) -> Option<S::f32s> {
    kernel!(
        #[inline(always)]
        fn eight(avx2: Avx2, bytes: &[u8]) -> f32x8<fearless_simd::Avx2> {
            _mm256_cvtph_ps(u8x16::from_slice(avx2, bytes).into()).simd_into(avx2)
        }
    );
    kernel!(
        #[inline(always)]
        fn sixteen(avx512: Avx512, bytes: &[u8]) -> f32x16<fearless_simd::Avx512> {
            _mm512_cvtph_ps(u8x32::from_slice(avx512, bytes).into()).simd_into(avx512)
        }
    );
    match simd.level() {
        Level::Avx2(it) => Some(S::f32s::from_slice(simd, eight(it, &bytes[..16]).as_slice())),
        Level::Avx512(it) => Some(S::f32s::from_slice(simd, sixteen(it, &bytes[..32]).as_slice())),
        _ => None,
    }
}

#[cfg_attr(optimized, inline(always))]
pub fn look_up<S: Simd>(simd: S, table: &[f32; 16], codes: S::u32s) -> Option<S::f32s> {
    kernel!(
        #[inline(always)]
        fn eight(avx2: Avx2, table: &[f32; 16], codes: &[u32]) -> f32x8<fearless_simd::Avx2> {
            let codes = u32x8::from_slice(avx2, codes).into();
            let (low, high) = f32x16::from_slice(avx2, table).split();
            let low = _mm256_permutevar8x32_ps(low.into(), codes);
            let high = _mm256_permutevar8x32_ps(high.into(), codes);
            // A blend follows the sign, to which a code's fourth bit moves.
            let is_high = _mm256_castsi256_ps(_mm256_slli_epi32::<28>(codes));
            _mm256_blendv_ps(low, high, is_high).simd_into(avx2)
        }
    );
    kernel!(
        #[inline(always)]
        fn sixteen(
            avx512: Avx512,
            table: &[f32; 16],
            codes: &[u32],
        ) -> f32x16<fearless_simd::Avx512> {
            let codes = u32x16::from_slice(avx512, codes).into();
            _mm512_permutexvar_ps(codes, f32x16::from_slice(avx512, table).into()).simd_into(avx512)
        }
    );
    let codes = codes.as_slice();
    match simd.level() {
        Level::Avx2(it) => Some(S::f32s::from_slice(simd, eight(it, table, codes).as_slice())),
        Level::Avx512(it) => Some(S::f32s::from_slice(simd, sixteen(it, table, codes).as_slice())),
        _ => None,
    }
}

/// AVX2 needs a second shuffle to move a word to a vector's other half, so the loads do that.
#[cfg_attr(optimized, inline(always))]
pub fn load_words<S: Simd>(simd: S, bytes: &[u8], pitch: usize) -> Option<[S::u32s; 4]> {
    type Words = u32x8<fearless_simd::Avx2>;
    kernel!(
        #[inline(always)]
        fn riffle(avx2: Avx2, left: Words, right: Words) -> [Words; 2] {
            let (left, right) = (left.into(), right.into());
            [
                _mm256_unpacklo_epi32(left, right).simd_into(avx2),
                _mm256_unpackhi_epi32(left, right).simd_into(avx2),
            ]
        }
    );
    let Level::Avx2(avx2) = simd.level() else { return None };
    let (mut pairs, mut words) = ([Words::splat(avx2, 0); 4], [S::u32s::splat(simd, 0); 4]);
    unroll!(lane < 4 => {
        let low = u8x16::from_slice(avx2, &bytes[lane * pitch..][..16]);
        pairs[lane] = low.combine(u8x16::from_slice(avx2, &bytes[(lane + 4) * pitch..][..16])).bitcast();
    }; 0 1 2 3);
    let (even, odd) = (riffle(avx2, pairs[0], pairs[2]), riffle(avx2, pairs[1], pairs[3]));
    let riffled = [riffle(avx2, even[0], odd[0]), riffle(avx2, even[1], odd[1])];
    unroll!(at < 4 => words[at] = S::u32s::from_slice(simd, riffled[at / 2][at % 2].as_slice()); 0 1 2 3);
    Some(words)
}

/// Asks for a byte's line of the cache to be brought to L2.
#[inline(always)]
#[allow(unused_unsafe, reason = "the intrinsic is safe only in later releases of Rust")]
pub fn prefetch(byte: &u8) {
    // SAFETY: every x86-64 CPU has SSE, and a prefetch is only a hint.
    unsafe { _mm_prefetch::<_MM_HINT_T1>(std::ptr::from_ref(byte).cast()) }
}
