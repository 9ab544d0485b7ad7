//! Finding an adapter, what to ask of it, and what its device can do.

use std::panic::AssertUnwindSafe;

use anygemm_core::internal::instruction::Instruction;
use anygemm_core::internal::target::{Class, Compiler, DispatchLimits, Identity, Target, Wgsl};
use anygemm_core::{DType, Error, Result};
use futures_util::FutureExt;
use wgpu::{CooperativeScalarType, DeviceType, Features};

use super::{COMPILER, wgpu};

/// How to open a device.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Options {
    /// Asks for WebGPU's default limits and no optional feature.
    pub minimal: bool,
    /// Accepts an adapter that runs on the CPU, if there is no other.
    pub allow_software: bool,
}

/// The adapter's features that make products faster, or possible in f64.
///
/// Cooperative matrices are among them where the adapter has them. wgpu grants those only with
/// `ExperimentalFeatures::enabled()`. Any of the features may be left out.
pub fn wanted_features(adapter: &wgpu::Adapter) -> Features {
    let mut wanted = Features::SHADER_F16
        | Features::SHADER_F64
        | Features::SUBGROUP
        | Features::TIMESTAMP_QUERY;
    // Mesa lists matrices that are wider than its waves, and then refuses the feature.
    let widest = adapter.get_info().subgroup_max_size;
    let fits = adapter.cooperative_matrix_properties().iter().any(|it| it.m_size <= widest);
    wanted.set(Features::EXPERIMENTAL_COOPERATIVE_MATRIX, fits);
    adapter.features() & wanted
}

/// `limits`, with those that matter to products raised to the adapter's.
pub fn wanted_limits(adapter: &wgpu::Adapter, limits: wgpu::Limits) -> wgpu::Limits {
    let most = adapter.limits();
    wgpu::Limits {
        max_buffer_size: most.max_buffer_size,
        max_storage_buffer_binding_size: most.max_storage_buffer_binding_size,
        max_compute_workgroup_storage_size: most.max_compute_workgroup_storage_size,
        max_compute_invocations_per_workgroup: most.max_compute_invocations_per_workgroup,
        max_compute_workgroup_size_x: most.max_compute_workgroup_size_x,
        max_storage_buffers_per_shader_stage: (most.max_storage_buffers_per_shader_stage)
            .min(wgpu::Limits::default().max_storage_buffers_per_shader_stage)
            .max(limits.max_storage_buffers_per_shader_stage),
        ..limits
    }
}

/// Every adapter, the most promising first.
pub(super) async fn enumerate() -> Vec<wgpu::Adapter> {
    let descriptor = wgpu::InstanceDescriptor {
        flags: wgpu::InstanceFlags::empty(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    }
    .with_env();
    let backends = descriptor.backends;
    let mut adapters = wgpu::Instance::new(descriptor).enumerate_adapters(backends).await;
    adapters.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu | DeviceType::Other => 2,
        DeviceType::Cpu => 3,
    });
    adapters
}

pub(super) async fn open(options: Options) -> Result<(wgpu::Adapter, wgpu::Device, wgpu::Queue)> {
    let Some(adapter) = enumerate().await.into_iter().next() else {
        return Err(Error::Unavailable("wgpu found no adapter".into()));
    };
    let wgpu::AdapterInfo { name, device_type, .. } = adapter.get_info();
    if device_type == DeviceType::Cpu && !options.allow_software {
        return Err(Error::Unavailable(format!("wgpu found only a software adapter, {name}")));
    }
    let mut descriptor = wgpu::DeviceDescriptor { label: Some("anygemm"), ..Default::default() };
    descriptor.required_limits = wgpu::Limits::default().or_worse_values_from(&adapter.limits());
    if !options.minimal {
        descriptor.required_features = wanted_features(&adapter);
        descriptor.required_limits = wanted_limits(&adapter, descriptor.required_limits);
        // SAFETY: cooperative matrices are the only experimental feature that is asked for. Kernels
        // use only shapes that the adapter lists, and only after a product has come out right.
        descriptor.experimental_features = unsafe { wgpu::ExperimentalFeatures::enabled() };
    }
    let (device, queue) = request(&adapter, descriptor)
        .await
        .map_err(|why| Error::Unavailable(format!("{name} gave no device: {why}")))?;
    Ok((adapter, device, queue))
}

/// A driver may list a feature that it can't give. So this tries without each in turn, and then
/// without any. wgpu panics where Vulkan's driver refuses one.
async fn request(
    adapter: &wgpu::Adapter,
    mut descriptor: wgpu::DeviceDescriptor<'_>,
) -> Result<(wgpu::Device, wgpu::Queue), String> {
    let (wanted, mut why) = (descriptor.required_features, String::new());
    for dropped in [Features::empty()].into_iter().chain(wanted.iter()).chain([wanted]) {
        descriptor.required_features = wanted - dropped;
        let request = AssertUnwindSafe(async { adapter.request_device(&descriptor).await });
        why = match request.catch_unwind().await {
            Ok(Ok(opened)) => return Ok(opened),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "its driver refused".into(),
        };
        log::warn!("no device with {}: {why}", descriptor.required_features);
    }
    Err(why)
}

/// What `device` can do, by the features and limits that it was granted.
pub(super) fn target(adapter: &wgpu::Adapter, device: &wgpu::Device) -> Target {
    let (info, features, limits) = (adapter.get_info(), device.features(), device.limits());
    let gpu = Identity::Pci { vendor: info.vendor, device: info.device };
    let class = match info.device_type {
        DeviceType::Cpu => Class::Software,
        DeviceType::DiscreteGpu => Class::Discrete,
        _ => gpu.class(),
    };
    let in_a_page = cfg!(target_family = "wasm");
    let wgsl = Wgsl {
        f16: features.contains(Features::SHADER_F16),
        f64: features.contains(Features::SHADER_F64),
        // In a page, wgpu doesn't tell whether the browser's WGSL has `subgroup_id`.
        subgroups: features.contains(Features::SUBGROUP) && !in_a_page,
        compiler: if in_a_page { Compiler::Browser } else { COMPILER },
        fragments_from_vectors: info.backend == wgpu::Backend::Vulkan,
        class,
    };
    let has_matrices =
        wgsl.subgroups && features.contains(Features::EXPERIMENTAL_COOPERATIVE_MATRIX);
    let shapes = if has_matrices { adapter.cooperative_matrix_properties() } else { Vec::new() };
    Target {
        smem_per_block: limits.max_compute_workgroup_storage_size,
        threads_per_block: (limits.max_compute_invocations_per_workgroup)
            .min(limits.max_compute_workgroup_size_x),
        wave_sizes: [info.subgroup_min_size, info.subgroup_max_size].map(|size| size.max(1)),
        instructions: shapes.iter().filter_map(|shape| instruction(wgsl, shape)).collect(),
        limits: Some(DispatchLimits {
            binding_bytes: limits.max_storage_buffer_binding_size.min(Wgsl::MOST_BINDING_BYTES),
            binding_alignment: 256,
            blocks: limits.max_compute_workgroups_per_dimension,
            work: class.work(),
        }),
        ..wgsl.on(gpu)
    }
}

fn instruction(wgsl: Wgsl, shape: &wgpu::CooperativeMatrixProperties) -> Option<Instruction> {
    let dtype = |scalar| match scalar {
        CooperativeScalarType::F16 => Some(DType::F16),
        CooperativeScalarType::F32 => Some(DType::F32),
        _ => None,
    };
    let sizes = [shape.m_size, shape.n_size, shape.k_size];
    wgsl.instruction(sizes, dtype(shape.ab_type)?, dtype(shape.cr_type)?)
}
