//! From a tensor's blocks straight to the planes, a super group of each column of a strip at a time.

use bytemuck::Zeroable;
use prefetch_index::prefetch_index;

use crate::WeightFormat;
use crate::internal::packing::{SUPER_GROUP, Scales};
use crate::weights::codebook::Book;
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

/// For a type of two levels whose reader gives a super group's indices, which `look_up` makes lines of.
#[inline(always)]
pub fn write_lines<
    const BITS: usize,
    const BYTES: usize,
    const SCALES: usize,
    I: Copy + Zeroable,
>(
    read: impl Fn(&[u8; BYTES]) -> (I, Scaling<SCALES>),
    look_up: impl Fn(&I, &Book) -> Lines<BITS>,
    book: &Book,
    blocks: &[u8],
    each: usize,
    strip: &mut Strip<'_>,
) {
    // A block's indices take long to work out, so the entries of an earlier block are looked up meanwhile.
    let read = |blocks: &[_], records: Records<'_>| {
        let (indices, Scaling(upper, scales, [])) = read(&blocks[0]);
        records.write(&upper, &scales, &[]);
        indices
    };
    write(blocks, [each, 1], strip, [I::zeroed(); 4], read, |indices| look_up(indices, book));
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
    let read = |blocks: &[_], records: Records<'_>| {
        let (mut upper, mut scales, mut mins) =
            ([0; 4], [[0; SCALES]; MOST_BLOCKS], [[0; MINS]; MOST_BLOCKS]);
        for (nth, (block, codes)) in blocks.iter().zip(codes.as_chunks_mut().0).enumerate() {
            Scaling(upper, scales[nth], mins[nth]) = read(block, codes);
        }
        if blocks.len() < count {
            let last = codes[blocks.len() * WEIGHTS - 1];
            codes[blocks.len() * WEIGHTS..].fill(last);
        }
        let mut lines = [[Vector::default(); BITS]; 2];
        vectors::pack(&codes.as_chunks().0[0], &mut lines[0]);
        vectors::pack(&codes.as_chunks().0[1], &mut lines[1]);
        let (scales, mins) = (scales[..count].as_flattened(), mins[..count].as_flattened());
        records.write(&upper[..upper_bytes], scales, mins);
        lines
    };
    write(blocks, [each, count], strip, [[[Vector::default(); BITS]; 2]], read, |lines| *lines);
}

/// A column has `each` blocks, and a super group `count`, or fewer if it is the last. What `read` gives for a
/// column waits in a ring until `finish` makes lines of it, `RING` − 1 columns later.
#[inline(always)]
fn write<const BITS: usize, const BYTES: usize, const RING: usize, T>(
    bytes: &[u8],
    [each, count]: [usize; 2],
    strip: &mut Strip<'_>,
    mut ring: [T; RING],
    mut read: impl FnMut(&[[u8; BYTES]], Records<'_>) -> T,
    finish: impl Fn(&T) -> Lines<BITS>,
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
        for col in 0..width.min(WIDTH) + RING - 1 {
            if col < width.min(WIDTH) {
                ReadAhead(bytes).fetch(ahead, count * BYTES);
                ahead += taken * BYTES;
                // Likewise each of the rows that will be written, a quarter at a time.
                if let Some(row) = rows.get(col / 4) {
                    let quarter = (0..WIDTH / 4).step_by(CACHE_LINE / size_of::<Vector>());
                    quarter.for_each(|at| prefetch_index(row, col % 4 * (WIDTH / 4) + at));
                }
                // And the two rows of records, a cache line at a time.
                if let Some(row) = records.get(col % 2).filter(|it| col / 2 * CACHE_LINE < it.len())
                {
                    prefetch_index(row, col / 2 * CACHE_LINE);
                }
                ring[col % RING] =
                    read(&blocks[col * each + first..][..taken], Records(&mut staged_records, col));
            }
            if let Some(col) = col.checked_sub(RING - 1) {
                let lines = finish(&ring[col % RING]);
                for (row, line) in staged.as_flattened_mut().iter_mut().zip(lines.as_flattened()) {
                    row[col] = *line;
                }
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
