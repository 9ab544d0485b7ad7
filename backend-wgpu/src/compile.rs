//! Kernels as compute pipelines.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};

use anygemm_core::internal::cache::side_by_side;
use anygemm_core::internal::plan::{Kernel, Plan};
use anygemm_core::internal::target::{Arch, Target};
use anygemm_core::{Error, Result};
use anygemm_shaders::{Binding, ENTRY_POINT, PARAMETERS_BINDING};
use lru::LruCache;

use super::errors::{Verdict, lock, scoped};
use super::runner::Wgpu;
use super::wgpu;

const CACHED_KERNELS: NonZeroUsize = NonZeroUsize::new(256).unwrap();

/// A plan whose kernels are compiled.
#[derive(Debug, Clone)]
pub struct Program {
    pub(super) plan: Plan,
    pub(super) kernels: Vec<Compiled>,
}

#[derive(Debug, Clone)]
pub(super) struct Compiled {
    pub pipeline: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
    module: wgpu::ShaderModule,
    /// Every plan that takes the kernel from the cache waits for this.
    verdict: Verdict,
}

impl Compiled {
    /// A browser's error says only that the module is invalid. Its compiler's messages say why.
    async fn check(&self) -> Result<()> {
        let why = match self.verdict.clone().await {
            Err(Error::Driver(why)) => why,
            other => return other,
        };
        let info = self.module.get_compilation_info().await;
        let said = info.messages.iter().map(|it| it.message.trim());
        let said: Vec<_> =
            [why.trim()].into_iter().chain(said.filter(|it| !why.contains(it))).collect();
        Err(Error::Driver(format!("a kernel didn't compile: {}", said.join("\n"))))
    }
}

/// A kernel, and all of a target that its source depends on.
type Key = (Kernel, Arch, [u32; 2]);

fn key(target: &Target, kernel: &Kernel) -> Key {
    (*kernel, target.arch, target.wave_sizes)
}

pub(super) struct Compiler {
    cache: Mutex<LruCache<Key, Compiled>>,
    compilations: AtomicU64,
    pub edit: OnceLock<fn(&str) -> String>,
}

impl Compiler {
    pub fn new() -> Self {
        let cache = Mutex::new(LruCache::new(CACHED_KERNELS));
        Self { cache, compilations: AtomicU64::new(0), edit: OnceLock::new() }
    }

    pub fn compilations(&self) -> u64 {
        self.compilations.load(Ordering::Relaxed)
    }

    pub async fn compile(&self, gpu: &Wgpu, plan: Plan) -> Result<Program> {
        let target = plan.target();
        let kernels = side_by_side(plan.kernels(), |kernel| self.kernel(gpu, target, kernel));
        let kernels = kernels.into_iter().collect::<Result<Vec<_>>>()?;
        for (kernel, compiled) in plan.kernels().iter().zip(&kernels) {
            // The cause may pass, as a lack of memory does.
            compiled
                .check()
                .await
                .inspect_err(|_| drop(lock(&self.cache).pop(&key(target, kernel))))?;
        }
        Ok(Program { kernels, plan })
    }

    fn kernel(&self, gpu: &Wgpu, target: &Target, kernel: &Kernel) -> Result<Compiled> {
        let key = key(target, kernel);
        if let Some(compiled) = lock(&self.cache).get(&key) {
            return Ok(compiled.clone());
        }
        let source = anygemm_shaders::emit(target, kernel)?.source;
        let source = self.edit.get().map(|edit| edit(&source)).unwrap_or(source);
        let (needed, most) = (
            Binding::of(kernel).count(),
            gpu.device().limits().max_storage_buffers_per_shader_stage,
        );
        if needed > most as usize {
            return Err(Error::Unsupported(format!(
                "this product needs {needed} storage bindings, and the device has {most}: ask for WebGPU's default of 8"
            )));
        }
        let device = gpu.device();
        let ((pipeline, layout, module), verdict) = scoped(device, || {
            let (layout, module) = (layout(device, kernel), module(device, &source));
            (pipeline(device, &layout, &module), layout, module)
        });
        self.compilations.fetch_add(1, Ordering::Relaxed);
        let compiled = Compiled { pipeline, layout, module, verdict };
        lock(&self.cache).put(key, compiled.clone());
        Ok(compiled)
    }
}

fn layout(device: &wgpu::Device, kernel: &Kernel) -> wgpu::BindGroupLayout {
    let entry = |binding, ty| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
        count: None,
    };
    let mut entries = vec![entry(PARAMETERS_BINDING, wgpu::BufferBindingType::Uniform)];
    entries.extend(Binding::of(kernel).map(|binding| {
        let read_only = binding.is_read_only(kernel);
        entry(binding.number(), wgpu::BufferBindingType::Storage { read_only })
    }));
    let descriptor = wgpu::BindGroupLayoutDescriptor { label: Some("anygemm"), entries: &entries };
    device.create_bind_group_layout(&descriptor)
}

fn module(device: &wgpu::Device, source: &str) -> wgpu::ShaderModule {
    let source = wgpu::ShaderSource::Wgsl(source.into());
    let descriptor = wgpu::ShaderModuleDescriptor { label: Some("anygemm"), source };
    // SAFETY: the emitter clamps each load of an input to its binding, and each offset of a group
    // to the rows. Every other index, loop bound and divisor comes from a launch that core has
    // validated, and only `Wgpu::bind` can give these pipelines a launch.
    unsafe {
        device.create_shader_module_trusted(descriptor, wgpu::ShaderRuntimeChecks::unchecked())
    }
}

fn pipeline(
    device: &wgpu::Device,
    layout: &wgpu::BindGroupLayout,
    module: &wgpu::ShaderModule,
) -> wgpu::ComputePipeline {
    let label = Some("anygemm");
    let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
        label,
        bind_group_layouts: &[Some(layout)],
        immediate_size: 0,
    });
    device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label,
        layout: Some(&layout),
        module,
        entry_point: Some(ENTRY_POINT),
        compilation_options: wgpu::PipelineCompilationOptions {
            // Kernels write each element of shared memory before they read it.
            zero_initialize_workgroup_memory: false,
            ..Default::default()
        },
        cache: None,
    })
}
