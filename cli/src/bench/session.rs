//! What `bench` and `tune` have in common: their arguments, and the walk over their cases.

use anygemm::{Backend, Error, Precision};
use anyhow::Result;
use indicatif::ProgressBar;
use serde::Serialize;

use super::cases::{Case, CaseArgs};
use super::rig::Rig;
use crate::args::{DeviceArgs, KernelArgs};
use crate::report::{note, say};

#[derive(clap::Args)]
pub struct Session {
    /// Print the cases, and time none
    #[arg(long, conflicts_with = "json")]
    pub list: bool,
    /// Print the results as JSON, and the table on standard error
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub cases: CaseArgs,
    #[command(flatten)]
    pub kernel: KernelArgs,
    #[command(flatten)]
    pub device: DeviceArgs,
}

impl Session {
    /// A line of a table: on standard output, unless JSON goes there.
    pub fn show(&self, line: &str) -> Result<()> {
        if self.json {
            note!("{line}");
            return Ok(());
        }
        say!("{line}")
    }
}

pub fn list(cases: &[Case]) -> Result<()> {
    cases.iter().try_for_each(|case| say!("{case}"))
}

/// The fields that say which case a result is for.
#[derive(Serialize)]
pub struct Subject {
    pub suite: &'static str,
    pub backend: Backend,
    pub device: String,
    pub precision: Precision,
    pub batch: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub layout: String,
    /// What B holds, if that isn't the precision's type.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weights: Option<String>,
    /// A word for each thing that makes it more than `A·B`.
    pub features: Vec<String>,
}

impl Subject {
    pub fn new(case: &Case, rig: &Rig) -> Self {
        let Case { suite, precision, size: [m, n, k], flavour, .. } = *case;
        let (backend, device) = (rig.device.backend(), rig.device.name().into());
        let (batch, layout) = (flavour.count(), case.layout());
        let (weights, features) = (flavour.weights.map(|it| it.to_string()), flavour.words());
        Self { suite, backend, device, precision, batch, m, n, k, layout, weights, features }
    }
}

/// Measures every case that the device can run. A case that fails has no figure, and is counted.
pub fn measure_all<T>(
    cases: &[Case],
    progress: &ProgressBar,
    mut measure: impl FnMut(&Case) -> Result<T>,
) -> (Vec<T>, usize) {
    let (mut results, mut failures) = (Vec::new(), 0);
    for case in cases {
        progress.set_message(case.to_string());
        match measure(case) {
            Ok(result) => results.push(result),
            Err(error) => {
                progress.suspend(|| note!("{case}: {error:#}"));
                failures += 1;
                if error.is::<std::io::Error>()
                    || matches!(error.downcast_ref(), Some(Error::DeviceLost(_)))
                {
                    break;
                }
            }
        }
        progress.inc(1);
    }
    progress.finish_and_clear();
    (results, failures)
}
