//! What a device can do, as data. A target can be named without the hardware, so every kernel can be
//! emitted and checked on any machine.

mod amd;
mod cards;
mod nvidia;
mod vendors;
mod wgsl;

pub use amd::Gfx;
pub use cards::Card;
pub use nvidia::{PtxVersion, Sm};
pub use vendors::Identity;
pub use wgsl::{Class, Compiler, Wgsl};

use super::instruction::{Family, Instruction};
use crate::{DType, Error, Result};

/// The language of a target's kernels, and its dialect.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Arch {
    Wgsl(Wgsl),
    Nvidia(Sm),
    Amd(Gfx),
}

/// What one dispatch may hold, on a target that reaches memory through bindings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DispatchLimits {
    /// The largest binding.
    pub binding_bytes: u64,
    /// What a binding's offset must be a multiple of.
    pub binding_alignment: u32,
    /// The most blocks along one axis of the grid.
    pub blocks: u32,
    /// The multiply-adds of f32 that surely finish before a driver's watchdog fires.
    pub work: u64,
}

/// What some devices' kernels can do, besides their matrix instructions.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Capabilities {
    /// Copy from global to shared memory without passing through registers.
    pub copy_async: bool,
    /// Start while the kernel before them ends, and wait for it only where they must.
    pub overlap_launches: bool,
    /// Store from registers to the shared memory of another block of the cluster, and count that on its barrier.
    pub store_async: bool,
    /// Be told that the positions of sparse values are in order. Blackwell emulates `mma.sp` unless it is.
    pub ordered_metadata: bool,
    /// Multiply 8-bit floats in `mma.sync` only by widening them to f16.
    pub widens_fp8: bool,
    /// Round two f32 to one of these types in one instruction.
    pub round_pairs: &'static [DType],
}

/// The most that a card can do. They belong to the card, whichever target's kernels it runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Peaks {
    pub megahertz: u32,
    pub memory_gb_per_s: u32,
    /// Multiply-adds in a cycle of one compute unit, of f32 and of f64.
    pub fma: [u32; 2],
    /// The same for the matrix instructions that take registers, on 16-bit inputs and on f64.
    pub matrix: [u32; 2],
    /// The same for those that take shared memory, on 16-bit inputs.
    pub matrix_from_smem: u32,
    /// The same for those that take registers, on i8, where that isn't twice their rate on 16-bit inputs.
    pub matrix_i8: Option<u32>,
}

/// A device, as selection sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    pub arch: Arch,
    /// Bytes of shared memory that one block may have.
    pub smem_per_block: u32,
    pub threads_per_block: u32,
    /// The fewest and the most threads that a wave may have.
    pub wave_sizes: [u32; 2],
    /// Compute units. It is an estimate where the API doesn't tell.
    pub units: u32,
    /// The driver's, as far as it tells, and else those of a typical card.
    pub peaks: Peaks,
    /// The matrix instructions.
    pub instructions: Vec<Instruction>,
    pub can: Capabilities,
    /// `None` where kernels take pointers, and a launch may be of any size.
    pub limits: Option<DispatchLimits>,
}

impl Target {
    /// The names that [`Target::named`] knows.
    pub fn names() -> impl Iterator<Item = &'static str> {
        ["wgsl"].into_iter().chain(Sm::ALL.map(Sm::name)).chain(Gfx::NAMED.map(Gfx::name))
    }

    /// A typical device of the architecture that has this name.
    pub fn named(name: &str) -> Result<Self> {
        if let Some(gfx) = Gfx::NAMED.into_iter().find(|gfx| gfx.name() == name) {
            return Ok(gfx.typical());
        }
        match Sm::ALL.into_iter().find(|sm| sm.name() == name) {
            Some(sm) => Ok(sm.typical()),
            None if name == "wgsl" => Ok(Wgsl::named()),
            None => Err(Error::unknown("target", name, Self::names())),
        }
    }

    /// Whether the device runs this matrix instruction more slowly than its FMAs.
    pub fn emulates(&self, instruction: Instruction) -> bool {
        matches!(instruction.family, Family::MmaSync | Family::Cooperative)
            && self.peaks.matrix[0] < self.peaks.fma[0]
    }

    pub const fn name(&self) -> &'static str {
        match self.arch {
            Arch::Wgsl(_) => "wgsl",
            Arch::Nvidia(sm) => sm.name(),
            Arch::Amd(gfx) => gfx.name(),
        }
    }
}
