//! `anygemm run`: one product, of files or of random matrices.

mod compute;
pub mod draft;
mod operands;
mod output;
mod slots;
mod summary;

use std::path::PathBuf;

use anygemm::{Activation, DType, Precision};
use anygemm_files::npy;
use anyhow::{Context, Result};
use pollster::block_on;

use self::compute::{Computed, check, compute};
use self::output::Output;
use self::summary::{Summary, explain};
use crate::args::{DeviceArgs, KernelArgs};
use crate::report;

/// Compute D = activation(alpha · A·B + beta · C + bias)
#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Run {
    /// file.npy or MODEL:tensor; or MxNxK alone, for random inputs and a checked result
    a: PathBuf,
    /// file.npy or MODEL:tensor, where MODEL is a safetensors, GGUF or .npz file, a shard, an index or a folder
    b: Option<PathBuf>,
    /// Save D. bf16 and the 8-bit floats are widened to f32
    #[arg(short, long, value_name = "D.npy")]
    output: Option<PathBuf>,
    /// A is stored transposed
    #[arg(long)]
    trans_a: bool,
    /// B is stored transposed, as the weights of a linear layer are
    #[arg(long)]
    trans_b: bool,
    /// Convert A and B to this precision [default: the files' types, or f32]
    #[arg(long)]
    precision: Option<Precision>,
    /// The type of D [default: that of the precision]
    #[arg(long, value_name = "T")]
    out_type: Option<DType>,
    /// Scale the product
    #[arg(long, value_name = "X", default_value_t = 1.0, allow_hyphen_values = true)]
    alpha: f64,
    /// Scale C
    #[arg(long, value_name = "X", requires = "c", allow_hyphen_values = true)]
    beta: Option<f64>,
    /// An array that broadcasts to the shape of D
    #[arg(long, requires = "beta")]
    c: Option<PathBuf>,
    /// An array that broadcasts to the shape of D, and is added to it
    #[arg(long, value_name = "V")]
    bias: Option<PathBuf>,
    /// relu, gelu, gelu-tanh, silu, sigmoid, tanh or squared-relu
    #[arg(long)]
    activation: Option<Activation>,
    /// Multiply the result, after its activation, by alpha · A·UP. UP is given and stored as B is
    #[arg(long, value_name = "UP", requires = "b")]
    gate_by: Option<PathBuf>,
    /// Added to A·UP, as --bias is to A·B
    #[arg(long, value_name = "V", requires = "gate_by")]
    up_bias: Option<PathBuf>,
    /// [m, t] integers, which name t of B's matrices for each row. A is [m, k] or [m, t, k], and D is [m, t, n]
    #[arg(long, value_name = "R.npy", requires = "b")]
    routes: Option<PathBuf>,
    /// [m, t] floats, by which each row's t results are summed. D is then [m, n]
    #[arg(long, value_name = "W.npy", requires = "routes")]
    route_weights: Option<PathBuf>,
    #[arg(long, value_name = "TYPE", help = crate::args::COMPUTE_HELP)]
    compute: Option<anygemm::Compute>,
    /// Show the kernels that were considered, with their estimates or refusals
    #[arg(long)]
    explain: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    kernel: KernelArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

impl Run {
    pub fn run(&self) -> Result<()> {
        let mut operands = self.operands()?;
        let output = self.output.as_deref().map(Output::new).transpose()?;
        let device = block_on(operands.product().device(&self.device.open()?))?;
        let (problem, options) = (operands.problem, self.kernel.options());
        let candidates = self.explain.then(|| device.candidates(&problem, &options)).transpose()?;
        if let Some(candidates) = candidates.as_ref().filter(|_| !self.json) {
            explain(&device, candidates)?;
        }

        let Computed { d, seconds, kernel } = compute(&mut operands, &device, &options)?;
        let (shape, dtype, checked) = (&operands.shape, problem.d().dtype(), self.b.is_none());
        if checked {
            check(&operands.product(), &d).context("the result is wrong")?;
        }
        if let Some(output) = output {
            output.write(|file| npy::write(file, dtype, shape, &d))?;
        }
        let (backend, device, us) = (device.backend(), device.name(), 1e6 * seconds);
        let summary = Summary { backend, device, kernel, us, shape, dtype, checked, candidates };
        if self.json {
            report::json(&summary)
        } else {
            summary.print(&operands, &d, self.output.as_deref())
        }
    }
}
