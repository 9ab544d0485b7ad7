//! From a source of weights to the planes, on all cores.

use super::column::{self, Column, Fill};
use super::strip::{Strip, WIDTH};
use crate::internal::packing::Packing;
use crate::{Result, WeightFormat};

/// About the weights that a thread packs at a time.
const TASK_WEIGHTS: usize = 1 << 21;
/// The tasks that are listed at a time, however many matrices there are.
const MOST_TASKS: usize = 1024;

/// What writes the lines and the records of a strip.
pub enum Reader<'a> {
    Columns(Box<Fill<'a>>),
    /// One that writes them itself, for at most so many columns at a time.
    Strips(usize, Box<dyn Fn(&mut Strip<'_>) + Send + Sync + 'a>),
    /// One that copies packed columns, with their factors.
    Packed(Box<Copier<'a>>),
}

pub type Copier<'a> = dyn Fn(&mut Strip<'_>) -> Result<()> + Send + Sync + 'a;

/// Matrices of k×n that can be packed.
pub struct Source<'a> {
    pub format: WeightFormat,
    pub shape: [usize; 2],
    pub reader: Reader<'a>,
    /// If the format has outer scales: one for each matrix, or one for all. With none, those that are copied stay.
    pub outer_scales: Vec<f32>,
}

impl Source<'_> {
    /// Packs the columns from `first` on into `bytes`, as gapless matrices of `width` columns. It writes all
    /// but the order.
    pub fn pack(&self, first: usize, width: usize, bytes: &mut [u8]) -> Result<()> {
        let (packing, [k, _]) = (Packing::of(self.format), self.shape);
        let size = packing.bytes(k as u32, width as u32) as usize;
        let each_task = (TASK_WEIGHTS / k).max(1).next_multiple_of(WIDTH);
        let matrices = (first..).step_by(width).zip(bytes.chunks_mut(size));
        let tasks = matrices.flat_map(|(first, bytes)| {
            let mut matrix = Strip::of_matrix(packing, k, first..first + width, bytes);
            std::iter::from_fn(move || matrix.split_off(each_task))
        });
        let mut tasks = tasks.peekable();
        while tasks.peek().is_some() {
            let batch: Vec<_> = tasks.by_ref().take(MOST_TASKS).collect();
            let weights = batch.iter().map(|task| k * task.columns.len()).sum();
            each(batch, weights, |columns, task| self.run(task, columns))?;
        }
        Ok(())
    }

    fn run(&self, mut task: Strip<'_>, columns: &mut Vec<Column>) -> Result<()> {
        let [k, n] = self.shape;
        let width = if let Reader::Strips(width, _) = self.reader { width } else { WIDTH };
        while let Some(mut strip) = task.split_off(width) {
            match &self.reader {
                Reader::Columns(fill) => {
                    while columns.len() < strip.columns.len() {
                        columns.push(Column::new(self.format, k)?);
                    }
                    column::write(fill, columns, &mut strip)?;
                }
                Reader::Strips(_, write) => write(&mut strip),
                Reader::Packed(copy) => copy(&mut strip)?,
            }
            if self.format.outer && !self.outer_scales.is_empty() {
                let scale = self.outer_scales[strip.columns.start / n % self.outer_scales.len()];
                strip.factors.as_chunks_mut().0.fill(scale.to_le_bytes());
            } else if !strip.factors.is_empty() && !matches!(self.reader, Reader::Packed(_)) {
                strip.fit(k);
            }
        }
        Ok(())
    }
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
