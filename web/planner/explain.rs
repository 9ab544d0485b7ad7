//! A kernel, as the demo's explorer shows it.

use anygemm_core::internal::plan::{Choice, Kernel};
use anygemm_core::internal::smem::SmemTile;
use anygemm_core::internal::target::Target;
use anygemm_core::{DType, Description, Result, SmemLayout};
use serde::Serialize;

#[derive(Serialize)]
pub struct Explanation {
    kernel: Description,
    source: String,
    tiles: Vec<Tile>,
}

/// A tile in shared memory.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Tile {
    holds: &'static str,
    dtype: DType,
    layout: SmemLayout,
    /// The axis along which its lines run.
    along: &'static str,
    line_bytes: u32,
    /// The byte at which each line starts.
    starts: Vec<u32>,
    bytes: u32,
}

impl Explanation {
    pub fn new(target: &Target, choice: &Choice) -> Result<Self> {
        let smem = choice.policy.smem;
        let [first, second] = if choice.swapped { [1, 0] } else { [0, 1] };
        let (names, axes) = (["A", "B"], ["m", "n"]);
        let staged = [(first, smem.a), (second, smem.b)].map(|(operand, tile)| {
            Tile::new(names[operand], if tile.k_major { "k" } else { axes[operand] }, tile)
        });
        let sums = smem.staging.map(|staging| Tile::new("sums", axes[second], staging.tile));
        Ok(Self {
            kernel: choice.describe(target),
            source: anygemm_shaders::emit(target, &Kernel::Product(choice.policy))?.source,
            tiles: staged.into_iter().filter(|_| smem.stages > 0).chain(sums).collect(),
        })
    }
}

impl Tile {
    fn new(holds: &'static str, along: &'static str, tile: SmemTile) -> Self {
        let (SmemTile { dtype, layout, .. }, size) = (tile, tile.dtype.size());
        let starts = (0..tile.lines()).map(|line| tile.offset_in_line(line, 0) * size).collect();
        let (line_bytes, bytes) = (tile.line_length() * size, tile.size());
        Self { holds, dtype, layout, along, line_bytes, starts, bytes }
    }
}
