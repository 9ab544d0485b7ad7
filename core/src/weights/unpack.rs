//! From the packed form back to numbers, on the host.

use std::ops::Range;

use super::column::PANEL;
use super::sparse;
use super::vectors::{self, Codes};
use crate::internal::packing::{CHUNK, Entry, Packing, VECTOR_WORDS, Values};
use crate::{DType, Layout};

/// Fills `to`, column after column, with a block of the first matrix of valid `weights` that lie
/// in `bytes`. The rows start at a multiple of [`CHUNK`]. Sorted weights stay sorted.
pub fn dequantize_block<T: From<f32>>(
    bytes: &[u8],
    weights: &Layout,
    rows: Range<usize>,
    cols: Range<usize>,
    to: &mut [T],
) {
    let packing = Packing::of(weights.format().expect("the weights are packed"));
    let [lines, records, factors, _] = packing.planes_of(weights);
    let (depth, words) = (rows.len(), packing.record_words() as usize);
    let read = |chunk: usize, col: usize, to: &mut [f32; CHUNK as usize]| {
        let mut codes = [0; CHUNK as usize];
        let first = chunk * packing.bits as usize;
        for line in first..lines.rows().min(first + packing.bits as usize) {
            let vector = &bytes[4 * lines.index(line, col * VECTOR_WORDS as usize) as usize..];
            let (line, vector) = (line - first, &vector.as_chunks().0[0]);
            match packing.sparse() {
                Some(_) => codes.as_chunks_mut().0[line] = *vector,
                None => vectors::unpack(&packing, line as u32, vector, &mut codes),
            }
        }
        let record = &bytes[4 * records.index(chunk, col * words) as usize..][..4 * words];
        match packing.sparse() {
            Some(dtype) => sparse::expand(dtype, &codes, record, to),
            None => decode_chunk(&packing, &codes, record, to),
        }
        if packing.outer {
            let outer = DType::F32.load(bytes, factors.index(0, col)) as f32;
            to.iter_mut().for_each(|weight| *weight *= outer);
        }
    };
    let mut weights = [0.0; CHUNK as usize];
    for (first, panel) in cols.step_by(PANEL).zip(to.chunks_mut(PANEL * depth)) {
        for k in (0..depth).step_by(weights.len()) {
            for (col, column) in (first..).zip(panel.chunks_mut(depth)) {
                read((rows.start + k) / weights.len(), col, &mut weights);
                column[k..].iter_mut().zip(&weights).for_each(|(to, &weight)| *to = weight.into());
            }
        }
    }
}

/// The weights of a chunk, without any outer scale.
pub(super) fn decode_chunk(packing: &Packing, codes: &Codes, record: &[u8], to: &mut [f32]) {
    let depth = packing.group as usize;
    for (index, (to, codes)) in (0_u32..).zip(to.chunks_mut(depth).zip(codes.chunks(depth))) {
        let read = |entry: Entry| {
            let (dtype, bytes) =
                (packing.entry_type(entry), &record[packing.entry_at(entry, index) as usize..]);
            match dtype {
                DType::I8 => f32::from(packing.entry_bits(entry, u32::from(bytes[0])) as i8),
                _ => dtype.load(bytes, 0) as f32,
            }
        };
        let group = packing.group(read, None);
        let pairs = to.iter_mut().zip(codes);
        let weight = |value: f32| packing.weight((value, 0), group);
        match packing.values {
            Values::Whole => pairs.for_each(|(to, &code)| *to = weight(code.into())),
            Values::Table(table) => {
                let values = table.values();
                pairs.for_each(|(to, &code)| *to = weight(values[usize::from(code)]));
            }
            Values::Fp8 => {
                pairs.for_each(|(to, &code)| *to = weight(DType::Fp8.decode(code.into()) as f32))
            }
        }
    }
}
