//! The arrays of a routed product. Its problem has a row for each slot, where arrays have two axes.

use super::{Array, Rules};
use crate::internal::operands::{Slot, Slots};
use crate::{Error, Result};

/// `[m, t, n]`, or `[m, n]` if the slots are summed.
pub(super) fn result_shape(given: &Slots<Array>, rules: Rules) -> Result<Vec<usize>> {
    let show = |slot| rules.show(&given[slot].shape);
    let refuse = |reason| Err(Error::Shape(reason));
    let &[m, t] = &given[Slot::Routes].shape[..] else {
        let routes = show(Slot::Routes);
        return refuse(format!("the routes are {routes}, but must have two axes: rows and slots"));
    };
    let (&[_, n] | &[_, _, n]) = &given[Slot::B].shape[..] else {
        let b = show(Slot::B);
        return refuse(format!("B is {b}, but must be a matrix for each expert, along one axis"));
    };
    let a = &given[Slot::A].shape;
    if ![&[m][..], &[m, 1], &[m, t]].contains(&&a[..a.len() - 1]) {
        let ([a, routes], k) = ([Slot::A, Slot::Routes].map(show), a[a.len() - 1]);
        let [by_row, by_slot] = [&[m, k][..], &[m, t, k]].map(|it| rules.show(it));
        return refuse(format!("A is {a}, but routes of {routes} take {by_row} or {by_slot}"));
    }
    match given.get(Slot::RouteWeights) {
        None => Ok(vec![m, t, n]),
        Some(weights) if weights.shape == [m, t] => Ok(vec![m, n]),
        Some(_) => {
            let [weights, routes] = [Slot::RouteWeights, Slot::Routes].map(show);
            refuse(format!("the route weights are {weights}, but the routes are {routes}"))
        }
    }
}

/// One of the arrays as a stack of matrices. C has been broadcast to the result's shape.
pub(super) fn stack(slot: Slot, array: Array, given: &Slots<Array>, rules: Rules) -> Result<Array> {
    let (a, experts) = (&given[Slot::A].shape, given[Slot::B].batches());
    match (slot.like(), &array.shape[..]) {
        (Slot::A | Slot::C | Slot::D, [_, _, _]) => with_a_row_for_each_slot(slot, array),
        (Slot::ScaleA, &[m, t, _]) if a.len() == 3 && a[..2] == [m, t] => {
            with_a_row_for_each_slot(slot, array)
        }
        (Slot::Bias | Slot::ScaleB, &[rows, _]) if experts == [rows] => {
            Ok(array.with_unit_axis(1, 0))
        }
        (Slot::Bias, &[rows, _]) if rows != 1 => Err(per_expert_misfit(slot, &array, given, rules)),
        (Slot::Bias | Slot::ScaleA | Slot::ScaleB, [_, _, _, _, ..]) => {
            Err(per_expert_misfit(slot, &array, given, rules))
        }
        (Slot::ScaleA, _) => Ok(array.or_column()),
        _ => Ok(array.or_row()),
    }
}

fn per_expert_misfit(slot: Slot, array: &Array, given: &Slots<Array>, rules: Rules) -> Error {
    let [own, b] = [array, &given[Slot::B]].map(|it| rules.show(&it.shape));
    Error::Shape(format!(
        "{slot} is {own}, but B is {b}: give one for all experts, or one for each"
    ))
}

fn with_a_row_for_each_slot(slot: Slot, array: Array) -> Result<Array> {
    array.with_first_axes_merged().ok_or_else(|| {
        Error::Unsupported(format!(
            "the slots of {slot} must be evenly spaced from row to row: copy it first"
        ))
    })
}
