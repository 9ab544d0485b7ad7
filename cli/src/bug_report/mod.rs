//! `anygemm report`: a quick verify and a short bench, as a page for a bug report.

mod page;
mod privacy;
mod system;

use std::time::{Duration, Instant};

use anygemm::{Backend, Device};
use anygemm_conformance::cases;
use anygemm_conformance::session::{self, Event, Status};
use anyhow::{Result, ensure};
use serde::Serialize;

use self::privacy::Privacy;
use crate::args::{DeviceArgs, WrongCall};
use crate::bench::{Survey, survey};
use crate::report::{self, note, say};

/// Check and time this device, and print a page to paste into a bug report. It sends nothing
#[derive(clap::Args)]
pub struct Report {
    /// About how long to take. A slow device gets fewer cases and smaller products
    #[arg(long, value_name = "S", default_value_t = 90)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    device: DeviceArgs,
}

#[derive(Serialize, Default)]
struct Findings {
    version: &'static str,
    debug_build: bool,
    os: String,
    processor: Option<String>,
    backend: Option<Backend>,
    device: Option<String>,
    target: Option<String>,
    minimal: bool,
    driver: Option<String>,
    /// The backends that `auto` tried first.
    passed_over: Vec<Trouble>,
    verify: Option<Tally>,
    bench: Option<Survey>,
    failures: Vec<Trouble>,
    /// What the device lacks the type or the memory for.
    not_run: Vec<Trouble>,
}

/// A case, or a step of the report, and what was wrong.
#[derive(Serialize)]
struct Trouble {
    name: String,
    reason: String,
}

impl Trouble {
    fn new(name: impl ToString, reason: impl std::fmt::Display) -> Self {
        Self { name: name.to_string(), reason: Privacy::of_user().hide(&format!("{reason:#}")) }
    }
}

#[derive(Serialize)]
struct Tally {
    passed: usize,
    failed: usize,
    not_run: usize,
    /// Cases that hadn't started when the time was up.
    not_reached: usize,
}

impl Report {
    pub fn run(&self) -> Result<()> {
        let mut findings = Findings {
            version: env!("CARGO_PKG_VERSION"),
            debug_build: cfg!(debug_assertions),
            os: system::os(),
            processor: system::processor(),
            minimal: self.device.minimal,
            ..Findings::default()
        };
        match self.device.open_untuned() {
            Ok(device) => self.examine(&device, &mut findings),
            Err(error) if error.is::<WrongCall>() => return Err(error),
            // That is worth a report too.
            Err(error) => findings.failures.push(Trouble::new("opening the device", error)),
        }
        if self.json {
            report::json(&findings)?;
        } else {
            say!("{findings}")?;
        }
        ensure!(findings.failures.is_empty(), "something failed: the report says what");
        Ok(())
    }

    fn examine(&self, device: &Device, findings: &mut Findings) {
        findings.backend = Some(device.backend());
        findings.device = Some(device.name().into());
        findings.target = device.target().map(Into::into);
        findings.driver = system::driver(device).map(|it| Privacy::of_user().hide(&it));
        findings.passed_over =
            device.passed_over().iter().map(|(backend, why)| Trouble::new(backend, why)).collect();

        let half = Duration::from_secs(self.seconds.into()) / 2;
        if let Err(error) = self.verify(device, half, findings) {
            findings.failures.push(Trouble::new("listing the cases of verify", error));
        }
        note!("timing {device}");
        let bench = survey(device, half);
        findings.failures.extend(bench.failures.iter().map(|(it, why)| Trouble::new(it, why)));
        findings.not_run.extend(bench.refusals.iter().map(|(it, why)| Trouble::new(it, why)));
        findings.bench = Some(bench);
    }

    fn verify(&self, device: &Device, time: Duration, findings: &mut Findings) -> Result<()> {
        let mut cases = cases::suite(device, self.device.builder(), true)?;
        // If time runs out, the cases that were reached are still of every sort.
        fastrand::Rng::with_seed(1).shuffle(&mut cases);
        note!("verifying {device} with {} cases", cases.len());
        let progress = report::progress(cases.len());
        let advance = |event: Event<'_>| match event {
            Event::Started(name) => progress.set_message(name.to_owned()),
            Event::Ended(_) | Event::Abandoned => progress.inc(1),
        };
        let (deadline, threads) = (Some(Instant::now() + time), session::default_threads());
        let outcomes = session::run_until(deadline, device, &cases, threads, advance);
        progress.finish_and_clear();

        let with = |status| outcomes.iter().filter(move |it| it.status == status);
        let troubles = |status| {
            with(status).map(|it| Trouble::new(&it.name, it.reason.as_deref().unwrap_or_default()))
        };
        findings.failures.extend(troubles(Status::Failed));
        findings.not_run.extend(troubles(Status::NotRun));
        let [passed, failed, not_run] =
            [Status::Passed, Status::Failed, Status::NotRun].map(|status| with(status).count());
        let not_reached = cases.len() - outcomes.len();
        findings.verify = Some(Tally { passed, failed, not_run, not_reached });
        Ok(())
    }
}
