//! Runs cases side by side, and keeps what came of each.

use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Instant;

use anygemm::{Device, Error};
use anyhow::anyhow;
use indicatif::ProgressBar;
use serde::Serialize;

use super::{Case, Verify};
use crate::report::{self, note, say};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Passed,
    Failed,
    NotRun,
}

#[derive(Serialize)]
pub struct Outcome {
    name: String,
    pub status: Status,
    reason: Option<String>,
    seconds: f64,
}

pub fn run(options: &Verify, device: &Device, cases: &[Case]) -> Vec<Outcome> {
    let (progress, outcomes) = (report::progress(cases.len()), Mutex::default());
    let session = Session { options, device, progress, outcomes, lost: AtomicBool::new(false) };
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(16));
    let (alone, others): (Vec<_>, Vec<_>) = cases.iter().partition(|case| case.alone);
    session.run_all(&alone, 1);
    session.run_all(&others, options.threads.map_or(cores, NonZero::get));
    session.progress.finish_and_clear();
    session.outcomes.into_inner().unwrap_or_default()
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
                self.progress.suspend(|| note!("{line}"));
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
        if let Some(reason) = case.excuse(self.device) {
            return (Status::NotRun, Some(reason));
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| (case.check)(self.device)));
        let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("it panicked"))) else {
            return (Status::Passed, None);
        };
        let cause = error.downcast_ref::<Error>();
        self.lost.fetch_or(matches!(cause, Some(Error::DeviceLost(_))), Ordering::Relaxed);
        (Status::Failed, Some(format!("{error:#}")))
    }
}

#[cfg(all(test, feature = "cpu"))]
mod tests {
    use anygemm::{Backend, Precision};
    use clap::Parser;

    use super::*;
    use crate::verify::Need;

    #[test]
    fn only_a_known_lack_excuses_a_case() {
        #[derive(Parser)]
        struct Command {
            #[command(flatten)]
            verify: Verify,
        }
        let options = Command::parse_from(["verify", "--json", "--threads=1"]).verify;
        let device = Device::builder().backend(Backend::Cpu).open().unwrap();
        let full =
            || Case::new("full", Precision::F32, |_| Err(Error::OutOfMemory("".into()).into()));
        let cases = [full().needs(Need::Buffer(1 << 60)), full().needs(Need::Buffer(16)), full()];
        let statuses = run(&options, &device, &cases).into_iter().map(|it| it.status);
        assert!(statuses.eq([Status::NotRun, Status::Failed, Status::Failed]));
    }
}
