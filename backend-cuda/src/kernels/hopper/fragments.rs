//! Packed weights, from a stage to the operands that `wgmma` takes for its A.
//!
//! A stage holds, for each chunk, its lines of codes and then its records. A vector is a row to
//! `ldmatrix`, which gives each lane the word with that lane's share of the fragments.

use anygemm_core::internal::packing::{CHUNK, Entry, Packing, VECTOR_BYTES};
use anygemm_core::internal::specialised::PANEL_COLUMNS;
use anygemm_core::internal::types::Types;

use super::wgmma::packed_descriptor;
use crate::kernels::bytes;
use crate::kernels::sparse::Metadata;
use crate::kernels::weights::{Codes, Group, codes_at};
use crate::ptx::{self, Address, Type, Value};

/// A wave's 16 columns of the weights, of which a lane has two, 8 apart. Beside UP they are 8 of B's and the same of UP's.
#[derive(Clone, Copy)]
pub struct Weights<'k> {
    pub packing: Packing,
    /// The columns of a line in the stage, and the bytes from the record of a lane's first column to that of its second.
    columns: u32,
    to_second: u32,
    /// In the first stage: the vector whose address the lane gives to `ldmatrix`, and its first record.
    vector: Value<'k>,
    record: Value<'k>,
    /// Those of the factors of the lane's columns, if the kernel has them.
    pub inverses: [Option<Value<'k>>; 2],
}

/// The words that a lane has read from a stage, for each of its columns.
#[derive(Clone)]
pub struct Chunk<'k> {
    packing: Packing,
    /// One from each line.
    codes: [Vec<Value<'k>>; 2],
    records: [Vec<Value<'k>>; 2],
    inverses: [Option<Value<'k>>; 2],
}

impl<'k> Weights<'k> {
    /// For the wave whose columns start at `first`, in one `chunk` of a tile that has `columns` of each of its `sides`.
    pub fn new(
        packing: Packing,
        [columns, sides]: [u32; 2],
        first: Value<'k>,
        chunk: Value<'k>,
    ) -> Self {
        let (lane, [codes, records]) = (first.ptx.lane(), packing.staged(columns));
        let (start, record) =
            (first.ptx.smem() + chunk * (sides * (codes + records)), 4 * packing.record_words());
        let [to_vector, to_second] =
            if sides > 1 { [codes + records; 2] } else { [8 * VECTOR_BYTES, 8 * record] };
        Self {
            packing,
            columns,
            to_second,
            vector: start
                + (lane / 16 * columns + first + lane % 8) * VECTOR_BYTES
                + lane / 8 % 2 * to_vector,
            record: start + codes + (first + lane / 4) * record,
            inverses: [None; 2],
        }
    }

    /// Reads the stage that starts `offset` bytes after the first.
    pub fn read(&self, offset: Value<'k>) -> Chunk<'k> {
        let (ptx, packing) = (offset.ptx, self.packing);
        let words = ptx.registers(Type::U32, 2 * packing.lines_per_chunk());
        for (line, two_lines) in (0..).step_by(2).zip(words.chunks(4)) {
            let vector =
                Address::shared(self.vector + offset).plus(line * self.columns * VECTOR_BYTES);
            vector.load_matrices(two_lines, false);
        }
        let record = |column: u32| {
            let first = Address::shared(self.record + offset).plus(column * self.to_second);
            first.load_words(packing.record_words(), ptx.always())
        };
        let codes = |half: usize| words[half..].iter().step_by(2).map(|word| word.get()).collect();
        Chunk {
            packing,
            codes: [0, 1].map(codes),
            records: [0, 1].map(record),
            inverses: self.inverses,
        }
    }
}

impl<'k> Chunk<'k> {
    /// The group of `k` in each of the lane's columns.
    pub fn groups(&self, k: u32) -> [Group<'k>; 2] {
        [0, 1].map(|it| Group {
            inverse: self.inverses[it],
            ..Group::at(self.packing, |word| self.records[it][word as usize], k)
        })
    }

    /// The fragment of the 16 k from `k` on, as an operand: its blocks of 8×8, down and then across.
    /// `decode` gives the lane's pair in each.
    pub fn fragment(&self, k: u32, decode: impl Fn(&Group<'k>, Codes<'k>) -> Value<'k>) -> String {
        let block = |(column, k): (usize, u32)| {
            let codes = codes_at(&self.packing, k, |line, _| self.codes[column][line as usize]);
            decode(&self.groups(k)[column], codes)
        };
        ptx::vector(&[(0, k), (1, k), (0, k + 8), (1, k + 8)].map(block))
    }

    /// The same for the 32 k from `k` on, as the bytes of a kernel with these `types`.
    pub fn bytes(&self, k: u32, types: &Types) -> String {
        let block = |(column, k): (usize, u32)| {
            let word = |line| self.codes[column][line as usize];
            bytes::at(&self.packing, types, k, word, || self.groups(k)[column])
        };
        ptx::vector(&[(0, k), (1, k), (0, k + VECTOR_BYTES), (1, k + VECTOR_BYTES)].map(block))
    }
}

/// A warpgroup's rows of sparse weights, which `wgmma` reads from the stage as they are.
#[derive(Clone, Copy)]
pub struct Kept<'k> {
    packing: Packing,
    /// In the first stage: the vector of the warpgroup's first row, and the records of its panel.
    vectors: Value<'k>,
    records: Value<'k>,
    metadata: Metadata<'k>,
}

impl<'k> Kept<'k> {
    /// The warpgroup's rows start at `first` in the tile, and the wave's at `wave_first`.
    pub fn new(packing: Packing, first: Value<'k>, wave_first: Value<'k>) -> Self {
        let [vectors, records] = packing.staged(PANEL_COLUMNS);
        let panel = first.ptx.smem() + first / PANEL_COLUMNS * (vectors + records);
        Self {
            packing,
            vectors: panel + first % PANEL_COLUMNS * VECTOR_BYTES,
            records: panel + vectors,
            metadata: Metadata::new(packing.entry_type(Entry::Scale), wave_first % PANEL_COLUMNS),
        }
    }

    /// The descriptor and the metadata of the slice at `[row, k]`, in the stage that starts `offset`
    /// bytes after the first. That stage starts at `tile_k`, but has the records of a whole chunk.
    pub fn operands(
        &self,
        offset: Value<'k>,
        tile_k: Value<'k>,
        [row, k]: [u32; 2],
    ) -> [Value<'k>; 2] {
        let line_bytes = PANEL_COLUMNS * VECTOR_BYTES;
        let vectors =
            self.vectors + offset + (self.packing.lines(k) * line_bytes + row * VECTOR_BYTES);
        let records = self.records + offset + tile_k % CHUNK / 8;
        [packed_descriptor(vectors, line_bytes), self.metadata.load(records, row, k)]
    }
}
