//! The PTX kernels.

mod cost;
mod hopper;
mod tiled;
mod vector;

use super::{Catalogue, Operands};
use crate::Result;
use crate::internal::instruction::{Family, Instruction};
use crate::internal::plan::{Kernel, Pass};
use crate::internal::policy::Policy;
use crate::internal::target::{Sm, Target};

impl Catalogue for Sm {
    fn general(&self, target: &Target, operands: &Operands) -> Result<Policy> {
        if !operands.types.is_plain() {
            return Err(crate::Error::Unsupported("this target has only plain products".into()));
        }
        Ok(tiled::general(target, operands))
    }

    fn policies(&self, target: &Target, operands: &Operands) -> Vec<Policy> {
        let tiled = tiled::policies(*self, target, operands);
        [hopper::policies(target, operands), tiled, vector::policies(operands)].concat()
    }

    fn splits(&self, _: &Policy) -> bool {
        true
    }

    fn cost(&self, target: &Target, pass: &Pass<Kernel>) -> f64 {
        cost::microseconds(*self, target, pass)
    }
}

/// The target's instruction of this family for these operands, if it has one.
fn instruction(target: &Target, family: Family, operands: &Operands) -> Option<Instruction> {
    target.instructions.iter().copied().find(|it| it.family == family && it.takes(&operands.types))
}
