//! Gates and routes with each kind of kernel and each other feature, and then on each kernel that is left.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use anygemm::Precision::{self, *};
use anygemm::{Activation, Compute, DType, Description, Device, PlanOptions, Split};
use anyhow::Result;

use crate::cases::cover::{Kind, OUTPUTS, SPLITS, able, kind, levels, one_of_each_kind, recipe};
use crate::cases::fused::cover::BIASES;
use crate::cases::recipe::{
    Batching, Epilogue, Experts, Extents, Features, Gate, Pairing, Recipe, Slack, Spacing,
};
use crate::cases::{Case, pairwise};
use crate::flavour::LINEAR;
use crate::flavour::Scales::{self, *};
use crate::label;
use crate::random::Fill;

/// A precision, what B holds if that differs, the scales, and what the inputs may be converted to.
type Input = (Precision, &'static str, Option<Scales>, Option<Compute>);

const fn dense(precision: Precision, scales: Option<Scales>) -> Input {
    (precision, "", scales, None)
}

const fn beside(precision: Precision, b: &'static str) -> Input {
    (precision, b, None, None)
}

const fn converted(precision: Precision, b: &'static str, compute: Compute) -> Input {
    (precision, b, None, Some(compute))
}

/// The inputs that gates and routes treat differently, each with its variants.
const INPUTS: [[Input; 4]; 8] = [
    [dense(Bf16, None), dense(F16, None), dense(Bf16, Some(Line)), dense(F16, Some(Tensor))],
    [dense(F32, None), dense(Tf32, None), dense(F64, None), beside(F32, "f16")],
    [dense(Fp8, Some(Line)), dense(I8, Some(Line)), dense(Fp8, Some(Tensor)), dense(I8, None)],
    [
        dense(Fp8, Some(Block)),
        beside(Bf16, "sparse"),
        dense(Bf8, Some(Block)),
        beside(I8, "sparse"),
    ],
    [beside(F16, "q4_k"), beside(Bf16, "int4"), beside(F32, "q6_k"), beside(F16, "q8_0")],
    [
        beside(Bf16, "mxfp4"),
        beside(F16, "int4-g32-zeros-sorted"),
        beside(F16, "nvfp4"),
        beside(Bf16, "int2-g48-zeros"),
    ],
    [
        converted(F32, "q4_k", Compute::F16),
        converted(F32, "", Compute::Bf16),
        converted(F32, "", Compute::Split),
        converted(F32, "int4", Compute::Split),
    ],
    [
        converted(F16, "q4_k", Compute::I8),
        converted(Bf16, "int4", Compute::Fp8),
        converted(Bf16, "i8", Compute::I8),
        converted(F32, "q4_0", Compute::I8),
    ],
];
/// The inputs whose every kernel is run, by their places in that table.
const EACH: [[usize; 2]; 13] = [
    [0, 0],
    [0, 1],
    [1, 0],
    [1, 1],
    [1, 2],
    [2, 0],
    [2, 1],
    [3, 0],
    [3, 1],
    [4, 0],
    [4, 1],
    [5, 1],
    [7, 0],
];

/// A level for each factor below, and then for the spacings of A, B and D, the extents and the epilogue.
type Row = [usize; 21];
/// Level 0 has no gate, and the others are each [`Pairing`].
const GATE: usize = 0;
/// One product, a batch or groups. Then routes: with an A for each row or each slot, and summed or not.
const BATCHING: usize = 1;
const ROUTED: usize = 3;
/// Level 0 leaves the kernel, its split and its orientation to planning.
const KIND: usize = 2;
const INPUT: usize = 3;
const SPLIT: usize = 4;
const SWAPPED: usize = 5;
/// Level 0 is a linear layer's aligned matrices, which the fastest paths need.
const AWKWARD: usize = 6;
const VARIANT: usize = 7;
const BIAS: usize = 8;
const UP_BIAS: usize = 9;
const ACTIVATION: usize = 10;
const OUTPUT: usize = 11;
/// The types of the routes and their weights.
const INDICES: usize = 12;
/// The order of A. Those of B and D follow.
const ORDERS: usize = 13;

struct Space<'a> {
    device: &'a Device,
    precisions: &'a [Precision],
    kinds: Vec<Kind>,
    /// The kernels that serve each of the [`friendly`] rows.
    serving: RefCell<HashMap<Row, Vec<Description>>>,
}

pub fn cases(device: &Device, precisions: &[Precision], quick: bool) -> Vec<Case> {
    let mut space = Space { device, precisions, kinds: Vec::new(), serving: RefCell::default() };
    let each: Vec<_> = each_rows().map(|row| (row, space.serving(&row))).collect();
    space.kinds =
        one_of_each_kind(each.iter().flat_map(|it| &it.1)).into_iter().map(kind).collect();
    let wanted = |x, y| match (x, y) {
        // A quick run has each level of these factors.
        (GATE..=INPUT, SWAPPED) => true,
        _ if quick => false,
        (GATE | BATCHING, _) => y != VARIANT,
        (KIND, SPLIT) | (INPUT, VARIANT) | (BIAS, UP_BIAS) => true,
        _ => false,
    };
    let possible = |row: &Row| space.choices(row).is_some();
    let mut rows = pairwise::cover(space.levels(), wanted, possible);
    pairwise::economise(&mut rows, SPLIT, wanted, possible);

    let (mut cases, mut used, mut turns) = (Vec::new(), HashSet::new(), HashMap::new());
    let mut random = fastrand::Rng::with_seed(1);
    let key = |row: &Row, kernel: &Description| {
        let is_dense = INPUTS[row[INPUT]][row[VARIANT]].1.is_empty();
        let is_across = is_dense && row[AWKWARD] > 0 && row[ORDERS + 1] == 0 && is_fused(kernel);
        (row[GATE] > 0, row[BATCHING] >= ROUTED, is_across, kernel.sparse, kernel.name.clone())
    };
    for row in rows {
        let Some((recipe, mut kernels)) = space.choices(&row) else { continue };
        random.shuffle(&mut kernels);
        // The ways of gating and of routing take turns. A quick run has the tiles that compile soonest.
        let way = |it: &Description| {
            (row[GATE] > 0, ["-pairs", "-twice"].map(|end| it.name.contains(end)))
        };
        let kernel = kernels.iter().min_by_key(|it| {
            let area = if quick { it.tile[0] * it.tile[1] } else { 0 };
            (turns.get(&way(it)).copied(), used.contains(&key(&row, it)), area)
        });
        if let Some(kernel) = kernel {
            *turns.entry(way(kernel)).or_insert(0) += 1;
            used.insert(key(&row, kernel));
        }
        cases.push(case("", recipe, kernel.cloned()));
    }
    // A pair may have read its [k, n] B by elements, which is another variant of the kernel.
    used.retain(|&(_, _, is_across, ..)| !is_across);
    for (row, kernels) in each.into_iter().filter(|_| !quick) {
        for kernel in kernels.into_iter().filter(|it| used.insert(key(&row, it))) {
            // These vary at no cost, unless the kernel refuses.
            let mut varied = row;
            varied[BATCHING] += if row[BATCHING] == ROUTED { random.usize(..4) } else { 0 };
            for factor in [BIAS, UP_BIAS, ACTIVATION, INDICES] {
                varied[factor] = random.usize(..2);
            }
            let serves = |it: &Recipe| !space.able(it, &kernel.options()).is_empty();
            let recipe = space.recipe(&varied).filter(serves).or_else(|| space.recipe(&row));
            cases.extend(recipe.map(|it| case("each/", it, Some(kernel))));
        }
    }
    cases
}

pub(super) fn is_fused(kernel: &Description) -> bool {
    !kernel.name.ends_with("-twice")
}

/// Of [`EACH`] input, in both orientations: a gated product, a routed one, one that is both, and a gated one whose B is
/// stored [k, n].
fn each_rows() -> impl Iterator<Item = Row> {
    let layers = [[1, 0, 0], [0, ROUTED, 0], [1, ROUTED, 0], [1, 0, 1]];
    let products = EACH.into_iter().flat_map(move |input| layers.map(|layer| (input, layer)));
    products.flat_map(|([input, variant], [gate, batching, awkward])| {
        [0, 1].map(|swapped| {
            let mut row = Row::default();
            (row[GATE], row[BATCHING], row[SWAPPED]) = (gate, batching, swapped);
            (row[INPUT], row[VARIANT], row[AWKWARD]) = (input, variant, awkward);
            row
        })
    })
}

/// The simplest row that has any kernel which this one has.
fn friendly(row: &Row) -> Row {
    let mut friendly = Row::default();
    [INPUT, VARIANT, SWAPPED].into_iter().for_each(|factor| friendly[factor] = row[factor]);
    friendly[GATE] = row[GATE].min(1);
    friendly[BATCHING] = if row[BATCHING] < ROUTED { 0 } else { ROUTED };
    friendly
}

impl Space<'_> {
    fn levels(&self) -> Row {
        let of_kernels = |levels: usize| if self.kinds.is_empty() { 1 } else { levels };
        let (gates, kinds) = (1 + Pairing::ALL.len(), 1 + self.kinds.len());
        let (splits, sides, biases) = (of_kernels(SPLITS.len()), of_kernels(2), BIASES.len());
        let (activations, outputs) = (1 + Activation::ALL.len(), 1 + OUTPUTS.len());
        levels([
            gates,
            ROUTED + 4,
            kinds,
            INPUTS.len(),
            splits,
            sides,
            2,
            INPUTS[0].len(),
            biases,
            biases,
            activations,
            outputs,
            4,
            2,
            2,
            2,
        ])
    }

    /// The recipe, if it makes valid problems that the device computes.
    fn recipe(&self, row: &Row) -> Option<Recipe> {
        let (precision, b, scales, compute) = INPUTS[row[INPUT]][row[VARIANT]];
        let weights = [DType::F32, DType::F32, DType::Bf16, DType::F16][row[INDICES]];
        let batching = match row[BATCHING].checked_sub(ROUTED) {
            None => [Batching::Single, Batching::TWO_AXES, Batching::Grouped(5)][row[BATCHING]],
            Some(level) => Batching::Routed(Experts {
                count: 4,
                top: 2,
                indices: [DType::I32, DType::I64][row[INDICES] % 2],
                per_slot: level & 1 != 0,
                weights: (level & 2 != 0).then_some(weights),
            }),
        };
        let gate = |level: usize| Gate { pairing: Pairing::ALL[level], bias: BIASES[row[UP_BIAS]] };
        let features = Features {
            b: (!b.is_empty()).then(|| b.parse().expect("the table's names parse")),
            scales,
            batching,
            bias: BIASES[row[BIAS]],
            activation: row[ACTIVATION].checked_sub(1).map(|it| Activation::ALL[it]),
            compute,
            gate: row[GATE].checked_sub(1).map(gate),
        };
        let own =
            if precision.types().a.size() == 1 { DType::Bf16 } else { precision.types().output };
        let col_major = [0, 1, 2].map(|it| row[ORDERS + it] == 1);
        let mut recipe = Recipe { features, ..recipe(precision, own, row[OUTPUT], col_major, row) };
        if row[AWKWARD] == 0 {
            (recipe.col_major, recipe.extents) = (LINEAR, Extents::Round);
            recipe.spacing = [[Spacing::Gapless, Spacing::Padded][row[ORDERS]]; 3];
            if row[ORDERS + 1] == 0 {
                (recipe.output, recipe.epilogue) = (own, Epilogue::Plain);
            }
        }
        let is_new = row[GATE] > 0 || row[BATCHING] >= ROUTED;
        let is_wanted = is_new && self.precisions.contains(&precision);
        (is_wanted && recipe.problem([8; 3], Slack::NONE).is_ok()).then_some(recipe)
    }

    fn able(&self, recipe: &Recipe, options: &PlanOptions) -> Vec<Description> {
        let problem = recipe.problem([8; 3], Slack::NONE);
        problem.and_then(|it| able(self.device, &it, options)).unwrap_or_default()
    }

    /// The kernels that serve a row in its orientation, and with its split.
    fn forced(&self, row: &Row) -> Vec<Description> {
        let options = PlanOptions::new().split(SPLITS[row[SPLIT]]).swapped(row[SWAPPED] == 1);
        self.recipe(row).map_or(Vec::new(), |it| self.able(&it, &options))
    }

    fn serving(&self, row: &Row) -> Vec<Description> {
        self.serving.borrow_mut().entry(*row).or_insert_with(|| self.forced(row)).clone()
    }

    /// A row's recipe and the kernels of its kind, unless the row is impossible.
    fn choices(&self, row: &Row) -> Option<(Recipe, Vec<Description>)> {
        let split = SPLITS[row[SPLIT]];
        let Some(wanted) = row[KIND].checked_sub(1).map(|it| &self.kinds[it]) else {
            return (split == Split::None && row[SWAPPED] == 0)
                .then_some((self.recipe(row)?, Vec::new()));
        };
        // Most rows that are impossible are quick to tell. Groups and routes have no stream-K.
        (split != Split::Stream || row[BATCHING] < 2).then_some(())?;
        let recipe = self.recipe(row)?;
        self.serving(&friendly(row)).iter().find(|it| kind(it) == *wanted)?;
        let mut kernels = self.forced(row);
        kernels.retain(|it| kind(it) == *wanted);
        (!kernels.is_empty()).then_some((recipe, kernels))
    }
}

fn case(part: &str, recipe: Recipe, kernel: Option<Description>) -> Case {
    let family = if recipe.features.batching.experts().is_some() { "routed" } else { "gated" };
    let name =
        format!("{family}/{part}{}/{recipe}", kernel.as_ref().map_or("default".into(), label));
    Case::new(name, recipe.precision, move |device| run(device, &recipe, kernel.as_ref()))
}

/// Runs one plan over sizes that are chosen by its tile.
pub(super) fn run(device: &Device, recipe: &Recipe, kernel: Option<&Description>) -> Result<()> {
    let options = kernel.map(Description::options).unwrap_or_default();
    let [m, n, k] = kernel.map_or([64, 64, 32], |it| {
        let [m, n] = [0, 1].map(|axis| it.tile[axis] * it.cluster[axis]);
        if it.swapped { [n, m, it.tile[2]] } else { [m, n, it.tile[2]] }.map(|it| it as usize)
    });
    // Tails on every axis, and enough of k to go round the ring of stages.
    let stages = kernel.map_or(2, |it| it.stages as usize);
    let whole = recipe.trial([m + 3, n + 5, (stages + 2) * k + 3], Fill::Integers, Slack::NONE)?;
    let plan = device.plan_with(&whole.judge.problem, &options)?;
    whole.run_on(&plan)?;
    recipe.trial([3, 5, 7], Fill::Integers, Slack::NONE)?.run_on(&plan)?;
    let less = recipe.trial([m + 1, n / 2 + 3, k + 9], Fill::Random, Slack::seeded(3))?;
    match recipe.features.batching.experts() {
        // One expert then has several tiles of rows.
        Some(experts) => less.with_routes(|_, _| experts.count as i64 - 1).run_on(&plan),
        None => less.run_on(&plan),
    }
}
