//! From a tensor's blocks straight to the planes, a super group of each column of a strip at a time.

use prefetch_index::prefetch_index;

use crate::WeightFormat;
use crate::internal::packing::{SUPER_GROUP, Scales};
use crate::weights::strip::{CACHE_LINE, ReadAhead, Strip, WIDTH};
use crate::weights::vectors::{self, Vector};

/// The lines of the two chunks of a super group.
pub type Lines<const BITS: usize> = [[Vector; BITS]; 2];

/// What a reader gives beside a block's codes, as records have it: the word of any upper level, and the
/// bytes of the scales and of the mins.
pub struct Scaling<const SCALES: usize, const MINS: usize = 0>(
    pub [u8; 4],
    pub [u8; SCALES],
    pub [u8; MINS],
);

/// The bytes of the longest record, which is IQ1_M's.
const MOST_RECORD: usize = 20;

/// For a type of two levels whose reader makes the lines of a super group, with a codebook.
#[inline(always)]
pub fn write_lines<const BITS: usize, const BYTES: usize, const SCALES: usize, B>(
    read: impl Fn(&[u8; BYTES], &B, &mut Lines<BITS>) -> Scaling<SCALES>,
    book: &B,
    blocks: &[u8],
    each: usize,
    strip: &mut Strip<'_>,
) {
    write(blocks, [each, 1], strip, |blocks, lines, records| {
        let Scaling(upper, scales, []) = read(&blocks[0], book, lines);
        records.write(&upper, &scales, &[]);
    });
}

/// For a type whose reader gives a byte for each code. Those are packed while they are in registers or the
/// nearest cache.
#[inline(always)]
pub fn write_codes<
    const BITS: usize,
    const BYTES: usize,
    const WEIGHTS: usize,
    const SCALES: usize,
    const MINS: usize,
>(
    read: impl Fn(&[u8; BYTES], &mut [u8; WEIGHTS]) -> Scaling<SCALES, MINS>,
    format: WeightFormat,
    blocks: &[u8],
    each: usize,
    strip: &mut Strip<'_>,
) {
    const MOST_BLOCKS: usize = 8;
    let upper_bytes = if matches!(format.scales, Scales::Plain(_)) { 0 } else { 4 };
    let (count, mut codes) = (SUPER_GROUP as usize / WEIGHTS, [0; SUPER_GROUP as usize]);
    write::<BITS, _>(blocks, [each, count], strip, |blocks, [first, second], records| {
        let (mut upper, mut scales, mut mins) =
            ([0; 4], [[0; SCALES]; MOST_BLOCKS], [[0; MINS]; MOST_BLOCKS]);
        for (nth, (block, codes)) in blocks.iter().zip(codes.as_chunks_mut().0).enumerate() {
            Scaling(upper, scales[nth], mins[nth]) = read(block, codes);
        }
        if blocks.len() < count {
            let last = codes[blocks.len() * WEIGHTS - 1];
            codes[blocks.len() * WEIGHTS..].fill(last);
        }
        vectors::pack(&codes.as_chunks().0[0], first);
        vectors::pack(&codes.as_chunks().0[1], second);
        let (scales, mins) = (scales[..count].as_flattened(), mins[..count].as_flattened());
        records.write(&upper[..upper_bytes], scales, mins);
    });
}

/// A column has `each` blocks, and a super group `count`, or fewer if it is the last.
#[inline(always)]
fn write<const BITS: usize, const BYTES: usize>(
    bytes: &[u8],
    [each, count]: [usize; 2],
    strip: &mut Strip<'_>,
    mut read: impl FnMut(&[[u8; BYTES]], &mut Lines<BITS>, Records<'_>),
) {
    let (blocks, width) = (bytes.as_chunks().0, strip.columns.len());
    // No CPU foresees reads that jump from column to column, so the next strip's blocks are fetched meanwhile.
    let mut ahead = width * each * BYTES;
    // The rows of a plane often share one set of the cache, so each is staged and then written at once.
    let (mut staged, mut staged_records) =
        ([[[Vector::default(); WIDTH]; BITS]; 2], [[0; WIDTH * MOST_RECORD]; 2]);
    let rows = strip.lines.chunks_mut(2 * BITS).zip(strip.records.chunks_mut(2));
    for (first, (rows, records)) in (0..each).step_by(count).zip(rows) {
        let taken = if count == 1 { 1 } else { count.min(each - first) };
        for col in 0..width.min(WIDTH) {
            ReadAhead(bytes).fetch(ahead, count * BYTES);
            ahead += taken * BYTES;
            // Likewise each of the rows that will be written, a quarter at a time.
            if let Some(row) = rows.get(col / 4) {
                let quarter = (0..WIDTH / 4).step_by(CACHE_LINE / size_of::<Vector>());
                quarter.for_each(|at| prefetch_index(row, col % 4 * (WIDTH / 4) + at));
            }
            let mut lines = [[Vector::default(); BITS]; 2];
            read(
                &blocks[col * each + first..][..taken],
                &mut lines,
                Records(&mut staged_records, col),
            );
            for (row, line) in staged.as_flattened_mut().iter_mut().zip(lines.as_flattened()) {
                row[col] = *line;
            }
        }
        for (row, staged) in rows.iter_mut().zip(staged.as_flattened()) {
            row.copy_from_slice(&staged[..width]);
        }
        for (row, staged) in records.iter_mut().zip(&staged_records) {
            row.copy_from_slice(&staged[..row.len()]);
        }
    }
}

/// The two rows of records of a super group, and a column.
struct Records<'r>(&'r mut [[u8; WIDTH * MOST_RECORD]; 2], usize);

impl Records<'_> {
    /// Each has the upper level, and half of the scales and of the mins. The compiler knows these lengths.
    #[inline(always)]
    fn write(self, upper: &[u8], scales: &[u8], mins: &[u8]) {
        let size = (upper.len() + (scales.len() + mins.len()) / 2).next_multiple_of(4);
        let Self(rows, col) = self;
        for (chunk, row) in rows.iter_mut().enumerate() {
            let half = |all: usize| chunk * all / 2..(chunk + 1) * all / 2;
            let mut rest = &mut row[col * size..][..size];
            for part in [upper, &scales[half(scales.len())], &mins[half(mins.len())]] {
                let own;
                (own, rest) = rest.split_at_mut(part.len());
                own.copy_from_slice(part);
            }
        }
    }
}
