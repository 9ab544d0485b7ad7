//! `anygemm verify`: the conformance suite.

mod cover;
mod drawn;
#[cfg(feature = "cuda")]
mod embedded;
mod expected;
mod fused;
mod grid;
mod hard;
mod pairwise;
mod queue;
mod recipe;
mod session;
mod staged;
mod trial;
mod tuned;
#[cfg(feature = "wgpu")]
mod watchdog;

use std::num::NonZero;
use std::time::Instant;

use anygemm::{Backend, Device, Error, Precision};
use anyhow::{Result, ensure};

use self::drawn::Draw;
use self::session::Status;
use crate::args::{DeviceArgs, WrongCall};
use crate::devices::lacks;
use crate::report::{self, note, say};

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
    needs: Option<Need>,
}

/// What a device may lack, besides a precision. Nothing else excuses a case.
#[derive(Clone, Copy)]
enum Need {
    /// One buffer of so many bytes.
    Buffer(u64),
    /// Kernels to choose among, which the CPU hasn't.
    Kernels,
}

impl Case {
    fn new(
        name: impl Into<String>,
        precision: Precision,
        check: impl Fn(&Device) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let (name, check) = (name.into(), Box::new(check));
        Self { name, precision, check, slow: false, alone: false, only_on: None, needs: None }
    }

    fn slow(self) -> Self {
        Self { slow: true, ..self }
    }

    fn alone(self) -> Self {
        Self { alone: true, ..self }
    }

    /// Such a case runs alone, so that what it finds free stays free.
    fn needs(self, need: Need) -> Self {
        Self { needs: Some(need), ..self.alone() }
    }

    /// Why it can't run on `device`, which is known before it starts.
    fn excuse(&self, device: &Device) -> Option<String> {
        let lacking = lacks(device, self.precision).map(|why| why.to_string());
        lacking.or_else(|| match self.needs? {
            Need::Buffer(bytes) => match device.allocate(bytes) {
                Err(why @ Error::OutOfMemory(_)) => Some(why.to_string()),
                _ => None,
            },
            Need::Kernels => device.target().is_none().then(|| "the CPU has no kernels".into()),
        })
    }

    #[cfg(any(feature = "cuda", feature = "wgpu"))]
    fn only_on(self, backend: Backend) -> Self {
        Self { only_on: Some(backend), ..self }
    }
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
        let outcomes = session::run(self, &device, &cases);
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
        let mut cases = match self.draw.cases(device, self.precision)? {
            Some(cases) => cases,
            None => self.suite(device)?,
        };
        cases.retain(|case| {
            !(self.quick && case.slow)
                && self.precision.is_none_or(|precision| precision == case.precision)
                && case.only_on.is_none_or(|backend| backend == device.backend())
                && self.filters.iter().all(|filter| case.name.contains(filter))
                && !self.skip.iter().any(|word| case.name.contains(word))
        });
        Ok(cases)
    }

    fn suite(&self, device: &Device) -> Result<Vec<Case>> {
        let mut cases = hard::cases();
        cases.extend(fused::hard::cases());
        let again = self.device.builder().backend(device.backend()).tuning_file(None);
        cases.extend(queue::cases(&again).into_iter().chain(tuned::cases(&again)));
        #[cfg(feature = "cuda")]
        cases.extend(embedded::cases());
        #[cfg(feature = "wgpu")]
        cases.push(watchdog::case());
        cases.iter_mut().for_each(|case| case.name.insert_str(0, "hard/"));
        // The cover is the same whatever is selected, so that a name finds its case again.
        let mut precisions = Precision::ALL.to_vec();
        precisions.retain(|&precision| lacks(device, precision).is_none());
        if !precisions.is_empty() {
            cases.extend(cover::cases(device, &precisions, self.quick)?);
            cases.extend(fused::cover::cases(device, &precisions, self.quick));
        }
        Ok(cases)
    }
}
