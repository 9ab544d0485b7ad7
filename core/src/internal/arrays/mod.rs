//! From arrays of any number of axes to the matrices of a [`Problem`](crate::Problem), by the rules of
//! `numpy.matmul`, for every language.
//!
//! [`Stacks`] gives a vector its second axis, and broadcasts. Where no array has more than two batch
//! axes, each stack is a [layout](Array::layout). Otherwise [`Launches`] shares out the batch axes.
//!
//! UP and its operands follow the rules of B's. Routes are `[m, t]`, and take an A of `[m, k]` or `[m, t, k]`
//! and a B of `[experts, k, n]`. Their biases and B's scales are `[n]` or `[experts, n]`.

mod array;
mod launches;
mod routed;
mod rules;
mod stored;

pub use self::array::{Array, gapless};
pub use self::launches::Launches;
pub use self::rules::Rules;
pub use self::stored::Stored;
use super::index::Axis;
use super::operands::{Role, Slot, Slots};
use crate::{DType, Error, Layout, Result};

/// The arrays of a product, each as a stack of matrices.
pub struct Stacks {
    /// Each has a rows' and a columns' axis, after any batch axes. D is among them.
    pub arrays: Slots<Array>,
    /// D as the caller gets it, without the axis that a vector drops.
    pub result: Array,
}

impl Stacks {
    /// `given` has A and B. Unless it also has D, the result is gapless, and of the type `output` or
    /// else the default one.
    pub fn new(given: &Slots<Array>, output: Option<DType>, rules: Rules) -> Result<Self> {
        let shape = result_shape(given, rules)?;
        let dtype = output.unwrap_or_else(|| rules.default_output(&given.map(|it| it.stored)));
        let result = given.get(Slot::D).cloned().unwrap_or_else(|| Array::gapless(dtype, &shape));
        if result.shape != shape {
            return Err(rules.misfit("out", &result.shape, &shape));
        }
        let is_vector = [Slot::A, Slot::B].map(|slot| given[slot].shape.len() == 1);
        let stretched = |slot: Slot, array: &Array| {
            if array.stored.format().is_some() {
                return Err(Error::InvalidArgument(format!("{slot} can't be quantised")));
            }
            let stretched = array.broadcast(&shape).map(|it| it.with_dropped_axes(is_vector));
            stretched.ok_or_else(|| rules.misfit(slot, &array.shape, &shape))
        };
        let stack = |slot: Slot, array: &Array| match (slot.like(), slot.like().role()) {
            (Slot::C, _) if given.has(Slot::Routes) => {
                routed::stack(slot, stretched(slot, array)?, given, rules)
            }
            _ if given.has(Slot::Routes) => routed::stack(slot, array.clone(), given, rules),
            (Slot::B, _) | (_, Role::Scale(Axis::M)) => Ok(array.clone().or_column()),
            (Slot::C, _) => stretched(slot, array),
            (_, Role::Term) if rules.stretches_bias() => {
                stretched(slot, array).map(Array::without_repeats)
            }
            (Slot::D, _) | (_, Role::Term) => Ok(array.clone().with_dropped_axes(is_vector)),
            _ => Ok(array.clone().or_row()),
        };
        let all = given.map(|it| it).with(Slot::D, &result);
        let arrays =
            all.iter().map(|(slot, it)| Ok((slot, stack(slot, it)?))).collect::<Result<_>>()?;
        Ok(Self { arrays, result })
    }
}

fn result_shape(given: &Slots<Array>, rules: Rules) -> Result<Vec<usize>> {
    if let Some(slot) = [Slot::A, Slot::B].into_iter().find(|&it| given[it].shape.is_empty()) {
        return Err(Error::Shape(format!("{slot} is a scalar, not a vector or a matrix")));
    }
    let (a, b) = (&given[Slot::A], &given[Slot::B]);
    if let Some(up) = given.get(Slot::Up).filter(|it| it.shape != b.shape) {
        let [up, b] = [up, b].map(|it| rules.show(&it.shape));
        return Err(Error::Shape(format!("UP is {up}, but B is {b}")));
    }
    if given.has(Slot::Routes) {
        return routed::result_shape(given, rules);
    }
    // The matrices of a grouped B share out the rows of one product.
    let of_b = if given.has(Slot::Offsets) { &[] } else { b.batches() };
    let mut shape = broadcast_shapes(a.batches(), of_b).ok_or_else(|| {
        let [a, b] = [a, b].map(|it| rules.show(&it.shape));
        Error::Shape(format!("A is {a} and B is {b}: their batches don't broadcast"))
    })?;
    shape.extend(a.shape.iter().rev().nth(1));
    shape.extend(b.shape.last().filter(|_| b.shape.len() > 1));
    Ok(if shape.is_empty() { rules.dot_product().into() } else { shape })
}

/// The shape that both broadcast to, if there is one.
pub fn broadcast_shapes(a: &[usize], b: &[usize]) -> Option<Vec<usize>> {
    let extent = |from_end: usize| {
        let counts = [a, b].map(|it| it.iter().rev().nth(from_end).copied().unwrap_or(1));
        let extent = products(counts.into_iter().map(|count| (count, 1)));
        counts.iter().all(|&count| count == 1 || count == extent).then_some(extent)
    };
    (0..a.len().max(b.len())).rev().map(extent).collect()
}

/// The gapless D of inputs that are layouts already. Any of them may give D a batch axis.
pub fn result_of_layouts(inputs: &Slots<Layout>, output: DType) -> Layout {
    if let Some(routes) = inputs.get(Slot::Routes) {
        let slots = if inputs.has(Slot::RouteWeights) { 1 } else { routes.cols() };
        return gapless(
            output,
            [1, 1],
            routes.rows().saturating_mul(slots),
            inputs[Slot::B].cols(),
        );
    }
    let along = |axis: usize| {
        products(inputs.iter().map(|(_, it)| (it.batches()[axis], [1, it.repeat()][axis])))
    };
    let batches = if inputs.has(Slot::Offsets) { [1, 1] } else { [0, 1].map(along) };
    gapless(output, batches, inputs[Slot::A].rows(), inputs[Slot::B].cols())
}

/// The products along a batch axis, given each input's matrices there and how often each repeats: as
/// many as an input serves that doesn't broadcast.
fn products(inputs: impl Iterator<Item = (usize, usize)>) -> usize {
    let served = inputs.map(|(count, repeat)| (count != 1, count.saturating_mul(repeat)));
    served.max().map_or(1, |(_, products)| products)
}
