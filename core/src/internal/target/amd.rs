//! AMD's architectures.

use super::{Arch, Capabilities, Peaks, Target};
use crate::DType::*;
use crate::internal::instruction::{Cores, Family, Instruction};

/// The families of cards that HIP kernels are written for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Gfx {
    /// CDNA 2: the MI200 series.
    Gfx90a,
    /// CDNA 3: the MI300 series. Its 8-bit floats aren't OCP's, so those are widened to f16.
    Gfx942,
    /// CDNA 4: the MI350 series. It runs CDNA 3's instructions, without xf32 but with OCP's floats.
    Gfx950,
    /// RDNA 3 and 3.5.
    Gfx1100,
    /// RDNA 4.
    Gfx1201,
    /// Any other card. Its kernels use no matrix instruction, and assume no size of wave.
    Other,
}

/// All that is known of a family by its name.
struct Row {
    name: &'static str,
    cores: Option<Cores>,
    /// A typical card's compute units, which HIP counts in pairs on RDNA, and its shared memory for a block.
    typical: [u32; 2],
    least_hip: (i32, i32),
}

impl Gfx {
    /// Those that can be named as a target.
    pub const NAMED: [Self; 5] =
        [Self::Gfx90a, Self::Gfx942, Self::Gfx950, Self::Gfx1100, Self::Gfx1201];

    /// The typical cards are the MI210, the MI300X, the MI355X, the RX 7900 XTX and the RX 9070 XT.
    const fn row(self) -> Row {
        let (name, cores, typical, least_hip) = match self {
            Self::Gfx90a => ("gfx90a", Some(Cores::Cdna2), [104, 65_536], (6, 0)),
            Self::Gfx942 => ("gfx942", Some(Cores::Cdna3), [304, 65_536], (6, 0)),
            Self::Gfx950 => ("gfx950", Some(Cores::Cdna3), [256, 163_840], (7, 0)),
            Self::Gfx1100 => ("gfx1100", Some(Cores::Rdna3), [48, 65_536], (6, 0)),
            Self::Gfx1201 => ("gfx1201", Some(Cores::Rdna4), [32, 65_536], (6, 3)),
            Self::Other => ("gfx-other", None, [32, 65_536], (6, 0)),
        };
        Row { name, cores, typical, least_hip }
    }

    pub const fn name(self) -> &'static str {
        self.row().name
    }

    /// The oldest HIP whose compiler knows the family.
    pub const fn least_hip(self) -> (i32, i32) {
        self.row().least_hip
    }

    /// The family of a card whose driver gives this name, such as `gfx942:sramecc+:xnack-`.
    pub fn of(arch_name: &str) -> Self {
        match arch_name.split(':').next().unwrap_or_default() {
            "gfx90a" => Self::Gfx90a,
            "gfx942" => Self::Gfx942,
            "gfx950" => Self::Gfx950,
            name if name.starts_with("gfx110") || name.starts_with("gfx115") => Self::Gfx1100,
            "gfx1200" | "gfx1201" => Self::Gfx1201,
            _ => Self::Other,
        }
    }

    /// Those of the typical card, from its data sheet. HIP gives a memory's clock, but not how many
    /// bits each of its cycles moves.
    const fn peaks(self) -> Peaks {
        let (megahertz, memory_gb_per_s, matrix) = match self {
            Self::Gfx90a => (1700, 1600, 512),
            Self::Gfx942 => (2100, 5300, 1024),
            Self::Gfx950 => (2400, 8000, 1024),
            Self::Gfx1100 => (2500, 960, 512),
            Self::Gfx1201 | Self::Other => (2970, 640, 1024),
        };
        // RDNA's pair of compute units has four SIMDs of 32 lanes.
        let lanes =
            if matches!(self, Self::Gfx90a | Self::Gfx942 | Self::Gfx950) { 64 } else { 128 };
        Peaks {
            megahertz,
            memory_gb_per_s,
            fma: [lanes, 16],
            matrix: [matrix, matrix / 4],
            matrix_from_smem: 0,
            matrix_i8: None,
        }
    }

    /// How many times faster its matrix cores multiply 8-bit inputs than f16, by the data sheets.
    pub const fn byte_speedup(self) -> u32 {
        if matches!(self, Self::Gfx942 | Self::Gfx950 | Self::Gfx1201) { 2 } else { 1 }
    }

    /// The bytes that a compute unit's shared memory moves in a cycle. RDNA's pair has two sets of banks.
    pub const fn smem_bytes_per_cycle(self) -> u32 {
        if matches!(self, Self::Gfx90a | Self::Gfx942) { 128 } else { 256 }
    }

    pub fn typical(self) -> Target {
        let [units, smem] = self.row().typical;
        self.target(units, smem)
    }

    /// A card with this many compute units, and this much shared memory for a block.
    pub fn target(self, units: u32, smem_per_block: u32) -> Target {
        Target {
            arch: Arch::Amd(self),
            smem_per_block,
            threads_per_block: 1024,
            wave_sizes: self.row().cores.map_or([32, 64], |cores| [cores.wave_size(); 2]),
            units,
            peaks: self.peaks(),
            instructions: self.instructions(),
            can: Capabilities::default(),
            limits: None,
        }
    }

    /// All are 16×16. Of two for f32, the deeper one reads it as tf32.
    fn instructions(self) -> Vec<Instruction> {
        let Some(cores) = self.row().cores else { return Vec::new() };
        let row = |k, a, b| Instruction::matrix(Family::Amd(cores), [16, 16, k], (a, b));
        let dense = |k, dtype| row(k, dtype, dtype);
        let sparse = |k, dtype| Instruction { sparse: true, ..dense(k, dtype) };
        let eight_bit =
            |k| [(Fp8, Fp8), (Bf8, Bf8), (Fp8, Bf8), (Bf8, Fp8)].map(|(a, b)| row(k, a, b));
        let (halves, wide) = ([dense(16, F16), dense(16, Bf16)], [dense(4, F32), dense(4, F64)]);
        let sparse_halves = [sparse(32, F16), sparse(32, Bf16)];
        let cdna3 = [&halves[..], &wide, &sparse_halves, &[dense(32, I8), sparse(64, I8)]].concat();
        match self {
            Self::Gfx90a => [&halves[..], &wide, &[dense(16, I8)]].concat(),
            Self::Gfx942 => [&cdna3[..], &[dense(8, F32)]].concat(),
            Self::Gfx950 => [&cdna3[..], &eight_bit(32)].concat(),
            Self::Gfx1201 => {
                [&halves[..], &sparse_halves, &eight_bit(16), &[dense(16, I8), sparse(32, I8)]]
                    .concat()
            }
            _ => [&halves[..], &[dense(16, I8)]].concat(),
        }
    }
}
