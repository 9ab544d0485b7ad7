//! NVIDIA's architectures.

use std::ops::RangeInclusive;

use super::{Arch, Capabilities, Card, Target};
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

impl PtxVersion {
    /// The first that has `st.async`.
    pub const STORE_ASYNC: Self = Self(8, 1);
    /// The first that has `mma.sp::ordered_metadata`.
    pub const ORDERED_METADATA: Self = Self(8, 5);
}

impl std::fmt::Display for PtxVersion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// All that is known of a target by its name.
struct Row {
    name: &'static str,
    /// The compute capabilities that run its PTX.
    cards: RangeInclusive<(u32, u32)>,
    /// The oldest PTX that has all that every one of its kernels uses.
    ptx: PtxVersion,
    /// A typical card's name, and its multiprocessors, MHz and GB/s.
    typical: (&'static str, [u32; 3]),
    can: Capabilities,
}

impl Sm {
    pub const ALL: [Self; 4] = [Self::Sm75, Self::Sm80, Self::Sm89, Self::Sm90a];

    const fn row(self) -> Row {
        const ANY: (u32, u32) = (u32::MAX, 0);
        let turing = Capabilities {
            copy_async: false,
            overlap_launches: false,
            store_async: false,
            ordered_metadata: false,
            widens_fp8: false,
            round_pairs: &[],
        };
        let ampere = Capabilities { copy_async: true, round_pairs: &[F16, Bf16], ..turing };
        let ada = Capabilities { round_pairs: &[F16, Bf16, Fp8, Bf8], ..ampere };
        let hopper = Capabilities { overlap_launches: true, store_async: true, ..ada };
        let ada = Capabilities { ordered_metadata: true, ..ada };
        let (name, cards, (major, minor), typical, can) = match self {
            Self::Sm75 => ("sm_75", (7, 5)..=ANY, (6, 5), ("T4", [40, 1590, 320]), turing),
            Self::Sm80 => ("sm_80", (8, 0)..=ANY, (7, 0), ("A100", [108, 1410, 1555]), ampere),
            Self::Sm89 => {
                ("sm_89", (8, 9)..=ANY, (8, 1), ("GeForce RTX 4090", [128, 2520, 1008]), ada)
            }
            Self::Sm90a => {
                ("sm_90a", (9, 0)..=(9, 0), (8, 0), ("H100 SXM", [132, 1980, 3352]), hopper)
            }
        };
        Row { name, cards, ptx: PtxVersion(major, minor), typical, can }
    }

    pub const fn name(self) -> &'static str {
        self.row().name
    }

    /// Whether a card of this compute capability runs this target's PTX.
    pub fn runs_on(self, capability: (u32, u32)) -> bool {
        self.row().cards.contains(&capability)
    }

    /// The oldest PTX that has all that this target's kernels use, if they multiply with
    /// `instruction`. The versions are those of the PTX ISA's notes on each instruction.
    pub fn ptx_version(self, instruction: Option<Instruction>) -> PtxVersion {
        let target = self.row().ptx;
        target.max(match instruction {
            Some(it) if it.family == Family::MmaSync && it.sums_short() => PtxVersion(8, 4),
            Some(it) if it.family == Family::Wgmma && it.sparse => PtxVersion(8, 2),
            Some(it) if it.sparse => PtxVersion(7, 1),
            _ => target,
        })
    }

    pub fn typical(self) -> Target {
        let Row { typical: (name, sizes), cards, .. } = self.row();
        self.target(Card::of(*cards.start(), name).expect("each target has a card"), sizes)
    }

    /// On a card with so many multiprocessors, MHz and GB/s.
    pub fn target(self, card: Card, [units, megahertz, gb_per_s]: [u32; 3]) -> Target {
        Target {
            arch: Arch::Nvidia(self),
            smem_per_block: card.smem_per_block,
            threads_per_block: 1024,
            wave_sizes: [32, 32],
            units,
            peaks: card.peaks(megahertz, gb_per_s),
            instructions: self.instructions(),
            can: Capabilities { widens_fp8: card.widens_fp8, ..self.row().can },
            limits: None,
        }
    }

    /// The same card under a driver that compiles PTX up to `newest`, without the instructions that
    /// came later. It is `None` if the target itself did.
    pub fn target_up_to(self, newest: PtxVersion, card: Card, sizes: [u32; 3]) -> Option<Target> {
        let mut target = self.target(card, sizes);
        target.instructions.retain(|&it| self.ptx_version(Some(it)) <= newest);
        target.can.store_async &= PtxVersion::STORE_ASYNC <= newest;
        target.can.ordered_metadata &= PtxVersion::ORDERED_METADATA <= newest;
        (self.ptx_version(None) <= newest).then_some(target)
    }

    fn instructions(self) -> Vec<Instruction> {
        let row = Instruction::matrix;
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
