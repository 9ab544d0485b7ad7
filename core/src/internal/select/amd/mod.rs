//! The HIP kernels.

mod coefficients;
mod cost;
mod quantised;
mod tiled;
mod vector;

use self::coefficients::Coefficients;
use super::{Catalogue, Model, Operands};
use crate::Result;
use crate::internal::index::Axis;
use crate::internal::lanes::CODE_RUN;
use crate::internal::plan::{Kernel, Pass};
use crate::internal::policy::{Access, Placed, Policy};
use crate::internal::smem::VECTOR_BYTES;
use crate::internal::target::{Gfx, Target};

impl Catalogue for Gfx {
    fn general(&self, target: &Target, operands: &Operands) -> Result<Policy> {
        let policy = tiled::general(target, operands);
        let [a, b, d] = [policy.a, policy.b, policy.d].map(Access::by_elements);
        Ok(Policy { a, b, d, ..policy })
    }

    fn policies(&self, target: &Target, operands: &Operands) -> Vec<Policy> {
        [tiled::policies(target, operands), vector::policies(operands)].concat()
    }

    fn quantised(&self, target: &Target, operands: &Operands) -> Vec<Policy> {
        quantised::policies(target, operands)
    }

    fn model(&self) -> Model {
        coefficients::MODEL
    }

    fn cost(&self, target: &Target, coefficients: &[f64], kernel: &Kernel, pass: &Pass) -> f64 {
        cost::microseconds(*self, target, Coefficients::new(coefficients), kernel, pass)
    }
}

/// The threads of a block, unless its waves don't fill so many.
const THREADS: u32 = 256;

/// Loads of 16 bytes along the input's own lines if it allows them, so that a plan's own layouts need no copy.
/// Of quantised weights a thread takes a pair from each of four words, and of sparse ones four quads.
fn load(operands: &Operands, input: Placed, most_elements: u32) -> Access {
    if let Some(format) = input.layout.format() {
        return Access::elements(Axis::K).packed(format.sparse_type().map_or(CODE_RUN, |_| 16));
    }
    let bytes = (most_elements * input.layout.dtype().size()).min(VECTOR_BYTES);
    operands.access_or_elements(input, Access::vectors(input.major(), bytes))
}
