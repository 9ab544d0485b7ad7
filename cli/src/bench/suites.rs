//! The suites of `--suite`.

use std::num::NonZero;

use anygemm::internal::Stored;
use anygemm::{Activation, Precision, WeightFormat};
use anygemm_conformance::flavour::{Flavour, Routed, Scales};

use super::cases::Case;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Suite {
    Large,
    Ragged,
    Skinny,
    Types,
    Fused,
    Quant,
    Sparse,
    Portable,
    Layers,
    Gated,
    Experts,
    Groups,
}

impl Suite {
    pub fn cases(self) -> Vec<Case> {
        use Precision::*;
        let cube = |side| [side; 3];
        let rows = |m| [m, 14_336, 4096];
        let (suite, precisions, sizes): (_, &[_], &[_]) = match self {
            Self::Large => (
                "large",
                &[Bf16],
                &[cube(1024), cube(2048), cube(4096), cube(8192), rows(2048), [2048, 4096, 14_336]],
            ),
            Self::Ragged => (
                "ragged",
                &[Bf16],
                &[[4095, 4097, 4093], [2048, 50_257, 768], [3000, 3001, 3002], cube(1023)],
            ),
            Self::Skinny => (
                "skinny",
                &[Bf16],
                &[
                    rows(1),
                    rows(16),
                    rows(64),
                    [1, 4096, 4096],
                    [128, 4096, 4096],
                    [256, 256, 65_536],
                    cube(512),
                ],
            ),
            Self::Types => ("types", &[F16, F32, Tf32, F64, Fp8, I8], &[cube(4096)]),
            Self::Fused => return fused(),
            Self::Layers => return super::layers::cases(),
            Self::Gated => return gated(),
            Self::Experts => return experts(),
            Self::Groups => return groups(),
            Self::Quant => return quant(),
            Self::Sparse => return sparse(),
            Self::Portable => (
                "portable",
                &[F32, F16],
                &[cube(1024), cube(4096), [4095, 4097, 4093], rows(1), rows(16), rows(128)],
            ),
        };
        let in_precision =
            |&precision| sizes.iter().map(move |&size| Case::plain(suite, precision, size));
        let mut cases: Vec<Case> = precisions.iter().flat_map(in_precision).collect();
        if let Self::Large = self {
            let others = [[false, false, false], [true, true, false], [true, false, false]];
            cases.extend(
                others.map(|orders| Case { orders, ..Case::plain(suite, Bf16, cube(4096)) }),
            );
        }
        cases
    }
}

fn fused() -> Vec<Case> {
    let (none, bf16, count) = (Flavour::default(), Precision::Bf16, NonZero::new);
    let cases = [
        (bf16, [4096; 3], Flavour { bias: true, activation: Some(Activation::GeluTanh), ..none }),
        (Precision::Fp8, [4096; 3], Flavour { scales: Some(Scales::Block), ..none }),
        (bf16, [1024, 1024, 128], Flavour { batch: count(32), ..none }),
        (bf16, [32; 3], Flavour { batch: count(16_384), ..none }),
        (bf16, [512, 4096, 2048], Flavour { groups: count(8), ..none }),
        (bf16, [32, 4096, 2048], Flavour { groups: count(32), ..none }),
    ];
    let case =
        |(precision, size, flavour)| Case { flavour, ..Case::plain("fused", precision, size) };
    cases.map(case).into()
}

fn swiglu() -> Flavour {
    Flavour { gated: true, activation: Some(Activation::Silu), ..Flavour::default() }
}

fn gated() -> Vec<Case> {
    let case =
        |m| Case { flavour: swiglu(), ..Case::plain("gated", Precision::Bf16, [m, 14_336, 4096]) };
    [1, 128, 2048].map(case).into()
}

/// The two products of a layer of experts.
fn experts() -> Vec<Case> {
    let routed =
        |is_second| Some(Routed { experts: 128, top: 8, per_slot: is_second, summed: is_second });
    let first = Flavour { routed: routed(false), ..swiglu() };
    let second = Flavour { routed: routed(true), ..Flavour::default() };
    let case = |(size, flavour)| Case { flavour, ..Case::plain("experts", Precision::Bf16, size) };
    let layer = |m| [([m, 768, 2048], first), ([m, 2048, 768], second)].map(case);
    [1, 16, 256, 4096].into_iter().flat_map(layer).collect()
}

fn groups() -> Vec<Case> {
    let with_each_m = |(count, n, k)| {
        let flavour = Flavour { groups: NonZero::new(count), ..Flavour::default() };
        [1, 4, 16, 64, 256]
            .map(|m| Case { flavour, ..Case::plain("groups", Precision::Bf16, [m, n, k]) })
    };
    [(128, 1536, 2048), (128, 2048, 768), (256, 512, 2048)]
        .into_iter()
        .flat_map(with_each_m)
        .collect()
}

fn quant() -> Vec<Case> {
    let int4 = WeightFormat::grouped(4, 128).expect("the format exists");
    let of_gguf = [WeightFormat::Q4_K, WeightFormat::Q6_K, WeightFormat::Q8_0].map(|it| (1, it));
    let case = |(m, format)| {
        let flavour = Flavour { weights: Some(Stored::Packed(format)), ..Flavour::default() };
        Case { flavour, ..Case::plain("quant", Precision::Bf16, [m, 14_336, 4096]) }
    };
    [1, 16, 64, 2048].map(|m| (m, int4)).into_iter().chain(of_gguf).map(case).collect()
}

fn sparse() -> Vec<Case> {
    let flavour = Flavour { weights: "sparse".parse().ok(), ..Flavour::default() };
    let case = |side| Case { flavour, ..Case::plain("sparse", Precision::Bf16, [side; 3]) };
    [4096, 8192].map(case).into()
}
