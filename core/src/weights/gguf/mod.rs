//! GGUF's quantised types. Each is a format, a row of [`GGUF`], and a reader of one block.

mod blocks;
mod books;
mod indexed;
mod linear;

use bytemuck::cast;
use wide::u64x2;

use self::blocks::{write_codes, write_lines};
use self::books::*;
use self::indexed::*;
use self::linear::*;
use super::Codebook;
use super::strip::Strip;
use crate::internal::packing::{SUPER_GROUP, Scales, Shift};
use crate::internal::table::Table;
use crate::{DType, WeightFormat};

/// GGUF's types. Those that end in K, and those that begin with IQ but `IQ4_NL`, need a k that is a
/// multiple of 256.
impl WeightFormat {
    /// 4-bit codes in groups of 32, with f16 scales.
    pub const Q4_0: Self = Self::plain(4, 32);
    /// 4-bit codes in groups of 32, with f16 scales and mins.
    pub const Q4_1: Self = Self { shift: Shift::Min, ..Self::Q4_0 };
    /// 5-bit codes in groups of 32, with f16 scales.
    pub const Q5_0: Self = Self::plain(5, 32);
    /// 5-bit codes in groups of 32, with f16 scales and mins.
    pub const Q5_1: Self = Self { shift: Shift::Min, ..Self::Q5_0 };
    /// 8-bit codes in groups of 32, with f16 scales.
    pub const Q8_0: Self = Self::plain(8, 32);
    /// 2-bit codes in groups of 16, with scales and mins of two levels.
    pub const Q2_K: Self =
        Self { scales: Scales::Nibbles, shift: Shift::Min, ..Self::plain(2, 16) };
    /// 3-bit codes in groups of 16, with scales of two levels.
    pub const Q3_K: Self = Self::plain(3, 16).in_two_levels();
    /// 4-bit codes in groups of 32, with scales and mins of two levels.
    pub const Q4_K: Self = Self::Q4_1.in_two_levels();
    /// 5-bit codes in groups of 32, with scales and mins of two levels.
    pub const Q5_K: Self = Self::Q5_1.in_two_levels();
    /// 6-bit codes in groups of 16, with scales of two levels.
    pub const Q6_K: Self = Self::plain(6, 16).in_two_levels();
    /// Ternary weights, five to a byte, with an f16 scale for each 256.
    pub const TQ1_0: Self = Self { twin: 1, ..Self::plain(2, 256) };
    /// Ternary weights, four to a byte, with an f16 scale for each 256.
    pub const TQ2_0: Self = Self { twin: 2, ..Self::TQ1_0 };
    /// E2M1 floats in groups of 32, whose scales are powers of two.
    pub const MXFP4: Self =
        Self { scales: Scales::Plain(DType::Bf16), ..Self::table(Table::Fp4, 32) };
    /// E2M1 floats in groups of 16, with E4M3 scales, and an [outer scale](crate::Import::with_outer_scales).
    pub const NVFP4: Self = Self { outer: true, ..Self::table(Table::Fp4, 16) };
    /// A codebook, at 1.56 bits a weight.
    pub const IQ1_S: Self = Self::table(Table::Iq1, 32).in_two_levels();
    /// A codebook, at 1.75 bits a weight.
    pub const IQ1_M: Self = Self::table(Table::Iq1, 8).in_two_levels();
    /// A codebook, at 2.06 bits a weight.
    pub const IQ2_XXS: Self = Self::table(Table::Iq2, 32).in_two_levels();
    /// A codebook, at 2.31 bits a weight.
    pub const IQ2_XS: Self = Self::table(Table::Iq2, 16).in_two_levels();
    /// A codebook, at 2.56 bits a weight.
    pub const IQ2_S: Self = Self { twin: 1, ..Self::IQ2_XS };
    /// A codebook, at 3.06 bits a weight.
    pub const IQ3_XXS: Self = Self::table(Table::Iq3Xxs, 32).in_two_levels();
    /// A codebook, at 3.44 bits a weight.
    pub const IQ3_S: Self = Self::table(Table::Iq3S, 32).in_two_levels();
    /// A table of 16 values, in groups of 32 with f16 scales.
    pub const IQ4_NL: Self = Self::table(Table::Iq4, 32);
    /// A table of 16 values, in groups of 32 with scales of two levels.
    pub const IQ4_XS: Self = Self::IQ4_NL.in_two_levels();

    const fn in_two_levels(self) -> Self {
        Self { scales: Scales::TwoLevel, ..self }
    }

    /// Its row, if this is one of GGUF's types.
    #[doc(hidden)]
    pub fn gguf(self) -> Option<&'static Gguf> {
        GGUF.iter().find(|it| it.format == self)
    }
}

/// One of GGUF's quantised types.
pub struct Gguf {
    /// As ggml has it, in lower case.
    pub name: &'static str,
    /// What its blocks become.
    pub format: WeightFormat,
    /// The weights and the bytes of a block.
    pub block: (usize, usize),
    /// Writes a strip, given the blocks from its first column's on and how many each column has.
    write: fn(&[u8], usize, &mut Strip<'_>),
}

impl Gguf {
    /// Writes the lines and the records of a strip, from all the blocks of a tensor.
    pub(super) fn write(&self, blocks: &[u8], k: usize, strip: &mut Strip<'_>) {
        let (each, bytes) = (k / self.block.0, self.block.1);
        (self.write)(&blocks[strip.columns.start * each * bytes..], each, strip);
    }
}

/// The rows of the types whose blocks these functions read, and which have those functions' names.
macro_rules! rows {
    (codes: [$($codes:ident: $format:ident),+ $(,)?], lines: [$($lines:ident: $coded:ident in $book:ident by $look_up:ident),+ $(,)?],) => {
        &[$(Gguf {
            name: stringify!($codes),
            format: WeightFormat::$format,
            block: sizes($codes),
            write: |blocks, each, to| write_codes::<{ WeightFormat::$format.bits as usize }, _, _, _, _>($codes, WeightFormat::$format, blocks, each, to),
        },)+ $(Gguf {
            name: stringify!($lines),
            format: WeightFormat::$coded,
            block: (SUPER_GROUP as usize, bytes($lines)),
            write: |blocks, each, to| write_lines($lines, $look_up, Codebook::$book.entries(), blocks, each, to),
        }),+]
    };
}

/// Every type that can be imported, by what its reader makes.
#[rustfmt::skip]
pub const GGUF: &[Gguf] = rows! {
    codes: [
        q4_0: Q4_0, q4_1: Q4_1, q5_0: Q5_0, q5_1: Q5_1, q8_0: Q8_0,
        q2_k: Q2_K, q3_k: Q3_K, q4_k: Q4_K, q5_k: Q5_K, q6_k: Q6_K,
        tq1_0: TQ1_0, tq2_0: TQ2_0, mxfp4: MXFP4, nvfp4: NVFP4, iq4_nl: IQ4_NL, iq4_xs: IQ4_XS,
    ],
    lines: [
        iq1_s: IQ1_S in Iq1 by eights, iq1_m: IQ1_M in Iq1 by eights,
        iq2_xxs: IQ2_XXS in Iq2Xxs by signed_eights, iq2_xs: IQ2_XS in Iq2Xs by signed_eights,
        iq2_s: IQ2_S in Iq2S by signed_eights,
        iq3_xxs: IQ3_XXS in Iq3Xxs by fours, iq3_s: IQ3_S in Iq3S by fours,
    ],
};

const fn sizes<const BYTES: usize, const WEIGHTS: usize, R>(
    _: fn(&[u8; BYTES], &mut [u8; WEIGHTS]) -> R,
) -> (usize, usize) {
    (WEIGHTS, BYTES)
}

const fn bytes<const BYTES: usize, R>(_: fn(&[u8; BYTES]) -> R) -> usize {
    BYTES
}

/// The bytes of a block from `at` on.
#[inline(always)]
fn take<const COUNT: usize>(block: &[u8], at: usize) -> [u8; COUNT] {
    block[at..at + COUNT].try_into().expect("the range has that length")
}

/// An upper scale as an f32: the f16 at `at`, times a power of two.
#[inline(always)]
fn upper(block: &[u8], at: usize, power: f32) -> [u8; 4] {
    #[cold]
    fn unusual(bits: u16, power: f32) -> f32 {
        half::f16::from_bits(bits).to_f32_const() * power
    }
    let bits = u16::from_le_bytes(take(block, at));
    // The least exponent and the greatest.
    if bits.wrapping_add(0x400) & 0x7800 == 0 {
        return unusual(bits, power).to_le_bytes();
    }
    // A normal f16 moves its fields, and gains the difference of the exponents' biases.
    let fields = (i32::from(bits as i16) << 13) as u32 & 0x8fff_e000;
    (fields + (power / 32_768.0).to_bits()).to_le_bytes()
}

/// ggml's usual order: the lowest `bits` of the bytes belong to the first codes, the next to those that
/// follow, and so on. They become the bits of the codes from `lowest` up. The bytes are a multiple of 16.
#[inline(always)]
fn unfold(bytes: &[u8], bits: usize, lowest: usize, codes: &mut [u8]) {
    let mask = u64x2::splat(EACH_BYTE * ((1 << bits) - 1));
    let sixteens = bytes.as_chunks::<16>().0;
    for (nth, codes) in codes.as_chunks_mut::<16>().0.iter_mut().enumerate() {
        let (turn, bytes) =
            (nth / sixteens.len(), cast::<_, u64x2>(sixteens[nth % sixteens.len()]));
        let part = ((bytes >> (turn * bits) as u32) & mask) << lowest as u32;
        *codes = cast(if lowest == 0 { part } else { part | cast::<_, u64x2>(*codes) });
    }
}

/// A byte times this is in every byte.
const EACH_BYTE: u64 = u64::MAX / 255;

/// For each byte, its bits as eight bytes.
static BITS_AS_BYTES: [u64; 256] = {
    let (mut table, mut byte) = ([0; 256], 1);
    while byte < 256 {
        table[byte] = table[byte / 2] << 8 | byte as u64 & 1;
        byte += 1;
    }
    table
};
