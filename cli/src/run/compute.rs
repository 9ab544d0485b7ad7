//! The launches of `run`, and their time.

use std::time::Instant;

use anygemm::internal::{HostProduct, Recording, Slot, Uploaded, zeroed};
use anygemm::{Backend, Description, Device, Error, PlanOptions};
use anygemm_conformance::judge::Judge;
use anygemm_conformance::reference::index;
use anyhow::Result;
use pollster::block_on;

use super::operands::Operands;

pub struct Computed {
    /// Gapless and row-major.
    pub d: Vec<u8>,
    pub seconds: f64,
    /// The kernel of the first launch.
    pub kernel: Option<Description>,
}

pub fn compute(
    operands: &mut Operands,
    device: &Device,
    options: &PlanOptions,
) -> Result<Computed> {
    // One launch on a GPU needs no copy of a quantised B on the host.
    let is_whole = operands.launches.count() == 1 && !operands.launches.result().is_empty();
    if device.backend() == Backend::Cpu || !is_whole {
        operands.pack(Slot::B)?;
    }
    operands.pack(Slot::Up)?;
    let weights = operands.weights()?;
    let (product, launches) = (operands.product(), &operands.launches);
    let (mut d, mut seconds, mut kernel) = (zeroed(launches.result().span()?.end)?, 0.0, None);
    let mut launch = |product: &HostProduct<'_>, d: &mut [u8]| {
        let start = Instant::now();
        let uploaded = match &weights {
            Some(weights) => {
                Some(block_on(product.compute_uploaded(device, options, Some(weights), d))?)
            }
            None => block_on(product.compute(device, options, d))?,
        };
        seconds += uploaded.as_ref().map_or(Ok(start.elapsed().as_secs_f64()), time)?;
        kernel = kernel.take().or_else(|| uploaded?.plan.description().cloned());
        anyhow::Ok(())
    };
    if launches.count() == 1 || d.is_empty() {
        launch(&product, &mut d)?;
    } else {
        let mut part = zeroed(product.problem.d().span()?.end)?;
        for index in 0..launches.count() {
            let problem = product.problem.over(launches.layouts(index))?;
            launch(&HostProduct { problem, ..product }, &mut part)?;
            launches.scatter(index, &part, &mut d);
        }
    }
    Ok(Computed { d, seconds, kernel })
}

/// The seconds of one more launch, which writes the same D.
fn time(uploaded: &Uploaded) -> anygemm::Result<f64> {
    let (plan, device) = (&uploaded.plan, uploaded.plan.device());
    let by_device = || {
        let workspace = device.allocate(plan.workspace())?;
        block_on(Recording::new(plan, &[uploaded.args().workspace(&workspace)])?.time())
    };
    or_by_host(by_device(), || plan.launch(uploaded.args()).and_then(|()| device.finish()))
}

/// A product that was computed isn't lost because the driver is too old to time it, or because a
/// second workspace doesn't fit.
fn or_by_host(
    by_device: anygemm::Result<f64>,
    launch: impl FnOnce() -> anygemm::Result<()>,
) -> anygemm::Result<f64> {
    let Err(why @ (Error::Unavailable(_) | Error::OutOfMemory(_))) = &by_device else {
        return by_device;
    };
    log::warn!("timing by the host's clock: {why}");
    let start = Instant::now();
    launch().map(|()| start.elapsed().as_secs_f64())
}

/// Compares a sample of a single launch's D with the reference.
pub fn check(product: &HostProduct<'_>, d: &[u8]) -> Result<()> {
    let HostProduct { problem, alpha, beta, inputs } = *product;
    let (layouts, bytes) = (*problem.layouts(), inputs.with(Slot::D, d));
    let value = |slot: Slot, place, row, col| {
        layouts[slot].dtype().load(bytes[slot], index(&layouts[slot], place, row, col))
    };
    let judge = Judge { alpha, beta, ..Judge::plain(problem) };
    judge.check_samples(&[], value, |place, row, col| Ok(value(Slot::D, place, row, col)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_times_what_a_sound_device_cannot() {
        let lost = || Error::DeviceLost("gone".into());
        for error in [Error::Unavailable("old driver".into()), Error::OutOfMemory("full".into())] {
            assert!(or_by_host(Err(error.clone()), || Ok(())).is_ok());
            assert!(matches!(or_by_host(Err(error), || Err(lost())), Err(Error::DeviceLost(_))));
        }
        assert!(matches!(or_by_host(Err(lost()), || Ok(())), Err(Error::DeviceLost(_))));
        assert_eq!(or_by_host(Ok(2.5), || Err(lost())).unwrap(), 2.5);
    }
}
