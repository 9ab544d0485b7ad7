//! Runs the kernels, on whatever adapter there is.

use anygemm::DType::{self, *};
use anygemm::internal::Slot;
use anygemm::{Device, Layout, PlanOptions, Precision, Problem, Schedule, Split};
use anygemm_conformance::cases;
use anygemm_conformance::session::{self, Status};
use anygemm_conformance::trial::Trial;
use anygemm_core::internal::instruction::Family;
use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::runner::Runner;
use anygemm_core::internal::select;
use anygemm_core::internal::target::{Arch, Class, DispatchLimits, Target, Wgsl};

use crate::Lie::{self, *};
use crate::{FULL, MINIMAL, Wgpu, check, check_repacked, convert, device, layout, open, trial};

const LIES: [[Lie; 4]; 7] = [
    [Rows, Cols, Rows, Rows],
    [OddRows, OddCols, OddRows, OddRows],
    [Cols, Rows, Broadcast, Rows],
    [Rows, Rows, Cols, OddCols],
    [Reversed, Broadcast, Reversed, Reversed],
    [Cols, Cols, Rows, Cols],
    [OddCols, OddRows, Rows, Rows],
];

/// A problem with a C, from the types and the lies of A, B, C and D.
fn problem([m, n, k]: [usize; 3], types: [DType; 4], lies: [Lie; 4]) -> Problem {
    let shapes = [(m, k), (k, n), (m, n), (m, n)];
    let [a, b, c, d] =
        [0, 1, 2, 3].map(|it| layout(lies[it], types[it], shapes[it].0, shapes[it].1));
    Problem::new(a, b, d).unwrap().with_c(c).unwrap()
}

fn types(precision: Precision) -> [DType; 4] {
    let types = precision.types();
    [types.a, types.b, types.output, types.output]
}

fn dialect(gpu: &Wgpu) -> Wgsl {
    let Arch::Wgsl(wgsl) = gpu.target().arch else { unreachable!() };
    wgsl
}

fn of(family: Family) -> impl Fn(&Policy) -> bool {
    move |policy| policy.instruction.family == family
}

/// Runs each kernel that is wanted once, going round the layouts, orientations and splits.
fn each_kernel(
    gpu: &Wgpu,
    precision: Precision,
    is_wanted: impl Fn(&Policy) -> bool,
    mut turn: usize,
) {
    let sample = problem([8; 3], types(precision), LIES[0]);
    let mut policies = select::kernels(gpu.target(), &sample).unwrap();
    policies.retain(is_wanted);
    assert!(!policies.is_empty());
    for policy in policies {
        let (tile, swapped) = (policy.tile, turn % 4 == 3);
        let size = [tile.m + 3, tile.n + 4, 3 * tile.k + 5].map(|it| it as usize);
        let split = if turn % 3 == 2 { Split::Slices(3) } else { Split::None };
        let options = PlanOptions::new().kernel(policy.name()).swapped(swapped).split(split);
        check(gpu, &trial(problem(size, types(precision), LIES[turn % LIES.len()])), &options);
        turn += 1;
    }
}

#[test]
fn f32_kernels() {
    each_kernel(&FULL, Precision::F32, of(Family::Fma), 0);
}

#[test]
fn f16_kernels_without_features() {
    each_kernel(&MINIMAL, Precision::F16, of(Family::Fma), 2);
}

#[test]
fn i8_kernels() {
    each_kernel(&FULL, Precision::I8, of(Family::Dot4), 4);
}

#[test]
#[ignore = "needs an adapter with cooperative matrices, such as Mesa 26's software Vulkan"]
fn cooperative_kernels() {
    for (precision, turn) in [(Precision::F16, 0), (Precision::Fp8, 2)] {
        each_kernel(&FULL, precision, of(Family::Cooperative), turn);
    }
}

#[test]
#[ignore = "needs an adapter with cooperative matrices, such as Mesa 26's software Vulkan"]
fn cooperative_kernels_assume_no_wave_size() {
    let [_, widest] = FULL.target().wave_sizes;
    // Waves stand two by two, and in one or two rows of four. Mesa takes minutes to compile the larger
    // kernels, whose waves share out their parts by the same code.
    let is_small = |it: &Policy| {
        let (part, matrix) = (it.wave_tile, it.instruction.shape);
        let is_one_of_four = part.m * part.n == matrix.m * matrix.n && it.waves()[1] == 4;
        of(Family::Cooperative)(it) && (it.schedule == Schedule::Basic || is_one_of_four)
    };
    // Planned for other sizes, a block has too few waves, too many, or one for each two parts. The
    // first is also as on Metal.
    for (wave_sizes, fragments_from_vectors) in
        [([1, widest], false), ([2 * widest, 256], true), ([widest / 2, widest], true)]
    {
        let arch = Arch::Wgsl(Wgsl { fragments_from_vectors, ..dialect(&FULL) });
        let gpu = FULL.with_target(Target { arch, wave_sizes, ..FULL.target().clone() });
        each_kernel(&gpu, Precision::F16, is_small, 0);
    }
}

#[test]
#[ignore = "needs an adapter with cooperative matrices, such as Mesa 26's software Vulkan"]
fn a_wave_of_twice_the_planned_width_goes_through_k_once() {
    let (gpu, [_, width]) = (open(false), FULL.target().wave_sizes);
    gpu.edit_kernels(|source| source.replace("first += num_subgroups", "first += 1024u"));
    let run = |wave_sizes| {
        let gpu = gpu.with_target(Target { wave_sizes, ..gpu.target().clone() });
        let options = PlanOptions::new().kernel("basic-f16-coop-32x32x16");
        trial(problem([35, 36, 53], [F16; 4], LIES[0])).run_with(&device(&gpu), &options)
    };
    // With no second round, only the body for wide waves sums every part.
    run([width / 2, width]).unwrap();
    run([1, width]).unwrap_err();
}

#[test]
#[ignore = "needs an adapter with cooperative matrices, such as Mesa 26's software Vulkan"]
fn an_invariant_plan_keeps_its_bits_on_cooperative_matrices() {
    // Plans take them only where they aren't emulated.
    let card =
        device(&FULL.with_target(Target { peaks: Wgsl::full().peaks, ..FULL.target().clone() }));
    let (problem, options) =
        (problem([64; 3], [F16; 4], LIES[0]), PlanOptions::new().invariant(true));
    assert!(card.candidates(&problem, &options).unwrap()[0].kernel.name.contains("-coop-"));
    let mut cases = cases::suite(&card, Device::builder(), true).unwrap();
    cases.retain(|it| it.name.contains("/invariant/"));
    let outcomes = session::run(&card, &cases, 1, |_| {});
    assert!(!outcomes.is_empty());
    outcomes.iter().for_each(|it| assert!(it.status == Status::Passed, "{:?}", it.reason));
}

#[test]
fn every_type_in_every_place() {
    let mut mixes = vec![
        [Bf16, Bf16, Bf16, Bf16],
        [Fp8, Bf8, I8, Fp8],
        [Bf8, Fp8, Bf8, Bf8],
        [F32, F16, I32, F16],
        [I8, F32, Fp8, I32],
        [I8, I8, F16, I8],
        [I8, I8, I8, I32],
    ];
    if dialect(&FULL).f64 {
        mixes.extend([[F64; 4], [F32, F64, Bf16, F16], [I8, I8, F64, I32]]);
    }
    for (turn, types) in mixes.into_iter().enumerate() {
        let schedules = [Schedule::Basic, Schedule::Vector];
        for (lies, schedule) in [LIES[turn % 7], LIES[(turn + 1) % 7]].into_iter().zip(schedules) {
            let options = PlanOptions::new().schedule(schedule);
            check(&FULL, &trial(problem([7, 20, 70], types, lies)), &options);
        }
    }
}

/// The finite values of a narrow type, in the order of their codes.
fn finite_values(dtype: DType) -> Vec<f64> {
    let values = (0..1 << (8 * dtype.size())).map(|code| dtype.decode(code));
    // What f32's subnormals give is up to the device.
    values.filter(|it| *it == 0.0 || (*it as f32 / 4.0).is_normal()).collect()
}

#[test]
fn inputs_keep_their_values() {
    // Kernels for cards leave narrow floats to `unpack2x16float`.
    let arch = Arch::Wgsl(Wgsl { class: Class::Discrete, ..dialect(&MINIMAL) });
    let card = MINIMAL.with_target(Target { arch, ..MINIMAL.target().clone() });
    for dtype in [F16, Bf16, Fp8, Bf8, I8] {
        convert(&card, dtype, F32, &finite_values(dtype)).unwrap();
    }
}

#[test]
fn outputs_round_once_to_nearest_even() {
    let mut sources = vec![(&*MINIMAL, F32, f32::EPSILON.into())];
    sources.extend(dialect(&FULL).f64.then_some((&*FULL, F64, f64::EPSILON)));
    for (gpu, from, epsilon) in sources {
        for to in [F16, Bf16, Fp8, Bf8, I8, I32] {
            let exact = finite_values(if to == I32 { I8 } else { to });
            let ties = exact.windows(2).map(|pair| (pair[0] + pair[1]) / 2.0);
            let near = ties.flat_map(|tie| [tie * (1.0 - epsilon), tie, tie * (1.0 + epsilon)]);
            let beyond = [65_519.0, 65_520.0, 2_147_483_648.0, -3e9, f32::MAX.into()];
            convert(gpu, from, to, &near.chain(beyond).collect::<Vec<_>>()).unwrap();
        }
    }
}

#[test]
fn matrices_may_share_a_buffer() {
    for dtype in [F32, Bf16] {
        let whole = Layout::row_major(dtype, 300, 69);
        let block = |row: usize, col: usize| whole.block(row..row + 17, col..col + 17).unwrap();
        // Side by side, far apart, and X times its transpose.
        let places = [
            [block(0, 0), block(0, 17), block(0, 34), block(1, 51).transposed()],
            [block(0, 0), block(100, 1), block(200, 2), block(280, 3)],
            [block(3, 0), block(3, 0).transposed(), block(90, 0), block(90, 0)],
        ];
        for [a, b, c, d] in places {
            let mut trial = trial(Problem::new(a, b, d).unwrap().with_c(c).unwrap());
            if b == a.transposed() {
                trial.b = trial.a.transposed();
            }
            let sharings: [fn(Slot) -> Slot; 3] = [
                |_| Slot::D,
                |slot| if matches!(slot, Slot::A | Slot::B) { Slot::A } else { Slot::D },
                |slot| if slot == Slot::B { Slot::D } else { slot },
            ];
            for homes in sharings {
                check(&MINIMAL, &Trial { homes, ..trial.clone() }, &PlanOptions::new());
            }
        }
    }
}

#[test]
fn products_are_cut_to_fit_the_limits() {
    let limits = DispatchLimits {
        binding_bytes: 24 << 10,
        binding_alignment: 256,
        blocks: 6,
        work: 1 << 19,
    };
    let gpu = MINIMAL.with_target(Target { limits: Some(limits), ..MINIMAL.target().clone() });
    for (types, lies) in [([F32; 4], LIES[3]), ([F16; 4], LIES[1]), ([I8, I8, I32, I32], LIES[4])] {
        let options = PlanOptions::new().schedule(Schedule::Basic).split(Split::None);
        check(&gpu, &trial(problem([150, 140, 700], types, lies)), &options);
    }
}

#[test]
fn misaligned_operands_are_repacked() {
    for (dtype, lie) in [(F16, OddRows), (I8, Reversed), (F32, OddCols)] {
        let made = |[m, n, k]: [usize; 3]| {
            let (a, b) = (layout(lie, dtype, m, k), layout(lie, dtype, k, n));
            Problem::new(a, b, Layout::row_major(F32, m, n)).unwrap()
        };
        let small_kernels = Wgsl { class: Class::Software, ..Wgsl::default() };
        let target = Target { limits: Wgsl::full().limits, ..small_kernels.with_default_limits() };
        check_repacked(&FULL, target, made([2001, 2003, 2005]), made([37, 41, 75]));
    }
}
