//! Where a format keeps its codes and entries, asked of core once for a whole job.

use anygemm_core::internal::packing::{CHUNK, Entry, Packing};

use super::MOST_LANES;
use crate::DType;
use crate::cpu::elements::Elements;

/// The k whose codes lie at the same bits in the eight halves of a vector's words.
pub const OCTET: usize = 8;
pub const OCTETS: usize = CHUNK as usize / OCTET;
/// Those of a chunk of 8-bit codes.
pub const MOST_LINES: usize = 8;
/// Those of a code of 7 bits.
const MOST_FIELDS: usize = 3;

/// One field of an octet's codes. Each word of its line has a pair of them.
#[derive(Clone, Copy, Default)]
pub struct FieldPlace {
    pub line: usize,
    /// A word moves down so far, is masked, and moves up to the field's place in a code.
    pub down: u32,
    pub mask: u32,
    pub up: u32,
}

/// One entry of a group, in a word of the record.
#[derive(Clone, Copy)]
pub struct EntryPlace {
    pub word: usize,
    pub down: u32,
    pub mask: u32,
    pub dtype: DType,
}

pub struct Decoder {
    pub(super) packing: Packing,
    /// For each octet of a chunk. A field that the format lacks has an empty mask.
    pub(super) fields: [[FieldPlace; MOST_FIELDS]; OCTETS],
    /// For each group of a chunk, by [`Entry`].
    pub(super) entries: [[Option<EntryPlace>; Entry::ALL.len()]; OCTETS],
    pub(super) table: [f32; MOST_LANES],
}

impl Decoder {
    pub fn new(packing: Packing) -> Self {
        let mut decoder = Self {
            packing,
            fields: Default::default(),
            entries: Default::default(),
            table: Default::default(),
        };
        if packing.sparse().is_some() {
            return decoder;
        }
        for (k, places) in (0_u32..).step_by(OCTET).zip(&mut decoder.fields) {
            for (field, place) in packing.fields().zip(places) {
                let ([line, _, down], mask) = (field.place(k), ((1 << field.bits) - 1) * 0x1_0001);
                *place = FieldPlace { line: line as usize, down, mask, up: field.lowest };
            }
        }
        for entry in packing.entries() {
            let (dtype, mask) = (packing.entry_type(entry), packing.entry_bits(entry, u32::MAX));
            let lowest =
                (0..8).find(|bit| packing.entry_bits(entry, 1_u32 << bit) != 0).unwrap_or(0);
            for (group, places) in (0..packing.groups()).zip(&mut decoder.entries) {
                let byte = packing.entry_at(entry, group);
                let (word, down) = (byte as usize / 4, byte % 4 * 8 + lowest);
                places[entry as usize] = Some(EntryPlace { word, down, mask, dtype });
            }
        }
        let values = packing.table().map_or(&[][..], |table| table.values());
        decoder.table[..values.len()].copy_from_slice(values);
        decoder
    }

    /// The codes, the records, the factors and the order.
    pub(super) fn planes<'a>(&self, weights: Elements<'a>) -> [Elements<'a>; 4] {
        self.packing.planes_of(&weights.layout).map(|layout| Elements { layout, ..weights })
    }

    /// What each column's sums are still to be multiplied by, in a format that has that.
    pub fn outer_scales<'a>(&self, weights: Elements<'a>) -> Option<Elements<'a>> {
        self.packing.outer.then(|| self.planes(weights)[2])
    }

    /// The column of A that each k meets, if the weights are sorted.
    pub(super) fn order<'a>(&self, weights: Elements<'a>) -> Option<Elements<'a>> {
        self.packing.sorted.then(|| self.planes(weights)[3])
    }
}
