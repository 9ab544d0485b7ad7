//! The emitted source: valid, of core's size, and fit for each platform's compiler.

#[path = "../../tests/digest/mod.rs"]
mod digest;

use std::collections::HashSet;

use anygemm_core::DType::{self, *};
use anygemm_core::internal::instruction::Instruction;
use anygemm_core::internal::plan::{Kernel, Reduce, Repack};
use anygemm_core::internal::policy::{Aliasing, Policy};
use anygemm_core::internal::select;
use anygemm_core::internal::target::{Arch, Target, Wgsl};
use anygemm_core::{Activation, Compute, Layout, Precision, Problem, WeightFormat};
use anygemm_shaders::{Binding, PARAMETER_WORDS, emit};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::{AddressSpace, Module};

/// A device with the cooperative matrices of Apple's GPUs.
fn apple() -> Target {
    let wgsl = Wgsl { f16: true, subgroups: true, ..Wgsl::default() };
    Target {
        arch: Arch::Wgsl(wgsl),
        smem_per_block: 32 << 10,
        wave_sizes: [4, 64],
        instructions: [F16, F32].map(|dtype| Instruction::cooperative(8, dtype)).into(),
        ..Wgsl::typical()
    }
}

/// What naga may accept for the target, and no more.
fn capabilities(target: &Target) -> Capabilities {
    let Arch::Wgsl(wgsl) = target.arch else { unreachable!() };
    let mut capabilities = Capabilities::empty();
    capabilities.set(Capabilities::SHADER_FLOAT16, wgsl.f16);
    capabilities.set(Capabilities::FLOAT64, wgsl.f64);
    capabilities.set(Capabilities::SUBGROUP, wgsl.subgroups);
    capabilities.set(Capabilities::COOPERATIVE_MATRIX, !target.instructions.is_empty());
    capabilities
}

/// The types of A, B, C and D. Each occurs in each place that allows it.
const TYPES: [[DType; 4]; 10] = [
    [F32, F32, F32, F32],
    [F16, F16, F16, F16],
    [Bf16, Bf16, Bf16, Bf16],
    [Fp8, Bf8, I8, Fp8],
    [Bf8, Fp8, Fp8, Bf8],
    [I8, I8, I32, I32],
    [I8, I8, Bf8, I8],
    [F32, F16, F32, I32],
    [F64, F64, F64, F64],
    [I8, F32, F64, Bf16],
];

/// One of eight layouts: either order of A and of B, aligned or not.
fn problem([a, b, c, d]: [DType; 4], turn: usize) -> Problem {
    let size = 64 + turn / 4 % 2;
    let square = |dtype, by_rows: bool| {
        let rows = Layout::row_major(dtype, size, size);
        if by_rows { rows } else { rows.transposed() }
    };
    let (a, b) = (square(a, turn & 1 == 0), square(b, turn & 2 != 0));
    Problem::new(a, b, square(d, true)).unwrap().with_c(square(c, true)).unwrap()
}

/// Batches, groups, weights, scales and each activation.
fn flavours() -> [Problem; 8] {
    let matrix = |dtype, rows, cols| Layout::row_major(dtype, rows, cols);
    let (square, batch) = (|dtype| matrix(dtype, 256, 256), |it: Layout| it.batched(2, 1 << 16));
    let weights = |format| Layout::weights(format, 256, 256);
    let fused = |dtype, output, activation| {
        let problem = Problem::new(square(dtype), batch(square(dtype)), batch(square(output)))?;
        problem.with_bias(matrix(output, 1, 256))?.with_activation(activation)
    };
    [
        fused(F64, F64, Activation::Gelu),
        fused(I8, I32, Activation::Relu),
        fused(Fp8, F16, Activation::Silu)
            .and_then(|it| it.with_block_scales(matrix(F32, 256, 2), matrix(F32, 2, 2))),
        fused(I8, Bf16, Activation::GeluTanh)
            .and_then(|it| it.with_scale_a(matrix(F32, 256, 1))?.with_scale_b(matrix(F32, 1, 1))),
        Problem::grouped(
            square(F16),
            batch(weights(WeightFormat::Q4_K)),
            square(F16),
            matrix(I32, 1, 3),
        ),
        Problem::new(square(Bf16), weights(WeightFormat::Q6_K), square(F32).transposed()),
        WeightFormat::sparse(F16)
            .and_then(|it| Problem::new(square(F16), weights(it), square(F16))),
        WeightFormat::sparse(I8)
            .and_then(|it| {
                Problem::grouped(square(I8), weights(it), square(F16), matrix(I32, 1, 3))
            })
            .and_then(|it| {
                it.with_scale_a(matrix(F32, 1, 1))?
                    .with_scale_b(matrix(F32, 1, 256))?
                    .with_bias(matrix(F32, 1, 1))
            }),
    ]
    .map(Result::unwrap)
}

/// In one turn of four, the kernel's twin for inputs in D's buffer.
fn twin_at_times(policy: Policy, turn: usize) -> Policy {
    Policy { aliasing: if turn % 4 == 1 { Aliasing::Apart } else { policy.aliasing }, ..policy }
}

/// Every kernel of the target in every set of types, going round the layouts.
fn covering_set(target: &Target) -> HashSet<Kernel> {
    let (mut kernels, mut turn) = (HashSet::new(), 0);
    for types in TYPES {
        let Ok(general) = select::general(target, &problem(types, turn)) else { continue };
        kernels.insert(Kernel::Product(general.policy));
        let listed = |turn| select::kernels(target, &problem(types, turn)).unwrap();
        for index in 0..listed(0).len() {
            turn += 1;
            let Some(&policy) = listed(turn).get(index) else { continue };
            let policy = twin_at_times(policy, turn);
            kernels.insert(Kernel::Product(Policy { partials: turn % 3 == 0, ..policy }));
            kernels.extend((turn % 3 == 0).then(|| Kernel::Reduce(Reduce::of(&policy))));
        }
    }
    for problem in flavours() {
        let Ok(general) = select::general(target, &problem) else { continue };
        let listed = select::kernels(target, &problem).unwrap();
        turn += 1;
        let some = listed.into_iter().skip(turn % 5).step_by(5).zip(turn..);
        let some = some.map(|(policy, turn)| twin_at_times(policy, turn));
        kernels.extend(some.chain([general.policy]).map(Kernel::Product));
    }
    for (element_bytes, transposes) in [(1, true), (2, false), (4, true), (8, false)] {
        kernels.insert(Kernel::Repack(Repack {
            element_bytes,
            transposes,
            batched: element_bytes < 4,
            gathers: element_bytes == 2,
        }));
    }
    kernels.extend(digest::narrowing());
    kernels.extend(digest::layers(target, 9));
    kernels
}

fn validate(target: &Target, source: &str) -> (Module, ModuleInfo) {
    let module = naga::front::wgsl::parse_str(source)
        .unwrap_or_else(|error| panic!("{}", error.emit_to_string(source)));
    let info = Validator::new(ValidationFlags::all(), capabilities(target))
        .validate(&module)
        .unwrap_or_else(|error| panic!("{}", error.emit_to_string(source)));
    (module, info)
}

fn bytes_in(module: &Module, space: AddressSpace) -> u32 {
    let variables = module.global_variables.iter().filter(|(_, it)| it.space == space);
    variables.map(|(_, it)| module.types[it.ty].inner.size(module.to_ctx())).sum()
}

/// Validates the covering set, and gives each kernel to `translate`.
fn check(target: &Target, translate: impl Fn(&str, &Module, &ModuleInfo)) {
    for kernel in covering_set(target) {
        let source = emit(target, &kernel).unwrap().source;
        let (module, info) = validate(target, &source);
        assert!(Binding::of(&kernel).count() <= 8, "{kernel:?}");
        let (declared, most) = (bytes_in(&module, AddressSpace::WorkGroup), kernel.smem_bytes());
        assert!(declared == most || (declared < most && kernel.types().is_none()), "{kernel:?}");
        assert_eq!(bytes_in(&module, AddressSpace::Uniform) as usize, 4 * PARAMETER_WORDS);
        assert_eq!(module.entry_points[0].workgroup_size, [kernel.threads(), 1, 1]);
        translate(&source, &module, &info);
    }
}

fn to_spirv(_: &str, module: &Module, info: &ModuleInfo) {
    let options = naga::back::spv::Options { lang_version: (1, 6), ..Default::default() };
    naga::back::spv::write_vec(module, info, &options, None).unwrap();
}

fn to_msl(source: &str, module: &Module, info: &ModuleInfo) {
    // MSL has no f64.
    if !source.contains("enable wgpu_f64") {
        let options = naga::back::msl::Options { lang_version: (3, 0), ..Default::default() };
        naga::back::msl::write_string(module, info, &options, &Default::default()).unwrap();
    }
}

fn to_hlsl(source: &str, module: &Module, info: &ModuleInfo) {
    // naga writes no cooperative matrices in HLSL.
    if !source.contains("enable wgpu_cooperative_matrix") {
        let (options, stages) = Default::default();
        let mut text = String::new();
        naga::back::hlsl::Writer::new(&mut text, &options, &stages)
            .write(module, info, None)
            .unwrap();
    }
}

fn to_all(source: &str, module: &Module, info: &ModuleInfo) {
    [to_spirv, to_msl, to_hlsl].iter().for_each(|translate| translate(source, module, info));
}

#[test]
fn kernels_for_no_optional_feature() {
    check(&Wgsl::typical(), to_all);
}

#[test]
fn kernels_for_every_feature() {
    check(&Wgsl::full(), to_all);
}

/// The covering set has only some of these, and their pipelines differ.
#[test]
fn every_kernel_for_quantised_weights_is_valid() {
    let (target, square) = (Wgsl::full(), Layout::row_major(F32, 256, 256));
    let problem =
        Problem::new(square, Layout::weights(WeightFormat::Q4_K, 256, 256), square).unwrap();
    for policy in select::kernels(&target, &problem.with_compute(Compute::I8)).unwrap() {
        validate(&target, &emit(&target, &Kernel::Product(policy)).unwrap().source);
    }
}

#[test]
fn kernels_for_metal() {
    check(&apple(), to_msl);
}

#[test]
fn kernels_for_two_widths_of_wave() {
    let amd = Target { wave_sizes: [32, 64], ..Wgsl::full() };
    let problem = Problem::contiguous(Precision::F16, 64, 64, 64).unwrap();
    let mut policies = select::kernels(&amd, &problem).unwrap();
    policies.retain(|it| amd.instructions.contains(&it.instruction));
    assert!(!policies.is_empty());
    for policy in policies {
        let source = emit(&amd, &Kernel::Product(policy)).unwrap().source;
        assert!(source.contains(&format!("while num_subgroups == {}u", policy.threads / 64)));
        let (module, info) = validate(&amd, &source);
        to_spirv(&source, &module, &info);
    }
}

#[test]
fn another_architecture_is_refused() {
    let kernel = Kernel::Repack(Repack {
        element_bytes: 2,
        transposes: false,
        batched: false,
        gathers: false,
    });
    assert!(emit(&Target::named("sm_80").unwrap(), &kernel).is_err());
}

#[test]
fn golden_kernels() {
    let target = Wgsl::full();
    let policy = |precision, name: &str| {
        let policies =
            select::kernels(&target, &Problem::contiguous(precision, 64, 64, 64).unwrap());
        policies.unwrap().into_iter().find(|policy| policy.name() == name).unwrap()
    };
    let source = |kernel| emit(&target, &kernel).unwrap().source;
    let by_threads = policy(Precision::F32, "basic-f32-fma-64x32x16");
    insta::assert_snapshot!("threads", source(Kernel::Product(by_threads)));
    let by_waves = policy(Precision::F16, "basic-f16-coop-64x64x32");
    insta::assert_snapshot!("cooperative", source(Kernel::Product(by_waves)));
    let vector = Policy { partials: true, ..policy(Precision::Bf16, "vector-bf16-fma-1x4x1024") };
    insta::assert_snapshot!("vector", source(Kernel::Product(vector)));
}

#[test]
fn digest() {
    let targets = [("typical", Wgsl::typical()), ("full", Wgsl::full()), ("apple", apple())];
    let source = |target: &Target, kernel: &Kernel| emit(target, kernel).unwrap().source;
    let digests = targets.map(|(name, it)| digest::of(name, &it, covering_set(&it), source));
    insta::assert_snapshot!(digests.concat());
}
