//! Trials on wgpu that `anygemm verify` can't set up: under other targets, limits and compilers.

#![cfg(any(feature = "wgpu", feature = "wgpu-30"))]

mod flavours;
mod kernels;
mod layer;
mod liberties;

use std::sync::LazyLock;

#[cfg(not(feature = "wgpu-30"))]
use anygemm::wgpu::on_runner;
#[cfg(feature = "wgpu-30")]
use anygemm::wgpu30::on_runner;
use anygemm::{DType, Device, Layout, PlanOptions, Problem, Schedule};
use anygemm_conformance::random::Fill;
use anygemm_conformance::trial::{Grid, Trial, row_major};
use anygemm_core::internal::plan::{Kernel, Plan};
use anygemm_core::internal::target::Target;
#[cfg(feature = "wgpu-30")]
use anygemm_wgpu::v30::{Options, Wgpu};
#[cfg(not(feature = "wgpu-30"))]
use anygemm_wgpu::v31::{Options, Wgpu};

fn open(minimal: bool) -> Wgpu {
    pollster::block_on(Wgpu::open(Options { minimal, allow_software: true }))
        .expect("these tests need an adapter: software Vulkan will do")
}

static FULL: LazyLock<Wgpu> = LazyLock::new(|| open(false));
static MINIMAL: LazyLock<Wgpu> = LazyLock::new(|| open(true));

fn device(gpu: &Wgpu) -> Device {
    on_runner(gpu.clone(), &Device::builder().tuning_file(None))
}

/// On small integers, which every kernel must get exactly right.
fn trial(problem: Problem) -> Trial {
    let beta = if problem.c().is_some() { -3.0 } else { 0.0 };
    Trial::new(problem, Fill::Integers).unwrap().scaled(2.0, beta)
}

fn check(gpu: &Wgpu, trial: &Trial, options: &PlanOptions) {
    trial.run_with(&device(gpu), options).unwrap();
}

/// Multiplies a column of `values`, rounded to `from`, by one.
fn convert(gpu: &Wgpu, from: DType, to: DType, values: &[f64]) -> anyhow::Result<()> {
    let column = Grid::new(values.len(), 1, |row, _| from.decode(from.encode(values[row])));
    Trial::of(row_major([from, from, to], [values.len(), 1, 1])?, column, Grid::all(1.0))
        .run_with(&device(gpu), &PlanOptions::new().schedule(Schedule::Basic))
}

/// Repacking pays in a large product. The plan for one also serves a small one.
fn check_repacked(gpu: &Wgpu, target: Target, large: Problem, small: Problem) {
    let options = PlanOptions::new().schedule(Schedule::DoubleBuffer);
    let planned = Plan::new(&target, &large, &options).unwrap();
    assert!(planned.kernels().iter().any(|it| matches!(it, Kernel::Repack(_))), "{large:?}");
    let plan = device(&gpu.with_target(target)).plan_with(&large, &options).unwrap();
    trial(small).run_on(&plan).unwrap();
}

/// Ways in which a matrix can lie in its buffer.
#[derive(Debug, Clone, Copy)]
enum Lie {
    /// Padded lines that allow vectors.
    Rows,
    Cols,
    /// Lines of an odd pitch, at an odd offset.
    OddRows,
    OddCols,
    /// Backwards on both axes, with gaps.
    Reversed,
    /// One row, repeated.
    Broadcast,
}

fn layout(lie: Lie, dtype: DType, rows: usize, cols: usize) -> Layout {
    let pitch = cols as i64;
    match lie {
        Lie::Rows => Layout::strided(dtype, rows, cols, (pitch + 16) & !15, 1).with_offset(16),
        Lie::OddRows => Layout::strided(dtype, rows, cols, pitch | 1, 1).with_offset(301),
        Lie::Cols => layout(Lie::Rows, dtype, cols, rows).transposed(),
        Lie::OddCols => layout(Lie::OddRows, dtype, cols, rows).transposed(),
        Lie::Reversed => Layout::strided(dtype, rows, cols, -2 * pitch - 1, -2)
            .with_offset((rows * (2 * cols + 1)) as u64),
        Lie::Broadcast => Layout::strided(dtype, rows, cols, 0, 1),
    }
}
