//! A column of weights as plain numbers, and its way into the packed form and back.

use std::ops::Range;

use super::{sparse, zeroed};
use crate::internal::packing::{
    CHUNK, Entry, Field, Packing, SUPER_GROUP, Shift, VECTOR_BYTES, VECTOR_WORDS,
};
use crate::{Layout, Result, WeightFormat};

/// Columns that are worked on together, so that whole cache lines of the planes are.
pub(super) const PANEL: usize = 16;

type Vector = [u32; VECTOR_WORDS as usize];

/// One column, padded to whole chunks.
pub(super) struct Column {
    /// Of sparse weights, the bytes of the values that are kept.
    pub codes: Vec<u8>,
    /// Of sparse weights: for each four k, a nibble with the positions of the two that are kept.
    pub positions: Vec<u8>,
    /// For each group of the format. Those of two levels are whole numbers.
    pub scales: Vec<f32>,
    /// The zero point or the min of each group.
    pub shifts: Vec<u8>,
    /// For each [`SUPER_GROUP`]: what multiplies its scales, and its mins.
    pub uppers: Vec<[f32; 2]>,
    /// The k of a group.
    pub group: usize,
}

impl Column {
    pub fn new(format: WeightFormat, k: usize) -> Result<Self> {
        let depth = k.next_multiple_of(CHUNK as usize);
        let group = format.group().unwrap_or(depth);
        let groups = depth.div_ceil(group) as u64;
        Ok(Self {
            codes: zeroed(depth as u64)?,
            positions: zeroed(format.sparse_type().map_or(0, |_| depth as u64 / 8))?,
            scales: zeroed(groups)?,
            shifts: zeroed(groups)?,
            uppers: zeroed(depth as u64 / u64::from(SUPER_GROUP))?,
            group,
        })
    }

    /// Makes the weights from `k` on zero.
    pub fn pad(&mut self, packing: &Packing, k: usize) {
        let own_zero = self.shifts.get(k / self.group).filter(|_| packing.shift == Shift::Zero);
        self.codes[k..].fill(own_zero.copied().unwrap_or(packing.middle() as u8));
    }
}

/// Where the vectors and the records of one matrix lie.
pub(super) struct Planes {
    packing: Packing,
    k: u32,
    codes: Layout,
    records: Layout,
}

impl Planes {
    pub fn of(format: WeightFormat, weights: &Layout) -> Self {
        let packing = Packing::of(format);
        let [codes, records] = packing.planes_of(weights);
        Self { packing, k: weights.rows() as u32, codes, records }
    }

    /// The vectors of a column's chunk: each one's field, its k in the chunk, and its bytes.
    #[inline]
    fn for_each_vector(
        &self,
        chunk: u32,
        col: usize,
        mut visit: impl FnMut(Field, Range<usize>, Range<usize>),
    ) {
        let stored = self.k.next_multiple_of(self.packing.unit());
        for field in self.packing.fields() {
            let depth = field.depth();
            for k in (0..CHUNK.min(stored - chunk * CHUNK)).step_by(depth as usize) {
                let line = chunk * self.packing.lines_per_chunk() + field.place(k)[0];
                let at = 4 * self.codes.index(line as usize, col * VECTOR_WORDS as usize) as usize;
                visit(field, k as usize..(k + depth) as usize, at..at + VECTOR_BYTES as usize);
            }
        }
    }

    fn record(&self, chunk: u32, col: usize) -> Range<usize> {
        let words = self.packing.record_words() as usize;
        let at = 4 * self.records.index(chunk as usize, col * words) as usize;
        at..at + 4 * words
    }

    /// Packs columns, from column `first` on, into a matrix of zeros.
    pub fn write(&self, matrix: &mut [u8], first: usize, columns: &[Column]) {
        for chunk in 0..self.k.div_ceil(CHUNK) {
            for (col, column) in (first..).zip(columns) {
                if self.packing.sparse().is_some() {
                    self.write_sparse(matrix, chunk, col, column);
                    continue;
                }
                let codes = &column.codes[(chunk * CHUNK) as usize..];
                self.for_each_vector(chunk, col, |field, ks, bytes| {
                    let vector = pack_vector(field, &codes[ks]).map(u32::to_le_bytes);
                    matrix[bytes].copy_from_slice(vector.as_flattened());
                });
                self.write_record(&mut matrix[self.record(chunk, col)], chunk * CHUNK, column);
            }
        }
    }

    fn write_sparse(&self, matrix: &mut [u8], chunk: u32, col: usize, column: &Column) {
        let first_k = (chunk * CHUNK) as usize;
        self.for_each_vector(chunk, col, |_, ks, bytes| {
            matrix[bytes].copy_from_slice(&column.codes[self.kept(first_k + ks.start)]);
        });
        let record = &mut matrix[self.record(chunk, col)];
        record.copy_from_slice(&column.positions[first_k / 8..][..record.len()]);
    }

    /// Among the bytes that a sparse column keeps, those of the vector that starts at `k`.
    fn kept(&self, k: usize) -> Range<usize> {
        let start = k / 8 * self.packing.bits as usize;
        start..start + VECTOR_BYTES as usize
    }

    fn write_record(&self, record: &mut [u8], first_k: u32, column: &Column) {
        let packing = &self.packing;
        for group in 0..packing.groups().min((self.k - first_k).div_ceil(packing.group)) {
            let source = (first_k + group * packing.group) as usize / column.group;
            for entry in packing.entries() {
                let value = match entry {
                    Entry::Scale => column.scales[source],
                    Entry::Shift => f32::from(column.shifts[source]) - packing.middle() as f32,
                    _ if group > 0 => continue,
                    upper => column.uppers[(first_k / SUPER_GROUP) as usize][upper as usize],
                };
                let to = &mut record[packing.entry_at(entry, group) as usize..];
                packing.entry_type(entry).store(to, 0, value.into());
            }
        }
    }

    /// The values of a column's chunk, as many as `to` holds.
    fn read<T: From<f32>>(&self, matrix: &[u8], chunk: u32, col: usize, to: &mut [T]) {
        let mut codes = [0; CHUNK as usize];
        if let Some(dtype) = self.packing.sparse() {
            self.for_each_vector(chunk, col, |_, ks, bytes| {
                codes[self.kept(ks.start)].copy_from_slice(&matrix[bytes]);
            });
            return sparse::expand(dtype, &codes, &matrix[self.record(chunk, col)], to);
        }
        self.for_each_vector(chunk, col, |field, ks, bytes| {
            let words = matrix[bytes].as_chunks().0;
            unpack_vector(
                field,
                std::array::from_fn(|it| u32::from_le_bytes(words[it])),
                &mut codes[ks],
            );
        });
        let (record, packing) = (&matrix[self.record(chunk, col)], self.packing);
        let depth = packing.group as usize;
        for (index, (to, codes)) in (0_u32..).zip(to.chunks_mut(depth).zip(codes.chunks(depth))) {
            let group = packing.group(|entry| {
                packing
                    .entry_type(entry)
                    .load(&record[packing.entry_at(entry, index) as usize..], 0)
                    as f32
            });
            for (to, &code) in to.iter_mut().zip(codes) {
                *to = T::from(packing.weight((code.into(), 0), group));
            }
        }
    }
}

/// Each run of eight codes gives a pair to every word, at the same bit.
#[inline]
fn pack_vector(field: Field, codes: &[u8]) -> Vector {
    let (mask, mut vector) = (((1 << field.bits) - 1) * 0x1_0001, Vector::default());
    for (run, codes) in (0..).zip(codes.as_chunks::<8>().0) {
        for (word, &[even, odd]) in vector.iter_mut().zip(codes.as_chunks().0) {
            let pair = u32::from(even) | u32::from(odd) << 16;
            *word |= (pair >> field.lowest & mask) << (run * field.bits);
        }
    }
    vector
}

/// Adds one field to the codes.
#[inline]
fn unpack_vector(field: Field, vector: Vector, codes: &mut [u8]) {
    let mask = ((1 << field.bits) - 1) * 0x1_0001;
    for (run, codes) in (0..).zip(codes.as_chunks_mut::<8>().0) {
        for (word, [even, odd]) in vector.into_iter().zip(codes.as_chunks_mut().0) {
            let pair = (word >> (run * field.bits) & mask) << field.lowest;
            (*even, *odd) = (*even | pair as u8, *odd | (pair >> 16) as u8);
        }
    }
}

/// Fills `to`, column after column, with a block of the first matrix of valid `weights` that lie
/// in `bytes`. The rows start at a multiple of [`CHUNK`].
pub fn dequantize_block<T: From<f32>>(
    bytes: &[u8],
    weights: &Layout,
    rows: Range<usize>,
    cols: Range<usize>,
    to: &mut [T],
) {
    let planes = Planes::of(weights.format().expect("the weights are packed"), weights);
    let (depth, chunk) = (rows.len(), CHUNK as usize);
    for (first, panel) in cols.step_by(PANEL).zip(to.chunks_mut(PANEL * depth)) {
        for k in (0..depth).step_by(chunk) {
            for (col, column) in (first..).zip(panel.chunks_mut(depth)) {
                let to = &mut column[k..depth.min(k + chunk)];
                planes.read(bytes, ((rows.start + k) / chunk) as u32, col, to);
            }
        }
    }
}
