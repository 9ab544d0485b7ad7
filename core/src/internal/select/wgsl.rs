//! The WGSL kernels.

use super::{Catalogue, Operands};
use crate::internal::plan::{Kernel, Pass};
use crate::internal::policy::Policy;
use crate::internal::target::{Target, Wgsl};
use crate::{Error, Result};

impl Catalogue for Wgsl {
    fn general(&self, _: &Target, operands: &Operands) -> Result<Policy> {
        Err(Error::Unsupported(format!("no WGSL kernel multiplies {}", operands.types.a)))
    }

    fn policies(&self, _: &Target, _: &Operands) -> Vec<Policy> {
        Vec::new()
    }

    fn splits(&self, _: &Policy) -> bool {
        false
    }

    fn cost(&self, _: &Target, _: &Pass<Kernel>) -> f64 {
        0.0
    }
}
