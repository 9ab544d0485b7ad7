//! The orders in which files have their codes, and the codes' way into columns.

use anygemm_core::internal::weights::{Column, PANEL};
use fearless_simd::{Level, dispatch};

use crate::raw::Bytes;

/// The nibble of an AWQ word that each of its eight columns has.
pub const AWQ_NIBBLES: [usize; 8] = [0, 4, 1, 5, 2, 6, 3, 7];

pub enum Codes {
    /// A column after another, each of so many bytes, with the first k in the lowest bits.
    Columns(Bytes, usize),
    /// Likewise, a signed byte for each.
    Signed(Bytes),
    /// Likewise, with the first of two in the high nibble.
    HighFirst(Bytes),
    /// Words of neighbours along k, the first lowest, with the columns' words side by side.
    Gptq(Bytes),
    /// For each k, words of eight columns.
    Awq(Bytes),
}

/// A cache line of words. In GPTQ's order, each column of a panel has one.
type Line = [u32; PANEL];

/// The lines that are read from each row of a file at a time, as a row is a page of its own, which is dear to reach.
const GPTQ_LINES: usize = 4;
/// AWQ has eight times the rows, and its lines serve eight times the columns.
const AWQ_LINES: usize = 2;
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
            Self::Gptq(bytes) => {
                let (mut strip, rows) =
                    (std::mem::take(&mut columns[0].ahead), bytes.len() / (4 * n));
                if renew(&mut strip, first, GPTQ_LINES * PANEL, rows * GPTQ_LINES) {
                    gather::<GPTQ_LINES>(bytes, n, first, strip.1.as_chunks_mut().0);
                }
                set_lines::<EACH>(
                    &strip.1.as_chunks().0[(first - strip.0) / PANEL * rows..][..rows],
                    order,
                    columns,
                );
                columns[0].ahead = strip;
            }
            Self::Awq(bytes) => {
                let mut strip = std::mem::take(&mut columns[0].ahead);
                if renew(&mut strip, first, AWQ_LINES * PANEL * 8, k * AWQ_LINES) {
                    read_awq(bytes, [k, n], first, &mut strip.1);
                }
                for (words, columns) in
                    strip.1[(first - strip.0) / 8 * k..].chunks(k).zip(columns.chunks_mut(8))
                {
                    for (nibble, to) in AWQ_NIBBLES.into_iter().zip(columns) {
                        for (to, word) in to.codes.iter_mut().zip(words) {
                            *to = (word >> (4 * nibble)) as u8 & 15;
                        }
                    }
                }
                columns[0].ahead = strip;
            }
        }
    }
}

/// Whether a strip of `width` columns must be read anew for the panel at `first`. It then starts there, and has room
/// for so many lines.
fn renew((start, words): &mut (usize, Vec<u32>), first: usize, width: usize, lines: usize) -> bool {
    let is_stale = words.is_empty() || !(*start..*start + width).contains(&first);
    if is_stale {
        *start = first;
        words.resize(lines * PANEL, 0);
    }
    is_stale
}

/// Of each row of `pitch` words, `WIDTH` lines from the word `start` on: first every row's first, and so on. Each
/// misses the cache, so the loop does nothing else, and many loads are under way at once.
#[inline(always)]
fn gather<const WIDTH: usize>(bytes: &[u8], pitch: usize, start: usize, lines: &mut [Line]) {
    const BYTES: usize = size_of::<Line>();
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

/// For each word of a strip's row, from the column `start` on: that word of every k.
#[inline(always)]
fn read_awq(bytes: &[u8], [k, n]: [usize; 2], start: usize, words: &mut [u32]) {
    let (mut lines, mut turned) = ([[0; PANEL]; AWQ_LINES * TILE], [[0; TILE]; PANEL]);
    for (index, rows) in bytes.chunks(TILE * n / 2).enumerate() {
        let count = rows.len() / (n / 2);
        gather::<AWQ_LINES>(rows, n / 8, start / 8, &mut lines[..AWQ_LINES * count]);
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
fn turn(lines: &[Line], words: &mut [[u32; TILE]; PANEL]) {
    for (row, line) in (0..TILE).zip(lines) {
        for column in 0..PANEL {
            words[column][row] = line[column];
        }
    }
}

#[inline(always)]
fn lines_of_columns<'a>(columns: impl Iterator<Item = &'a [u8]>, pitch: usize) -> Vec<Line> {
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
fn set_lines<const EACH: usize>(lines: &[Line], order: Option<&[u32]>, columns: &mut [Column]) {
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
fn picked<const EACH: usize>(lines: &[Line], rows: &[u32]) -> Line {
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
