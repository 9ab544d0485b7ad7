//! Hard cases that only wgpu has: a device that is lost on purpose, and a driver's watchdog.

use anygemm::wgpu::{export, raw_device, submissions};
use anygemm::{
    Args, Backend, DType, Device, DeviceBuilder, DeviceMatrix, Error, Layout, MatrixView,
    Precision, Problem,
};
use anyhow::{Context, Result, ensure};

use super::Case;
use crate::random::Fill;
use crate::trial::Trial;

const SIDE: usize = 512;

/// `builder` opens the device again.
pub fn lost_device(builder: DeviceBuilder) -> Case {
    let check = move |_: &Device| read_after_loss(&builder.open()?);
    Case::new("lost-device", Precision::F32, check).only_on(Backend::Wgpu).alone()
}

pub fn watchdog() -> Case {
    Case::new("watchdog", Precision::F32, long_product).only_on(Backend::Wgpu).alone().slow()
}

fn read_after_loss(device: &Device) -> Result<()> {
    let trial = Trial::new(Problem::contiguous(Precision::F32, 8, 8, 8)?, Fill::Integers)?;
    let staged = trial.stage(device)?;
    let plan = device.plan(&trial.judge.problem)?;
    plan.launch(staged.args())?;
    raw_device(device).context("the device isn't wgpu's")?.0.destroy();
    let outcome = staged.output().map(drop).map_err(|error| error.downcast::<Error>());
    let lost = matches!(outcome, Err(Ok(Error::DeviceLost(_))));
    ensure!(lost, "reading from a destroyed device gave {outcome:?}");
    Ok(())
}

/// Each input is one row of ones, repeated. k grows until one submission mustn't hold the product.
fn long_product(device: &Device) -> Result<()> {
    let d = device.zeros(DType::F32, SIDE, SIDE)?;
    for k in (10..24).map(|bits| (1 << bits) + 64) {
        let ones = device.upload(MatrixView::row_major(&vec![1.0_f32; k], 1, k)?)?;
        let a = DeviceMatrix::new(ones.buffer(), Layout::strided(DType::F32, SIDE, k, 0, 1))?;
        let b = a.transposed();
        let plan = device.plan(&Problem::new(a.layout(), b.layout(), d.layout())?)?;
        let exported = export(&plan, Args::new(&a, &b, &d))?;
        let (work, most) = ((SIDE * SIDE) as u64 * k as u64, exported.work_per_submission);
        if work <= most {
            continue;
        }
        ensure!(exported.passes.iter().all(|it| it.work <= most), "a dispatch is too long");
        let count = || submissions(device).context("the device isn't wgpu's");
        let before = count()?;
        plan.launch(Args::new(&a, &b, &d))?;
        let made = count()? - before;
        ensure!(made >= work.div_ceil(most), "{work} multiply-adds went in {made} submissions");
        let right = d.download::<f32>()?.as_slice().iter().all(|&it| it == k as f32);
        ensure!(right, "{SIDE}x{SIDE}x{k} of ones isn't {k}");
        return Ok(());
    }
    anyhow::bail!("no product was long enough to be cut")
}
