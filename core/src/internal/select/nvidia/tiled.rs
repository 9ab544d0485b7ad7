//! The kernels that follow a list of steps, and multiply with `mma.sync` or with FMAs.

use super::rows::*;
use super::{NARROW, RESERVED_SMEM, instruction, packed_stage, scales_sums, vectors};
use crate::Schedule::{DoubleBuffer, Multistage};
use crate::internal::batch::Batching;
use crate::internal::index::{Axis, Shape};
use crate::internal::instruction::{Family, Instruction};
use crate::internal::policy::{Access, Aliasing, Decoding, Mainloop, Placed, Policy};
use crate::internal::quantise::Quantised;
use crate::internal::select::Operands;
use crate::internal::share::RUN;
use crate::internal::smem::{Smem, SmemTile, VECTOR_BYTES};
use crate::internal::staged::StagedScales;
use crate::internal::target::Target;
use crate::{DType, SmemLayout};

/// The instructions for these operands, the fastest first. FMAs are among them unless tensor cores beat them.
fn instructions(target: &Target, operands: &Operands) -> Vec<Instruction> {
    let mma = instruction(target, Family::MmaSync, false, operands);
    let fma = Instruction::fma(operands.types.accumulator);
    mma.is_none_or(|it| target.emulates(it)).then_some(fma).into_iter().chain(mma).collect()
}

/// The rows that take any layout.
fn table(instruction: Instruction, operands: &Operands) -> &'static [Row] {
    let is_f64 = instruction.accumulator == DType::F64;
    match instruction.family {
        Family::Fma if is_f64 || operands.types.scale_blocks.is_some() => FMA_WIDE_SUMS,
        Family::Fma => FMA,
        _ if is_f64 || instruction.sums_short() || operands.types.split => MMA_WIDE_SUMS,
        _ => MMA,
    }
}

/// The rows that read only vectors, for cards whose fastest instruction is this one.
fn fast_rows(target: &Target, instruction: Instruction, operands: &Operands) -> Vec<Row> {
    let has_wgmma = self::instruction(target, Family::Wgmma, false, operands).is_some();
    if has_wgmma || instruction.family != Family::MmaSync || instruction.a.size() != 2 {
        return Vec::new();
    }
    match (operands.types.weights, target.can.copy_async) {
        (None, _) if operands.types.split => Vec::new(),
        (None, true) => DEEP_MMA.into(),
        (None, false) => TURING_MMA.into(),
        (Some((packing, Axis::M)), _) if packing.sparse().is_none() => {
            QUANTISED_MMA.iter().map(|&row| as_copied(target, row)).collect()
        }
        _ => Vec::new(),
    }
}

/// Without `cp.async`, a row's copies pass through registers.
fn as_copied(target: &Target, row: Row) -> Row {
    if target.can.copy_async { row } else { Row { schedule: DoubleBuffer, stages: [2, 2], ..row } }
}

/// The kernels for a quantised A, on cards whose fastest instruction for its bytes is `mma.sync`.
pub(super) fn of_bytes(target: &Target, operands: &Operands) -> Vec<Policy> {
    let (types, find) = (operands.types, |family| instruction(target, family, false, operands));
    let (Some(mut mma), None, Some(Quantised { group, .. })) =
        (find(Family::MmaSync), find(Family::Wgmma), types.quantised)
    else {
        return Vec::new();
    };
    // Integers also come at half the depth, which is that of the narrowest groups.
    if mma.a.is_integer() {
        mma.shape.k = mma.shape.k.min(group);
    }
    let rows = match types.weights {
        _ if mma.shape.k > group || (mma.sums_short() && target.can.widens_fp8) => &[],
        None => DENSE_BYTE_MMA,
        Some((_, Axis::M)) => QUANTISED_BYTE_MMA,
        Some(_) => &[],
    };
    rows.iter().map(|&row| policy(target, operands, mma, as_copied(target, row))).collect()
}

pub(super) fn general(target: &Target, operands: &Operands) -> Policy {
    let instruction = instructions(target, operands)[0];
    let policy = policy(target, operands, instruction, table(instruction, operands)[0]);
    let [a, b, c, d] = [policy.a, policy.b, policy.c, policy.d].map(Access::by_elements);
    Policy { a, b, c, d, ..policy }
}

pub(super) fn policies(target: &Target, operands: &Operands) -> Vec<Policy> {
    let (types, mut policies) = (operands.types, Vec::new());
    for instruction in instructions(target, operands) {
        // These rows decode weights on their way to shared memory.
        let copies = target.can.copy_async && types.weights.is_none();
        let rows = table(instruction, operands).iter().copied();
        let rows = rows.filter(|row| row.schedule != Multistage || copies);
        // Block scales take a register for each of a thread's rows.
        let rows = rows.filter(|row| types.scale_blocks.is_none() || row.wave_tile[0] <= 32);
        // Fragments that the assembler widens take twice the registers, so more waves share a tile,
        // and have a multiprocessor to themselves.
        let widens = target.can.widens_fp8 && instruction.sums_short();
        let rows = rows.map(|row| match row.wave_tile {
            [64, n] if widens => Row { wave_tile: [32, n], blocks: 1, ..row },
            _ => row,
        });
        let small = if instruction.family == Family::Fma { SMALL_FMA } else { SMALL_MMA };
        let small = (types.batching == Batching::Strided).then_some(small);
        let rows = rows.chain(small).chain(fast_rows(target, instruction, operands));
        policies.extend(rows.map(|row| policy(target, operands, instruction, row)));
    }
    // The hardware's sparse operand is its A.
    let mma_sp = instruction(target, Family::MmaSync, true, operands);
    if let Some(mma) = mma_sp.filter(|_| types.sparse() == Some(Axis::M)) {
        policies.extend(SPARSE_MMA.iter().map(|&row| policy(target, operands, mma, row)));
    }
    policies
}

fn policy(target: &Target, operands: &Operands, instruction: Instruction, row: Row) -> Policy {
    let ([m, n], [wave_m, wave_n], types) = (row.tile, row.wave_tile, operands.types);
    let tile = Shape::new(m, n, row.depth_bytes / instruction.a.size());
    let threads = 32 * row.teams * (m / wave_m) * (n / wave_n);
    let by_fma = instruction.family == Family::Fma;
    // The weights that are staged as they are packed.
    let packed = types.packings()[0].filter(|_| row.only_vectors);
    // A split A needs bare codes at any price. Past this width their sums would spill.
    let bare_width = if types.split { 2 * NARROW } else { NARROW };
    let decoding = match packed.filter(|_| !instruction.sparse) {
        None => Decoding::IntoStages,
        Some(_) if types.quantised.is_some() => Decoding::BareCodes,
        Some(it) if n <= bare_width && scales_sums(it, instruction) => Decoding::BareCodes,
        Some(_) => Decoding::IntoFragments,
    };

    let load = |operand: Placed, rows: u32| {
        let (size, is_packed) = (operand.layout.dtype().size(), operand.layout.format().is_some());
        // As wide as leaves every thread a vector, and lands in one once it is converted.
        let pack = (rows * tile.k / threads).min(VECTOR_BYTES / instruction.a.size());
        // `cp.async` can't transpose, and `ldmatrix` can't transpose bytes. A line of 8 rows is too short to swizzle.
        let as_it_is = || vectors(operands, operand, size > 1 && decoding == Decoding::IntoStages);
        match row.schedule {
            // A decoder's threads stand along the columns, and each writes neighbours along k.
            _ if is_packed && !row.only_vectors => {
                Access::elements(if by_fma { operand.major() } else { Axis::K }).packed(pack)
            }
            // Of sparse weights, a thread copies one vector of the values that are kept.
            _ if is_packed => as_it_is().packed(2 * VECTOR_BYTES / instruction.a.size()),
            Multistage => as_it_is(),
            // Only `cp.async` can end inside a vector.
            _ if row.only_vectors => Access { ragged: false, ..as_it_is() },
            _ => {
                operands.access_or_elements(operand, Access::vectors(operand.major(), pack * size))
            }
        }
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
    let stage_a =
        packed.map_or(stage(instruction.a, m, a), |packing| packed_stage(packing, m, tile.k));

    // A thread's run of neighbours in D. `mma.sync` leaves it pairs, and lanes trade those if four
    // lanes' wouldn't fill a sector.
    let trades =
        types.d.size() <= 2 && operands.d.allows(Access::vectors(Axis::N, RUN * types.d.size()), 0);
    let (along, run) = match decoding {
        Decoding::IntoStages => (Axis::N, if by_fma || trades { RUN } else { 2 }),
        _ => (Axis::M, RUN),
    };
    let store = |matrix: Placed| {
        let bytes = run * matrix.layout.dtype().size();
        operands.access_or_elements(matrix, Access::vectors(along, bytes.min(VECTOR_BYTES)))
    };
    // Single elements each take a register and an address of their own.
    let gathers = a.vector_bytes.is_none() || b.vector_bytes.is_none();
    // Groups are promoted as they are multiplied.
    let entries = types.quantised.and(StagedScales::of(&types, tile));
    let promotes = types.quantised.is_none()
        && decoding != Decoding::BareCodes
        && (instruction.sums_short() || types.split || types.scale_blocks.is_some());
    let crowded =
        gathers || (row.blocks > 4 && (promotes || instruction.accumulator == DType::F64));
    let blocks = if crowded { row.blocks.div_ceil(2) } else { row.blocks };
    let metadata = entries.map(|it| it.tile());
    let smem = Smem { metadata, ..Smem::new(stage_a, stage(instruction.b, n, b), 0) };
    let (blocks_per_unit, smem) = fill(target, smem, blocks, row.stages);
    Policy {
        schedule: row.schedule,
        types,
        instruction,
        tile,
        wave_tile: Shape::new(wave_m, wave_n, instruction.shape.k),
        threads,
        blocks_per_unit,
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
            teams: row.teams,
            decoding,
        },
    }
}

/// Fills a multiprocessor's shared memory: with as many of `blocks` as have room for the fewest
/// stages, and then with more stages.
fn fill(target: &Target, smem: Smem, blocks: u32, [fewest, most]: [u32; 2]) -> (u32, Smem) {
    let fitting = |stages| {
        (target.smem_per_block + RESERVED_SMEM) / (Smem { stages, ..smem }.size() + RESERVED_SMEM)
    };
    let blocks = blocks.min(fitting(fewest)).max(1);
    let stages = (fewest..=most).rfind(|&it| fitting(it) >= blocks).unwrap_or(fewest);
    (blocks, Smem { stages, ..smem })
}
