//! `anygemm verify`: the flags and the report of the conformance suite.

use std::num::NonZero;
use std::time::Instant;

use anygemm::{Device, Precision};
use anygemm_conformance::cases::{self, Case};
use anygemm_conformance::session::{self, Event, Outcome, Status};
use anyhow::{Result, ensure};

use crate::args::{DeviceArgs, WrongCall};
use crate::report::{self, note, say};

const MOST_PROBLEMS: u64 = 1_000_000;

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
    #[arg(long, conflicts_with = "json")]
    list: bool,
    /// Cases that run at once [default: one for each core, up to 16]
    #[arg(long)]
    threads: Option<NonZero<usize>>,
    /// Name each case on standard error as it starts and ends
    #[arg(short, long)]
    verbose: bool,
    /// Print the result of each case as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    draw: Draw,
    #[command(flatten)]
    device: DeviceArgs,
}

#[derive(Clone, Copy, clap::Args)]
#[command(next_help_heading = "Random problems")]
struct Draw {
    /// Run so many random problems, in place of the suite
    #[arg(long, value_name = "COUNT", conflicts_with = "quick")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=MOST_PROBLEMS))]
    random: Option<u64>,
    /// Each seed has problems and kernels of its own
    #[arg(long, value_name = "S", default_value_t = 1, requires = "random")]
    seed: u64,
    /// The number of the first problem
    #[arg(long, value_name = "I", default_value_t = 0, requires = "random")]
    from: u32,
}

impl Verify {
    pub fn run(&self) -> Result<()> {
        let (start, device) = (Instant::now(), self.device.open_untuned()?);
        let cases = self.cases(&device)?;
        ensure!(!cases.is_empty(), WrongCall("no case matches: `--list` has their names".into()));
        if self.list {
            return cases.iter().try_for_each(|case| say!("{}", case.name));
        }
        note!("verifying {device} with {} cases", cases.len());
        let threads = self.threads.map_or_else(session::default_threads, NonZero::get);
        let progress = report::progress(cases.len());
        let outcomes = session::run(&device, &cases, threads, |event| self.show(&progress, event));
        progress.finish_and_clear();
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
        let (Draw { random, seed, .. }, from) = (self.draw, u64::from(self.draw.from));
        let mut cases = match random {
            Some(count) => cases::random(device, self.precision, seed, from..from + count)?,
            None => cases::suite(device, self.device.builder(), self.quick)?,
        };
        cases.retain(|case| {
            self.precision.is_none_or(|precision| precision == case.precision)
                && self.filters.iter().all(|filter| case.name.contains(filter))
                && !self.skip.iter().any(|word| case.name.contains(word))
        });
        Ok(cases)
    }

    fn show(&self, progress: &indicatif::ProgressBar, event: Event<'_>) {
        match event {
            Event::Started(name) if self.verbose => progress.suspend(|| note!("start {name}")),
            Event::Started(_) => {}
            Event::Abandoned => progress.inc(1),
            Event::Ended(Outcome { name, status, reason, seconds }) => {
                if self.verbose {
                    progress.suspend(|| note!("end {name} in {seconds:.2} s"));
                }
                if let Some(reason) = reason.as_ref().filter(|_| !self.json) {
                    let word = if *status == Status::Failed { "FAILED" } else { "not run" };
                    // If standard output is closed, the summary finds that out.
                    let _ = progress.suspend(|| say!("{word} {name}\n    {reason}"));
                }
                progress.inc(1);
            }
        }
    }
}
