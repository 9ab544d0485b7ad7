//! The vectors of a chunk, from a byte for each code and back, as [`Field::place`] has them.

use std::hint::black_box;

use bytemuck::cast;
use wide::{u8x16, u64x2};

use crate::internal::packing::{CHUNK, Field, Packing, VECTOR_BYTES};

pub type Vector = [u8; VECTOR_BYTES as usize];
pub type Codes = [u8; CHUNK as usize];

/// A vector for each line of a chunk whose codes have `BITS`. The npm package has one copy of it, to stay small.
#[cfg_attr(target_family = "wasm", inline(never))]
#[cfg_attr(not(target_family = "wasm"), inline(always))]
pub fn pack<const BITS: usize>(codes: &Codes, lines: &mut [Vector; BITS]) {
    if BITS == 8 {
        for (line, &codes) in lines.iter_mut().zip(codes.as_chunks::<16>().0) {
            *line = line_of_halves(cast(codes));
        }
    }
    pack_field::<BITS, 4>(codes, lines);
    pack_field::<BITS, 2>(codes, lines);
    pack_field::<BITS, 1>(codes, lines);
}

/// The lines of the field that is `WIDTH` bits wide, if there is one.
#[inline(always)]
fn pack_field<const BITS: usize, const WIDTH: usize>(codes: &Codes, lines: &mut [Vector; BITS]) {
    if BITS & WIDTH == 0 {
        return;
    }
    let (lowest, turns) = (BITS - BITS % (2 * WIDTH), 4 / WIDTH);
    let (sixteens, mask) =
        (codes.as_chunks::<16>().0, u64x2::splat(u64::MAX / 255 * ((1 << WIDTH) - 1)));
    for line in 0..WIDTH {
        // Each byte gathers a nibble, for the first 16 of every 32 k and for the second.
        let mut nibbles = [u64x2::ZERO; 2];
        for nth in 0..2 * turns {
            let codes: u64x2 = cast(sixteens[2 * turns * line + nth]);
            let field = if BITS == WIDTH { codes } else { (codes >> lowest as u32) & mask };
            nibbles[nth % 2] |= field << (nth / 2 * WIDTH) as u32;
        }
        let [first, second] = [cast(nibbles[0]), cast(nibbles[1])];
        let (low, high): (u64x2, u64x2) =
            (cast(u8x16::unpack_low(first, second)), cast(u8x16::unpack_high(first, second)));
        lines[lowest + line] = cast(low | high << 4_u32);
    }
}

/// A chunk's lines of a field of two bits, from a byte for each field of each 8 k.
#[inline(always)]
pub fn lines_of_eights(eight: impl Fn(usize) -> u64) -> [Vector; 2] {
    let mut halves = [u64x2::ZERO; 2];
    for (half, bytes) in halves.iter_mut().enumerate() {
        for place in 0..4 {
            let [nibble, turn] = [place / 2, place % 2];
            let nth = 4 * turn + 2 * half + nibble;
            *bytes |= u64x2::new([eight(nth), eight(8 + nth)]) << (2 * place) as u32;
        }
    }
    let [even, odd] = cast(halves);
    cast([u8x16::unpack_low(even, odd), u8x16::unpack_high(even, odd)])
}

/// A line, from its even and its odd bytes.
#[inline(always)]
pub fn line_of_halves([even, odd]: [u64; 2]) -> Vector {
    cast(u8x16::unpack_low(cast([even, 0]), cast([odd, 0])))
}

/// The lines of a field of one bit in two chunks, from a byte for each 8 k.
///
/// This is a transposition. A bit's address is its vector, four bits of its byte and three of its place in
/// that. A riffle rotates the first five, and an exchange swaps the first with one of the last three.
#[inline(always)]
pub fn lines_of_bits(bytes: [u8x16; 2]) -> [u64x2; 2] {
    let riffle = |[first, second]: [u64x2; 2]| -> [u64x2; 2] {
        let (first, second) = (cast(first), cast(second));
        cast([u8x16::unpack_low(first, second), u8x16::unpack_high(first, second)])
    };
    let exchange = |[first, second]: [u64x2; 2], apart: u32| {
        let differing = (first >> apart ^ second) & u64x2::splat(u64::MAX / ((1 << apart) + 1));
        [first ^ differing << apart, second ^ differing]
    };
    let pair = exchange(riffle(exchange(riffle(cast(bytes)), 2)), 1);
    // The compiler would merge two riffles into a shuffle that SSE2 lacks.
    let [a, b, c, d]: [u64; 4] = cast(exchange(riffle(black_box(riffle(pair))), 4));
    cast([a, c, b, d])
}

/// [`pack`] for whole chunks of any codes.
pub fn pack_all(bits: u32, codes: &[u8], lines: &mut [Vector]) {
    fn each<const BITS: usize>(codes: &[u8], lines: &mut [Vector]) {
        let chunks = codes.as_chunks().0.iter().zip(lines.as_chunks_mut().0);
        chunks.for_each(|(codes, lines)| pack::<BITS>(codes, lines));
    }
    [each::<1>, each::<2>, each::<3>, each::<4>, each::<5>, each::<6>, each::<7>, each::<8>]
        [bits as usize - 1](codes, lines);
}

/// Adds what one line of a chunk has of its codes.
#[inline]
pub fn unpack(packing: &Packing, line: u32, vector: &Vector, codes: &mut Codes) {
    let (field @ Field { bits, lowest }, first) = (packing.field_of(line), packing.first_k(line));
    let halves: Vector = std::array::from_fn(|at| vector[at % 8 * 2 + at / 8]);
    let (halves, mask) = (halves.as_chunks().0, u64::MAX / 255 * ((1 << bits) - 1));
    let eights = codes[first as usize..][..field.depth() as usize].as_chunks_mut().0;
    for (k, codes) in (0..).step_by(8).zip(eights) {
        let [.., bit] = field.place::<u32>(k);
        let part = (u64::from_le_bytes(halves[bit as usize / 8]) >> (bit % 8) & mask) << lowest;
        *codes = (u64::from_le_bytes(*codes) | part).to_le_bytes();
    }
}
