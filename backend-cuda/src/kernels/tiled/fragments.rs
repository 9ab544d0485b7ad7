//! Reads the fragments of `mma.sync` from shared memory.
//!
//! Every shape and type has the same fragments, in terms of *blocks*. A block of A or B is 8 rows by
//! 4 registers' worth of k: lane l holds register l mod 4 of row l div 4. A block of sums is 8×8, a
//! pair to each lane. An instruction's operands list their blocks down the rows first.

use anygemm_core::DType;
use anygemm_core::internal::packing::VECTOR_BYTES;
use anygemm_core::internal::smem::SmemTile;

use crate::kernels::shared::Cursor;
use crate::ptx::{Address, Ptx, Type, Value};

pub const BLOCK_ROWS: u32 = 8;

/// Registers, one for each block, by the block's row.
pub type Blocks<'k> = Vec<Vec<Value<'k>>>;

/// New registers for so many blocks, down and across.
pub fn blocks(ptx: &Ptx, ty: Type, [down, across]: [u32; 2]) -> Blocks<'_> {
    (0..down).map(|_| ptx.registers(ty, across)).collect()
}

/// One operand, as a wave reads it.
pub struct Side<'k> {
    tile: SmemTile,
    place: Place<'k>,
    /// The k of a block, and of a slice.
    block_depth: u32,
    slice_depth: u32,
    /// The blocks down and across that one instruction reads.
    group: [u32; 2],
    /// Whether a group is listed across first, which is how the instruction takes B.
    across_first: bool,
    pub sets: Vec<Blocks<'k>>,
}

/// The lane's place in a stage.
enum Place<'k> {
    Tile(Cursor<'k>),
    /// The bytes to its vector, among lines of vectors.
    Packed(Value<'k>),
}

impl<'k> Side<'k> {
    /// `is_packed` if the stage has sparse weights, and `tile` only gives the shape of what they keep.
    pub fn new(
        tile: SmemTile,
        is_packed: bool,
        [first_row, first_k]: [Value<'k>; 2],
        [rows, slice_depth]: [u32; 2],
        across_first: bool,
        sets: u32,
    ) -> Self {
        let (ptx, lane) = (first_row.ptx, first_row.ptx.lane());
        let block_depth = 4 * (4 / tile.dtype.size()).max(1);
        let [down, across] = [rows / BLOCK_ROWS, slice_depth / block_depth];
        let (group, [row, k]) = if has_ldmatrix(&tile) {
            // Each eight lanes give the lines of one of up to four blocks.
            let group = [down.min(4 / across), across];
            let (block, line) = (lane / 8, lane % 8);
            let (i, j) = if across_first {
                (block / across % group[0], block % across)
            } else {
                (block % group[0], block / group[0] % across)
            };
            let (row, k) = (i * BLOCK_ROWS, j * block_depth);
            (group, if tile.k_major { [row + line, k] } else { [row, k + line] })
        } else {
            ([1, 1], [lane / 4, lane % 4])
        };
        let ty = if tile.dtype == DType::F64 { Type::F64 } else { Type::U32 };
        let sets = (0..sets).map(|_| blocks(ptx, ty, [down, across])).collect();
        Self {
            tile,
            place: match is_packed {
                true => {
                    Place::Packed((k / block_depth * tile.rows + first_row + row) * VECTOR_BYTES)
                }
                false => Place::Tile(Cursor::new(tile, [first_row + row, first_k + k])),
            },
            block_depth,
            slice_depth,
            group,
            across_first,
            sets,
        }
    }

    pub fn read(&self, stage: Value<'k>, slice: u32, set: usize) {
        let (ptx, [down, across]) = (stage.ptx, self.group);
        for (i, rows) in (0..).step_by(down as usize).zip(self.sets[set].chunks(down as usize)) {
            for j in (0..rows[0].len() as u32).step_by(across as usize) {
                let [row, k] = [i * BLOCK_ROWS, slice * self.slice_depth + j * self.block_depth];
                let address = match self.place {
                    Place::Tile(cursor) => cursor.at(stage, [row, k]),
                    Place::Packed(offset) => Address::shared(stage + offset)
                        .plus((k / self.block_depth * self.tile.rows + row) * VECTOR_BYTES),
                };
                if has_ldmatrix(&self.tile) {
                    let registers =
                        if self.across_first { rows.concat() } else { down_first(rows) };
                    address.load_matrices(&registers, !self.tile.k_major);
                } else {
                    address.load_into(&[rows[0][j as usize]], self.tile.dtype.size(), ptx.always());
                }
            }
        }
    }

    /// The tensor cores would truncate f32 to tf32, which biases the sums.
    pub fn round_to_tf32(&self, set: usize) {
        for register in self.sets[set].iter().flatten().filter(|_| self.tile.dtype == DType::F32) {
            register.ptx.emit(format_args!("cvt.rna.tf32.f32 {register}, {register}"));
        }
    }
}

/// `ldmatrix` moves 32-bit words, and transposes only 16-bit elements.
fn has_ldmatrix(tile: &SmemTile) -> bool {
    tile.dtype.size() == 2 || (tile.k_major && tile.dtype.size() <= 4)
}

pub fn down_first<'k>(rows: &[Vec<Value<'k>>]) -> Vec<Value<'k>> {
    (0..rows[0].len()).flat_map(|j| rows.iter().map(move |row| row[j])).collect()
}
