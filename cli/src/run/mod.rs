//! `anygemm run`: one product, of files or of random matrices.

mod array;
mod npy;
mod output;
mod shapes;
mod tensors;

use std::path::PathBuf;
use std::time::Instant;

use anygemm::internal::{HostProduct, Recording, Slot, Slots, Uploaded};
use anygemm::{Backend, Candidate, DType, Description, Device, Error, Layout, Precision, Problem};
use anyhow::{Context, Result};
use pollster::block_on;
use serde::Serialize;

use self::array::{Array, show_shape, zeroed};
use self::output::Output;
use crate::args::{self, DeviceArgs, KernelArgs, WrongCall};
use crate::judge::Judge;
use crate::reference::index;
use crate::report::{self, label, say};

/// Compute D = alpha · A·B + beta · C
#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Run {
    /// file.npy or file.safetensors:tensor; or MxNxK alone, for random inputs and a checked result
    a: PathBuf,
    /// file.npy or file.safetensors:tensor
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

#[derive(Serialize)]
struct Report<'a> {
    backend: Backend,
    device: &'a str,
    kernel: Option<&'a Description>,
    /// The product alone, without transfers or compilation.
    us: f64,
    shape: &'a [usize],
    dtype: DType,
    /// Whether a sample of D was compared with an f64 reference.
    checked: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    candidates: Option<Vec<Candidate>>,
}

impl Run {
    pub fn run(&self) -> Result<()> {
        let [a, b] = self.operands()?;
        let c = self.c.as_deref().map(Array::open).transpose()?;
        let (problem, shape) = self.problem(&a, &b, c.as_ref())?;
        let output = self.output.as_deref().map(Output::new).transpose()?;
        let (alpha, beta, c) =
            (self.alpha, self.beta.unwrap_or(0.0), c.as_ref().map_or(&[][..], Array::bytes));
        let product = HostProduct {
            problem,
            alpha,
            beta,
            inputs: Slots::default()
                .with(Slot::A, a.bytes())
                .with(Slot::B, b.bytes())
                .with(Slot::C, c),
        };

        let device = block_on(product.device(&self.device.open()?))?;
        let (options, mut d) = (self.kernel.options(), zeroed(problem.d().span()?.end)?);
        let candidates = self.explain.then(|| device.candidates(&problem, &options)).transpose()?;
        if let Some(candidates) = candidates.as_ref().filter(|_| !self.json) {
            explain(&device, candidates)?;
        }
        let start = Instant::now();
        let uploaded = block_on(product.compute(&device, &options, &mut d))?;
        let seconds = uploaded.as_ref().map_or(Ok(start.elapsed().as_secs_f64()), time)?;

        let (dtype, checked) = (problem.d().dtype(), self.b.is_none());
        if checked {
            check(&product, &d).context("the result is wrong")?;
        }
        if let Some(output) = output {
            output.write(|file| npy::write(file, dtype, &shape, &d))?;
        }
        let kernel = uploaded.as_ref().and_then(|it| it.plan.description());
        let (backend, us) = (device.backend(), 1e6 * seconds);
        let report = Report {
            backend,
            device: device.name(),
            kernel,
            us,
            shape: &shape,
            dtype,
            checked,
            candidates,
        };
        if self.json { report::json(&report) } else { self.describe(&report, &problem, &d) }
    }

    fn operands(&self) -> Result<[Array; 2]> {
        let Some(b) = &self.b else {
            let given = self.a.to_string_lossy();
            let wrong =
                |why| WrongCall(format!("give two operands or one size, not {given:?}: {why}"));
            let [m, n, k] = args::size(&given).map_err(wrong)?;
            let types = self.precision.unwrap_or(Precision::F32).types();
            let a = Array::random(types.a, if self.trans_a { [k, m] } else { [m, k] }, 1)?;
            return Ok([a, Array::random(types.b, if self.trans_b { [n, k] } else { [k, n] }, 2)?]);
        };
        let (a, b) = (Array::open(&self.a)?, Array::open(b)?);
        let Some(types) = self.precision.map(Precision::types) else { return Ok([a, b]) };
        Ok([a.converted(types.a).context("A")?, b.converted(types.b).context("B")?])
    }

    /// The problem, and the shape of its result.
    fn problem(&self, a: &Array, b: &Array, c: Option<&Array>) -> Result<(Problem, Vec<usize>)> {
        let (mut problem, shape) =
            shapes::product([(a, self.trans_a), (b, self.trans_b)], self.out_type)?;
        if let Some(c) = c {
            let kept = [a, b].map(|array| array.shape.len() == 2);
            problem = problem.with_c(shapes::broadcast(c, problem.d(), kept, &shape)?)?;
        }
        Ok((problem.with_tf32(self.precision == Some(Precision::Tf32)), shape))
    }

    fn describe(&self, report: &Report<'_>, problem: &Problem, d: &[u8]) -> Result<()> {
        let Report { backend, device, us, dtype, .. } = *report;
        let (m, n, k) = (problem.m(), problem.n(), problem.k());
        let tflops = 2.0 * m as f64 * n as f64 * k as f64 / us.max(1e-3) / 1e6;
        say!(
            "{m}×{n}×{k} in {} on {device} ({backend}): {us:.1} µs, {tflops:.3} TFLOP/s",
            problem.types().precision()
        )?;
        report.kernel.map_or(Ok(()), |kernel| say!("kernel {kernel}"))?;
        let result = format!("D is {} of {dtype}", show_shape(report.shape));
        if report.checked {
            say!("checked: a sample of D agrees with an f64 reference")?;
        }
        match (&self.output, npy::storage(dtype).0) {
            (Some(path), stored) if stored == dtype => {
                say!("{result}, saved in {}", path.display())
            }
            (Some(path), stored) => say!("{result}, saved as {stored} in {}", path.display()),
            (None, _) if report.checked => Ok(()),
            (None, _) => say!("{result}; -o FILE.npy saves it{}", corner(problem.d(), d)),
        }
    }
}

/// The seconds of one more launch, which writes the same D.
fn time(uploaded: &Uploaded) -> anygemm::Result<f64> {
    let (plan, device) = (&uploaded.plan, uploaded.plan.device());
    let by_device = || {
        let workspace = device.allocate(plan.workspace())?;
        block_on(Recording::new(plan, &[uploaded.args().workspace(&workspace)])?.time())
    };
    or_by_host(by_device(), || plan.launch(uploaded.args()).and_then(|()| device.finish()))
}

/// A product that was computed isn't lost because the driver is too old to time it, or because a
/// second workspace doesn't fit.
fn or_by_host(
    by_device: anygemm::Result<f64>,
    launch: impl FnOnce() -> anygemm::Result<()>,
) -> anygemm::Result<f64> {
    let Err(why @ (Error::Unavailable(_) | Error::OutOfMemory(_))) = &by_device else {
        return by_device;
    };
    log::warn!("timing by the host's clock: {why}");
    let start = Instant::now();
    launch().map(|()| start.elapsed().as_secs_f64())
}

fn check(product: &HostProduct<'_>, d: &[u8]) -> Result<()> {
    let HostProduct { problem, alpha, beta, inputs } = *product;
    let (layouts, bytes) = (Slots::of(&problem), inputs.with(Slot::D, d));
    let value = |slot: Slot, place, row, col| {
        layouts[slot].dtype().load(bytes[slot], index(&layouts[slot], place, row, col))
    };
    let judge = Judge { alpha, beta, ..Judge::plain(problem) };
    judge.check_samples(&[], value, |place, row, col| Ok(value(Slot::D, place, row, col)))
}

fn explain(device: &Device, candidates: &[Candidate]) -> Result<()> {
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

/// The first few rows and columns of a matrix, each row on a new line.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_times_what_a_sound_device_cannot() {
        let lost = || Error::DeviceLost("gone".into());
        for error in [Error::Unavailable("old driver".into()), Error::OutOfMemory("full".into())] {
            assert!(or_by_host(Err(error.clone()), || Ok(())).is_ok());
            assert!(matches!(or_by_host(Err(error), || Err(lost())), Err(Error::DeviceLost(_))));
        }
        assert!(matches!(or_by_host(Err(lost()), || Ok(())), Err(Error::DeviceLost(_))));
        assert_eq!(or_by_host(Ok(2.5), || Err(lost())).unwrap(), 2.5);
    }
}
