//! `anygemm kernels` and `anygemm emit`: the kernels of a device, or of a target that isn't here.

use anygemm::{Description, Error, Precision, Problem};
use anyhow::{Context, Result};

use crate::args::{self, DeviceArgs, WrongCall};
use crate::report::{self, say};

/// List the kernels of this device, or of --target
#[derive(clap::Args)]
pub struct Kernels {
    /// Only those of this precision
    #[arg(long)]
    precision: Option<Precision>,
    /// Print their descriptions as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    device: DeviceArgs,
}

/// Print a kernel's source
#[derive(clap::Args)]
pub struct Emit {
    /// A name from `anygemm kernels --target T`
    name: String,
    /// wgsl, sm_75, sm_80, sm_89 or sm_90a
    #[arg(long, value_name = "T", value_parser = args::target)]
    target: String,
}

/// What kernels are listed and emitted for: aligned matrices, with B stored [n, k].
fn typical(precision: Precision) -> Result<Problem, Error> {
    Problem::packed(precision, 1024, 1024, 1024)
}

/// The kernels of one precision, or of all that there are.
fn list(
    precision: Option<Precision>,
    kernels: impl Fn(&Problem) -> Result<Vec<Description>, Error>,
) -> Result<Vec<Description>> {
    let of = |&precision: &Precision| kernels(&typical(precision)?);
    Ok(match precision {
        Some(precision) => of(&precision)?,
        None => Precision::ALL.iter().flat_map(of).flatten().collect(),
    })
}

impl Kernels {
    pub fn run(&self) -> Result<()> {
        let kernels = match &self.device.target {
            Some(target) => list(self.precision, |problem| anygemm::kernels(target, problem))?,
            None => {
                let device = self.device.open()?;
                if device.target().is_none() {
                    eprintln!("the CPU has no kernels; these are those of every target");
                    let of = |target| list(self.precision, |it| anygemm::kernels(target, it));
                    anygemm::targets().flat_map(of).flatten().collect()
                } else {
                    list(self.precision, |problem| device.kernels(problem))?
                }
            }
        };
        if self.json {
            return report::json(&kernels);
        }
        let row = |[name, target, stages, threads, smem, instruction]: [&str; 6]| {
            say!("{name:<44} {target:<7} {stages:>6} {threads:>7} {smem:>14}  {instruction}")
        };
        row(["name", "target", "stages", "threads", "smem", "instruction"])?;
        kernels.iter().try_for_each(|it| {
            let (stages, threads) = (it.stages.to_string(), it.threads.to_string());
            let smem = format!("{} {:<6}", it.smem.size, it.smem.layout);
            row([&it.name, &it.target, &stages, &threads, &smem, &it.instruction])
        })
    }
}

impl Emit {
    pub fn run(&self) -> Result<()> {
        let Self { name, target } = self;
        let kernels = list(None, |problem| anygemm::kernels(target, problem))?;
        let kernel = kernels.iter().find(|kernel| kernel.name == *name).with_context(|| {
            WrongCall(format!(
                "{target} has no kernel named {name:?}: see `anygemm kernels --target {target}`"
            ))
        })?;
        say!(
            "{}",
            anygemm::emit(target, &typical(kernel.precision)?, &kernel.options())?.trim_end()
        )
    }
}
