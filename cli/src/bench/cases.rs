//! What is measured: the sizes, shapes and suites that the arguments name.

use std::path::PathBuf;

use anygemm::internal::{Slot, Stored};
use anygemm::{Layout, Precision, Problem};
use anygemm_conformance::flavour::{Flavour, LINEAR, Orders};
use anyhow::{Result, ensure};

use super::shapes;
use super::suites::Suite;
use crate::args::{self, FlavourArgs, WrongCall};

#[derive(Clone, Copy)]
pub struct Case {
    pub suite: &'static str,
    pub precision: Precision,
    pub size: [usize; 3],
    pub orders: Orders,
    pub flavour: Flavour,
}

impl Case {
    pub fn plain(suite: &'static str, precision: Precision, size: [usize; 3]) -> Self {
        Self { suite, precision, size, orders: LINEAR, flavour: Flavour::default() }
    }

    pub fn problem(&self) -> Result<Problem> {
        Ok(self.flavour.problem(self.precision, self.size, self.orders)?)
    }

    /// B, and any UP.
    fn sides(&self) -> usize {
        1 + usize::from(self.flavour.gated)
    }

    pub fn flops(&self) -> f64 {
        let products = self.flavour.routed.map_or(self.flavour.count(), |it| it.top);
        let extents = self.size.into_iter().chain([products, self.sides()]);
        2.0 * extents.map(|it| it as f64).product::<f64>()
    }

    /// Those of every matrix, with the weights at their packed size. Of the experts, only so large a share counts.
    pub fn bytes(&self, share_of_experts: f64) -> Result<f64> {
        let bytes = |(_, it): (Slot, &Layout)| {
            let share = if it.batches()[1] > 1 { share_of_experts } else { 1.0 };
            share * it.span().map_or(0.0, |span| span.end as f64)
        };
        Ok(self.problem()?.matrices().map(bytes).sum())
    }

    /// What cuBLASLt is timed on: a batch in place of groups, and dense weights in place of packed
    /// ones. In place of quantised weights, the whole product is bf16. In place of a gate, it is twice as wide
    /// and has no activation.
    pub fn peer_problem(&self) -> Result<Problem> {
        let Flavour { batch, groups, weights, .. } = self.flavour;
        let (precision, weights) = match weights {
            Some(Stored::Packed(it)) if it.sparse_type().is_some() => (self.precision, None),
            Some(Stored::Packed(_)) => (Precision::Bf16, None),
            _ => (self.precision, weights),
        };
        let flavour = Flavour { batch: batch.or(groups), groups: None, weights, ..self.flavour };
        let activation = flavour.activation.filter(|_| !flavour.gated);
        let (flavour, [m, n, k]) = (Flavour { gated: false, activation, ..flavour }, self.size);
        Self { precision, flavour, size: [m, n * self.sides(), k], ..*self }.problem()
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
    pub flavour: FlavourArgs,
}

fn orders(text: &str) -> Result<Orders, &'static str> {
    let col_major = |letter| "rc".find(letter).map(|index| index == 1);
    let orders: Option<Vec<_>> = text.chars().map(col_major).collect();
    orders.and_then(|it| it.try_into().ok()).ok_or("expected three letters, each r or c")
}

impl CaseArgs {
    pub fn cases(&self) -> Result<Vec<Case>> {
        let (precision, flavour) =
            (self.precision.unwrap_or(Precision::Bf16), self.flavour.flavour()?);
        let given = |suite, size, orders| Case { suite, precision, size, orders, flavour };
        if flavour != Flavour::default() && self.sizes.is_empty() && self.shapes.is_none() {
            let words = flavour.words().join(" ");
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
