//! The one form in which quantised or sparse weights lie on a device. It isn't a storage format.
//!
//! Weights of k×n are row-major *planes*, one after the other. In each, the columns of B stand side by
//! side, so that neighbouring threads read neighbouring words.
//!
//! - **Codes.** A row of the plane is a *line*: a vector of four words for each column, with some of
//!   that column's k. Word w of a vector has the k that are 2w and 2w + 1 modulo 8, the even ones in
//!   its low half and the odd ones in its high half. So a shift and a mask give a pair of 16-bit
//!   numbers, and it is the pair that a lane of NVIDIA's matrix instructions takes. A code is cut into
//!   *fields* of 8, 4, 2 or 1 bits, the widest lowest, and each field has lines of its own. A word
//!   of a narrow field has its codes a nibble apart, as one of 4 bits has, and later codes between
//!   them. So a shift and a mask for each field join several codes at once.
//! - **Records.** A row has a *record* for each column: all the scales of one *chunk* of 128 k.
//!   Wider groups repeat their scale in each chunk.
//! - **Factors.** One row. A column's *factor* is the power of two that brings its weights into the
//!   range of f16. A kernel that rounds them to f16 divides their scales by it, and its epilogue
//!   multiplies by it. In a format that has an outer scale, whose weights are in range without that,
//!   the factor is the outer scale, and every epilogue multiplies by it.
//! - **Order.** Only sorted weights have this row: for each k, the column of A that it meets.
//!
//! No weight past k is larger than those before it, since it would overflow f16, and make NaN of the
//! zero that it meets. The last group repeats its last code, and later groups have scales of zero.
//!
//! 2:4 sparse weights have codes and records. A vector has the values that are kept, in the order of k:
//! 8 of 16 bits, or 16 bytes. A record has 32 nibbles, the lowest first, one for each four k. Its low
//! two bits are the position of the first value that is kept, and its high two bits, which are
//! greater, that of the second. This is the metadata of NVIDIA's and AMD's instructions. Past k, the
//! values are zero and the positions valid.

use super::index::Int;
pub use super::smem::VECTOR_BYTES;
pub use crate::format::{Scales, Shift, Values};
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
    /// The k that share a scale in a record: a power of two from 8 to [`CHUNK`].
    pub group: u32,
    pub values: Values,
    pub scales: Scales,
    pub shift: Shift,
    pub outer: bool,
    pub sorted: bool,
}

/// A number in a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Entry {
    /// What all the scales of two levels are multiplied by, and all the mins.
    UpperScale,
    UpperMin,
    Scale,
    /// A group's min, its float zero, or how far its zero is from the middle code.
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
    /// The field of so many `bits`, a power of two, if a code of `all` bits has one.
    pub const fn of(all: u32, bits: u32) -> Option<Self> {
        if all & bits == 0 { None } else { Some(Self { bits, lowest: all - all % (2 * bits) }) }
    }

    /// The k of a vector.
    pub const fn depth(&self) -> u32 {
        8 * VECTOR_BYTES / self.bits
    }

    /// Where the field of the code at `k` in a chunk lies: the line in the chunk, the word in the
    /// vector, and the bit in the word. A chunk has as many lines of a field as the field has bits.
    #[inline]
    pub fn place<I: Int>(&self, k: I) -> [I; 3] {
        let apart = self.bits.max(4);
        // The k that a word takes before it goes back to fill the bits between their codes.
        let turn = 8 * VECTOR_BYTES / apart;
        let between = k.modulo(self.depth()).over(turn).times(self.bits);
        let bit = k.modulo(turn).over(8).times(apart) + k.modulo(2).times(16);
        let bit = if self.bits < apart { bit + between } else { bit };
        [k.over(self.depth()).plus(self.lowest), k.modulo(8).over(2), bit]
    }
}

impl Packing {
    pub fn of(format: WeightFormat) -> Self {
        let groups = format.group().unwrap_or(0) as u32 | CHUNK;
        let group = 1 << groups.trailing_zeros();
        let WeightFormat { values, scales, shift, outer, sorted, .. } = format;
        Self { bits: format.bits(), group, values, scales, shift, outer, sorted }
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
        [8, 4, 2, 1].into_iter().filter_map(move |bits| Field::of(all, bits))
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

    /// The field that has a line of a chunk. The lines of all fields are in the order of their bits.
    pub const fn field_of(&self, line: u32) -> Field {
        let bits = 1 << (self.bits ^ line).ilog2();
        Field { bits, lowest: self.bits - self.bits % (2 * bits) }
    }

    /// The first k that a line of a chunk has bits of.
    pub const fn first_k(&self, line: u32) -> u32 {
        let field = self.field_of(line);
        (line - field.lowest) * field.depth()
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

    pub const fn has_two_levels(&self) -> bool {
        matches!(self.scales, Scales::TwoLevel | Scales::Nibbles)
    }

    /// What a record has for each group, or once for all.
    pub fn entries(&self) -> impl Iterator<Item = Entry> + Clone + use<> {
        let two_levels = self.has_two_levels();
        let present =
            [two_levels, two_levels && self.shift == Shift::Min, true, self.shift != Shift::Middle];
        Entry::ALL.into_iter().zip(present).filter_map(|(entry, is)| is.then_some(entry))
    }

    pub const fn entry_type(&self, entry: Entry) -> DType {
        match (entry, self.scales, self.shift) {
            // The upper level has a word, which a scale that is alone fills.
            (Entry::UpperScale | Entry::UpperMin, _, Shift::Min) => DType::F16,
            (Entry::UpperScale | Entry::UpperMin, ..) => DType::F32,
            (Entry::Shift, _, Shift::Zero) | (_, Scales::TwoLevel | Scales::Nibbles, _) => {
                DType::I8
            }
            (_, Scales::Plain(dtype) | Scales::Sparse(dtype), _) => dtype,
        }
    }

    /// The byte of a record at which an entry of `group` lies.
    pub fn entry_at<I: Int>(&self, entry: Entry, group: I) -> I {
        let first = if self.has_two_levels() { 4 } else { 0 };
        let size = |entry| self.entry_type(entry).size();
        match entry {
            Entry::UpperScale | Entry::UpperMin => group.constant(2 * entry as u32),
            Entry::Shift if self.scales != Scales::Nibbles => {
                group.times(size(entry)).plus(first + self.groups() * size(Entry::Scale))
            }
            _ => group.times(size(entry)).plus(first),
        }
    }

    /// An entry's bits, from a word that has the bytes at its place lowest.
    pub fn entry_bits<I: Int>(&self, entry: Entry, word: I) -> I {
        match (self.scales, entry) {
            (Scales::Nibbles, Entry::Scale) => word.modulo(16),
            (Scales::Nibbles, Entry::Shift) => word.over(16).modulo(16),
            _ => word,
        }
    }

    /// The type of the factors. Where scales are f16, a byte has range enough.
    pub const fn factor_type(&self) -> DType {
        match self.scales {
            _ if self.outer => DType::F32,
            Scales::Plain(DType::Bf16 | DType::F32) => DType::F32,
            _ => DType::Bf8,
        }
    }

    pub fn record_words(&self) -> u32 {
        let end = |entry| self.entry_at(entry, self.groups()).div_ceil(4);
        if self.sparse().is_some() { CHUNK / 32 } else { self.entries().last().map_or(0, end) }
    }

    /// Of the codes and the records.
    pub fn bytes_per_weight(&self) -> f64 {
        f64::from(self.bits) / 8.0 + f64::from(4 * self.record_words()) / f64::from(CHUNK)
    }

    /// The codes, the records, the factors and the order of k×n weights that start at byte 0. Rows
    /// are whole vectors apart.
    #[inline]
    pub fn planes(&self, k: u32, n: u32) -> [Layout; 4] {
        self.planes_and_end(k, n).0
    }

    /// The bytes of k×n weights: a whole number of vectors.
    pub fn bytes(&self, k: u32, n: u32) -> u64 {
        self.planes_and_end(k, n).1
    }

    #[inline]
    fn planes_and_end(&self, k: u32, n: u32) -> ([Layout; 4], u64) {
        let mut end = 0;
        let mut plane = |dtype: DType, rows: u32, cols: u32| {
            let (size, start) = (u64::from(dtype.size()), end);
            let pitch = (u64::from(cols) * size).next_multiple_of(VECTOR_BYTES.into());
            end += pitch * u64::from(rows);
            Layout::strided(dtype, rows as usize, cols as usize, (pitch / size) as i64, 1)
                .with_offset(start / size)
        };
        let planes = [
            plane(DType::I32, self.lines(k.next_multiple_of(self.unit())), n * VECTOR_WORDS),
            plane(DType::I32, k.div_ceil(CHUNK), n * self.record_words()),
            plane(self.factor_type(), (k > 0 && self.sparse().is_none()).into(), n),
            plane(DType::I32, (n > 0 && self.sorted).into(), k),
        ];
        (planes, end)
    }

    /// The planes of valid `weights`, in their buffer and with their batches.
    pub fn planes_of(&self, weights: &Layout) -> [Layout; 4] {
        self.planes(weights.rows() as u32, weights.cols() as u32).map(|plane| {
            let size = plane.dtype().size();
            let strides = weights.batch_strides().map(|bytes| bytes / i64::from(size));
            plane
                .with_offset(plane.offset() + weights.offset() / u64::from(size))
                .with_batches(weights.batches(), strides)
                .repeated(weights.repeat())
        })
    }
}
