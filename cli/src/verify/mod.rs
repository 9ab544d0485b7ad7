//! `anygemm verify`: the conformance suite.

mod cover;
#[cfg(feature = "cuda")]
mod embedded;
mod fused;
mod grid;
mod hard;
mod pairwise;
mod queue;
mod recipe;
mod trial;
mod tuned;
#[cfg(feature = "wgpu")]
mod watchdog;

use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Instant;

use anygemm::{Backend, Device, Error, PlanOptions, Precision, Problem, Split};
use anyhow::{Result, anyhow, ensure};
use indicatif::ProgressBar;
use serde::Serialize;

use crate::args::{DeviceArgs, WrongCall};
use crate::devices::lacks;
use crate::report::{self, say};

/// Check this device against the numerical contract, with each kind of kernel in turn
#[derive(clap::Args)]
pub struct Verify {
    /// Run only the cases whose names contain all of these
    filters: Vec<String>,
    /// Leave out the cases whose names contain this
    #[arg(long, value_name = "WORD")]
    skip: Vec<String>,
    /// Run a smaller set, which still has each kind of kernel
    #[arg(long)]
    quick: bool,
    /// Run only the cases of this precision
    #[arg(long)]
    precision: Option<Precision>,
    /// Print the names of the cases, and run none
    #[arg(long)]
    list: bool,
    /// Cases that run at once [default: one for each core, up to 16]
    #[arg(long)]
    threads: Option<NonZero<usize>>,
    /// Name each case on standard error as it starts and ends
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    device: DeviceArgs,
    /// Print the result of each case as JSON
    #[arg(long)]
    json: bool,
}

type Check = dyn Fn(&Device) -> Result<()> + Send + Sync;

struct Case {
    name: String,
    precision: Precision,
    check: Box<Check>,
    /// Whether `--quick` leaves it out.
    slow: bool,
    /// Whether nothing else may use the device meanwhile.
    alone: bool,
    only_on: Option<Backend>,
}

impl Case {
    fn new(
        name: impl Into<String>,
        precision: Precision,
        check: impl Fn(&Device) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let (name, check) = (name.into(), Box::new(check));
        Self { name, precision, check, slow: false, alone: false, only_on: None }
    }

    fn slow(self) -> Self {
        Self { slow: true, ..self }
    }

    fn alone(self) -> Self {
        Self { alone: true, ..self }
    }

    #[cfg(any(feature = "cuda", feature = "wgpu"))]
    fn only_on(self, backend: Backend) -> Self {
        Self { only_on: Some(backend), ..self }
    }
}

/// Why a case doesn't apply to this device.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct NotRun(String);

/// Options that force `split`, which some kernel must be able to do. The CPU ignores them.
fn split_options(device: &Device, problem: &Problem, split: Split) -> Result<PlanOptions> {
    let options = PlanOptions::new().split(split);
    let refusal =
        device.candidates(problem, &options)?.into_iter().next().and_then(|it| it.refusal);
    refusal.map_or(Ok(options), |why| Err(NotRun(format!("no kernel does {split}: {why}")).into()))
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Status {
    Passed,
    Failed,
    NotRun,
}

#[derive(Serialize)]
struct Outcome {
    name: String,
    status: Status,
    reason: Option<String>,
    seconds: f64,
}

impl Verify {
    pub fn run(&self) -> Result<()> {
        let (start, device) = (Instant::now(), self.device.open_untuned()?);
        let cases = self.cases(&device)?;
        ensure!(!cases.is_empty(), WrongCall("no case matches: `--list` has their names".into()));
        if self.list {
            return cases.iter().try_for_each(|case| say!("{}", case.name));
        }
        eprintln!("verifying {device} with {} cases", cases.len());
        let session = Session {
            options: self,
            device: &device,
            progress: report::progress(cases.len()),
            outcomes: Mutex::default(),
            lost: AtomicBool::new(false),
        };
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(16));
        let (alone, others): (Vec<_>, Vec<_>) = cases.iter().partition(|case| case.alone);
        session.run_all(&alone, 1);
        session.run_all(&others, self.threads.map_or(cores, NonZero::get));
        session.progress.finish_and_clear();

        let outcomes = session.outcomes.into_inner().unwrap_or_default();
        let count = |status| outcomes.iter().filter(|it| it.status == status).count();
        let [passed, failed, not_run] = [Status::Passed, Status::Failed, Status::NotRun].map(count);
        if self.json {
            report::json(&outcomes)?;
        } else {
            let (kernels, time) = (anygemm::internal::compilations(&device), start.elapsed());
            say!(
                "{device}: {passed} passed, {failed} failed, {not_run} not run ({kernels} kernels, {time:.1?})"
            )?;
        }
        ensure!(failed == 0, "{failed} of {} cases failed", cases.len());
        ensure!(passed > 0, "no case could run");
        Ok(())
    }

    fn cases(&self, device: &Device) -> Result<Vec<Case>> {
        let mut cases = hard::cases();
        cases.extend(fused::hard::cases());
        let again = self.device.builder().backend(device.backend()).tuning_file(None);
        cases.extend(queue::cases(&again).into_iter().chain(tuned::cases(&again)));
        #[cfg(feature = "cuda")]
        cases.extend(embedded::cases());
        #[cfg(feature = "wgpu")]
        cases.push(watchdog::case());
        // The cover is the same whatever is selected, so that a name finds its case again.
        let mut precisions = Precision::ALL.to_vec();
        precisions.retain(|&precision| lacks(device, precision).is_none());
        if !precisions.is_empty() {
            cases.extend(cover::cases(device, &precisions, self.quick)?);
            cases.extend(fused::cover::cases(device, &precisions, self.quick));
        }
        cases.retain(|case| {
            !(self.quick && case.slow)
                && self.precision.is_none_or(|precision| precision == case.precision)
                && case.only_on.is_none_or(|backend| backend == device.backend())
                && self.filters.iter().all(|filter| case.name.contains(filter))
                && !self.skip.iter().any(|word| case.name.contains(word))
        });
        Ok(cases)
    }
}

struct Session<'a> {
    options: &'a Verify,
    device: &'a Device,
    progress: ProgressBar,
    outcomes: Mutex<Vec<Outcome>>,
    /// After this, every case would fail for the one reason.
    lost: AtomicBool,
}

impl Session<'_> {
    fn run_all(&self, cases: &[&Case], threads: usize) {
        let next = AtomicUsize::new(0);
        let work = || {
            while let Some(case) = cases.get(next.fetch_add(1, Ordering::Relaxed)) {
                self.run(case);
            }
        };
        std::thread::scope(|scope| {
            (0..threads.min(cases.len())).for_each(|_| _ = scope.spawn(work))
        });
    }

    fn run(&self, case: &Case) {
        let (name, start) = (case.name.clone(), Instant::now());
        let skipped = self.lost.load(Ordering::Relaxed);
        let trace = |line: String| {
            if self.options.verbose && !skipped {
                self.progress.suspend(|| eprintln!("{line}"));
            }
        };
        trace(format!("start {name}"));
        let (status, reason) = match skipped {
            true => (Status::NotRun, Some("the device was lost earlier".into())),
            false => self.verdict(case),
        };
        let seconds = start.elapsed().as_secs_f64();
        trace(format!("end {name} in {seconds:.2} s"));
        if let Some(reason) = reason.as_ref().filter(|_| !self.options.json && !skipped) {
            let word = if status == Status::Failed { "FAILED" } else { "not run" };
            // If standard output is closed, the summary finds that out.
            let _ = self.progress.suspend(|| say!("{word} {name}\n    {reason}"));
        }
        self.progress.inc(1);
        self.outcomes.lock().expect("no holder panics").push(Outcome {
            name,
            status,
            reason,
            seconds,
        });
    }

    fn verdict(&self, case: &Case) -> (Status, Option<String>) {
        if let Some(reason) = lacks(self.device, case.precision) {
            return (Status::NotRun, Some(reason.to_string()));
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| (case.check)(self.device)));
        let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("it panicked"))) else {
            return (Status::Passed, None);
        };
        let cause = error.downcast_ref::<Error>();
        self.lost.fetch_or(matches!(cause, Some(Error::DeviceLost(_))), Ordering::Relaxed);
        let excused = error.is::<NotRun>() || matches!(cause, Some(Error::OutOfMemory(_)));
        (if excused { Status::NotRun } else { Status::Failed }, Some(format!("{error:#}")))
    }
}
