//! The files of timings.
//!
//! A product is a line of the arguments that `anygemm tune` took for it. Each indented line after that has a
//! kernel's label, its microseconds and its bytes of workspace. Lines that start with `#` are remarks.

use std::process::{Command, Stdio};

use anygemm::{PlanOptions, Precision, Problem, Split};
use anygemm_conformance::flavour::{Flavour, LINEAR, Scales};
use anygemm_conformance::with_label;
use anygemm_core::internal::launch::Launch;
use anygemm_core::internal::select::{self, Sample};
use anygemm_core::internal::target::{Sm, Target, Wgsl};
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::{Subject, shapes};

/// One in so many products is held back from the fit.
const HELD_BACK: usize = 4;

/// A product, and the kernels that were timed on it.
pub struct Product {
    pub line: String,
    pub is_held_back: bool,
    pub target: Target,
    pub problem: Problem,
    pub timings: Vec<Timing>,
}

pub struct Timing {
    pub label: String,
    pub us: f64,
    pub passes: Sample,
}

/// Runs the `anygemm` command on every family, and prints the file of timings.
pub fn measure(subject: Subject, command: &str, top: &str) -> Result<()> {
    #[derive(Deserialize)]
    struct Tuned {
        device: String,
        m: usize,
        n: usize,
        k: usize,
        candidates: Vec<Candidate>,
    }
    #[derive(Deserialize)]
    struct Candidate {
        kernel: Kernel,
        us: f64,
        workspace: u64,
    }
    #[derive(Deserialize)]
    struct Kernel {
        name: String,
        swapped: bool,
        split: Split,
    }

    for (family, sizes) in shapes::of(subject.backend) {
        let mut tune = Command::new(command);
        tune.args(["tune", "--json", "--backend", subject.backend, "--top", top])
            .args(family.flags.split(' '));
        tune.args(sizes.iter().map(|[m, n, k]| format!("{m}x{n}x{k}"))).env("ANYGEMM_TUNING", "");
        let output = tune
            .stderr(Stdio::inherit())
            .output()
            .with_context(|| format!("can't run {command}"))?;
        ensure!(output.status.success(), "`anygemm tune {}` failed", family.flags);
        let products: Vec<Tuned> = serde_json::from_slice(&output.stdout)?;
        println!("# {}", products[0].device);
        for Tuned { m, n, k, candidates, .. } in products {
            println!("{m}x{n}x{k} {}", family.flags);
            for Candidate { kernel: Kernel { name, swapped, split }, us, workspace } in candidates {
                println!(
                    " {} {us:.2} {workspace}",
                    anygemm_conformance::label_of(&name, swapped, split)
                );
            }
        }
    }
    Ok(())
}

pub fn read(subject: Subject) -> Result<Vec<Product>> {
    let path = subject.timings();
    let text =
        std::fs::read_to_string(&path).with_context(|| format!("can't read {}", path.display()))?;
    let mut products: Vec<Product> = Vec::new();
    for line in text.lines().filter(|it| !it.starts_with('#')) {
        let in_line = || format!("in {line:?}");
        match products.last_mut().filter(|_| line.starts_with(' ')) {
            Some(product) => product.timings.push(timing(product, line).with_context(in_line)?),
            None => products.push(product(subject, line, products.len()).with_context(in_line)?),
        }
    }
    Ok(products)
}

fn product(subject: Subject, line: &str, index: usize) -> Result<Product> {
    let mut words = line.split(' ');
    let size: Vec<usize> =
        words.next().unwrap_or_default().split('x').map(str::parse).collect::<Result<_, _>>()?;
    let (mut precision, mut orders, mut flavour) = (Precision::Bf16, LINEAR, Flavour::default());
    let mut target = if subject.backend == "cuda" { Sm::Sm90a.typical() } else { Wgsl::full() };
    while let Some(flag) = words.next() {
        if flag == "--bias" {
            flavour.bias = true;
            continue;
        }
        match (flag, words.next().unwrap_or_default()) {
            ("--precision", name) => precision = name.parse()?,
            ("--layout", letters) => {
                orders = [0, 1, 2].map(|it| letters.as_bytes().get(it) == Some(&b'c'))
            }
            ("--batch", count) => flavour.batch = Some(count.parse()?),
            ("--groups", count) => flavour.groups = Some(count.parse()?),
            ("--weights", name) => flavour.weights = Some(name.parse()?),
            ("--scales", "line") => flavour.scales = Some(Scales::Line),
            ("--scales", "block") => flavour.scales = Some(Scales::Block),
            ("--activation", name) => flavour.activation = Some(name.parse()?),
            // The same card, with an older target's kernels.
            ("--target", name) => {
                target = Target { units: target.units, peaks: target.peaks, ..Target::named(name)? }
            }
            (flag, value) => bail!("{flag} {value} is unknown"),
        }
    }
    let problem =
        flavour.problem(precision, size.try_into().ok().context("expected MxNxK")?, orders)?;
    let is_held_back = index % HELD_BACK == HELD_BACK - 1;
    Ok(Product { line: line.into(), is_held_back, target, problem, timings: Vec::new() })
}

fn timing(Product { target, problem, .. }: &Product, line: &str) -> Result<Timing> {
    let [label, us, workspace] = line.split_whitespace().collect::<Vec<_>>()[..] else {
        bail!("expected a label, microseconds and bytes");
    };
    // Variants that repack an input and variants that don't share a label.
    let (variants, workspace) = (
        select::able(
            target,
            problem,
            &with_label(PlanOptions::new().swapped(false).split(Split::None), label),
        )?,
        workspace.parse::<u64>()?,
    );
    let mut samples =
        variants.iter().filter_map(|it| Sample::new(target, it, &Launch::ideal(problem)));
    let passes = samples
        .find(|it| it.workspace == workspace)
        .context("no such kernel takes that workspace: time again")?;
    Ok(Timing { label: label.into(), us: us.parse()?, passes })
}
