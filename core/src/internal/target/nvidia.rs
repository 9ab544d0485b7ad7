//! NVIDIA's architectures.

use super::{Arch, Target};
use crate::DType::{self, *};
use crate::internal::index::Shape;
use crate::internal::instruction::{Family, Instruction};

/// The PTX targets that kernels are written for, oldest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Sm {
    /// Turing: `mma.sync` and `ldmatrix`.
    Sm75,
    /// Ampere: `cp.async`, and tensor cores for bf16, tf32 and f64.
    Sm80,
    /// Ada: 8-bit floats. Cards newer than Hopper run these kernels too.
    Sm89,
    /// Hopper alone: TMA, `wgmma` and clusters.
    Sm90a,
}

/// A version of the PTX language, as major and minor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PtxVersion(pub u32, pub u32);

impl std::fmt::Display for PtxVersion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl Sm {
    pub const ALL: [Self; 4] = [Self::Sm75, Self::Sm80, Self::Sm89, Self::Sm90a];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Sm75 => "sm_75",
            Self::Sm80 => "sm_80",
            Self::Sm89 => "sm_89",
            Self::Sm90a => "sm_90a",
        }
    }

    /// Whether a card of this compute capability runs this target's PTX.
    pub fn runs_on(self, capability: (u32, u32)) -> bool {
        match self {
            Self::Sm75 => capability >= (7, 5),
            Self::Sm80 => capability >= (8, 0),
            Self::Sm89 => capability >= (8, 9),
            Self::Sm90a => capability == (9, 0),
        }
    }

    /// The oldest PTX that has all that this target's kernels use, if they multiply with
    /// `instruction`. The versions are those of the PTX ISA's notes on each instruction.
    pub fn ptx_version(self, instruction: Option<Instruction>) -> PtxVersion {
        let target = match self {
            Self::Sm75 => PtxVersion(6, 5),
            Self::Sm80 => PtxVersion(7, 0),
            // For its conversions to 8-bit floats.
            Self::Sm89 => PtxVersion(8, 1),
            Self::Sm90a => PtxVersion(8, 0),
        };
        target.max(match instruction {
            Some(it) if it.family == Family::MmaSync && it.sums_short() => PtxVersion(8, 4),
            Some(it) if it.family == Family::Wgmma && it.sparse => PtxVersion(8, 2),
            Some(it) if it.sparse => PtxVersion(7, 1),
            _ => target,
        })
    }

    /// The T4, the A100, the RTX 4090 and the H100 SXM.
    pub fn typical(self) -> Target {
        match self {
            Self::Sm75 => self.target(40, 65_536),
            Self::Sm80 => self.target(108, 166_912),
            Self::Sm89 => self.target(128, 101_376),
            Self::Sm90a => self.target(132, 232_448),
        }
    }

    /// A card with this many multiprocessors, and this much shared memory for a block that opts in.
    pub fn target(self, units: u32, smem_per_block: u32) -> Target {
        Target {
            arch: Arch::Nvidia(self),
            smem_per_block,
            threads_per_block: 1024,
            wave_sizes: [32, 32],
            units,
            instructions: self.instructions(),
            limits: None,
        }
    }

    /// The same card under a driver that compiles PTX up to `newest`, without the instructions that
    /// came later. It is `None` if the target itself did.
    pub fn target_up_to(self, newest: PtxVersion, units: u32, smem: u32) -> Option<Target> {
        let mut target = self.target(units, smem);
        target.instructions.retain(|&it| self.ptx_version(Some(it)) <= newest);
        (self.ptx_version(None) <= newest).then_some(target)
    }

    fn instructions(self) -> Vec<Instruction> {
        let row = |family: Family, [m, n, k]: [u32; 3], (a, b): (DType, DType)| {
            let accumulator = match a {
                F64 => F64,
                I8 => I32,
                _ => F32,
            };
            Instruction { family, shape: Shape::new(m, n, k), a, b, accumulator, sparse: false }
        };
        let mma = |shape, dtype| row(Family::MmaSync, shape, (dtype, dtype));
        // Since Ampere, an instruction takes 32 bytes of k.
        let full_depth =
            |family, m, n, types: (DType, DType)| row(family, [m, n, 32 / types.0.size()], types);
        let ampere = [F16, Bf16, F32, I8].map(|dtype| (dtype, dtype));
        let eight_bit = [(Fp8, Fp8), (Bf8, Bf8), (Fp8, Bf8), (Bf8, Fp8)];
        let mma_sync = |types| full_depth(Family::MmaSync, 16, 8, types);
        let wgmma = |types| full_depth(Family::Wgmma, 64, 256, types);
        // A sparse instruction takes twice the k.
        let sparse = |dense: Instruction| Instruction {
            shape: Shape { k: 2 * dense.shape.k, ..dense.shape },
            sparse: true,
            ..dense
        };
        let sparse_types = [F16, Bf16, I8].map(|dtype| (dtype, dtype));
        let mma_sp = sparse_types.map(mma_sync).map(sparse);
        match self {
            Self::Sm75 => vec![mma([16, 8, 8], F16), mma([8, 8, 16], I8)],
            Self::Sm80 => [&ampere.map(mma_sync)[..], &[mma([8, 8, 4], F64)], &mma_sp].concat(),
            Self::Sm89 => [Self::Sm80.instructions(), eight_bit.map(mma_sync).into()].concat(),
            Self::Sm90a => {
                let types = ampere.into_iter().chain(eight_bit);
                let both = types.flat_map(|types| [wgmma(types), mma_sync(types)]);
                both.chain([mma([16, 8, 4], F64)])
                    .chain(mma_sp)
                    .chain(sparse_types.map(wgmma).map(sparse))
                    .collect()
            }
        }
    }
}
