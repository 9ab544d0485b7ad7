//! What the commands print.

use std::io::Write;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};

/// `println!` that returns an error, since a closed pipe is no reason to panic.
macro_rules! say {
    ($($format:tt)*) => { $crate::report::line(format_args!($($format)*)) };
}
pub(crate) use say;

/// `eprintln!` that never panics. If standard error can't be written, there is nowhere to say so.
macro_rules! note {
    ($($format:tt)*) => { $crate::report::aside(format_args!($($format)*)) };
}
pub(crate) use note;

/// Where the report goes when standard output carries data.
pub enum Channel {
    Errors,
    Nowhere,
}

static DIVERTED: OnceLock<Channel> = OnceLock::new();

pub fn divert(to: Channel) {
    DIVERTED.get_or_init(|| to);
}

pub fn line(text: std::fmt::Arguments<'_>) -> Result<()> {
    match DIVERTED.get() {
        None => writeln!(std::io::stdout(), "{text}").context("can't write standard output")?,
        Some(Channel::Errors) => aside(text),
        Some(Channel::Nowhere) => {}
    }
    Ok(())
}

pub fn aside(text: std::fmt::Arguments<'_>) {
    let _ = writeln!(std::io::stderr(), "{text}");
}

pub fn json(value: &impl serde::Serialize) -> Result<()> {
    say!("{}", serde_json::to_string_pretty(value)?)
}

/// A bar on standard error, if that is a terminal.
pub fn progress(steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}");
    ProgressBar::new(steps as u64).with_style(style.expect("the template is valid"))
}
