//! What `run` prints.

use std::path::Path;

use anygemm::internal::Stored;
use anygemm::internal::arrays::Rules;
use anygemm::{Backend, Candidate, DType, Description, Device, Layout};
use anygemm_conformance::label;
use anygemm_files::npy;
use anyhow::Result;
use serde::Serialize;

use super::operands::Operands;
use crate::report::say;

#[derive(Serialize)]
pub struct Summary<'a> {
    pub backend: Backend,
    pub device: &'a str,
    pub kernel: Option<Description>,
    /// The product alone, without transfers or compilation.
    pub us: f64,
    pub shape: &'a [usize],
    pub dtype: DType,
    /// Whether a sample of D was compared with an f64 reference.
    pub checked: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub candidates: Option<Vec<Candidate>>,
}

impl Summary<'_> {
    /// For people. `d` was saved in `output`, if there is one.
    pub fn print(&self, operands: &Operands, d: &[u8], output: Option<&Path>) -> Result<()> {
        let (problem, result) = (&operands.problem, operands.launches.result());
        let Self { backend, device, us, dtype, .. } = *self;
        let (m, n, k) = (problem.m(), problem.n(), problem.k());
        let count = result.batches()[1];
        let each = problem.slots() * (1 + usize::from(problem.up().is_some()));
        let tflops = 2.0 * [count, each, m, n, k].map(|it| it as f64).iter().product::<f64>()
            / us.max(1e-3)
            / 1e6;
        let many = if count == 1 { String::new() } else { format!("{count} of ") };
        let weights =
            problem.b().format().map_or(String::new(), |it| format!(" and {}", Stored::Packed(it)));
        let gated = if problem.up().is_some() { "gated " } else { "" };
        let [top, experts] = problem.batches();
        let routed =
            problem.routes().map_or(String::new(), |_| format!(" by {top} of {experts} experts"));
        say!(
            "{many}{gated}{m}×{n}×{k}{routed} in {}{weights} on {device} ({backend}): {us:.1} µs, {tflops:.3} TFLOP/s",
            problem.types().precision()
        )?;
        if let Some(kernel) = &self.kernel {
            say!("kernel {kernel}")?;
            if self.candidates.iter().flatten().next().is_some_and(|best| best.kernel != *kernel) {
                say!("the tuning file chose {}, in place of the first candidate", label(kernel))?;
            }
        }
        let corner = if result.is_empty() { String::new() } else { corner(result, d) };
        let result = format!("D is {} of {dtype}", Rules::Command.show(self.shape));
        if self.checked {
            say!("checked: a sample of D agrees with an f64 reference")?;
        }
        match (output, npy::storage(dtype).0) {
            (Some(path), stored) if stored == dtype => {
                say!("{result}, saved in {}", path.display())
            }
            (Some(path), stored) => say!("{result}, saved as {stored} in {}", path.display()),
            (None, _) if self.checked => Ok(()),
            (None, _) => say!("{result}; -o FILE.npy saves it{corner}"),
        }
    }
}

pub fn explain(device: &Device, candidates: &[Candidate]) -> Result<()> {
    if candidates.is_empty() {
        return say!("{device} has no kernels to choose among");
    }
    say!("{:>12}  candidate", "estimate")?;
    candidates.iter().try_for_each(|it| match (it.estimate_us, &it.refusal) {
        (Some(us), _) => say!("{us:>9.1} µs  {}", label(&it.kernel)),
        (_, why) => {
            say!("{:>12}  {}: {}", "refused", label(&it.kernel), why.as_deref().unwrap_or(""))
        }
    })
}

/// The first few rows and columns of the first matrix, each row on a new line.
fn corner(layout: Layout, bytes: &[u8]) -> String {
    const SHOWN: usize = 6;
    let more = |extent: usize, mark| if extent > SHOWN { mark } else { "" };
    let cell = |row, col| match (layout.dtype(), layout.dtype().load(bytes, layout.index(row, col)))
    {
        (DType::I32 | DType::I8, value) => format!(" {value:>13}"),
        (DType::F64, value) => format!(" {value:>22?}"),
        (_, value) => format!(" {:>13?}", value as f32),
    };
    let line = |row| {
        let cells: String = (0..layout.cols().min(SHOWN)).map(|col| cell(row, col)).collect();
        format!("\n{cells}{}", more(layout.cols(), " …"))
    };
    (0..layout.rows().min(SHOWN)).map(line).collect::<String>() + more(layout.rows(), "\n …")
}
