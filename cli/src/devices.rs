//! `anygemm devices`: what each backend finds on this machine.

use anygemm::{Backend, Device, Precision};
use anygemm_conformance::lacks;
use anyhow::Result;
use serde::Serialize;

use crate::report::{self, say};

/// List the devices, and say why a backend has none
#[derive(clap::Args)]
pub struct Devices {
    /// Only those of this backend: cuda, hip, wgpu or cpu
    #[arg(long, value_parser = crate::args::backend)]
    backend: Option<crate::args::BackendChoice>,
    /// Print them as JSON
    #[arg(long)]
    json: bool,
}

/// A device, or a backend that has none.
#[derive(Serialize)]
struct Entry {
    backend: Backend,
    device: Option<String>,
    target: Option<String>,
    precisions: Vec<Precision>,
    /// Whether commands use it when they name no backend.
    default: bool,
    /// Why there is no device, or why `auto` passes it over.
    reason: Option<String>,
}

impl Devices {
    pub fn run(&self) -> Result<()> {
        let auto = Device::auto();
        if let Err(error) = &auto {
            log::warn!("{error}");
        }
        let wanted =
            |it: &&Backend| self.backend.and_then(|choice| choice.0).is_none_or(|one| one == **it);
        let of = |&backend: &Backend| entries(backend, auto.as_ref().ok());
        let entries: Vec<_> = Backend::ALL.iter().filter(wanted).flat_map(of).collect();
        if self.json {
            return report::json(&entries);
        }
        for Entry { backend, device, target, precisions, default, reason } in entries {
            let (mark, reason) = (if default { '*' } else { ' ' }, reason.unwrap_or_default());
            let Some(device) = device else {
                say!("{mark} {backend:<5} unavailable: {reason}")?;
                continue;
            };
            let target = target.map_or(String::new(), |target| format!(" [{target}]"));
            let precisions: Vec<_> = precisions.iter().map(|it| it.name()).collect();
            say!("{mark} {backend:<5} {device}{target}: {}", precisions.join(" "))?;
            if !reason.is_empty() {
                say!("        passed over by auto: {reason}")?;
            }
        }
        Ok(())
    }
}

fn entries(backend: Backend, auto: Option<&Device>) -> Vec<Entry> {
    let open = |ordinal| Device::builder().backend(backend).ordinal(ordinal).open();
    let absent = Entry {
        backend,
        device: None,
        target: None,
        precisions: Vec::new(),
        default: false,
        reason: None,
    };
    let first = match open(0) {
        Ok(device) => device,
        Err(why) => return vec![Entry { reason: Some(why.to_string()), ..absent }],
    };
    // Only CUDA and HIP count their cards.
    let others = (1..).map_while(|ordinal| {
        matches!(backend, Backend::Cuda | Backend::Hip).then(|| open(ordinal).ok())?
    });
    let passed_over = auto.and_then(|auto| auto.passed_over().iter().find(|it| it.0 == backend));
    let entry = |(ordinal, device): (usize, Device)| Entry {
        backend,
        device: Some(device.name().into()),
        target: device.target().map(Into::into),
        precisions: Precision::ALL
            .iter()
            .copied()
            .filter(|&it| lacks(&device, it).is_none())
            .collect(),
        default: ordinal == 0 && auto.is_some_and(|auto| auto.backend() == backend),
        reason: passed_over.map(|(_, why)| why.to_string()),
    };
    [first].into_iter().chain(others).enumerate().map(entry).collect()
}
