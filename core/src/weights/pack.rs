//! From columns to the rows of the planes, on all cores.

use std::ops::Range;

use super::column::{Column, PANEL};
use crate::internal::packing::Packing;
use crate::{Layout, Result, WeightFormat};

/// Fills in some neighbouring columns of one matrix, given the number of the first among those of
/// all the matrices.
pub(super) type Fill<'a> = dyn Fn(usize, &mut [Column]) -> Result<()> + Send + Sync + 'a;

/// The columns that are written together. Short runs of a row would each wait for memory.
const WIDTH: usize = 4 * PANEL;
/// About the weights that a thread packs at a time.
const TASK_WEIGHTS: usize = 1 << 21;

/// The tasks that are listed at a time, however many matrices there are.
const MOST_TASKS: usize = 1024;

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
    let width = (TASK_WEIGHTS / k).max(1).next_multiple_of(WIDTH);
    let matrices = (first..).step_by(n).zip(bytes.chunks_mut(size as usize));
    let tasks = matrices.flat_map(|(first, bytes)| tasks(&planes, first..first + n, width, bytes));
    let (mut tasks, mut batch) = (tasks.peekable(), Vec::new());
    while tasks.peek().is_some() {
        batch.extend(tasks.by_ref().take(MOST_TASKS));
        let weights = batch.iter().map(|task| k * task.columns.len()).sum();
        each(std::mem::take(&mut batch), weights, |columns, task| {
            task.run(format, k, fill, columns)
        })?;
    }
    Ok(())
}

/// Gives the error of the first item that has one. A thread keeps its columns from item to item.
fn each<T: Send>(
    items: Vec<T>,
    weights: usize,
    run: impl Fn(&mut Vec<Column>, T) -> Result<()> + Send + Sync,
) -> Result<()> {
    if items.len() > 1 && weights > TASK_WEIGHTS {
        #[cfg(not(target_family = "wasm"))]
        {
            use rayon::prelude::*;
            let results = items.into_par_iter().map_init(Vec::new, run);
            return results.find_first(Result::is_err).unwrap_or(Ok(()));
        }
    }
    let mut columns = Vec::new();
    items.into_iter().try_for_each(|item| run(&mut columns, item))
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
    fn run(
        mut self,
        format: WeightFormat,
        k: usize,
        fill: &Fill<'_>,
        columns: &mut Vec<Column>,
    ) -> Result<()> {
        let (packing, count) = (Packing::of(format), self.columns.len());
        while columns.len() < count.min(WIDTH) {
            columns.push(Column::new(format, k)?);
        }
        let [lines, records, factors] = &mut self.planes;
        let record_bytes = 4 * packing.record_words() as usize;
        let mut ahead = Default::default();
        for done in (0..count).step_by(WIDTH) {
            let columns = &mut columns[..WIDTH.min(count - done)];
            for (first, panel) in
                (self.columns.start + done..).step_by(PANEL).zip(columns.chunks_mut(PANEL))
            {
                panel[0].ahead = std::mem::take(&mut ahead);
                fill(first, panel)?;
                ahead = std::mem::take(&mut panel[0].ahead);
                panel.iter_mut().for_each(Column::finish);
            }
            let own: Vec<_> = columns.iter().map(|column| &column.lines[..]).collect();
            for (line, row) in lines.iter_mut().enumerate() {
                row.as_chunks_mut().0[done..]
                    .iter_mut()
                    .zip(&own)
                    .for_each(|(to, lines)| *to = lines[line]);
            }
            for (chunk, row) in records.iter_mut().enumerate() {
                write_records(
                    &packing,
                    chunk,
                    columns,
                    &mut row[done * record_bytes..],
                    record_bytes,
                );
            }
            if let [factors] = &mut factors[..] {
                for (at, column) in (done as u64..).zip(&*columns) {
                    packing.factor_type().store(factors, at, column.factor.into());
                }
            }
        }
        Ok(())
    }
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
