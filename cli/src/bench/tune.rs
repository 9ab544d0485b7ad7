//! `anygemm tune`: times the cost model's best candidates.

use std::collections::HashSet;
use std::num::NonZero;

use anygemm::internal::{plan_exact, tuning};
use anygemm::{Backend, Description, Plan};
use anygemm_conformance::label;
use anyhow::{Context, Result, ensure};
use clap::builder::Resettable;
use pollster::block_on;
use rayon::prelude::*;
use serde::Serialize;

use super::cases::Case;
use super::rig::Rig;
use super::session::{Session, Subject, list, measure_all};
use super::timing::race;
use crate::report::{self, note};

/// How long the candidates of one case take turns, besides their first rounds.
const RACE_SECONDS: f64 = 0.1;
const USUAL_CANDIDATES: usize = 24;
const TOP_HELP: &str = "The experts of each row. Without --experts, the same as --candidates";

/// Time the candidates for each product, and keep the fastest for later plans
#[derive(clap::Args)]
#[command(mut_arg("top", |it| it.requires(Resettable::Reset).help(TOP_HELP)))]
pub struct Tune {
    /// How many candidates to time, from the lowest estimate up [default: 24]
    #[arg(long, value_name = "N")]
    candidates: Option<NonZero<usize>>,
    #[command(flatten)]
    session: Session,
}

#[derive(Serialize)]
struct Tuned {
    #[serde(flatten)]
    subject: Subject,
    /// The winner.
    kernel: Description,
    us: f64,
    /// From the lowest estimate up.
    candidates: Vec<Timed>,
}

#[derive(Serialize)]
struct Timed {
    kernel: Description,
    estimate_us: f64,
    us: f64,
    workspace: u64,
}

impl Tune {
    pub fn run(&self) -> Result<()> {
        let cases = self.session.cases.cases()?;
        if self.session.list {
            return list(&cases);
        }
        let mut rig = Rig::new(self.session.device.open()?)?;
        ensure!(rig.device.backend() != Backend::Cpu, "the CPU has no kernels to choose among");
        self.session.show(&rig.device.to_string())?;
        let device = rig.device.clone();
        let (file, progress) = (tuning(&device), report::progress(cases.len()));
        let (mut wrong, mut unsaved) = (0, None);
        let (results, failures) = measure_all(&cases, &progress, |case| {
            let tuned = self.tune(case, &mut rig, &mut wrong)?;
            let (us, first, winner) = (tuned.us, tuned.candidates[0].us, label(&tuned.kernel));
            let line =
                format!("{case:<38} {us:>10.1} µs, {:.3}× the first choice  {winner}", first / us);
            progress.suspend(|| self.session.show(&line))?;
            if let Some(file) = file {
                let kept = file.keep(&case.problem()?, &tuned.kernel, us);
                unsaved = kept.err().or(unsaved.take());
            }
            Ok(tuned)
        });
        if self.session.json {
            report::json(&results)?;
        }
        match file.map(|file| file.path().display()) {
            Some(path) => {
                unsaved.map_or(Ok(()), Err).with_context(|| format!("can't write {path}"))?;
                note!("the winners are kept in {path}");
            }
            None => note!("the winners aren't kept: set ANYGEMM_TUNING to the path of a file"),
        }
        ensure!(
            failures == 0,
            "{} of {} cases weren't tuned",
            cases.len() - results.len(),
            cases.len()
        );
        ensure!(wrong == 0, "{wrong} candidates failed");
        Ok(())
    }

    fn most_candidates(&self) -> usize {
        let flavour = &self.session.cases.flavour;
        let top = flavour.top.filter(|_| flavour.experts.is_none());
        self.candidates.or(top).map_or(USUAL_CANDIDATES, NonZero::get)
    }

    /// Candidates that fail are reported, counted in `wrong` and left out.
    fn tune(&self, case: &Case, rig: &mut Rig, wrong: &mut usize) -> Result<Tuned> {
        let (problem, subject, device) = (case.problem()?, Subject::new(case, rig), &rig.device);
        let mut candidates = device.candidates(&problem, &self.session.kernel.options())?;
        if let Some(refusal) = candidates.first().and_then(|best| best.refusal.as_ref()) {
            anyhow::bail!("no candidate can serve: {refusal}");
        }
        // Variants that repack an input and variants that don't share a label. Options and the tuning
        // file name only that, and a plan then takes the variant with the lowest estimate.
        let mut labels = HashSet::new();
        candidates.retain(|it| it.refusal.is_none() && labels.insert(label(&it.kernel)));
        candidates.truncate(self.most_candidates());
        let plan = |kernel: &Description| block_on(plan_exact(device, &problem, &kernel.options()));
        let plans: Vec<_> = candidates.par_iter().map(|it| plan(&it.kernel)).collect();

        let workspace = plans.iter().flatten().map(Plan::workspace).max().unwrap_or(0);
        let sets = rig.prepare(&problem, workspace)?;
        let (mut timed, mut timers) = (Vec::new(), Vec::new());
        for (candidate, plan) in candidates.into_iter().zip(plans) {
            let prepared = plan
                .map_err(anyhow::Error::from)
                .and_then(|plan| Ok((sets.timer(&plan)?, plan.workspace())));
            match prepared {
                Ok((timer, workspace)) => {
                    let estimate_us = candidate.estimate_us.unwrap_or_default();
                    timed.push(Timed {
                        kernel: candidate.kernel,
                        estimate_us,
                        us: timer.rough_us(),
                        workspace,
                    });
                    timers.push(timer);
                }
                Err(error) => {
                    log::error!("{case}: {}: {error:#}", label(&candidate.kernel));
                    *wrong += 1;
                    // Stops here if the device was lost.
                    sets.rig.device.finish()?;
                }
            }
        }
        let times = race(&timers.iter().collect::<Vec<_>>(), RACE_SECONDS)?;
        timed.iter_mut().zip(times).for_each(|(timed, us)| timed.us = us);
        let winner = timed.iter().min_by(|x, y| x.us.total_cmp(&y.us));
        let winner = winner.context("every candidate failed")?;
        Ok(Tuned { subject, kernel: winner.kernel.clone(), us: winner.us, candidates: timed })
    }
}
