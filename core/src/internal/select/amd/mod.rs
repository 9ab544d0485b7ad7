//! The HIP kernels.

mod cost;
mod tiled;
mod vector;

use super::{Catalogue, Operands};
use crate::internal::index::{Axis, Shape};
use crate::internal::instruction::Instruction;
use crate::internal::plan::{Kernel, Pass};
use crate::internal::policy::{Access, Placed, Policy};
use crate::internal::smem::{CHUNK_BYTES, Smem};
use crate::internal::target::{Gfx, Target};
use crate::{Result, Schedule};

impl Catalogue for Gfx {
    fn general(&self, target: &Target, operands: &Operands) -> Result<Policy> {
        let policy = tiled::general(target, operands);
        let [a, b, d] = [policy.a, policy.b, policy.d].map(|it| Access::elements(it.along));
        Ok(Policy { a, b, d, ..policy })
    }

    fn policies(&self, target: &Target, operands: &Operands) -> Vec<Policy> {
        [tiled::policies(target, operands), vector::policies(operands)].concat()
    }

    fn splits(&self, _: &Policy) -> bool {
        true
    }

    fn cost(&self, target: &Target, kernel: &Kernel, pass: &Pass) -> f64 {
        cost::microseconds(*self, target, kernel, pass)
    }
}

/// Loads of 16 bytes along the input's own lines if it allows them, so that nothing is ever repacked.
/// Threads read packed weights side by side along their columns, and decode them along k.
fn load(operands: &Operands, input: Placed, most_elements: u32) -> Access {
    if input.layout.format().is_some() {
        return Access::elements(Axis::K);
    }
    let bytes = (most_elements * input.layout.dtype().size()).min(CHUNK_BYTES);
    operands.access_or_elements(input, Access::vectors(input.major(), bytes))
}

/// A kernel of one wave tile that reaches every matrix by single elements, for others to start from.
fn base(
    operands: &Operands,
    schedule: Schedule,
    instruction: Instruction,
    tile: Shape,
    smem: Smem,
) -> Policy {
    Policy {
        schedule,
        types: operands.types,
        instruction,
        tile,
        wave_tile: tile,
        thread_tile: [0, 0],
        threads: 256,
        blocks_per_unit: (65_536 / smem.size()).clamp(1, 4),
        cluster: [1, 1],
        smem,
        prefetch: 0,
        a: Access::elements(Axis::K),
        b: Access::elements(Axis::K),
        c: Access::elements(Axis::N),
        d: Access::elements(Axis::N),
        promotes: operands.types.scale_blocks.is_some(),
        partials: false,
        aliasing: true,
    }
}

impl Policy {
    /// The rows and the k of what a thread of a HIP kernel loads at once of A, which is operand 0, or
    /// of B. Of weights it is a pair from each word of a cell, or up to a whole cell of sparse ones.
    pub fn patch(&self, operand: usize) -> [u32; 2] {
        match self.types.packings()[operand] {
            Some(packing) if self.instruction.sparse => [1, packing.first_k(1)],
            Some(packing) if packing.sparse().is_some() => [1, 16],
            Some(_) => [1, 8],
            None => self.load_extent(operand),
        }
    }
}
