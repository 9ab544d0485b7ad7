//! The generated end of two small kernels, so that a change to it is seen. `cargo insta review` accepts one.

use anygemm_core::internal::plan::Plan;
use anygemm_core::internal::target::Target;
use anygemm_core::{DType, Layout, PlanOptions, Problem, Split, WeightFormat};

/// The kernel's header, and its source from `start` on.
fn source(target: &str, name: &str, [a, b]: [Layout; 2], start: &str) -> String {
    let target = Target::named(target).unwrap();
    let problem = Problem::new(a, b, Layout::row_major(DType::F16, 256, 256)).unwrap();
    let options = PlanOptions::new().kernel(name).split(Split::None).swapped(false);
    let kernel = Plan::exact(&target, &problem, &options).unwrap().kernels()[0];
    let source = anygemm_hip::emit(&target, &kernel).unwrap();
    kernel.header(&target) + &source[source.find(start).unwrap()..]
}

#[test]
fn sparse_with_its_packs() {
    let weights = Layout::weights(WeightFormat::sparse(DType::F16).unwrap(), 256, 256);
    let inputs = [Layout::col_major(DType::F16, 256, 256), weights];
    insta::assert_snapshot!(source(
        "gfx942",
        "double-buffer-f16-smfmac-64x64x64",
        inputs,
        "DEVICE void Multiplier::"
    ));
}

#[test]
fn interwave() {
    let inputs = [Layout::row_major(DType::F16, 256, 256), Layout::col_major(DType::F16, 256, 256)];
    insta::assert_snapshot!(source(
        "gfx1201",
        "interwave-f16-wmma-128x128x64",
        inputs,
        "DEVICE void run("
    ));
}
