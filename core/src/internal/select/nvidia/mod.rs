//! The PTX kernels.

mod coefficients;
mod cost;
mod hopper;
mod rows;
mod tiled;
mod vector;

use self::coefficients::Coefficients;
use super::{Catalogue, Model, Operands};
use crate::internal::index::Axis;
use crate::internal::instruction::{Family, Instruction};
use crate::internal::packing::{Packing, Shift};
use crate::internal::plan::{Kernel, Pass};
use crate::internal::policy::{Access, Decoding, Mainloop, Placed, Policy};
use crate::internal::quantise;
use crate::internal::smem::{SECTOR_BYTES, SmemTile, VECTOR_BYTES};
use crate::internal::target::{Sm, Target};
use crate::internal::types::Types;
use crate::{DType, Result};

/// The shared memory that the driver keeps for each block.
const RESERVED_SMEM: u32 = 1024;
/// Up to this width a tile has so few sums that those are cheaper to scale than its weights are.
const NARROW: u32 = 16;

impl Catalogue for Sm {
    fn general(&self, target: &Target, operands: &Operands) -> Result<Policy> {
        Ok(tiled::general(target, operands))
    }

    fn policies(&self, target: &Target, operands: &Operands) -> Vec<Policy> {
        let tiled = tiled::policies(target, operands);
        [hopper::policies(target, operands), tiled, vector::policies(operands)].concat()
    }

    fn quantised(&self, target: &Target, operands: &Operands) -> Vec<Policy> {
        let types = quantise::by_rows(operands.types).unwrap_or(operands.types);
        let operands = &Operands { types, ..*operands };
        [hopper::policies(target, operands), tiled::of_bytes(target, operands)].concat()
    }

    fn fused(&self, policy: Policy) -> Option<Policy> {
        match policy.mainloop {
            Mainloop::Specialised(own) => hopper::has_both_sides(&policy, own).then_some(policy),
            // Only here does a lane hold neighbours along m.
            Mainloop::Stepped { decoding, .. } if decoding != Decoding::IntoStages => {
                Some(policy.with_neighbours_paired())
            }
            // `cp.async` fetches a sector twice if its halves land apart. Copies through registers share its layout.
            Mainloop::Stepped { .. } if policy.loads_across_sides(1) => {
                let has_sectors = policy.granule() * policy.types.b.size() >= SECTOR_BYTES;
                (has_sectors && policy.fills_granules()).then(|| policy.with_neighbours_paired())
            }
            _ => super::in_halves(policy),
        }
    }

    fn model(&self) -> Model {
        coefficients::MODEL
    }

    fn cost(&self, target: &Target, coefficients: &[f64], kernel: &Kernel, pass: &Pass) -> f64 {
        cost::microseconds(target, Coefficients::new(coefficients), kernel, pass)
    }
}

/// The target's dense or `sparse` instruction of this family for these operands, if it has one.
fn instruction(
    target: &Target,
    family: Family,
    sparse: bool,
    operands: &Operands,
) -> Option<Instruction> {
    let types = operands.types;
    // The groups of a quantised A reach the accumulators only once they are scaled.
    let summed = |it: &Instruction| match types.quantised {
        Some(_) => Types { accumulator: it.accumulator, ..types },
        None => types,
    };
    let serves =
        |it: &Instruction| (it.family, it.sparse) == (family, sparse) && it.takes(&summed(it));
    target.instructions.iter().copied().find(serves)
}

/// Whether a group's products can be summed unscaled: it is whole instructions, and its zero and any
/// min are whole numbers, which 16-bit floats hold.
fn scales_sums(packing: Packing, instruction: Instruction) -> bool {
    let has_floats =
        matches!(packing.shift, Shift::Min | Shift::FloatZero) && !packing.has_two_levels();
    packing.group >= instruction.shape.k && !has_floats
}

/// The stage that holds `depth` of k of some columns of weights, as they are packed.
fn packed_stage(packing: Packing, columns: u32, depth: u32) -> SmemTile {
    let (dtype, bytes) = (DType::I32, packing.staged(1).iter().sum::<u32>());
    let depth = depth / packing.staged_depth() * bytes / dtype.size();
    SmemTile::plain(dtype, [columns, depth], VECTOR_BYTES)
}

/// How an asynchronous copy reads an input: in vectors, along its own lines if the instruction
/// `transposes`, and else along k, after repacking if need be.
fn vectors(operands: &Operands, input: Placed, transposes: bool) -> Access {
    let as_it_is = transposes && operands.is_aligned(input.major());
    Access::ragged_vectors(if as_it_is { input.major() } else { Axis::K }, VECTOR_BYTES)
}
