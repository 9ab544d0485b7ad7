//! Zero points, of which a layer has one for each scale.

use anygemm_core::internal::weights::Column;

use super::codes::AWQ_NIBBLES;
use super::scales::Scales;
use crate::raw::Bytes;

pub struct Zeros {
    pub bytes: Bytes,
    pub bits: usize,
    pub order: Order,
}

#[derive(Clone, Copy)]
pub enum Order {
    /// A signed byte in the place of each scale.
    Signed,
    /// Neighbouring columns share a word, and a word's groups follow each other.
    Compressed,
    /// Neighbouring columns share a word, and a group's words follow each other.
    Gptq(Offset),
    /// As GPTQ's, in the order of AWQ's codes.
    Awq,
}

/// What a GPTQ file has taken from its zero points.
#[derive(Clone, Copy)]
pub enum Offset {
    /// Version 2.
    Nothing,
    /// Version 1: one from each, so that 0 became the greatest code.
    Each,
    /// GPTQModel's version 1: a word of ones from each word, so that a 0 borrowed from its neighbour.
    Word,
}

impl Zeros {
    pub fn fill(&self, scales: &Scales, first: usize, columns: &mut [Column]) {
        let (bits, grid, bytes) = (self.bits, scales.grid, &self.bytes[..]);
        let (each, mask, words) = (32 / bits, (1 << bits) - 1, bytes.as_chunks().0);
        let (across, blocks) = (grid.n.div_ceil(each), grid.k.div_ceil(grid.block[1]));
        for (column, to) in (first..).zip(columns) {
            let (matrix, word, field) =
                (column / grid.n, column % grid.n / each, column % grid.n % each);
            let (start, step, field, [to_word, to_field]) = match self.order {
                Order::Signed => {
                    let ([start, step], middle) = (scales.place(column), 1 << (bits - 1));
                    scales.spread(column, &mut to.shifts, |block| {
                        bytes[start + block * step].wrapping_add(middle)
                    });
                    continue;
                }
                Order::Compressed => ((matrix * across + word) * blocks, 1, field, [0, 0]),
                Order::Awq => (word, across, AWQ_NIBBLES[field], [0, 0]),
                Order::Gptq(Offset::Nothing) => (word, across, field, [0, 0]),
                Order::Gptq(Offset::Each) => (word, across, field, [0, 1]),
                Order::Gptq(Offset::Word) => (word, across, field, [u32::MAX / mask, 0]),
            };
            scales.spread(column, &mut to.shifts, |block| {
                let word = u32::from_le_bytes(words[start + block * step]).wrapping_add(to_word);
                ((word >> (field * bits)).wrapping_add(to_field) & mask) as u8
            });
        }
    }
}
