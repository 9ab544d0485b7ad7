//! A column of weights on its way into the packed form.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::strip::Strip;
use super::vectors::{self, Vector};
use super::zeroed;
use crate::internal::packing::{CHUNK, Entry, Packing, SUPER_GROUP, Scales, Shift};
use crate::{DType, Result, WeightFormat};

/// Columns that are worked on together, so that whole cache lines of the planes are.
pub const PANEL: usize = 16;

/// Fills in some neighbouring columns of one matrix, given the number of the first among those of
/// all the matrices.
pub(super) type Fill<'a> = dyn Fn(usize, &mut [Column]) -> Result<()> + Send + Sync + 'a;

/// One column, with room for whole chunks. A reader fills in what its format has, for the k that there are.
pub struct Column {
    /// A byte for each. Of sparse weights, the bytes of the values that are kept.
    pub codes: Vec<u8>,
    /// For each group of the format, the little-endian bytes that a record has. Of sparse weights,
    /// for each four k a nibble with the positions of the two that are kept.
    pub scales: Vec<u8>,
    /// Likewise each group's min or zero. A zero that is a code is given as that code.
    pub shifts: Vec<u8>,
    /// For each [`SUPER_GROUP`], the word of the upper level.
    pub uppers: Vec<[u8; 4]>,
    /// The vector of each line.
    lines: Vec<Vector>,
    pub(super) packing: Packing,
    /// The k of one of the format's groups, and of the column.
    pub(super) group: usize,
    pub(super) k: usize,
}

impl Column {
    pub(super) fn new(format: WeightFormat, k: usize) -> Result<Self> {
        let (packing, depth) = (Packing::of(format), k.next_multiple_of(CHUNK as usize));
        let [scales, shifts] =
            Self::bytes_per_chunk(&packing).map(|it| it * (depth / CHUNK as usize));
        Ok(Self {
            codes: zeroed(depth as u64)?,
            scales: zeroed(scales as u64)?,
            shifts: zeroed(shifts as u64)?,
            uppers: zeroed(depth as u64 / u64::from(SUPER_GROUP))?,
            lines: zeroed(packing.lines(depth as u32).into())?,
            packing,
            group: format.group().unwrap_or(depth),
            k,
        })
    }

    /// Those of the scales, and of the shifts that have bytes of their own.
    pub(super) fn bytes_per_chunk(packing: &Packing) -> [usize; 2] {
        let bytes = |entry| (packing.groups() * packing.entry_type(entry).size()) as usize;
        match (packing.scales, packing.shift) {
            (Scales::Sparse(_), _) => [CHUNK as usize / 8, 0],
            (Scales::Nibbles, _) | (_, Shift::Middle) => [bytes(Entry::Scale), 0],
            _ => [Entry::Scale, Entry::Shift].map(bytes),
        }
    }

    /// Takes the codes from bytes that hold them in the order of k, the first lowest.
    pub fn set_codes(&mut self, bytes: &[u8]) {
        fn split<const EACH: usize>(bytes: &[u8], codes: &mut [u8]) {
            let bits = 8 / EACH;
            for (codes, byte) in codes.as_chunks_mut::<EACH>().0.iter_mut().zip(bytes) {
                *codes = std::array::from_fn(|at| byte >> (at * bits) & u8::MAX >> (8 - bits));
            }
        }
        match self.packing.bits {
            2 => split::<4>(bytes, &mut self.codes),
            4 => split::<2>(bytes, &mut self.codes),
            _ => split::<1>(bytes, &mut self.codes),
        }
    }

    /// Sets the scales or the float zeros of a format of one level to `values` times `unit`. The error is
    /// the first value that the entry's type can't hold.
    pub fn set_floats(&mut self, entry: Entry, values: &[f32], unit: f32) -> Result<(), f32> {
        const BATCH: usize = 64;
        let dtype = self.packing.entry_type(entry);
        let bytes = if entry == Entry::Scale { &mut self.scales } else { &mut self.shifts };
        for (values, to) in
            values.chunks(BATCH).zip(bytes.chunks_mut(BATCH * dtype.size() as usize))
        {
            let mut wanted = [0.0; BATCH];
            wanted.iter_mut().zip(values).for_each(|(it, value)| *it = value * unit);
            let (wanted, mut kept) = (&wanted[..values.len()], wanted);
            let kept = &mut kept[..values.len()];
            match dtype {
                DType::F16 => narrow(&mut [f16::ZERO; BATCH][..kept.len()], kept, to),
                DType::Bf16 => narrow(&mut [bf16::ZERO; BATCH][..kept.len()], kept, to),
                _ => to[..4 * kept.len()].copy_from_slice(bytemuck::cast_slice(kept)),
            }
            let is_lost = |at: &usize| wanted[*at] != kept[*at] && !wanted[*at].is_nan();
            if wanted != kept
                && let Some(at) = (0..kept.len()).find(is_lost)
            {
                return Err(values[at]);
            }
        }
        Ok(())
    }

    /// Completes what a reader has filled in: afterwards the column has its lines, and each group of a record
    /// its entries.
    fn finish(&mut self) {
        let packing = self.packing;
        if packing.sparse().is_some() {
            return self
                .lines
                .iter_mut()
                .zip(self.codes.as_chunks().0)
                .for_each(|(line, kept)| *line = *kept);
        }
        let last = self.codes[self.k - 1];
        self.codes[self.k..].fill(last);
        vectors::pack_all(packing.bits, &self.codes, &mut self.lines);
        let (own, groups) = (packing.group as usize, self.k.div_ceil(packing.group as usize));
        if self.group != own {
            let sizes = Self::bytes_per_chunk(&packing).map(|it| it / packing.groups() as usize);
            for (bytes, size) in [&mut self.scales, &mut self.shifts].into_iter().zip(sizes) {
                let repeat = match size {
                    0 => continue,
                    1 => repeat::<1>,
                    2 => repeat::<2>,
                    _ => repeat::<4>,
                };
                repeat(&mut bytes[..groups * size], self.group / own);
            }
        }
        if packing.shift == Shift::Zero {
            let middle = packing.middle() as u8;
            self.shifts[..groups].iter_mut().for_each(|zero| *zero = zero.wrapping_sub(middle));
        }
    }
}

/// Writes the lines and the records of a strip through as many `columns`.
pub(super) fn write(fill: &Fill<'_>, columns: &mut [Column], strip: &mut Strip<'_>) -> Result<()> {
    let (columns, record_bytes) = (&mut columns[..strip.columns.len()], strip.record_bytes());
    for (first, panel) in strip.columns.clone().step_by(PANEL).zip(columns.chunks_mut(PANEL)) {
        fill(first, panel)?;
        panel.iter_mut().for_each(Column::finish);
    }
    let own: Vec<_> = columns.iter().map(|column| &column.lines[..]).collect();
    for (line, row) in strip.lines.iter_mut().enumerate() {
        row.iter_mut().zip(&own).for_each(|(to, lines)| *to = lines[line]);
    }
    for (chunk, row) in strip.records.iter_mut().enumerate() {
        write_records(&strip.packing, chunk, columns, row, record_bytes);
    }
    Ok(())
}

fn write_records(packing: &Packing, chunk: usize, columns: &[Column], row: &mut [u8], size: usize) {
    /// A copy of a length that the compiler knows needs no call.
    #[inline(always)]
    fn copy<'c, const LENGTH: usize>(
        from: impl Iterator<Item = &'c [u8]>,
        nth: usize,
        to: &mut [u8],
        size: usize,
    ) {
        for (col, bytes) in from.enumerate() {
            to[col * size..][..LENGTH].copy_from_slice(&bytes.as_chunks::<LENGTH>().0[nth]);
        }
    }
    #[inline(always)]
    fn place<'c>(
        from: impl Iterator<Item = &'c [u8]>,
        [nth, length]: [usize; 2],
        to: &mut [u8],
        size: usize,
    ) {
        match length {
            0 => {}
            1 => copy::<1>(from, nth, to, size),
            2 => copy::<2>(from, nth, to, size),
            4 => copy::<4>(from, nth, to, size),
            8 => copy::<8>(from, nth, to, size),
            16 => copy::<16>(from, nth, to, size),
            _ => copy::<32>(from, nth, to, size),
        }
    }
    let ([scales, shifts], columns) = (Column::bytes_per_chunk(packing), columns.iter());
    let upper = if packing.has_two_levels() { 4 } else { 0 };
    if upper + scales + shifts < size {
        row.fill(0);
    }
    place(columns.clone().map(|it| it.uppers.as_flattened()), [chunk / 2, upper], row, size);
    place(columns.clone().map(|it| &it.scales[..]), [chunk, scales], &mut row[upper..], size);
    place(columns.map(|it| &it.shifts[..]), [chunk, shifts], &mut row[upper + scales..], size);
}

/// Fills `bytes` with their first entries, `each` times in a row.
fn repeat<const SIZE: usize>(bytes: &mut [u8], each: usize) {
    let entries = bytes.as_chunks_mut::<SIZE>().0;
    let mut from = entries.len().div_ceil(each) - 1;
    for to in (0..entries.len()).rev() {
        from -= usize::from(to < from * each);
        entries[to] = entries[from];
    }
}

/// Rounds `values` through `halves`, whose bytes go `to` the start of some.
fn narrow<T: bytemuck::Pod>(halves: &mut [T], values: &mut [f32], to: &mut [u8])
where
    [T]: HalfFloatSliceExt,
{
    halves.convert_from_f32_slice(values);
    halves.convert_to_f32_slice(values);
    to[..size_of_val(halves)].copy_from_slice(bytemuck::cast_slice(halves));
}
