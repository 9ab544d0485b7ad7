//! The kernels that follow a list of steps, and multiply on the matrix cores or with FMAs.

use super::{THREADS, load};
use crate::Schedule::{self, Basic, DoubleBuffer, Interwave, Prefetch};
use crate::internal::index::{Axis, Shape};
use crate::internal::instruction::Instruction;
use crate::internal::lanes::{Lanes, SIDE};
use crate::internal::policy::{Access, Aliasing, Decoding, Mainloop, Policy};
use crate::internal::select::Operands;
use crate::internal::share::RUN;
use crate::internal::smem::{BANK_LINE_BYTES, Smem, SmemTile, VECTOR_BYTES};
use crate::internal::target::Target;
use crate::internal::types::Types;
use crate::{DType, SmemLayout};

/// The schedule and the tile. The first row of each table is the general kernel.
pub(super) type Row = (Schedule, [u32; 2]);

const MATRIX: &[Row] = &[
    (Basic, [64, 64]),
    (DoubleBuffer, [64, 64]),
    (DoubleBuffer, [128, 64]),
    (Interwave, [128, 128]),
    (Interwave, [256, 128]),
    (Prefetch, [64, 64]),
    (Prefetch, [16, 64]),
];

/// The threads stand in a square.
const FMA: &[Row] =
    &[(Basic, [64, 64]), (DoubleBuffer, [64, 64]), (Prefetch, [64, 64]), (Basic, [128, 128])];
const FMA_SIDE: u32 = 16;
const FMA_DEPTH: u32 = 16;

/// Under `prefetch`, the bytes that a compute unit should have in flight, as Composable Kernel has it.
const IN_FLIGHT: u32 = 32 << 10;

/// The most bytes of A and B in a stage. Two blocks then share a compute unit, and one loads while the
/// other multiplies.
const MOST_STAGE_BYTES: u32 = 32 << 10;

/// An RDNA lane has 256 registers. This many are left for sums if others hold elements that wait to be
/// packed, or several fields of codes.
const MOST_CROWDED_SUMS: u32 = 64;

/// The matrix instruction for these types, which may widen them, or else the FMA.
fn dense_instruction(target: &Target, types: &Types) -> Instruction {
    let eight_bit = |dtype| matches!(dtype, DType::Fp8 | DType::Bf8);
    let wider =
        if eight_bit(types.a) && eight_bit(types.b) { DType::F16 } else { types.accumulator };
    let takes = |inputs: (DType, DType)| {
        let allowed = |it: &Instruction| {
            (it.a, it.b, it.accumulator, it.sparse)
                == (inputs.0, inputs.1, types.accumulator, false)
                && (types.tf32 || !Lanes::of(*it).is_some_and(|lanes| lanes.reads_tf32()))
        };
        target.instructions.iter().copied().filter(allowed).max_by_key(|it| it.shape.k)
    };
    takes((types.a, types.b))
        .or(takes((wider, wider)))
        .unwrap_or(Instruction::fma(types.accumulator))
}

fn table(instruction: Instruction) -> &'static [Row] {
    if Lanes::of(instruction).is_some() { MATRIX } else { FMA }
}

pub(super) fn general(target: &Target, operands: &Operands) -> Policy {
    let instruction = dense_instruction(target, &operands.types);
    policy(operands, instruction, table(instruction)[0])
}

pub(super) fn policies(target: &Target, operands: &Operands) -> Vec<Policy> {
    let types = &operands.types;
    // The instruction's sparse operand is the kernel's B.
    let sparse = target
        .instructions
        .iter()
        .find(|it| it.sparse && it.takes(types) && types.sparse() == Some(Axis::N));
    let instruction = sparse.copied().unwrap_or_else(|| dense_instruction(target, types));
    let policies = table(instruction).iter().map(|&row| policy(operands, instruction, row));
    // The lines of a sparse stage are half as long, and too short if they are halved again.
    let has_whole_lines = |it: &Policy| it.tile.k * it.instruction.a.size() == BANK_LINE_BYTES;
    policies.filter(|it| has_registers(it) && (sparse.is_none() || has_whole_lines(it))).collect()
}

/// Wide sums leave no registers for a large tile, or for FMAs beside the tiles that wait.
fn has_registers(policy: &Policy) -> bool {
    let crowded = policy.schedule == Prefetch && policy.instruction == Instruction::fma(DType::F64);
    let wide = policy.types.scale_blocks.is_some() || policy.types.accumulator == DType::F64;
    !(crowded || (wide && policy.tile.m > 64))
}

pub(super) fn blocks_per_unit(smem: &Smem) -> u32 {
    (65_536 / smem.size()).clamp(1, 4)
}

pub(super) fn policy(
    operands: &Operands,
    instruction: Instruction,
    (schedule, [m, n]): Row,
) -> Policy {
    let lanes = Lanes::of(instruction);
    let line_bytes = BANK_LINE_BYTES.min(1 << (MOST_STAGE_BYTES / (m + n)).ilog2());
    let tile = Shape::new(m, n, lanes.map_or(FMA_DEPTH, |_| line_bytes / instruction.a.size()));
    let (a, mut b) = (load(operands, operands.a, tile.k), load(operands, operands.b, tile.k));
    let stage = |dtype: DType, rows: u32, access: Access| {
        let k_major = lanes.is_some() && access.along == Axis::K;
        // Lanes that read single elements of an m- or n-major tile stand in groups, a run of k apart.
        // With four elements of padding, the groups fall on different banks.
        let (layout, vector_bytes) = match k_major {
            true => (SmemLayout::Xor, VECTOR_BYTES),
            false => (SmemLayout::Padded, VECTOR_BYTES.min(4 * dtype.size())),
        };
        SmemTile { layout, dtype, rows, depth: tile.k, k_major, vector_bytes }
    };
    let stages = if schedule == DoubleBuffer { 2 } else { 1 };
    let mut smem = Smem::new(stage(instruction.a, m, a), stage(instruction.b, n, b), stages);
    if let Some(lanes) = lanes.filter(|_| instruction.sparse) {
        // `xor` spreads out whole vectors. Where a lane reads less, padding by as much does.
        let vector_bytes = lanes.run() / 2 * instruction.b.size();
        let layout = if vector_bytes < VECTOR_BYTES { SmemLayout::Padded } else { SmemLayout::Xor };
        smem.b = SmemTile { layout, depth: tile.k / 2, vector_bytes, ..smem.b };
        // A thread copies one vector of the values that are kept.
        b = b.packed(2 * VECTOR_BYTES / instruction.b.size());
        // A bit for each k.
        let (layout, dtype, depth) = (SmemLayout::Padded, DType::I32, tile.k / 32);
        smem.metadata = Some(SmemTile { layout, dtype, depth, vector_bytes: 4, ..smem.b });
    }

    let (threads, wave_tile, neighbours) = match lanes {
        Some(lanes) => {
            let wave = lanes.cores.wave_size();
            let lean = [a, b].iter().all(|it| it.along == Axis::K)
                && operands.types.weights.is_none_or(|it| it.0.fields().count() == 1);
            let crowded = !lanes.cores.is_cdna() && !lean && m * n / THREADS > MOST_CROWDED_SUMS;
            let threads = if crowded { 2 * THREADS } else { THREADS };
            let [down, across] = if m == SIDE { [1, 4] } else { [threads / wave / 2, 2] };
            let wave_tile = Shape::new(m / down, n / across, lanes.slice());
            (down * across * wave, wave_tile, lanes.neighbours(wave_tile.n))
        }
        None => (THREADS, Shape::new(m, n, 1), RUN),
    };
    let store = |elements: u32| {
        let bytes = (elements * operands.types.d.size()).min(VECTOR_BYTES);
        operands.access_or_elements(operands.d, Access::vectors(Axis::N, bytes))
    };
    let d = Some(store(neighbours)).filter(|it| it.vector_bytes.is_some()).unwrap_or(store(RUN));
    let gathers = a.vector_bytes.is_none() || b.vector_bytes.is_none();
    let waiting = if gathers { 2 } else { IN_FLIGHT.div_ceil(smem.size()).clamp(2, 8) };
    Policy {
        schedule,
        types: operands.types,
        instruction,
        tile,
        wave_tile,
        threads,
        blocks_per_unit: blocks_per_unit(&smem),
        smem,
        a,
        b,
        c: Access::elements(Axis::N),
        d,
        partials: false,
        aliasing: Aliasing::Any,
        mainloop: Mainloop::Stepped {
            slots: if schedule == Prefetch { waiting } else { 1 },
            thread_tile: lanes.is_none().then_some([m / FMA_SIDE, n / FMA_SIDE]),
            promotes: operands.types.scale_blocks.is_some(),
            teams: 1,
            decoding: Decoding::IntoStages,
        },
    }
}
