//! Reads the records of a chunk of packed weights, with a column in each lane.

use anygemm_core::internal::packing::{CHUNK, Entry, Packing, Scales, Shift};
use fearless_simd::prelude::*;

use super::decoder::{Decoder, EntryPlace, OCTET, OCTETS};
use super::vectors::{WORDS, load_words, widen};
use crate::cpu::elements::Elements;

const ENTRIES: usize = Entry::ALL.len();
/// Those of a record with two f32 for each octet.
const MOST_WORDS: usize = 2 * CHUNK as usize / OCTET;

pub struct Records<'a, S: Simd> {
    simd: S,
    decoder: &'a Decoder,
    plane: Elements<'a>,
    count: usize,
    words: [[S::u32s; WORDS]; MOST_WORDS / WORDS],
    /// The scales and the offsets of each group.
    pub groups: [[S::f32s; 2]; OCTETS],
}

impl<'a, S: Simd> Records<'a, S> {
    pub fn new(simd: S, decoder: &'a Decoder, plane: Elements<'a>) -> Self {
        let (words, groups) =
            ([[S::u32s::splat(simd, 0); _]; _], [[S::f32s::splat(simd, 0.0); _]; _]);
        Self { simd, decoder, plane, count: decoder.packing.record_words() as usize, words, groups }
    }

    /// Reads a chunk's records from a column on. Lanes past the last column get anything.
    #[cfg_attr(optimized, inline(always))]
    pub fn read(&mut self, chunk: usize, col: usize) {
        let bytes = &self.plane.bytes[self.plane.byte(chunk, col * self.count)..];
        for (nth, to) in self.words[..self.count.div_ceil(WORDS)].iter_mut().enumerate() {
            *to = load_words(self.simd, &bytes[4 * WORDS * nth..], 4 * self.count);
        }
        match self.decoder.packing {
            Packing { scales: Scales::Sparse(_), .. } => {}
            Packing { shift: Shift::Middle, .. } => self.scale(Shift::Middle),
            Packing { shift: Shift::Min, .. } => self.scale(Shift::Min),
            Packing { shift: Shift::Zero | Shift::FloatZero, .. } => self.scale(Shift::Zero),
        }
    }

    #[cfg_attr(optimized, inline(always))]
    pub fn word(&self, word: usize) -> S::u32s {
        self.words.as_flattened()[word]
    }

    /// Core's decode runs on one lane's f32 at a time, and the compiler makes vectors of those loops.
    /// Given vectors, it would be too large to be inlined, and so couldn't use their instructions.
    #[cfg_attr(optimized, inline(always))]
    fn scale(&mut self, shift: Shift) {
        let Decoder { packing, entries: places, .. } = self.decoder;
        // Scales of one level get an upper level of 1, so that no lane asks which they are.
        let packing = Packing { shift, scales: Scales::TwoLevel, ..*packing };
        let mut entries = [S::f32s::splat(self.simd, 1.0); ENTRIES];
        self.widen(&places[0], [Entry::UpperScale, Entry::UpperMin], &mut entries);
        for (nth, places) in places.iter().enumerate().take(CHUNK as usize >> packing.group.ilog2())
        {
            self.widen(places, [Entry::Scale, Entry::Shift], &mut entries);
            let [mut scales, mut offsets] = [entries[0]; 2];
            for lane in 0..S::f32s::LEN {
                let entries =
                    [entries[0][lane], entries[1][lane], entries[2][lane], entries[3][lane]];
                [scales[lane], offsets[lane]] = group(packing, entries);
            }
            self.groups[nth] = [scales, offsets];
        }
    }

    /// Widens those of two entries that the format has.
    #[cfg_attr(optimized, inline(always))]
    fn widen(
        &self,
        places: &[Option<EntryPlace>; ENTRIES],
        entries: [Entry; 2],
        to: &mut [S::f32s; ENTRIES],
    ) {
        unroll!(at < 2 => {
            if let Some(EntryPlace { word, down, mask, dtype }) = places[entries[at] as usize] {
                to[entries[at] as usize] = widen::<S>(dtype, (self.word(word) >> down) & mask);
            }
        }; 0 1);
    }
}

/// One column's scale and offset.
#[cfg_attr(optimized, inline(always))]
fn group(packing: Packing, entries: [f32; ENTRIES]) -> [f32; 2] {
    packing.group(|entry| entries[entry as usize], None)
}
