//! `anygemm run`: one product, of files or of random matrices.

mod array;
mod batches;
mod gguf;
mod npy;
mod output;
mod shapes;
mod tensors;

use std::path::PathBuf;
use std::time::Instant;

use anygemm::internal::{HostProduct, Recording, Slot, Slots, Uploaded, zeroed};
use anygemm::{
    Activation, Backend, Candidate, DType, Description, Device, Error, Layout, Precision, Problem,
};
use anyhow::{Context, Result, ensure};
use pollster::block_on;
use serde::Serialize;

use self::array::{Array, show_shape};
use self::batches::Batches;
use self::output::Output;
use self::shapes::{Shape, Stack};
use crate::args::{self, DeviceArgs, KernelArgs, WrongCall};
use crate::flavour::Stored;
use crate::judge::Judge;
use crate::reference::index;
use crate::report::{self, label, say};

/// Compute D = activation(alpha · A·B + beta · C + bias)
#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Run {
    /// file.npy, file.safetensors:tensor or file.gguf:tensor; or MxNxK alone, for random inputs and a checked result
    a: PathBuf,
    /// file.npy, file.safetensors:tensor or file.gguf:tensor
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
    /// relu, gelu, gelu-tanh or silu
    #[arg(long)]
    activation: Option<Activation>,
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
        let mut arrays = self.operands()?;
        let (shape, stacks, beta) = self.stacks(&mut arrays)?;
        let (a, b) = (&stacks[Slot::A].matrix, &stacks[Slot::B].matrix);
        let batches =
            Batches::new(&shape, &stacks, self.out_type.unwrap_or(shapes::default_output(a, b)))?;
        let (problem, shape) = (self.problem(&batches.layouts(0))?, shape.result());
        let output = self.output.as_deref().map(Output::new).transpose()?;
        let product =
            HostProduct { problem, alpha: self.alpha, beta, inputs: arrays.map(Array::bytes) };

        let device = block_on(product.device(&self.device.open()?))?;
        let (options, mut d) = (self.kernel.options(), zeroed(batches.result().span()?.end)?);
        let candidates = self.explain.then(|| device.candidates(&problem, &options)).transpose()?;
        if let Some(candidates) = candidates.as_ref().filter(|_| !self.json) {
            explain(&device, candidates)?;
        }
        let (mut seconds, mut kernel) = (0.0, None);
        let mut launch = |product: &HostProduct<'_>, d: &mut [u8]| {
            let start = Instant::now();
            let uploaded = block_on(product.compute(&device, &options, d))?;
            seconds += uploaded.as_ref().map_or(Ok(start.elapsed().as_secs_f64()), time)?;
            kernel = kernel.take().or_else(|| uploaded?.plan.description().cloned());
            anyhow::Ok(())
        };
        if batches.launches() == 1 || d.is_empty() {
            launch(&product, &mut d)?;
        } else {
            let mut part = zeroed(problem.d().span()?.end)?;
            for index in 0..batches.launches() {
                let problem = batches.layouts(index).problem(&problem)?;
                launch(&HostProduct { problem, ..product }, &mut part)?;
                batches.scatter(index, &part, &mut d);
            }
        }

        let (dtype, checked) = (problem.d().dtype(), self.b.is_none());
        if checked {
            check(&product, &d).context("the result is wrong")?;
        }
        if let Some(output) = output {
            output.write(|file| npy::write(file, dtype, &shape, &d))?;
        }
        let (backend, us) = (device.backend(), 1e6 * seconds);
        let report = Report {
            backend,
            device: device.name(),
            kernel: kernel.as_ref(),
            us,
            shape: &shape,
            dtype,
            checked,
            candidates,
        };
        if self.json {
            report::json(&report)
        } else {
            self.describe(&report, &problem, batches.result(), &d)
        }
    }

    fn operands(&self) -> Result<Slots<Array>> {
        let [a, b] = self.factors()?;
        let mut arrays = Slots::default().with(Slot::A, a).with(Slot::B, b);
        if let Some(c) = &self.c {
            arrays = arrays.with(Slot::C, Array::open(c)?);
        }
        let Some(bias) = &self.bias else { return Ok(arrays) };
        let mut bias = Array::open(bias)?;
        // NumPy's default type would take the whole product to f64, against --precision.
        let narrow = self.precision.is_some_and(|it| it != Precision::F64);
        if narrow && bias.stored == Stored::Elements(DType::F64) {
            bias = bias.converted(DType::F32).context("the bias")?;
        }
        Ok(arrays.with(Slot::Bias, bias))
    }

    fn factors(&self) -> Result<[Array; 2]> {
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

    /// The shape of the product, how each array is laid over it, and beta. A bias that varies along
    /// both axes of a matrix becomes C.
    fn stacks(&self, arrays: &mut Slots<Array>) -> Result<(Shape, Slots<Stack>, f64)> {
        let (shape, [a, b]) =
            shapes::product([(&arrays[Slot::A], self.trans_a), (&arrays[Slot::B], self.trans_b)])?;
        let (mut stacks, beta) =
            (Slots::default().with(Slot::A, a).with(Slot::B, b), self.beta.unwrap_or(0.0));
        if let Some(c) = arrays.get(Slot::C) {
            stacks = stacks.with(Slot::C, shape.broadcast("C", c)?);
        }
        let Some(bias) = arrays.get(Slot::Bias) else { return Ok((shape, stacks, beta)) };
        let mut bias = shape.broadcast("the bias", bias)?;
        let strides = [bias.matrix.row_stride(), bias.matrix.col_stride()];
        if strides.contains(&0) {
            let extents =
                [0, 1].map(|axis| if strides[axis] == 0 { 1 } else { shape.matrix[axis] });
            bias.matrix = bias.matrix.reshaped(extents, strides);
            return Ok((shape, stacks.with(Slot::Bias, bias), beta));
        }
        ensure!(
            self.c.is_none(),
            "beside --c, the bias must be the same for every row or for every column"
        );
        arrays.swap(Slot::Bias, Slot::C);
        Ok((shape, stacks.with(Slot::C, bias), 1.0))
    }

    fn problem(&self, layouts: &Slots<Layout>) -> Result<Problem> {
        let [a, b, d] = [Slot::A, Slot::B, Slot::D].map(|slot| layouts[slot]);
        ensure!(
            b.format().is_none() || a.dtype() != DType::F64,
            "quantised weights take an A of f32, f16 or bf16, not f64: --precision f32 rounds it"
        );
        let wide_bias = layouts.get(Slot::Bias).is_some_and(|it| it.dtype() == DType::F64);
        ensure!(
            b.format().is_none() || !wide_bias,
            "quantised weights take no bias of f64: --precision f32 rounds it"
        );
        let problem = layouts.problem(&Problem::new(a, b, d)?)?;
        let problem = self.activation.map_or(Ok(problem), |it| problem.with_activation(it))?;
        Ok(problem.with_tf32(self.precision == Some(Precision::Tf32)))
    }

    fn describe(
        &self,
        report: &Report<'_>,
        problem: &Problem,
        result: Layout,
        d: &[u8],
    ) -> Result<()> {
        let Report { backend, device, us, dtype, .. } = *report;
        let (m, n, k) = (problem.m(), problem.n(), problem.k());
        let count = result.batches()[1];
        let tflops =
            2.0 * [count, m, n, k].map(|it| it as f64).iter().product::<f64>() / us.max(1e-3) / 1e6;
        let many = if count == 1 { String::new() } else { format!("{count} of ") };
        let weights =
            problem.b().format().map_or(String::new(), |it| format!(" and {}", Stored::Packed(it)));
        say!(
            "{many}{m}×{n}×{k} in {}{weights} on {device} ({backend}): {us:.1} µs, {tflops:.3} TFLOP/s",
            problem.types().precision()
        )?;
        report.kernel.map_or(Ok(()), |kernel| say!("kernel {kernel}"))?;
        let corner = if result.is_empty() { String::new() } else { corner(result, d) };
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
            (None, _) => say!("{result}; -o FILE.npy saves it{corner}"),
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
