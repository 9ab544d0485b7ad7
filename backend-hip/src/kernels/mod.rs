//! The kernels.

use anygemm_core::internal::plan::Kernel;
use anygemm_core::internal::target::Target;
use anygemm_core::{Error, Result};

/// The blocks in a row of the grid. HIP counts the threads along an axis in 32 bits.
const GRID_WIDTH: u32 = 1 << 20;

/// The source of a kernel that core chose for `target`.
pub fn emit(target: &Target, kernel: &Kernel) -> Result<String> {
    Err(Error::Unsupported(format!("{} has no {}", target.name(), kernel.entry_name())))
}

/// The grid that has at least `blocks`. Those past the last end at once.
pub fn grid(blocks: u32) -> [u32; 2] {
    [blocks.min(GRID_WIDTH), blocks.div_ceil(GRID_WIDTH)]
}
