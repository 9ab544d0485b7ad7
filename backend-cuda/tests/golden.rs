//! A few small kernels, whole. A change to the emitter that should leave them alone proves it here.

use anygemm_core::internal::plan::Plan;
use anygemm_core::internal::target::Target;
use anygemm_core::{PlanOptions, Precision, Problem, Split};

/// The source of each kernel of a plan.
fn sources(target: &str, problem: Problem, options: PlanOptions) -> Vec<String> {
    let target = Target::named(target).unwrap();
    let plan = Plan::exact(&target, &problem, &options.swapped(false)).unwrap();
    let emit = |kernel| anygemm_cuda::emit(&target, kernel).unwrap();
    let sources: Vec<String> = plan.kernels().iter().map(emit).collect();
    assert!(sources[0].contains(&format!("smem[]; // {} bytes", plan.description().smem.size)));
    sources
}

#[test]
fn hopper() {
    let options = PlanOptions::new().kernel("pingpong-bf16-wgmma-64x16x64-c1x2").split(Split::None);
    let sources =
        sources("sm_90a", Problem::contiguous(Precision::Bf16, 64, 64, 512).unwrap(), options);
    insta::assert_snapshot!(sources[0]);
}

#[test]
fn multistage_with_its_reduce_pass() {
    let options = PlanOptions::new().kernel("multistage-f16-mma-64x16x128").split(Split::Slices(2));
    let sources =
        sources("sm_80", Problem::contiguous(Precision::F16, 64, 64, 512).unwrap(), options);
    insta::assert_snapshot!(sources.join("\n"));
}
