//! Everything about a product but its size. Compiling is what costs, so one recipe, and with it one
//! kernel, serves several sizes.

use std::cell::RefCell;

use anygemm::internal::{Slot, Stored};
use anygemm::{Activation, Compute, DType, Layout, Precision, Problem};
use anyhow::Result;
use fastrand::Rng;

use crate::blocks::BlockType;
use crate::flavour::{Scales, with_up};
use crate::random::Fill;
use crate::trial::Trial;

/// Any vector that a kernel moves is a whole number of times in this many elements.
const ALIGNED: usize = 16;

/// How a matrix is spread over its buffer.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Spacing {
    Gapless,
    /// Aligned lines, with padding after each.
    Padded,
    /// An offset and a pitch that are odd, or under a seed anything.
    Shifted,
    /// Negative strides.
    Reversed,
    /// Gaps between the elements.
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

/// The matrices of a batch along each axis, and how often each is repeated.
type Matrices = ([usize; 2], usize);

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Batching {
    #[default]
    Single,
    /// The scales go with their matrices, the bias with B, and C with D.
    Strided {
        a: Matrices,
        b: Matrices,
        d: [usize; 2],
    },
    Grouped(usize),
    /// A bias and B's scales go with the experts, and so does a scale for all of A.
    Routed(Experts),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Experts {
    pub count: usize,
    /// The slots of each row.
    pub top: usize,
    pub indices: DType,
    /// Whether A has a row for each slot.
    pub per_slot: bool,
    /// The type of the weights, if the slots are summed.
    pub weights: Option<DType>,
}

impl Batching {
    pub const TWO_AXES: Self = Self::Strided { a: ([2, 2], 1), b: ([2, 2], 1), d: [2, 2] };
    pub const SHARING: [Self; 4] = [
        Self::Strided { a: ([2, 1], 1), b: ([1, 3], 1), d: [2, 3] },
        Self::Strided { a: ([1, 3], 1), b: ([1, 1], 1), d: [1, 3] },
        Self::Strided { a: ([1, 6], 1), b: ([1, 2], 3), d: [1, 6] },
        Self::Strided { a: ([1, 2], 2), b: ([2, 1], 1), d: [2, 4] },
    ];

    /// The matrices of A, B and D.
    fn matrices(self) -> [Matrices; 3] {
        let one = ([1, 1], 1);
        match self {
            Self::Single => [one; 3],
            Self::Strided { a, b, d } => [a, b, (d, 1)],
            Self::Grouped(groups) => [one, ([1, groups], 1), one],
            Self::Routed(experts) => [one, ([1, experts.count], 1), one],
        }
    }

    pub fn experts(self) -> Option<Experts> {
        if let Self::Routed(experts) = self { Some(experts) } else { None }
    }

    /// The rows of A and of D, in a product of `m`.
    fn rows(self, m: usize) -> [usize; 2] {
        let Some(experts) = self.experts() else { return [m; 2] };
        [experts.per_slot, experts.weights.is_none()].map(|it| if it { m * experts.top } else { m })
    }
}

/// What has a bias of its own.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Bias {
    Column,
    Row,
    Scalar,
}

/// How UP lies beside B. Packed weights that share a buffer follow each other.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Pairing {
    /// In a buffer of its own, laid out like B.
    Apart,
    /// In a buffer of its own, padded and in the other order.
    Crossed,
    Halves,
    /// B is the even columns of one matrix, and UP the odd ones.
    Alternate,
}

impl Pairing {
    pub const ALL: [Self; 4] = [Self::Apart, Self::Crossed, Self::Halves, Self::Alternate];

    fn shares_a_buffer(self) -> bool {
        matches!(self, Self::Halves | Self::Alternate)
    }
}

/// UP has scales if B does.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Gate {
    pub pairing: Pairing,
    pub bias: Option<Bias>,
}

/// What makes a product more than `alpha · A·B + beta · C`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Features {
    /// What B holds, if that isn't the precision's type.
    pub b: Option<Stored>,
    pub scales: Option<Scales>,
    pub batching: Batching,
    pub bias: Option<Bias>,
    pub activation: Option<Activation>,
    pub compute: Option<Compute>,
    pub gate: Option<Gate>,
}

/// What a recipe leaves open: its offsets, its pitches, and whether an odd extent may be even. A
/// kernel that was planned with none takes any.
pub struct Slack(Option<RefCell<Rng>>);

impl Slack {
    pub const NONE: Self = Self(None);

    pub fn seeded(seed: u64) -> Self {
        Self(Some(Rng::with_seed(seed).into()))
    }

    fn below(&self, end: usize) -> usize {
        self.0.as_ref().map_or(0, |random| random.borrow_mut().usize(..end))
    }

    /// The elements before a matrix.
    fn guard(&self) -> u64 {
        ((4 + self.below(20)) * ALIGNED) as u64
    }

    /// An aligned distance of more than `elements`.
    fn padded(&self, elements: usize) -> i64 {
        (elements + 1 + self.below(4 * ALIGNED)).next_multiple_of(ALIGNED) as i64
    }

    /// Elements past an aligned place.
    fn misalignment(&self) -> i64 {
        ((1 + self.below(ALIGNED)) % ALIGNED) as i64
    }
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
    pub features: Features,
}

impl Recipe {
    /// The trial of about this size.
    pub fn trial(&self, size: [usize; 3], fill: Fill, slack: Slack) -> Result<Trial> {
        let problem = self.problem(size, slack)?;
        let (alpha, beta) = match (fill, problem.accumulator(), self.output) {
            (_, DType::I32, DType::I32) => (-3.0, 2.0),
            (Fill::Integers, ..) => (-0.5, 2.0),
            // Sums of whole bytes would saturate a narrow output.
            (_, DType::I32, _) => (0.0007, -1.3),
            _ => (0.7, -1.3),
        };
        let (mut trial, gate) = (Trial::new(problem, fill)?, self.features.gate);
        if gate.is_some_and(|it| it.pairing.shares_a_buffer()) {
            trial.homes = |slot| if slot == Slot::Up { Slot::B } else { slot };
        }
        let is_large = problem.accumulator() == DType::I32 || gate.is_some();
        let overflows = is_large && self.output == DType::F16;
        let alpha = if overflows && gate.is_some() { alpha / 8.0 } else { alpha };
        Ok(match self.epilogue {
            Epilogue::Plain if !overflows => trial,
            Epilogue::Plain | Epilogue::Alpha => trial.scaled(alpha, 0.0),
            _ => trial.scaled(alpha, beta),
        })
    }

    fn size(&self, about: [usize; 3], slack: &Slack) -> [usize; 3] {
        let round = match self.extents {
            Extents::Round => [true; 3],
            Extents::RoundLines => [self.col_major[2], !self.col_major[2], false],
            Extents::Odd => [false; 3],
        };
        let odd = usize::from(slack.0.is_none());
        let extent = |axis: usize| {
            if round[axis] { about[axis].next_multiple_of(ALIGNED) } else { about[axis] | odd }
        };
        let [m, n, k] = [0, 1, 2].map(extent);
        let unit = match (self.features.b, self.extents) {
            // With slack, k ends inside a group.
            (Some(Stored::Packed(_)), Extents::Round | Extents::RoundLines) if odd == 0 => ALIGNED,
            (Some(Stored::Packed(_)), Extents::Round) => 128,
            (Some(Stored::Packed(_)), Extents::RoundLines) => 32,
            (_, Extents::Round) if self.features.scales == Some(Scales::Block) => 128,
            _ => 1,
        };
        let blocks = self.features.b.and_then(Stored::format).and_then(BlockType::of);
        [m, n, k.next_multiple_of(blocks.map_or(unit, |it| it.size().0))]
    }

    pub fn problem(&self, size: [usize; 3], slack: Slack) -> Result<Problem> {
        let ([m, n, k], features) = (self.size(size, &slack), &self.features);
        let batch = |one, matrices, spacing| batch(one, matrices, spacing, &slack);
        let (types, [a_order, b_order, d_order]) = (self.precision.types(), self.col_major);
        let ([a_spacing, b_spacing, spacing], [of_a, of_b, of_d]) =
            (self.spacing, features.batching.matrices());
        let matrix =
            |dtype, shape, col_major, spacing| matrix(dtype, shape, col_major, spacing, &slack);
        let [rows_of_a, rows_of_d] = features.batching.rows(m);
        let a = batch(matrix(types.a, [rows_of_a, k], a_order, a_spacing), of_a, a_spacing)?;
        let (b, up) = self.b_and_up([k, n], &slack)?;
        let d = match spacing {
            Spacing::Broadcast => {
                lines_in_reverse(matrix(self.output, [rows_of_d, n], d_order, Spacing::Padded))
            }
            _ => matrix(self.output, [rows_of_d, n], d_order, spacing),
        };
        let d = batch(d, of_d, spacing)?;
        let mut problem = match features.batching {
            Batching::Grouped(groups) => {
                let in_line =
                    if spacing == Spacing::Broadcast { Spacing::Gapless } else { spacing };
                Problem::grouped(a, b, d, lines(DType::I32, 1, groups + 1, in_line, &slack))?
            }
            Batching::Routed(Experts { top, indices, weights, .. }) => {
                let routes = matrix(indices, [m, top], a_order, spacing);
                match weights.map(|it| matrix(it, [m, top], d_order, a_spacing)) {
                    Some(weights) => Problem::routed_sum(a, b, d, routes, weights)?,
                    None => Problem::routed(a, b, d, routes)?,
                }
            }
            _ => Problem::new(a, b, d)?,
        };

        // An integer epilogue has no floats.
        let in_integers = types.accumulator == DType::I32 && self.output == DType::I32;
        let wide = if in_integers || types.accumulator == DType::F64 {
            types.accumulator
        } else {
            DType::F32
        };
        let c = match self.epilogue {
            Epilogue::Plain | Epilogue::Alpha => None,
            Epilogue::AddC => Some(d.with_offset(d.offset() + ALIGNED as u64)),
            Epilogue::AddWideC => {
                Some(batch(matrix(wide, [rows_of_d, n], !d_order, spacing), of_d, spacing)?)
            }
            Epilogue::AddBroadcastC => {
                Some(matrix(self.output, [rows_of_d, n], d_order, Spacing::Broadcast))
            }
            Epilogue::InPlace => Some(d),
        };
        problem = c.map_or(Ok(problem), |c| problem.with_c(c))?;
        let widened = matches!(self.epilogue, Epilogue::Alpha | Epilogue::AddWideC);
        let bias = |bias, widened| {
            let shape = match bias {
                Bias::Column => [1, n],
                Bias::Row => [m, 1],
                Bias::Scalar => [1, 1],
            };
            let one =
                matrix(if widened { wide } else { self.output }, shape, bias == Bias::Row, spacing);
            batch(one, of_b, spacing)
        };
        if let Some(kind) = features.bias {
            problem = problem.with_bias(bias(kind, widened)?)?;
        }
        if let Some(scales) = features.scales {
            let [a, b] = scales.shapes([rows_of_a, n, k]);
            let by_expert = scales == Scales::Tensor && features.batching.experts().is_some();
            let of_a = if by_expert { of_b } else { of_a };
            let a = batch(matrix(DType::F32, a, !a_order, a_spacing), of_a, a_spacing)?;
            let b_order = b_order == (scales == Scales::Block);
            let b = batch(matrix(DType::F32, b, b_order, b_spacing), of_b, b_spacing)?;
            problem = scales.apply(problem, [a, b])?;
        }
        if let Some(up) = up {
            let scales = problem.scale_b().map(|it| it.with_offset(it.offset() + ALIGNED as u64));
            problem = with_up(problem, up, scales)?;
        }
        if let Some(kind) = features.gate.and_then(|it| it.bias) {
            // Beside a C of its own, the two biases differ in type.
            problem =
                problem.with_up_bias(bias(kind, widened || self.epilogue == Epilogue::AddC)?)?;
        }
        problem = features.activation.map_or(Ok(problem), |it| problem.with_activation(it))?;
        let problem = problem.with_tf32(self.precision == Precision::Tf32);
        Ok(features.compute.map_or(problem, |it| problem.with_compute(it)))
    }

    fn b_and_up(&self, [k, n]: [usize; 2], slack: &Slack) -> Result<(Layout, Option<Layout>)> {
        let (types, features) = (self.precision.types(), &self.features);
        let stored = features.b.unwrap_or(Stored::Elements(types.b)).beside(types.a)?;
        let of = |n, col_major, spacing| {
            let one = match stored {
                Stored::Elements(dtype) => matrix(dtype, [k, n], col_major, spacing, slack),
                Stored::Packed(format) => Layout::weights(format, k, n).with_offset(slack.guard()),
            };
            batch(one, features.batching.matrices()[1], spacing, slack)
        };
        let (order, spacing) = (self.col_major[1], self.spacing[1]);
        let b = of(n, order, spacing)?;
        let Some(Gate { pairing, .. }) = features.gate else { return Ok((b, None)) };
        let moved = |it: Layout, by: i64| it.with_offset(it.offset().wrapping_add_signed(by));
        // Columns that are broadcast would make B and UP the same.
        let both = of(
            2 * n,
            order,
            if spacing == Spacing::Broadcast { Spacing::Padded } else { spacing },
        )?;
        let (down, across) = (both.row_stride(), both.col_stride());
        let (b, up) = match pairing {
            Pairing::Apart => (b, moved(b, ALIGNED as i64)),
            Pairing::Crossed => (b, of(n, !order, Spacing::Padded)?),
            _ if b.format().is_some() => (b, moved(b, b.span()?.end as i64)),
            Pairing::Halves => (both.block(0..k, 0..n)?, both.block(0..k, n..2 * n)?),
            Pairing::Alternate => {
                let even = both.reshaped([k, n], [down, 2 * across]);
                (even, moved(even, across))
            }
        };
        Ok((b, Some(up)))
    }
}

/// A batch of matrices like `one`, which are spaced as its lines are.
pub fn batch(
    one: Layout,
    (counts, repeat): Matrices,
    spacing: Spacing,
    slack: &Slack,
) -> Result<Layout> {
    if counts == [1, 1] {
        return Ok(one);
    }
    let (span, [outer, inner]) = (one.span()?, counts.map(|it| it as i64));
    let tight = ((span.end - span.start) / u64::from(one.dtype().size())) as i64;
    let (padded, odd) = (slack.padded(tight as usize), slack.misalignment());
    let strides = match spacing {
        Spacing::Gapless => [inner * tight, tight],
        Spacing::Shifted if one.format().is_none() => [inner * (padded + odd), padded + odd],
        Spacing::Reversed => [-inner * padded, -padded],
        // The outer axis is the finer one.
        Spacing::Spread => [padded, outer * padded],
        _ => [(inner + 1) * padded, padded],
    };
    let back = (outer - 1) * strides[0].min(0) + (inner - 1) * strides[1].min(0);
    Ok(one
        .with_batches(counts, strides)
        .repeated(repeat)
        .with_offset(one.offset() + back.unsigned_abs()))
}

pub fn matrix(
    dtype: DType,
    [rows, cols]: [usize; 2],
    col_major: bool,
    spacing: Spacing,
    slack: &Slack,
) -> Layout {
    match col_major {
        false => lines(dtype, rows, cols, spacing, slack),
        true => lines(dtype, cols, rows, spacing, slack).transposed(),
    }
}

/// A row-major matrix, with room for a guard before it.
fn lines(dtype: DType, rows: usize, cols: usize, spacing: Spacing, slack: &Slack) -> Layout {
    let (padded, gap) = (slack.padded(cols), 2 + slack.below(4) as i64);
    let (offset, pitch, step) = match spacing {
        Spacing::Gapless => (0, cols as i64, 1),
        Spacing::Padded => (0, padded, 1),
        Spacing::Shifted => (slack.misalignment(), padded + slack.misalignment(), 1),
        Spacing::Reversed => (rows.max(1) as i64 * padded - 1, -padded, -1),
        Spacing::Spread => (0, gap * padded, gap),
        Spacing::Broadcast => (0, 0, 1),
    };
    Layout::strided(dtype, rows, cols, pitch, step).with_offset(slack.guard() + offset as u64)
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
        let Features { b, scales, batching, bias, activation, compute, gate } = self.features;
        words.extend(b.map(|it| match it {
            Stored::Elements(_) => format!("mixed-{it}"),
            Stored::Packed(format) if format.sparse_type().is_some() => it.to_string(),
            Stored::Packed(_) => format!("quant-{it}"),
        }));
        words.extend(scales.map(|it| it.to_string()));
        match batching {
            Batching::Single => {}
            Batching::Strided { .. } => words.push("batched".into()),
            Batching::Grouped(_) => words.push("grouped".into()),
            Batching::Routed(Experts { indices, per_slot, weights, .. }) => {
                words.push(format!("routed-by-{indices}"));
                words.extend(per_slot.then(|| "per-slot".into()));
                words.extend(weights.map(|it| format!("summed-by-{it}")));
            }
        }
        words.extend(gate.map(|it| format!("gated-{:?}", it.pairing)));
        words.extend(gate.and_then(|it| it.bias).map(|it| format!("up-bias-{it:?}")));
        words.extend(bias.map(|it| format!("bias-{it:?}")));
        words.extend(activation.map(|it| it.to_string()));
        words.extend(compute.map(|it| format!("in-{it}")));
        for (index, name) in "abd".chars().enumerate() {
            let order = if self.col_major[index] { "col" } else { "row" };
            words.push(format!("{name}={order}-{:?}", self.spacing[index]));
        }
        words.push(format!("{:?}/{:?}", self.extents, self.epilogue));
        f.write_str(&words.join("/").to_lowercase())
    }
}
