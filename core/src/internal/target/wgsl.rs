//! WebGPU devices.

use super::{Arch, DispatchLimits, Target};

/// The optional parts of WGSL that a device has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Wgsl {
    /// `enable f16`.
    pub f16: bool,
}

impl Wgsl {
    /// A device with WebGPU's default limits and no optional feature.
    pub fn typical() -> Target {
        Target {
            arch: Arch::Wgsl(Self::default()),
            smem_per_block: 16_384,
            threads_per_block: 256,
            wave_sizes: [4, 128],
            units: 32,
            instructions: Vec::new(),
            limits: Some(DispatchLimits {
                binding_bytes: 128 << 20,
                binding_alignment: 256,
                blocks: 65_535,
                work: 1 << 34,
            }),
        }
    }
}
