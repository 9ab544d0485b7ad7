//! The `anygemm` command.

// They panic on a full disk. `say!` and `note!` don't.
#![cfg_attr(not(test), warn(clippy::print_stdout, clippy::print_stderr))]

mod args;
mod bench;
mod bug_report;
#[cfg(test)]
#[path = "../../tests/damage/mod.rs"]
mod damage;
mod devices;
mod heap;
mod kernels;
mod report;
mod run;
mod tensors;
mod verify;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;

/// Matrix multiplication for every GPU
#[derive(Parser)]
#[command(name = "anygemm", version)]
enum Command {
    Devices(devices::Devices),
    Run(run::Run),
    Tensors(tensors::Tensors),
    Kernels(kernels::Kernels),
    Emit(kernels::Emit),
    Verify(verify::Verify),
    Bench(bench::Bench),
    Tune(bench::Tune),
    Report(bug_report::Report),
}

impl Command {
    fn run(self) -> Result<()> {
        // Left to itself, rayon would panic later if the matrices left no memory for its threads.
        rayon::ThreadPoolBuilder::new().build_global().context("can't start threads")?;
        match self {
            Self::Devices(command) => command.run(),
            Self::Run(command) => command.run(),
            Self::Tensors(command) => command.run(),
            Self::Kernels(command) => command.run(),
            Self::Emit(command) => command.run(),
            Self::Verify(command) => command.run(),
            Self::Bench(command) => command.run(),
            Self::Tune(command) => command.run(),
            Self::Report(command) => command.run(),
        }
    }
}

fn main() -> ExitCode {
    env_logger::Builder::from_env(env_logger::Env::new().default_filter_or("anygemm=warn"))
        .format(|to, record| {
            writeln!(to, "{}: {}", record.level().as_str().to_lowercase(), record.args())
        })
        .init();
    let outcome = Command::parse().run();
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // Whoever closed the pipe has read all that they wanted.
    if error.downcast_ref::<std::io::Error>().is_none_or(|it| it.kind() != ErrorKind::BrokenPipe) {
        report::note!("error: {error:#}");
    }
    ExitCode::from(if error.is::<args::WrongCall>() { 2 } else { 1 })
}
