//! The kernels that follow a list of steps, and multiply with `mma.sync` or with FMAs.

use super::{RESERVED_SMEM, instruction, packed_stage, vectors};
use crate::internal::batch::Batching;
use crate::internal::index::{Axis, Shape};
use crate::internal::instruction::{Family, Instruction};
use crate::internal::policy::{Access, Aliasing, Mainloop, Placed, Policy};
use crate::internal::select::Operands;
use crate::internal::smem::{Smem, SmemTile, VECTOR_BYTES};
use crate::internal::target::Target;
use crate::{DType, Schedule, SmemLayout};

/// The geometry of a kernel.
#[derive(Clone, Copy)]
struct Row {
    schedule: Schedule,
    tile: [u32; 2],
    wave_tile: [u32; 2],
    /// The tile's k, in bytes of the instruction's input.
    depth_bytes: u32,
    stages: u32,
    /// Blocks whose registers fit a multiprocessor, with 32-bit accumulators.
    blocks: u32,
}

const fn row(
    schedule: Schedule,
    tile: [u32; 2],
    wave_tile: [u32; 2],
    depth_bytes: u32,
    stages: u32,
    blocks: u32,
) -> Row {
    Row { schedule, tile, wave_tile, depth_bytes, stages, blocks }
}

use Schedule::{Basic, DoubleBuffer, Multistage};

/// The first row of each table is the general kernel.
const MMA: &[Row] = &[
    row(DoubleBuffer, [64, 64], [32, 32], 64, 2, 2),
    row(DoubleBuffer, [128, 128], [64, 32], 64, 2, 1),
    row(Basic, [64, 64], [32, 32], 64, 1, 2),
    row(Multistage, [128, 256], [64, 64], 64, 4, 1),
    row(Multistage, [128, 128], [64, 64], 64, 4, 2),
    row(Multistage, [64, 128], [32, 64], 128, 3, 2),
    row(Multistage, [64, 64], [32, 32], 128, 4, 3),
    row(Multistage, [64, 16], [16, 16], 256, 4, 3),
];

/// For sums that take twice the registers: f64, and the 8-bit floats with their promotion.
const MMA_WIDE_SUMS: &[Row] = &[
    row(DoubleBuffer, [64, 64], [32, 32], 64, 2, 1),
    row(Basic, [64, 64], [32, 32], 64, 1, 1),
    row(Multistage, [128, 128], [64, 32], 128, 3, 1),
    row(Multistage, [128, 64], [64, 32], 128, 3, 2),
    row(Multistage, [64, 64], [32, 32], 128, 3, 2),
    row(Multistage, [64, 16], [16, 16], 128, 4, 3),
];

/// A wave's 32 threads stand in 8 rows of 4.
const FMA: &[Row] = &[
    row(DoubleBuffer, [64, 64], [32, 16], 64, 2, 2),
    row(DoubleBuffer, [128, 128], [64, 32], 64, 2, 2),
    row(DoubleBuffer, [128, 64], [64, 32], 64, 2, 3),
    row(DoubleBuffer, [64, 16], [32, 16], 64, 2, 4),
    row(Basic, [64, 64], [32, 16], 64, 1, 2),
];

const FMA_WIDE_SUMS: &[Row] =
    &[row(DoubleBuffer, [64, 64], [32, 16], 64, 2, 1), row(Basic, [64, 64], [32, 16], 64, 1, 1)];

/// For `mma.sp`. A stage has 128 bytes of the dense operand's k.
const SPARSE_MMA: &[Row] = &[
    row(Multistage, [128, 128], [64, 32], 128, 3, 1),
    row(Multistage, [64, 64], [32, 32], 128, 3, 3),
    row(Multistage, [64, 16], [16, 16], 128, 6, 3),
];

/// For batches of small matrices, of which a multiprocessor should hold many at once.
const SMALL_MMA: Row = row(Basic, [32, 32], [16, 32], 64, 1, 10);
const SMALL_FMA: Row = row(Basic, [32, 16], [32, 16], 64, 1, 16);

/// The instruction for these operands, and its table.
fn table(target: &Target, operands: &Operands) -> (Instruction, &'static [Row]) {
    let accumulator = operands.types.accumulator;
    match instruction(target, Family::MmaSync, false, operands) {
        Some(mma) if mma.sums_short() || accumulator == DType::F64 => (mma, MMA_WIDE_SUMS),
        Some(mma) => (mma, MMA),
        None if accumulator == DType::F64 || operands.types.scale_blocks.is_some() => {
            (Instruction::fma(accumulator), FMA_WIDE_SUMS)
        }
        None => (Instruction::fma(accumulator), FMA),
    }
}

pub(super) fn general(target: &Target, operands: &Operands) -> Policy {
    let (instruction, rows) = table(target, operands);
    let policy = policy(target, operands, instruction, rows[0]);
    let [a, b, c, d] = [policy.a, policy.b, policy.c, policy.d].map(Access::by_elements);
    Policy { a, b, c, d, ..policy }
}

pub(super) fn policies(target: &Target, operands: &Operands) -> Vec<Policy> {
    let (instruction, rows) = table(target, operands);
    let types = operands.types;
    // Weights are decoded in registers, on their way to shared memory.
    let copies = target.can.copy_async && types.weights.is_none();
    let rows = rows.iter().copied().filter(|row| row.schedule != Multistage || copies);
    // Block scales take a register for each of a thread's rows.
    let rows = rows.filter(|row| types.scale_blocks.is_none() || row.wave_tile[0] <= 32);
    let small = if instruction.family == Family::Fma { SMALL_FMA } else { SMALL_MMA };
    let small = (types.batching == Batching::Strided).then_some(small);
    let dense = rows.chain(small).map(|row| (instruction, row));
    // The hardware's sparse operand is its A.
    let mma_sp = self::instruction(target, Family::MmaSync, true, operands)
        .filter(|_| types.sparse() == Some(Axis::M));
    let sparse = mma_sp.into_iter().flat_map(|mma| SPARSE_MMA.iter().map(move |&row| (mma, row)));
    dense
        .chain(sparse)
        .map(|(instruction, row)| policy(target, operands, instruction, row))
        .collect()
}

fn policy(target: &Target, operands: &Operands, instruction: Instruction, row: Row) -> Policy {
    let ([m, n], [wave_m, wave_n]) = (row.tile, row.wave_tile);
    let tile = Shape::new(m, n, row.depth_bytes / instruction.a.size());
    let threads = 32 * (m / wave_m) * (n / wave_n);
    let by_fma = instruction.family == Family::Fma;

    let load = |operand: Placed, rows: u32| {
        let size = operand.layout.dtype().size();
        // As wide as leaves every thread a vector, and lands in one once it is converted.
        let pack = (rows * tile.k / threads).min(VECTOR_BYTES / instruction.a.size());
        if operand.layout.format().is_some() && !instruction.sparse {
            // A decoder's threads stand along the columns, and each writes neighbours along k.
            return Access::elements(if by_fma { operand.major() } else { Axis::K }).packed(pack);
        }
        if row.schedule == Multistage {
            // `cp.async` can't transpose, and `ldmatrix` can't transpose bytes.
            // Of sparse weights, a thread copies one vector of the values that are kept.
            let (access, kept) =
                (vectors(operands, operand, size > 1), 2 * VECTOR_BYTES / instruction.a.size());
            return if operand.layout.format().is_some() { access.packed(kept) } else { access };
        }
        operands.access_or_elements(operand, Access::vectors(operand.major(), pack * size))
    };
    let (a, b) = (load(operands.a, m), load(operands.b, n));
    let stage = |dtype: DType, rows: u32, access: Access| {
        let k_major = !by_fma && (access.along == Axis::K || dtype.size() == 1);
        let (layout, vector_bytes) = match dtype.size() {
            // FMAs read vectors along m and n. Padding spreads out the stores that transpose.
            _ if by_fma && access.along == Axis::K => (SmemLayout::Padded, VECTOR_BYTES),
            _ if by_fma => (SmemLayout::Plain, VECTOR_BYTES),
            // Without `ldmatrix`, a wave reads 32 bytes from each of four lines at once.
            8 => (SmemLayout::Padded, 32),
            4 if !k_major => (SmemLayout::Padded, 32),
            _ => (SmemLayout::Xor, VECTOR_BYTES),
        };
        SmemTile { layout, dtype, rows, depth: tile.k, k_major, vector_bytes }
    };
    let packed = operands.types.packings()[0].filter(|_| instruction.sparse);
    let stage_a =
        packed.map_or(stage(instruction.a, m, a), |packing| packed_stage(packing, m, tile.k));
    let smem = Smem::new(stage_a, stage(instruction.b, n, b), row.stages);

    // A thread holds runs of four neighbours in a row of D under FMAs, and of two under `mma.sync`.
    let store = |matrix: Placed| {
        let bytes = if by_fma { 4 } else { 2 } * matrix.layout.dtype().size();
        operands.access_or_elements(matrix, Access::vectors(Axis::N, bytes.min(VECTOR_BYTES)))
    };
    let fitting = (target.smem_per_block + RESERVED_SMEM) / (smem.size() + RESERVED_SMEM);
    // Single elements each take a register and an address of their own.
    let gathers = a.vector_bytes.is_none() || b.vector_bytes.is_none();
    let promotes = instruction.sums_short() || operands.types.scale_blocks.is_some();
    let crowded =
        gathers || (row.blocks > 4 && (promotes || instruction.accumulator == DType::F64));
    let blocks = if crowded { row.blocks.div_ceil(2) } else { row.blocks };
    Policy {
        schedule: row.schedule,
        types: operands.types,
        instruction,
        tile,
        wave_tile: Shape::new(wave_m, wave_n, instruction.shape.k),
        threads,
        blocks_per_unit: blocks.min(fitting).max(1),
        smem,
        a,
        b,
        c: store(operands.c),
        d: store(operands.d),
        partials: false,
        aliasing: Aliasing::Any,
        mainloop: Mainloop::Stepped {
            slots: (row.schedule != Multistage).into(),
            thread_tile: by_fma.then_some([wave_m / 8, wave_n / 4]),
            promotes,
        },
    }
}
