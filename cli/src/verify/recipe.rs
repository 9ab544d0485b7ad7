//! Everything about a product but its size. Compiling is what costs, so one recipe, and with it one
//! kernel, serves several sizes.

use anygemm::{DType, Layout, Precision, Problem};
use anyhow::Result;

use super::trial::{Fill, Trial};

/// Any vector that a kernel moves is a whole number of times in this many elements.
const ALIGNED: usize = 16;

/// How a matrix is spread over its buffer.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Spacing {
    Gapless,
    /// Aligned lines, with padding after each.
    Padded,
    /// An odd offset and an odd pitch.
    Shifted,
    /// Negative strides.
    Reversed,
    /// Every other element.
    Spread,
    /// One line for all, by a zero stride. D can't be that, so it has its lines in reverse.
    Broadcast,
}

/// What the sizes are multiples of.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Extents {
    Round,
    /// Only the lines of D are a whole number of vectors.
    RoundLines,
    Odd,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Epilogue {
    Plain,
    Alpha,
    /// A C of its own, laid out like D.
    AddC,
    /// A C in the other order, of the accumulator's type.
    AddWideC,
    /// One line for all of C.
    AddBroadcastC,
    InPlace,
}

#[derive(Debug, Clone, Copy)]
pub struct Recipe {
    pub precision: Precision,
    pub output: DType,
    /// Whether A, B and D are column-major.
    pub col_major: [bool; 3],
    /// Of A, of B, and of C and D.
    pub spacing: [Spacing; 3],
    pub extents: Extents,
    pub epilogue: Epilogue,
}

impl Recipe {
    /// The trial of about this size. `shift` moves every matrix on, and keeps its alignment.
    pub fn trial(&self, size: [usize; 3], fill: Fill, shift: usize) -> Result<Trial> {
        let problem = self.problem(size, shift)?;
        let (alpha, beta) = match (fill, problem.accumulator(), self.output) {
            (_, DType::I32, DType::I32) => (-3.0, 2.0),
            (Fill::Integers, ..) => (-0.5, 2.0),
            // Sums of whole bytes would saturate a narrow output.
            (Fill::Random, DType::I32, _) => (0.0007, -1.3),
            (Fill::Random, ..) => (0.7, -1.3),
        };
        let trial = Trial::new(problem, fill);
        let overflows = problem.accumulator() == DType::I32 && self.output == DType::F16;
        Ok(match self.epilogue {
            Epilogue::Plain if !overflows => trial,
            Epilogue::Plain | Epilogue::Alpha => trial.scaled(alpha, 0.0),
            _ => trial.scaled(alpha, beta),
        })
    }

    pub fn problem(&self, size: [usize; 3], shift: usize) -> Result<Problem> {
        let round = match self.extents {
            Extents::Round => [true; 3],
            Extents::RoundLines => [self.col_major[2], !self.col_major[2], false],
            Extents::Odd => [false; 3],
        };
        let extent = |axis: usize| {
            if round[axis] { size[axis].next_multiple_of(ALIGNED) } else { size[axis] | 1 }
        };
        let [m, n, k] = [0, 1, 2].map(extent);
        let (types, [a, b, d]) = (self.precision.types(), self.col_major);
        let matrix = |dtype, [rows, cols]: [usize; 2], col_major, spacing| match col_major {
            false => lines(dtype, rows, cols, spacing, shift),
            true => lines(dtype, cols, rows, spacing, shift).transposed(),
        };
        let spacing = self.spacing[2];
        let output = match matrix(self.output, [m, n], d, spacing) {
            _ if spacing == Spacing::Broadcast => {
                lines_in_reverse(matrix(self.output, [m, n], d, Spacing::Padded))
            }
            layout => layout,
        };
        let c = match self.epilogue {
            Epilogue::Plain | Epilogue::Alpha => None,
            Epilogue::AddC => Some(output.with_offset(output.offset() + ALIGNED as u64)),
            Epilogue::AddWideC => Some(matrix(types.accumulator, [m, n], !d, spacing))
                .filter(|_| types.accumulator != DType::I32 || self.output == DType::I32)
                .or(Some(matrix(DType::F32, [m, n], !d, spacing))),
            Epilogue::AddBroadcastC => Some(matrix(self.output, [m, n], d, Spacing::Broadcast)),
            Epilogue::InPlace => Some(output),
        };
        let a = matrix(types.a, [m, k], a, self.spacing[0]);
        let problem = Problem::new(a, matrix(types.b, [k, n], b, self.spacing[1]), output)?;
        let problem = c.map_or(Ok(problem), |c| problem.with_c(c))?;
        Ok(problem.with_tf32(self.precision == Precision::Tf32))
    }
}

/// A row-major matrix, with room for a guard before it.
fn lines(dtype: DType, rows: usize, cols: usize, spacing: Spacing, shift: usize) -> Layout {
    let padded = (cols + 1).next_multiple_of(ALIGNED) as i64;
    let (offset, pitch, step) = match spacing {
        Spacing::Gapless => (0, cols as i64, 1),
        Spacing::Padded => (0, padded, 1),
        Spacing::Shifted => (1, padded + 1, 1),
        Spacing::Reversed => (rows as i64 * padded - 1, -padded, -1),
        Spacing::Spread => (0, 2 * padded, 2),
        Spacing::Broadcast => (0, 0, 1),
    };
    let guard = (4 + shift) * ALIGNED;
    Layout::strided(dtype, rows, cols, pitch, step).with_offset(guard as u64 + offset as u64)
}

fn lines_in_reverse(it: Layout) -> Layout {
    if it.col_stride() != 1 {
        return lines_in_reverse(it.transposed()).transposed();
    }
    Layout::strided(it.dtype(), it.rows(), it.cols(), -it.row_stride(), 1)
        .with_offset(it.index(it.rows() - 1, 0))
}

impl std::fmt::Display for Recipe {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut words = vec![format!("{}-to-{}", self.precision, self.output)];
        for (index, name) in "abd".chars().enumerate() {
            let order = if self.col_major[index] { "col" } else { "row" };
            words.push(format!("{name}={order}-{:?}", self.spacing[index]));
        }
        words.push(format!("{:?}/{:?}", self.extents, self.epilogue));
        f.write_str(&words.join("/").to_lowercase())
    }
}
