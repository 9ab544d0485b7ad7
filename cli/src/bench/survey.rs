//! The short bench of `anygemm report`: a few products, sized for the time, each against other kernels.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use anygemm::internal::plan_exact;
use anygemm::{Candidate, Description, Device, Error, Plan, PlanOptions, Precision};
use anygemm_conformance::flavour::Flavour;
use anygemm_conformance::{label, lacks};
use anyhow::{Result, anyhow};
use pollster::block_on;
use rayon::prelude::*;
use serde::Serialize;

use super::cases::Case;
use super::rig::{MOST_SETS, Rig};
use super::session::Subject;
use super::timing::race;
use crate::report::note;

/// What the sizes may be divided by. At the first, k is one block of Q4_K.
const DIVISORS: [usize; 5] = [16, 8, 4, 2, 1];
/// A round of launches may take this part of the whole time: a dozen products, each with
/// about ten kernels that run five rounds.
const ROUNDS: f64 = 600.0;
/// With the default, as many kernels as `tune` times.
const MOST_OTHERS: usize = 23;
const COMPILED_AT_ONCE: usize = 4;
const RACE_SECONDS: f64 = 0.1;

#[derive(Serialize)]
pub struct Survey {
    /// What the usual sizes were divided by.
    pub divisor: usize,
    pub speeds: Vec<Speed>,
    /// Each with the case that it is for.
    #[serde(skip)]
    pub failures: Vec<(String, anyhow::Error)>,
    #[serde(skip)]
    pub refusals: Vec<(String, anyhow::Error)>,
}

#[derive(Serialize)]
pub struct Speed {
    #[serde(skip)]
    pub case: Case,
    #[serde(flatten)]
    subject: Subject,
    /// The default plan's.
    pub kernel: Option<Description>,
    pub us: f64,
    pub tflops: f64,
    pub gb_per_s: f64,
    /// How many other kernels were timed, and the best of them if it beat the default.
    pub others: usize,
    pub faster: Option<Description>,
    /// The default's time over the best, less 1.
    pub loss: Option<f64>,
}

/// Times every product, even if that takes longer. Only the other kernels are cut short.
pub fn survey(device: &Device, time: Duration) -> Survey {
    let mut survey =
        Survey { divisor: DIVISORS[0], speeds: vec![], failures: vec![], refusals: vec![] };
    match Rig::new(device.clone()) {
        Ok(mut rig) => survey.run(&mut rig, time),
        Err(error) => survey.failures.push(("starting the bench".into(), error)),
    }
    survey
}

impl Survey {
    fn run(&mut self, rig: &mut Rig, time: Duration) {
        let (end, round) = (Instant::now() + time, time.as_secs_f64() / ROUNDS);
        let flops_per_s = self.choose_sizes(rig, round);
        let cases = cases(&rig.device, self.divisor);
        for (index, case) in cases.iter().enumerate() {
            note!("  {case}");
            if let Some(why) = lacks(&rig.device, case.precision) {
                self.refusals.push((case.to_string(), why.into()));
                continue;
            }
            // With few rows, a slow device takes about as long as with a small tile's.
            let padded = Case { size: [case.size[0].max(16), case.size[1], case.size[2]], ..*case };
            rig.most_sets = match self.divisor {
                1 => MOST_SETS,
                _ => ((round * flops_per_s / padded.flops()) as u64).clamp(1, MOST_SETS),
            };
            let share =
                end.saturating_duration_since(Instant::now()) / (cases.len() - index) as u32;
            match guarded(|| self.measure(case, rig, share)) {
                Ok(speed) => self.speeds.push(speed),
                Err(error) if matches!(error.downcast_ref(), Some(Error::OutOfMemory(_))) => {
                    self.refusals.push((case.to_string(), error))
                }
                Err(error) => {
                    let is_lost = matches!(error.downcast_ref(), Some(Error::DeviceLost(_)));
                    self.failures.push((case.to_string(), error));
                    if is_lost {
                        return;
                    }
                }
            }
        }
    }

    /// Takes the largest sizes at which the f32 product fits a `round`, and gives the speed there.
    fn choose_sizes(&mut self, rig: &mut Rig, round: f64) -> f64 {
        let mut flops_per_s = 0.0;
        rig.most_sets = 1;
        for divisor in DIVISORS {
            let case = cases(&rig.device, divisor)[0];
            // Small products are far from the peak, so the last speed is taken at twice its worth.
            if divisor < DIVISORS[0] && case.flops() > 2.0 * flops_per_s * round {
                break;
            }
            let microseconds = guarded(|| {
                let (problem, device) = (case.problem()?, rig.device.clone());
                let plan = device.plan(&problem)?;
                Ok(rig.prepare(&problem, plan.workspace())?.timer(&plan)?.rough_us())
            });
            // If the smallest fails, it will fail again as a case, and be reported then.
            let Ok(us) = microseconds else { break };
            (self.divisor, flops_per_s) = (divisor, 1e6 * case.flops() / us);
        }
        flops_per_s
    }

    /// The other kernels get a third of the `time` each to be compiled, to be checked and to race.
    fn measure(&mut self, case: &Case, rig: &mut Rig, time: Duration) -> Result<Speed> {
        let (start, problem, subject) = (Instant::now(), case.problem()?, Subject::new(case, rig));
        let plan = rig.device.plan(&problem)?;
        let rivals = rivals(&plan, start + time / 3)?;
        let workspaces = rivals.iter().flat_map(|it| &it.1).map(Plan::workspace);
        let sets = rig.prepare(&problem, workspaces.fold(plan.workspace(), u64::max))?;
        let default = sets.timer(&plan)?;

        let mut others = Vec::new();
        for (kernel, plan) in rivals {
            match plan.map_err(Into::into).and_then(|plan| sets.timer(&plan)) {
                Ok(timer) => others.push((kernel, timer)),
                Err(error) => {
                    self.failures.push((format!("{case} on {}", label(&kernel)), error));
                    // Stops here if the device was lost.
                    sets.rig.device.finish()?;
                }
            }
            if start.elapsed() > time * 2 / 3 {
                break;
            }
        }
        let timers: Vec<_> = [&default].into_iter().chain(others.iter().map(|it| &it.1)).collect();
        let times = race(&timers, RACE_SECONDS)?;

        let us = times[0];
        let best = others.iter().zip(&times[1..]).min_by(|x, y| x.1.total_cmp(y.1));
        Ok(Speed {
            case: *case,
            subject,
            kernel: plan.kernel(sets.args(1)[0])?,
            us,
            tflops: case.flops() / us / 1e6,
            gb_per_s: case.bytes(1.0)? / us / 1e3,
            others: others.len(),
            faster: best.filter(|it| *it.1 < us).map(|(other, _)| other.0.clone()),
            loss: best.map(|(_, best)| us / best.min(us) - 1.0),
        })
    }
}

/// The best candidates but the default's own, as far as they are compiled by the deadline.
fn rivals(default: &Plan, deadline: Instant) -> Result<Vec<(Description, anygemm::Result<Plan>)>> {
    let (device, problem) = (default.device(), default.problem());
    let mut candidates = device.candidates(problem, &PlanOptions::new())?;
    let mut labels: HashSet<_> = default.description().map(label).into_iter().collect();
    candidates.retain(|it| it.refusal.is_none() && labels.insert(label(&it.kernel)));
    candidates.truncate(MOST_OTHERS);
    let plan = |it: &Candidate| {
        (it.kernel.clone(), block_on(plan_exact(device, problem, &it.kernel.options())))
    };
    let batches = candidates.chunks(COMPILED_AT_ONCE).take_while(|_| Instant::now() < deadline);
    Ok(batches.flat_map(|batch| batch.par_iter().map(plan).collect::<Vec<_>>()).collect())
}

/// On a driver that has never been tried, a panic is one more thing to report.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("it panicked")))
}

/// Square products, the first in f32, and then a layer of a language model with few rows and many.
fn cases(device: &Device, divisor: usize) -> Vec<Case> {
    use Precision::{Bf16, F16, F32};
    let [side, n, many] = [4096, 14_336, 2048].map(|it| it / divisor);
    let squares = [F32, F16, Bf16].map(|precision| Case::plain("report", precision, [side; 3]));
    let precision = if lacks(device, F16).is_none() { F16 } else { F32 };
    let layers: [(_, &[_]); 3] =
        [(None, &[1, 16]), (Some("int4"), &[1, 16, many]), (Some("q4_k"), &[1, 16, many])];
    let layers = layers.into_iter().flat_map(|(format, rows)| {
        let weights = format.map(|it| it.parse().expect("the format exists"));
        let flavour = Flavour { weights, ..Flavour::default() };
        rows.iter()
            .map(move |&m| Case { flavour, ..Case::plain("report", precision, [m, n, side]) })
    });
    squares.into_iter().chain(layers).collect()
}
