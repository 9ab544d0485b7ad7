//! Launches that differ from what their plan was made for. Their rival is a fresh plan.

use anygemm::Problem;
use anygemm::internal::Slot;
use anyhow::{Result, ensure};

use super::cases::Case;
use crate::args::WrongCall;

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Reusing a plan, with a fresh one as the peer")]
pub struct Reuse {
    /// Plan for so many rows, and launch each case's
    #[arg(long, value_name = "M")]
    plan_rows: Option<usize>,
    /// Launch with A so many elements further on
    #[arg(long, value_name = "N")]
    offset_a: Option<u8>,
    /// Launch with A and D in one buffer
    #[arg(long)]
    pub arena: bool,
}

impl Reuse {
    pub fn is_asked(&self) -> bool {
        *self != Self::default()
    }

    /// The problem that is planned for.
    pub fn planned(&self, case: &Case) -> Result<Problem> {
        let [m, n, k] = case.size;
        let rows = self.plan_rows.unwrap_or(m);
        ensure!(rows >= m, WrongCall(format!("a plan for {rows} rows can't take {m}")));
        Case { size: [rows, n, k], ..*case }.problem()
    }

    /// The problem that is launched.
    pub fn launched(&self, case: &Case) -> Result<Problem> {
        let problem = case.problem()?;
        let a = problem.a().with_offset(self.offset_a.unwrap_or(0).into());
        Ok(problem.over(problem.layouts().with(Slot::A, a))?)
    }
}
