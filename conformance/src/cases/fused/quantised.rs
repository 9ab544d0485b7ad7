//! Hard cases of quantised weights, and every format's decoder.

use anygemm::DType::{self, *};
use anygemm::internal::GGUF;
use anygemm::{
    Activation, Device, Layout, PlanOptions, Precision, Problem, Schedule, WeightFormat,
};
use anyhow::Result;
use fastrand::Rng;

use super::hard::{integers, weights};
use crate::cases::Case;
use crate::cases::cover::{able, one_of_each_kind};
use crate::columns::Columns;
use crate::flavour::{Flavour, LINEAR};
use crate::random::Fill;
use crate::trial::{Grid, Trial};

/// The decoders that none of GGUF's types has.
const OTHER_FORMATS: [&str; 6] = [
    "nf4",
    "fp8",
    "int2-g64-zeros-bf16",
    "int4-g32-floatzeros",
    "int8-floatzeros-f32",
    "int4-zeros-sorted",
];

pub fn cases() -> Vec<Case> {
    use Precision as P;
    let case = |name: &str, precision, check: fn(&Device) -> Result<()>| {
        Case::new(format!("fused/{name}"), precision, check)
    };
    let mut cases = vec![
        case("quant/reading-past-the-end", P::F16, reading_past_weights),
        case("quant/large-scales-past-k", P::F16, large_scales_past_k),
        case("quant/subnormal-scales", P::F32, subnormal_scales),
        case("quant/past-one-binding", P::F32, weights_past_one_binding).slow(),
        case("quant/outside-f16", P::F16, |it| outside_f16(it, "q8_0")),
        case("quant/wide-columns", P::F16, wide_columns).slow(),
        case("quant/sorted/past-one-binding", P::F32, sorted_past_one_binding).slow(),
        case("quant/sorted/batched", P::Bf16, sorted_under_a_batch),
        case("quant/every-operand", P::F16, every_operand),
    ];
    for name in GGUF.iter().map(|it| it.name).chain(OTHER_FORMATS) {
        for precision in [P::F16, P::Bf16, P::F32] {
            let check = move |device: &Device| decoder(device, name, precision);
            cases.push(
                Case::new(format!("fused/quant/decoder/{name}/{precision}"), precision, check)
                    .slow(),
            );
        }
    }
    cases
}

/// On the default kernel, and on one for each way of multiplying.
fn on_each_kind(device: &Device, trial: &Trial) -> Result<()> {
    trial.run(device)?;
    let mut kernels = one_of_each_kind(&able(device, &trial.judge.problem, &PlanOptions::new())?)
        .into_iter()
        .cloned()
        .collect::<Vec<_>>();
    let mut seen = std::collections::HashSet::new();
    kernels.retain(|it| seen.insert((it.instruction.clone(), it.schedule == Schedule::Vector)));
    kernels.iter().try_for_each(|kernel| trial.run_with(device, &kernel.options()))
}

/// One row, few and many may take different spellings of one format.
fn decoder(device: &Device, name: &str, precision: Precision) -> Result<()> {
    let (format, a) = (WeightFormat::named(name)?, precision.types().a);
    for fill in [Fill::Integers, Fill::Model] {
        on_each_kind(device, &Trial::new(into_f32(a, format, [16, 136, 768])?, fill)?)?;
        Trial::new(into_f32(a, format, [1, 141, 768])?, fill)?.run(device)?;
    }
    Trial::new(into_f32(a, format, [150, 136, 768])?, Fill::Random)?.run(device)?;
    if precision == Precision::F16 { outside_f16(device, name) } else { Ok(()) }
}

/// Columns whose weights overflow f16, and ones whose weights it would lose, side by side.
fn outside_f16(device: &Device, name: &str) -> Result<()> {
    let format = WeightFormat::named(name)?;
    let exponents = match format.scale_type() {
        // Its scales are E4M3, so it is never outside.
        _ if format == WeightFormat::NVFP4 => return Ok(()),
        F16 => [14, 0, -17],
        _ => [40, 0, -40],
    };
    let size = |col: usize| 2_f64.powi(exponents[col % 3]);
    let columns = Columns::sized(format, [768, 21], Fill::Integers, &mut Rng::with_seed(1), size);
    let trial = |m| {
        anyhow::Ok(
            Trial::new(into_f32(F16, format, [m, 136, 768])?, Fill::Integers)?
                .with_weights(columns.clone(), 21),
        )
    };
    on_each_kind(device, &trial(16)?)?;
    trial(150)?.run(device)
}

/// The first group is 2²⁴ times the rest of its column. Or it is all zeros, whose scale means nothing.
fn wide_columns(device: &Device) -> Result<()> {
    let format = WeightFormat::Q8_0;
    for (first, scales) in
        [(-128, [32_768.0, 0.25]), (1, [2.0, 2_f32.powi(-23)]), (0, [32_768.0, 2_f32.powi(-24)])]
    {
        let code = |row: usize| if row < 32 { first } else { row as i32 % 5 - 1 };
        let columns = Columns::of(format, 256, code, |group| scales[group.min(1)]);
        let a = Grid::new(1, 256, |_, col| if col < 32 { 0.0 } else { 1.0 });
        let trial = Trial::of(into_f32(F16, format, [150, 72, 256])?, a, Grid::all(0.0));
        on_each_kind(device, &trial.with_weights(columns, 1))?;
    }
    Ok(())
}

fn into_f32(a: DType, format: WeightFormat, [m, n, k]: [usize; 3]) -> Result<Problem> {
    let (a, d) = (Layout::row_major(a, m, k), Layout::row_major(F32, m, n));
    Ok(Problem::new(a, Layout::weights(format, k, n), d)?)
}

/// Each piece of k gathers from all of A.
fn sorted_past_one_binding(device: &Device) -> Result<()> {
    integers(weights(WeightFormat::named("int8-sorted")?), Precision::F32, [3, 32_771, 4128])?
        .run(device)
}

/// One matrix of sorted weights serves a batch of transposed A, and then a smaller product.
fn sorted_under_a_batch(device: &Device) -> Result<()> {
    let problem = |[m, n, k]: [usize; 3]| {
        let stack = |one: Layout| one.batched(3, 1 << 15);
        let b = Layout::weights(WeightFormat::named("int4-g32-sorted")?, k, n);
        Problem::new(stack(Layout::col_major(Bf16, m, k)), b, stack(Layout::row_major(Bf16, m, n)))
    };
    let plan = device.plan(&problem([40, 72, 300])?)?;
    [[40, 72, 300], [1, 9, 77]]
        .into_iter()
        .try_for_each(|size| Trial::new(problem(size)?, Fill::Integers)?.run_on(&plan))
}

/// With the factors of the weights, these are more than WebGPU's eight bindings.
fn every_operand(device: &Device) -> Result<()> {
    let flavour = Flavour { groups: 3.try_into().ok(), bias: true, ..weights(WeightFormat::NVFP4) };
    let problem = flavour.problem(Precision::F16, [20, 72, 256], LINEAR)?;
    let problem =
        problem.with_c(problem.d().with_offset(16))?.with_scale_a(Layout::row_major(F32, 60, 1))?;
    on_each_kind(device, &Trial::new(problem, Fill::Integers)?.scaled(1.0, 2.0))
}

/// k ends inside a chunk of the packed form, and NaN follows both the weights and A.
fn reading_past_weights(device: &Device) -> Result<()> {
    for (format, m) in
        [(WeightFormat::Q4_0, 1), (WeightFormat::Q8_0, 1), (WeightFormat::grouped(4, 128)?, 40)]
    {
        for k in [32, 576] {
            let trial = integers(weights(format), Precision::F16, [m, 72, k])?;
            Trial { poison_after: 1 << 16, ..trial }.run(device)?;
        }
    }
    Ok(())
}

/// k ends inside a group, where most codes would overflow f16.
fn large_scales_past_k(device: &Device) -> Result<()> {
    let with_zeros = WeightFormat::grouped(4, 128)?.with_zeros()?;
    for (format, scale) in [(WeightFormat::Q8_0, 600.0), (with_zeros, 16_384.0)] {
        let (a, b) = (Layout::strided(F16, 16, 132, 144, 1), Layout::weights(format, 132, 72));
        let problem = Problem::new(a, b, Layout::row_major(F32, 16, 72))?;
        let trial = Trial::of(problem, Grid::all(1.0), Grid::all(0.0));
        on_each_kind(device, &trial.with_weights(Columns::of(format, 132, |_| 1, |_| scale), 1))?;
    }
    Ok(())
}

/// Weights of σ = 0.02 have these in Q6_K.
fn subnormal_scales(device: &Device) -> Result<()> {
    for (format, m) in [(WeightFormat::Q6_K, 1), (WeightFormat::Q4_K, 40), (WeightFormat::Q8_0, 3)]
    {
        let problem = weights(format).problem(Precision::F32, [m, 72, 512], LINEAR)?;
        Trial::new(problem, Fill::Model)?.run(device)?;
    }
    Ok(())
}

/// More than 128 MiB of codes, as in a language model's last layer.
fn weights_past_one_binding(device: &Device) -> Result<()> {
    let flavour =
        Flavour { bias: true, activation: Some(Activation::Relu), ..weights(WeightFormat::Q8_0) };
    integers(flavour, Precision::F32, [1, 32_771, 4128])?.run(device)
}
