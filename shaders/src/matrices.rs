//! The two spellings of cooperative matrices, which WGSL hasn't yet standardised.

use anygemm_core::internal::index::Shape;
use anygemm_core::internal::instruction::Instruction;

use crate::code::{Code, Index, wgsl};

#[derive(Clone, Copy)]
pub(crate) enum Spelling {
    Wgpu,
    Chromium,
}

impl Spelling {
    pub fn of(code: &Code) -> Self {
        if code.is_for_browsers() { Self::Chromium } else { Self::Wgpu }
    }

    pub const fn extension(self) -> &'static str {
        match self {
            Self::Wgpu => "wgpu_cooperative_matrix",
            Self::Chromium => "chromium_experimental_subgroup_matrix",
        }
    }

    /// Declares the types `Rows`, `Cols` and `Sums`.
    pub fn declare(self, code: &Code, instruction: Instruction) {
        let Shape { m, n, k } = instruction.shape;
        for (alias, dtype, role, side, [rows, cols]) in [
            ("Rows", instruction.a, "A", "left", [m, k]),
            ("Cols", instruction.b, "B", "right", [k, n]),
            ("Sums", instruction.accumulator, "C", "result", [m, n]),
        ] {
            let matrix = match self {
                Self::Wgpu => format!("coop_mat{cols}x{rows}<{dtype}, {role}>"),
                Self::Chromium => format!("subgroup_matrix_{side}<{dtype}, {cols}, {rows}>"),
            };
            wgsl!(code, "alias {alias} = {matrix};");
        }
    }

    /// Reads a `matrix` whose lines are `pitch` elements of `array` apart.
    pub fn load(self, matrix: &str, by_rows: bool, array: &str, at: Index, pitch: u32) -> String {
        match self {
            Self::Wgpu => {
                let load = if by_rows { "coopLoadT" } else { "coopLoad" };
                format!("{load}<{matrix}>(&{array}[{at}], {pitch}u)")
            }
            Self::Chromium => {
                let order = if by_rows { "row_major" } else { "col_major" };
                format!("subgroupMatrixLoad<{matrix}, {order}>(&{array}, {at}, {pitch}u)")
            }
        }
    }

    /// Writes `sums` row by row.
    pub fn store(self, sums: &str, array: &str, at: &str, pitch: &str) -> String {
        match self {
            Self::Wgpu => format!("coopStoreT({sums}, &{array}[{at}], {pitch})"),
            Self::Chromium => {
                format!("subgroupMatrixStore<row_major>(&{array}, {at}, {sums}, {pitch})")
            }
        }
    }
}
