//! Multiplying with `mma.sync`.
//!
//! Every shape and type has the same fragments, in terms of *blocks*. A block of A or B is 8 rows by
//! 4 registers' worth of k: lane l holds register l mod 4 of row l div 4. A block of sums is 8×8, a
//! pair to each lane. An instruction's operands list their blocks down the rows first.
//!
//! Under `mma.sp`, A is the half that is kept, and each instruction takes a word of metadata too.

use anygemm_core::DType;
use anygemm_core::internal::instruction::{Instruction, nvidia_accumulator_pair};
use anygemm_core::internal::packing::VECTOR_BYTES;
use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::smem::SmemTile;

use super::Multiplier;
use crate::kernels::epilogue::Run;
use crate::kernels::shared::Cursor;
use crate::kernels::sparse::Metadata;
use crate::ptx::{Address, Type, Value, vector};

const BLOCK_ROWS: u32 = 8;

/// Registers, one for each block, by the block's row.
type Blocks<'k> = Vec<Vec<Value<'k>>>;

/// One operand, as a wave reads it.
struct Side<'k> {
    tile: SmemTile,
    place: Place<'k>,
    /// The k of a block, and of a slice.
    block_depth: u32,
    slice_depth: u32,
    /// The blocks down and across that one instruction reads.
    group: [u32; 2],
    /// Whether a group is listed across first, which is how the instruction takes B.
    across_first: bool,
    sets: Vec<Blocks<'k>>,
}

/// The lane's place in a stage.
enum Place<'k> {
    Tile(Cursor<'k>),
    /// The bytes to its vector, among lines of vectors.
    Packed(Value<'k>),
}

impl<'k> Side<'k> {
    /// `is_packed` if the stage has sparse weights, and `tile` only gives the shape of what they keep.
    fn new(
        tile: SmemTile,
        is_packed: bool,
        first_row: Value<'k>,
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
        let sets =
            (0..sets).map(|_| (0..down).map(|_| ptx.registers(ty, across)).collect()).collect();
        Self {
            tile,
            place: match is_packed {
                true => {
                    Place::Packed((k / block_depth * tile.rows + first_row + row) * VECTOR_BYTES)
                }
                false => Place::Tile(Cursor::new(tile, [first_row + row, k])),
            },
            block_depth,
            slice_depth,
            group,
            across_first,
            sets,
        }
    }

    fn read(&self, stage: Value<'k>, slice: u32, set: usize) {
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
    fn round_to_tf32(&self, set: usize) {
        for register in self.sets[set].iter().flatten().filter(|_| self.tile.dtype == DType::F32) {
            register.ptx.emit(format_args!("cvt.rna.tf32.f32 {register}, {register}"));
        }
    }
}

/// `ldmatrix` moves 32-bit words, and transposes only 16-bit elements.
fn has_ldmatrix(tile: &SmemTile) -> bool {
    tile.dtype.size() == 2 || (tile.k_major && tile.dtype.size() <= 4)
}

fn down_first<'k>(rows: &[Vec<Value<'k>>]) -> Vec<Value<'k>> {
    (0..rows[0].len()).flat_map(|j| rows.iter().map(move |row| row[j])).collect()
}

pub struct Mma<'k> {
    instruction: Instruction,
    sides: [Side<'k>; 2],
    first: [Value<'k>; 2],
    /// For each row of blocks, a pair for each block.
    sums: Blocks<'k>,
    positions: Option<Positions<'k>>,
}

/// The metadata of a sparse A.
struct Positions<'k> {
    metadata: Metadata<'k>,
    /// The byte of a stage at which the records start.
    records: u32,
    /// For each set, a word for each instruction's rows.
    sets: Vec<Vec<Value<'k>>>,
}

impl<'k> Mma<'k> {
    /// For the wave whose part of the tile starts at `corner`.
    pub fn new(policy: &Policy, corner: [Value<'k>; 2], sets: u32) -> Self {
        let (ptx, wave, ty) = (corner[0].ptx, policy.wave_tile, Type::of(policy.types.accumulator));
        let (instruction, packing) = (policy.instruction, policy.types.packings()[0]);
        let positions = packing.filter(|_| instruction.sparse).map(|packing| Positions {
            metadata: Metadata::new(instruction.a, corner[0]),
            records: packing.staged(policy.tile.m)[0],
            sets: (0..sets)
                .map(|_| ptx.registers(Type::U32, wave.m / instruction.shape.m))
                .collect(),
        });
        let (a, depth) = match instruction.sparse {
            true => (
                SmemTile { dtype: instruction.a, depth: policy.tile.k / 2, ..policy.smem.a },
                wave.k / 2,
            ),
            false => (policy.smem.a, wave.k),
        };
        let pair = nvidia_accumulator_pair(ptx.lane());
        Self {
            instruction,
            positions,
            sides: [
                Side::new(a, instruction.sparse, corner[0], [wave.m, depth], false, sets),
                Side::new(policy.smem.b, false, corner[1], [wave.n, wave.k], true, sets),
            ],
            first: [corner[0] + pair[0], corner[1] + pair[1]],
            sums: (0..wave.m / BLOCK_ROWS).map(|_| ptx.zeros(ty, wave.n / 4)).collect(),
        }
    }
}

impl<'k> Multiplier<'k> for Mma<'k> {
    fn read(&self, stages: [Value<'k>; 2], slice: u32, set: usize) {
        self.sides.iter().zip(stages).for_each(|(side, stage)| side.read(stage, slice, set));
        if let Some(Positions { metadata, records, sets }) = &self.positions {
            let shape = self.instruction.shape;
            for (row, word) in (0..).step_by(shape.m as usize).zip(&sets[set]) {
                word.set(metadata.load(stages[0] + *records, row, slice * shape.k));
            }
        }
    }

    fn multiply(&self, set: usize) {
        self.sides.iter().for_each(|side| side.round_to_tf32(set));
        let (ptx, opcode) = (self.first[0].ptx, self.instruction.mnemonic());
        let [a, b] = [0, 1].map(|axis| &self.sides[axis].sets[set]);
        let down = (self.instruction.shape.m / BLOCK_ROWS) as usize;
        // Back and forth, so that each instruction shares an operand with the one before it.
        for (row, (a, sums)) in a.chunks(down).zip(self.sums.chunks(down)).enumerate() {
            let sparse = self.positions.as_ref().map(|it| format!(", {}, 0", it.sets[set][row]));
            let sparse = sparse.unwrap_or_default();
            for step in 0..b.len() {
                let col = if row % 2 == 0 { step } else { b.len() - 1 - step };
                let pairs: Vec<_> =
                    sums.iter().flat_map(|row| &row[2 * col..][..2]).copied().collect();
                let (sums, a, b) = (vector(&pairs), vector(&down_first(a)), vector(&b[col]));
                ptx.emit(format_args!("{opcode} {sums}, {a}, {b}, {sums}{sparse}"));
            }
        }
    }

    fn sums(&self) -> ([Value<'k>; 2], Vec<Run<'k>>) {
        let mut runs = Vec::new();
        for (i, row) in (0..).zip(&self.sums) {
            let run = |(j, pair): (u32, &[Value<'k>])| Run {
                at: [i * BLOCK_ROWS, j * 8],
                values: pair.to_vec(),
            };
            runs.extend((0..).zip(row.chunks(2)).map(run));
        }
        (self.first, runs)
    }
}
