//! The WGSL kernels.

mod coefficients;
mod cost;
mod occupancy;
mod quantised;
mod tiled;
mod vector;

use self::coefficients::Coefficients;
use super::{Catalogue, Model, Operands};
use crate::internal::batch::Batching;
use crate::internal::index::Axis;
use crate::internal::instruction::Instruction;
use crate::internal::plan::{Kernel, Pass};
use crate::internal::policy::{Access, Aliasing, Placed, Policy};
use crate::internal::share::RUN;
use crate::internal::smem::{Smem, VECTOR_BYTES};
use crate::internal::target::{Target, Wgsl};
use crate::internal::types::Types;
use crate::{DType, Error, Result};

/// Bytes of the narrowest thing that WGSL loads.
const WORD_BYTES: u32 = 4;
/// How a tiled kernel reads packed weights. A thread takes a pair from each of four words.
const PACKED: Access = Access::ragged_vectors(Axis::K, VECTOR_BYTES).packed(8);

impl Catalogue for Wgsl {
    fn general(&self, target: &Target, operands: &Operands) -> Result<Policy> {
        if operands.types.accumulator == DType::F64 && !self.f64 {
            return Err(Error::Unsupported("this WebGPU device has no f64".into()));
        }
        Ok(for_any_launch(tiled::general(target, operands)))
    }

    fn general_by_matrices(&self, target: &Target, operands: &Operands) -> Option<Policy> {
        tiled::general_by_waves(target, operands).map(for_any_launch)
    }

    fn policies(&self, target: &Target, operands: &Operands) -> Vec<Policy> {
        let mut policies = tiled::policies(target, operands);
        policies.extend(vector::policies(operands));
        policies.into_iter().map(occupancy::with_blocks_per_unit).collect()
    }

    fn quantised(&self, target: &Target, operands: &Operands) -> Vec<Policy> {
        quantised::policies(target, operands)
            .into_iter()
            .map(occupancy::with_blocks_per_unit)
            .collect()
    }

    fn model(&self) -> Model {
        coefficients::MODEL
    }

    fn cost(&self, target: &Target, coefficients: &[f64], kernel: &Kernel, pass: &Pass) -> f64 {
        cost::microseconds(self.class, target, Coefficients::new(coefficients), kernel, pass)
    }
}

/// A kernel that reads its inputs by elements, made to take any C and D, in any buffer.
fn for_any_launch(policy: Policy) -> Policy {
    // With a C, the one kernel also serves the later pieces of a product whose k is cut.
    let types = Types { c: policy.types.c.or(Some(policy.types.epilogue())), ..policy.types };
    // A gated kernel may need that binding.
    let types = if types.gating.is_some() { policy.types } else { types };
    let output = Access::elements(Axis::N);
    Policy { types, c: output, d: output, aliasing: Aliasing::Any, ..policy }
}

/// The instruction with which one thread multiplies these types.
fn thread_instruction(types: &Types) -> Instruction {
    match types.accumulator {
        DType::I32 => Instruction::DOT4,
        _ if types.quantised.is_some() => Instruction::DOT4,
        accumulator => Instruction::fma(accumulator),
    }
}

/// WGSL can't pick bytes out of registers, so any table of the weights lies in shared memory.
fn with_table(smem: Smem, types: &Types) -> Smem {
    let table = types.weights.and_then(|(packing, _)| packing.table());
    Smem { table: table.map_or(0, |it| it.values().len() as u32), ..smem }
}

/// Loads of about `elements` along the operand's contiguous axis, whether or not it allows them.
fn vectors(operand: Placed, elements: u32) -> Access {
    let size = operand.layout.dtype().size();
    Access::ragged_vectors(
        operand.major(),
        (elements * size).clamp(size.max(WORD_BYTES), VECTOR_BYTES),
    )
}

/// Whether groups share out this axis. They start anywhere, so no vector can run along it.
fn is_grouped(types: &Types, along: Axis) -> bool {
    types.batching == Batching::Grouped(along)
}

/// How a kernel reads an operand where it lies: by `access` if it can, and else by elements.
fn direct(types: &Types, operand: Placed, access: Access) -> Access {
    match operand.layout.format() {
        Some(_) => PACKED,
        None if is_grouped(types, access.along) => Access::elements(access.along),
        None => operand.access_or_elements(access),
    }
}

/// How the epilogue reaches C or D: a run at a time, if that is one aligned vector.
fn output(types: &Types, matrix: Placed) -> Access {
    match RUN * matrix.layout.dtype().size() {
        bytes @ ..=VECTOR_BYTES => direct(types, matrix, Access::vectors(Axis::N, bytes)),
        _ => Access::elements(matrix.major()),
    }
}
