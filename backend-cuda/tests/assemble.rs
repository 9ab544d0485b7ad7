//! Assembles a covering set of kernels with ptxas, and reads the machine code.
//!
//! `ANYGEMM_PTXAS_DIR` names the folder that holds ptxas and nvdisasm; `tests/run` sets it.

#[path = "../../tests/digest/mod.rs"]
mod digest;

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::process::Command;

use anygemm_core::internal::instruction::Family;
use anygemm_core::internal::plan::{Kernel, Plan};
use anygemm_core::internal::policy::Mainloop;
use anygemm_core::internal::select;
use anygemm_core::internal::target::{Card, Sm, Target};
use anygemm_core::internal::types::Types;
use anygemm_core::{
    Activation, Compute, DType, Layout, PlanOptions, Precision, Problem, Schedule, Split,
    WeightFormat,
};

/// The `turn`th of many problems, which go through layouts, alignments, output types and C.
fn problem(precision: Precision, turn: usize) -> Problem {
    let types = precision.types();
    let size = if turn % 5 == 4 { 1001 } else { 1024 };
    let matrix = |dtype, flipped| match flipped {
        true => Layout::col_major(dtype, size, size),
        false => Layout::row_major(dtype, size, size),
    };
    let others = [DType::F32, DType::Fp8, DType::Bf16, DType::I8, DType::F16, DType::Bf8];
    let output = if turn % 3 == 2 { others[turn / 3 % others.len()] } else { types.output };
    let (a, b) = (matrix(types.a, turn & 1 == 1), matrix(types.b, turn & 2 == 0));
    let d = matrix(output, turn % 7 == 6);
    let problem = Problem::new(a, b, d).unwrap().with_tf32(precision == Precision::Tf32);
    if turn % 11 < 4 { problem.with_c(d).unwrap() } else { problem }
}

/// The `turn`th of many problems that aren't plain. Each feature comes round at its own rate.
fn fused(turn: usize, kind: Kind) -> Problem {
    let (size, f32s) = (1024, |rows, cols| Layout::row_major(DType::F32, rows, cols));
    let (a, b) = match kind {
        Kind::Weights(dtype, format) => (dtype, Layout::weights(format, size, size)),
        Kind::Mixed(a, b) => (a, Layout::col_major(b, size, size)),
        Kind::Dense(dtype) | Kind::Blocks(dtype) => (dtype, Layout::col_major(dtype, size, size)),
    };
    let output = if a.size() == 1 { DType::Bf16 } else { a };
    let [a, d] = [a, output].map(|dtype| Layout::row_major(dtype, size, size));
    let stack = |matrix: Layout| matrix.batched(4, 1 << 24);
    let mut problem = match turn % 3 {
        0 => Problem::new(stack(a), stack(b), stack(d)),
        1 => Problem::grouped(a, stack(b), d, Layout::row_major(DType::I32, 1, 5)),
        _ => Problem::new(a, b, d),
    };
    if turn % 4 < 2 {
        let [rows, cols] = if turn.is_multiple_of(4) { [1, size] } else { [size, 1] };
        problem = problem.and_then(|it| it.with_bias(Layout::row_major(output, rows, cols)));
    }
    if let Some(&activation) = Activation::ALL.get(turn % 11) {
        problem = problem.and_then(|it| it.with_activation(activation));
    }
    if turn.is_multiple_of(7) {
        problem = problem.and_then(|it| it.with_c(it.d()));
    }
    match kind {
        Kind::Blocks(_) => problem.and_then(|it| it.with_block_scales(f32s(size, 8), f32s(8, 8))),
        Kind::Dense(dtype) if dtype.size() == 1 => {
            problem.and_then(|it| it.with_scale_a(f32s(size, 1))?.with_scale_b(f32s(1, size)))
        }
        _ => problem,
    }
    .unwrap()
}

#[derive(Clone, Copy)]
enum Kind {
    Dense(DType),
    Blocks(DType),
    /// The types of A and of a dense B.
    Mixed(DType, DType),
    Weights(DType, WeightFormat),
}

/// Every `step`th geometry for each kind of input, with features in turn.
fn fused_set(target: &Target, step: usize) -> Vec<Kernel> {
    let own = |bits, group| WeightFormat::grouped(bits, group).unwrap();
    let kinds = [
        Kind::Dense(DType::Bf16),
        Kind::Dense(DType::I8),
        Kind::Dense(DType::F64),
        Kind::Blocks(DType::Fp8),
        Kind::Weights(DType::Bf16, own(4, 128)),
        Kind::Weights(DType::F16, own(8, 16).with_zeros().unwrap()),
        Kind::Weights(DType::Bf16, WeightFormat::Q6_K),
        Kind::Weights(DType::F16, WeightFormat::Q5_1),
        Kind::Weights(DType::F16, WeightFormat::IQ4_XS),
        Kind::Weights(DType::Bf16, WeightFormat::NF4),
        Kind::Weights(DType::F16, WeightFormat::FP8),
        Kind::Weights(DType::F32, WeightFormat::Q4_K),
        Kind::Weights(DType::Bf16, WeightFormat::sparse(DType::Bf16).unwrap()),
        Kind::Weights(DType::I8, WeightFormat::sparse(DType::I8).unwrap()),
    ];
    let (mut kernels, mut turn) = (Vec::new(), 0);
    for (index, kind) in kinds.into_iter().enumerate() {
        let policies = select::kernels(target, &fused(0, kind)).unwrap();
        let geometries = policies.chunk_by(|x, y| (x.schedule, x.tile) == (y.schedule, y.tile));
        for shapes in geometries.skip(index % step).step_by(step) {
            turn += 1;
            // Only strided batches have the smallest tiles.
            let small = shapes[0].tile.m == 32 && shapes[0].schedule == Schedule::Basic;
            let problem = fused(if small { 3 * turn } else { turn }, kind);
            let options = PlanOptions::new().kernel(shapes[turn % shapes.len()].name());
            kernels.extend_from_slice(Plan::exact(target, &problem, &options).unwrap().kernels());
        }
    }
    kernels
}

/// Every `step`th geometry that scales the groups of a quantised or split A, for each kind of B, and the passes before them.
fn quantised_set(target: &Target, step: usize) -> Vec<Kernel> {
    let own = |bits, group| WeightFormat::grouped(bits, group).unwrap();
    let kinds = [
        (Compute::I8, Kind::Weights(DType::F32, WeightFormat::Q4_K)),
        (Compute::I8, Kind::Weights(DType::Bf16, own(4, 128))),
        (Compute::I8, Kind::Weights(DType::F16, own(8, 64).with_zeros().unwrap())),
        (Compute::I8, Kind::Weights(DType::F32, WeightFormat::Q6_K)),
        (Compute::I8, Kind::Weights(DType::F16, WeightFormat::IQ4_XS)),
        (Compute::I8, Kind::Mixed(DType::Bf16, DType::I8)),
        (Compute::Fp8, Kind::Weights(DType::Bf16, own(4, 128).with_zeros().unwrap())),
        (Compute::Fp8, Kind::Weights(DType::F32, WeightFormat::MXFP4)),
        (Compute::Fp8, Kind::Weights(DType::F16, own(4, 128))),
        (Compute::Fp8, Kind::Mixed(DType::F16, DType::Fp8)),
        (Compute::Split, Kind::Weights(DType::F32, WeightFormat::Q4_K)),
        (Compute::Split, Kind::Weights(DType::F32, own(4, 128))),
    ];
    let (mut kernels, mut turn) = (Vec::new(), 0);
    for (index, (compute, kind)) in kinds.into_iter().enumerate() {
        let problem = |turn| fused(turn, kind).with_compute(compute);
        let mut policies = select::kernels(target, &problem(0)).unwrap();
        policies.retain(|it| it.types.quantised.is_some() || it.types.split);
        for policy in policies.iter().skip(index % step).step_by(step) {
            turn += 1;
            let options = PlanOptions::new().kernel(policy.name());
            kernels.extend_from_slice(
                Plan::exact(target, &problem(turn), &options).unwrap().kernels(),
            );
        }
    }
    kernels
}

/// Each geometry of each precision once, with the helpers that its plan uses. Hopper's persistent
/// kernels have so many widths that precisions take them in turn.
fn covering_set(target: &Target) -> Vec<Kernel> {
    let (mut kernels, mut turn) = (Vec::new(), 0);
    for (index, &precision) in Precision::ALL.iter().enumerate() {
        let policies = select::kernels(target, &problem(precision, 0)).unwrap();
        let geometries = policies.chunk_by(|x, y| (x.schedule, x.tile) == (y.schedule, y.tile));
        for (nth, shapes) in geometries.enumerate() {
            let schedule = shapes[0].schedule;
            if matches!(schedule, Schedule::Cooperative | Schedule::Pingpong)
                && nth % 2 != index % 2
            {
                continue;
            }
            turn += 1;
            let split = if turn % 4 == 1 { Split::Slices(2) } else { Split::None };
            let name = shapes[turn % shapes.len()].name();
            let options = PlanOptions::new().kernel(name).split(split).swapped(false);
            // Some of Turing's kernels take only whole vectors of k, which the next problem has.
            let plan = |turn| Plan::exact(target, &problem(precision, turn), &options);
            let plan = plan(turn).or_else(|_| plan(turn + 1)).unwrap();
            kernels.extend_from_slice(plan.kernels());
        }
        let general = select::general(target, &problem(precision, turn)).unwrap();
        kernels.push(Kernel::Product(general.policy));
    }
    let matrix = |dtype| Layout::row_major(dtype, 256, 256);
    for (a, b) in [(DType::F32, DType::Bf16), (DType::Fp8, DType::Bf8), (DType::I8, DType::F64)] {
        let mixed = Problem::new(matrix(a), matrix(b), matrix(DType::F16)).unwrap();
        kernels
            .extend_from_slice(Plan::new(target, &mixed, &PlanOptions::new()).unwrap().kernels());
    }
    kernels.extend(fused_set(target, 6));
    kernels.extend(digest::narrowing());
    kernels.extend(digest::layers(target, 23));
    kernels.extend(quantised_set(target, 4));
    let split =
        Problem::contiguous(Precision::F32, 4096, 4096, 4096).unwrap().with_compute(Compute::Split);
    kernels.extend_from_slice(Plan::exact(target, &split, &PlanOptions::new()).unwrap().kernels());
    let mut seen = HashSet::new();
    kernels.retain(|kernel| seen.insert(*kernel));
    kernels
}

/// The machine instructions that the kernel is meant to have.
fn intended(kernel: &Kernel) -> Vec<&'static str> {
    let Kernel::Product(policy) = kernel else { return vec!["LDG", "STG"] };
    if matches!(policy.mainloop, Mainloop::Rows(_)) {
        return vec!["LDG", "STG"];
    }
    let multiply = match (policy.instruction.family, policy.instruction.a) {
        (Family::Wgmma, DType::Fp8 | DType::Bf8) => "QGMMA",
        (Family::Wgmma, DType::I8) => "IGMMA",
        (Family::Wgmma, _) => "HGMMA",
        (Family::MmaSync, DType::F64) => "DMMA",
        (Family::MmaSync, DType::I8) => "IMMA",
        // QMMA on Ada. Hopper widens to f16 and uses HMMA.
        (Family::MmaSync, DType::Fp8 | DType::Bf8) => "MMA",
        (Family::MmaSync, _) => "HMMA",
        (_, DType::F64) => "DFMA",
        (_, DType::I32) => "IMAD",
        _ => "FFMA",
    };
    let sparse = policy.instruction.sparse.then_some(".SP");
    let others = match policy.schedule {
        Schedule::Cooperative | Schedule::Pingpong => {
            let by_threads = policy.types.scatters() || policy.types.gates_weights();
            vec![multiply, "UTMALDG", if by_threads { "STG" } else { "UTMASTG" }, "USETMAXREG"]
        }
        Schedule::Cluster => vec![multiply, "UTMALDG", "STAS"],
        Schedule::Multistage => vec![multiply, "LDGSTS"],
        _ => vec![multiply],
    };
    others.into_iter().chain(sparse).chain(policy.gathers().then_some("LDGSTS")).collect()
}

fn run(tool: &str, arguments: &[&str]) -> Result<String, String> {
    let folder = std::env::var_os("ANYGEMM_PTXAS_DIR").expect("ANYGEMM_PTXAS_DIR isn't set");
    let output = Command::new(PathBuf::from(folder).join(tool)).args(arguments).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(text) } else { Err(text) }
}

/// The directives before a kernel's entry without their comments, and what follows the entry's name.
fn split(source: &str) -> (String, &str) {
    let (head, entry) = source.split_once(".visible .entry ").unwrap();
    let lines = head.lines().map(|line| line.split("//").next().unwrap());
    (
        lines.filter(|it| !it.is_empty()).collect::<Vec<_>>().join("\n"),
        &entry[entry.find('(').unwrap()..],
    )
}

/// Checks kernels that have the same directives as one module, since nvdisasm takes longer to start than ptxas to assemble one.
fn check(chip: &str, kernels: &[(Kernel, String)]) -> Result<(), String> {
    let folder = tempfile::tempdir().unwrap();
    let [ptx, cubin] =
        ["k.ptx", "k.cubin"].map(|name| folder.path().join(name).display().to_string());
    let mut module = split(&kernels[0].1).0;
    for (nth, (_, source)) in kernels.iter().enumerate() {
        module += &format!("\n.visible .entry kernel{nth}{}", split(source).1);
    }
    std::fs::write(&ptx, module).unwrap();
    let report = run("ptxas", &["-v", "-arch", chip, &ptx, "-o", &cubin])?;
    // ptxas reports a serialised `wgmma` or an ignored `setmaxnreg` as a performance loss.
    let clean = report.matches(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads");
    if clean.count() != kernels.len()
        || report.contains("Performance Loss")
        || report.contains("warning")
    {
        return Err(report);
    }
    let sections = run("nvdisasm", &["-c", "-ndf", &cubin])?;
    for (nth, (kernel, _)) in kernels.iter().enumerate() {
        let label = format!(".text.kernel{nth}:");
        let code = sections.split(".section").find(|it| it.contains(&label)).unwrap();
        if let Some(opcode) = intended(kernel).into_iter().find(|opcode| !code.contains(opcode)) {
            return Err(format!("it has no {opcode}"));
        }
    }
    Ok(())
}

/// The target that a chip takes: `sm_86` is compute capability 8.6.
fn target_of(chip: &str) -> Target {
    let number: u32 = chip.trim_matches(|it: char| !it.is_ascii_digit()).parse().unwrap();
    let card = Card::of((number / 10, number % 10), "").unwrap();
    let sm = Sm::ALL.into_iter().rfind(|it| it.runs_on(card.capability)).unwrap();
    let Target { units, peaks, .. } = sm.typical();
    sm.target(card, [units, peaks.megahertz, peaks.memory_gb_per_s])
}

fn assemble(chip: &str) {
    const MODULE_KERNELS: usize = 24;
    let target = target_of(chip);
    let (mut kernels, mut failures) = (covering_set(&target), 0);
    if chip == "sm_89" {
        // Ada adds only the 8-bit floats to Ampere, and the same kernel assembles alike for both.
        let adds = |types: Types| {
            [types.a, types.d].iter().any(|it| matches!(it, DType::Fp8 | DType::Bf8))
        };
        kernels.retain(|kernel| matches!(kernel, Kernel::Product(policy) if adds(policy.types)));
    }
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for kernel in &kernels {
        let source = anygemm_cuda::emit(&target, kernel).unwrap();
        alike.entry(split(&source).0).or_default().push((*kernel, source));
    }
    let modules = alike.values().flat_map(|it| it.chunks(MODULE_KERNELS));
    // Each kernel of a module that fails is checked alone, to name the culprit.
    for alone in modules.filter(|it| check(chip, it).is_err()).flat_map(|it| it.chunks(1)) {
        if let Err(report) = check(chip, alone) {
            let header = alone[0].1.split("\n\n").next().unwrap();
            eprintln!("{header}\n{}\n", report.lines().take(8).collect::<Vec<_>>().join("\n"));
            failures += 1;
        }
    }
    assert!(kernels.len() > 20);
    assert_eq!(failures, 0, "of {} kernels", kernels.len());
}

macro_rules! chips {
    ($($name:ident),+) => {$(
        #[test]
        #[ignore = "needs ptxas and nvdisasm"]
        fn $name() {
            assemble(stringify!($name));
        }
    )+};
}
chips!(sm_75, sm_80, sm_89, sm_90a);

/// The chips that take the kernels of an older one. The layer `ptx-later` runs them.
mod later {
    use super::assemble;

    chips!(sm_86, sm_100, sm_120);
}

#[test]
fn digest() {
    let source = |target: &Target, kernel: &Kernel| anygemm_cuda::emit(target, kernel).unwrap();
    let digests = ["sm_75", "sm_80", "sm_89", "sm_90a"].map(|name| {
        let target = Target::named(name).unwrap();
        let kernels = [covering_set(&target), fused_set(&target, 1), quantised_set(&target, 1)];
        digest::of(name, &target, kernels.concat(), source)
    });
    insta::assert_snapshot!(digests.concat());
}
