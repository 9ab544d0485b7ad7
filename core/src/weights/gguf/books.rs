//! The readers of the types whose indices name several weights in a codebook.
//!
//! A codebook's entries have few distinct sizes. So each weight becomes a code of its own: which size
//! it has, and above that its sign. These types have the fewest bytes for each weight, so their readers
//! work out all of a block's indices at once, and the entries that those name go straight into lines.

use bytemuck::cast;
use wide::{i16x8, u8x16, u16x8, u32x4, u64x2};

use super::blocks::{Lines, Scaling};
use super::{take, upper};
use crate::weights::codebook::Book;
use crate::weights::vectors::{line_of_halves, lines_of_bits, lines_of_eights};

/// A byte for each 8 weights of a block.
type Eights = [u8x16; 2];

/// A block's indices, in the order of k, and the signs of its weights if its codebook lacks them.
type Indexed<const COUNT: usize> = ([u16; COUNT], Eights);

/// An f16, and for each 32 weights four indices and a word of signs and a scale.
#[inline(always)]
pub fn iq2_xxs(block: &[u8; 66]) -> (Indexed<32>, Scaling<8>) {
    let both: [[u32x4; 2]; 2] = cast(take::<64>(block, 2));
    let riffle = |[first, second]: [u32x4; 2]| [first.unpack_lo(second), first.unpack_hi(second)];
    let [[front, first], [back, second]] = pair(|half| riffle(riffle(both[half])));
    let (lows, words) = (cast::<_, [u8; 32]>([front, back]), [first, second]);
    let indexed = (join(&lows, Eights::default()), even_signs(sevens(words)));
    (indexed, Scaling(upper(block, 0, 0.125), odd_tops(words), []))
}

/// An f16, 16 bits of an index and signs for each 8 weights, and 16 scales.
#[inline(always)]
pub fn iq2_xs(block: &[u8; 74]) -> (Indexed<32>, Scaling<16>) {
    let both: [[u16x8; 2]; 2] = cast(take::<64>(block, 2));
    let indices = cast(pair(|half| pair(|nth| both[half][nth] & u16x8::splat(511))));
    let signs = pair(|half| {
        let [first, second] = pair(|nth| cast(both[half][nth] >> 9_u32));
        u8x16::narrow_i16x8(first, second)
    });
    ((indices, even_signs(signs)), Scaling(upper(block, 0, 0.125), odd_nibbles(&block[66..]), []))
}

/// An f16, the low bytes of 32 indices, their signs, their high bits, and 16 scales.
#[inline(always)]
pub fn iq2_s(block: &[u8; 82]) -> (Indexed<32>, Scaling<16>) {
    let highs = halve::<2>(halve::<4>(vector(&block[66..74]))[0]);
    let scaling = Scaling(upper(block, 0, 0.125), odd_nibbles(&block[74..]), []);
    ((join(&block[2..], highs), cast(take::<32>(block, 34))), scaling)
}

/// An f16, an index for each 4 weights, and for each 32 a word of signs and a scale.
#[inline(always)]
pub fn iq3_xxs(block: &[u8; 98]) -> (Indexed<64>, Scaling<8>) {
    let words = cast(take::<32>(block, 66));
    let indices = cast(pair(|half| join(&block[2 + 32 * half..], [copies(1); 2])));
    ((indices, even_signs(sevens(words))), Scaling(upper(block, 0, 0.25), odd_tops(words), []))
}

/// An f16, the low bytes of 64 indices, their high bits, the signs, and 8 scales.
#[inline(always)]
pub fn iq3_s(block: &[u8; 110]) -> (Indexed<64>, Scaling<8>) {
    let pairs = halve::<2>(halve::<4>(vector(&block[66..74]))[0]);
    let indices = cast(pair(|half| {
        let highs = halve::<1>(pairs[half]);
        join(&block[2 + 32 * half..], pair(|nth| highs[nth] | copies(2)))
    }));
    let scaling = Scaling(upper(block, 0, 1.0), odd_nibbles(&block[106..]), []);
    ((indices, cast(take::<32>(block, 74))), scaling)
}

/// An f16, the low bytes of 32 indices, and for each 32 weights 16 bits: four times the high bits of an
/// index, a scale, and whether the weights lie an eighth below the entries, and not above.
#[inline(always)]
pub fn iq1_s(block: &[u8; 50]) -> ([u16; 32], Scaling<8>) {
    let rests: u16x8 = cast(take::<16>(block, 34));
    let below: u16x8 = cast(cast::<_, i16x8>(rests) >> 15_u32);
    let nibbles = threes(rests) | below & u16x8::splat(0x8888);
    let sizes = rests >> 11_u32 & u16x8::splat(14) | u16x8::splat(1);
    let scales: i16x8 = cast(((sizes ^ below) - below) & u16x8::splat(255));
    let scales = take(u8x16::narrow_i16x8(scales, scales).as_array(), 0);
    (join(&block[2..], halve::<4>(cast(nibbles))), Scaling(upper(block, 0, 0.125), scales, []))
}

/// The low bytes of 32 indices, a nibble for each with its high bits and the side of its eighth, and four
/// times 16 bits: four scales, and a nibble of the f16.
#[inline(always)]
pub fn iq1_m(block: &[u8; 56]) -> ([u16; 32], Scaling<32>) {
    let highs = halve::<4>(vector(&block[32..48]));
    let sizes: u8x16 =
        cast(odd_nibbles::<16>(&cast::<_, [u8; 16]>(threes(cast(vector(&block[48..]))))));
    let sizes = [u8x16::unpack_low(sizes, sizes), u8x16::unpack_high(sizes, sizes)];
    let scales = pair(|half| {
        let below = (highs[half] & u8x16::splat(8)).simd_eq(u8x16::splat(8));
        (sizes[half] ^ below) - below
    });
    let half = (0..4).map(|nth| u16::from(block[49 + 2 * nth] >> 4) << (4 * nth)).sum::<u16>();
    (join(block, highs), Scaling(upper(&half.to_le_bytes(), 0, 0.125), cast(scales), []))
}

/// The lines of IQ1, and of the sizes of IQ2, from the index of each 8 weights.
#[inline(always)]
pub fn eights(indices: &[u16; 32], book: &Book) -> Lines<2> {
    let entry = |eight: usize| book[usize::from(indices[eight])];
    [lines_of_eights(entry), lines_of_eights(|eight| entry(16 + eight))]
}

/// The lines of IQ2, whose signs are above its sizes.
#[inline(always)]
pub fn signed_eights((indices, signs): &Indexed<32>, book: &Book) -> Lines<3> {
    let (sizes, signs) = (eights(indices, book), lines_of_bits(*signs));
    pair(|chunk| [sizes[chunk][0], sizes[chunk][1], cast(signs[chunk])])
}

/// The lines of IQ3, from the index of each 4 weights.
#[inline(always)]
pub fn fours((indices, signs): &Indexed<64>, book: &Book) -> Lines<4> {
    let sixteen = |nth: usize| {
        (0..4).fold(0, |bytes, place| bytes | book[usize::from(indices[4 * nth + place])])
    };
    let mut lines = Lines::<4>::default();
    for (chunk, (lines, signs)) in lines.iter_mut().zip(lines_of_bits(*signs)).enumerate() {
        for (nth, line) in lines.iter_mut().enumerate() {
            let sizes = line_of_halves(pair(|half| sixteen(8 * chunk + 2 * nth + half)));
            // Bit `nth` of each nibble of the signs belongs to this line.
            let signs = signs << (3 - nth as u32) & u64x2::splat(0x8888_8888_8888_8888);
            *line = cast(cast::<_, u64x2>(sizes) | signs);
        }
    }
    lines
}

/// The high bytes that send four indices in a row to the four copies of IQ3's entries, which are `apart` times 256.
#[inline(always)]
fn copies(apart: u32) -> u8x16 {
    cast(u32x4::splat(0x0302_0100 * apart))
}

/// Indices of 16 bits, from their low and their high bytes.
#[inline(always)]
fn join(lows: &[u8], highs: Eights) -> [u16; 32] {
    cast(pair(|half| {
        let lows = vector(&lows[16 * half..][..16]);
        [u8x16::unpack_low(lows, highs[half]), u8x16::unpack_high(lows, highs[half])]
    }))
}

/// Two bytes for each, which have its lowest `BITS` and the next.
#[inline(always)]
fn halve<const BITS: u32>(bytes: u8x16) -> [u8x16; 2] {
    let [low, high] = pair(|nth| {
        cast::<_, u8x16>(cast::<_, u64x2>(bytes) >> (nth as u32 * BITS))
            & u8x16::splat((1 << BITS) - 1)
    });
    [u8x16::unpack_low(low, high), u8x16::unpack_high(low, high)]
}

/// A nibble for each of the lowest four fields of three bits.
#[inline(always)]
fn threes(fields: u16x8) -> u16x8 {
    let sixes = fields & u16x8::splat(0x003f) | fields << 2_u32 & u16x8::splat(0x3f00);
    sixes & u16x8::splat(0x0707) | sixes << 1_u32 & u16x8::splat(0x7070)
}

/// A byte for each of the lowest four fields of seven bits.
#[inline(always)]
fn sevens(words: [u32x4; 2]) -> Eights {
    pair(|half| {
        let pairs =
            words[half] & u32x4::splat(0x3fff) | words[half] << 2_u32 & u32x4::splat(0x3fff_0000);
        cast(pairs & u32x4::splat(0x007f_007f) | pairs << 1_u32 & u32x4::splat(0x7f00_7f00))
    })
}

/// Gives seven signs an eighth that makes the count of ones even.
#[inline(always)]
fn even_signs(sevens: Eights) -> Eights {
    pair(|half| {
        let sum = [4_u32, 2, 1].iter().fold(cast(sevens[half]), |sum: u64x2, &by| sum ^ sum << by);
        sevens[half] | cast::<_, u8x16>(sum) & u8x16::splat(0x80)
    })
}

/// The scales of codebooks count odd numbers. These are the top nibbles of the words.
#[inline(always)]
fn odd_tops(words: [u32x4; 2]) -> [u8; 8] {
    let [low, high] = pair(|half| cast(words[half] >> 27_u32 | u32x4::splat(1)));
    let odd = cast(u8x16::narrow_i16x8(low, high));
    take(u8x16::narrow_i16x8(odd, odd).as_array(), 0)
}

#[inline(always)]
fn odd_nibbles<const COUNT: usize>(bytes: &[u8]) -> [u8; COUNT] {
    let [nth, _] = halve::<4>(vector(&bytes[..COUNT / 2]));
    take((nth + nth + u8x16::splat(1)).as_array(), 0)
}

/// Up to 16 bytes, and then zeros.
#[inline(always)]
fn vector(bytes: &[u8]) -> u8x16 {
    let mut all = [0; 16];
    all[..bytes.len()].copy_from_slice(bytes);
    cast(all)
}

/// Unlike `array::map`, it is always inlined.
#[inline(always)]
fn pair<T>(nth: impl Fn(usize) -> T) -> [T; 2] {
    [nth(0), nth(1)]
}
