//! Kernels as compute pipelines.

use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use anygemm_core::internal::plan::{Kernel, Plan};
use anygemm_core::internal::target::{Arch, Target};
use anygemm_core::{Error, Result};
use anygemm_shaders::{Binding, ENTRY_POINT, PARAMETERS_BINDING, Shader};
use lru::LruCache;

use super::errors::lock;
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
}

/// A kernel, and all of a target that its source depends on.
type Key = (Kernel, Arch, [u32; 2]);

pub(super) struct Compiler {
    cache: Mutex<LruCache<Key, Compiled>>,
    compilations: AtomicU64,
}

impl Compiler {
    pub fn new() -> Self {
        Self { cache: Mutex::new(LruCache::new(CACHED_KERNELS)), compilations: AtomicU64::new(0) }
    }

    pub fn compilations(&self) -> u64 {
        self.compilations.load(Ordering::Relaxed)
    }

    pub fn compile(&self, gpu: &Wgpu, plan: Plan) -> Result<Program> {
        let kernels =
            side_by_side(plan.kernels(), |kernel| self.kernel(gpu, plan.target(), kernel));
        Ok(Program { kernels: kernels.into_iter().collect::<Result<_>>()?, plan })
    }

    fn kernel(&self, gpu: &Wgpu, target: &Target, kernel: &Kernel) -> Result<Compiled> {
        let key = (*kernel, target.arch, target.wave_sizes);
        if let Some(compiled) = lock(&self.cache).get(&key) {
            return Ok(compiled.clone());
        }
        let shader = anygemm_shaders::emit(target, kernel)?;
        let (needed, most) = (
            Binding::of(kernel).count(),
            gpu.device().limits().max_storage_buffers_per_shader_stage,
        );
        if needed > most as usize {
            return Err(Error::Unsupported(format!(
                "this product needs {needed} storage bindings, and the device has {most}: ask for WebGPU's default of 8"
            )));
        }
        let layout = gpu.catch(|| layout(gpu.device(), kernel))?;
        let pipeline = gpu.catch(|| pipeline(gpu.device(), &layout, &shader))?;
        self.compilations.fetch_add(1, Ordering::Relaxed);
        let compiled = Compiled { pipeline, layout };
        lock(&self.cache).put(key, compiled.clone());
        Ok(compiled)
    }
}

/// A driver compiles on the calling thread, so each kernel of a plan gets one.
#[cfg(not(target_family = "wasm"))]
fn side_by_side<T: Send>(kernels: &[Kernel], compile: impl Fn(&Kernel) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            kernels.iter().map(|kernel| scope.spawn(|| compile(kernel))).collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

/// A browser compiles in the background.
#[cfg(target_family = "wasm")]
fn side_by_side<T>(kernels: &[Kernel], compile: impl Fn(&Kernel) -> T) -> Vec<T> {
    kernels.iter().map(compile).collect()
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
        entry(binding as u32, wgpu::BufferBindingType::Storage { read_only })
    }));
    let descriptor = wgpu::BindGroupLayoutDescriptor { label: Some("anygemm"), entries: &entries };
    device.create_bind_group_layout(&descriptor)
}

fn pipeline(
    device: &wgpu::Device,
    layout: &wgpu::BindGroupLayout,
    shader: &Shader,
) -> wgpu::ComputePipeline {
    let label = Some("anygemm");
    let source = wgpu::ShaderSource::Wgsl(shader.source.as_str().into());
    // SAFETY: the emitter clamps each load of an input to its binding, and each offset of a group
    // to the rows. Every other index, loop
    // bound and divisor comes from a launch that core has validated, and only `Wgpu::bind` can give
    // these pipelines a launch.
    let module = unsafe {
        let descriptor = wgpu::ShaderModuleDescriptor { label, source };
        device.create_shader_module_trusted(descriptor, wgpu::ShaderRuntimeChecks::unchecked())
    };
    let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
        label,
        bind_group_layouts: &[Some(layout)],
        immediate_size: 0,
    });
    device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label,
        layout: Some(&layout),
        module: &module,
        entry_point: Some(ENTRY_POINT),
        compilation_options: wgpu::PipelineCompilationOptions {
            // Kernels write each element of shared memory before they read it.
            zero_initialize_workgroup_memory: false,
            ..Default::default()
        },
        cache: None,
    })
}
