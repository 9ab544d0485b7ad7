//! Runs cases side by side, and keeps what came of each.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Instant;

use anygemm::{Device, Error};
use anyhow::anyhow;
use serde::Serialize;

use crate::cases::Case;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Passed,
    Failed,
    NotRun,
}

#[derive(Serialize)]
pub struct Outcome {
    pub name: String,
    pub status: Status,
    pub reason: Option<String>,
    pub seconds: f64,
}

/// What a session tells its caller, from any of its threads.
pub enum Event<'a> {
    Started(&'a str),
    Ended(&'a Outcome),
    /// A case was left out, since it would only fail on a device that is lost already.
    Abandoned,
}

/// One for each core, up to 16.
pub fn default_threads() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().min(16))
}

/// Runs the cases that need the device to themselves, and then the others on so many threads.
pub fn run(
    device: &Device,
    cases: &[Case],
    threads: usize,
    tell: impl Fn(Event<'_>) + Sync,
) -> Vec<Outcome> {
    run_until(None, device, cases, threads, tell)
}

/// No case starts after a `deadline`, and those that are left have no outcome. The cases that need the
/// device to themselves then come last, since a few of them could take all the time.
pub fn run_until(
    deadline: Option<Instant>,
    device: &Device,
    cases: &[Case],
    threads: usize,
    tell: impl Fn(Event<'_>) + Sync,
) -> Vec<Outcome> {
    let (outcomes, lost) = (Mutex::new(Vec::new()), AtomicBool::new(false));
    let run_one = |case: &Case| {
        let (name, start) = (case.name.clone(), Instant::now());
        if lost.load(Ordering::Relaxed) {
            tell(Event::Abandoned);
            let reason = Some("the device was lost earlier".into());
            return Outcome { name, status: Status::NotRun, reason, seconds: 0.0 };
        }
        tell(Event::Started(&name));
        let (status, reason) = verdict(device, case, &lost);
        let outcome = Outcome { name, status, reason, seconds: start.elapsed().as_secs_f64() };
        tell(Event::Ended(&outcome));
        outcome
    };
    let (alone, others): (Vec<_>, Vec<_>) = cases.iter().partition(|case| case.alone);
    let mut phases = [(alone, 1), (others, threads)];
    if deadline.is_some() {
        phases.reverse();
    }
    for (cases, threads) in phases {
        let next = AtomicUsize::new(0);
        let work = || {
            while deadline.is_none_or(|deadline| Instant::now() < deadline)
                && let Some(case) = cases.get(next.fetch_add(1, Ordering::Relaxed))
            {
                let outcome = run_one(case);
                outcomes.lock().expect("no holder panics").push(outcome);
            }
        };
        std::thread::scope(|scope| {
            (0..threads.min(cases.len())).for_each(|_| _ = scope.spawn(work))
        });
    }
    outcomes.into_inner().unwrap_or_default()
}

fn verdict(device: &Device, case: &Case, lost: &AtomicBool) -> (Status, Option<String>) {
    if let Some(reason) = case.excuse(device) {
        return (Status::NotRun, Some(reason));
    }
    let outcome = catch_unwind(AssertUnwindSafe(|| (case.check)(device)));
    let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("it panicked"))) else {
        return (Status::Passed, None);
    };
    lost.fetch_or(matches!(error.downcast_ref(), Some(Error::DeviceLost(_))), Ordering::Relaxed);
    (Status::Failed, Some(format!("{error:#}")))
}
