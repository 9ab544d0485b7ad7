//! The kernels on a device that takes the liberties which WGSL allows, and under a compiler that refuses them.

use std::sync::LazyLock;

use anygemm::DType::{self, *};
use anygemm::{Error, Layout, PlanOptions, Precision, Problem, Schedule, WeightFormat};
use anygemm_conformance::random::Fill;
use anygemm_conformance::trial::Trial;
use anygemm_core::internal::runner::Runner;
use anygemm_core::internal::target::{Arch, Class, Target, Wgsl};

use crate::{Wgpu, check, convert, device, open};

/// Unpacking may flush subnormals, and may give anything for an infinity or a NaN. `fma` may round twice.
fn take_liberties(source: &str) -> String {
    let source = source.replace("unpack2x16float(", "careless_unpack(");
    source.replace("fma(normal, 2.0, ", "(normal * 2.0 + ")
        + "fn careless_unpack(word: u32) -> vec2<f32> {
            let exponents = (vec2(word, word >> 16u) >> vec2(10u)) & vec2(31u);
            return select(unpack2x16float(word), vec2(0.0), exponents % 31u == vec2(0u));
        }"
}

static CARELESS: LazyLock<Wgpu> = LazyLock::new(|| {
    let gpu = open(true);
    gpu.edit_kernels(take_liberties);
    gpu
});

fn careless(class: Class) -> Wgpu {
    let arch = Arch::Wgsl(Wgsl { class, ..Wgsl::default() });
    CARELESS.with_target(Target { arch, ..CARELESS.target().clone() })
}

#[test]
fn subnormal_scales_are_kept_on_every_class_of_device() {
    let formats = [WeightFormat::Q6_K, WeightFormat::Q4_K, WeightFormat::Q8_0];
    let classes = [Class::Discrete, Class::Integrated, Class::Mobile];
    for (format, class) in formats.into_iter().zip(classes) {
        let (a, d) = (Layout::row_major(F32, 3, 256), Layout::row_major(F32, 3, 20));
        let problem = Problem::new(a, Layout::weights(format, 256, 20), d).unwrap();
        for schedule in [Schedule::Vector, Schedule::Basic] {
            let trial = Trial::new(problem, Fill::Model).unwrap();
            check(&careless(class), &trial, &PlanOptions::new().schedule(schedule));
        }
    }
}

/// Multiplies every number of `dtype` by one.
fn every_value(class: Class, dtype: DType) -> anyhow::Result<()> {
    let values = (0..1 << (8 * dtype.size())).map(|code| dtype.decode(code));
    let values: Vec<f64> = values.filter(|it| !it.is_nan()).collect();
    convert(&careless(class), dtype, F32, &values)
}

#[test]
fn narrow_floats_are_kept_where_a_device_may_flush() {
    every_value(Class::Mobile, F16).unwrap();
    every_value(Class::Integrated, Fp8).unwrap();
    every_value(Class::Integrated, Bf8).unwrap();
}

#[test]
fn the_liberties_spoil_a_kernel_that_trusts_its_device() {
    let message = format!("{:#}", every_value(Class::Discrete, F16).unwrap_err());
    assert!(message.contains("D[1, 0] is 0.0"), "{message}");
}

#[test]
fn a_refused_kernel_reports_its_compilers_message_each_time() {
    let gpu = open(true);
    gpu.edit_kernels(|source| source.replace("params.m", "params.no_such_field"));
    let problem = Problem::contiguous(Precision::F32, 8, 8, 8).unwrap();
    for _ in 0..2 {
        let error = device(&gpu).plan(&problem).unwrap_err();
        assert!(matches!(&error, Error::Driver(why) if why.contains("no_such_field")), "{error}");
    }
}
