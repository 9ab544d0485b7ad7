//! The orders in which files have their codes, and the codes' way into columns.

use anygemm_core::internal::weights::{Column, PANEL, ReadAhead};
use fearless_simd::{Level, dispatch};

use crate::raw::Bytes;

/// The nibble of an AWQ word that each of its eight columns has.
pub const AWQ_NIBBLES: [usize; 8] = [0, 4, 1, 5, 2, 6, 3, 7];

pub enum Codes {
    /// A column after another, each of so many bytes, with the first k in the lowest bits.
    Columns(Bytes, usize),
    /// Likewise, an fp8 for each, or a signed byte.
    Fp8(Bytes),
    Signed(Bytes),
    /// Likewise, with the first of two in the high nibble.
    HighFirst(Bytes),
    /// Words of neighbours along k, the first lowest, with the columns' words side by side.
    Gptq(Bytes),
    /// For each k, words of eight columns.
    Awq(Bytes),
    /// For each matrix and k, a byte for each column. Rows are whole words.
    Rows(Bytes),
}

/// A cache line of words. In GPTQ's order, each column of a panel has one.
type CacheLine = [u32; PANEL];

/// The lines that are read from each row of a file at a time, as a row is a page of its own, which is dear to reach.
const GPTQ_LINES: usize = 4;
/// A file with a row for each k has several times the rows, and its lines serve as many times the columns.
const ROW_LINES: usize = 2;
/// The lines that are transposed at a time, in the nearest cache.
const TILE: usize = 64;

impl Codes {
    /// Fills in a panel from column `first` on, with the codes in this `order` along k.
    pub fn fill(
        &self,
        bits: usize,
        size: [usize; 2],
        order: Option<&[u32]>,
        first: usize,
        columns: &mut [Column],
    ) {
        // The loops are plain, and are compiled for each width of vectors.
        dispatch!(Level::new(), _simd => match bits {
            2 => self.fill_by::<16>(size, order, first, columns),
            4 => self.fill_by::<8>(size, order, first, columns),
            _ => self.fill_by::<4>(size, order, first, columns),
        });
    }

    /// A word has `EACH` codes.
    #[inline(always)]
    fn fill_by<const EACH: usize>(
        &self,
        [k, n]: [usize; 2],
        order: Option<&[u32]>,
        first: usize,
        columns: &mut [Column],
    ) {
        match self {
            Self::Columns(bytes, pitch) => {
                let panel = bytes[first * pitch..].chunks(*pitch).take(columns.len());
                if order.is_some() {
                    return set_lines::<EACH>(&lines_of_columns(panel, *pitch), order, columns);
                }
                for (bytes, to) in panel.zip(columns) {
                    split::<EACH>(bytes, &mut to.codes);
                }
            }
            Self::Signed(bytes) => {
                for (bytes, to) in bytes[first * k..].chunks(k).zip(columns) {
                    match order {
                        None => {
                            to.codes.iter_mut().zip(bytes).for_each(|(to, byte)| *to = byte ^ 0x80)
                        }
                        Some(order) => to
                            .codes
                            .iter_mut()
                            .zip(order)
                            .for_each(|(to, &at)| *to = bytes[at as usize] ^ 0x80),
                    }
                }
            }
            Self::HighFirst(bytes) => {
                for (bytes, to) in bytes[first * k / 2..].chunks(k / 2).zip(columns) {
                    for (to, &byte) in to.codes.as_chunks_mut().0.iter_mut().zip(bytes) {
                        *to =
                            ((u16::from(byte) >> 4 | u16::from(byte) << 8) & 0x0f0f).to_le_bytes();
                    }
                }
            }
            Self::Fp8(bytes) => {
                bytes[first * k..]
                    .chunks(k)
                    .zip(columns)
                    .for_each(|(bytes, to)| to.set_codes(bytes));
            }
            Self::Gptq(bytes) => {
                let (mut ahead, rows) =
                    (std::mem::take(&mut columns[0].ahead), bytes.len() / (4 * n));
                if renew(&mut ahead, first, GPTQ_LINES * PANEL, rows * GPTQ_LINES) {
                    gather::<GPTQ_LINES>(bytes, n, first, ahead.words.as_chunks_mut().0);
                }
                let lines = &ahead.words.as_chunks().0[(first - ahead.first) / PANEL * rows..];
                set_lines::<EACH>(&lines[..rows], order, columns);
                columns[0].ahead = ahead;
            }
            Self::Awq(bytes) => fill_from_rows(bytes, AWQ_NIBBLES, [k, n], first, columns),
            Self::Rows(bytes) => {
                let matrix = &bytes[first / n * k * n..][..k * n];
                fill_from_rows(matrix, [0, 1, 2, 3], [k, n], first % n, columns);
            }
        }
    }
}

/// For each k, a file has words of `EACH` columns, whose codes are these `fields` of them.
#[inline(always)]
fn fill_from_rows<const EACH: usize>(
    bytes: &[u8],
    fields: [usize; EACH],
    [k, n]: [usize; 2],
    first: usize,
    columns: &mut [Column],
) {
    let (mut ahead, bits) = (std::mem::take(&mut columns[0].ahead), 32 / EACH);
    if renew(&mut ahead, first, ROW_LINES * PANEL * EACH, k * ROW_LINES) {
        read_rows(bytes, [k, n / EACH], first / EACH, &mut ahead.words);
    }
    let words = ahead.words[(first - ahead.first) / EACH * k..].chunks(k);
    for (words, columns) in words.zip(columns.chunks_mut(EACH)) {
        for (field, to) in fields.into_iter().zip(columns) {
            for (to, word) in to.codes.iter_mut().zip(words) {
                *to = (word >> (bits * field)) as u8 & u8::MAX >> (8 - bits);
            }
        }
    }
    columns[0].ahead = ahead;
}

/// Whether `width` columns must be read anew for the panel at `first`. They then start there, and have room
/// for so many lines.
fn renew(ahead: &mut ReadAhead, first: usize, width: usize, lines: usize) -> bool {
    let is_stale = ahead.words.is_empty() || !(ahead.first..ahead.first + width).contains(&first);
    if is_stale {
        ahead.first = first;
        ahead.words.resize(lines * PANEL, 0);
    }
    is_stale
}

/// Of each row of `pitch` words, `WIDTH` lines from the word `start` on: first every row's first, and so on. Each
/// misses the cache, so the loop does nothing else, and many loads are under way at once.
#[inline(always)]
fn gather<const WIDTH: usize>(bytes: &[u8], pitch: usize, start: usize, lines: &mut [CacheLine]) {
    const BYTES: usize = size_of::<CacheLine>();
    let (rows, lines) = (lines.len() / WIDTH, bytemuck::cast_slice_mut::<_, [u8; BYTES]>(lines));
    let from = bytes.chunks_exact(4 * pitch).map(|row| &row[4 * start..]).enumerate();
    if start + WIDTH * PANEL <= pitch {
        for (row, bytes) in from {
            let whole = &bytes.as_chunks().0[..WIDTH];
            (0..WIDTH).for_each(|nth| lines[nth * rows + row] = whole[nth]);
        }
    } else {
        for (row, bytes) in from {
            for (nth, part) in bytes.chunks(BYTES).enumerate() {
                lines[nth * rows + row][..part.len()].copy_from_slice(part);
            }
        }
    }
}

/// For each word of some lines of a row of `pitch` words, from the word `start` on: that word of every k.
#[inline(always)]
fn read_rows(bytes: &[u8], [k, pitch]: [usize; 2], start: usize, words: &mut [u32]) {
    let (mut lines, mut turned) = ([[0; PANEL]; ROW_LINES * TILE], [[0; TILE]; PANEL]);
    for (index, rows) in bytes.chunks(TILE * 4 * pitch).enumerate() {
        let count = rows.len() / (4 * pitch);
        gather::<ROW_LINES>(rows, pitch, start, &mut lines[..ROW_LINES * count]);
        for (lines, words) in lines.chunks(count).zip(words.chunks_mut(PANEL * k)) {
            turn(lines, &mut turned);
            for (turned, words) in turned.iter().zip(words.chunks_mut(k)) {
                words[index * TILE..][..count].copy_from_slice(&turned[..count]);
            }
        }
    }
}

/// Transposes at most a tile of lines.
#[inline(always)]
fn turn(lines: &[CacheLine], words: &mut [[u32; TILE]; PANEL]) {
    for (row, line) in (0..TILE).zip(lines) {
        for column in 0..PANEL {
            words[column][row] = line[column];
        }
    }
}

#[inline(always)]
fn lines_of_columns<'a>(columns: impl Iterator<Item = &'a [u8]>, pitch: usize) -> Vec<CacheLine> {
    let mut lines = vec![[0; PANEL]; pitch / 4];
    for (column, bytes) in (0..PANEL).zip(columns) {
        for (line, word) in lines.iter_mut().zip(bytes.as_chunks().0) {
            line[column] = u32::from_le_bytes(*word);
        }
    }
    lines
}

/// Gives each column its words of the lines, with the codes in this `order`.
#[inline(always)]
fn set_lines<const EACH: usize>(
    lines: &[CacheLine],
    order: Option<&[u32]>,
    columns: &mut [Column],
) {
    let (mut sorted, mut words) = ([[0; PANEL]; TILE], [[0_u32; TILE]; PANEL]);
    for (index, mut tile) in lines.chunks(TILE).enumerate() {
        let first = index * TILE * EACH;
        if let Some(order) = order {
            for (line, rows) in sorted.iter_mut().zip(order[first..].chunks(EACH)) {
                *line = picked::<EACH>(lines, rows);
            }
            tile = &sorted[..tile.len()];
        }
        turn(tile, &mut words);
        for (words, to) in words.iter().zip(&mut *columns) {
            split::<EACH>(bytemuck::cast_slice(&words[..tile.len()]), &mut to.codes[first..]);
        }
    }
}

/// The codes of these k. All columns have the same order, so a code moves for the whole panel at once.
#[inline(always)]
fn picked<const EACH: usize>(lines: &[CacheLine], rows: &[u32]) -> CacheLine {
    let (bits, mut line) = (32 / EACH as u32, [0; PANEL]);
    for &row in rows.iter().rev() {
        let (from, shift) = (lines[row as usize / EACH], row % EACH as u32 * bits);
        for column in 0..PANEL {
            line[column] = line[column] << bits | from[column] >> shift & ((1 << bits) - 1);
        }
    }
    line
}

/// From bytes that hold codes, the first lowest, to a byte for each.
#[inline(always)]
fn split<const EACH: usize>(bytes: &[u8], codes: &mut [u8]) {
    match EACH {
        4 => codes[..bytes.len()].copy_from_slice(bytes),
        8 => {
            for (to, &byte) in codes.as_chunks_mut().0.iter_mut().zip(bytes) {
                *to = ((u16::from(byte) | u16::from(byte) << 4) & 0x0f0f).to_le_bytes();
            }
        }
        _ => {
            for (to, &byte) in codes.as_chunks_mut().0.iter_mut().zip(bytes) {
                let halves = u32::from(byte) | u32::from(byte) << 12;
                *to = ((halves | halves << 6) & 0x0303_0303).to_le_bytes();
            }
        }
    }
}
