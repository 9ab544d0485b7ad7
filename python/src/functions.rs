//! The functions that Python calls. `anygemm/_native.pyi` has their types.

use anygemm::internal::arrays::Rules;
use anygemm::internal::{Slot, Slots};
use anygemm::{Backend, DType, Error, Split};
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::call::{Call, Options};
use crate::devices::{self, KeptContext, Wanted};
use crate::dlpack::{Place, named_type};
use crate::errors::{Result, invalid};
use crate::operand::Operands;
use crate::{card, host, plans};

type Object<'py> = Bound<'py, PyAny>;

/// `activation(alpha * a @ b + beta * c + bias)`, by the rules of `numpy.matmul`.
///
/// The arrays are NumPy's, PyTorch's, CuPy's or JAX's, and the result is of the same kind. `b` and `gate_by`
/// may be `Weights`. Arrays on a card are used in place, and arrays on the host go to the best device.
#[pyfunction]
#[pyo3(signature = (
    a, b, /, out = None, *, out_type = None, alpha = 1.0, c = None, beta = None, bias = None, activation = None,
    scale_a = None, scale_b = None, block_scaled = false, groups = None, gate_by = None, up_bias = None,
    up_scale = None, routes = None, route_weights = None, compute = None, invariant = false, backend = None,
    schedule = None, kernel = None, split = None, swapped = None, max_workspace = None, tuned = true,
))]
#[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub fn matmul<'py>(
    a: Object<'py>,
    b: Object<'py>,
    out: Option<Object<'py>>,
    out_type: Option<Object<'py>>,
    alpha: f64,
    c: Option<Object<'py>>,
    beta: Option<f64>,
    bias: Option<Object<'py>>,
    activation: Option<&str>,
    scale_a: Option<Object<'py>>,
    scale_b: Option<Object<'py>>,
    block_scaled: bool,
    groups: Option<Object<'py>>,
    gate_by: Option<Object<'py>>,
    up_bias: Option<Object<'py>>,
    up_scale: Option<Object<'py>>,
    routes: Option<Object<'py>>,
    route_weights: Option<Object<'py>>,
    compute: Option<&str>,
    invariant: bool,
    backend: Option<&str>,
    schedule: Option<&str>,
    kernel: Option<String>,
    split: Option<Object<'py>>,
    swapped: Option<bool>,
    max_workspace: Option<u64>,
    tuned: bool,
) -> Result<Object<'py>> {
    let options = Options {
        is_lookup: false,
        out_type: out_type.map(type_of).transpose()?,
        activation: activation.map(str::parse).transpose()?,
        compute: compute.map(str::parse).transpose()?,
        block_scaled,
        invariant,
        schedule: schedule.map(str::parse).transpose()?,
        kernel,
        split: split.map(split_of).transpose()?,
        swapped,
        max_workspace,
        untuned: !tuned,
    };
    let beta = beta.unwrap_or(c.is_some().into());
    let given = [
        (Slot::A, Some(a)),
        (Slot::B, Some(b)),
        (Slot::C, c),
        (Slot::D, out),
        (Slot::Bias, bias),
        (Slot::ScaleA, scale_a),
        (Slot::ScaleB, scale_b),
        (Slot::Offsets, groups),
        (Slot::Up, gate_by),
        (Slot::UpBias, up_bias),
        (Slot::UpScale, up_scale),
        (Slot::Routes, routes),
        (Slot::RouteWeights, route_weights),
    ];
    let objects = given.into_iter().filter_map(|(slot, it)| Some((slot, it?))).collect();
    run(objects, options, backend, [alpha, beta])
}

/// Row i of the result is column `indices[i]` of `table`.
#[pyfunction]
pub fn lookup<'py>(
    indices: Object<'py>,
    table: Object<'py>,
    out_type: Option<Object<'py>>,
    backend: Option<&str>,
) -> Result<Object<'py>> {
    let options = Options {
        is_lookup: true,
        out_type: out_type.map(type_of).transpose()?,
        ..Options::default()
    };
    run(Slots::default().with(Slot::A, indices).with(Slot::B, table), options, backend, [1.0, 0.0])
}

/// The name and the backend of the device to which arrays on the host go.
#[pyfunction]
#[pyo3(signature = (backend = None))]
pub fn device(py: Python<'_>, backend: Option<&str>) -> Result<String> {
    let wanted = Wanted::ForHost(backend.map(str::parse).transpose()?);
    let _kept = KeptContext::around(py, wanted);
    py.detach(|| Ok(devices::open(wanted)?.to_string()))
}

/// How many plans have been made, how many are cached, and how many are kept for CUDA graphs.
#[pyfunction]
pub fn counts() -> (u64, usize, usize) {
    plans::counts()
}

fn run<'py>(
    objects: Slots<Object<'py>>,
    mut options: Options,
    backend: Option<&str>,
    scalars: [f64; 2],
) -> Result<Object<'py>> {
    let (py, backend) = (objects[Slot::A].py(), backend.map(str::parse::<Backend>).transpose()?);
    let operands = Operands::new(objects)?;
    let (place, mut arrays) =
        (operands.borrowed[Slot::A].place, operands.borrowed.map(|it| it.array.clone()));
    let device = Wanted::at(place, backend)?;
    let _kept = KeptContext::around(py, device);

    let of_out = arrays.get(Slot::D).and_then(|it| it.stored.dtype());
    if let Some((wanted, own)) = options.out_type.zip(of_out).filter(|it| it.0 != it.1) {
        return invalid(format!("out_type is {wanted}, but out is {own}"));
    }
    if place != Place::Host {
        return card::run(&operands, &plans::get(py, Call { arrays, options, device })?, scalars);
    }
    let out = arrays.set(Slot::D, None);
    options.out_type = options.out_type.or(of_out);
    let prepared = plans::get(py, Call { arrays, options, device })?;
    if let Some(out) = out.filter(|it| it.shape != prepared.shape) {
        let [out, result] = [&out.shape, &prepared.shape].map(|it| Rules::Python.show(it));
        return Err(Error::Shape(format!("out is {out}, but the result is {result}")).into());
    }
    host::run(&operands, &prepared, scalars)
}

/// From a name, or from any framework's type.
fn type_of(given: Object<'_>) -> Result<DType> {
    if let Ok(name) = given.cast::<PyString>() {
        return named_type(name.to_str()?);
    }
    let name = given.py().import("anygemm._frameworks")?.call_method1("type_name", (given,))?;
    named_type(name.extract()?)
}

fn split_of(given: Object<'_>) -> Result<Split> {
    match (given.extract::<u32>(), given.extract::<&str>()) {
        (Ok(slices @ 1..), _) => Ok(Split::Slices(slices)),
        (_, Ok("none")) => Ok(Split::None),
        (_, Ok("stream")) => Ok(Split::Stream),
        _ => invalid(format!("split is \"none\", \"stream\" or a number of slices, not {given}")),
    }
}
