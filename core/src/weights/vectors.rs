//! The vectors of a chunk, from a byte for each code and back, as [`Field::place`] has them.

use bytemuck::cast;
use wide::{u8x16, u64x2};

use crate::internal::packing::{CHUNK, Field, Packing, VECTOR_BYTES};

pub type Vector = [u8; VECTOR_BYTES as usize];
pub type Codes = [u8; CHUNK as usize];

/// A vector for each line of a chunk whose codes have `BITS`.
#[inline(always)]
pub fn pack<const BITS: usize>(codes: &Codes, lines: &mut [Vector; BITS]) {
    if BITS == 8 {
        for (line, &codes) in lines.iter_mut().zip(codes.as_chunks::<16>().0) {
            let [first, second]: [u64; 2] = cast(codes);
            *line = cast(u8x16::unpack_low(cast([first, 0]), cast([second, 0])));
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

/// A line of a field of `WIDTH` bits, 2 or 4, from a byte for each field of each 8 k.
#[inline(always)]
pub fn line_of_eights<const WIDTH: usize>(eight: impl Fn(usize) -> u64) -> Vector {
    let mut halves = [0_u64; 2];
    for (half, bytes) in halves.iter_mut().enumerate() {
        for place in (0..8 / WIDTH).rev() {
            let [nibble, turn] = [place / (4 / WIDTH), place % (4 / WIDTH)];
            // Shifts would be regrouped into one for each eight, which then needs a load of its own.
            *bytes = bytes.rotate_left(WIDTH as u32) + eight(4 * turn + 2 * half + nibble);
        }
    }
    cast(u8x16::unpack_low(cast([halves[0], 0]), cast([halves[1], 0])))
}

/// A line of a field of one bit, from a byte for each 8 k.
#[inline(always)]
pub fn line_of_bits(bytes: u8x16) -> Vector {
    let riffle = |it: u8x16| u8x16::unpack_low(it, cast([cast::<_, [u64; 2]>(it)[1], 0]));
    let (bytes, mut halves): (u64x2, _) = (cast(riffle(riffle(bytes))), [0_u16; 8]);
    for (bit, half) in (0_u32..).zip(&mut halves) {
        *half = cast::<_, u8x16>(bytes << (7 - bit)).to_bitmask() as u16;
    }
    cast(halves)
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

/// The codes of a chunk.
pub fn codes_of(packing: &Packing, lines: &[Vector]) -> Codes {
    let mut codes = [0; CHUNK as usize];
    (0..).zip(lines).for_each(|(line, vector)| unpack(packing, line, vector, &mut codes));
    codes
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
