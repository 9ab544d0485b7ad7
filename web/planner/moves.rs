//! The arrays of a lookup or a copy, as the matrices of its problem.

use anygemm_core::internal::Operation;
use anygemm_core::internal::arrays::Array;
use anygemm_core::internal::operands::{Slot, Slots};
use anygemm_core::{DType, Error, Problem, Result};

/// A lookup makes `[m, k]` of `[m]` indices and a table of `[k, n]`.
pub fn result_shape(operation: Operation, given: &Slots<Array>) -> Result<Vec<usize>> {
    match (operation, &given[Slot::A].shape[..], &given[Slot::B].shape[..]) {
        (Operation::Copy, shape, _) => Ok(shape.into()),
        (_, &[m], &[k, _]) => Ok(vec![m, k]),
        (_, indices, table) => Err(Error::Shape(format!(
            "a lookup takes indices of [m] and a table of [k, n], not {indices:?} and {table:?}"
        ))),
    }
}

/// The problem, and the array that it writes. Unless that is given, it has the type `output` or else the table's.
pub fn problem(
    operation: Operation,
    given: &Slots<Array>,
    output: Option<DType>,
) -> Result<(Problem, Array)> {
    let shape = result_shape(operation, given)?;
    let dtype = output.or(given[Slot::B].stored.dtype()).unwrap_or(DType::F32);
    let result = given.get(Slot::D).cloned().unwrap_or_else(|| Array::gapless(dtype, &shape));
    if result.shape != shape {
        return Err(Error::Shape(format!(
            "out is {:?}, but the result is {shape:?}",
            result.shape
        )));
    }
    let (a, b) = (given[Slot::A].layout(), given[Slot::B].layout());
    let a = if operation == Operation::Lookup { a.transposed() } else { a };
    Ok((Problem::moving(operation, [a, b, result.layout()].into())?, result))
}
