//! One launch on known values, with every byte of its output checked.

use anygemm::{Args, Buffer, DType, Device, DeviceMatrix, Layout, Plan, PlanOptions, Problem};
use anyhow::{Context, Result, bail};

use crate::judge::{Judge, Sum, Tolerance, random_value};

/// Bytes of this are NaN in every float type. It pads the inputs and fills the workspace.
pub const POISON: u8 = 0xff;
/// Bytes of this are a large number in every type. It fills D's buffer.
const SENTINEL: u8 = 0x7b;
/// What follows D in its buffer. Nothing follows an input, so that a sanitizer sees reads past it.
const GUARD_BYTES: u64 = 512;
/// Generated values repeat along m and n, which keeps the reference small for any size of product.
/// The periods are primes, so that no two tiles look alike.
const PERIODS: [usize; 2] = [127, 131];

/// The values of a matrix. They repeat where the matrix is larger than the grid.
#[derive(Clone)]
pub struct Grid {
    shape: [usize; 2],
    values: Vec<f64>,
}

impl Grid {
    pub fn new(rows: usize, cols: usize, mut value: impl FnMut(usize, usize) -> f64) -> Self {
        let values = (0..rows * cols).map(|index| value(index / cols, index % cols)).collect();
        Self { shape: [rows, cols], values }
    }

    pub fn all(value: f64) -> Self {
        Self::row(&[value])
    }

    pub fn row(values: &[f64]) -> Self {
        Self::new(1, values.len(), |_, col| values[col])
    }

    pub fn column(values: &[f64]) -> Self {
        Self::new(values.len(), 1, |row, _| values[row])
    }

    pub fn transposed(&self) -> Self {
        Self::new(self.shape[1], self.shape[0], |row, col| self.line(col)[row])
    }

    fn line(&self, row: usize) -> &[f64] {
        &self.values[row % self.shape[0] * self.shape[1]..][..self.shape[1]]
    }

    /// The buffer of an input that has these values.
    pub fn image(&self, layout: Layout) -> Result<Vec<u8>> {
        let mut image = vec![POISON; layout.span()?.end.next_multiple_of(16) as usize];
        self.paint(&mut image, layout);
        Ok(image)
    }

    fn paint(&self, image: &mut [u8], layout: Layout) {
        for row in 0..layout.rows() {
            for (col, &value) in (0..layout.cols()).zip(self.line(row).iter().cycle()) {
                layout.dtype().store(image, layout.index(row, col), value);
            }
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fill {
    /// From −3 to 3, which every type holds and every kernel sums exactly.
    Integers,
    Random,
}

#[derive(Clone)]
pub struct Trial {
    pub judge: Judge,
    pub a: Grid,
    pub b: Grid,
    pub c: Grid,
    /// Whether all the matrices lie in one buffer. Otherwise only a C that has D's layout does.
    pub one_buffer: bool,
}

impl Trial {
    pub fn new(problem: Problem, fill: Fill) -> Self {
        let mut random = fastrand::Rng::with_seed((problem.m() ^ problem.n() << 20) as u64);
        let mut grid = |layout: Layout, [rows, cols]: [usize; 2]| {
            let extent =
                |size: usize, stride, most| if stride == 0 { 1 } else { size.clamp(1, most) };
            let rows = extent(layout.rows(), layout.row_stride(), rows);
            Grid::new(rows, extent(layout.cols(), layout.col_stride(), cols), |_, _| match fill {
                Fill::Integers => random.i8(-3..=3).into(),
                Fill::Random => random_value(layout.dtype(), &mut random),
            })
        };
        let tolerance = if fill == Fill::Integers { Tolerance::Exact } else { Tolerance::Rounding };
        Self {
            judge: Judge { tolerance, ..Judge::plain(problem) },
            a: grid(problem.a(), [PERIODS[0], usize::MAX]),
            b: grid(problem.b(), [usize::MAX, PERIODS[1]]),
            c: problem.c().map_or(Grid::all(0.0), |c| grid(c, PERIODS)),
            one_buffer: false,
        }
    }

    /// On values whose product is exact.
    pub fn of(problem: Problem, a: Grid, b: Grid) -> Self {
        let judge = Judge { tolerance: Tolerance::Exact, ..Judge::plain(problem) };
        Self { judge, a, b, c: Grid::all(0.0), one_buffer: false }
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
        let problem = &self.judge.problem;
        let inputs = [problem.a(), problem.b()].into_iter().chain(problem.c());
        let mut end = problem.d().span()?.end;
        for input in inputs.filter(|_| self.one_buffer) {
            end = end.max(input.span()?.end);
        }
        Ok(vec![SENTINEL; (end + GUARD_BYTES) as usize])
    }

    /// Puts the matrices on the device.
    pub fn stage(&self, device: &Device) -> Result<Staged<'_>> {
        let problem = &self.judge.problem;
        let inputs = [(&self.a, problem.a()), (&self.b, problem.b())];
        let inputs = inputs.into_iter().chain(problem.c().map(|c| (&self.c, c)));
        let beside_d =
            |index: usize, layout| self.one_buffer || (index == 2 && layout == problem.d());

        let mut before = self.blank_output()?;
        let output = device.allocate(before.len() as u64)?;
        let mut matrices = Vec::new();
        for (index, (grid, layout)) in inputs.enumerate() {
            if beside_d(index, layout) {
                grid.paint(&mut before, layout);
                matrices.push(DeviceMatrix::new(&output, layout)?);
            } else {
                let image = grid.image(layout)?;
                let buffer = device.allocate(image.len() as u64)?;
                buffer.write(0, &image)?;
                matrices.push(DeviceMatrix::new(&buffer, layout)?);
            }
        }
        output.write(0, &before)?;
        Ok(Staged {
            trial: self,
            inputs: matrices,
            d: DeviceMatrix::new(&output, problem.d())?,
            before,
        })
    }

    /// Checks D's buffer, given what it held before the launch.
    pub fn check(&self, before: &[u8], mut after: Vec<u8>) -> Result<()> {
        let (d, k) = (self.judge.problem.d(), self.judge.problem.k());
        let (rows, cols) =
            (self.a.shape[0].max(self.c.shape[0]), self.b.shape[1].max(self.c.shape[1]));
        let b = self.b.transposed();
        let reference = |index: usize| {
            let (row, col) = (index / cols, index % cols);
            let pairs = self.a.line(row).iter().cycle().zip(b.line(col).iter().cycle());
            let c = self.c.line(row)[col % self.c.shape[1]];
            self.judge.allowed(Sum::of(pairs.take(k).map(|(a, b)| a * b)), c)
        };
        let allowed: Vec<_> = (0..rows * cols).map(reference).collect();

        let (size, mut first, mut count) = (d.dtype().size() as usize, None, 0_u64);
        let (mut least, mut most) = ([usize::MAX; 2], [0; 2]);
        for (row, line) in (0..d.rows()).zip(allowed.chunks(cols).cycle()) {
            for (col, allowed) in (0..d.cols()).zip(line.iter().cycle()) {
                let index = d.index(row, col);
                let found = d.dtype().load(&after, index);
                let bytes = index as usize * size..(index as usize + 1) * size;
                if !allowed.admits(found) {
                    let untouched = after[bytes.clone()] == before[bytes.clone()];
                    first.get_or_insert((row, col, found, allowed, untouched));
                    (least, most) =
                        ([least[0].min(row), least[1].min(col)], [row, most[1].max(col)]);
                    count += 1;
                }
                // Once the elements are put back, whatever still differs lies outside D.
                bytes.for_each(|byte| after[byte] = before[byte]);
            }
        }
        if let Some((row, col, found, allowed, untouched)) = first {
            bail!(
                "D[{row}, {col}] is {found:?}{}, and should be {allowed}; {count} of {} elements \
                 are wrong, within rows {}..={} and columns {}..={}",
                if untouched { " as before the launch" } else { "" },
                d.rows() * d.cols(),
                least[0],
                most[0],
                least[1],
                most[1],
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

impl std::fmt::Display for Trial {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Judge { problem, alpha, beta, tolerance } = self.judge;
        write!(f, "{}x{}x{}, {tolerance:?}", problem.m(), problem.n(), problem.k())?;
        write!(f, ", alpha {alpha}, beta {beta}")?;
        let matrices = [Some(problem.a()), Some(problem.b()), problem.c(), Some(problem.d())];
        for (name, layout) in "ABCD".chars().zip(matrices) {
            let Some(it) = layout else { continue };
            let (down, across) = (it.row_stride(), it.col_stride());
            write!(f, ", {name} {} [{down}, {across}] at {}", it.dtype(), it.offset())?;
        }
        Ok(())
    }
}

/// A trial on a device.
pub struct Staged<'a> {
    trial: &'a Trial,
    /// A, B and perhaps C.
    inputs: Vec<DeviceMatrix>,
    d: DeviceMatrix,
    before: Vec<u8>,
}

impl Staged<'_> {
    pub fn args(&self) -> Args<'_> {
        let Judge { alpha, beta, .. } = self.trial.judge;
        let args = Args::new(&self.inputs[0], &self.inputs[1], &self.d).alpha(alpha).beta(beta);
        self.inputs.get(2).map_or(args, |c| args.c(c))
    }

    /// D's whole buffer.
    pub fn output(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.before.len()];
        self.d.buffer().read(0, &mut bytes)?;
        Ok(bytes)
    }

    pub fn check(&self) -> Result<()> {
        self.trial.check(&self.before, self.output()?)
    }

    /// Makes D's buffer what it was before any launch.
    pub fn reset(&self) -> Result<()> {
        Ok(self.d.buffer().write(0, &self.before)?)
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
        Grid::new(2, 2, |row, col| ((row + 1) * (col + 3)) as f64).paint(&mut after, d);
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
