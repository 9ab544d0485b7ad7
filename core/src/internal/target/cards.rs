//! NVIDIA's cards, by compute capability. The driver tells their clocks and sizes, but not their rates.

use super::Peaks;

/// What the cards of one compute capability have in each multiprocessor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Card {
    pub capability: (u32, u32),
    /// What a block may opt in to.
    pub smem_per_block: u32,
    /// As in [`Peaks`]. The rates are those of NVIDIA's whitepapers, for sums in f32.
    fma: [u32; 2],
    matrix: [u32; 2],
    matrix_from_smem: u32,
    matrix_i8: Option<u32>,
    /// Whether `mma.sync` has no 8-bit floats, so that the assembler widens them to f16.
    pub widens_fp8: bool,
}

const fn card(capability: (u32, u32), smem_kib: u32, fma: [u32; 2], matrix: [u32; 2]) -> Card {
    let smem_per_block = smem_kib << 10;
    Card {
        capability,
        smem_per_block,
        fma,
        matrix,
        matrix_from_smem: 0,
        matrix_i8: None,
        widens_fp8: false,
    }
}

/// A card whose full rate is for other instructions than `mma.sync`.
const fn large(capability: (u32, u32), fma: [u32; 2], matrix: [u32; 2]) -> Card {
    Card { widens_fp8: true, ..card(capability, 227, fma, matrix) }
}

/// Parts of the names of the TU116 and TU117. These have no tensor cores, and run `mma.sync` slowly on other units.
const WITHOUT_TENSOR_CORES: [&str; 11] = [
    "GTX 16", "MX450", "MX550", "CMP 30HX", " T400", " T500", " T550", " T600", " T1000", " T1200",
    " T2000",
];

impl Card {
    pub const ALL: [Self; 11] = [
        // T4, RTX 20
        card((7, 5), 64, [64, 2], [512, 2]),
        // A100, A30
        card((8, 0), 163, [64, 32], [1024, 64]),
        // A10, A40, RTX 30
        card((8, 6), 99, [128, 2], [512, 2]),
        // Orin
        card((8, 7), 163, [128, 2], [1024, 2]),
        // L4, L40S, RTX 40
        card((8, 9), 99, [128, 2], [512, 2]),
        // H100, H200. Their `mma.sync` reaches five eighths of what `wgmma` does.
        Card { matrix_from_smem: 2048, ..large((9, 0), [128, 64], [1280, 128]) },
        // B200. For Blackwell's larger chips, the rate of `mma.sync` is taken to be the A100's.
        large((10, 0), [128, 64], [1024, 64]),
        // B300
        large((10, 3), [128, 2], [1024, 2]),
        // Thor
        large((11, 0), [128, 2], [1024, 2]),
        // RTX PRO, RTX 50
        card((12, 0), 99, [128, 2], [512, 2]),
        // GB10
        card((12, 1), 99, [128, 2], [512, 2]),
    ];

    /// The card that the driver describes so, unless it is older than all. A capability that has no row takes the one before it.
    pub fn of(capability: (u32, u32), name: &str) -> Option<Self> {
        let mut card = Self::ALL.into_iter().rfind(|it| it.capability <= capability)?;
        if capability == (7, 5) && WITHOUT_TENSOR_CORES.iter().any(|it| name.contains(it)) {
            card.matrix[0] = card.fma[0] / 4;
        } else if name.contains("GeForce") {
            // They sum in f32 at half the speed of their twins, but integers as fast.
            card.matrix_i8 = Some(2 * card.matrix[0]);
            card.matrix[0] /= 2;
        }
        Some(Self { capability, ..card })
    }

    pub const fn peaks(&self, megahertz: u32, memory_gb_per_s: u32) -> Peaks {
        let Self { fma, matrix, matrix_from_smem, matrix_i8, .. } = *self;
        Peaks { megahertz, memory_gb_per_s, fma, matrix, matrix_from_smem, matrix_i8 }
    }
}
