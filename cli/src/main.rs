//! The `anygemm` command.

fn main() {}
