//! Products whose A may be quantised to 8 bits on the way.

use std::num::NonZero;

use anygemm::internal::Stored;
use anygemm::{Activation, Compute, Device, PlanOptions, Precision, Problem, Split};
use anyhow::Result;

use super::Case;
use super::compute::on_each_type;
use super::cover::able;
use crate::flavour::{Flavour, LINEAR, Orders};
use crate::judge::Tolerance;
use crate::random::Fill;
use crate::trial::{Grid, Trial};

const COLUMN_MAJOR: Orders = [true; 3];

pub fn cases() -> Vec<Case> {
    use Precision::{Bf16, F16, F32};
    let three = NonZero::new(3);
    let mut cases = Vec::new();
    for (compute, to) in [(Compute::I8, Precision::I8), (Compute::Fp8, Precision::Fp8)] {
        let weights = move |name: &str| Flavour {
            weights: Some(name.parse().expect("it is a format or a type")),
            compute: Some(compute),
            ..Flavour::default()
        };
        let fused = Flavour { bias: true, activation: Some(Activation::Silu), ..weights("q4_k") };
        let eight_bits = if compute == Compute::I8 { "int8-g64-floatzeros" } else { "fp8" };
        let dense = Flavour { weights: Some(Stored::Elements(to.types().b)), ..weights("int8") };
        let kinds = [
            (F32, fused, LINEAR, [19, 136, 768]),
            (Bf16, weights("int4"), LINEAR, [150, 136, 777]),
            (F16, weights("int4-g16-zeros"), COLUMN_MAJOR, [77, 90, 333]),
            (F32, weights("int4-g32-sorted"), LINEAR, [40, 72, 300]),
            (F16, Flavour { batch: three, ..weights("int2-g64") }, LINEAR, [5, 72, 200]),
            (F32, Flavour { groups: three, ..weights("q4_0") }, LINEAR, [20, 72, 544]),
            (Bf16, weights(eight_bits), LINEAR, [33, 72, 500]),
            (Bf16, dense, LINEAR, [70, 72, 333]),
            (F32, Flavour { batch: three, ..dense }, COLUMN_MAJOR, [9, 40, 130]),
            (F16, weights("int4-zeros"), COLUMN_MAJOR, [9, 40, 8500]),
            (Bf16, weights("int2-g32-zeros"), LINEAR, [33, 72, 200]),
        ];
        let formats =
            ["q2_k", "q3_k", "q5_k", "q6_k", "q5_1", "q8_0", "iq4_xs", "iq2_xs", "mxfp4", "nvfp4"];
        let formats = formats.map(|it| (F32, weights(it), LINEAR, [21, 40, 512]));
        for (nth, (precision, flavour, orders, size)) in
            kinds.into_iter().chain(formats).enumerate()
        {
            let name = format!("compute/{precision}/{}/{nth}", flavour.words().join("/"));
            let check = move |device: &Device| {
                let problem = flavour.problem(precision, size, orders)?;
                on_each_schedule(device, &Trial::new(problem, Fill::Integers)?, to, nth < 2)?;
                let fill = if nth % 2 == 0 { Fill::Model } else { Fill::Random };
                on_each_schedule(device, &Trial::new(problem, fill)?, to, false)
            };
            let case = Case::new(name, precision, check);
            cases.push(if (nth, compute) == (5, Compute::I8) { case } else { case.slow() });
        }
        let rounds = move |device: &Device| {
            rounds_to_nearest(device, dense.problem(F32, [3, 8, 256], LINEAR)?, to)
        };
        cases
            .push(Case::new(format!("compute/in-{compute}/rounds-to-nearest"), F32, rounds).slow());
        let problem = move || weights("int4").problem(F32, [6, 40, 384], LINEAR);
        let far_apart = move |device: &Device| groups_far_apart(device, problem()?);
        cases.push(
            Case::new(format!("compute/in-{compute}/groups-far-apart"), F32, far_apart).slow(),
        );
    }
    cases
}

/// On the kernels that multiply bytes: the best of each schedule or else `all`, as it is and with k split.
fn on_each_schedule(device: &Device, trial: &Trial, to: Precision, all: bool) -> Result<()> {
    trial.run(device)?;
    let mut seen = std::collections::HashSet::new();
    for split in [Split::None, Split::Slices(2)] {
        let mut kernels = able(device, &trial.judge.problem, &PlanOptions::new().split(split))?;
        let named = all && split == Split::None;
        kernels.retain(|it| it.precision == to);
        kernels.retain(|it| {
            seen.insert((it.schedule, it.swapped, split, named.then(|| it.name.clone())))
        });
        kernels.iter().try_for_each(|kernel| trial.run_with(device, &kernel.options()))?;
    }
    Ok(())
}

/// Each group has the greatest byte, and the rest lie just below one. Against ones, what truncating loses adds up.
fn rounds_to_nearest(device: &Device, problem: Problem, to: Precision) -> Result<()> {
    let [top, byte] = if to == Precision::I8 { [127.0, 1.0] } else { [448.0, 256.0] };
    let a = Grid::new(3, 256, |_, col| if col % 16 == 0 { top } else { byte * 0.999 });
    let mut trial = Trial::of(problem, a, Grid::all(1.0));
    trial.judge.tolerance = Tolerance::Within(256.0 * byte * 0.002);
    on_each_schedule(device, &trial, to, false)
}

/// Rows whose sizes differ by 10²⁰, one as large as may be, an outlier that must spoil no other group, zeros, and NaN.
fn groups_far_apart(device: &Device, problem: Problem) -> Result<()> {
    let usual = Trial::new(problem, Fill::Random)?;
    let a = Grid::new(6, 384, |row, col| match (row, col) {
        (2, 77) => 800_000.0,
        (3, 128..) | (4, _) => 0.0,
        (5, 3) => f64::NAN,
        _ => 2_f64.powi([-50, 17, 0, 110, 0, 0][row]) * usual.a.at([row, col]),
    });
    let mut trial = Trial { a, ..usual };
    trial.judge.tolerance = Tolerance::WorstCase;
    on_each_type(device, &trial)
}
