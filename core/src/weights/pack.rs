//! From columns to the rows of the planes, on all cores.

use std::ops::Range;

use super::column::{Column, PANEL};
use crate::internal::packing::{CHUNK, Field, Packing, VECTOR_BYTES};
use crate::{Layout, Result, WeightFormat};

/// Fills in some neighbouring columns of one matrix, given the number of the first among those of
/// all the matrices.
pub(super) type Fill<'a> = dyn Fn(usize, &mut [Column]) -> Result<()> + Send + Sync + 'a;

pub(super) type Vector = [u8; VECTOR_BYTES as usize];

/// About the weights that a thread packs at a time.
const TASK_WEIGHTS: usize = 1 << 21;

/// Some neighbouring columns of one matrix.
struct Task<'b> {
    /// Among those of all the matrices.
    columns: Range<usize>,
    /// Their part of each row of the codes, of the records and of the factors.
    planes: [Vec<&'b mut [u8]>; 3],
}

/// Packs gapless k×n matrices into `bytes`, from column `first` of `fill` on. It writes all but the order.
pub(super) fn pack(
    format: WeightFormat,
    [k, n]: [usize; 2],
    first: usize,
    fill: &Fill<'_>,
    bytes: &mut [u8],
) -> Result<()> {
    let packing = Packing::of(format);
    let (planes, size) = (packing.planes(k as u32, n as u32), packing.bytes(k as u32, n as u32));
    let width = (TASK_WEIGHTS / k).next_multiple_of(PANEL).max(4 * PANEL);
    let run = |task: Task<'_>| task.run(format, k, fill);
    let matrix = |(index, bytes)| {
        let first = first + index * n;
        each(tasks(&planes, first..first + n, width, bytes), k * n, run)
    };
    let weights = bytes.len() / size as usize * k * n;
    each(bytes.chunks_mut(size as usize).enumerate().collect(), weights, matrix)
}

/// Gives the error of the first item that has one.
fn each<T: Send>(
    items: Vec<T>,
    weights: usize,
    run: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    if items.len() > 1 && weights > TASK_WEIGHTS {
        #[cfg(not(target_family = "wasm"))]
        {
            use rayon::prelude::*;
            return items.into_par_iter().map(&run).find_first(Result::is_err).unwrap_or(Ok(()));
        }
    }
    items.into_iter().try_for_each(run)
}

/// Shares one matrix out, `width` columns at a time.
fn tasks<'b>(
    planes: &[Layout; 4],
    columns: Range<usize>,
    width: usize,
    bytes: &'b mut [u8],
) -> Vec<Task<'b>> {
    let task = |first: usize| Task {
        columns: first..columns.end.min(first + width),
        planes: Default::default(),
    };
    let (mut tasks, mut rest): (Vec<_>, _) =
        (columns.clone().step_by(width).map(task).collect(), bytes);
    for (index, plane) in planes[..3].iter().enumerate() {
        let size = plane.dtype().size() as usize;
        let (pitch, used) = (plane.row_stride() as usize * size, plane.cols() * size);
        for _ in 0..plane.rows() {
            let (row, gap) =
                rest.split_off_mut(..pitch).expect("the plane is inside").split_at_mut(used);
            gap.fill(0);
            let parts = row.chunks_mut(width.min(columns.len()) * (used / columns.len()));
            tasks.iter_mut().zip(parts).for_each(|(task, part)| task.planes[index].push(part));
        }
    }
    tasks
}

impl Task<'_> {
    fn run(mut self, format: WeightFormat, k: usize, fill: &Fill<'_>) -> Result<()> {
        let (packing, count) = (Packing::of(format), self.columns.len());
        let columns = (0..count.min(PANEL)).map(|_| Column::new(format, k));
        let mut columns = columns.collect::<Result<Vec<_>>>()?;
        let [lines, records, factors] = &mut self.planes;
        for done in (0..count).step_by(PANEL) {
            let columns = &mut columns[..PANEL.min(count - done)];
            fill(self.columns.start + done, columns)?;
            if let [factors] = &mut factors[..] {
                for (at, column) in (done as u64..).zip(&mut *columns) {
                    column.finish();
                    packing.factor_type().store(factors, at, column.factor.into());
                }
            }
            for (index, line) in lines.iter_mut().enumerate() {
                write_line(&packing, index, columns, &mut line.as_chunks_mut().0[done..]);
            }
            let record_bytes = 4 * packing.record_words() as usize;
            for (chunk, row) in records.iter_mut().enumerate() {
                write_records(
                    &packing,
                    chunk,
                    columns,
                    &mut row[done * record_bytes..],
                    record_bytes,
                );
            }
        }
        Ok(())
    }
}

fn write_line(packing: &Packing, index: usize, columns: &[Column], to: &mut [Vector]) {
    fn each<const DEPTH: usize>(
        columns: &[Column],
        at: usize,
        to: &mut [Vector],
        make: impl Fn(&[u8; DEPTH]) -> Vector,
    ) {
        for (column, to) in columns.iter().zip(to) {
            *to = make(&column.codes.as_chunks().0[at]);
        }
    }
    if packing.sparse().is_some() {
        return each(columns, index, to, |kept| *kept);
    }
    let (chunk, line) = (index / packing.bits as usize, index as u32 % packing.bits);
    let Field { bits, lowest } = packing.field_of(line);
    let at = chunk * bits as usize + (line - lowest) as usize;
    match bits {
        8 => each(columns, at, to, |codes: &[u8; 16]| interleave(codes)),
        4 => each::<32>(columns, at, to, |codes| narrow_vector(codes, lowest)),
        2 => each::<64>(columns, at, to, |codes| narrow_vector(codes, lowest)),
        _ => each::<128>(columns, at, to, |codes| narrow_vector(codes, lowest)),
    }
}

/// The bytes of the first half and of the second, in turn.
#[inline(always)]
fn interleave(bytes: &Vector) -> Vector {
    std::array::from_fn(|at| bytes[at / 2 + at % 2 * 8])
}

/// The vector of a field of at most 4 bits, as [`Field::place`] has it.
#[inline(always)]
fn narrow_vector<const DEPTH: usize>(codes: &[u8; DEPTH], lowest: u32) -> Vector {
    let bits = CHUNK as usize / DEPTH;
    let (mask, mut nibbles) = (u64::MAX / 255 * ((1 << bits) - 1), [0; 4]);
    for (at, codes) in codes.as_chunks().0.iter().enumerate() {
        nibbles[at % 4] |= (u64::from_le_bytes(*codes) >> lowest & mask) << (at / 4 * bits);
    }
    let halves = [nibbles[0] | nibbles[1] << 4, nibbles[2] | nibbles[3] << 4];
    interleave(&bytemuck::cast(halves.map(u64::to_le_bytes)))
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
        row[..columns.len() * size].fill(0);
    }
    place(columns.clone().map(|it| it.uppers.as_flattened()), [chunk / 2, upper], row, size);
    place(columns.clone().map(|it| &it.scales[..]), [chunk, scales], &mut row[upper..], size);
    place(columns.map(|it| &it.shifts[..]), [chunk, shifts], &mut row[upper + scales..], size);
}
