//! Batches, groups, weights, scales and epilogues, under limits that `anygemm verify` can't set.

use anygemm::DType::{self, *};
use anygemm::internal::Slot;
use anygemm::{Activation, Layout, PlanOptions, Problem, Schedule, Split, WeightFormat};
use anygemm_conformance::trial::Trial;
use anygemm_core::internal::runner::Runner;
use anygemm_core::internal::target::{DispatchLimits, Target};

use crate::Lie::{self, *};
use crate::{MINIMAL, Wgpu, check, check_repacked, layout, trial};

/// Some are out of order, and some outside the rows.
const OFFSETS: &[i32] = &[3, 3, 70, -5, 71, 60, 133, 999, 4];
const GROUPS: usize = OFFSETS.len() - 1;

pub fn limited(binding_kib: u64, blocks: u32) -> Wgpu {
    let limits = DispatchLimits {
        binding_bytes: binding_kib << 10,
        binding_alignment: 256,
        blocks,
        work: 1 << 24,
    };
    MINIMAL.with_target(Target { limits: Some(limits), ..MINIMAL.target().clone() })
}

/// Lays out matrices one after another, so that they may also share a buffer.
#[derive(Default)]
pub struct Arena(pub u64);

impl Arena {
    pub fn place(&mut self, matrix: Layout, [outer, inner]: [usize; 2]) -> Layout {
        let (size, bytes) =
            (u64::from(matrix.dtype().size()), matrix.span().unwrap().end.next_multiple_of(16));
        let (start, stride) = (self.0 / size, (bytes / size) as i64);
        self.0 += bytes * (outer * inner) as u64;
        matrix
            .with_offset(matrix.offset() + start)
            .with_batches([outer, inner], [stride * inner as i64, stride])
    }

    pub fn matrix(
        &mut self,
        lie: Lie,
        dtype: DType,
        [rows, cols]: [usize; 2],
        batches: [usize; 2],
    ) -> Layout {
        self.place(layout(lie, dtype, rows, cols), batches)
    }
}

pub fn tiled(swapped: bool) -> PlanOptions {
    PlanOptions::new().schedule(Schedule::Basic).swapped(swapped).split(Split::None)
}

fn vector() -> PlanOptions {
    tiled(false).schedule(Schedule::Vector)
}

/// With every matrix in one buffer, the plan's general kernel runs.
pub fn check_in_one_buffer(gpu: &Wgpu, trial: &Trial) {
    check(gpu, &Trial { homes: |_| Slot::D, ..trial.clone() }, &PlanOptions::new());
}

#[test]
fn batches_are_cut_within_their_repeats() {
    let ([m, n, k], mut arena) = ([9, 20, 70], Arena::default());
    let a = arena.matrix(Rows, I8, [m, k], [1, 6]).repeated(2);
    let b = arena.matrix(OddCols, I8, [k, n], [2, 4]).repeated(3);
    let problem = Problem::new(a, b, arena.matrix(Rows, F16, [m, n], [2, 12]))
        .and_then(|it| it.with_c(arena.matrix(Reversed, F16, [m, n], [2, 1])))
        .and_then(|it| it.with_bias(arena.matrix(OddRows, Bf16, [1, n], [1, 12])))
        .and_then(|it| it.with_scale_a(arena.matrix(Rows, F32, [m, 1], [2, 3]).repeated(4)))
        .and_then(|it| it.with_scale_b(arena.matrix(Rows, F32, [1, n], [1, 1])))
        .and_then(|it| it.with_activation(Activation::Relu));
    let case = trial(problem.unwrap());
    check(&limited(64, 5), &case, &tiled(true));
    check(&limited(64, 200), &case, &vector());
}

#[test]
fn only_the_last_piece_of_k_has_the_bias_and_the_activation() {
    let ([m, n, k], mut arena) = ([70, 140, 700], Arena::default());
    let (a, b) = (arena.matrix(Cols, Fp8, [m, k], [1, 2]), arena.matrix(Rows, Bf8, [k, n], [1, 1]));
    let problem = Problem::new(a, b, arena.matrix(OddRows, Bf16, [m, n], [1, 2]))
        .and_then(|it| it.with_bias(arena.matrix(Rows, F32, [m, 1], [1, 2])))
        .and_then(|it| {
            it.with_block_scales(
                arena.matrix(Cols, F32, [m, 6], [1, 2]),
                arena.matrix(Rows, F32, [6, 2], [1, 1]),
            )
        })
        .and_then(|it| it.with_activation(Activation::Relu));
    let case = trial(problem.unwrap());
    check(&limited(32, 99), &case, &tiled(true));
    check_in_one_buffer(&limited(128, 99), &case);
}

#[test]
fn groups_keep_to_their_rows() {
    let ([m, n, k], gpu) = ([150, 40, 90], limited(16, 12));
    for (a, d, swapped) in [(Cols, Rows, false), (Rows, Cols, true)] {
        let mut arena = Arena::default();
        let (a, b) =
            (arena.matrix(a, F16, [m, k], [1, 1]), arena.matrix(Cols, F16, [k, n], [1, GROUPS]));
        let (d, offsets) = (
            arena.matrix(d, F16, [m, n], [1, 1]),
            arena.matrix(Reversed, I32, [GROUPS + 1, 1], [1, 1]),
        );
        let problem = Problem::grouped(a, b, d, offsets)
            .and_then(|it| it.with_bias(arena.matrix(Rows, F16, [1, n], [1, GROUPS])));
        check(&gpu, &trial(problem.unwrap()).with_offsets(OFFSETS), &tiled(swapped));
    }
}

#[test]
fn weights_are_cut_at_their_chunks() {
    let with_zeros =
        WeightFormat::grouped(8, 16).and_then(|it| it.with_zeros()?.with_scale_type(F32));
    let formats = [
        (WeightFormat::grouped(4, 128).unwrap(), 1100),
        (with_zeros.unwrap(), 555),
        (WeightFormat::Q4_K, 1024),
        (WeightFormat::Q6_K, 768),
    ];
    for (turn, (format, k)) in formats.into_iter().enumerate() {
        let ([m, n], mut arena) = ([1, 70], Arena::default());
        assert!(Layout::weights(format, k, n).span().unwrap().end > 32 << 10);
        let a = arena.matrix([Rows, OddRows][turn % 2], [Bf16, F32, F16][turn % 3], [m, k], [1, 2]);
        let b = arena.place(Layout::weights(format, k, n), [1, 2]);
        let problem = Problem::new(a, b, arena.matrix(Rows, F32, [m, n], [1, 2])).unwrap();
        check(&limited(32, 99), &trial(problem), &[vector(), tiled(true), tiled(false)][turn % 3]);
    }
}

#[test]
fn sparse_weights_get_their_zeros_back() {
    let ways = [(Bf16, tiled(true)), (F16, vector()), (I8, tiled(false)), (I8, vector())];
    for (dtype, options) in ways {
        let ([m, n, k], mut arena) = ([1, 70, 1003], Arena::default());
        let a = arena.matrix(Rows, dtype, [m, k], [1, 1]);
        let b = arena.place(Layout::weights(WeightFormat::sparse(dtype).unwrap(), k, n), [1, 1]);
        let problem = Problem::new(a, b, arena.matrix(Rows, F32, [m, n], [1, 1])).unwrap();
        check(&limited(32, 99), &trial(problem), &options);
    }
}

#[test]
fn all_eight_bindings_at_once() {
    let ([m, n, k], mut arena) = ([150, 12, 100], Arena::default());
    let (a, d) =
        (arena.matrix(Rows, F32, [m, k], [1, 1]), arena.matrix(Rows, Bf16, [m, n], [1, 1]));
    let b = arena.place(Layout::weights(WeightFormat::Q4_0, k, n), [1, GROUPS]);
    let problem = Problem::grouped(a, b, d, arena.matrix(Rows, I32, [1, GROUPS + 1], [1, 1]))
        .and_then(|it| it.with_c(arena.matrix(Rows, F16, [m, n], [1, 1])))
        .and_then(|it| it.with_bias(arena.matrix(Rows, F32, [1, 1], [1, GROUPS])))
        .and_then(|it| it.with_scale_a(arena.matrix(Rows, F32, [m, 1], [1, 1])));
    let case = trial(problem.unwrap()).with_offsets(OFFSETS);
    check_in_one_buffer(&MINIMAL, &case);
    for alpha in [2.0, 0.0] {
        check(&MINIMAL, &case.clone().scaled(alpha, -3.0), &tiled(false));
    }
}

#[test]
fn nine_matrices_share_eight_bindings() {
    for (dtype, options) in [(I8, Some(vector())), (F16, Some(tiled(true))), (I8, None)] {
        let ([m, n, k], mut arena) = ([150, 21, 300], Arena::default());
        let (a, d) =
            (arena.matrix(Rows, dtype, [m, k], [1, 1]), arena.matrix(Rows, F32, [m, n], [1, 1]));
        let b =
            arena.place(Layout::weights(WeightFormat::sparse(dtype).unwrap(), k, n), [1, GROUPS]);
        let problem = Problem::grouped(a, b, d, arena.matrix(Rows, I32, [1, GROUPS + 1], [1, 1]))
            .and_then(|it| it.with_c(arena.matrix(Rows, F32, [m, n], [1, 1])))
            .and_then(|it| it.with_bias(arena.matrix(Rows, F32, [1, n], [1, GROUPS])))
            .and_then(|it| it.with_scale_a(arena.matrix(Rows, F32, [m, 1], [1, 1])))
            .and_then(|it| it.with_scale_b(arena.matrix(Rows, F32, [1, n], [1, GROUPS])));
        let case = trial(problem.unwrap()).with_offsets(OFFSETS);
        match options {
            Some(options) => check(&limited(24, 999), &case, &options),
            None => check_in_one_buffer(&MINIMAL, &case),
        }
    }
}

#[test]
fn batches_are_repacked() {
    let made = |[m, n, k]: [usize; 3]| {
        let mut arena = Arena::default();
        let a = arena.matrix(OddRows, F16, [m, k], [2, 2]).repeated(2);
        let b = arena.matrix(Reversed, F16, [k, n], [1, 4]);
        Problem::new(a, b, arena.matrix(Rows, F32, [m, n], [2, 4])).unwrap()
    };
    let limits = MINIMAL.target().limits.map(|limits| DispatchLimits { work: 1 << 40, ..limits });
    let target = Target { limits, ..MINIMAL.target().clone() };
    check_repacked(&MINIMAL, target, made([1001, 1003, 1005]), made([17, 21, 35]));
}
