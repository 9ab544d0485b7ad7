//! Products of so many groups that they are tabulated, and groups that split k.

use std::num::NonZero;

use anygemm::{Device, PlanOptions, Precision, Split};
use anyhow::{Result, ensure};

use super::hard::with_any_workspace;
use crate::cases::Case;
use crate::cases::cover::{able, one_of_each_kind};
use crate::flavour::{Flavour, LINEAR};
use crate::random::Fill;
use crate::trial::Trial;

/// More than are found by walking along the offsets.
const TABULATED: u32 = 45;

pub fn cases() -> Vec<Case> {
    use Precision::*;
    let case = |name: &str, precision, check: fn(&Device) -> Result<()>| {
        Case::new(format!("groups/{name}"), precision, check)
    };
    vec![
        case("4000-of-one-row", F16, |it| one_row_each(it, 4000)).slow(),
        case("70000-of-one-row", F16, |it| one_row_each(it, 70_000)).slow(),
        case("bad-offsets", Bf16, bad_offsets),
        case("any-workspace", Bf16, any_workspace).slow(),
        case("each-kind/bf16", Bf16, |it| each_kind(it, Bf16, "")).slow(),
        case("each-kind/quant", F16, |it| each_kind(it, F16, "q4_0")).slow(),
    ]
}

fn groups(count: u32, precision: Precision, weights: &str, size: [usize; 3]) -> Result<Trial> {
    let (groups, weights) = (NonZero::new(count), weights.parse().ok());
    let flavour = Flavour { groups, weights, bias: true, ..Flavour::default() };
    Trial::new(flavour.problem(precision, size, LINEAR)?, Fill::Integers)
}

fn one_row_each(device: &Device, count: u32) -> Result<()> {
    let offsets: Vec<_> = (0..=count as i32).collect();
    let trial = groups(count, Precision::F16, "", [1, 8, 16])?;
    trial.with_offsets(&offsets).run(device)
}

/// Offsets that fall, that leave rows out, or that lie outside the matrices.
fn bad_offsets(device: &Device) -> Result<()> {
    // More than a block has threads, so that the highest offset so far is handed on.
    const COUNT: i32 = 300;
    let trial = groups(COUNT as u32, Precision::Bf16, "", [1, 8, 16])?;
    let (plan, mut random) = (device.plan(&trial.judge.problem)?, fastrand::Rng::with_seed(1));
    let lists: [&mut dyn FnMut(i32) -> i32; 6] = [
        &mut |group| group + random.i32(-40..40),
        &mut |group| if group == 3 { 280 } else { group },
        &mut |group| [i32::MIN, group, -1][group as usize % 3],
        &mut |group| if group == 200 { i32::MAX } else { 17 + group / 2 },
        &mut |group| COUNT - group,
        &mut |group| if group < COUNT { 0 } else { COUNT },
    ];
    lists.into_iter().try_for_each(|offset| {
        trial.clone().with_offsets(&(0..=COUNT).map(offset).collect::<Vec<_>>()).run_on(&plan)
    })
}

/// Without room for the table, blocks walk along the offsets.
fn any_workspace(device: &Device) -> Result<()> {
    let trial = groups(TABULATED, Precision::Bf16, "", [3, 40, 512])?;
    with_any_workspace(&device.plan(&trial.judge.problem)?, &trial, false)
}

/// With the table and without, in both orientations, and with k whole and split.
fn each_kind(device: &Device, precision: Precision, weights: &str) -> Result<()> {
    let many = groups(TABULATED, precision, weights, [4, 72, 416])?;
    let few = groups(3, precision, weights, [50, 72, 416])?;
    many.run(device)?;
    let mut splits = 0;
    for (split, swapped) in [(Split::Slices(3), false), (Split::Slices(2), true)] {
        let options = PlanOptions::new().split(split).swapped(swapped);
        let kernels = able(device, &many.judge.problem, &options).unwrap_or_default();
        for kernel in one_of_each_kind(&kernels) {
            let plan = device.plan_with(&many.judge.problem, &kernel.options())?;
            [&many, &few].into_iter().try_for_each(|it| it.run_on(&plan))?;
            splits += 1;
        }
    }
    ensure!(splits > 0 || device.target().is_none(), "no kernel splits the k of groups");
    Ok(())
}
