//! The one form in which quantised or sparse weights lie on a device. It isn't a storage format.
//!
//! Weights of k×n are two row-major *planes* of 32-bit words, one after the other. In both, the
//! columns of B stand side by side, so that neighbouring threads read neighbouring words.
//!
//! - **Codes.** A row of the plane is a *line*: a vector of four words for each column, with some of
//!   that column's k. Word w of a vector has the k that are 2w and 2w + 1 modulo 8, the even ones in
//!   its low half and the odd ones in its high half. So a shift and a mask give a pair of 16-bit
//!   numbers, and it is the pair that a lane of NVIDIA's matrix instructions takes. A code is cut into
//!   *fields* of 8, 4, 2 or 1 bits, the widest lowest, and each field has lines of its own.
//! - **Records.** A row has a *record* for each column: all the scales of one *chunk* of 128 k.
//!   Wider groups repeat their scale in each chunk.
//!
//! Every weight past k is zero, since a large one would overflow f16, and make NaN of the zero that
//! it meets. The last group is whole, and is filled with the code of zero. Later groups have scales
//! of zero.
//!
//! 2:4 sparse weights have the same planes. A vector has the values that are kept, in the order of k:
//! 8 of 16 bits, or 16 bytes. A record has 32 nibbles, the lowest first, one for each four k. Its low
//! two bits are the position of the first value that is kept, and its high two bits, which are
//! greater, that of the second. This is the metadata of NVIDIA's and AMD's instructions. Past k, the
//! values are zero and the positions valid.

use super::index::Int;
pub use super::smem::VECTOR_BYTES;
pub use crate::format::{Scales, Shift};
use crate::{DType, Layout, WeightFormat};

/// The k of a record.
pub const CHUNK: u32 = 128;
pub const VECTOR_WORDS: u32 = VECTOR_BYTES / 4;
/// The k that share the upper level of a two-level scale. Such weights have a whole number of them.
pub const SUPER_GROUP: u32 = 256;
/// The most columns, which keeps the width of a plane within 31 bits.
pub const MOST_COLUMNS: usize = 1 << 27;

/// A format, as far as kernels tell formats apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Packing {
    pub bits: u32,
    /// The k that share a scale in a record: a power of two from 16 to [`CHUNK`].
    pub group: u32,
    pub scales: Scales,
    pub shift: Shift,
}

/// A number in a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Entry {
    /// What all the scales of two levels are multiplied by, and all the mins.
    UpperScale,
    UpperMin,
    Scale,
    /// A group's min, or how far its zero is from the middle code.
    Shift,
}

impl Entry {
    pub const ALL: [Self; 4] = [Self::UpperScale, Self::UpperMin, Self::Scale, Self::Shift];

    pub const fn name(self) -> &'static str {
        ["upper_scale", "upper_min", "scale", "shift"][self as usize]
    }
}

/// Some bits of each code, which have lines of their own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Field {
    /// How many, and the lowest of them.
    pub bits: u32,
    pub lowest: u32,
}

impl Field {
    /// The k of a vector.
    pub const fn depth(&self) -> u32 {
        8 * VECTOR_BYTES / self.bits
    }

    /// Where the field of the code at `k` in a chunk lies: the line in the chunk, the word in the
    /// vector, and the bit in the word. A chunk has as many lines of a field as the field has bits.
    pub fn place<I: Int>(&self, k: I) -> [I; 3] {
        let bit = k.modulo(self.depth()).over(8).times(self.bits) + k.modulo(2).times(16);
        [k.over(self.depth()).plus(self.lowest), k.modulo(8).over(2), bit]
    }
}

impl Packing {
    pub fn of(format: WeightFormat) -> Self {
        let groups = format.group().unwrap_or(0) as u32 | CHUNK;
        let group = 1 << groups.trailing_zeros();
        Self { bits: format.bits(), group, scales: format.scales, shift: format.shift }
    }

    /// The type of the values, if the weights are sparse.
    pub const fn sparse(&self) -> Option<DType> {
        if let Scales::Sparse(dtype) = self.scales { Some(dtype) } else { None }
    }

    /// Where the two values lie that sparse weights keep of the four from `k` on in a chunk: the line
    /// in the chunk and the byte in the vector. Last is the bit of the record that their positions start at.
    pub fn kept_place<I: Int>(&self, k: I) -> [I; 3] {
        let byte = k.times(self.bits).over(8);
        [byte.over(VECTOR_BYTES), byte.modulo(VECTOR_BYTES), k]
    }

    /// One for each bit that is set in the count of bits.
    pub fn fields(&self) -> impl Iterator<Item = Field> + Clone + use<> {
        let all = self.bits;
        let field = move |bits: u32| Field { bits, lowest: all - all % (2 * bits) };
        [8, 4, 2, 1].into_iter().filter(move |bits| all & bits != 0).map(field)
    }

    /// The lines of a whole chunk.
    pub const fn lines_per_chunk(&self) -> u32 {
        self.bits
    }

    /// A column is stored in whole units of so much k. A unit is whole lines and whole groups, and a
    /// chunk where one field's lines follow another's.
    pub fn unit(&self) -> u32 {
        match self.scales {
            _ if self.fields().count() > 1 => CHUNK,
            Scales::Sparse(_) => CHUNK / self.bits,
            _ => self.group.max(CHUNK / self.bits),
        }
    }

    /// The lines that hold `k` codes.
    pub const fn lines(&self, k: u32) -> u32 {
        (k as u64 * self.bits as u64).div_ceil(CHUNK as u64) as u32
    }

    /// The first k that a line of a chunk has bits of.
    pub fn first_k(&self, line: u32) -> u32 {
        let field = self.fields().filter(|field| field.lowest <= line).last();
        field.map_or(0, |field| (line - field.lowest) * field.depth())
    }

    /// The k that a kernel copies to shared memory as it is, at a time: a chunk, or four lines of
    /// sparse weights.
    pub const fn staged_depth(&self) -> u32 {
        if self.sparse().is_some() { 4 * CHUNK / self.bits } else { CHUNK }
    }

    /// The bytes of such a copy of so many columns: of its lines, and of its records.
    pub fn staged(&self, columns: u32) -> [u32; 2] {
        [self.lines(self.staged_depth()) * VECTOR_BYTES, 4 * self.record_words()]
            .map(|bytes| columns * bytes)
    }

    /// The groups of a record.
    pub const fn groups(&self) -> u32 {
        CHUNK / self.group
    }

    /// What a record has for each group, or once for all.
    pub fn entries(&self) -> impl Iterator<Item = Entry> + Clone + use<> {
        let two_levels = self.scales == Scales::TwoLevel;
        let present =
            [two_levels, two_levels && self.shift == Shift::Min, true, self.shift != Shift::Middle];
        Entry::ALL.into_iter().zip(present).filter_map(|(entry, is)| is.then_some(entry))
    }

    pub const fn entry_type(&self, entry: Entry) -> DType {
        match (entry, self.scales) {
            (Entry::UpperScale | Entry::UpperMin, _) => DType::F16,
            (Entry::Scale, Scales::Plain(dtype) | Scales::Sparse(dtype)) => dtype,
            (Entry::Scale, Scales::TwoLevel) | (Entry::Shift, _) => DType::I8,
        }
    }

    /// The byte of a record at which an entry of `group` lies. The upper level has the first word.
    pub fn entry_at<I: Int>(&self, entry: Entry, group: I) -> I {
        let first = if self.scales == Scales::TwoLevel { 4 } else { 0 };
        let size = self.entry_type(Entry::Scale).size();
        match entry {
            Entry::UpperScale | Entry::UpperMin => group.constant(2 * entry as u32),
            Entry::Scale => group.times(size).plus(first),
            Entry::Shift => group.plus(first + self.groups() * size),
        }
    }

    pub fn record_words(&self) -> u32 {
        let end = |entry| self.entry_at(entry, self.groups()).div_ceil(4);
        if self.sparse().is_some() { CHUNK / 32 } else { self.entries().last().map_or(0, end) }
    }

    /// The codes and the records of k×n weights that start at byte 0. Rows are whole vectors apart.
    pub fn planes(&self, k: u32, n: u32) -> [Layout; 2] {
        let plane = |rows: u32, words: u32| {
            let pitch = words.next_multiple_of(VECTOR_WORDS).into();
            Layout::strided(DType::I32, rows as usize, words as usize, pitch, 1)
        };
        let codes = plane(self.lines(k.next_multiple_of(self.unit())), n * VECTOR_WORDS);
        let records = plane(k.div_ceil(CHUNK), n * self.record_words());
        [codes, records.with_offset(codes.index(codes.rows(), 0))]
    }

    /// The bytes of k×n weights: a whole number of vectors.
    pub fn bytes(&self, k: u32, n: u32) -> u64 {
        let [_, records] = self.planes(k, n);
        4 * records.index(records.rows(), 0)
    }

    /// The planes of valid `weights`, in their buffer and with their batches.
    pub fn planes_of(&self, weights: &Layout) -> [Layout; 2] {
        self.planes(weights.rows() as u32, weights.cols() as u32).map(|plane| {
            plane
                .with_offset(plane.offset() + weights.offset() / 4)
                .with_batches(weights.batches(), weights.batch_strides().map(|bytes| bytes / 4))
                .repeated(weights.repeat())
        })
    }
}
