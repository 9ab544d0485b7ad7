//! The kernels that follow a list of steps, and multiply in threads or with cooperative matrices.

use super::{PACKED, direct, is_grouped, output, thread_instruction, vectors, with_table};
use crate::internal::index::{Axis, Shape};
use crate::internal::instruction::{Family, Instruction};
use crate::internal::policy::{Access, Aliasing, Decoding, Mainloop, Placed, Policy};
use crate::internal::select::Operands;
use crate::internal::share::RUN;
use crate::internal::smem::{Smem, SmemTile, Staging, VECTOR_BYTES};
use crate::internal::target::{Arch, Target};
use crate::internal::types::Types;
use crate::{DType, Schedule, SmemLayout};

/// The geometry of a kernel.
#[derive(Clone, Copy)]
pub(super) struct Row {
    schedule: Schedule,
    /// Tiles that wait in registers.
    slots: u32,
    tile: [u32; 2],
    /// The tile's k, in bytes of shared memory.
    depth_bytes: u32,
    /// The rows and columns that one thread sums, or one wave of cooperative matrices.
    part: [u32; 2],
}

const fn basic(tile: [u32; 2], depth_bytes: u32, part: [u32; 2]) -> Row {
    Row { schedule: Schedule::Basic, slots: 1, tile, depth_bytes, part }
}

const fn double_buffer(tile: [u32; 2], depth_bytes: u32, part: [u32; 2]) -> Row {
    Row { schedule: Schedule::DoubleBuffer, ..basic(tile, depth_bytes, part) }
}

pub(super) const fn prefetch(tiles: u32, tile: [u32; 2], depth_bytes: u32, part: [u32; 2]) -> Row {
    Row { schedule: Schedule::Prefetch, slots: tiles, tile, depth_bytes, part }
}

/// It fits the smallest device that WebGPU allows: 128 threads and 16 KiB.
const GENERAL: Row = basic([64, 32], 64, [4, 4]);

const BY_THREADS: &[Row] = &[
    GENERAL,
    double_buffer([128, 128], 32, [8, 8]),
    double_buffer([64, 64], 32, [8, 4]),
    prefetch(1, [128, 128], 64, [8, 8]),
    prefetch(1, [128, 64], 64, [8, 8]),
    prefetch(2, [64, 64], 64, [4, 4]),
    prefetch(2, [32, 64], 128, [4, 4]),
    prefetch(1, [16, 64], 128, [4, 4]),
];

/// For 16×16 matrices of f16. Others get as many matrices in each direction. None is
/// double-buffered: on an H100 that runs at little more than half the speed.
const BY_WAVES: &[Row] = &[
    basic([64, 64], 64, [32, 32]),
    prefetch(1, [128, 128], 64, [64, 64]),
    prefetch(1, [128, 128], 128, [64, 32]),
    prefetch(2, [64, 128], 128, [32, 32]),
    prefetch(2, [64, 64], 128, [32, 32]),
    prefetch(2, [64, 64], 256, [16, 32]),
    prefetch(2, [32, 64], 256, [16, 16]),
    prefetch(2, [16, 64], 256, [16, 16]),
    prefetch(1, [16, 128], 256, [16, 16]),
];

/// More for quantised weights. In these small blocks, one decodes while another multiplies.
const WEIGHTS_BY_WAVES: &[Row] = &[
    prefetch(BURST, [64, 32], 128, [32, 32]),
    prefetch(BURST, [32, 128], 128, [32, 32]),
    prefetch(BURST, [32, 64], 128, [32, 16]),
    prefetch(BURST, [32, 32], 128, [32, 16]),
    prefetch(BURST, [16, 64], 128, [16, 16]),
    prefetch(BURST, [16, 32], 128, [16, 16]),
];

/// The tiles of quantised weights that are loaded together. On an H100, four are no faster.
const BURST: u32 = 2;

/// The wave that tiles are laid out for. Any other size gives the same results.
const USUAL_WAVE: u32 = 32;

/// The threads for each part of a tile of cooperative matrices. A narrower wave repeats another's
/// products, and one that is twice as wide takes two parts at once.
fn planned_wave(target: &Target) -> u32 {
    let [narrowest, widest] = target.wave_sizes;
    (widest / 2).min(USUAL_WAVE).max(narrowest)
}

pub(super) fn general(target: &Target, operands: &Operands) -> Policy {
    policy(target, operands, thread_instruction(&operands.types), GENERAL, by_elements(operands))
}

pub(super) fn general_by_waves(target: &Target, operands: &Operands) -> Option<Policy> {
    let instruction = matrix_instruction(target, &operands.types)?;
    Some(policy(
        target,
        operands,
        instruction,
        BY_WAVES[0].scaled(instruction),
        by_elements(operands),
    ))
}

fn by_elements(operands: &Operands) -> [Access; 2] {
    [operands.a, operands.b].map(|it| direct(&operands.types, it, Access::elements(it.major())))
}

pub(super) fn policies(target: &Target, operands: &Operands) -> Vec<Policy> {
    let by_threads = thread_instruction(&operands.types);
    let mut rows: Vec<_> = BY_THREADS.iter().map(|&row| (by_threads, row)).collect();
    if let Some(by_waves) = matrix_instruction(target, &operands.types) {
        // Promotion takes a second set of sums, and adds matrices, which browsers can't.
        let adds = matches!(target.arch, Arch::Wgsl(it) if !it.compiler.is_a_browsers());
        let suits =
            |row: &&Row| !operands.types.split || (adds && row.part[0] * row.part[1] <= 64 * 32);
        let has_weights = operands.types.weights.is_some() && operands.types.sparse().is_none();
        let more = if has_weights { WEIGHTS_BY_WAVES } else { &[] };
        let suited = |&row: &Row| match row.schedule {
            Schedule::Prefetch if has_weights => row.for_weights(),
            _ => row,
        };
        let each = BY_WAVES.iter().chain(more).filter(suits).map(suited);
        rows.extend(each.map(|row| (by_waves, row.scaled(by_waves))));
    }
    let mut policies = Vec::new();
    for (instruction, row) in rows {
        // An operand that allows no vectors is either read by elements, or repacked first.
        let [a, b] =
            [(operands.a, row.tile[0]), (operands.b, row.tile[1])].map(|(operand, rows)| {
                let vectors = load(target, instruction, row, operand, rows);
                let direct = match direct(&operands.types, operand, vectors) {
                    PACKED if operands.types.sparse().is_none() => {
                        packed(target, instruction, row, rows)
                    }
                    direct => direct,
                };
                let stays =
                    operand.layout.format().is_some() || is_grouped(&operands.types, vectors.along);
                [direct, if stays { direct } else { vectors }]
            });
        let mut variants = vec![[a[0], b[0]], [a[1], b[1]]];
        variants.dedup();
        let build = |loads| policy(target, operands, instruction, row, loads);
        policies.extend(variants.into_iter().map(build));
    }
    policies
}

/// The fastest cooperative matrices that hold every value of both inputs.
fn matrix_instruction(target: &Target, types: &Types) -> Option<Instruction> {
    // Block scales are applied on the way to shared memory.
    let is_byte = |input: DType| input.size() == 1 && types.scale_blocks.is_none();
    let holds =
        |factor: DType, input: DType| factor == DType::F32 || input == factor || is_byte(input);
    let usable = |it: &&Instruction| {
        it.accumulator == types.accumulator && holds(it.a, types.a) && holds(it.b, types.b)
    };
    let speed = |it: &&Instruction| (it.a == DType::F16, it.shape.m * it.shape.n, it.shape.k);
    target.instructions.iter().filter(usable).max_by_key(speed).copied()
}

impl Row {
    /// The same for quantised weights. Their deep, narrow tiles are faster in half as many waves, whose patches are deeper.
    fn for_weights(self) -> Self {
        let ([rows, cols], mut part) = (self.tile, self.part);
        if self.depth_bytes > 128 && cols <= 64 {
            part[usize::from(part[0] >= part[1] || part[0] == rows)] *= 2;
        }
        Self { slots: BURST, part, ..self }
    }

    fn scaled(&self, instruction: Instruction) -> Self {
        let Shape { m, n, k } = instruction.shape;
        let scale = |[rows, cols]: [u32; 2]| [rows * m / 16, cols * n / 16];
        let depth_bytes = self.depth_bytes * k / 16 * instruction.a.size() / DType::F16.size();
        Self { tile: scale(self.tile), depth_bytes, part: scale(self.part), ..*self }
    }

    fn tile(&self, instruction: Instruction) -> Shape {
        Shape::new(self.tile[0], self.tile[1], self.depth_bytes / instruction.a.size())
    }

    fn threads(&self, target: &Target, instruction: Instruction) -> u32 {
        let parts = (self.tile[0] / self.part[0]) * (self.tile[1] / self.part[1]);
        match instruction.family {
            Family::Cooperative => parts * planned_wave(target),
            _ => parts,
        }
    }
}

/// The widest vectors that leave every thread a patch of the operand's tile.
fn load(target: &Target, instruction: Instruction, row: Row, operand: Placed, rows: u32) -> Access {
    let share = rows * row.tile(instruction).k / row.threads(target, instruction);
    let lines = match (instruction.family, operand.major()) {
        (Family::Cooperative, _) => 1,
        (_, Axis::K) => RUN,
        _ => instruction.shape.k,
    };
    let line = if operand.major() == Axis::K { row.tile(instruction).k } else { rows };
    vectors(operand, line.min(share / lines))
}

/// A thread decodes its scales once for each patch of weights, so patches are as deep as leaves every thread one.
fn packed(target: &Target, instruction: Instruction, row: Row, columns: u32) -> Access {
    let (depth, threads) = (row.tile(instruction).k, row.threads(target, instruction));
    match instruction.family {
        Family::Cooperative => PACKED.packed((columns * depth / threads).min(depth).clamp(8, 64)),
        _ => PACKED,
    }
}

pub(super) fn policy(
    target: &Target,
    operands: &Operands,
    instruction: Instruction,
    row: Row,
    [a, b]: [Access; 2],
) -> Policy {
    let (tile, [rows, cols]) = (row.tile(instruction), row.part);
    let by_waves = instruction.family == Family::Cooperative;
    // The threads of a wave stand in rows of 4, or of 8 in a low tile.
    let across = if tile.m >= 8 * rows { 4 } else { 8 };
    let [wave_m, wave_n] =
        if by_waves { row.part } else { [USUAL_WAVE / across * rows, across * cols] };
    let wave_tile = Shape::new(wave_m, wave_n, instruction.shape.k);
    let stages = if by_waves { wave_smem } else { thread_smem };
    let smem = |layout| with_table(stages(instruction, row, layout, [a, b]), &operands.types);
    let (padded, thread_tile) = (smem(SmemLayout::Padded), (!by_waves).then_some(row.part));
    Policy {
        schedule: row.schedule,
        types: operands.types,
        instruction,
        tile,
        wave_tile,
        threads: row.threads(target, instruction),
        blocks_per_unit: 1,
        smem: if padded.size() <= target.smem_per_block { padded } else { smem(SmemLayout::Plain) },
        a,
        b,
        c: output(&operands.types, operands.c),
        d: output(&operands.types, operands.d),
        partials: false,
        aliasing: Aliasing::None,
        mainloop: Mainloop::Stepped {
            slots: row.slots,
            thread_tile,
            promotes: by_waves && operands.types.split,
            teams: 1,
            decoding: Decoding::IntoStages,
        },
    }
}

fn stages(row: Row) -> u32 {
    if row.schedule == Schedule::DoubleBuffer { 2 } else { 1 }
}

/// Threads read runs along m and n. Padding spreads out the stores that transpose.
fn thread_smem(instruction: Instruction, row: Row, layout: SmemLayout, loads: [Access; 2]) -> Smem {
    let dtype = instruction.accumulator;
    let [a, b] = [0, 1].map(|operand| SmemTile {
        layout: if loads[operand].along == Axis::K { layout } else { SmemLayout::Plain },
        dtype,
        rows: row.tile[operand],
        depth: row.depth_bytes / dtype.size(),
        k_major: false,
        vector_bytes: RUN * dtype.size(),
    });
    Smem::new(a, b, stages(row))
}

/// Tiles lie as they do in global memory, because `coopLoad` reads either way. Its results can be
/// reached only through memory, so each wave has a staging buffer for one of them.
fn wave_smem(instruction: Instruction, row: Row, layout: SmemLayout, loads: [Access; 2]) -> Smem {
    let [a, b] = [0, 1].map(|operand| SmemTile {
        layout,
        dtype: instruction.a,
        rows: row.tile[operand],
        depth: row.tile(instruction).k,
        k_major: loads[operand].along == Axis::K,
        vector_bytes: VECTOR_BYTES,
    });
    let Instruction { accumulator, shape, .. } = instruction;
    let tile = SmemTile::plain(accumulator, [shape.m, shape.n], VECTOR_BYTES);
    let buffers = (row.tile[0] / row.part[0]) * (row.tile[1] / row.part[1]);
    Smem { staging: Some(Staging { tile, buffers }), ..Smem::new(a, b, stages(row)) }
}
