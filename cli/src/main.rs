//! The `anygemm` command.

mod args;
mod bench;
#[cfg(test)]
mod damage;
mod devices;
mod flavour;
mod judge;
mod kernels;
mod random;
mod reference;
mod report;
mod run;
mod stored;
mod verify;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::Parser;

/// Matrix multiplication for every GPU
#[derive(Parser)]
#[command(name = "anygemm", version)]
enum Command {
    Devices(devices::Devices),
    Run(run::Run),
    Kernels(kernels::Kernels),
    Emit(kernels::Emit),
    Verify(verify::Verify),
    Bench(bench::Bench),
    Tune(bench::Tune),
}

fn main() -> ExitCode {
    env_logger::Builder::from_env(env_logger::Env::new().default_filter_or("anygemm=warn"))
        .format(|to, record| {
            writeln!(to, "{}: {}", record.level().as_str().to_lowercase(), record.args())
        })
        .init();
    let outcome = match Command::parse() {
        Command::Devices(command) => command.run(),
        Command::Run(command) => command.run(),
        Command::Kernels(command) => command.run(),
        Command::Emit(command) => command.run(),
        Command::Verify(command) => command.run(),
        Command::Bench(command) => command.run(),
        Command::Tune(command) => command.run(),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // Whoever closed the pipe has read all that they wanted.
    if error.downcast_ref::<std::io::Error>().is_none_or(|it| it.kind() != ErrorKind::BrokenPipe) {
        eprintln!("error: {error:#}");
    }
    ExitCode::from(if error.is::<args::WrongCall>() { 2 } else { 1 })
}
