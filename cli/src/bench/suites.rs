//! What is measured: the suites, and the sizes that a user gives.

use std::num::NonZero;
use std::path::PathBuf;

use anygemm::{Activation, Precision, Problem, WeightFormat};
use anyhow::{Result, ensure};

use super::shapes;
use crate::args::{self, WrongCall};
use crate::flavour::{Flavour, LINEAR, Orders, Scales, Stored};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Suite {
    Large,
    Ragged,
    Skinny,
    Types,
    Fused,
    Quant,
    Sparse,
    Portable,
}

#[derive(Clone, Copy)]
pub struct Case {
    pub suite: &'static str,
    pub precision: Precision,
    pub size: [usize; 3],
    pub orders: Orders,
    pub flavour: Flavour,
}

impl Case {
    fn plain(suite: &'static str, precision: Precision, size: [usize; 3]) -> Self {
        Self { suite, precision, size, orders: LINEAR, flavour: Flavour::default() }
    }

    pub fn problem(&self) -> Result<Problem> {
        Ok(self.flavour.problem(self.precision, self.size, self.orders)?)
    }

    /// What cuBLASLt is timed on: a batch in place of groups, and dense weights in place of packed
    /// ones. In place of quantised weights, the whole product is bf16.
    pub fn peer_problem(&self) -> Result<Problem> {
        let Flavour { batch, groups, weights, .. } = self.flavour;
        let (precision, weights) = match weights {
            Some(Stored::Packed(it)) if it.sparse_type().is_some() => (self.precision, None),
            Some(Stored::Packed(_)) => (Precision::Bf16, None),
            _ => (self.precision, weights),
        };
        let flavour = Flavour { batch: batch.or(groups), groups: None, weights, ..self.flavour };
        Self { precision, flavour, ..*self }.problem()
    }

    /// `r` or `c` for the order of each of A, B and D.
    pub fn layout(&self) -> String {
        self.orders.iter().map(|&col_major| if col_major { 'c' } else { 'r' }).collect()
    }
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [m, n, k] = self.size;
        let plain = format!("{} {m}x{n}x{k} {}", self.precision, self.layout());
        f.pad(&[vec![plain], self.flavour.words()].concat().join(" "))
    }
}

impl Suite {
    fn cases(self) -> Vec<Case> {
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
    let flavour = Flavour { weights: Some(Stored::sparse()), ..Flavour::default() };
    let case = |side| Case { flavour, ..Case::plain("sparse", Precision::Bf16, [side; 3]) };
    [4096, 8192].map(case).into()
}

#[derive(clap::Args)]
pub struct CaseArgs {
    /// Sizes of products
    #[arg(value_name = "MxNxK", value_parser = args::size)]
    sizes: Vec<[usize; 3]>,
    /// For the sizes: whether each of A, B and D is row-major or column-major
    #[arg(long, value_parser = orders, default_value = "rcr")]
    layout: Orders,
    /// Suites, separated by commas
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    suite: Vec<Suite>,
    /// A CSV file with columns m, n and k, and perhaps a_t and b_t as in BLAS
    #[arg(long, value_name = "FILE.csv")]
    shapes: Option<PathBuf>,
    /// Run every case in this precision [default: a suite's own, or bf16]
    #[arg(long)]
    precision: Option<Precision>,
    // For the sizes and the shapes. A suite has its own.
    #[command(flatten)]
    flavour: Flavour,
}

fn orders(text: &str) -> Result<Orders, &'static str> {
    let col_major = |letter| "rc".find(letter).map(|index| index == 1);
    let orders: Option<Vec<_>> = text.chars().map(col_major).collect();
    orders.and_then(|it| it.try_into().ok()).ok_or("expected three letters, each r or c")
}

impl CaseArgs {
    pub fn cases(&self) -> Result<Vec<Case>> {
        let precision = self.precision.unwrap_or(Precision::Bf16);
        let given =
            |suite, size, orders| Case { suite, precision, size, orders, flavour: self.flavour };
        if self.flavour != Flavour::default() && self.sizes.is_empty() && self.shapes.is_none() {
            let words = self.flavour.words().join(" ");
            return Err(
                WrongCall(format!("give sizes or --shapes for the {words} products")).into()
            );
        }
        let mut cases: Vec<_> =
            self.sizes.iter().map(|&it| given("sizes", it, self.layout)).collect();
        if self.sizes.iter().flatten().any(|&extent| extent == 0) {
            return Err(WrongCall("a product with a size of 0 has nothing to time".into()).into());
        }
        for suite in &self.suite {
            let mut of_suite = suite.cases();
            if self.precision.is_some() {
                let first = of_suite[0].precision;
                of_suite.retain(|case| case.precision == first);
                of_suite.iter_mut().for_each(|case| case.precision = precision);
            }
            cases.extend(of_suite);
        }
        if let Some(path) = &self.shapes {
            let shapes = shapes::read(path)?.into_iter();
            cases.extend(shapes.map(|(size, orders)| given("shapes", size, orders)));
        }
        ensure!(
            !cases.is_empty(),
            WrongCall("give sizes, --suite NAME or --shapes FILE.csv".into())
        );
        Ok(cases)
    }
}
