//! Hard cases that take many launches, threads or devices.

use anygemm::internal::{Recording, compilations};
use anygemm::{
    DType, Device, DeviceBuilder, Error, MatrixView, Plan, PlanOptions, Precision, Problem, Split,
};
use anyhow::{Context, Result, ensure};
use pollster::block_on;

use super::Case;
use crate::random::Fill;
use crate::trial::{Trial, poisoned_workspace, row_major};

/// `builder` opens the device again.
pub fn cases(builder: &DeviceBuilder) -> Vec<Case> {
    let (f32, second) = (Precision::F32, builder.clone());
    vec![
        Case::new("many-sizes", f32, many_sizes).alone(),
        Case::new("split-k-order", f32, split_k_order),
        Case::new("several-in-one-queue", f32, several_in_one_queue).alone(),
        Case::new("threads-share-a-plan", f32, threads_share_a_plan),
        Case::new("replay", f32, replay).alone(),
        Case::new("two-queues", f32, move |device| two_queues(device, &second.open()?)).alone(),
        // A sanitizer reports the driver's refusal as an error of its own.
        Case::new("no-memory", f32, no_memory).alone().slow(),
    ]
}

/// A product whose plan has a workspace wherever k can be split.
fn split_product(device: &Device, size: [usize; 3], fill: Fill) -> Result<(Trial, Plan)> {
    let problem = row_major([DType::F32; 3], size)?;
    let plan = device.plan_with(&problem, &PlanOptions::new().split(Split::Slices(8)))?;
    Ok((Trial::new(problem, fill)?, plan))
}

fn many_sizes(device: &Device) -> Result<()> {
    const HANDFUL: u64 = 12;
    let (ones, before) = (vec![1.0_f32; 512 * 64], compilations(device));
    let matrix = |rows: usize| MatrixView::row_major(&ones[..rows * 64], rows, 64);
    for m in 1..=512 {
        let d = device.matmul(matrix(m)?, matrix(64)?)?;
        ensure!(d.as_slice().iter().all(|&it| it == 64.0), "{m}x64x64 of ones isn't 64");
    }
    let compiled = compilations(device) - before;
    ensure!(compiled <= HANDFUL, "m from 1 to 512 took {compiled} compilations");

    let plan = device.plan(&row_major([DType::F32; 3], [512, 64, 64])?)?;
    let before = compilations(device);
    for size in [[1, 64, 64], [2, 1, 64], [129, 64, 1], [511, 63, 61], [512, 64, 64], [0, 0, 0]] {
        Trial::new(row_major([DType::F32; 3], size)?, Fill::Integers)?.run_on(&plan)?;
    }
    ensure!(compilations(device) == before, "a launch within a plan's bounds compiled a kernel");
    Ok(())
}

fn split_k_order(device: &Device) -> Result<()> {
    let (trial, plan) = split_product(device, [4, 4, 65_536], Fill::Random)?;
    let staged = trial.stage(device)?;
    plan.launch(staged.args())?;
    staged.check()?;
    let first = staged.output()?;
    for launch in 2..=100 {
        staged.reset()?;
        plan.launch(staged.args())?;
        ensure!(staged.output()? == first, "launch {launch} gave other bits than the first");
    }
    Ok(())
}

/// Nothing waits between the launches, and each keeps its own sizes and alpha.
fn several_in_one_queue(device: &Device) -> Result<()> {
    let plan = device.plan(&row_major([DType::F32; 3], [96, 96, 96])?)?;
    let trial = |index: usize| {
        let problem = row_major([DType::F32; 3], [96 - 9 * index, 96 - 4 * index, 12 * index])?;
        Ok(Trial::new(problem, Fill::Integers)?.scaled(index as f64, 0.0))
    };
    let trials = (1..=8).map(trial).collect::<Result<Vec<_>>>()?;
    let staged = trials.iter().map(|it| it.stage(device)).collect::<Result<Vec<_>>>()?;
    staged.iter().try_for_each(|it| plan.launch(it.args()))?;
    staged.iter().try_for_each(|it| it.check().and_then(|()| it.reset()))?;

    // A recording is one encoder on wgpu, and one graph on CUDA.
    let workspace = poisoned_workspace(&plan)?;
    let launches: Vec<_> = staged.iter().map(|it| it.args().workspace(&workspace)).collect();
    block_on(Recording::new(&plan, &launches)?.time())?;
    staged.iter().try_for_each(|it| it.check())
}

/// Launches each plan again and again from a thread of its own, with the plan's own workspace.
fn race(trial: &Trial, plans: &[&Plan]) -> Result<()> {
    let repeat = |index: usize, plan: &Plan| {
        let trial = trial.clone().scaled(1.0 + index as f64, 0.0);
        let staged = trial.stage(plan.device())?;
        (0..10).try_for_each(|_| {
            staged.reset()?;
            plan.launch(staged.args())?;
            staged.check()
        })
    };
    side_by_side(plans.iter().enumerate(), |(index, plan)| repeat(index, plan)).map(drop)
}

/// Gives each item a thread of its own.
pub fn side_by_side<I: Send, T: Send>(
    items: impl Iterator<Item = I>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|it| it.join().ok().context("a thread panicked")?).collect()
    })
}

fn threads_share_a_plan(device: &Device) -> Result<()> {
    let (trial, plan) = split_product(device, [16, 16, 1024], Fill::Integers)?;
    race(&trial, &[&plan; 8])
}

fn two_queues(first: &Device, second: &Device) -> Result<()> {
    let (trial, plan) = split_product(first, [16, 16, 1024], Fill::Integers)?;
    race(&trial, &[&plan, &split_product(second, [16, 16, 1024], Fill::Integers)?.1])
}

/// On CUDA the recording is a graph.
fn replay(device: &Device) -> Result<()> {
    let (trial, plan) = split_product(device, [16, 16, 1024], Fill::Integers)?;
    let (staged, workspace) = (trial.stage(device)?, poisoned_workspace(&plan)?);
    let recording = Recording::new(&plan, &[staged.args().workspace(&workspace)])?;
    let (larger, larger_plan) = split_product(device, [100, 100, 2048], Fill::Integers)?;
    for _ in 0..2 {
        staged.reset()?;
        block_on(recording.time())?;
        staged.check()?;
        larger.run_on(&larger_plan)?;
    }
    Ok(())
}

fn no_memory(device: &Device) -> Result<()> {
    // A host may promise a tebibyte that it doesn't have.
    let huge = if device.target().is_some() { 1 << 40 } else { 1 << 60 };
    for bytes in [huge, u64::MAX] {
        let outcome = device.allocate(bytes);
        ensure!(matches!(outcome, Err(Error::OutOfMemory(_))), "{bytes} bytes gave {outcome:?}");
    }
    Trial::new(Problem::contiguous(Precision::F32, 8, 8, 8)?, Fill::Integers)?.run(device)
}
