//! One launch on known values, with every byte of its output checked.

use std::ops::Range;

use anygemm::internal::{Slot, Slots, plan_exact};
use anygemm::{Args, Buffer, DType, Device, DeviceMatrix, Layout, Plan, PlanOptions, Problem};
use anyhow::{Context, Result, bail};

use super::grid::{Grid, distinct, matrices, origin, position};
use crate::judge::{Allowed, Judge, Tolerance};
use crate::random::{Columns, Fill};
use crate::reference::{Sum, index, products};

/// Bytes of this are NaN in every float type. It pads the inputs and fills the workspace.
pub const POISON: u8 = 0xff;
/// Bytes of this are a large number in every type. It fills D's buffer.
const SENTINEL: u8 = 0x7b;
/// What follows D in its buffer. Nothing follows an input, so that a sanitizer sees reads past it.
const GUARD_BYTES: u64 = 512;
/// Generated values repeat along m and n, which keeps the reference small for any size of product.
/// The periods are primes, so that no two tiles look alike.
const PERIODS: [usize; 2] = [127, 131];

#[derive(Clone)]
pub struct Trial {
    pub judge: Judge,
    pub a: Grid,
    pub b: Grid,
    pub c: Grid,
    /// The bias, the scales and the offsets.
    pub extras: Slots<Grid>,
    /// If B is packed: the weights whose values [`b`](Self::b) has.
    pub weights: Option<Columns>,
    /// Whether all the matrices lie in one buffer. Otherwise only a C that has D's layout does.
    pub one_buffer: bool,
    /// Bytes of poison after each input.
    pub poison_after: u64,
}

impl Trial {
    pub fn new(problem: Problem, fill: Fill) -> Result<Self> {
        let mut random = fastrand::Rng::with_seed((problem.m() ^ problem.n() << 20) as u64);
        let mut trial = Self::of(problem, Grid::all(0.0), Grid::all(0.0));
        if fill == Fill::Random {
            trial.judge.tolerance = Tolerance::Rounding;
        }
        for (slot, layout) in problem.matrices() {
            let [rows, cols] = grid_shape(&problem, slot, layout);
            let mut value = |_, _| match (fill, slot) {
                (Fill::Integers, Slot::ScaleA | Slot::ScaleB) => {
                    [0.5, 1.0, -1.0, 2.0][random.usize(..4)]
                }
                _ => fill.value(layout.dtype(), &mut random),
            };
            match (slot, layout.format()) {
                (Slot::D, _) => {}
                (Slot::Offsets, _) => trial = trial.with_offsets(&uneven(&problem, &mut random)),
                (_, Some(format)) => {
                    let columns = Columns::new(format, layout.rows(), cols, fill, &mut random);
                    if layout.rows() > 0 {
                        trial.b = Grid::new(rows, cols, columns.values()?);
                    }
                    trial.weights = Some(columns);
                }
                (Slot::A, _) => trial.a = Grid::new(rows, cols, value),
                (Slot::B, _) => trial.b = Grid::new(rows, cols, value),
                (Slot::C, _) => trial.c = Grid::new(rows, cols, value),
                _ => trial.extras = trial.extras.with(slot, Grid::new(rows, cols, &mut value)),
            }
        }
        Ok(trial)
    }

    /// On values whose product is exact.
    pub fn of(problem: Problem, a: Grid, b: Grid) -> Self {
        let judge = Judge { tolerance: Tolerance::Exact, ..Judge::plain(problem) };
        let (c, extras) = (Grid::all(0.0), Slots::default());
        Self { judge, a, b, c, extras, weights: None, one_buffer: false, poison_after: 0 }
    }

    pub fn with_offsets(self, offsets: &[i32]) -> Self {
        let row = Grid::new(1, offsets.len(), |_, col| offsets[col].into());
        let is_row = self.judge.problem.offsets().is_some_and(|it| it.rows() == 1);
        let grid = if is_row { row } else { row.transposed() };
        Self { extras: self.extras.with(Slot::Offsets, grid), ..self }
    }

    fn offsets(&self) -> Vec<i32> {
        let Some(grid) = self.extras.get(Slot::Offsets) else { return Vec::new() };
        (0..grid.shape[0] * grid.shape[1]).map(|index| grid.at([index; 2]) as i32).collect()
    }

    fn grid(&self, slot: Slot) -> &Grid {
        match slot {
            Slot::A => &self.a,
            Slot::B => &self.b,
            Slot::C => &self.c,
            _ => &self.extras[slot],
        }
    }

    /// The problem's matrices, but for D.
    pub fn inputs(&self) -> impl Iterator<Item = (Slot, Layout)> {
        self.judge.problem.matrices().filter(|it| it.0 != Slot::D).map(|(slot, &it)| (slot, it))
    }

    pub fn scaled(self, alpha: f64, beta: f64) -> Self {
        Self { judge: Judge { alpha, beta, ..self.judge }, ..self }
    }

    /// Plans under `options`, launches and checks.
    pub fn run_with(&self, device: &Device, options: &PlanOptions) -> Result<()> {
        self.run_on(&device.plan_with(&self.judge.problem, options)?)
    }

    pub fn run(&self, device: &Device) -> Result<()> {
        self.run_with(device, &PlanOptions::new())
    }

    /// Like [`run`](Self::run), without compiling a general kernel that wouldn't be used.
    pub fn run_exact(&self, device: &Device) -> Result<()> {
        let options = PlanOptions::new();
        self.run_on(&pollster::block_on(plan_exact(device, &self.judge.problem, &options))?)
    }

    pub fn run_on(&self, plan: &Plan) -> Result<()> {
        let launched = || {
            let (staged, workspace) = (self.stage(plan.device())?, poisoned_workspace(plan)?);
            plan.launch(staged.args().workspace(&workspace))?;
            staged.check()
        };
        launched().with_context(|| match plan.description() {
            Some(kernel) => format!("{self}, on {}", crate::report::label(kernel)),
            None => self.to_string(),
        })
    }

    /// D's buffer, full of the sentinel.
    pub fn blank_output(&self) -> Result<Vec<u8>> {
        let mut end = self.judge.problem.d().span()?.end;
        for (_, input) in self.inputs().filter(|_| self.one_buffer) {
            end = end.max(input.span()?.end);
        }
        Ok(vec![SENTINEL; (end + GUARD_BYTES) as usize])
    }

    /// The buffer of an input.
    pub fn image(&self, slot: Slot, layout: Layout) -> Result<Vec<u8>> {
        let bytes = layout.span()?.end.next_multiple_of(16) + self.poison_after;
        let mut image = vec![POISON; bytes as usize];
        self.paint(&mut image, slot, layout)?;
        Ok(image)
    }

    fn paint(&self, image: &mut [u8], slot: Slot, layout: Layout) -> Result<()> {
        let Some(columns) = self.weights.as_ref().filter(|_| slot == Slot::B) else {
            self.grid(slot).paint(image, slot, layout);
            return Ok(());
        };
        for place in matrices(&layout) {
            let weights = columns.pack(layout.cols(), origin(slot, &layout, place)[1])?;
            let start = index(&layout, place, 0, 0) as usize;
            image[start..][..weights.bytes().len()].copy_from_slice(weights.bytes());
        }
        Ok(())
    }

    /// Puts the matrices on the device.
    pub fn stage(&self, device: &Device) -> Result<Staged<'_>> {
        let (d, mut before) = (self.judge.problem.d(), self.blank_output()?);
        let output = device.allocate(before.len() as u64)?;
        let mut matrices = Slots::default().with(Slot::D, DeviceMatrix::new(&output, d)?);
        for (slot, layout) in self.inputs() {
            let buffer = if self.one_buffer || (slot == Slot::C && layout == d) {
                self.paint(&mut before, slot, layout)?;
                output.clone()
            } else {
                let image = self.image(slot, layout)?;
                let buffer = device.allocate(image.len() as u64)?;
                buffer.write(0, &image)?;
                buffer
            };
            matrices = matrices.with(slot, DeviceMatrix::new(&buffer, layout)?);
        }
        output.write(0, &before)?;
        Ok(Staged { trial: self, matrices, before })
    }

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

/// A grid has as many values as its matrices tell apart, up to the periods along m and n.
fn grid_shape(problem: &Problem, slot: Slot, layout: &Layout) -> [usize; 2] {
    let ([down, across], all) = (PERIODS, usize::MAX);
    let most = match slot {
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
                sums.push(Sum::of(a.iter().zip(b).map(|(a, b)| a * b)));
            }
        }
        let layouts = Slots::of(problem);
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
        match self.offsets()[..] {
            [] => Ok(()),
            ref offsets => write!(f, ", offsets {:?}", &offsets[..offsets.len().min(12)]),
        }
    }
}

/// A trial on a device.
pub struct Staged<'a> {
    trial: &'a Trial,
    matrices: Slots<DeviceMatrix>,
    before: Vec<u8>,
}

impl<'a> Staged<'a> {
    pub fn args(&self) -> Args<'_> {
        self.matrices.args().alpha(self.trial.judge.alpha).beta(self.trial.judge.beta)
    }

    /// Becomes a trial that differs only in its offsets, before any launch.
    pub fn regroup(&mut self, trial: &'a Trial) -> Result<()> {
        let offsets = &self.matrices[Slot::Offsets];
        offsets.buffer().write(0, &trial.image(Slot::Offsets, offsets.layout())?)?;
        self.trial = trial;
        self.reset()
    }

    /// D's whole buffer.
    pub fn output(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.before.len()];
        self.matrices[Slot::D].buffer().read(0, &mut bytes)?;
        Ok(bytes)
    }

    pub fn check(&self) -> Result<()> {
        self.trial.check(&self.before, self.output()?)
    }

    /// Makes D's buffer what it was before any launch.
    pub fn reset(&self) -> Result<()> {
        Ok(self.matrices[Slot::D].buffer().write(0, &self.before)?)
    }
}

pub fn poisoned_workspace(plan: &Plan) -> Result<Buffer> {
    let workspace = plan.device().allocate(plan.workspace())?;
    workspace.write(0, &vec![POISON; plan.workspace() as usize])?;
    Ok(workspace)
}

/// The product of gapless row-major matrices of these types.
pub fn row_major([a, b, d]: [DType; 3], [m, n, k]: [usize; 3]) -> anygemm::Result<Problem> {
    Problem::new(Layout::row_major(a, m, k), Layout::row_major(b, k, n), Layout::row_major(d, m, n))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The verdict on a 2×2 product in rows of 3, after `damage` to the right output.
    fn verdict(damage: impl Fn(&mut [u8])) -> Result<()> {
        let packed = row_major([DType::F32; 3], [2, 2, 1])?;
        let d = Layout::strided(DType::F32, 2, 2, 3, 1);
        let problem = Problem::new(packed.a(), packed.b(), d)?;
        let trial = Trial::of(problem, Grid::column(&[1.0, 2.0]), Grid::row(&[3.0, 4.0]));
        let before = [SENTINEL; 32];
        let mut after = before.to_vec();
        Grid::new(2, 2, |row, col| ((row + 1) * (col + 3)) as f64).paint(&mut after, Slot::D, d);
        damage(&mut after);
        trial.check(&before, after)
    }

    #[test]
    fn wrong_and_stray_writes_are_named() {
        verdict(|_| ()).unwrap();
        let message = |damage: fn(&mut [u8])| verdict(damage).unwrap_err().to_string();
        let wrong = message(|bytes| DType::F32.store(bytes, 4, 7.0));
        assert!(wrong.starts_with("D[1, 1] is 7.0, and should be 8.0; 1 of 4"), "{wrong}");
        assert!(message(|bytes| bytes[..4].fill(SENTINEL)).contains("as before the launch"));
        assert!(message(|bytes| bytes[9] = 0).contains("outside D changed, from byte 9"));
        assert!(message(|bytes| bytes[31] = 0).contains("outside D changed, from byte 31"));
    }
}
