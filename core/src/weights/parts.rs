//! One tensor of weights as two, such as the B and the UP of a gate. Columns are copied as they are packed.

use std::sync::Arc;

use super::column::PANEL;
use super::import::gapless;
use super::pack::{Copier, Reader, Source};
use super::strip::Strip;
use super::{Import, Weights, zeroed};
use crate::internal::packing::Packing;
use crate::{DType, Error, Layout, Result};

/// The columns of each matrix that a part has.
#[derive(Clone, Copy)]
struct Part {
    first: usize,
    step: usize,
    count: usize,
}

impl Part {
    /// The two whose columns are `step` apart: the halves for 1, and alternate columns for 2.
    fn both(whole: &Layout, step: usize) -> Result<[Self; 2]> {
        let (n, count) = (whole.cols(), whole.cols() / 2);
        if !n.is_multiple_of(2) {
            return Err(Error::Shape(format!("weights of {n} columns have no two equal parts")));
        }
        Ok([0, if step == 1 { count } else { 1 }].map(|first| Self { first, step, count }))
    }

    /// The matrix that a strip of the part lies in, and the column of the whole at which it starts.
    fn start(&self, strip: &Strip<'_>) -> [usize; 2] {
        let first = strip.columns.start;
        [first / self.count, self.first + first % self.count * self.step]
    }

    /// Fills a strip from the columns from `first` on of a packed matrix of k×n, with which `from` starts.
    fn copy(&self, from: &[u8], [k, n]: [usize; 2], first: usize, to: &mut Strip<'_>) {
        let [lines, records, factors, _] = to.packing.planes(k as u32, n as u32);
        let copy_row = |plane: &Layout, row: usize, to: &mut [u8]| {
            let unit = plane.dtype().size() as usize;
            let (from, size) =
                (&from[plane.index(row, 0) as usize * unit..], plane.cols() / n * unit);
            for (nth, to) in to.chunks_mut(size).enumerate() {
                to.copy_from_slice(&from[(first + nth * self.step) * size..][..size]);
            }
        };
        (0..).zip(&mut to.lines).for_each(|(row, to)| copy_row(&lines, row, to.as_flattened_mut()));
        (0..).zip(&mut to.records).for_each(|(row, to)| copy_row(&records, row, to));
        copy_row(&factors, 0, to.factors);
    }

    fn import<'a>(
        &self,
        whole: &Layout,
        order: Vec<u32>,
        copy: Box<Copier<'a>>,
    ) -> Result<Import<'a>> {
        let (format, shape) =
            (whole.format().expect("the weights are packed"), [whole.rows(), self.count]);
        let source =
            Source { format, shape, reader: Reader::Packed(copy), outer_scales: Vec::new() };
        Ok(Import { layout: gapless(format, whole.batches(), shape)?, source, order })
    }
}

impl Weights {
    /// The first half of each matrix's columns, and the second, as weights of their own. No value changes.
    pub fn halves(&self) -> Result<[Self; 2]> {
        self.parts(1)
    }

    /// The even columns of each matrix, and the odd ones, as weights of their own. No value changes.
    pub fn alternate_columns(&self) -> Result<[Self; 2]> {
        self.parts(2)
    }

    fn parts(&self, step: usize) -> Result<[Self; 2]> {
        let (whole, shape) = (&self.layout, [self.layout.rows(), self.layout.cols()]);
        let [.., order] =
            Packing::of(whole.format().expect("the weights are packed")).planes_of(whole);
        let row_at = |at| DType::I32.load(&self.bytes, order.index(0, at)) as u32;
        let [first, second] = Part::both(whole, step)?.map(|part| {
            let copy = move |strip: &mut Strip<'_>| {
                let [matrix, first] = part.start(strip);
                let from = &self.bytes[matrix * whole.batch_strides()[1] as usize..];
                part.copy(from, shape, first, strip);
                Ok(())
            };
            let order = (0..order.rows() * order.cols()).map(row_at).collect();
            let weights = part.import(whole, order, Box::new(copy))?.pack()?;
            Ok::<_, Error>(Self { layout: weights.layout.repeated(whole.repeat()), ..weights })
        });
        Ok([first?, second?])
    }
}

impl Import<'_> {
    /// What [`Weights::halves`] gives, still unpacked. Give any group indices first.
    pub fn halves(self) -> Result<[Self; 2]> {
        self.parts(1)
    }

    /// What [`Weights::alternate_columns`] gives, still unpacked. Give any group indices first.
    pub fn alternate_columns(self) -> Result<[Self; 2]> {
        self.parts(2)
    }

    fn parts(self, step: usize) -> Result<[Self; 2]> {
        let ([k, n], source) = (self.source.shape, Arc::new(self.source));
        let [first, second] = Part::both(&self.layout, step)?.map(|part| {
            let source = source.clone();
            // A source packs whole panels, so these are the ones around the strip's columns.
            let copy = move |strip: &mut Strip<'_>| {
                let [matrix, first] = part.start(strip);
                let start = first - first % PANEL;
                let end = first + (strip.columns.len() - 1) * step + 1;
                let width = end.next_multiple_of(PANEL).min(n) - start;
                let mut panels = zeroed(strip.packing.bytes(k as u32, width as u32))?;
                source.pack(matrix * n + start, width, &mut panels)?;
                part.copy(&panels, [k, width], first - start, strip);
                Ok(())
            };
            part.import(&self.layout, self.order.clone(), Box::new(copy))
        });
        Ok([first?, second?])
    }
}
