//! Choosing and opening a device.

use std::path::PathBuf;

use crate::engine::Engine;
use crate::tuning::{self, Tuning};
use crate::{Backend, Device, Error, Result};

/// The variable that names a backend, or says `auto`.
const BACKEND_VARIABLE: &str = "ANYGEMM_BACKEND";

/// Which device to open, and how. A setting is ignored by the backends that it isn't for.
#[derive(Debug, Clone, Default)]
pub struct DeviceBuilder {
    backend: Option<Backend>,
    pub(crate) ordinal: usize,
    pub(crate) minimal: bool,
    pub(crate) cuda_target: Option<String>,
    /// `None` leaves it to the environment.
    tuning_file: Option<Option<PathBuf>>,
}

impl DeviceBuilder {
    /// Opens this backend or fails, whatever `ANYGEMM_BACKEND` says. Asked for by name, `wgpu`
    /// accepts a software adapter.
    #[must_use]
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend: Some(backend), ..self }
    }

    /// On CUDA and HIP: which card, counted from 0.
    #[must_use]
    pub fn ordinal(self, ordinal: usize) -> Self {
        Self { ordinal, ..self }
    }

    /// On CUDA: runs the kernels of an older target, such as `sm_80`, on this card.
    #[must_use]
    pub fn cuda_target(self, target: impl Into<String>) -> Self {
        Self { cuda_target: Some(target.into()), ..self }
    }

    /// On wgpu: asks for WebGPU's default limits and no optional feature.
    #[must_use]
    pub fn minimal(self, minimal: bool) -> Self {
        Self { minimal, ..self }
    }

    /// The file of `anygemm tune` that plans follow, or `None` for the cost model alone. The default
    /// is the file that `ANYGEMM_TUNING` names, or else `~/.cache/anygemm/tuning.json`.
    #[must_use]
    pub fn tuning_file(self, path: Option<PathBuf>) -> Self {
        Self { tuning_file: Some(path), ..self }
    }

    /// Opens the backend that was named, here or in `ANYGEMM_BACKEND`. If none was, opens the first
    /// that works of CUDA, HIP, a hardware wgpu adapter and the CPU.
    #[cfg(not(target_family = "wasm"))]
    pub fn open(&self) -> Result<Device> {
        pollster::block_on(self.open_async())
    }

    /// [`open`](Self::open), without blocking.
    pub async fn open_async(&self) -> Result<Device> {
        if let Some(backend) = self.named_backend()? {
            return Ok(Device::built(self, backend, self.engine(backend, true).await?, None));
        }
        let mut passed_over = Vec::new();
        for &backend in Backend::ALL {
            match self.engine(backend, false).await {
                Ok(engine) => return Ok(Device::built(self, backend, engine, Some(passed_over))),
                Err(reason) => {
                    log::info!("passing over {backend}: {reason}");
                    passed_over.push((backend, reason));
                }
            }
        }
        let reasons = passed_over.iter().map(|(backend, reason)| format!("{backend}: {reason}"));
        let reasons = reasons.collect::<Vec<_>>().join("; ");
        Err(Error::Unavailable(format!("no backend has a device ({reasons})")))
    }

    pub(crate) fn tuning(&self, backend: Backend, engine: &dyn Engine) -> Option<Tuning> {
        let target = engine.target()?.name();
        let minimal = if self.minimal && backend == Backend::Wgpu { ", minimal" } else { "" };
        let path = self.tuning_file.clone().unwrap_or_else(tuning::default_path)?;
        Some(Tuning::new(path, format!("{} ({backend}, {target}{minimal})", engine.name())))
    }

    fn named_backend(&self) -> Result<Option<Backend>> {
        let name = std::env::var_os(BACKEND_VARIABLE).unwrap_or_default();
        let name = name.to_string_lossy();
        if self.backend.is_some() || name.is_empty() || name.eq_ignore_ascii_case("auto") {
            return Ok(self.backend);
        }
        let blame = |error| Error::InvalidArgument(format!("{BACKEND_VARIABLE}: {error}, or auto"));
        name.parse().map(Some).map_err(blame)
    }

    async fn engine(&self, backend: Backend, by_name: bool) -> Result<Box<dyn Engine>> {
        match (backend, by_name) {
            #[cfg(feature = "cuda")]
            (Backend::Cuda, _) => crate::cuda::open(self),
            #[cfg(feature = "hip")]
            (Backend::Hip, _) => crate::hip::open(self),
            #[cfg(feature = "wgpu")]
            (Backend::Wgpu, allow_software) => crate::wgpu::open(self, allow_software).await,
            #[cfg(feature = "cpu")]
            (Backend::Cpu, _) => Ok(Box::new(crate::cpu::Cpu::new())),
            _ => Err(not_built(backend)),
        }
    }
}

pub(crate) fn not_built(backend: Backend) -> Error {
    Error::Unavailable(format!("anygemm was built without its `{backend}` feature"))
}
