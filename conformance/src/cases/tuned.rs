//! Hard cases of the tuning file, each in a folder of its own.

use std::path::Path;

use anygemm::internal::tuning;
use anygemm::{Description, Device, DeviceBuilder, PlanOptions, Precision, Problem};
use anyhow::{Context, Result, ensure};

use super::queue::side_by_side;
use super::{Case, Need};
use crate::random::Fill;
use crate::trial::{Grid, Trial};

/// Opens the device with this tuning file.
type Open = dyn Fn(&Path) -> Result<Device>;

/// `builder` opens the device again.
pub fn cases(builder: &DeviceBuilder) -> Vec<Case> {
    let case = |name, check: fn(&Open, &Path) -> Result<()>| {
        let builder = builder.clone();
        let open = move |file: &Path| Ok(builder.clone().tuning_file(Some(file.into())).open()?);
        let check =
            move |_: &Device| check(&open, &tempfile::tempdir()?.path().join("tuning.json"));
        Case::new(name, Precision::F32, check).needs(Need::Kernels).slow()
    };
    vec![case("tuning/shared-file", shared_file), case("tuning/damaged-file", damaged_file)]
}

/// `D += A·B` on a D of ones, so that a plan which timed anything on the way would add it twice.
fn trial(m: usize) -> Result<Trial> {
    let problem = Problem::contiguous(Precision::F32, m, 64, 64)?;
    let trial = Trial::new(problem.with_c(problem.d())?, Fill::Integers)?;
    Ok(Trial { c: Grid::all(1.0), ..trial }.scaled(1.0, 1.0))
}

/// Keeps a kernel that the cost model wouldn't choose, as if it had won.
fn keep_outsider(device: &Device, problem: &Problem) -> Result<Description> {
    let candidates = device.candidates(problem, &PlanOptions::new())?;
    let outsider = candidates.into_iter().skip(1).rfind(|it| it.refusal.is_none());
    let kernel = outsider.context("there is only one candidate")?.kernel;
    tuning(device).context("the device has no tuning file")?.keep(problem, &kernel, 1.0)?;
    Ok(kernel)
}

/// Eight writers at once. Each opens the file and its lock for itself, as a process would.
fn shared_file(open: &Open, file: &Path) -> Result<()> {
    let (writer, trials) =
        (open(file)?, (1..=8).map(|it| trial(64 * it)).collect::<Result<Vec<_>>>()?);
    let winners = side_by_side(trials.iter(), |it| keep_outsider(&writer, &it.judge.problem))?;
    let reader = open(file)?;
    for (trial, winner) in trials.iter().zip(winners) {
        let plan = reader.plan(&trial.judge.problem)?;
        ensure!(plan.description() == Some(&winner), "the entry for {trial} was lost");
        trial.run_on(&plan)?;
        let untuned = reader.plan_with(plan.problem(), &PlanOptions::new().tuned(false))?;
        ensure!(untuned.description() != Some(&winner), "an untuned plan followed the file");
    }
    Ok(())
}

/// A truncated file, a kernel that doesn't exist, and a file that can't be written.
fn damaged_file(open: &Open, file: &Path) -> Result<()> {
    let trial = trial(64)?;
    let winner = keep_outsider(&open(file)?, &trial.judge.problem)?;
    let whole = std::fs::read_to_string(file)?;
    for damaged in [&whole[..whole.len() / 2], &whole.replace(&winner.name, "no-such-kernel")] {
        std::fs::write(file, damaged)?;
        trial.run(&open(file)?)?;
    }
    let below_a_file = open(&file.join("tuning.json"))?;
    ensure!(
        keep_outsider(&below_a_file, &trial.judge.problem).is_err(),
        "a failed write wasn't reported"
    );
    trial.run(&below_a_file)
}
