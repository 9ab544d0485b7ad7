//! The orders in which files have their codes, and the codes' way into columns.

use std::array::from_fn;

use anygemm_core::internal::weights::{Column, PANEL};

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

/// For each column of a panel, a word of neighbours along k.
type Line = [u32; PANEL];

impl Codes {
    /// Fills in a panel from column `first` on, with the codes in this `order` along k.
    pub fn fill(
        &self,
        bits: usize,
        [k, n]: [usize; 2],
        order: Option<&[u32]>,
        first: usize,
        columns: &mut [Column],
    ) {
        match self {
            Self::Columns(bytes, pitch) => {
                let panel = bytes[first * pitch..].chunks(*pitch).take(columns.len());
                match order {
                    None => panel.zip(columns).for_each(|(bytes, to)| to.set_codes(bytes)),
                    Some(order) => {
                        set_lines(&sorted(&lines_of_columns(panel, *pitch), order, bits), columns)
                    }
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
                    for (to, byte) in to.codes.as_chunks_mut().0.iter_mut().zip(bytes) {
                        *to = [byte >> 4, byte & 15];
                    }
                }
            }
            Self::Gptq(bytes) => {
                let lines: Vec<Line> = gather(bytes, 4 * n, 4 * first, 4 * columns.len());
                match order {
                    None => set_lines(&lines, columns),
                    Some(order) => set_lines(&sorted(&lines, order, bits), columns),
                }
            }
            Self::Awq(bytes) => {
                let rows: Vec<[u32; PANEL / 8]> =
                    gather(bytes, n / 2, first / 2, columns.len() / 2);
                for (word, columns) in columns.chunks_mut(8).enumerate() {
                    let words: Vec<_> = rows.iter().map(|row| row[word]).collect();
                    for (nibble, to) in AWQ_NIBBLES.into_iter().zip(columns) {
                        to.codes
                            .iter_mut()
                            .zip(&words)
                            .for_each(|(to, word)| *to = (word >> (4 * nibble) & 15) as u8);
                    }
                }
            }
        }
    }
}

/// `length` bytes of each row of `pitch`, from `start` on. Each misses the cache, so the loop does nothing else,
/// and many loads are under way at once.
fn gather<T: bytemuck::Pod>(bytes: &[u8], pitch: usize, start: usize, length: usize) -> Vec<T> {
    let rows = bytes.chunks_exact(pitch);
    if length == size_of::<T>() {
        return rows
            .map(|row| bytemuck::pod_read_unaligned(&row[start..][..size_of::<T>()]))
            .collect();
    }
    let padded = |row: &[u8]| {
        let mut part = T::zeroed();
        bytemuck::bytes_of_mut(&mut part)[..length].copy_from_slice(&row[start..][..length]);
        part
    };
    rows.map(padded).collect()
}

fn lines_of_columns<'a>(columns: impl Iterator<Item = &'a [u8]>, pitch: usize) -> Vec<Line> {
    let mut lines = vec![[0; PANEL]; pitch / 4];
    for (column, bytes) in columns.enumerate().take(PANEL) {
        lines
            .iter_mut()
            .zip(bytes.as_chunks().0)
            .for_each(|(line, word)| line[column] = u32::from_le_bytes(*word));
    }
    lines
}

/// All columns have the same order, so a code moves for the whole panel at once.
fn sorted(lines: &[Line], order: &[u32], bits: usize) -> Vec<Line> {
    let (each, mask) = (32 / bits, (1 << bits) - 1);
    let line = |rows: &[u32]| {
        rows.iter().enumerate().fold([0; PANEL], |line: Line, (field, &row)| {
            let bit = row as usize * bits;
            let from = &lines[bit / 32];
            from_fn(|column| line[column] | (from[column] >> (bit % 32) & mask) << (field * bits))
        })
    };
    order.chunks(each).map(line).collect()
}

fn set_lines(lines: &[Line], columns: &mut [Column]) {
    let mut words = vec![0_u32; lines.len()];
    for (column, to) in columns.iter_mut().enumerate().take(PANEL) {
        words.iter_mut().zip(lines).for_each(|(word, line)| *word = line[column]);
        to.set_codes(bytemuck::cast_slice(&words));
    }
}
