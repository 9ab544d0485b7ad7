//! Arguments that several commands share.

use std::num::NonZero;

use anygemm::internal::{GGUF, Stored};
use anygemm::{Activation, Backend, Compute, Device, DeviceBuilder, PlanOptions, Schedule};
use anygemm_conformance::flavour::{Flavour, Routed, Scales};
use anygemm_conformance::with_label;
use anyhow::{Result, bail, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

use crate::report::note;

/// A mistake in the command line, for which the exit code is 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongCall(pub String);

#[derive(clap::Args)]
#[command(next_help_heading = "Device")]
pub struct DeviceArgs {
    /// auto, cuda, hip, wgpu or cpu [default: ANYGEMM_BACKEND, or auto]
    #[arg(long, value_parser = backend)]
    backend: Option<BackendChoice>,
    /// On CUDA and HIP: which card, counted from 0
    #[arg(long = "device", value_name = "N", default_value_t = 0)]
    ordinal: usize,
    /// Use the kernels of this target: wgsl, or one of the sm_ or gfx targets on a card that runs it
    #[arg(long, value_parser = target, conflicts_with = "minimal")]
    pub target: Option<String>,
    /// On wgpu: ask for WebGPU's default limits and no optional feature
    #[arg(long)]
    pub minimal: bool,
}

/// `None` is `auto`.
#[derive(Clone, Copy)]
pub struct BackendChoice(pub Option<Backend>);

pub fn backend(name: &str) -> Result<BackendChoice, String> {
    match name {
        "auto" => Ok(BackendChoice(None)),
        _ => name.parse().map(|it| BackendChoice(Some(it))).map_err(|it| format!("{it}, or auto")),
    }
}

pub fn target(name: &str) -> Result<String, String> {
    let known: Vec<_> = anygemm::targets().collect();
    if known.contains(&name) {
        Ok(name.into())
    } else {
        Err(format!("expected one of {}", known.join(", ")))
    }
}

impl DeviceArgs {
    /// The backend that `--target` or `--minimal` is for.
    fn implied(&self) -> Option<Backend> {
        match self.target.as_deref() {
            Some("wgsl") => Some(Backend::Wgpu),
            Some(name) if name.starts_with("gfx") => Some(Backend::Hip),
            Some(_) => Some(Backend::Cuda),
            None => self.minimal.then_some(Backend::Wgpu),
        }
    }

    /// The backend that the flags name or imply.
    fn backend(&self) -> Option<Backend> {
        self.backend.and_then(|choice| choice.0).or(self.implied())
    }

    pub fn builder(&self) -> DeviceBuilder {
        let mut builder = Device::builder().ordinal(self.ordinal).minimal(self.minimal);
        if let Some(target) = &self.target {
            builder = builder.cuda_target(target);
        }
        self.backend().map_or(builder.clone(), |backend| builder.backend(backend))
    }

    /// The device, whose plans follow the tuning file.
    pub fn open(&self) -> Result<Device> {
        self.open_from(self.builder())
    }

    pub fn open_untuned(&self) -> Result<Device> {
        self.open_from(self.builder().tuning_file(None))
    }

    fn open_from(&self, builder: DeviceBuilder) -> Result<Device> {
        if let Some(implied) = self.implied().filter(|&it| Some(it) != self.backend()) {
            let flag =
                self.target.as_ref().map_or("--minimal".into(), |it| format!("--target {it}"));
            return Err(WrongCall(format!("{flag} is for the {implied} backend")).into());
        }
        let device = builder.open()?;
        if self.ordinal > 0 && !matches!(device.backend(), Backend::Cuda | Backend::Hip) {
            let reasons = device.passed_over().iter().filter(|it| it.0 != Backend::Wgpu);
            let reasons: String = reasons.map(|(name, why)| format!("\n  {name}: {why}")).collect();
            ensure!(!reasons.is_empty(), WrongCall("--device is for cuda and hip".into()));
            bail!("neither cuda nor hip has a device {}{reasons}", self.ordinal);
        }
        if let Some(target) = self.target.as_deref().filter(|&it| Some(it) != device.target()) {
            bail!("{device} can't run {target} kernels");
        }
        if device.backend() == Backend::Cpu && !device.passed_over().is_empty() {
            note!("no GPU can be used, so this runs on the CPU");
            device.passed_over().iter().for_each(|(backend, why)| note!("  {backend}: {why}"));
        }
        Ok(device)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Kernel")]
pub struct KernelArgs {
    /// Consider only kernels with this schedule
    #[arg(long)]
    schedule: Option<Schedule>,
    /// Consider only this kernel: `anygemm kernels` has the names
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// Give a row of D the same bits whatever the other rows, and however many
    #[arg(long)]
    invariant: bool,
}

impl KernelArgs {
    pub fn options(&self) -> PlanOptions {
        let options = self.schedule.map(|it| PlanOptions::new().schedule(it)).unwrap_or_default();
        self.kernel
            .iter()
            .fold(options.invariant(self.invariant), |options, label| with_label(options, label))
    }
}

pub const COMPUTE_HELP: &str =
    "What A and a dense B may be converted to: exact, tf32, split, f16, bf16, i8 or fp8";

#[derive(clap::Args)]
#[command(next_help_heading = "Kind of product")]
pub struct FlavourArgs {
    /// A batch of so many products
    #[arg(long, value_name = "N")]
    batch: Option<NonZero<u32>>,
    /// So many groups, each of m rows
    #[arg(long, value_name = "N", conflicts_with = "batch")]
    groups: Option<NonZero<u32>>,
    /// Route each row to --top of so many experts, at random
    #[arg(long, value_name = "E", requires = "top", conflicts_with_all = ["batch", "groups"])]
    pub experts: Option<NonZero<u32>>,
    /// The experts of each row
    #[arg(long, value_name = "T", requires = "experts")]
    pub top: Option<NonZero<usize>>,
    /// A has a row for each of a row's experts
    #[arg(long, requires = "experts")]
    per_slot: bool,
    /// D is a weighted sum over each row's experts
    #[arg(long, requires = "experts")]
    summed: bool,
    /// Multiply by the product with a second B, after the activation
    #[arg(long)]
    gated: bool,
    #[arg(long, value_name = "FORMAT", help = weights_help())]
    weights: Option<Stored>,
    /// Scale A and B
    #[arg(long, value_parser = scales())]
    scales: Option<Scales>,
    /// Add a bias to each column
    #[arg(long)]
    bias: bool,
    /// relu, gelu, gelu-tanh, silu, sigmoid, tanh or squared-relu
    #[arg(long)]
    activation: Option<Activation>,
    #[arg(long, value_name = "TYPE", help = COMPUTE_HELP)]
    compute: Option<Compute>,
}

impl FlavourArgs {
    pub fn flavour(&self) -> Result<Flavour> {
        let Self {
            batch,
            groups,
            gated,
            weights,
            scales,
            bias,
            activation,
            compute,
            per_slot,
            summed,
            ..
        } = *self;
        let routed = self.experts.zip(self.top).map(|(experts, top)| Routed {
            experts: experts.get() as usize,
            top: top.get(),
            per_slot,
            summed,
        });
        if let Some(Routed { experts, top, .. }) = routed.filter(|it| it.top > it.experts) {
            bail!(WrongCall(format!("--top {top} is more than --experts {experts}")));
        }
        Ok(Flavour { batch, groups, routed, gated, weights, scales, bias, activation, compute })
    }
}

fn weights_help() -> String {
    let gguf: String = GGUF.iter().map(|it| format!("{}, ", it.name)).collect();
    format!(
        "B's own type or format: f16, bf16, sparse, {gguf}nf4, fp8, or int2, int4 or int8 with perhaps -g32 (the group, or \
         -column; the default is 128), -zeros and -bf16 or -f32 (the scales)"
    )
}

fn scales() -> impl TypedValueParser<Value = Scales> {
    const SCALES: [(&str, Scales, &str); 3] = [
        ("tensor", Scales::Tensor, "One for A, and one for B"),
        ("line", Scales::Line, "One for each row of A, and each column of B"),
        ("block", Scales::Block, "One for each 1×128 of A, and each 128×128 of B"),
    ];
    PossibleValuesParser::new(SCALES.map(|(name, _, help)| PossibleValue::new(name).help(help)))
        .map(|name| SCALES.iter().find(|it| it.0 == name).expect("clap has checked the name").1)
}

/// The m, n and k of `MxNxK`.
pub fn size(text: &str) -> Result<[usize; 3], String> {
    let extents: Result<Vec<usize>, _> = text.split(['x', 'X', '×']).map(str::parse).collect();
    let size: Option<[usize; 3]> = extents.ok().and_then(|it| it.try_into().ok());
    let size = size.ok_or("expected MxNxK, such as 2048x2048x2048")?;
    let most = anygemm::Layout::MAX_EXTENT;
    if size.iter().all(|&it| it <= most) {
        Ok(size)
    } else {
        Err(format!("m, n and k may each be at most {most}"))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_damaged_size_is_refused_or_within_the_limit() {
        crate::damage::fuzz(&["16x2048X3".into(), "1×2×3".into()], 10_000, |text| {
            let size = super::size(&String::from_utf8_lossy(text));
            size.inspect(|it| assert!(it.iter().all(|&it| it < 1 << 31))).is_ok()
        });
    }
}
