//! Every byte of a trial's output, against the reference.

use std::ops::Range;

use anygemm::internal::{Slot, Slots};
use anyhow::{Result, bail};

use super::Trial;
use super::grid::Grid;
use crate::judge::{Allowed, Inputs};
use crate::reference::{Sum, index, products, twin};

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
    /// For B and any UP, for each row of A's grid and each column of its own: the sum of each block of k.
    sums: Slots<Vec<Sum>>,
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
        let sums_with = |side| {
            let (columns, mut sums) = (whole_k(&trial.grid(side).transposed()), Vec::new());
            for a in whole_k(&trial.a) {
                for (a, b) in columns.iter().flat_map(|b| a.chunks(block).zip(b.chunks(block))) {
                    sums.push(trial.judge.sum(a, b));
                }
            }
            (side, sums)
        };
        let like = |slots: &'static [Slot]| {
            trial.inputs().map(|it| it.0).filter(|it| slots.contains(&it.like()))
        };
        let period = |axis: usize, slots| {
            like(slots).map(|it| trial.grid(it).shape[axis]).max().unwrap_or(1)
        };
        let down = period(0, &[Slot::A, Slot::ScaleA, Slot::C, Slot::Bias]);
        let across = period(1, &[Slot::B, Slot::ScaleB, Slot::C, Slot::Bias]);
        let periods = [
            if problem.routes().is_some() { usize::MAX } else { down },
            if problem.is_block_scaled() { problem.n() } else { across },
        ];
        let sums = like(&[Slot::B]).map(sums_with).collect();
        Self { trial, sums, blocks: problem.k().div_ceil(block), periods }
    }

    /// One period of a product, from the first of its rows.
    fn lines(&self, place: [usize; 2], rows: &Range<usize>) -> Vec<Vec<Allowed>> {
        let (judge, [down, across]) = (&self.trial.judge, self.periods);
        let cols = 0..judge.problem.n().min(across);
        let line =
            |row| cols.clone().map(|col| judge.allowed_at(self, place, [row, col])).collect();
        rows.clone().take(down).map(line).collect()
    }
}

impl Inputs for Expected<'_> {
    fn value(&self, slot: Slot, place: [usize; 2], at: [usize; 2]) -> f64 {
        self.trial.value(slot, place, at)
    }

    fn sum(&self, side: Slot, place: [usize; 2], [row, col]: [usize; 2]) -> Sum {
        let Self { trial, blocks, .. } = self;
        let (rows, cols) = (trial.a.shape[0], trial.grid(side).shape[1]);
        let a = trial.position(Slot::A, place, [row, 0])[0];
        let b = trial.position(side, place, [0, col])[1];
        let sums = self.sums[side][(a % rows * cols + b % cols) * blocks..][..*blocks].iter();
        let input = |slot, at| trial.value(twin(side, slot), place, at);
        let scale = |step| match trial.judge.problem.is_block_scaled() {
            true => {
                input(Slot::ScaleA, [row, step])
                    * input(Slot::ScaleB, [step, col / trial.judge.block()])
            }
            false => 1.0,
        };
        sums.enumerate().map(|(step, sum)| sum.times(scale(step))).fold(Sum::default(), Sum::plus)
    }
}
