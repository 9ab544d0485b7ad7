//! Kinds of input that have broken other GPU libraries: sizes, addresses and values.

use anygemm::DType::{self, *};
use anygemm::internal::Slot;
use anygemm::{Args, Device, DeviceMatrix, Error, Layout, PlanOptions, Precision, Problem, Split};
use anyhow::{Result, ensure};

use super::{Case, Need};
use crate::judge::Tolerance;
use crate::random::Fill;
use crate::trial::{Grid, Trial, row_major};

const WIDE_BYTES: u64 = (1 << 32) + 16;
pub(super) const PAST_32_BITS: Need = Need::Buffer(WIDE_BYTES);

pub fn cases() -> Vec<Case> {
    use Precision as P;
    let mut cases = vec![
        Case::new("many-workgroups", P::F32, many_workgroups).slow(),
        Case::new("operand-past-one-binding", P::F32, |it| integers(it, P::F32, [1, 8193, 4097]))
            .slow(),
        Case::new("many-tiles", P::F16, |it| integers(it, P::F16, [2100, 4300, 330])).slow(),
        Case::new("offsets-off-the-grid", P::F32, offsets_off_the_grid),
        Case::new("outputs-share-a-word", P::F16, outputs_share_a_word),
        Case::new("offsets-past-32-bits", P::I8, |it| offsets_past_32_bits(it, false))
            .needs(PAST_32_BITS)
            .slow(),
        Case::new("one-buffer", P::F32, one_buffer),
        Case::new("misaligned-vectors", P::F16, misaligned_vectors),
        Case::new("padded-rows-and-lone-axes", P::F32, padded_rows_and_lone_axes),
        Case::new("broadcast-then-not", P::F32, broadcast_then_not),
        Case::new("idle-slices", P::F32, idle_slices),
        Case::new("f16-accumulation", P::F16, f16_accumulation),
        Case::new("silent-tf32", P::F32, silent_tf32),
        Case::new("short-fp8-accumulator", P::Fp8, short_fp8_accumulator),
        Case::new("fp8-encodings", P::Fp8, |device| encodings(device, Fp8)),
        Case::new("bf8-encodings", P::Bf8, |device| encodings(device, Bf8)),
        Case::new("f64-rounds-once", P::F64, f64_rounds_once),
        Case::new("i8-past-24-bits", P::I8, i8_past_24_bits),
        Case::new("mixed-inputs", P::F32, mixed_inputs),
        Case::new("mixed-inputs-in-one-row", P::F32, mixed_inputs_in_one_row).slow(),
        Case::new("narrow-inputs-in-f64", P::F64, narrow_inputs_in_f64).slow(),
        Case::new("sliding-window", P::F16, sliding_window).slow(),
    ];
    for &precision in Precision::ALL {
        let named = |name: &str| format!("{name}/{precision}");
        let mut pair = [
            Case::new(named("blas-rules"), precision, move |device| blas_rules(device, precision)),
            Case::new(named("awkward-sizes"), precision, move |it| awkward_sizes(it, precision)),
        ];
        if !matches!(precision, P::F32 | P::Bf16) {
            pair = pair.map(Case::slow);
        }
        cases.extend(pair);
    }
    cases
}

fn integers(device: &Device, precision: Precision, [m, n, k]: [usize; 3]) -> Result<()> {
    Trial::new(Problem::contiguous(precision, m, n, k)?, Fill::Integers)?.run(device)
}

fn ones(problem: Problem) -> Trial {
    Trial::of(problem, Grid::all(1.0), Grid::all(1.0))
}

/// More than 65,535 tiles of 128 rows.
fn many_workgroups(device: &Device) -> Result<()> {
    let m = 8_388_481;
    let a = Grid::new(m, 1, |row, _| row as f64);
    Trial::of(row_major([F32; 3], [m, 1, 1])?, a, Grid::all(2.0)).run(device)
}

fn offsets_off_the_grid(device: &Device) -> Result<()> {
    let at = |rows, cols, offset| Layout::row_major(F32, rows, cols).with_offset(offset);
    let problem = Problem::new(at(1, 2, 1), at(2, 1, 67), at(1, 1, 3))?;
    Trial::of(problem, Grid::row(&[2.0, 3.0]), Grid::column(&[4.0, 5.0])).run(device)
}

fn outputs_share_a_word(device: &Device) -> Result<()> {
    for (output, size) in [(F16, [3, 1, 1]), (F16, [131, 3, 4]), (I8, [131, 67, 4])] {
        let packed = row_major([F16, F16, output], size)?;
        for offset in [0, 1] {
            let problem = Problem::new(packed.a(), packed.b(), packed.d().with_offset(offset))?;
            Trial::new(problem, Fill::Integers)?.run(device)?;
        }
    }
    Ok(())
}

/// Three rows or three matrices, 2^31 bytes apart: first those of A, and then those of D.
pub fn offsets_past_32_bits(device: &Device, batched: bool) -> Result<()> {
    let (pitch, values) = (1_u64 << 31, [3_i8, 5, 7]);
    let wide = device.allocate(WIDE_BYTES)?;
    for (row, value) in (0..).zip(values) {
        wide.write(row * pitch, &[value as u8, 0, 0, 0])?;
    }
    let three = |dtype, stride: u64| match batched {
        true => Layout::row_major(dtype, 1, 1).batched(3, stride as i64),
        false => Layout::strided(dtype, 3, 1, stride as i64, 1),
    };
    let multiply = |a: &DeviceMatrix, d: &DeviceMatrix| {
        let b = device.upload_bytes(&[2], Layout::row_major(I8, 1, 1))?;
        let plan = device.plan(&Problem::new(a.layout(), b.layout(), d.layout())?)?;
        plan.launch(Args::new(a, &b, d))?;
        for (row, value) in values.into_iter().enumerate() {
            let one = if batched { d.batch(0, row)? } else { d.block(row..row + 1, 0..1)? };
            let found = one.download::<i32>()?[(0, 0)];
            ensure!(found == 2 * i32::from(value), "row {row} is {found}, not twice {value}");
        }
        Ok(())
    };
    let d = DeviceMatrix::new(&device.allocate(12)?, three(I32, 1))?;
    multiply(&DeviceMatrix::new(&wide, three(I8, pitch))?, &d)?;
    let a = device.upload_bytes(bytemuck::cast_slice(&values), three(I8, 1))?;
    multiply(&a, &DeviceMatrix::new(&wide, three(I32, pitch / 4))?)
}

fn one_buffer(device: &Device) -> Result<()> {
    let together = |a, b, d| {
        let trial = Trial::new(Problem::new(a, b, d)?, Fill::Integers)?;
        anyhow::Ok(Trial { homes: |_| Slot::D, ..trial })
    };
    let at = |byte: u64| Layout::row_major(F32, 8, 8).with_offset(byte / 4);
    together(at(0), at(256), at(512))?.run(device)?;

    let gram = together(at(0), at(0).transposed(), at(512))?;
    Trial { b: gram.a.transposed(), ..gram }.run(device)?;

    // Blocks of one matrix interleave, and share no element.
    let block = |rows, cols| Layout::row_major(F32, 140, 140).block(rows, cols);
    together(block(70..140, 0..70)?, block(0..70, 70..140)?, block(70..140, 70..140)?)?
        .run(device)?;

    let overlapping = together(at(0), at(256), at(508))?;
    let plan = device.plan(&overlapping.judge.problem)?;
    let outcome = plan.launch(overlapping.stage(device)?.args());
    ensure!(matches!(outcome, Err(Error::Overlap(_))), "a D that overlaps B gave {outcome:?}");
    Ok(())
}

/// Once with a plan for these offsets, and once with a plan for aligned ones.
fn misaligned_vectors(device: &Device) -> Result<()> {
    for size in [[2, 4, 3], [136, 136, 72]] {
        let aligned = row_major([F16; 3], size)?;
        let [a, b, d] = [aligned.a(), aligned.b(), aligned.d()].map(|it| it.with_offset(1));
        let trial = ones(Problem::new(a, b, d)?);
        trial.run(device)?;
        trial.run_on(&device.plan(&aligned)?)?;
    }
    Ok(())
}

fn padded_rows_and_lone_axes(device: &Device) -> Result<()> {
    let padded = Layout::strided(F32, 2, 2, 3, 1);
    let row = |stride| Layout::strided(F32, 1, 2, stride, 1);
    let lone = [16_384, -5, 0, i64::MAX, i64::MIN].map(row);
    for outer in [padded].into_iter().chain(lone) {
        Trial::new(Problem::new(outer, padded, outer)?, Fill::Integers)?.run(device)?;
    }
    Ok(())
}

/// A cache of kernels mustn't take one of these for another.
fn broadcast_then_not(device: &Device) -> Result<()> {
    let matrix = |stride| Layout::strided(F32, 8, 8, stride, 1);
    for (a, b) in [(8, 0), (0, 8), (8, 8)] {
        Trial::new(Problem::new(matrix(a), matrix(b), matrix(8))?, Fill::Integers)?.run(device)?;
    }
    Ok(())
}

fn idle_slices(device: &Device) -> Result<()> {
    let problem = row_major([F32; 3], [1, 1, 33])?;
    ones(problem).run_with(device, &PlanOptions::new().split(Split::Slices(8)))
}

fn f16_accumulation(device: &Device) -> Result<()> {
    let b = Grid::column(&[256.0, 256.0, -256.0, -256.0]);
    for size in [[1, 1, 4], [128, 128, 64]] {
        Trial::of(row_major([F16; 3], size)?, Grid::all(256.0), b.clone()).run(device)?;
    }
    Ok(())
}

fn silent_tf32(device: &Device) -> Result<()> {
    let identity = Grid::new(128, 128, |row, col| f64::from(row == col));
    Trial::of(row_major([F32; 3], [128; 3])?, Grid::all(1.0 + 1.0 / 4096.0), identity).run(device)
}

/// After 65,536, an accumulator of 14 bits drops ones. At most those of the first 128 may be lost.
fn short_fp8_accumulator(device: &Device) -> Result<()> {
    let a = Grid::new(1, 4096, |_, col| if col == 0 { 256.0 } else { 1.0 });
    for size in [[1, 1, 4096], [256, 256, 4096]] {
        let mut trial = Trial::of(row_major([Fp8, Fp8, F32], size)?, a.clone(), a.transposed());
        trial.judge.tolerance = Tolerance::Within(127.0);
        trial.run(device)?;
    }
    Ok(())
}

fn encodings(device: &Device, dtype: DType) -> Result<()> {
    let codes: Vec<u8> = (0..=255).collect();
    let a = device.upload_bytes(&codes, Layout::row_major(dtype, codes.len(), 1))?;
    let one = device.upload_bytes(&[dtype.encode(1.0) as u8], Layout::row_major(dtype, 1, 1))?;
    let d = device.zeros(F32, codes.len(), 1)?;
    let plan = device.plan(&Problem::new(a.layout(), one.layout(), d.layout())?)?;
    plan.launch(Args::new(&a, &one, &d))?;
    for (code, found) in codes.into_iter().zip(d.download::<f32>()?.into_vec()) {
        let value = dtype.decode(code.into()) as f32;
        let same = found == value || (found.is_nan() && value.is_nan());
        ensure!(same, "code {code:#04x} times 1 is {found}, and should be {value}");
    }
    Ok(())
}

/// Values so near a tie of the output's type that rounding to f32 on the way would land on it.
fn f64_rounds_once(device: &Device) -> Result<()> {
    for (output, tie) in [(F16, 65_520.0), (Bf16, 259.0), (Fp8, 17.0), (I8, 2.5)] {
        let near = [-1e-9, 0.0, 1e-9].map(|step| tie * (1.0 + step));
        let values = Grid::column(&[near, near.map(|it| -it), [1e300, -1e-300, f64::NAN]].concat());
        Trial::of(row_major([F64, F64, output], [9, 1, 1])?, values, Grid::all(1.0)).run(device)?;
    }
    Ok(())
}

/// An odd sum that f32 can't hold.
fn i8_past_24_bits(device: &Device) -> Result<()> {
    let problem = Problem::contiguous(Precision::I8, 17, 19, 4097)?;
    Trial::of(problem, Grid::all(127.0), Grid::all(-127.0)).run(device)
}

fn mixed_inputs(device: &Device) -> Result<()> {
    for types in [[F32, F16, F32], [Bf16, I8, Bf16], [Fp8, Bf8, F16]] {
        Trial::new(row_major(types, [67, 72, 48])?, Fill::Random)?.run(device)?;
    }
    Ok(())
}

/// The kernels for a few rows load A and B in vectors of different sizes.
fn mixed_inputs_in_one_row(device: &Device) -> Result<()> {
    for types in [[F32, F16, F32], [I8, Bf16, F32], [F32, Fp8, F16]] {
        let along_n = row_major(types, [1, 264, 528])?;
        let along_k = Problem::new(along_n.a(), Layout::col_major(types[1], 528, 264), along_n.d());
        Trial::new(along_n, Fill::Random)?.run(device)?;
        Trial::new(along_k?, Fill::Random)?.run(device)?;
    }
    Ok(())
}

/// One matrix in f64, be it only C or D, makes the sums f64.
fn narrow_inputs_in_f64(device: &Device) -> Result<()> {
    for (types, c, m) in
        [([F32, F32, F64], F16, 67), ([Bf16, I8, F16], F64, 67), ([Fp8, F64, F32], I32, 1)]
    {
        let problem = row_major(types, [m, 72, 48])?.with_c(Layout::row_major(c, m, 72))?;
        Trial::new(problem, Fill::Random)?.scaled(0.7, -1.3).run(device)?;
    }
    Ok(())
}

/// Aligned rows that overlap, as the frames of a signal do: the pitch is less than a row.
fn sliding_window(device: &Device) -> Result<()> {
    let (packed, hop) = (Problem::contiguous(Precision::F16, 1024, 1024, 256)?, 8);
    let frames = Layout::strided(F16, 1024, 256, hop as i64, 1);
    let signal = Grid::new(7, 256, |row, col| ((row * hop + col) % 7) as f64 - 3.0);
    let trial = Trial::new(Problem::new(frames, packed.b(), packed.d())?, Fill::Integers)?;
    Trial { a: signal, ..trial }.run(device)
}

fn blas_rules(device: &Device, precision: Precision) -> Result<()> {
    let with_c = |[m, n, k]: [usize; 3]| {
        let problem = Problem::contiguous(precision, m, n, k)?;
        problem.with_c(problem.d().with_offset(16))
    };
    let (nan, three) = (Grid::all(f64::NAN), Grid::all(3.0));
    // Beta 0 never reads C, and alpha 0 never reads A or B.
    Trial { c: nan.clone(), ..ones(with_c([129, 129, 1])?) }.run(device)?;
    let unread = Trial::of(with_c([128, 128, 64])?, nan.clone(), nan);
    Trial { c: three.clone(), ..unread }.scaled(0.0, 2.0).run(device)?;
    // An empty k leaves beta · C, and an empty D is no error.
    for size in [[5, 3, 0], [0, 2, 3], [2, 0, 3]] {
        Trial { c: three.clone(), ..ones(with_c(size)?) }.scaled(1.0, 2.0).run(device)?;
    }
    Ok(())
}

/// A tail in k, lopsided grids, and a shape that is no multiple of any subgroup's width.
fn awkward_sizes(device: &Device, precision: Precision) -> Result<()> {
    let sizes = [[128, 128, 33], [257, 1, 1], [1, 257, 1], [64, 45, 128]];
    sizes.into_iter().try_for_each(|size| integers(device, precision, size))
}
