//! Gates, routes, tables of groups, lookups and copies, under limits that cut them into pieces.

use anygemm::DType::{self, *};
use anygemm::{Activation, Device, Layout, PlanOptions, Problem, WeightFormat};
use anygemm_conformance::cases;
use anygemm_conformance::session::{self, Status};

use crate::Lie::*;
use crate::flavours::{Arena, check_in_one_buffer, limited, tiled};
use crate::{MINIMAL, Wgpu, check, device, trial};

const EXPERTS: usize = 5;
const TOP: usize = 3;

/// On the first kernel of each way of routing and of gating that can serve. There must be so many ways.
fn check_each_way(gpu: &Wgpu, problem: Problem, ways: usize) {
    let (case, mut seen) = (trial(problem), std::collections::HashSet::new());
    let candidates = device(gpu).candidates(&problem, &PlanOptions::new()).unwrap();
    for kernel in candidates.iter().filter(|it| it.refusal.is_none()).map(|it| &it.kernel) {
        if seen.insert(["-pairs", "-twice"].map(|it| kernel.name.contains(it))) {
            check(gpu, &case, &kernel.options());
        }
    }
    assert!(seen.len() >= ways, "only {seen:?} can serve {problem:?}: {:?}", candidates.last());
}

/// A gated product with both biases and C. If it has routes, they may be summed by weights of a type.
fn gated(
    [m, n, k]: [usize; 3],
    format: Option<WeightFormat>,
    routes: Option<Option<DType>>,
) -> Problem {
    let (mut arena, one) = (Arena::default(), [1, 1]);
    let of_b = if routes.is_some() { [1, EXPERTS] } else { one };
    let [rows_of_a, rows_of_d] = match routes {
        None => [m, m],
        Some(None) => [m, m * TOP],
        Some(Some(_)) => [m * TOP, m],
    };
    let a = arena.matrix(Rows, F16, [rows_of_a, k], one);
    let [b, up] = [(); 2].map(|()| match format {
        Some(format) => arena.place(Layout::weights(format, k, n), of_b),
        None => arena.matrix(Cols, F16, [k, n], of_b),
    });
    let d = arena.matrix(Rows, F32, [rows_of_d, n], one);
    let indices = arena.matrix(OddRows, I64, [m, TOP], one);
    let problem = match routes {
        None => Problem::new(a, b, d),
        Some(None) => Problem::routed(a, b, d, indices),
        Some(Some(it)) => {
            Problem::routed_sum(a, b, d, indices, arena.matrix(Cols, it, [m, TOP], one))
        }
    };
    problem
        .and_then(|it| it.with_up(up)?.with_activation(Activation::Relu))
        .and_then(|it| it.with_c(arena.matrix(OddRows, Bf16, [rows_of_d, n], one)))
        .and_then(|it| it.with_bias(arena.matrix(Rows, F16, [1, n], of_b)))
        .and_then(|it| it.with_up_bias(arena.matrix(OddRows, F32, [1, n], of_b)))
        .unwrap()
}

#[test]
fn a_gate_waits_for_the_last_piece_of_k() {
    check_each_way(&limited(32, 99), gated([100, 140, 200], None, None), 2);
    check_each_way(&limited(32, 99), gated([3, 20, 20_000], None, None), 1);
    // Packed weights that exceed a binding are cut along k, which a fused gate can't take.
    check_each_way(&limited(32, 99), gated([2, 150, 512], Some(WeightFormat::Q4_K), None), 1);
}

#[test]
fn routes_are_cut_among_experts_rows_and_columns() {
    check_each_way(&limited(32, 999), gated([90, 40, 200], None, Some(None)), 4);
    check(&limited(32, 999), &trial(gated([2, 9, 20_000], None, Some(None))), &PlanOptions::new());
    check_each_way(
        &limited(32, 999),
        gated([4, 150, 512], Some(WeightFormat::Q4_K), Some(Some(F16))),
        2,
    );
}

#[test]
fn slots_are_summed_once_all_their_pieces_are_done() {
    check_each_way(&limited(32, 20), gated([70, 40, 200], None, Some(Some(F32))), 2);
    check(
        &limited(32, 999),
        &trial(gated([2, 9, 4000], None, Some(Some(F32)))),
        &PlanOptions::new(),
    );
}

#[test]
fn every_operand_of_a_layer_fits_eight_bindings() {
    let problem = gated([30, 24, 128], None, Some(None));
    let mut arena = Arena(1 << 20);
    let problem = problem
        .with_scale_a(arena.matrix(Rows, F32, [30, 1], [1, 1]))
        .and_then(|it| it.with_scale_b(arena.matrix(Rows, F32, [1, 24], [1, EXPERTS])))
        .and_then(|it| it.with_up_scale(arena.matrix(Rows, F32, [1, 1], [1, EXPERTS])))
        .unwrap();
    check_each_way(&MINIMAL, problem, 1);
    check_in_one_buffer(&MINIMAL, &trial(problem));
}

#[test]
fn each_piece_of_many_groups_has_its_table() {
    let ([m, n, k, groups], mut arena) = ([400, 12, 40, 90], Arena::default());
    let (a, d) = (arena.matrix(Rows, F16, [m, k], [1, 1]), arena.matrix(Rows, F32, [m, n], [1, 1]));
    let b = arena.matrix(Cols, F16, [k, n], [1, groups]);
    let problem = Problem::grouped(a, b, d, arena.matrix(Rows, I32, [1, groups + 1], [1, 1]));
    check(&limited(24, 70), &trial(problem.unwrap()), &tiled(false));
}

#[test]
fn lookups_and_copies_are_cut() {
    let small = device(&limited(40, 3));
    let mut cases = cases::suite(&small, Device::builder(), true).unwrap();
    cases.retain(|it| it.name.starts_with("rows/"));
    let outcomes = session::run(&small, &cases, 1, |_| {});
    assert!(!outcomes.is_empty());
    outcomes
        .iter()
        .for_each(|it| assert!(it.status == Status::Passed, "{}: {:?}", it.name, it.reason));
}
