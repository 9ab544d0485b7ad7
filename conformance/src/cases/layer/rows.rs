//! Lookups and copies.

use anygemm::DType::{self, *};
use anygemm::internal::{GGUF, Slot};
use anygemm::{Args, Device, DeviceMatrix, Layout, Plan, Precision, Problem, WeightFormat};
use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use crate::cases::Case;
use crate::cases::cover::SPACINGS;
use crate::cases::recipe::{Slack, Spacing, batch, matrix};
use crate::columns::Columns;
use crate::random::Fill;
use crate::reference::index;
use crate::trial::{Grid, POISON, holding, poisoned_workspace, void_routes};

/// The decoders that none of GGUF's types has.
const OTHER_FORMATS: [&str; 7] = [
    "nf4",
    "fp8",
    "int4",
    "int2-g48-zeros-bf16",
    "int4-g32-floatzeros",
    "int8-floatzeros-f32",
    "int8-column",
];
/// The rows that are looked up, and the columns of the table.
const ROWS: usize = 23;
const COLUMNS: usize = 199;

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    // Moving bits needs no arithmetic in their type.
    let mut add = |name: String, is_quick: bool, check: Box<crate::cases::Check>| {
        let case = Case::new(format!("rows/{name}"), Precision::F32, check);
        cases.push(if is_quick { case } else { case.slow() });
    };
    for dtype in [I8, F16, F32, F64] {
        add(format!("copy/{dtype}"), dtype == F16, Box::new(move |it| copies(it, dtype)));
    }
    let conversions = [[F16, F32], [F32, Bf16], [Bf16, F16], [Fp8, F16], [F32, Bf8]];
    let all = [I8, Bf16, F32, F64].map(|it| [it; 2]).into_iter().chain(conversions);
    for (nth, [from, to]) in all.enumerate() {
        let check = move |it: &Device| dense(it, [from, to], [I32, I64][nth % 2]);
        add(format!("lookup/{from}-to-{to}"), from == F16, Box::new(check));
    }
    for (nth, name) in GGUF.iter().map(|it| it.name).chain(OTHER_FORMATS).enumerate() {
        let (to, indices) = ([F32, F16, F32, Bf16][nth % 4], [I32, I64, I32][nth % 3]);
        let check = move |it: &Device| packed(it, WeightFormat::named(name)?, to, indices);
        add(format!("lookup/quant-{name}-to-{to}"), name == "q4_k", Box::new(check));
    }
    cases
}

/// A buffer for a matrix, of any bits. Among them are NaNs with payloads, and at its first element −0.
fn noise(layout: &Layout, random: &mut Rng) -> Result<Vec<u8>> {
    let mut bytes = vec![0; layout.span()?.end.next_multiple_of(16) as usize + 64];
    bytes.fill_with(|| if random.u8(..4) == 0 { 0xff } else { random.u8(..) });
    if !layout.is_empty() {
        layout.dtype().store(&mut bytes, layout.offset(), -0.0);
    }
    Ok(bytes)
}

fn bytes_of(layout: &Layout, place: [usize; 2], row: usize, col: usize) -> std::ops::Range<usize> {
    let (size, index) = (layout.dtype().size() as usize, index(layout, place, row, col) as usize);
    index * size..(index + 1) * size
}

/// Launches on the buffers of A, B and D. `is_right` judges the bytes of each element, and no others may change.
fn check(
    plan: &Plan,
    problem: &Problem,
    [a, b]: [&[u8]; 2],
    is_right: impl Fn([usize; 2], usize, usize, &[u8]) -> bool,
) -> Result<()> {
    let (device, layout) = (plan.device(), problem.d());
    let before = noise(&layout, &mut Rng::with_seed(2))?;
    let stage = |bytes, layout| anyhow::Ok(DeviceMatrix::new(&holding(device, bytes)?, layout)?);
    let (of_a, d) = (stage(a, problem.a())?, stage(&before, layout)?);
    let of_b = if problem.a() == problem.b() { of_a.clone() } else { stage(b, problem.b())? };
    let (workspace, mut after) = (poisoned_workspace(plan)?, before.clone());
    plan.launch(Args::new(&of_a, &of_b, &d).workspace(&workspace))?;
    d.buffer().read(0, &mut after)?;
    let ([outer, inner], cols) = (layout.batches(), layout.cols());
    for place in (0..outer * inner).map(|it| [it / inner, it % inner]) {
        for (row, col) in (0..layout.rows() * cols).map(|it| (it / cols, it % cols)) {
            let bytes = bytes_of(&layout, place, row, col);
            let found = &after[bytes.clone()];
            ensure!(
                is_right(place, row, col, found),
                "D[{row}, {col}] of {place:?} has the bytes {found:02x?}"
            );
            after[bytes.clone()].copy_from_slice(&before[bytes]);
        }
    }
    ensure!(after == before, "bytes outside D changed");
    Ok(())
}

/// One plan serves each spacing and order, batches, and ends that lie inside a word.
fn copies(device: &Device, dtype: DType) -> Result<()> {
    let mut random = Rng::with_seed(1);
    let problem = |shape, counts, orders: [bool; 2], spacings: [Spacing; 2]| {
        let side = |nth: usize| {
            let one = matrix(dtype, shape, orders[nth], spacings[nth], &Slack::NONE);
            batch(one, (counts, 1), spacings[nth], &Slack::NONE)
        };
        anyhow::Ok(Problem::copy(side(0)?, side(1)?)?)
    };
    let plan = device.plan(&problem([48, 80], [2, 3], [false; 2], [Spacing::Padded; 2])?)?;
    let of_d = SPACINGS.into_iter().filter(|&it| it != Spacing::Broadcast);
    let spacings = of_d.flat_map(|to| SPACINGS.map(|from| [from, to]));
    for (nth, spacings) in spacings.enumerate() {
        let shapes = [[48, 80], [5, 37], [1, 1], [16, 32], [33, 3], [0, 4], [1, 79]];
        let counts = [[1, 1], [2, 3], [1, 1], [1, 2], [2, 1]][nth % 5];
        let is_aligned = spacings.iter().all(|it| SPACINGS[..2].contains(it));
        let crossed = [random.bool(), random.bool()];
        for orders in [[nth % 2 == 1 && !is_aligned; 2], crossed] {
            let problem = problem(shapes[nth % shapes.len()], counts, orders, spacings)?;
            let (from, source) = (problem.a(), noise(&problem.a(), &mut random)?);
            let is_right =
                |place, row, col, found: &[u8]| *found == source[bytes_of(&from, place, row, col)];
            check(&plan, &problem, [&source; 2], is_right)
                .with_context(|| format!("from {from:?} to {:?}", problem.d()))?;
        }
    }
    Ok(())
}

/// Looks up the first, the last and other columns, some twice, and some that don't exist.
fn lookup(
    plan: &Plan,
    problem: &Problem,
    table: &[u8],
    is_right: impl Fn(usize, usize, &[u8]) -> bool,
) -> Result<()> {
    let (layout, n) = (problem.a(), problem.b().cols() as i64);
    let mut indices =
        [vec![n - 1, 0, n / 2, n / 2], void_routes(n as usize, layout.dtype())].concat();
    indices.extend((0..ROWS as i64).map(|it| it * 29 % n));
    let mut bytes = vec![POISON; layout.span()?.end.next_multiple_of(16) as usize];
    Grid::new(indices.len(), 1, |row, _| indices[row] as f64).paint(&mut bytes, Slot::A, layout);
    let is_right = |_, row: usize, col, found: &[u8]| match (0..n).contains(&indices[row]) {
        true => is_right(col, indices[row] as usize, found),
        false => found.iter().all(|&it| it == 0),
    };
    check(plan, problem, [&bytes, table], is_right)
        .with_context(|| format!("from {:?} by {layout:?} to {:?}", problem.b(), problem.d()))
}

/// The rows, the order of D and the spacing of the launches of one plan, which is made for the first.
const LAUNCHES: [(usize, bool, Spacing); 7] = [
    (ROWS, false, Spacing::Padded),
    (1, false, Spacing::Gapless),
    (0, false, Spacing::Padded),
    (ROWS, false, Spacing::Shifted),
    (ROWS, true, Spacing::Padded),
    (5, true, Spacing::Spread),
    (14, false, Spacing::Reversed),
];

fn lookup_of(
    table: Layout,
    [indices, to]: [DType; 2],
    launch: (usize, bool, Spacing),
) -> Result<Problem> {
    let (m, col_major, spacing) = launch;
    let indices = matrix(indices, [m, 1], true, spacing, &Slack::NONE);
    Ok(Problem::lookup(
        indices,
        table,
        matrix(to, [m, table.rows()], col_major, spacing, &Slack::NONE),
    )?)
}

/// Elements of D's type keep their bits, and others are rounded once.
fn dense(device: &Device, [from, to]: [DType; 2], indices: DType) -> Result<()> {
    let problem = |nth: usize| {
        let (k, spacing) = ([96, 83][nth % 2], LAUNCHES[nth].2);
        let table = matrix(from, [k, COLUMNS], nth < 4, spacing, &Slack::NONE);
        lookup_of(table, [indices, to], LAUNCHES[nth])
    };
    let (plan, mut random) = (device.plan(&problem(0)?)?, Rng::with_seed(1));
    for nth in 0..LAUNCHES.len() {
        let problem = problem(nth)?;
        let (table, mut bytes) = (problem.b(), noise(&problem.b(), &mut random)?);
        if from != to {
            let values =
                Grid::new(table.rows(), COLUMNS, |_, _| Fill::Model.value(from, &mut random));
            values.paint(&mut bytes, Slot::B, table);
        }
        lookup(&plan, &problem, &bytes, |row, col, found| {
            let source = &bytes[bytes_of(&table, [0; 2], row, col)];
            if from == to {
                found == source
            } else {
                to.load(found, 0) == rounded(to, from.load(source, 0))
            }
        })?;
    }
    Ok(())
}

fn packed(device: &Device, format: WeightFormat, to: DType, indices: DType) -> Result<()> {
    // Where a format allows it, k ends inside a group.
    let k = if GGUF.iter().any(|it| WeightFormat::named(it.name).ok() == Some(format)) {
        512
    } else {
        333
    };
    let table = Layout::weights(format, k, COLUMNS);
    let plan = device.plan(&lookup_of(table, [indices, to], LAUNCHES[0])?)?;
    for (fill, launch) in [Fill::Integers, Fill::Model, Fill::Random].into_iter().zip([0, 3, 4]) {
        let columns = Columns::new(format, k, COLUMNS, fill, &mut Rng::with_seed(1));
        // A weight may be the small difference of a scaled code and an offset, which are each rounded.
        let largest = |col| (0..k).map(|row| columns.value(row, col).abs()).fold(0.0, f64::max);
        let share = if fill == Fill::Integers { 0.0 } else { 4.0 * f64::from(f32::EPSILON) };
        let errors: Vec<_> = (0..COLUMNS).map(|col| share * largest(col)).collect();
        let problem = lookup_of(table, [indices, to], LAUNCHES[launch])?;
        lookup(&plan, &problem, columns.pack(COLUMNS, 0)?.bytes(), |row, col, found| {
            let [low, high] =
                [-1.0, 1.0].map(|it| rounded(to, columns.value(row, col) + it * errors[col]));
            (low..=high).contains(&to.load(found, 0))
        })?;
    }
    Ok(())
}

fn rounded(dtype: DType, value: f64) -> f64 {
    dtype.decode(dtype.encode(value))
}
