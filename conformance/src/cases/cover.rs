//! The cases that force each kind of kernel in turn, over a pairwise cover of all else that varies.

use std::collections::HashSet;

use anygemm::{DType, Description, Device, PlanOptions, Precision, Problem, Schedule, Split};
use anyhow::Result;

use super::recipe::{Batching, Epilogue, Extents, Features, Recipe, Slack, Spacing};
use super::{Case, pairwise};
use crate::label;
use crate::random::Fill;

pub const SPLITS: [Split; 3] = [Split::None, Split::Slices(3), Split::Stream];
pub const SPACINGS: [Spacing; 6] = {
    use Spacing::*;
    [Gapless, Padded, Shifted, Reversed, Spread, Broadcast]
};
pub const EXTENTS: [Extents; 3] = [Extents::Round, Extents::RoundLines, Extents::Odd];
pub const EPILOGUES: [Epilogue; 6] = {
    use Epilogue::*;
    [Plain, Alpha, AddC, AddWideC, AddBroadcastC, InPlace]
};
/// After the precision's own. An f64 output would make the product an f64 one.
pub const OUTPUTS: [DType; 7] = {
    use DType::*;
    [F32, F16, Bf16, Fp8, Bf8, I8, I32]
};

/// A level for each of: the kind of kernel, the precision, the split, the orientation, the output,
/// the orders of A, B and D, their spacings, the extents and the epilogue.
type Row = [usize; 13];
const KIND: usize = 0;
const PRECISION: usize = 1;
const SPLIT: usize = 2;

/// The levels of a cover's own factors, and then of the five that every cover ends with: the spacings
/// of A, B and D, the extents and the epilogue.
pub fn levels<const OWN: usize, const ALL: usize>(own: [usize; OWN]) -> [usize; ALL] {
    let last = [SPACINGS.len(), SPACINGS.len(), SPACINGS.len(), EXTENTS.len(), EPILOGUES.len()];
    std::array::from_fn(|factor| if factor < OWN { own[factor] } else { last[factor - OWN] })
}

/// The plain product that the last five levels of a row give. Level 0 of `output` is the type `own`.
pub fn recipe(
    precision: Precision,
    own: DType,
    output: usize,
    col_major: [bool; 3],
    row: &[usize],
) -> Recipe {
    let &[a, b, d, extents, epilogue] = row.last_chunk().expect("a row has those five");
    Recipe {
        precision,
        output: output.checked_sub(1).map_or(own, |it| OUTPUTS[it]),
        col_major,
        spacing: [a, b, d].map(|it| SPACINGS[it]),
        extents: EXTENTS[extents],
        epilogue: EPILOGUES[epilogue],
        features: Features::default(),
    }
}

/// Kernels of one kind share their code: the schedule, the family of instructions and the cluster.
pub type Kind = (Schedule, String, [u32; 2]);

pub fn kind(kernel: &Description) -> Kind {
    let family = kernel.instruction.split(['.', '<']).next().unwrap_or("");
    (kernel.schedule, family.into(), kernel.cluster)
}

/// The first kernel of each kind.
pub fn one_of_each_kind<'a>(
    kernels: impl IntoIterator<Item = &'a Description>,
) -> Vec<&'a Description> {
    let mut seen = HashSet::new();
    kernels.into_iter().filter(|it| seen.insert(kind(it))).collect()
}

/// The candidates that can serve, from the lowest estimate up.
pub fn able(device: &Device, problem: &Problem, options: &PlanOptions) -> Result<Vec<Description>> {
    let candidates = device.candidates(problem, options)?.into_iter();
    Ok(candidates.filter(|it| it.refusal.is_none()).map(|it| it.kernel).collect())
}

/// What the cases so far have run. Each tile must run in each precision, and in each cluster, but not
/// in every pair of those.
#[derive(Default)]
struct Used {
    /// Names without their clusters.
    names: HashSet<String>,
    tiles: HashSet<(Kind, [u32; 3])>,
}

impl Used {
    fn name(kernel: &Description) -> &str {
        let [m, n] = kernel.cluster;
        kernel.name.strip_suffix(&format!("-c{m}x{n}")).unwrap_or(&kernel.name)
    }

    fn covers(&self, kernel: &Description) -> bool {
        self.names.contains(Self::name(kernel)) && self.tiles.contains(&(kind(kernel), kernel.tile))
    }

    fn add(&mut self, kernel: &Description) {
        self.names.insert(Self::name(kernel).into());
        self.tiles.insert((kind(kernel), kernel.tile));
    }
}

struct Space<'a> {
    device: &'a Device,
    precisions: &'a [Precision],
    kernels: &'a [Description],
    kinds: Vec<Kind>,
}

/// The cases for `precisions`, all of which the device computes.
pub fn cases(device: &Device, precisions: &[Precision], quick: bool) -> Result<Vec<Case>> {
    let mut kernels = Vec::new();
    for &precision in precisions {
        kernels.extend(device.kernels(&Problem::contiguous(precision, 256, 256, 256)?)?);
    }
    let kinds = one_of_each_kind(&kernels).into_iter().map(kind).collect();
    // Each row takes the first kernel that fits and is still unused, so mix the sizes of tiles.
    let (mut shuffled, mut random) = (kernels.clone(), fastrand::Rng::with_seed(1));
    random.shuffle(&mut shuffled);
    let space = Space { device, precisions, kernels: &shuffled, kinds };

    // A quick run pairs the kind with the split, and has every level of the other factors.
    let wanted = |x, y| {
        !quick
            || (x, y) == (KIND, SPLIT)
            || (x == SPLIT && y > SPLIT)
            || (x, y) == (PRECISION, SPLIT)
    };
    let possible = |row: &Row| kernels.is_empty() || space.serving(row).next().is_some();
    let (mut cases, mut used) = (Vec::new(), Used::default());
    for row in pairwise::cover(space.levels(), wanted, possible) {
        let fresh = space.serving(&row).find(|kernel| !used.covers(kernel));
        let kernel = fresh.or_else(|| space.serving(&row).next());
        kernel.iter().for_each(|kernel| used.add(kernel));
        cases.push(case(space.recipe(&row), kernel));
    }

    // The other kernels get the layouts that they are fastest on, where nothing is repacked or
    // stored element by element. A quick run has one such case for each kind.
    let mut kinds_seen = HashSet::new();
    for kernel in &shuffled {
        let first_of_kind = kinds_seen.insert(kind(kernel));
        if first_of_kind || !(quick || used.covers(kernel)) {
            used.add(kernel);
            cases.push(space.friendly_case(kernel, &mut random));
        }
    }
    Ok(cases)
}

impl Space<'_> {
    fn levels(&self) -> Row {
        let of_kernels = |levels: usize| if self.kinds.is_empty() { 1 } else { levels };
        let [kinds, splits, sides] = [self.kinds.len(), SPLITS.len(), 2].map(of_kernels);
        levels([kinds, self.precisions.len(), splits, sides, 1 + OUTPUTS.len(), 2, 2, 2])
    }

    fn recipe(&self, row: &Row) -> Recipe {
        let [_, precision, _, _, output, a, b, d, ..] = *row;
        let (precision, col_major) = (self.precisions[precision], [a, b, d].map(|it| it == 1));
        recipe(precision, precision.types().output, output, col_major, row)
    }

    /// The kernels that can serve a row, in its orientation and with its split.
    fn serving(&self, row: &Row) -> impl Iterator<Item = Description> {
        let ([wanted, _, split, swapped, ..], recipe) = (*row, self.recipe(row));
        let fits = move |kernel: &&Description| {
            kernel.precision == recipe.precision && kind(kernel) == self.kinds[wanted]
        };
        // Whether a split is possible depends on the kind alone, so a few refusals settle it.
        let mut refusals = 0;
        let tried = self.kernels.iter().filter(fits).map_while(move |kernel| {
            let forced = self.forced(kernel, &recipe, SPLITS[split], swapped == 1);
            refusals += usize::from(forced.is_none());
            (refusals < 3).then_some(forced)
        });
        tried.flatten()
    }

    fn forced(
        &self,
        kernel: &Description,
        recipe: &Recipe,
        split: Split,
        swapped: bool,
    ) -> Option<Description> {
        let options = PlanOptions::new().kernel(&kernel.name).split(split).swapped(swapped);
        able(self.device, &recipe.problem([8; 3], Slack::NONE).ok()?, &options)
            .ok()?
            .into_iter()
            .next()
    }

    fn friendly_case(&self, kernel: &Description, random: &mut fastrand::Rng) -> Case {
        let (own, swapped) = (kernel.precision.types().output, random.u8(..4) == 0);
        let extents = EXTENTS[random.usize(..2)];
        let mut spacing =
            || SPACINGS[if extents == Extents::Round { random.usize(..2) } else { 1 }];
        let recipe = Recipe {
            precision: kernel.precision,
            spacing: [spacing(), spacing(), spacing()],
            output: if random.bool() { own } else { OUTPUTS[random.usize(..OUTPUTS.len())] },
            col_major: [random.bool(), random.bool(), swapped],
            extents,
            epilogue: EPILOGUES[random.usize(..EPILOGUES.len())],
            features: Features::default(),
        };
        let split = if random.bool() { Split::None } else { SPLITS[random.usize(1..3)] };
        // Some kernels can't be split, and some read only whole vectors.
        let recipes = [recipe, Recipe { extents: Extents::Round, ..recipe }];
        let mut tries = recipes.into_iter().flat_map(|it| [(it, split), (it, Split::None)]);
        let forced =
            tries.find_map(|(it, split)| Some((it, self.forced(kernel, &it, split, swapped)?)));
        // If the kernel refuses all, the case fails with the reason.
        let (recipe, kernel) = forced.unwrap_or_else(|| (recipe, kernel.clone()));
        case(recipe, Some(kernel))
    }
}

pub fn case(recipe: Recipe, kernel: Option<Description>) -> Case {
    let family = if recipe.features == Features::default() { "" } else { "fused/" };
    let name = format!("{family}{}/{recipe}", kernel.as_ref().map_or("default".into(), label));
    Case::new(name, recipe.precision, move |device| run(device, &recipe, kernel.as_ref()))
}

/// Runs one kernel over sizes that are chosen by its tile.
fn run(device: &Device, recipe: &Recipe, kernel: Option<&Description>) -> Result<()> {
    let options = kernel.map(Description::options).unwrap_or_default();
    let [m, n, k] = kernel.map_or([128, 128, 64], |it| {
        [it.tile[0] * it.cluster[0], it.tile[1] * it.cluster[1], it.tile[2]].map(|it| it as usize)
    });
    let oriented = |[m, n, k]: [usize; 3]| match kernel {
        Some(kernel) if kernel.swapped => [n, m, k],
        _ => [m, n, k],
    };
    let trial = |size, fill| recipe.trial(oriented(size), fill, Slack::NONE);
    let stages = kernel.map_or(2, |it| it.stages as usize);

    // Less than one tile, and fewer k tiles than stages.
    trial([3, 5, 7], Fill::Integers)?.run_with(device, &options)?;
    // Tails on every axis, and enough of k to go round the ring of stages.
    let bounds = [2 * m + 19, 2 * n + 5, (stages + 6) * k + 3];
    let whole = trial(bounds, Fill::Integers)?;
    let plan = device.plan_with(&whole.judge.problem, &options)?;
    whole.run_on(&plan)?;
    // The same plan, on less and elsewhere.
    for (size, fill) in
        [([m + 3, n + 5, 2 * k + 9], Fill::Random), ([9, 13, 3 * k + 5], Fill::Model)]
    {
        recipe.trial(oriented(size), fill, Slack::seeded(3))?.run_on(&plan)?;
    }

    if recipe.features.batching == Batching::TWO_AXES {
        // The other ways in which products share their matrices.
        for batching in Batching::SHARING {
            let recipe = Recipe { features: Features { batching, ..recipe.features }, ..*recipe };
            let size = oriented([m / 2 + 3, n / 2 + 5, k + 9]);
            recipe.trial(size, Fill::Integers, Slack::NONE)?.run_with(device, &options)?;
        }
    }

    let Some(kernel) = kernel else {
        // Layouts that the plan wasn't made for, which its general kernel takes.
        let awkward = Recipe { spacing: [Spacing::Shifted; 3], ..*recipe };
        return awkward.trial([m + 3, n + 5, k + 9], Fill::Integers, Slack::NONE)?.run_on(&plan);
    };
    let products: usize = whole.judge.problem.d().batches().iter().product();
    if kernel.cluster != [1, 1] {
        // Each block of a cluster loads a part of its tiles for the others: end D inside each part.
        for (down, across) in [(3, 7), (5, 3), (7, 5)] {
            trial([m + m * down / 8, n + n * across / 8, k + 5], Fill::Integers)?.run_on(&plan)?;
        }
    }
    if kernel.split == Split::Stream {
        // A hundred tiles don't divide the blocks evenly, so shares run on from one tile to the next.
        trial([10_usize.div_ceil(products) * m - 7, 10 * n - 7, 11 * k - 7], Fill::Integers)?
            .run_with(device, &options)?;
    }
    if kernel.schedule == Schedule::Cluster && kernel.split == SPLITS[1] {
        // Each size of cluster deals its sums out differently.
        for slices in [2, 4, 5, 6, 7, 8] {
            let options = options.clone().split(Split::Slices(slices));
            trial([m + 3, n + 5, 2 * slices as usize * k - 7], Fill::Integers)?
                .run_with(device, &options)?;
        }
    }
    if matches!(kernel.schedule, Schedule::Cooperative | Schedule::Pingpong) {
        // Persistent blocks take several units each.
        let [m, n] = if kernel.split == SPLITS[1] { [1500, 2900] } else { [2100, 4300] };
        trial([m / products, n, 330], Fill::Integers)?.run_with(device, &options)?;
    }
    Ok(())
}
