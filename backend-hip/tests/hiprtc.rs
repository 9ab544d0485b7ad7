//! Compiles a sample of kernels with AMD's own hiprtc, which `ROCM_PATH` leads to. It needs no card.

use anygemm_core::internal::plan::Plan;
use anygemm_core::internal::target::{Gfx, Target};
use anygemm_core::{
    Activation, Compute, DType, Error, Layout, PlanOptions, Precision, Problem, Result, Split,
    WeightFormat,
};

fn compile(target: &Target, arch: &str, problem: &Problem, split: Split) -> Result<()> {
    for kernel in Plan::exact(target, problem, &PlanOptions::new().split(split))?.kernels() {
        let code = anygemm_hip::compile(target, kernel, arch)?;
        let name = kernel.entry_name().into_bytes();
        assert!(code.starts_with(b"\x7fELF") && code.windows(name.len()).any(|it| it == name));
    }
    Ok(())
}

#[test]
#[ignore = "needs ROCm"]
fn a_sample_compiles_for_each_target() {
    let packed = |precision| Problem::contiguous(precision, 512, 512, 512).unwrap();
    let with = |format, precision| {
        let dense = packed(precision);
        Problem::new(dense.a(), Layout::weights(format, 512, 512), dense.d()).unwrap()
    };
    let sparse = |dtype, precision| with(WeightFormat::sparse(dtype).unwrap(), precision);
    let gelu = packed(Precision::Bf16).with_activation(Activation::Gelu).unwrap();
    let (row, q4_k) = (Layout::row_major(DType::F16, 1, 4096), WeightFormat::Q4_K);
    let one_row = Problem::new(row, Layout::weights(q4_k, 4096, 4096), row).unwrap();
    let sample = [
        ("gfx942", one_row, Split::None),
        ("gfx90a", gelu, Split::Slices(2)),
        ("gfx90a", packed(Precision::F64), Split::None),
        ("gfx942:sramecc+:xnack-", sparse(DType::F16, Precision::F16), Split::None),
        ("gfx942", packed(Precision::Tf32), Split::None),
        ("gfx1100", with(WeightFormat::Q4_K, Precision::F16), Split::None),
        ("gfx942", with(WeightFormat::IQ3_S, Precision::Bf16), Split::None),
        ("gfx1201", sparse(DType::I8, Precision::I8), Split::None),
        ("gfx1201", packed(Precision::Fp8), Split::None),
        ("gfx1030", Problem::contiguous(Precision::F32, 1, 512, 512).unwrap(), Split::None),
    ];
    for (arch, problem, split) in sample {
        assert_eq!(compile(&Gfx::of(arch).typical(), arch, &problem, split), Ok(()), "{arch}");
    }
}

/// A number in the notes of a code object, which are MessagePack.
fn note(code: &[u8], key: &str) -> u16 {
    let start = code.windows(key.len()).position(|it| it == key.as_bytes()).unwrap();
    match code[start + key.len()..] {
        [small @ ..0x80, ..] | [0xcc, small, ..] => small.into(),
        [0xcd, high, low, ..] => u16::from_be_bytes([high, low]),
        _ => panic!("{key} isn't a small number"),
    }
}

#[test]
#[ignore = "needs ROCm"]
fn two_blocks_of_the_largest_tile_fit_the_registers_of_mi300() {
    let (target, rows) = (Gfx::Gfx942.typical(), Layout::row_major(DType::F16, 4096, 4096));
    let problem = Problem::new(rows, Layout::col_major(DType::F16, 4096, 4096), rows).unwrap();
    let options = PlanOptions::new().kernel("interwave-f16-mfma-256x128x32");
    let kernel = Plan::exact(&target, &problem, &options).unwrap().kernels()[0];
    let code = anygemm_hip::compile(&target, &kernel, "gfx942").unwrap();
    let [registers, spilled] = [".vgpr_count", ".vgpr_spill_count"].map(|key| note(&code, key));
    // A lane of a SIMD has 512, and a wave's sums take 128.
    assert!((128..=256).contains(&registers) && spilled == 0, "{registers}, and {spilled} spilled");
}

#[test]
#[ignore = "needs ROCm"]
fn a_quantised_a_and_its_largest_tile_compile_without_spills() {
    let rows = Layout::row_major(DType::F32, 4096, 4096);
    let problem = Problem::new(rows, Layout::weights(WeightFormat::Q4_K, 4096, 4096), rows);
    let problem = problem.unwrap().with_compute(Compute::I8);
    for (gfx, family) in [(Gfx::Gfx942, "mfma"), (Gfx::Gfx1100, "wmma")] {
        let (target, name) = (gfx.typical(), format!("interwave-i8-{family}-128x128x128"));
        let plan = Plan::exact(&target, &problem, &PlanOptions::new().kernel(name)).unwrap();
        for kernel in plan.kernels() {
            let code = anygemm_hip::compile(&target, kernel, gfx.name()).unwrap();
            assert_eq!(note(&code, ".vgpr_spill_count"), 0, "{} on {gfx:?}", kernel.entry_name());
        }
    }
}

#[test]
#[ignore = "needs ROCm"]
fn gfx950_compiles_or_asks_for_a_newer_rocm() {
    let problem = Problem::contiguous(Precision::Fp8, 512, 512, 512).unwrap();
    match compile(&Gfx::Gfx950.typical(), "gfx950", &problem, Split::None) {
        Err(Error::Unavailable(why)) => {
            assert!(why.starts_with("gfx950 needs ROCm 7.0, and this is 6."), "{why}")
        }
        other => assert_eq!(other, Ok(())),
    }
}
