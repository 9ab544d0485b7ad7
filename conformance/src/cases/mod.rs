//! The named cases: hard ones, covers of every kind of kernel, and random problems.

mod compute;
mod cover;
mod drawn;
#[cfg(feature = "cuda")]
mod embedded;
mod fused;
mod hard;
mod layer;
pub mod pairwise;
mod quantising;
mod queue;
mod range;
mod recipe;
mod tuned;
#[cfg(feature = "wgpu")]
mod wgpu;

use anygemm::{Backend, Device, DeviceBuilder, Error, Precision};
use anyhow::Result;

pub use self::drawn::random;
use crate::lacks;

type Check = dyn Fn(&Device) -> Result<()> + Send + Sync;

pub struct Case {
    pub name: String,
    pub precision: Precision,
    pub(crate) check: Box<Check>,
    /// Whether a quick suite leaves the case out.
    slow: bool,
    /// Whether nothing else may use the device meanwhile.
    pub(crate) alone: bool,
    only_on: Option<Backend>,
    needs: Option<Need>,
}

/// What a device may lack, besides a precision. Nothing else excuses a case.
#[derive(Clone, Copy)]
pub enum Need {
    /// One buffer of so many bytes.
    Buffer(u64),
    /// Kernels to choose among, which the CPU hasn't.
    Kernels,
}

impl Case {
    pub fn new(
        name: impl Into<String>,
        precision: Precision,
        check: impl Fn(&Device) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let (name, check) = (name.into(), Box::new(check));
        Self { name, precision, check, slow: false, alone: false, only_on: None, needs: None }
    }

    fn slow(self) -> Self {
        Self { slow: true, ..self }
    }

    fn alone(self) -> Self {
        Self { alone: true, ..self }
    }

    /// A case with a need runs alone, so that what it finds free stays free.
    pub fn needs(self, need: Need) -> Self {
        Self { needs: Some(need), ..self.alone() }
    }

    /// Why the case can't run on `device`, which is known beforehand.
    pub(crate) fn excuse(&self, device: &Device) -> Option<String> {
        let lacking = lacks(device, self.precision).map(|why| why.to_string());
        lacking.or_else(|| match self.needs? {
            Need::Buffer(bytes) => match device.allocate(bytes) {
                Err(why @ Error::OutOfMemory(_)) => Some(why.to_string()),
                _ => None,
            },
            Need::Kernels => device.target().is_none().then(|| "the CPU has no kernels".into()),
        })
    }

    #[cfg(any(feature = "cuda", feature = "wgpu"))]
    fn only_on(self, backend: Backend) -> Self {
        Self { only_on: Some(backend), ..self }
    }
}

/// The cases for `device`, which `builder` opens again. A quick suite still has each kind of kernel.
pub fn suite(device: &Device, builder: DeviceBuilder, quick: bool) -> Result<Vec<Case>> {
    let mut cases = hard::cases();
    cases.extend(fused::hard::cases());
    cases.extend(range::cases());
    cases.extend(compute::cases());
    cases.extend(quantising::cases());
    let again = builder.backend(device.backend()).tuning_file(None);
    cases.extend(queue::cases(&again));
    #[cfg(feature = "wgpu")]
    cases.push(wgpu::lost_device(again.clone()));
    cases.extend(tuned::cases(&again));
    #[cfg(feature = "cuda")]
    cases.extend(embedded::cases());
    #[cfg(feature = "wgpu")]
    cases.push(wgpu::watchdog());
    cases.retain(|it| !(quick && it.slow) && it.only_on.is_none_or(|on| on == device.backend()));
    cases.iter_mut().for_each(|case| case.name.insert_str(0, "hard/"));
    // The cover is the same whatever is selected, so that a name finds its case again.
    let mut precisions = Precision::ALL.to_vec();
    precisions.retain(|&precision| lacks(device, precision).is_none());
    if !precisions.is_empty() {
        cases.extend(cover::cases(device, &precisions, quick)?);
        cases.extend(fused::cover::cases(device, &precisions, quick));
        cases.extend(layer::cases(device, &precisions, quick));
    }
    Ok(cases)
}
