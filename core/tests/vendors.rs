//! What plans make of a WebGPU device's vendor, and of the matrices that it lists.

use anygemm_core::internal::instruction::Family;
use anygemm_core::internal::select;
use anygemm_core::internal::target::Identity::{self, Pci};
use anygemm_core::internal::target::{Arch, Class, Compiler, Target, Wgsl};
use anygemm_core::{DType, PlanOptions, Precision, Problem};

fn browser<'a>(vendor: &'a str, architecture: &'a str) -> Identity<'a> {
    Identity::Browser { vendor, architecture }
}

fn dialect() -> Wgsl {
    let Arch::Wgsl(wgsl) = Wgsl::full().arch else { unreachable!() };
    wgsl
}

/// Whether each of some plans takes the matrices that the GPU lists.
fn takes_matrices(gpu: Identity, class: Class) -> [bool; 6] {
    let Target { arch, peaks, units, .. } = Wgsl { class, ..dialect() }.on(gpu);
    let target = Target { arch, peaks, units, ..Wgsl::full() };
    let takes = |(m, invariant)| {
        let problem = Problem::contiguous(Precision::F16, m, 4096, 1024).unwrap();
        let best = select::best(&target, &problem, &PlanOptions::new().invariant(invariant));
        best.unwrap().policy.instruction.family == Family::Cooperative
    };
    [(32, false), (128, false), (512, false), (4096, false), (1, true), (512, true)].map(takes)
}

#[test]
fn matrices_are_taken_only_where_hardware_multiplies_them() {
    let [amd, nvidia] = [0x1002, 0x10de].map(|vendor| move |device| Pci { vendor, device });
    let emulating = [
        ("RX 580", amd(0x67df)),
        ("RX 6800", amd(0x73bf)),
        ("RX 6500 XT", amd(0x743f)),
        ("Radeon 680M", amd(0x1681)),
        ("GTX 1650", nvidia(0x1f91)),
        ("GTX 1660", nvidia(0x2184)),
        ("RDNA 2", browser("amd", "rdna-2")),
        ("Iris Xe", browser("intel", "gen-12lp")),
    ];
    let multiplying = [
        ("RX 7900", amd(0x744c)),
        ("Radeon 780M", amd(0x15bf)),
        ("Radeon 890M", amd(0x150e)),
        ("RTX 2060", nvidia(0x1f08)),
        ("RDNA 3", browser("amd", "rdna-3")),
        ("Arc A770", browser("intel", "gen-12hp")),
        ("Lunar Lake", browser("intel", "xe-2lpg")),
        ("another vendor's", Pci { vendor: 0x106b, device: 0x73bf }),
    ];
    for (gpus, expected) in [(emulating, false), (multiplying, true)] {
        for ((name, gpu), class) in
            gpus.into_iter().zip([Class::Discrete, Class::Integrated].repeat(4))
        {
            assert_eq!(takes_matrices(gpu, class), [expected; 6], "{name}");
        }
    }
    assert_eq!(takes_matrices(browser("", ""), Class::Software), [false; 6]);
}

#[test]
fn a_class_follows_from_the_vendor() {
    for (gpu, class) in [
        (browser("nvidia", "turing"), Class::Discrete),
        (browser("intel", "xe-2hpg"), Class::Discrete),
        (browser("intel", "xe-2lpg"), Class::Integrated),
        (browser("qualcomm", ""), Class::Mobile),
        (browser("google", "swiftshader"), Class::Software),
        (Pci { vendor: 0x13b5, device: 0x9000_0000 }, Class::Mobile),
        // A native API has said that it isn't discrete.
        (Pci { vendor: 0x10de, device: 0 }, Class::Integrated),
    ] {
        assert_eq!(gpu.class(), class, "{gpu:?}");
    }
}

#[test]
fn only_chromium_spells_matrices_that_are_not_square() {
    let shape = |compiler, shape| {
        let instruction = Wgsl { compiler, ..dialect() }.instruction(shape, DType::F16, DType::F32);
        instruction.map(|it| [it.shape.m, it.shape.n, it.shape.k])
    };
    for listed in [[8, 8, 16], [8, 16, 16], [16, 8, 16]] {
        assert_eq!(shape(Compiler::Chromium, listed), Some(listed));
        assert_eq!(shape(Compiler::Naga31, listed), None);
    }
    assert_eq!(shape(Compiler::Chromium, [64, 64, 16]), None);
}
