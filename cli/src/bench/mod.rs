//! `anygemm bench`: the default plan against cuBLASLt, by the method of docs/cli.md.

mod cases;
#[cfg(feature = "cuda")]
mod cublaslt;
mod layers;
mod measurement;
#[cfg_attr(not(feature = "cuda"), path = "no_peer.rs")]
mod peer;
mod reuse;
mod rig;
mod routes;
mod session;
mod shapes;
mod suites;
mod survey;
mod timing;
mod totals;
mod tune;

use std::time::Instant;

use anygemm::internal::compilations;
use anygemm::{Backend, Plan};
use anyhow::{Result, ensure};

use self::cases::Case;
use self::measurement::{Measurement, heading, summary};
use self::peer::Peer;
use self::reuse::Reuse;
use self::rig::{Rig, Sets};
use self::session::{Session, Subject, list, measure_all};
pub use self::survey::{Speed, Survey, survey};
use self::timing::{median, race};
pub use self::tune::Tune;
use crate::report::{self, note};

/// Time products, beside cuBLASLt where the card has it
#[derive(clap::Args)]
pub struct Bench {
    /// How long the rounds of each case take
    #[arg(long, value_name = "MS", default_value_t = 150)]
    millis: u32,
    /// Follow the tuning file, and not the cost model alone
    #[arg(long)]
    tuned: bool,
    /// Leave cuBLASLt out
    #[arg(long)]
    no_peer: bool,
    #[command(flatten)]
    session: Session,
    #[command(flatten)]
    reuse: Reuse,
}

impl Bench {
    pub fn run(&self) -> Result<()> {
        let cases = self.session.cases.cases()?;
        if self.session.list {
            return list(&cases);
        }
        let device = if self.tuned {
            self.session.device.open()
        } else {
            self.session.device.open_untuned()
        };
        let mut rig = Rig::new(device?)?;
        let wanted =
            !self.no_peer && !self.reuse.is_asked() && rig.device.backend() != Backend::Cpu;
        let peer = wanted.then(|| Peer::beside(&rig.device));
        let mut peer = peer.and_then(|it| it.inspect_err(|why| note!("no peer: {why:#}")).ok());
        self.session.show(&rig.device.to_string())?;
        self.session.show(&heading())?;
        let progress = report::progress(cases.len());
        let (results, failures) = measure_all(&cases, &progress, |case| {
            let result = self.measure(case, &mut rig, peer.as_mut())?;
            progress.suspend(|| self.session.show(&result.row(case)))?;
            Ok(result)
        });
        for suite in results.chunk_by(|x, y| x.subject.suite == y.subject.suite) {
            summary(suite).map_or(Ok(()), |line| self.session.show(&line))?;
        }
        if self.session.json {
            report::json(&results)?;
        }
        ensure!(
            failures == 0,
            "{} of {} cases have no figure",
            cases.len() - results.len(),
            cases.len()
        );
        Ok(())
    }

    fn measure(&self, case: &Case, rig: &mut Rig, peer: Option<&mut Peer>) -> Result<Measurement> {
        let (problem, subject) = (case.problem()?, Subject::new(case, rig));
        // cuBLASLt has no routed product.
        let peer = peer.filter(|_| problem.routes().is_none());
        let (start, before) = (Instant::now(), compilations(&rig.device));
        let options = self.session.kernel.options();
        let plan = rig.device.plan_with(&self.reuse.planned(case)?, &options)?;
        let (plan_ms, compiled) =
            (1e3 * start.elapsed().as_secs_f64(), compilations(&rig.device) - before);

        let mut theirs = None;
        if self.reuse.is_asked() && !self.no_peer {
            let fresh = rig.device.plan_with(&problem, &options)?;
            theirs = Some(rig.prepare(&problem, fresh.workspace())?.timer(&fresh)?);
        }
        let workspace =
            plan.workspace().max(if peer.is_some() { Peer::WORKSPACE_BYTES } else { 0 });
        let sets = rig.prepare_with(&self.reuse.launched(case)?, workspace, self.reuse.arena)?;
        let ours = sets.timer(&plan)?;
        if let Some(peer) = peer {
            let fastest = case.peer_problem().and_then(|problem| peer.fastest(&problem, &sets));
            theirs = fastest.inspect_err(|why| log::warn!("{case} has no peer: {why:#}")).ok();
        }
        let timers: Vec<_> = [&ours].into_iter().chain(&theirs).collect();
        let times = race(&timers, f64::from(self.millis) / 1e3)?;
        let (us, peer_us) = (times[0], times.get(1).copied());

        Ok(Measurement {
            subject,
            kernel: plan.kernel(sets.args(1)[0])?,
            us,
            tflops: case.flops() / us / 1e6,
            gb_per_s: case.bytes(sets.share_of_experts())? / us / 1e3,
            peer: peer_us.map(|_| if self.reuse.is_asked() { "fresh-plan" } else { "cublaslt" }),
            peer_us,
            ratio: peer_us.map(|peer_us| peer_us / us),
            plan_ms,
            compiled,
            launch_us: plan.description().map(|_| launch_us(&plan, &sets, us)).transpose()?,
            workspace: plan.workspace(),
        })
    }
}

/// The median time that the host spends in a launch, as the matrices change.
fn launch_us(plan: &Plan, sets: &Sets<'_>, device_us: f64) -> Result<f64> {
    let timed = |args| {
        let start = Instant::now();
        plan.launch(args).map(|()| 1e6 * start.elapsed().as_secs_f64())
    };
    let launches = ((10_000.0 / device_us) as usize).clamp(5, 101);
    let times = sets.args(launches).into_iter().map(timed).collect::<Result<_, _>>()?;
    plan.device().finish()?;
    Ok(median(times))
}
