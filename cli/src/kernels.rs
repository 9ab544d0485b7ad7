//! `anygemm kernels` and `anygemm emit`: the kernels of a device, or of a target that isn't here.

use std::collections::HashSet;

use anygemm::{Description, Error, Precision, Problem};
use anygemm_conformance::flavour::{Flavour, LINEAR};
use anyhow::{Context, Result};

use crate::args::{self, DeviceArgs, FlavourArgs, WrongCall};
use crate::report::{self, note, say};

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
    flavour: FlavourArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

/// Print a kernel's source
#[derive(clap::Args)]
pub struct Emit {
    /// A name from `anygemm kernels --target T`
    name: String,
    /// wgsl, sm_75, sm_80, sm_89, sm_90a, gfx90a, gfx942, gfx950, gfx1100 or gfx1201
    #[arg(long, value_name = "T", value_parser = args::target)]
    target: String,
    #[command(flatten)]
    flavour: FlavourArgs,
}

/// What kernels are listed and emitted for: aligned matrices, with B stored [n, k].
fn typical(precision: Precision, flavour: Flavour) -> Result<Problem, Error> {
    flavour.problem(precision, [1024; 3], LINEAR)
}

/// The kernels of one precision, or of all that such a product may have.
fn list(
    precision: Option<Precision>,
    flavour: Flavour,
    kernels: impl Fn(&Problem) -> Result<Vec<Description>, Error>,
) -> Result<Vec<(Problem, Description)>> {
    let of = |&precision: &Precision| {
        let problem = typical(precision, flavour)?;
        let kernels = kernels(&problem)?.into_iter();
        // A B of a wider type than A's belongs under its own precision. Converted inputs belong under the one that they had.
        let belongs = |it: &Description| {
            it.precision == precision || it.precision != problem.types().precision()
        };
        Ok::<Vec<_>, Error>(kernels.filter(belongs).map(|it| (problem, it)).collect())
    };
    let precisions = precision.as_ref().map_or(Precision::ALL, std::slice::from_ref);
    let lists: Vec<_> = precisions.iter().map(of).collect();
    if lists.iter().all(Result::is_err) {
        // The first of all is f64, whose refusal says the least about the flags.
        lists[lists.len().min(2) - 1].clone()?;
    }
    let (all, mut names) = (lists.into_iter().flatten().flatten(), HashSet::new());
    Ok(all.filter(|(_, kernel)| names.insert(kernel.name.clone())).collect())
}

impl Kernels {
    pub fn run(&self) -> Result<()> {
        let flavour = self.flavour.flavour()?;
        let list = |kernels: &dyn Fn(&Problem) -> _| list(self.precision, flavour, kernels);
        let kernels: Vec<_> = match &self.device.target {
            Some(target) => list(&|problem| anygemm::kernels(target, problem))?,
            None => {
                let device = self.device.open()?;
                if device.target().is_none() {
                    note!("the CPU has no kernels; these are those of every target");
                    let of = |target| list(&|it| anygemm::kernels(target, it));
                    anygemm::targets().flat_map(of).flatten().collect()
                } else {
                    list(&|problem| device.kernels(problem))?
                }
            }
        };
        let kernels: Vec<_> = kernels.into_iter().map(|(_, kernel)| kernel).collect();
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
        let Self { name, target, flavour } = self;
        let kernels = list(None, flavour.flavour()?, |problem| anygemm::kernels(target, problem))?;
        let (problem, kernel) =
            kernels.iter().find(|it| it.1.name == *name).with_context(|| {
                WrongCall(format!(
                    "{target} has no kernel named {name:?} for this kind of product: see \
                 `anygemm kernels --target {target}`, and give both the same flags"
                ))
            })?;
        say!("{}", anygemm::emit(target, problem, &kernel.options())?.trim_end())
    }
}
