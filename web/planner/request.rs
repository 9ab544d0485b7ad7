//! A product, a lookup or a copy as JavaScript asks for it.

use anygemm_core::internal::Operation;
use anygemm_core::internal::arrays::{Array, Rules, Stacks};
use anygemm_core::internal::launch::{Launch, Region};
use anygemm_core::internal::operands::{Slot, Slots};
use anygemm_core::{DType, Error, PlanOptions, Problem, Result, Split};
use serde::Deserialize;

use crate::view::Given;
use crate::weights::Format;
use crate::{Optional, moves};

/// What the runner rounds the size of its buffers up to.
const BUFFER_GRAIN: u64 = 16;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Request {
    /// `lookup` or `copy`, unless it is a product.
    operation: Option<String>,
    /// A and B are among them. A copy has only A.
    operands: Vec<Operand>,
    #[serde(default)]
    block_scaled: bool,
    #[serde(default)]
    alpha: Optional,
    #[serde(default)]
    beta: Optional,
    activation: Option<String>,
    compute: Option<String>,
    out_type: Option<String>,
    schedule: Option<String>,
    kernel: Option<Wanted>,
    #[serde(default)]
    invariant: bool,
    min_rows: Option<usize>,
    /// Whether the result is the first rows, columns and matrices of D, and not all of it.
    #[serde(default)]
    within_out: bool,
}

fn finite(name: &str, Optional(value): Optional, default: f64) -> Result<f64> {
    let value = Some(value.unwrap_or(default)).filter(|it| it.is_finite());
    value.ok_or_else(|| Error::InvalidArgument(format!("{name} must be a finite number")))
}

#[derive(Deserialize)]
struct Operand {
    /// A [`Slot::name`].
    role: String,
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
    fn array(&self, slot: Slot) -> Result<Array> {
        match &self.format {
            None => self.layout.array(),
            Some(format) if slot.like() == Slot::B => format.array(&self.layout.array()?),
            Some(_) => Err(Error::InvalidArgument("only B can be packed weights".into())),
        }
    }

    fn region(&self) -> Region {
        Region { space: self.space.into(), address: 0, bytes: self.bytes }
    }
}

/// Cuts D down to the shape of the result, if that fits into it.
fn narrow_output(operation: Operation, given: &mut Slots<Array>) -> Result<()> {
    let Some(mut d) = given.set(Slot::D, None) else { return Ok(()) };
    let shape = match operation {
        Operation::Product => Stacks::new(given, None, Rules::Web)?.result.shape,
        _ => moves::result_shape(operation, given)?,
    };
    if shape.len() == d.shape.len() && shape.iter().zip(&d.shape).all(|(own, most)| own <= most) {
        d.shape = shape;
    }
    given.set(Slot::D, Some(d));
    Ok(())
}

impl Request {
    pub fn options(&self) -> Result<PlanOptions> {
        let mut options = PlanOptions::new().invariant(self.invariant);
        options = self.min_rows.iter().fold(options, |options, &it| options.min_rows(it));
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
    pub fn launch(&self) -> Result<(Launch<Region>, Array)> {
        let named = |slot: Slot| {
            let is_source = slot == Slot::B && self.operation() == Operation::Copy;
            let role = if is_source { Slot::A } else { slot }.name();
            Some((slot, self.operands.iter().find(|it| it.role == role)?))
        };
        let operands: Slots<_> = Slot::matrices().filter_map(named).collect();
        let given = operands.iter().map(|(slot, it)| Ok((slot, it.array(slot)?)));
        let mut given: Slots<Array> = given.collect::<Result<_>>()?;
        if self.within_out {
            narrow_output(self.operation(), &mut given)?;
        }
        let wanted: Option<DType> = self.out_type.as_deref().map(str::parse).transpose()?;
        let of_out = given.get(Slot::D).and_then(|it| it.stored.dtype());
        if let Some((wanted, own)) = wanted.zip(of_out).filter(|it| it.0 != it.1) {
            return Err(Error::InvalidArgument(format!("outType is {wanted}, but out is {own}")));
        }
        let (problem, result) = match self.operation() {
            Operation::Product => self.product(&given, wanted),
            operation => moves::problem(operation, &given, wanted),
        }?;

        let bytes = problem.d().span()?.end.next_multiple_of(BUFFER_GRAIN);
        let mut launch = Launch::new(problem, operands.map(|it| it.region()));
        if !operands.has(Slot::D) {
            launch.buffers.set(Slot::D, Some(Region { space: 1 << 32, address: 0, bytes }));
        }
        launch.alpha = finite("alpha", self.alpha, 1.0)?;
        launch.beta = finite("beta", self.beta, operands.has(Slot::C).into())?;
        Ok((launch, result))
    }

    fn operation(&self) -> Operation {
        match self.operation.as_deref() {
            Some("lookup") => Operation::Lookup,
            Some("copy") => Operation::Copy,
            _ => Operation::Product,
        }
    }

    fn product(&self, given: &Slots<Array>, output: Option<DType>) -> Result<(Problem, Array)> {
        let Stacks { arrays, result } = Stacks::new(given, output, Rules::Web)?;
        // A vector's missing axis can push a fourth one out of a layout.
        let is_too_deep = |it: &Array| it.batches().iter().rev().skip(2).any(|&count| count != 1);
        if let Some((slot, _)) = arrays.iter().find(|(_, it)| is_too_deep(it)) {
            return Err(Error::Shape(format!("{slot} has more axes than the result")));
        }
        let layouts = arrays.map(Array::layout);
        if self.block_scaled && !(layouts.has(Slot::ScaleA) && layouts.has(Slot::ScaleB)) {
            return Err(Error::InvalidArgument("blockScaled needs both scaleA and scaleB".into()));
        }
        let mut problem = Problem::of(layouts, self.block_scaled)?;
        if let Some(compute) = &self.compute {
            problem = problem.with_compute(compute.parse()?);
        }
        if let Some(activation) = &self.activation {
            problem = problem.with_activation(activation.parse()?)?;
        }
        Ok((problem, result))
    }
}
