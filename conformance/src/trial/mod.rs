//! A product on known values.

mod expected;
mod grid;
mod routes;
mod staged;

use anygemm::internal::{Slot, Slots};
use anygemm::{DType, Layout, Problem};
use anyhow::Result;

pub use self::grid::Grid;
use self::grid::{distinct, matrices, origin, position};
pub use self::routes::void_routes;
pub use self::staged::{POISON, Staged, holding, poisoned_workspace};
use crate::columns::Columns;
use crate::judge::{Judge, Tolerance};
use crate::random::Fill;

/// Generated values repeat along m and n, which keeps the reference small for any size of product.
/// The periods are primes, so that no two tiles look alike.
const PERIODS: [usize; 2] = [127, 131];

#[derive(Clone)]
pub struct Trial {
    pub judge: Judge,
    pub a: Grid,
    pub b: Grid,
    pub c: Grid,
    /// The other inputs.
    pub extras: Slots<Grid>,
    /// For B and UP, if they are packed: the weights whose values their grids have.
    pub weights: Slots<Columns>,
    /// For each matrix, the one whose buffer it lies in. A C that has D's layout always lies in D's.
    pub homes: fn(Slot) -> Slot,
    /// Bytes of poison after each input.
    pub poison_after: u64,
}

impl Trial {
    pub fn new(problem: Problem, fill: Fill) -> Result<Self> {
        let mut random = fastrand::Rng::with_seed((problem.m() ^ problem.n() << 20) as u64);
        let mut trial = Self::of(problem, Grid::all(0.0), Grid::all(0.0));
        trial.judge.tolerance = match fill {
            Fill::Integers => Tolerance::Exact,
            Fill::Random => Tolerance::Rounding,
            Fill::Model => Tolerance::WorstCase,
        };
        for (slot, layout) in problem.matrices() {
            let [rows, cols] = grid_shape(&problem, slot, layout);
            let quantised_to = trial.judge.quantised_to();
            let value = |_, _| match (fill, slot.like()) {
                // The greatest byte over a power of two, which is exact in any group.
                (Fill::Integers, Slot::A) if quantised_to.is_some() => {
                    let top = if quantised_to == Some(DType::I8) { 127.0 / 128.0 } else { 1.75 };
                    top * f64::from(random.i8(-1..=1))
                }
                (Fill::Integers, Slot::ScaleA | Slot::ScaleB) => {
                    [0.5, 1.0, -1.0, 2.0][random.usize(..4)]
                }
                _ => fill.value(layout.dtype(), &mut random),
            };
            match (slot, layout.format()) {
                (Slot::D, _) => {}
                (Slot::Offsets, _) => trial = trial.with_offsets(&uneven(&problem, &mut random)),
                (Slot::Routes, _) => {
                    trial = trial.with_routes(routes::mixed(&problem, layout.dtype(), &mut random));
                }
                (_, Some(format)) => {
                    let columns = Columns::new(format, layout.rows(), cols, fill, &mut random);
                    let value =
                        |row, col| if layout.rows() > 0 { columns.value(row, col) } else { 0.0 };
                    trial.set(slot, Grid::new(rows, cols, value));
                    trial.weights.set(slot, Some(columns));
                }
                _ => trial.set(slot, Grid::new(rows, cols, value)),
            }
        }
        Ok(trial)
    }

    /// On values whose product is exact.
    pub fn of(problem: Problem, a: Grid, b: Grid) -> Self {
        let judge = Judge { tolerance: Tolerance::Exact, ..Judge::plain(problem) };
        let (c, extras) = (Grid::all(0.0), Slots::default());
        Self {
            judge,
            a,
            b,
            c,
            extras,
            weights: Slots::default(),
            homes: |slot| slot,
            poison_after: 0,
        }
    }

    /// With these weights for B. They are `count` columns.
    pub fn with_weights(self, weights: Columns, count: usize) -> Self {
        self.with_weights_in(Slot::B, weights, count)
    }

    /// The same for B or UP.
    pub fn with_weights_in(mut self, slot: Slot, weights: Columns, count: usize) -> Self {
        self.set(
            slot,
            Grid::new(self.judge.problem.k(), count, |row, col| weights.value(row, col)),
        );
        self.weights.set(slot, Some(weights));
        self
    }

    pub fn with_offsets(self, offsets: &[i32]) -> Self {
        let row = Grid::new(1, offsets.len(), |_, col| offsets[col].into());
        let is_row = self.judge.problem.offsets().is_some_and(|it| it.rows() == 1);
        let grid = if is_row { row } else { row.transposed() };
        Self { extras: self.extras.with(Slot::Offsets, grid), ..self }
    }

    pub fn offsets(&self) -> Vec<i32> {
        let Some(grid) = self.extras.get(Slot::Offsets) else { return Vec::new() };
        (0..grid.shape[0] * grid.shape[1]).map(|index| grid.at([index; 2]) as i32).collect()
    }

    pub fn grid(&self, slot: Slot) -> &Grid {
        match slot {
            Slot::A => &self.a,
            Slot::B => &self.b,
            Slot::C => &self.c,
            _ => &self.extras[slot],
        }
    }

    fn set(&mut self, slot: Slot, grid: Grid) {
        match slot {
            Slot::A => self.a = grid,
            Slot::B => self.b = grid,
            Slot::C => self.c = grid,
            _ => _ = self.extras.set(slot, Some(grid)),
        }
    }

    /// Where in its grid an element is, of the matrix that the product at `place` takes.
    fn position(&self, slot: Slot, place: [usize; 2], at: [usize; 2]) -> [usize; 2] {
        position(slot, &self.judge.problem.layouts()[slot], place, at)
    }

    fn value(&self, slot: Slot, place: [usize; 2], at: [usize; 2]) -> f64 {
        self.grid(slot).at(self.position(slot, place, at))
    }

    /// The problem's matrices, but for D.
    pub fn inputs(&self) -> impl Iterator<Item = (Slot, Layout)> {
        self.judge.problem.matrices().filter(|it| it.0 != Slot::D).map(|(slot, &it)| (slot, it))
    }

    pub fn scaled(self, alpha: f64, beta: f64) -> Self {
        Self { judge: Judge { alpha, beta, ..self.judge }, ..self }
    }
}

/// A grid has as many values as its matrices tell apart, up to the periods along m and n.
fn grid_shape(problem: &Problem, slot: Slot, layout: &Layout) -> [usize; 2] {
    let ([down, across], all) = (PERIODS, usize::MAX);
    let most = match slot.like() {
        Slot::ScaleB if problem.is_block_scaled() => [all; 2],
        Slot::A | Slot::ScaleA => [down, all],
        Slot::B | Slot::ScaleB => [all, across],
        _ => PERIODS,
    };
    let last = matrices(layout).last().map_or([0; 2], |place| origin(slot, layout, place));
    [0, 1].map(|axis| (last[axis] + distinct(layout)[axis]).clamp(1, most[axis]))
}

/// Offsets that share out all the rows unevenly. The second of three or more groups is empty.
fn uneven(problem: &Problem, random: &mut fastrand::Rng) -> Vec<i32> {
    let (groups, m) = (problem.batches()[1], problem.m() as i32);
    let mut offsets: Vec<_> = (0..=groups).map(|_| random.i32(0..=m)).collect();
    offsets.sort_unstable();
    (offsets[0], offsets[groups]) = (0, m);
    if groups > 2 {
        offsets[2] = offsets[1];
    }
    offsets
}

impl std::fmt::Display for Trial {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Judge { problem, alpha, beta, tolerance } = self.judge;
        write!(f, "{}x{}x{}, {tolerance:?}", problem.m(), problem.n(), problem.k())?;
        write!(f, ", alpha {alpha}, beta {beta}")?;
        for (slot, it) in problem.matrices() {
            match it.format() {
                Some(format) => write!(f, ", {slot} {format}")?,
                None => {
                    write!(f, ", {slot} {} [{}, {}]", it.dtype(), it.row_stride(), it.col_stride())?
                }
            }
            write!(f, " at {}", it.offset())?;
            if (it.batches(), it.repeat()) != ([1, 1], 1) {
                let (counts, strides) = (it.batches(), it.batch_strides());
                write!(f, " in batches {counts:?} by {strides:?} repeated {}", it.repeat())?;
            }
        }
        if problem.routes().is_some() {
            let experts: Vec<_> =
                self.routes().take(12).map(|it| it.1.map_or(-1, |it| it as i64)).collect();
            write!(f, ", {} slots, experts {experts:?}", problem.slots())?;
        }
        match self.offsets()[..] {
            [] => Ok(()),
            ref offsets => write!(f, ", offsets {:?}", &offsets[..offsets.len().min(12)]),
        }
    }
}

/// The product of gapless row-major matrices of these types.
pub fn row_major([a, b, d]: [DType; 3], [m, n, k]: [usize; 3]) -> anygemm::Result<Problem> {
    Problem::new(Layout::row_major(a, m, k), Layout::row_major(b, k, n), Layout::row_major(d, m, n))
}
