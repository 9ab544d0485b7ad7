//! Hard cases of batches, groups, packed weights and epilogues.

use std::num::NonZero;

use anygemm::DType::*;
use anygemm::internal::{Recording, Stored, gapless};
use anygemm::{Activation, Device, Layout, Precision, Problem, WeightFormat};
use anyhow::Result;
use pollster::block_on;

use crate::cases::Case;
use crate::cases::hard::{PAST_32_BITS, offsets_past_32_bits};
use crate::flavour::{Flavour, LINEAR, Scales};
use crate::random::Fill;
use crate::trial::{Grid, Trial, poisoned_workspace};

pub fn cases() -> Vec<Case> {
    use Precision as P;
    let case = |name: &str, precision, check: fn(&Device) -> Result<()>| {
        Case::new(format!("fused/{name}"), precision, check)
    };
    let mut cases = vec![
        case("batched/many-workgroups", P::F32, many_batches).slow(),
        case("batched/offsets-past-32-bits", P::I8, |it| offsets_past_32_bits(it, true))
            .needs(PAST_32_BITS)
            .slow(),
        case("batched/broadcast-then-not", P::F32, broadcast_then_not),
        case("batched/subgroup-widths", P::F32, subgroup_widths),
        case("batched/interleaved-heads", P::F16, interleaved_heads).slow(),
        case("batched/outputs-share-a-word", P::F16, outputs_share_a_word).slow(),
        case("batched/grouped/past-one-binding", P::F32, batches_past_one_binding).slow(),
        case("grouped/empty-groups", P::Bf16, empty_groups),
        case("grouped/bad-offsets", P::Bf16, bad_offsets),
        case("grouped/replay", P::Bf16, offsets_change_between_replays).alone(),
        case("quant/sparse/planned-without-k", P::F16, planned_without_k),
        case("quant/every-m", P::Bf16, |it| every_m(it, "int4".parse()?)).slow(),
        case("sparse/tails-of-k/f16", P::F16, |it| sparse_tails(it, P::F16)),
        case("sparse/tails-of-k/i8", P::I8, |it| sparse_tails(it, P::I8)).slow(),
        case("sparse/every-m", P::Bf16, |it| every_m(it, "sparse".parse()?)).slow(),
        case("bias/blas-rules", P::F32, blas_rules),
        case("quant/block-scaled/blas-rules", P::Bf16, blas_rules_with_scales).slow(),
        case("bias/relu/i8-past-24-bits", P::I8, integer_epilogue).slow(),
    ];
    cases.extend(super::quantised::cases());
    for &activation in Activation::ALL {
        let sweep = |precision| {
            let name = format!("fused/{activation}/sweep/{precision}");
            Case::new(name, precision, move |device| sweep(device, precision, activation))
        };
        cases.push(sweep(P::F32));
        // Between them, these have every function that differs in f64.
        if matches!(activation, Activation::Gelu | Activation::GeluTanh | Activation::Tanh) {
            cases.push(sweep(P::F64).slow());
        }
    }
    cases
}

fn batch(count: u32) -> Flavour {
    Flavour { batch: NonZero::new(count), ..Flavour::default() }
}

fn groups(count: u32) -> Flavour {
    Flavour { groups: NonZero::new(count), ..Flavour::default() }
}

pub(super) fn weights(format: WeightFormat) -> Flavour {
    Flavour { weights: Some(Stored::Packed(format)), ..Flavour::default() }
}

pub(super) fn integers(flavour: Flavour, precision: Precision, size: [usize; 3]) -> Result<Trial> {
    Trial::new(flavour.problem(precision, size, LINEAR)?, Fill::Integers)
}

/// More products than a grid's axis has workgroups. Each A is its own index.
fn many_batches(device: &Device) -> Result<()> {
    for batches in [[1, 65_536], [65_537, 1], [257, 257]] {
        let one = gapless(F32, batches, 1, 1);
        let a = Grid::new(batches[0] * batches[1], 1, |row, _| row as f64);
        Trial::of(Problem::new(one, one, one)?, a, Grid::all(2.0)).run(device)?;
    }
    Ok(())
}

/// [1, 2] × [3], and then [2] × [3, 4]. A cache of kernels mustn't take one for the other.
fn broadcast_then_not(device: &Device) -> Result<()> {
    let of = |count| gapless(F32, [1, count], 1, 1);
    for (a, b) in [(&[1.0, 2.0][..], &[3.0][..]), (&[2.0], &[3.0, 4.0]), (&[1.0, 2.0], &[3.0, 4.0])]
    {
        let problem = Problem::new(of(a.len()), of(b.len()), of(2))?;
        Trial::of(problem, Grid::column(a), Grid::row(b)).run(device)?;
    }
    Ok(())
}

fn subgroup_widths(device: &Device) -> Result<()> {
    integers(batch(8), Precision::F32, [64, 45, 128])?.run(device)
}

/// Attention scores of tensors stored [sequence, token, head, width], where four heads share a key.
/// The matrices of a batch lie between each other's rows.
fn interleaved_heads(device: &Device) -> Result<()> {
    let heads = |count: usize, tokens: usize, width: usize| {
        let pitch = (count * width) as i64;
        Layout::strided(F16, tokens, width, pitch, 1)
            .with_batches([2, count], [tokens as i64 * pitch, width as i64])
    };
    let keys = heads(2, 136, 64).transposed().repeated(4);
    for queries in [1, 150] {
        let problem = Problem::new(heads(8, queries, 64), keys, heads(8, queries, 136))?;
        Trial::new(problem, Fill::Integers)?.run(device)?;
    }
    Ok(())
}

/// Neighbouring products, and neighbouring groups, each write a half of one 32-bit word.
fn outputs_share_a_word(device: &Device) -> Result<()> {
    integers(batch(37), Precision::F16, [3, 5, 8])?.run(device)?;
    integers(groups(37), Precision::F16, [3, 5, 8])?.run(device)
}

/// Three small matrices, which together span more than 128 MiB.
fn batches_past_one_binding(device: &Device) -> Result<()> {
    let spread = |rows, cols| Layout::row_major(F32, rows, cols).batched(3, 17 << 20);
    let b = spread(24, 40);
    Trial::new(Problem::new(spread(20, 24), b, spread(20, 40))?, Fill::Integers)?.run(device)?;
    let (a, d) = (Layout::strided(F32, 69, 24, 1 << 19, 1), Layout::row_major(F32, 69, 40));
    let problem = Problem::grouped(a, b, d, Layout::row_major(I32, 1, 4))?;
    Trial::new(problem, Fill::Integers)?.with_offsets(&[0, 30, 31, 69]).run(device)
}

/// 300 rows for five experts.
fn experts() -> Result<Trial> {
    integers(groups(5), Precision::Bf16, [60, 136, 64])
}

fn with_each(device: &Device, trial: &Trial, offsets: &[[i32; 6]]) -> Result<()> {
    let plan = device.plan(&trial.judge.problem)?;
    offsets.iter().try_for_each(|it| trial.clone().with_offsets(it).run_on(&plan))
}

fn empty_groups(device: &Device) -> Result<()> {
    let lists = [[0, 0, 0, 300, 300, 300], [0, 1, 1, 129, 299, 300], [0, 0, 0, 0, 0, 300], [7; 6]];
    with_each(device, &experts()?, &lists)?;
    // More groups than rows, and than a warp has lanes. Then fewer, and none, on the same plan.
    let problem = |count: usize, m: usize| {
        let (a, d) = (Layout::row_major(Bf16, m, 64), Layout::row_major(Bf16, m, 136));
        let b = Layout::col_major(Bf16, 64, 136).batched(count, 64 * 136);
        Problem::grouped(a, b, d, Layout::row_major(I32, count + 1, 1))
    };
    let plan = device.plan(&problem(300, 70)?)?;
    [(300, 70), (33, 70), (1, 5), (0, 5), (4, 0)]
        .into_iter()
        .try_for_each(|(count, m)| Trial::new(problem(count, m)?, Fill::Integers)?.run_on(&plan))
}

/// Offsets that fall, that leave rows out, or that lie outside the matrices.
fn bad_offsets(device: &Device) -> Result<()> {
    let (least, most) = (i32::MIN, i32::MAX);
    let lists = [
        [0, 200, 100, 250, 20, 300],
        [17, 40, 90, 130, 200, 290],
        [-5, 60, -1, 180, 301, 1 << 20],
        [least, least, 5, most, least, most],
        [most, 0, 100, 200, 250, 300],
        [300, 240, 180, 120, 60, 0],
        [-1; 6],
    ];
    with_each(device, &experts()?, &lists)
}

/// On CUDA the recording is a graph.
fn offsets_change_between_replays(device: &Device) -> Result<()> {
    let lists = [[0, 60, 120, 180, 240, 300], [0, 0, 290, 291, 291, 300], [5, 9, 9, 9, 140, 141]];
    let first = experts()?;
    let trials = lists.map(|it| first.clone().with_offsets(&it));
    let (plan, mut staged) = (device.plan(&first.judge.problem)?, first.stage(device)?);
    let workspace = poisoned_workspace(&plan)?;
    let recording = Recording::new(&plan, &[staged.args().workspace(&workspace)])?;
    for trial in &trials {
        staged.reload(trial)?;
        block_on(recording.time())?;
        staged.check()?;
    }
    Ok(())
}

/// Not a launch with no k under a larger plan, but a plan whose own k is 0.
fn planned_without_k(device: &Device) -> Result<()> {
    [Stored::Packed(WeightFormat::Q4_0), "sparse".parse()?].into_iter().try_for_each(|weights| {
        let flavour = Flavour { weights: Some(weights), bias: true, ..Flavour::default() };
        integers(flavour, Precision::F16, [5, 3, 0])?.run(device)
    })
}

/// k ends inside a four, a vector and a chunk. Poison follows the weights, and each row of A.
fn sparse_tails(device: &Device, precision: Precision) -> Result<()> {
    let (dtype, output) = (precision.types().a, precision.types().output);
    let problem = |k| {
        let b = Layout::weights(WeightFormat::sparse(dtype)?, k, 72);
        Problem::new(Layout::strided(dtype, 40, k, 288, 1), b, Layout::row_major(output, 40, 72))
    };
    let plan = device.plan(&problem(257)?)?;
    [0, 1, 2, 3, 5, 18, 35, 127, 128, 257].into_iter().try_for_each(|k| {
        Trial { poison_after: 1 << 16, ..Trial::new(problem(k)?, Fill::Integers)? }.run_on(&plan)
    })
}

/// Whatever planning chooses for each m reads the one packed form.
fn every_m(device: &Device, weights: Stored) -> Result<()> {
    let flavour = Flavour { weights: Some(weights), ..Flavour::default() };
    for m in [1, 16, 64, 300] {
        integers(flavour, Precision::Bf16, [m, 2056, 1024])?.run(device)?;
    }
    // A plan for many rows serves few, and one for many columns and a long k serves less of each.
    let plan = device.plan(&flavour.problem(Precision::Bf16, [300, 2056, 1024], LINEAR)?)?;
    [[1, 2056, 1024], [7, 33, 100], [129, 1, 1]]
        .into_iter()
        .try_for_each(|size| integers(flavour, Precision::Bf16, size)?.run_on(&plan))
}

/// With alpha 0 or an empty k, the bias and the activation are still applied.
fn without_a_product(device: &Device, flavour: Flavour, precision: Precision) -> Result<()> {
    let flavour = Flavour { bias: true, activation: Some(Activation::Silu), ..flavour };
    let trial = |size| {
        let problem = flavour.problem(precision, size, LINEAR)?;
        Trial::new(problem.with_c(problem.d().with_offset(16))?, Fill::Integers)
    };
    let (whole, nan) = (trial([40, 48, 256])?, Grid::all(f64::NAN));
    let plan = device.plan(&whole.judge.problem)?;
    Trial { c: nan.clone(), ..whole.clone() }.run_on(&plan)?;
    Trial { a: nan.clone(), b: nan, ..whole }.scaled(0.0, 2.0).run_on(&plan)?;
    [[5, 3, 0], [0, 2, 3], [2, 0, 3]]
        .into_iter()
        .try_for_each(|size| trial(size)?.scaled(1.0, 2.0).run_on(&plan))
}

fn blas_rules(device: &Device) -> Result<()> {
    without_a_product(device, batch(3), Precision::F32)?;
    let none = gapless(F32, [2, 0], 4, 4);
    Trial::new(Problem::new(none, none, none)?, Fill::Integers)?.run(device)
}

fn blas_rules_with_scales(device: &Device) -> Result<()> {
    let experts = Flavour { groups: NonZero::new(3), ..weights(WeightFormat::Q4_0) };
    without_a_product(device, experts, Precision::Bf16)?;
    let blocks = Flavour { scales: Some(Scales::Block), ..Flavour::default() };
    without_a_product(device, blocks, Precision::Fp8)
}

/// Odd sums that f32 can't hold, of both signs.
fn integer_epilogue(device: &Device) -> Result<()> {
    let flavour = Flavour { bias: true, activation: Some(Activation::Relu), ..Flavour::default() };
    let trial = integers(flavour, Precision::I8, [17, 19, 4097])?;
    let b = Grid::new(1, 19, |_, col| if col % 2 == 0 { 127.0 } else { -127.0 });
    Trial { a: Grid::all(127.0), b, ..trial }.run(device)
}

/// Exact arguments where the function bends, and where a careless exponential overflows.
fn sweep(device: &Device, precision: Precision, activation: Activation) -> Result<()> {
    let far = [30.0, 90.0, 110.0, 800.0, 2f64.powi(20), 2f64.powi(40), 2f64.powi(-20)];
    let near = (-768..=768).map(|step| f64::from(step) / 64.0);
    let xs: Vec<f64> = near.chain(far).chain(far.map(|it| -it)).collect();
    let problem = Problem::contiguous(precision, xs.len(), 1, 1)?.with_activation(activation)?;
    Trial::of(problem, Grid::column(&xs), Grid::all(1.0)).run(device)
}
