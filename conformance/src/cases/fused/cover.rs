//! Each kind of kernel with each feature, and each feature with each other one.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use anygemm::Precision::{self, *};
use anygemm::internal::Stored;
use anygemm::{Activation, DType, Description, Device, PlanOptions, Problem, Schedule, Split};

use crate::cases::cover::{
    Kind, OUTPUTS, SPLITS, able, case, kind, levels, one_of_each_kind, recipe,
};
use crate::cases::recipe::{Batching, Bias, Epilogue, Extents, Features, Recipe, Slack, Spacing};
use crate::cases::{Case, pairwise};
use crate::flavour::LINEAR;
use crate::flavour::Scales::{self, *};

/// A precision, what B holds if that differs, and the scales.
type Input = (Precision, &'static str, Option<Scales>);

/// The inputs that have mainloops of their own, each with its variants.
pub static INPUTS: LazyLock<Vec<Vec<Input>>> = LazyLock::new(|| {
    let unscaled = |variants: &[_]| variants.iter().map(|&(a, b)| (a, b, None)).collect();
    let scaled = |variants: &[_]| variants.iter().map(|&(a, it)| (a, "", Some(it))).collect();
    let mut inputs: Vec<Vec<Input>> = vec![
        unscaled(&[Bf16, F32, F16, I8, F64, Tf32].map(|it| (it, ""))),
        unscaled(&[(F32, "f16"), (F32, "bf16")]),
        scaled(&[(Fp8, Line), (I8, Line), (Fp8, Tensor), (I8, Tensor)]),
        scaled(&[(Fp8, Block), (Fp8, Block), (Bf8, Block)]),
        unscaled(&[
            (Bf16, "int4"),
            (F16, "int4-g64-zeros"),
            (F32, "q4_0"),
            (F16, "int4-g16-bf16"),
            (Bf16, "int4-g48-zeros-f32"),
            (F16, "int4-column"),
        ]),
        unscaled(&[
            (Bf16, "q8_0"),
            (F16, "int8-column-f32"),
            (F32, "int8-g256-zeros"),
            (Bf16, "int8-zeros-bf16"),
            (F16, "int8-g16-zeros"),
        ]),
        unscaled(&[
            (Bf16, "q6_k"),
            (F16, "q6_k"),
            (F32, "q6_k"),
            (F16, "q3_k"),
            (F16, "q5_0"),
            (Bf16, "tq1_0"),
        ]),
        unscaled(&[
            (Bf16, "q4_k"),
            (F16, "q4_k"),
            (F32, "q4_k"),
            (F16, "q2_k"),
            (Bf16, "q5_k"),
            (F16, "q4_1"),
        ]),
        unscaled(&[
            (F16, "iq4_xs"),
            (Bf16, "iq2_xs"),
            (F32, "mxfp4"),
            (F16, "iq1_m"),
            (Bf16, "nvfp4"),
            (F16, "nf4"),
        ]),
        unscaled(&[
            (F16, "int4-g32-zeros-sorted"),
            (Bf16, "fp8"),
            (F32, "int8-g16-sorted"),
            (F16, "int4-g32-floatzeros"),
            (Bf16, "int2-g48-zeros"),
            (F16, "fp8-column"),
        ]),
    ];
    inputs.push(unscaled(&[(Bf16, "sparse"), (F16, "sparse")]));
    inputs.push([None, None, Some(Line)].map(|scales| (I8, "sparse", scales)).into());
    inputs
});
/// Places among the [`INPUTS`]. The other quantised formats lie between the two.
const INT8: usize = 5;
const SPARSE: usize = 10;
const VARIANTS: usize = 6;
const BATCHINGS: [Batching; 3] = [Batching::Single, Batching::TWO_AXES, Batching::Grouped(5)];
pub const BIASES: [Option<Bias>; 4] =
    [None, Some(Bias::Column), Some(Bias::Row), Some(Bias::Scalar)];

/// A level for each factor below, and then for the spacings of A, B and D, the extents and the epilogue.
type Row = [usize; 15];
/// Level 0 leaves the kernel, its split and its orientation to planning.
const KIND: usize = 0;
const INPUT: usize = 1;
const BATCHING: usize = 2;
const SPLIT: usize = 3;
const SWAPPED: usize = 4;
const BIAS: usize = 5;
const ACTIVATION: usize = 6;
/// Level 0 is a linear layer's aligned matrices, which the fastest paths need. The others are
/// each order of A, B and D.
const ORDERS: usize = 7;
const VARIANT: usize = 8;
const OUTPUT: usize = 9;

struct Space<'a> {
    device: &'a Device,
    precisions: &'a [Precision],
    kinds: Vec<Kind>,
    /// The kernels that serve a linear layer's matrices, by the factors that decide that.
    serving: RefCell<HashMap<[usize; 5], Vec<Description>>>,
}

/// The cases for `precisions`, all of which the device computes.
pub fn cases(device: &Device, precisions: &[Precision], quick: bool) -> Vec<Case> {
    let mut space = Space { device, precisions, kinds: Vec::new(), serving: RefCell::default() };
    let friendly: Vec<_> = space.friendly_rows().collect();
    let kernels = one_of_each_kind(friendly.iter().flat_map(|(_, kernels)| kernels));
    space.kinds = kernels.into_iter().map(kind).collect();
    let wanted = |x, y| match (x, y) {
        // A quick run has each level of these factors, in both orientations.
        (BATCHING, SPLIT) | (KIND..=BATCHING, SWAPPED) | (SWAPPED, ..=ACTIVATION) => true,
        _ if quick => false,
        (KIND, ..=BIAS) | (INPUT, ..=ACTIVATION | VARIANT) => true,
        (BATCHING, _) => y != VARIANT,
        (SPLIT | BIAS, ..=ACTIVATION) => true,
        _ => false,
    };
    let (mut cases, mut used) = (Vec::new(), HashSet::new());
    let (mut friendly_pairs, mut random) = (HashSet::new(), fastrand::Rng::with_seed(1));
    let possible = |row: &Row| space.choices(row).is_some();
    let mut rows = pairwise::cover(space.levels(), wanted, possible);
    // A split has a second kernel to compile.
    pairwise::economise(&mut rows, SPLIT, wanted, possible);
    for row in rows {
        let Some((recipe, mut kernels)) = space.choices(&row) else { continue };
        random.shuffle(&mut kernels);
        let fresh = kernels.iter().find(|it| !used.contains(&tile(it)));
        let kernel = fresh.or(kernels.first()).cloned();
        if let Some(kernel) = &kernel {
            used.insert(tile(kernel));
            friendly_pairs.extend((row[ORDERS] < 8).then(|| (kind(kernel), family(&row))));
        }
        cases.push(case(recipe, kernel));
    }

    // A tile that plain products lack has been run by no other case. Nor have the fast paths of a
    // kind of kernel that has met some family of inputs only in awkward layouts.
    let plain =
        precisions.iter().flat_map(|&it| device.kernels(&Problem::contiguous(it, 256, 256, 256)?));
    used.extend(plain.flatten().map(|it| tile(&it)));
    for (row, kernels) in friendly.iter().filter(|_| !quick) {
        for kernel in kernels {
            let new_pair = friendly_pairs.insert((kind(kernel), family(row)));
            if used.insert(tile(kernel)) || new_pair {
                cases.extend(space.recipe(row).map(|recipe| case(recipe, Some(kernel.clone()))));
            }
        }
    }
    cases
}

/// What tells the kernels of one kind apart, but for their precisions.
fn tile(kernel: &Description) -> (Kind, [u32; 3], bool) {
    (kind(kernel), kernel.tile, kernel.sparse)
}

/// Dense inputs, block-scaled ones, quantised ones or sparse ones.
fn family(row: &Row) -> usize {
    if row[INPUT] >= SPARSE { SPARSE } else { row[INPUT].clamp(2, 4) }
}

impl Space<'_> {
    fn levels(&self) -> Row {
        let of_kernels = |levels: usize| if self.kinds.is_empty() { 1 } else { levels };
        levels([
            1 + self.kinds.len(),
            INPUTS.len(),
            BATCHINGS.len(),
            of_kernels(SPLITS.len()),
            of_kernels(2),
            BIASES.len(),
            1 + Activation::ALL.len(),
            16,
            VARIANTS,
            1 + OUTPUTS.len(),
        ])
    }

    /// Each variant of the inputs, batched if it is dense, with its kernels in either orientation.
    fn friendly_rows(&self) -> impl Iterator<Item = (Row, Vec<Description>)> {
        let variants =
            (0..INPUTS.len()).flat_map(|input| (0..INPUTS[input].len()).map(move |it| (input, it)));
        variants.flat_map(move |(input, variant)| {
            [0, 1].map(|swapped| {
                let mut row = Row::default();
                (row[INPUT], row[VARIANT], row[SWAPPED]) = (input, variant, swapped);
                row[BATCHING] = usize::from(input == 0);
                (row, self.recipe(&row).map_or(Vec::new(), |it| self.forced(&it, &row)))
            })
        })
    }

    /// The recipe, if it makes valid problems that the device computes.
    fn recipe(&self, row: &Row) -> Option<Recipe> {
        let variants = &INPUTS[row[INPUT]];
        let (precision, b, scales) = variants[row[VARIANT] % variants.len()];
        let features = Features {
            compute: None,
            gate: None,
            b: (!b.is_empty()).then(|| b.parse::<Stored>().expect("the table's names parse")),
            scales,
            batching: BATCHINGS[row[BATCHING]],
            bias: BIASES[row[BIAS]],
            activation: row[ACTIVATION].checked_sub(1).map(|it| Activation::ALL[it]),
        };
        let own = if scales.is_some() { DType::Bf16 } else { precision.types().output };
        let col_major = [1, 2, 4].map(|bit| row[ORDERS] & bit != 0);
        let mut recipe = Recipe { features, ..recipe(precision, own, row[OUTPUT], col_major, row) };
        if row[ORDERS] < 8 {
            // The levels of the spacings are free, so they vary the rest.
            let [.., a, b, d, _, _] = *row;
            (recipe.col_major, recipe.extents) = (LINEAR, Extents::Round);
            recipe.spacing = [[Spacing::Gapless, Spacing::Padded][a % 2]; 3];
            recipe.output = if b < 4 { own } else { DType::F32 };
            recipe.epilogue = if d < 3 { Epilogue::Plain } else { recipe.epilogue };
        }
        let valid =
            self.precisions.contains(&precision) && recipe.problem([8; 3], Slack::NONE).is_ok();
        (valid && features != Features::default()).then_some(recipe)
    }

    /// The kernels that serve a recipe in the row's orientation, and with its split.
    fn forced(&self, recipe: &Recipe, row: &Row) -> Vec<Description> {
        let options = PlanOptions::new().split(SPLITS[row[SPLIT]]).swapped(row[SWAPPED] == 1);
        let problem = recipe.problem([8; 3], Slack::NONE);
        problem.and_then(|it| able(self.device, &it, &options)).unwrap_or_default()
    }

    /// A row's recipe and the kernels of its kind, unless the row is impossible.
    fn choices(&self, row: &Row) -> Option<(Recipe, Vec<Description>)> {
        let recipe = self.recipe(row)?;
        let Some(wanted) = row[KIND].checked_sub(1).map(|it| &self.kinds[it]) else {
            let unforced = SPLITS[row[SPLIT]] == Split::None && row[SWAPPED] == 0;
            return unforced.then_some((recipe, Vec::new()));
        };
        // Basic and clustered kernels take weights as their kin do, so int4 and Q6_K are enough for them.
        let variation = wanted.0 == Schedule::Basic || wanted.2 != [1, 1];
        if variation && (INT8..SPARSE).contains(&row[INPUT]) && INPUTS[row[INPUT]][0].1 != "q6_k" {
            return None;
        }
        // Most rows that are impossible are so in any layout, which is quick to look up.
        let deciding = [INPUT, VARIANT, BATCHING, SPLIT, SWAPPED];
        let mut friendly = Row::default();
        deciding.into_iter().for_each(|factor| friendly[factor] = row[factor]);
        friendly[BIAS] = 1;
        let mut serving = self.serving.borrow_mut();
        let known = serving.entry(deciding.map(|factor| row[factor])).or_insert_with(|| {
            self.recipe(&friendly).map_or(Vec::new(), |it| self.forced(&it, &friendly))
        });
        known.iter().find(|it| kind(it) == *wanted)?;
        let mut kernels = self.forced(&recipe, row);
        kernels.retain(|it| kind(it) == *wanted);
        (!kernels.is_empty()).then_some((recipe, kernels))
    }
}
