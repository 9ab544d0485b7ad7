//! The codebooks of GGUF's IQ types. They are ggml's data, under the licence beside this file.
//!
//! A file has 16 little-endian bits for each entry: eight digits of 2 bits, or for IQ3 four of 4, the first
//! lowest. A digit counts the sizes that the type's weights have, from the least.

use std::sync::OnceLock;

/// Any index of 16 bits is inside, so none is checked. The pages past the entries are never touched.
pub type Book = [u64; BOOK];
const BOOK: usize = 1 << 16;

/// The entries that the indices of one or two types name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "each has the name of its type")]
pub enum Codebook {
    Iq1,
    Iq2Xxs,
    Iq2Xs,
    Iq2S,
    Iq3Xxs,
    Iq3S,
}

impl Codebook {
    /// The digits of each entry, a byte each, and then any copies that save a reader work.
    ///
    /// IQ1's are negated: an entry less an eighth is the negative of the opposite entry plus an eighth.
    /// IQ3's are shifted to the three other places that four weights can have in half a line.
    #[inline]
    pub fn entries<const COUNT: usize>(self) -> &'static [u64; COUNT] {
        static BOOKS: [OnceLock<Vec<u64>>; 6] = [const { OnceLock::new() }; 6];
        BOOKS[self as usize]
            .get_or_init(|| self.read())
            .first_chunk()
            .expect("it has so many entries")
    }

    fn read(self) -> Vec<u64> {
        let (file, bits): (&[u8], u32) = match self {
            Self::Iq1 => (include_bytes!("iq1.bin"), 2),
            Self::Iq2Xxs => (include_bytes!("iq2_xxs.bin"), 2),
            Self::Iq2Xs => (include_bytes!("iq2_xs.bin"), 2),
            Self::Iq2S => (include_bytes!("iq2_s.bin"), 2),
            Self::Iq3Xxs => (include_bytes!("iq3_xxs.bin"), 4),
            Self::Iq3S => (include_bytes!("iq3_s.bin"), 4),
        };
        let digit =
            |entry: u16, at: u32| u64::from(entry >> (at * bits) & ((1 << bits) - 1)) << (8 * at);
        let digits = |entry: u16| (0..16 / bits).map(|at| digit(entry, at)).sum::<u64>();
        let entries = || file.as_chunks().0.iter().map(|&it| u16::from_le_bytes(it));
        let shifts = if bits == 4 { &[0, 32, 4, 36][..] } else { &[0] };
        let shifted = shifts.iter().flat_map(|by| entries().map(move |entry| digits(entry) << by));
        let opposites = entries().filter(|_| self == Self::Iq1).map(|entry| digits(0xaaaa - entry));
        let mut book = vec![0; BOOK];
        book.iter_mut().zip(shifted.chain(opposites)).for_each(|(to, entry)| *to = entry);
        book
    }
}
