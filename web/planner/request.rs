//! A product as JavaScript asks for it, with the rules of `numpy.matmul` for its shapes.

use anygemm_core::internal::launch::{Launch, Region, Slot};
use anygemm_core::{DType, Error, Layout, PlanOptions, Precision, Problem, Result, Split};
use serde::Deserialize;

use crate::Optional;
use crate::view::{Axis, Given, View};
use crate::weights::Format;

/// What the runner rounds the size of its buffers up to.
const BUFFER_GRAIN: u64 = 16;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Request {
    a: Operand,
    b: Operand,
    c: Option<Operand>,
    out: Option<Operand>,
    bias: Option<Operand>,
    scale_a: Option<Operand>,
    scale_b: Option<Operand>,
    groups: Option<Operand>,
    #[serde(default)]
    block_scaled: bool,
    #[serde(default)]
    alpha: Optional,
    #[serde(default)]
    beta: Optional,
    activation: Option<String>,
    out_type: Option<String>,
    schedule: Option<String>,
    kernel: Option<Wanted>,
}

fn finite(name: &str, Optional(value): Optional, default: f64) -> Result<f64> {
    let value = Some(value.unwrap_or(default)).filter(|it| it.is_finite());
    value.ok_or_else(|| Error::InvalidArgument(format!("{name} must be a finite number")))
}

#[derive(Deserialize)]
struct Operand {
    layout: Given,
    /// The format, if these are packed weights.
    format: Option<Format>,
    /// The same number for operands that share a buffer.
    space: u32,
    bytes: u64,
}

#[derive(Deserialize)]
struct Wanted {
    name: String,
    swapped: Option<bool>,
    split: Option<Split>,
}

impl Operand {
    fn view(&self) -> Result<View> {
        match self.format {
            Some(_) => Err(Error::InvalidArgument("only B can be packed weights".into())),
            None => self.layout.view(),
        }
    }

    fn region(&self) -> Region {
        Region { space: self.space.into(), address: 0, bytes: self.bytes }
    }
}

impl Request {
    pub fn options(&self) -> Result<PlanOptions> {
        let mut options = PlanOptions::new();
        if let Some(schedule) = &self.schedule {
            options = options.schedule(schedule.parse()?);
        }
        if let Some(Wanted { name, swapped, split }) = &self.kernel {
            options = options.kernel(name);
            options = swapped.iter().fold(options, |options, &it| options.swapped(it));
            options = split.iter().fold(options, |options, &it| options.split(it));
        }
        Ok(options)
    }

    /// The launch, still without a workspace, and the array that it writes.
    pub fn launch(&self) -> Result<(Launch<Region>, View)> {
        let (a, b) = (self.a.view()?, self.b.layout.view()?);
        let output = self.output(&a, &b)?;
        let (alpha, beta) = (
            finite("alpha", self.alpha, 1.0)?,
            finite("beta", self.beta, self.c.is_some().into())?,
        );
        // A vector leaves its axis out of the result.
        let as_matrices = |mut view: View| {
            if b.axes.len() == 1 {
                view.axes.push(Axis::UNIT);
            }
            if a.axes.len() == 1 && view.axes.len() > 1 {
                view.axes.insert(view.axes.len() - 1, Axis::UNIT);
            }
            view.layout()
        };
        let as_output = |view| match (a.axes.len(), b.axes.len()) {
            (1, 1) => View::layout(&view),
            _ => as_matrices(view),
        };
        let (d, left) = (as_output(output.clone()), a.layout());
        let right = match &self.b.format {
            Some(format) => format.layout(&b)?,
            None => b.layout_as_column(),
        };
        let mut problem = match &self.groups {
            Some(offsets) => Problem::grouped(left, right, d, offsets.view()?.layout())?,
            None => Problem::new(left, right, d)?,
        };
        if let Some(c) = &self.c {
            let (c, shape) = (c.view()?, output.shape());
            let stretched = c.broadcast(&shape).ok_or_else(|| {
                Error::Shape(format!("C is {:?}, but the result is {shape:?}", c.shape()))
            })?;
            problem = problem.with_c(as_output(stretched))?;
        }
        if let Some(bias) = &self.bias {
            problem = problem.with_bias(as_output(bias.view()?))?;
        }

        let region = |operand: &Option<Operand>| operand.as_ref().map(Operand::region);
        let bytes = d.span()?.end.next_multiple_of(BUFFER_GRAIN);
        let d = region(&self.out).unwrap_or(Region { space: 1 << 32, address: 0, bytes });
        let mut launch =
            Launch::new(self.with_epilogue(problem)?, [self.a.region(), self.b.region(), d].into());
        (launch.alpha, launch.beta) = (alpha, beta);
        let optional = [&self.c, &self.bias, &self.scale_a, &self.scale_b, &self.groups];
        for (slot, operand) in [Slot::C, Slot::Bias, Slot::ScaleA, Slot::ScaleB, Slot::Offsets]
            .into_iter()
            .zip(optional)
        {
            launch.buffers.set(slot, region(operand));
        }
        Ok((launch, output))
    }

    fn with_epilogue(&self, mut problem: Problem) -> Result<Problem> {
        let layout = |operand: &Option<Operand>, as_column: bool| -> Result<Option<Layout>> {
            let view = operand.as_ref().map(Operand::view).transpose()?;
            Ok(view.map(|it| if as_column { it.layout_as_column() } else { it.layout() }))
        };
        if let Some(activation) = &self.activation {
            problem = problem.with_activation(activation.parse()?)?;
        }
        match (layout(&self.scale_a, true)?, layout(&self.scale_b, false)?) {
            (Some(of_a), Some(of_b)) if self.block_scaled => problem.with_block_scales(of_a, of_b),
            _ if self.block_scaled => {
                Err(Error::InvalidArgument("blockScaled needs both scaleA and scaleB".into()))
            }
            (of_a, of_b) => {
                let problem = of_a.into_iter().try_fold(problem, Problem::with_scale_a)?;
                of_b.into_iter().try_fold(problem, Problem::with_scale_b)
            }
        }
    }

    fn output(&self, a: &View, b: &View) -> Result<View> {
        let shape = self.output_shape(&a.shape(), &b.shape())?;
        let wanted: Option<DType> = self.out_type.as_deref().map(str::parse).transpose()?;
        let Some(out) = &self.out else {
            return Ok(View::gapless(wanted.unwrap_or(self.default_type(a, b)), &shape));
        };
        let out = out.view()?;
        if out.shape() != shape {
            return Err(Error::Shape(format!(
                "out is {:?}, but the result is {shape:?}",
                out.shape()
            )));
        }
        match wanted.filter(|&it| it != out.dtype) {
            Some(it) => {
                Err(Error::InvalidArgument(format!("outType is {it}, but out is {}", out.dtype)))
            }
            None => Ok(out),
        }
    }

    /// That of A's precision. Bytes give floats if they are scaled, or multiplied by floats.
    fn default_type(&self, a: &View, b: &View) -> DType {
        let is_scaled = self.scale_a.is_some() || self.scale_b.is_some();
        match Precision::of(a.dtype) {
            Some(Precision::I8) if is_scaled || b.dtype != DType::I8 => DType::F32,
            precision => precision.map_or(a.dtype, |it| it.types().output),
        }
    }

    fn output_shape(&self, a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
        let batch = |shape: &[usize]| shape[..shape.len().saturating_sub(2)].to_vec();
        let [mut shape, mut other] =
            [batch(a), if self.groups.is_some() { Vec::new() } else { batch(b) }];
        if shape.len() < other.len() {
            std::mem::swap(&mut shape, &mut other);
        }
        for (size, &other) in shape.iter_mut().rev().zip(other.iter().rev()) {
            if *size != other && *size != 1 && other != 1 {
                return Err(Error::Shape(format!(
                    "A is {a:?} and B is {b:?}: their batches don't broadcast"
                )));
            }
            *size = if *size == 1 { other } else { *size };
        }
        shape.extend((a.len() > 1).then(|| a[a.len() - 2]));
        shape.extend((b.len() > 1).then(|| b[b.len() - 1]));
        // There are no arrays without axes, so a dot product is a vector of one.
        Ok(if shape.is_empty() { vec![1] } else { shape })
    }
}
