//! Hard cases of gates and routes.

use anygemm::Precision::{self, *};
use anygemm::internal::{Recording, Slot, compilations};
use anygemm::{
    Activation, Compute, DType, Device, Plan, PlanOptions, Problem, Schedule, Split, WeightFormat,
};
use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use super::cover::{is_fused, run};
use crate::cases::cover::able;
use crate::cases::recipe::{
    Batching, Bias, Epilogue, Experts, Extents, Features, Gate, Pairing, Recipe, Slack, Spacing,
};
use crate::cases::{Case, Need};
use crate::columns::Columns;
use crate::flavour::{LINEAR, Scales};
use crate::random::Fill;
use crate::trial::{Grid, Trial, poisoned_workspace, void_routes};

const EXPERTS: Experts =
    Experts { count: 6, top: 3, indices: DType::I32, per_slot: false, weights: None };
/// The second product of a layer of experts.
const SUMMED: Experts =
    Experts { indices: DType::I64, per_slot: true, weights: Some(DType::F32), ..EXPERTS };
/// Up to so many rows, with enough pairs that they are sorted.
const SIZE: [usize; 3] = [80, 48, 256];

type Check = fn(&Device, Recipe) -> Result<()>;

pub fn cases() -> Vec<Case> {
    let with_weights = |mut recipe: Recipe, name: &str| {
        recipe.features.b = name.parse().ok();
        recipe
    };
    let mut rounded = with_weights(layer(F32, true, Some(EXPERTS)), "q4_k");
    rounded.features.compute = Some(Compute::F16);
    let mut scaled = layer(Fp8, true, Some(SUMMED));
    (scaled.features.scales, scaled.output) = (Some(Scales::Block), DType::Bf16);
    let layers = [
        ("gated/hard/f16", layer(F16, true, None)),
        ("gated/hard/q4_k", with_weights(layer(F16, true, None), "q4_k")),
        ("routed/hard/gated-bf16", layer(Bf16, true, Some(EXPERTS))),
        ("routed/hard/summed-f16", layer(F16, false, Some(SUMMED))),
        ("routed/hard/gated-q4_k-in-f16", rounded),
        ("routed/hard/gated-summed-block-scaled", scaled),
    ];
    let mut cases = Vec::new();
    for (nth, (name, recipe)) in layers.into_iter().enumerate() {
        let case = |what: &str, check: Check| {
            Case::new(format!("{name}/{what}"), recipe.precision, move |it| check(it, recipe))
        };
        // Compilations are counted for the whole device.
        cases.push(case("range", range).alone().slow());
        cases.push(case("blas-rules", blas_rules).slow());
        cases.push(case("invariant", invariant).needs(Need::Kernels).slow());
        if nth == 2 || nth == 3 {
            cases.push(case("replay", replay).alone());
            cases.push(case("any-routes", any_routes).slow());
            cases.push(case("any-experts", any_experts).slow());
        }
    }
    // Weights that are sorted along k come in no batch.
    let lone = layer(F16, false, Some(Experts { count: 1, ..EXPERTS }));
    let lone = with_weights(lone, "int4-g32-zeros-sorted");
    cases.push(Case::new("routed/hard/sorted-pairs-and-k", F16, move |device| {
        let trial = lone.trial([200, 48, 256], Fill::Integers, Slack::NONE)?;
        trial.run_on(&device.plan(&trial.judge.problem)?)
    }));
    cases.extend(stored_k_by_n());
    for name in ["q8_0", "iq4_nl"] {
        let check = move |device: &Device| unlike_sides(device, name);
        cases.push(
            Case::new(format!("gated/hard/{name}/unlike-sides"), F16, check)
                .needs(Need::Kernels)
                .slow(),
        );
    }
    cases
}

/// Each column of B is far from the size of UP's, so a kernel that has both must keep their factors apart.
fn unlike_sides(device: &Device, name: &str) -> Result<()> {
    let (format, mut random) = (WeightFormat::named(name)?, Rng::with_seed(1));
    let mut recipe = Recipe { output: DType::F32, ..layer(F16, true, None) };
    (recipe.features.b, recipe.features.activation) = (Some(name.parse()?), None);
    let mut trial = recipe.trial(SIZE, Fill::Integers, Slack::NONE)?;
    for (slot, exponents) in [(Slot::B, [8, 0, -8]), (Slot::Up, [-8, 8, 0])] {
        let size = |col: usize| 2_f64.powi(exponents[col % 3]);
        let columns = Columns::sized(format, [SIZE[2], 21], Fill::Integers, &mut random, size);
        trial = trial.with_weights_in(slot, columns, 21);
    }
    let kernels = able(device, &trial.judge.problem, &PlanOptions::new().split(Split::None))?;
    kernels
        .iter()
        .filter(|it| is_fused(it))
        .try_for_each(|it| trial.run_with(device, &it.options()))
}

/// A gated B whose lines are aligned and run across the columns, alone and beside what moves the loads' addresses.
fn stored_k_by_n() -> Vec<Case> {
    let plain = Recipe { col_major: [false; 3], ..layer(F16, true, None) };
    let with = |features| Recipe { features, ..plain };
    let gate = Some(Gate { pairing: Pairing::Halves, bias: None });
    let batched = |batching| with(Features { batching, ..plain.features });
    let case = |name: &str, recipe: Recipe, split: Split| {
        let check = move |device: &Device| has_both_sides(device, recipe, split);
        Case::new(format!("gated/hard/{name}"), F16, check).needs(Need::Kernels)
    };
    let others = [
        case("k-by-n/halves", with(Features { gate, ..plain.features }), Split::None),
        case("k-by-n/odd", Recipe { extents: Extents::Odd, ..plain }, Split::None),
        case("k-by-n/split", Recipe { epilogue: Epilogue::AddC, ..plain }, Split::Slices(3)),
        case("k-by-n/grouped", batched(Batching::Grouped(5)), Split::None),
        case("k-by-n/routed", batched(Batching::Routed(EXPERTS)), Split::None),
    ];
    [case("stored-k-by-n", plain, Split::None)].into_iter().chain(others.map(Case::slow)).collect()
}

/// One kernel has both sides: for one row, and for a tile of them.
fn has_both_sides(device: &Device, recipe: Recipe, split: Split) -> Result<()> {
    let options = PlanOptions::new().split(split);
    let kernels = able(device, &recipe.problem(SIZE, Slack::NONE)?, &options)?;
    for is_vector in [true, false] {
        let own = kernels
            .iter()
            .filter(|it| is_fused(it) && (it.schedule == Schedule::Vector) == is_vector);
        let smallest = own
            .min_by_key(|it| it.tile[0] * it.tile[1])
            .context("no such kernel has both sides")?;
        run(device, &recipe, Some(smallest))?;
    }
    Ok(())
}

/// A linear layer's matrices, with a bias and an activation that would both show in a void slot.
fn layer(precision: Precision, is_gated: bool, experts: Option<Experts>) -> Recipe {
    let features = Features {
        batching: experts.map_or(Batching::Single, Batching::Routed),
        bias: Some(Bias::Column),
        activation: Some(if is_gated { Activation::Silu } else { Activation::Sigmoid }),
        gate: is_gated.then_some(Gate { pairing: Pairing::Apart, bias: Some(Bias::Column) }),
        ..Features::default()
    };
    Recipe {
        precision,
        output: precision.types().output,
        col_major: LINEAR,
        spacing: [Spacing::Padded; 3],
        extents: Extents::Round,
        epilogue: Epilogue::Alpha,
        features,
    }
}

/// The trial of the first `m` rows.
fn first_rows(trial: &Trial, m: usize) -> Result<Trial> {
    let (problem, mut trial) = (trial.judge.problem, trial.clone());
    let cut = |(slot, &it): (Slot, &anygemm::Layout)| match slot {
        Slot::A | Slot::C | Slot::D | Slot::ScaleA | Slot::Routes | Slot::RouteWeights => {
            Ok((slot, it.block(0..it.rows() / problem.m() * m, 0..it.cols())?))
        }
        _ => Ok((slot, it)),
    };
    trial.judge.problem = problem.over(problem.matrices().map(cut).collect::<Result<_>>()?)?;
    Ok(trial)
}

/// The same values, with every matrix in one buffer.
fn in_one_buffer(trial: &Trial) -> Result<Trial> {
    let (problem, mut end) = (trial.judge.problem, 0);
    let place = |(slot, it): (Slot, &anygemm::Layout)| {
        let moved = it.with_offset(it.offset() + end / u64::from(it.dtype().size()));
        end = moved.span()?.end.next_multiple_of(256);
        Ok((slot, moved))
    };
    let mut trial = Trial { homes: |_| Slot::D, ..trial.clone() };
    trial.judge.problem = problem.over(problem.matrices().map(place).collect::<Result<_>>()?)?;
    Ok(trial)
}

/// Launches with no workspace and with little. If it `may_need` one, a launch may say so instead.
pub(super) fn with_any_workspace(plan: &Plan, trial: &Trial, may_need: bool) -> Result<()> {
    for bytes in [0, 4096] {
        let (staged, workspace) = (trial.stage(plan.device())?, plan.device().allocate(bytes)?);
        match plan.launch(staged.args().workspace(&workspace)) {
            Err(error) if may_need && error.to_string().contains("needs a workspace") => continue,
            outcome => outcome.map_err(Into::into).and_then(|()| staged.check()),
        }
        .with_context(|| format!("{trial}, with {bytes} bytes of workspace"))?;
    }
    Ok(())
}

/// One plan serves fewer rows, one buffer for everything and any workspace, and compiles nothing for them.
fn range(device: &Device, recipe: Recipe) -> Result<()> {
    let whole = recipe.trial(SIZE, Fill::Integers, Slack::NONE)?;
    let plan = device.plan(&recipe.problem([1024, SIZE[1], SIZE[2]], Slack::NONE)?)?;
    let compiled = compilations(device);
    let (is_routed, is_summed) =
        (plan.problem().routes().is_some(), plan.problem().route_weights().is_some());
    for m in [0, 1, 3, 17, SIZE[0]] {
        let trial = first_rows(&whole, m)?;
        trial.run_on(&plan)?;
        in_one_buffer(&trial)?.run_on(&plan)?;
        // Slots that are summed, and pairs that are sorted, have nowhere to be but the workspace.
        with_any_workspace(&plan, &trial, is_summed || (is_routed && m == SIZE[0]))?;
    }
    ensure!(compilations(device) == compiled, "a launch compiled a kernel");
    Ok(())
}

/// With alpha 0 or an empty k, the biases, C and the gate are still applied. With beta 0, C isn't read.
fn blas_rules(device: &Device, recipe: Recipe) -> Result<()> {
    let recipe = Recipe { epilogue: Epilogue::AddC, ..recipe };
    let trial = |size| recipe.trial(size, Fill::Integers, Slack::NONE);
    let (whole, nan) = (trial([32, 32, 128])?, Grid::all(f64::NAN));
    let options = PlanOptions::new().min_rows(whole.judge.problem.m());
    let plan = device.plan_with(&whole.judge.problem, &options)?;
    Trial { c: nan.clone(), ..whole.clone() }.scaled(1.0, 0.0).run_on(&plan)?;
    let unread = Trial { a: nan, ..whole }.scaled(0.0, 2.0);
    unread.run_on(&plan)?;
    // Such a plan has no general kernel to fall back on.
    if device.target().is_some() {
        unread.run_on(&device.plan_with(&unread.judge.problem, &options.invariant(true))?)?;
    }
    [[16, 16, 0], [0, 16, 16], [16, 0, 16]].into_iter().try_for_each(|it| trial(it)?.run_on(&plan))
}

/// The bytes of D's buffer after a launch, which is checked.
fn output(plan: &Plan, trial: &Trial) -> Result<Vec<u8>> {
    let (staged, workspace) = (trial.stage(plan.device())?, poisoned_workspace(plan)?);
    plan.launch(staged.args().workspace(&workspace))?;
    staged.check().with_context(|| trial.to_string())?;
    staged.output()
}

/// The first rows have the same bits however many follow. D is f32, so that rounding hides none.
fn invariant(device: &Device, recipe: Recipe) -> Result<()> {
    let whole = Recipe { output: DType::F32, ..recipe }.trial(SIZE, Fill::Random, Slack::NONE)?;
    let plan = device.plan_with(&whole.judge.problem, &PlanOptions::new().invariant(true))?;
    let expected = output(&plan, &whole)?;
    for m in [1, 3, 17] {
        let trial = first_rows(&whole, m)?;
        let end = trial.judge.problem.d().span()?.end as usize;
        ensure!(output(&plan, &trial)?[..end] == expected[..end], "{trial} has other bits");
    }
    Ok(())
}

/// A plan for just this problem, which has few kernels to compile.
fn plan_for(device: &Device, problem: &Problem) -> Result<Plan> {
    Ok(device.plan_with(problem, &PlanOptions::new().min_rows(problem.m()))?)
}

/// A recording reads its routes at each replay, and gives the same bits for the same ones. On CUDA it is a graph.
fn replay(device: &Device, recipe: Recipe) -> Result<()> {
    let mixed = recipe.trial(SIZE, Fill::Random, Slack::NONE)?;
    let in_turn = mixed.clone().with_routes(|row, slot| ((row + slot) % EXPERTS.count) as i64);
    let (plan, mut staged) = (plan_for(device, &mixed.judge.problem)?, mixed.stage(device)?);
    let workspace = poisoned_workspace(&plan)?;
    let recording = Recording::new(&plan, &[staged.args().workspace(&workspace)])?;
    let mut outputs = Vec::new();
    for trial in [&mixed, &in_turn, &mixed] {
        staged.reload(trial)?;
        pollster::block_on(recording.time())?;
        staged.check()?;
        outputs.push(staged.output()?);
    }
    ensure!(outputs[0] == outputs[2], "the same routes gave other bits");
    Ok(())
}

/// For few rows and for many: all to one expert, each row to one, none in range, and only the last in range.
fn any_routes(device: &Device, recipe: Recipe) -> Result<()> {
    let whole = recipe.trial(SIZE, Fill::Integers, Slack::NONE)?;
    let Experts { count, top, indices, .. } =
        recipe.features.batching.experts().context("no routes")?;
    let void = void_routes(count, indices);
    for m in [2, SIZE[0]] {
        let trial = first_rows(&whole, m)?;
        let plan = plan_for(device, &trial.judge.problem)?;
        let routes: [&dyn Fn(usize, usize) -> i64; 4] = [
            &|_, _| 0,
            &|row, _| (row % count) as i64,
            &|row, slot| void[void.len() - 1 - (row * top + slot) % void.len()],
            &|row, slot| if (row + 1, slot + 1) == (m, top) { count as i64 - 1 } else { -1 },
        ];
        routes.into_iter().try_for_each(|it| trial.clone().with_routes(it).run_on(&plan))?;
    }
    Ok(())
}

/// More experts than a byte counts or a block has threads, and more pairs than that. Then fewer of each, on the same plan.
fn any_experts(device: &Device, recipe: Recipe) -> Result<()> {
    let experts = recipe.features.batching.experts().context("no routes")?;
    let trial = |(count, top, m)| {
        let batching = Batching::Routed(Experts { count, top, ..experts });
        let recipe = Recipe { features: Features { batching, ..recipe.features }, ..recipe };
        recipe.trial([m, 144, 32], Fill::Integers, Slack::NONE)
    };
    let plan = plan_for(device, &trial((1100, 9, 240))?.judge.problem)?;
    [(1100, 9, 240), (257, 8, 48), (300, 9, 9), (1, 1, 237), (1, 4, 16), (7, 9, 1), (2, 9, 240)]
        .into_iter()
        .try_for_each(|it| trial(it)?.run_on(&plan))
}
