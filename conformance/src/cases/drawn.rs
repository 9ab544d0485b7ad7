//! Random problems.
//!
//! Compiling is what costs, so a seed draws a pool of plans, and each problem is a launch of one of
//! them. A problem depends on the seed, its number and the device alone, so any slice can be run again.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use anygemm::internal::Stored;
use anygemm::{
    Activation, Compute, DType, Description, Device, Plan, PlanOptions, Precision, Split,
};
use anyhow::Result;
use fastrand::Rng;

use super::Case;
use super::cover::{EPILOGUES, EXTENTS, OUTPUTS, SPACINGS, able, one_of_each_kind};
use super::fused::cover::{BIASES, INPUTS};
use super::recipe::{Batching, Experts, Extents, Features, Gate, Pairing, Recipe, Slack};
use crate::label;
use crate::lacks;
use crate::random::Fill;

/// With the passes before and after their products, these stay within 300 kernels.
const PLANS: u64 = 100;
/// Problems in a row that share a plan, so that a short slice compiles little.
const STREAK: u64 = 20;

/// The bounds of a plan's batch, and of its groups.
const BATCHES: [usize; 2] = [2, 4];
const GROUPS: usize = 9;

/// A case for each of the seed's problems that has one of these numbers.
pub fn random(
    device: &Device,
    only: Option<Precision>,
    seed: u64,
    numbers: Range<u64>,
) -> Result<Vec<Case>> {
    only.and_then(|precision| lacks(device, precision)).map_or(Ok(()), Err)?;
    let mut seeds = Rng::with_seed(seed);
    let [of_plans, of_problems] = [seeds.u64(..), seeds.u64(..)];
    let mut numbers: Vec<_> = numbers.collect();
    // Neighbours then have plans of their own, which threads compile side by side.
    numbers.sort_by_key(|number| number % STREAK);
    let mut pool = BTreeMap::new();
    let case = |number: u64| {
        let family = pool.entry(number / STREAK % PLANS).or_insert_with_key(|index| {
            let mut random = Rng::with_seed(of_plans ^ index).fork();
            let is_layer = index % 5 == 4;
            let mut draws =
                std::iter::repeat_with(|| Family::draw(device, only, is_layer, &mut random));
            Arc::new(draws.find_map(|family| family).expect("the draws have no end"))
        });
        let (family, seed) = (family.clone(), of_problems ^ number);
        let kernel = family.kernel.as_ref().map_or("default".into(), label);
        let name = format!("random/{number}/{kernel}/{}", family.recipe);
        Case::new(name, family.recipe.precision, move |device| {
            family.run(device, &mut Rng::with_seed(seed).fork())
        })
    };
    Ok(numbers.into_iter().map(case).collect())
}

/// A plan, and what its launches have in common.
struct Family {
    recipe: Recipe,
    /// `None` leaves the choice to planning.
    kernel: Option<Description>,
    bounds: [usize; 3],
    plan: OnceLock<anygemm::Result<Plan>>,
}

impl Family {
    /// `None` if what was drawn is no valid problem, or none that the device computes. A layer has a gate or routes.
    fn draw(
        device: &Device,
        only: Option<Precision>,
        is_layer: bool,
        random: &mut Rng,
    ) -> Option<Self> {
        let mut recipe = recipe(random);
        if is_layer {
            recipe.features = layer(recipe.features, random);
        }
        let most = match (random.u8(..10), recipe.features.batching) {
            // Many tiles for each block, a long sum, and a few rows.
            (0, Batching::Single) => [2200, 2200, 200],
            (3.., Batching::Routed(_)) => [150, 300, 600],
            (1, _) => [70, 70, 6000],
            (2, _) => [6, 1500, 1500],
            _ => [560, 560, 800],
        };
        let bounds = most.map(|most| random.usize(most / 2..=most));
        let problem = recipe.problem(bounds, Slack::NONE).ok()?;
        if only.is_some_and(|it| it != recipe.precision) {
            return None;
        }
        device.kernels(&problem).ok()?;
        let forced = device.target().is_some() && random.u8(..4) > 0;
        let kernel = if forced { Some(kernel(device, &problem, random)?) } else { None };
        Some(Self { recipe, kernel, bounds, plan: OnceLock::new() })
    }

    fn run(&self, device: &Device, random: &mut Rng) -> Result<()> {
        let bounds = self.recipe.problem(self.bounds, Slack::NONE)?;
        let options = self.kernel.as_ref().map(Description::options).unwrap_or_default();
        let plan = self.plan.get_or_init(|| device.plan_with(&bounds, &options));

        let mut recipe = self.recipe;
        recipe.features.batching = smaller(recipe.features.batching, random);
        // Only a plan that chose for itself has a general kernel, for any layouts.
        if self.kernel.is_none() && random.bool() {
            let Recipe { col_major, spacing, .. } = self::recipe(random);
            // Rounding up the lines of another order could exceed the plan's bounds.
            recipe = Recipe { col_major, spacing, extents: Extents::Odd, ..recipe };
        }
        let size = self.bounds.map(|most| extent(most, random));
        let fill = pick(&[Fill::Integers, Fill::Random, Fill::Model], random);
        let trial = recipe.trial(size, fill, Slack::seeded(random.u64(..)))?;
        let scalars = [trial.judge.alpha, trial.judge.beta];
        let [alpha, beta] = scalars.map(|it| if random.u8(..20) == 0 { 0.0 } else { it });
        trial.scaled(alpha, beta).run_on(plan.as_ref().map_err(Clone::clone)?)
    }
}

fn pick<T: Copy>(among: &[T], random: &mut Rng) -> T {
    among[random.usize(..among.len())]
}

fn recipe(random: &mut Rng) -> Recipe {
    let mut precision = pick(Precision::ALL, random);
    let mut features = Features::default();
    match random.u8(..8) {
        0..3 => {
            let (of_inputs, b, scales) = pick(&INPUTS[random.usize(..INPUTS.len())], random);
            (precision, features.b, features.scales) = (of_inputs, b.parse().ok(), scales);
        }
        3 => {
            let elements: Vec<_> =
                DType::ALL.iter().copied().filter(|&it| it != DType::I64).collect();
            features.b = Some(Stored::Elements(pick(&elements, random)));
        }
        _ => {}
    }
    if random.bool() {
        let batch = Batching::Strided { a: (BATCHES, 1), b: (BATCHES, 1), d: BATCHES };
        features.batching = pick(&[Batching::Single, batch, Batching::Grouped(GROUPS)], random);
        features.bias = pick(&BIASES, random);
        features.activation = random.bool().then(|| pick(Activation::ALL, random));
    }
    if random.u8(..4) == 0 {
        let permissions = [Compute::Split, Compute::F16, Compute::Bf16, Compute::I8, Compute::Fp8];
        features.compute = Some(pick(&permissions, random));
    }
    // The fastest paths need every matrix aligned: gapless or padded, and of round extents.
    let (spacings, extents) = match random.bool() {
        true => (&SPACINGS[..2], &EXTENTS[..2]),
        false => (&SPACINGS[..], &EXTENTS[..]),
    };
    Recipe {
        precision,
        output: if random.bool() { precision.types().output } else { pick(&OUTPUTS, random) },
        col_major: [(); 3].map(|()| random.bool()),
        spacing: [(); 3].map(|()| pick(spacings, random)),
        extents: pick(extents, random),
        epilogue: pick(&EPILOGUES, random),
        features,
    }
}

/// With a gate, routes or both.
fn layer(mut features: Features, random: &mut Rng) -> Features {
    let (is_gated, is_routed) = pick(&[(true, false), (false, true), (true, true)], random);
    features.gate = is_gated
        .then(|| Gate { pairing: pick(&Pairing::ALL, random), bias: pick(&BIASES, random) });
    if is_routed {
        features.batching = Batching::Routed(Experts {
            count: GROUPS,
            top: random.usize(1..=4),
            indices: pick(&[DType::I32, DType::I64], random),
            per_slot: random.bool(),
            weights: random.bool().then(|| pick(&[DType::F32, DType::F16, DType::Bf16], random)),
        });
    }
    features
}

/// A kernel that can serve. Each kind is as likely as another, however many tiles it has.
fn kernel(device: &Device, problem: &anygemm::Problem, random: &mut Rng) -> Option<Description> {
    let splits = [Split::None, Split::None, Split::Slices(random.u32(2..10)), Split::Stream];
    let options = PlanOptions::new().split(pick(&splits, random)).swapped(random.bool());
    let mut kernels = able(device, problem, &options).ok()?;
    random.shuffle(&mut kernels);
    random.choice(one_of_each_kind(&kernels)).cloned()
}

/// From 1 to `most`: anywhere, or small, or beside the edge of some tile.
fn extent(most: usize, random: &mut Rng) -> usize {
    let anywhere = random.usize(1..=most);
    let extent = match random.u8(..4) {
        0 => (most as f64).powf(random.f64()) as usize,
        1 => anywhere.next_multiple_of(8 << random.u8(..6)) + random.usize(..3) - 1,
        _ => anywhere,
    };
    extent.min(most)
}

/// No more products than `batching` has, which may share their matrices.
fn smaller(batching: Batching, random: &mut Rng) -> Batching {
    match batching {
        Batching::Single => batching,
        Batching::Routed(most) => {
            let [count, top] = [most.count, most.top].map(|most| random.usize(1..=most));
            Batching::Routed(Experts { count, top, ..most })
        }
        Batching::Grouped(most) => Batching::Grouped(random.usize(1..=most)),
        Batching::Strided { d: most, .. } => {
            let d @ [outer, inner] = most.map(|most| random.usize(1..=most));
            let [a, b] = [(); 2].map(|()| {
                let outer = pick(&[1, outer, outer], random);
                let repeat = if inner == 4 { 2 } else { 1 };
                let (count, repeat) = pick(&[(1, 1), (inner, 1), (inner / repeat, repeat)], random);
                ([outer, count], repeat)
            });
            Batching::Strided { a, b, d }
        }
    }
}
