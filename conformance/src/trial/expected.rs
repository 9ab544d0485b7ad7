//! Every byte of a trial's output, against the reference.

use std::ops::Range;

use anygemm::Layout;
use anygemm::internal::{Slot, Slots};
use anyhow::{Result, bail};

use super::Trial;
use super::grid::{Grid, position};
use crate::judge::Allowed;
use crate::reference::{Sum, index, products};

impl Trial {
    /// Checks D's buffer, given what it held before the launch.
    pub fn check(&self, before: &[u8], mut after: Vec<u8>) -> Result<()> {
        let (d, expected) = (self.judge.problem.d(), Expected::new(self));
        let (size, mut first, mut count) = (d.dtype().size() as usize, None, 0_u64);
        let (mut least, mut most, mut spoilt) = ([usize::MAX; 2], [0; 2], 0);
        let mut products = products(&self.judge.problem, &self.offsets());
        products.retain(|(_, rows)| !rows.is_empty() && !d.is_empty());
        for (place, rows) in &products {
            let (matrix, so_far) = (d.with_offset(index(&d, *place, 0, 0)), count);
            for (row, line) in rows.clone().zip(expected.lines(*place, rows).iter().cycle()) {
                for (col, &allowed) in (0..d.cols()).zip(line.iter().cycle()) {
                    let index = matrix.index(row, col);
                    let found = d.dtype().load(&after, index);
                    let bytes = index as usize * size..(index as usize + 1) * size;
                    if !allowed.admits(found) {
                        let untouched = after[bytes.clone()] == before[bytes.clone()];
                        first.get_or_insert((*place, row, col, found, allowed, untouched));
                        least = [least[0].min(row), least[1].min(col)];
                        most = [most[0].max(row), most[1].max(col)];
                        count += 1;
                    }
                    // Once the elements are put back, whatever still differs lies outside D.
                    bytes.for_each(|byte| after[byte] = before[byte]);
                }
            }
            spoilt += usize::from(count > so_far);
        }
        if let Some((place, row, col, found, allowed, untouched)) = first {
            bail!(
                "{} is {found:?}{}, and should be {allowed}; {count} of {} elements are wrong, \
                 within rows {}..={} and columns {}..={} of {spoilt} of {} products",
                self.judge.element(place, row, col),
                if untouched { " as before the launch" } else { "" },
                products.iter().map(|(_, rows)| rows.len() * d.cols()).sum::<usize>(),
                least[0],
                most[0],
                least[1],
                most[1],
                products.len(),
            );
        }
        if after != before {
            let mut changed = (0..after.len()).filter(|&byte| after[byte] != before[byte]);
            let first = changed.next().unwrap_or_default();
            bail!(
                "{} bytes outside D changed, from byte {first} of its buffer",
                1 + changed.count()
            );
        }
        Ok(())
    }
}

/// What the elements of a trial's D may be.
struct Expected<'a> {
    trial: &'a Trial,
    layouts: Slots<Layout>,
    /// For each row of A's grid and each column of B's, the sum of each block of k.
    sums: Vec<Sum>,
    blocks: usize,
    /// The rows and the columns after which a product repeats.
    periods: [usize; 2],
}

impl<'a> Expected<'a> {
    fn new(trial: &'a Trial) -> Self {
        let (problem, block) = (&trial.judge.problem, trial.judge.block());
        let whole_k = |grid: &Grid| -> Vec<Vec<f64>> {
            let line = |row| grid.line(row).iter().copied().cycle().take(problem.k()).collect();
            (0..grid.shape[0]).map(line).collect()
        };
        let (columns, mut sums) = (whole_k(&trial.b.transposed()), Vec::new());
        for a in whole_k(&trial.a) {
            for (a, b) in columns.iter().flat_map(|b| a.chunks(block).zip(b.chunks(block))) {
                sums.push(trial.judge.sum(a, b));
            }
        }
        let layouts = *problem.layouts();
        let period = |axis: usize, slots: [Slot; 4]| {
            let present = slots.into_iter().filter(|&slot| layouts.get(slot).is_some());
            present.map(|slot| trial.grid(slot).shape[axis]).max().unwrap_or(1)
        };
        let down = period(0, [Slot::A, Slot::ScaleA, Slot::C, Slot::Bias]);
        let across = period(1, [Slot::B, Slot::ScaleB, Slot::C, Slot::Bias]);
        let periods = [down, if problem.is_block_scaled() { problem.n() } else { across }];
        Self { trial, layouts, sums, blocks: problem.k().div_ceil(block), periods }
    }

    /// One period of a product, from the first of its rows.
    fn lines(&self, place: [usize; 2], rows: &Range<usize>) -> Vec<Vec<Allowed>> {
        let Self { trial, layouts, blocks, .. } = self;
        let (problem, block) = (&trial.judge.problem, trial.judge.block());
        let position = |slot, at| position(slot, &layouts[slot], place, at);
        let input = |slot, at| trial.grid(slot).at(position(slot, at));
        let allowed = |row: usize, col: usize| {
            let (rows, cols) = (trial.a.shape[0], trial.b.shape[1]);
            let (a, b) = (position(Slot::A, [row, 0])[0], position(Slot::B, [0, col])[1]);
            let sums = self.sums[(a % rows * cols + b % cols) * blocks..][..*blocks].iter();
            let scale = |step| match problem.is_block_scaled() {
                true => input(Slot::ScaleA, [row, step]) * input(Slot::ScaleB, [step, col / block]),
                false => 1.0,
            };
            let scaled = sums.enumerate().map(|(step, sum)| sum.times(scale(step)));
            trial
                .judge
                .allowed(scaled.fold(Sum::default(), Sum::plus), |slot| input(slot, [row, col]))
        };
        let line =
            |row| (0..problem.n().min(self.periods[1])).map(|col| allowed(row, col)).collect();
        rows.clone().take(self.periods[0]).map(line).collect()
    }
}
