//! Compiles a covering set of kernels for their targets with clang, and reads the machine code.
//!
//! It needs clang-22, llvm-objdump-22 and llvm-readelf-22 on the path.

#[path = "../../tests/digest/mod.rs"]
mod digest;
mod machine;
mod speed;

use anygemm_core::internal::lanes::Lanes;
use anygemm_core::internal::pipeline::Step;
use anygemm_core::internal::plan::{Kernel, Plan};
use anygemm_core::internal::select;
use anygemm_core::internal::target::{Gfx, Target};
use anygemm_core::{Activation, Compute, DType, Layout, PlanOptions, Problem, Split, WeightFormat};

use self::machine::{Line, compile, note};

const SIZE: usize = 1024;

#[derive(Clone, Copy)]
enum Kind {
    Dense(DType),
    Tf32,
    Blocks,
    Weights(DType, WeightFormat),
}

fn kinds() -> Vec<Kind> {
    use DType::*;
    let sparse = |dtype| Kind::Weights(dtype, WeightFormat::sparse(dtype).unwrap());
    let own = WeightFormat::grouped(8, 16).unwrap().with_zeros().unwrap();
    let mut kinds = [F16, Bf16, I8, F32, F64, Fp8, Bf8].map(Kind::Dense).to_vec();
    kinds.extend([Kind::Tf32, Kind::Blocks, sparse(F16), sparse(Bf16), sparse(I8)]);
    kinds.extend([
        Kind::Weights(Bf16, WeightFormat::Q4_K),
        Kind::Weights(F32, WeightFormat::Q6_K),
        Kind::Weights(F16, WeightFormat::IQ2_XS),
        Kind::Weights(Bf16, WeightFormat::NF4),
        Kind::Weights(F16, own),
    ]);
    kinds
}

/// The `turn`th of many problems. Each layout and each feature comes round at its own rate.
fn problem(kind: Kind, turn: usize) -> Problem {
    let matrix = |dtype, flipped| match flipped {
        true => Layout::col_major(dtype, SIZE, SIZE),
        false => Layout::row_major(dtype, SIZE, SIZE),
    };
    let dtype = match kind {
        Kind::Dense(dtype) | Kind::Weights(dtype, _) => dtype,
        Kind::Tf32 => DType::F32,
        Kind::Blocks => DType::Fp8,
    };
    let b = match kind {
        Kind::Weights(_, format) => Layout::weights(format, SIZE, SIZE),
        _ => matrix(dtype, turn % 4 < 2),
    };
    let (a, d) = (
        matrix(dtype, turn % 2 == 1),
        matrix(if dtype.size() == 1 { DType::Bf16 } else { dtype }, false),
    );
    let stack = |matrix: Layout| matrix.batched(4, 1 << 24);
    let mut problem = match turn % 7 {
        2 => Problem::new(stack(a), stack(b), stack(d)),
        4 => Problem::grouped(a, stack(b), d, Layout::row_major(DType::I32, 1, 5)),
        _ => Problem::new(a, b, d),
    }
    .unwrap();
    if turn % 3 == 2 {
        problem =
            problem.with_bias(Layout::row_major(d.dtype(), 1, SIZE)).unwrap().with_c(d).unwrap();
        problem =
            problem.with_activation(Activation::ALL[turn / 3 % Activation::ALL.len()]).unwrap();
    }
    let scales = |rows| Layout::row_major(DType::F32, rows, SIZE / 128);
    match kind {
        Kind::Blocks => problem.with_block_scales(scales(SIZE), scales(SIZE / 128)).unwrap(),
        _ => problem.with_tf32(matches!(kind, Kind::Tf32)),
    }
}

/// For each kind of input, `each` kernels, which go round the schedules from one kind to the next.
fn covering_set(target: &Target, seed: usize, each: usize) -> Vec<Kernel> {
    let (mut kernels, mut turn) = (Vec::new(), seed);
    for kind in kinds().into_iter().flat_map(|kind| std::iter::repeat_n(kind, each)) {
        turn += 1;
        let problem = problem(kind, turn + turn / 8);
        let mut policies = select::kernels(target, &problem).unwrap();
        // A large tile that loads single elements may spill, for which the cost model marks it down.
        policies.retain(|policy| {
            let gathers =
                [policy.a, policy.b].iter().filter(|it| it.vector_bytes.is_none()).count();
            policy.tile.m <= 64 || gathers == usize::from(policy.types.weights.is_some())
        });
        let splits = turn % 9 == 1 && problem.offsets().is_none();
        let split = if splits { Split::Slices(2) } else { Split::None };
        let options =
            PlanOptions::new().kernel(policies[turn % policies.len()].name()).split(split);
        kernels.extend_from_slice(Plan::exact(target, &problem, &options).unwrap().kernels());
    }
    kernels.extend(digest::narrowing());
    kernels.extend(digest::layers(target, 64 / each.min(8)));
    kernels.extend(quantising(target, seed).take(2 * each).flatten());
    kernels
}

/// Passes that quantise A, each with a kernel that takes its bytes. Formats, tiles and orientations go round.
fn quantising(target: &Target, seed: usize) -> impl Iterator<Item = Vec<Kernel>> {
    use {Compute::Fp8, Compute::I8, WeightFormat as Format};
    let kinds = [
        (I8, Format::Q4_K),
        (Fp8, Format::grouped(4, 128).unwrap()),
        (I8, Format::Q6_K),
        (I8, Format::IQ4_XS),
        (I8, Format::per_column(8).unwrap()),
        (Fp8, Format::FP8),
        (I8, Format::Q2_K),
    ];
    let plan = move |turn: usize| {
        let (compute, format) = kinds[turn % kinds.len()];
        let kind = Kind::Weights([DType::F32, DType::Bf16, DType::F16][turn % 3], format);
        let problem = problem(kind, turn + turn / 8).with_compute(compute);
        let mut policies = select::kernels(target, &problem).unwrap();
        policies.retain(|policy| policy.types.quantised.is_some());
        let name = policies.get(turn.checked_rem(policies.len())?)?.name();
        let options = PlanOptions::new().kernel(name).split(Split::None).swapped(turn % 5 == 1);
        Some(Plan::exact(target, &problem, &options).unwrap().kernels().to_vec())
    };
    // A target without matrix cores has none in any round.
    (seed..seed + 4 * kinds.len()).filter_map(plan)
}

/// The fewest wait states between a pack and a matrix instruction that reads it.
fn least_distance(code: &[Line], mnemonic: &str) -> Option<u32> {
    let distance = |(place, line): (usize, &Line)| {
        let feeds = |pack: &Line| {
            pack.is_pack()
                && line.operands[1..].iter().any(|it| it.contains(&pack.operands[0].start))
        };
        let between = code[..place].iter().rev().position(feeds)?;
        Some(code[place - between..place].iter().map(|it| it.wait_states).sum())
    };
    code.iter().enumerate().filter(|(_, line)| line.opcode == mnemonic).filter_map(distance).min()
}

/// The packs and the matrix instructions of one slice, as the source has them: `M` for a matrix
/// instruction, and for a pack the distance, in those, to the first that reads it. A pack of
/// metadata has an `i` before that.
fn scheduled_order(source: &str) -> Vec<String> {
    let lines: Vec<_> =
        source.lines().filter(|it| it.contains("// pool") || it.contains("= mma(")).collect();
    let reads = |line: &str, name: &str| {
        line.split(|it: char| !it.is_alphanumeric()).any(|word| word == name)
    };
    let token = |(place, line): (usize, &&str)| {
        let Some(name) = line.trim().strip_prefix("const u32 ").and_then(|it| it.split(' ').next())
        else {
            return "M".into();
        };
        let reader = lines[place + 1..].iter().position(|later| reads(later, name)).unwrap();
        let between =
            lines[place + 1..][..reader].iter().filter(|it| it.contains("= mma(")).count();
        format!("{}{between}", if line.ends_with("metadata") { "i" } else { "" })
    };
    lines.iter().enumerate().map(token).collect()
}

/// The same, as the machine code has them. A pack of metadata picks from one register.
fn compiled_order(code: &[Line], mnemonic: &str) -> Vec<String> {
    let token = |(place, line): (usize, &Line)| {
        if !line.is_pack() {
            return (line.opcode == mnemonic).then(|| "M".into());
        }
        let reads = |later: &Line| {
            later.operands[1..].iter().any(|it| it.contains(&line.operands[0].start))
        };
        let reader = code[place + 1..].iter().position(reads).unwrap_or(0);
        let between = code[place + 1..][..reader].iter().filter(|it| it.opcode == mnemonic).count();
        Some(format!("{}{between}", if line.operands[1] == line.operands[2] { "i" } else { "" }))
    };
    code.iter().enumerate().filter_map(token).collect()
}

/// Checks a kernel, and gives the wait states of the nops among its matrix instructions if it has packs.
fn check(arch: &str, kernel: &Kernel, source: &str) -> Result<Option<u32>, String> {
    let (code, notes) = compile(arch, source)?;
    let require = |holds: bool, otherwise: String| holds.then_some(()).ok_or(otherwise);
    for key in ["vgpr_spill_count", "private_segment_fixed_size"] {
        require(note(&notes, key) == 0, format!("its {key} is {}", note(&notes, key)))?;
    }
    let Kernel::Product(policy) = kernel else { return Ok(None) };
    let smem = note(&notes, "group_segment_fixed_size");
    require(smem == policy.smem.size(), format!("it has {smem} bytes of shared memory"))?;
    let has = |prefix: &str| code.iter().any(|line| line.opcode.starts_with(prefix));
    if [policy.a, policy.b].iter().any(|access| access.vector_bytes == Some(16)) {
        require(
            has("global_load_dwordx4") || has("global_load_b128"),
            "it has no load of 16 bytes".into(),
        )?;
    }
    let Some(lanes) = Lanes::of(policy.instruction) else { return Ok(None) };
    let mnemonic = policy.instruction.mnemonic();
    require(has(&mnemonic), format!("it has no {mnemonic}"))?;
    let order = scheduled_order(source);
    if !lanes.cores.is_cdna() || order.iter().all(|it| it == "M") {
        return Ok(None);
    }

    let distance = least_distance(&code, &mnemonic);
    require(distance >= Some(2), format!("a pack is {distance:?} wait states ahead"))?;
    let found = compiled_order(&code, &mnemonic);
    let slices = policy
        .pipeline()
        .unwrap()
        .body
        .iter()
        .filter(|it| matches!(it, Step::Multiply { .. }))
        .count();
    require(
        found.windows(order.len()).filter(|it| *it == order).count() >= slices,
        format!("{order:?} was scheduled, but it has {found:?}"),
    )?;
    let first = code.iter().position(|line| line.opcode == mnemonic).unwrap();
    let last = code.iter().rposition(|line| line.opcode == mnemonic).unwrap();
    Ok(Some(
        code[first.saturating_sub(1)..last]
            .iter()
            .filter(|line| line.opcode == "s_nop")
            .map(|it| it.wait_states)
            .sum(),
    ))
}

fn check_all(target: &Target, arch: &str, kernels: &[Kernel]) {
    let mut failures = 0;
    for kernel in kernels {
        let (source, header) = (anygemm_hip::emit(target, kernel).unwrap(), kernel.header(target));
        match check(arch, kernel, &source) {
            Ok(None) => {}
            Ok(Some(nops)) => println!(
                "{} on {arch}: {nops} wait states of nops in its loop",
                kernel.entry_name()
            ),
            Err(report) => {
                eprintln!("{header}{}\n", report.lines().take(12).collect::<Vec<_>>().join("\n"));
                failures += 1;
            }
        }
    }
    assert_eq!(failures, 0, "of {} kernels", kernels.len());
}

/// `ANYGEMM_HIP_KERNELS` asks for more kernels of each kind than one.
fn cover(gfx: Gfx, arch: &str) {
    let each = std::env::var("ANYGEMM_HIP_KERNELS").map_or(1, |count| count.parse().unwrap());
    check_all(&gfx.typical(), arch, &covering_set(&gfx.typical(), 3 * gfx as usize, each));
}

macro_rules! targets {
    ($($arch:ident: $gfx:ident),+) => {$(
        #[test]
        #[ignore = "needs clang-22 and LLVM's tools"]
        fn $arch() {
            cover(Gfx::$gfx, stringify!($arch));
        }
    )+};
}
targets!(gfx90a: Gfx90a, gfx942: Gfx942, gfx950: Gfx950, gfx1100: Gfx1100, gfx1201: Gfx1201, gfx1030: Other);

#[test]
#[ignore = "needs clang-22 and LLVM's tools"]
fn the_default_sparse_kernel_of_gfx942_keeps_its_packs_in_order() {
    let (target, half) = (Gfx::Gfx942.typical(), kinds()[9]);
    // With A stored m-major, its tile needs packs as well as the metadata.
    let plans =
        [0, 1].map(|turn| Plan::exact(&target, &problem(half, turn), &PlanOptions::new()).unwrap());
    let kernels = plans.map(|plan| plan.kernels()[0]);
    let sources = kernels.map(|kernel| anygemm_hip::emit(&target, &kernel).unwrap());
    assert!(sources[0].contains("// pool metadata") && sources[1].contains("// pool B"));
    check_all(&target, "gfx942", &kernels);
}

#[test]
fn digest() {
    let source = |target: &Target, kernel: &Kernel| anygemm_hip::emit(target, kernel).unwrap();
    let digests = Gfx::NAMED
        .map(Gfx::typical)
        .map(|target| digest::of(target.name(), &target, covering_set(&target, 0, 8), source));
    insta::assert_snapshot!(digests.concat());
}
