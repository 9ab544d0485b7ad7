//! Compiling a plan's kernels, and launching its passes.

use std::ffi::c_void;
use std::num::NonZero;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use anygemm_core::internal::launch::{Launch, Region};
use anygemm_core::internal::plan::{Kernel, Plan, Task};
use anygemm_core::internal::target::{Arch, Sm, Target};
use anygemm_core::{DType, Result};
use cudarc::driver::sys::{CUfunction_attribute, CUstream};
use cudarc::driver::{CudaContext, CudaFunction};
use cudarc::nvrtc::Ptx;
use lru::LruCache;

use super::driver::Checked;
use super::ffi::{Driver, LaunchAttribute, LaunchConfig};
use super::tensor_map;
use crate::arguments::{CopyArguments, ProductArguments, RepackArguments};
use crate::kernels::{emit, entry_name};

/// Kernels that stay compiled when no plan holds them.
const CACHED_KERNELS: NonZero<usize> = NonZero::new(512).unwrap();

/// A kernel that is compiled, or that one thread is compiling while others wait.
type Compiled = Arc<OnceLock<Result<CudaFunction>>>;

/// The compiled kernels of one context and target.
#[derive(Debug)]
pub(super) struct Compiler {
    cache: Mutex<LruCache<Kernel, Compiled>>,
    compilations: AtomicU64,
}

impl Default for Compiler {
    fn default() -> Self {
        Self { cache: Mutex::new(LruCache::new(CACHED_KERNELS)), compilations: AtomicU64::new(0) }
    }
}

impl Compiler {
    pub fn compilations(&self) -> u64 {
        self.compilations.load(Ordering::Relaxed)
    }

    pub fn compile(&self, context: &Arc<CudaContext>, plan: Plan) -> Result<Program> {
        let functions =
            plan.kernels().iter().map(|kernel| self.function(context, plan.target(), kernel));
        let functions = functions.collect::<Result<_>>()?;
        // Graphs have had edges for dependent launches since CUDA 12.3.
        let overlaps =
            plan.target().arch == Arch::Nvidia(Sm::Sm90a) && Driver::get()?.version >= (12, 3);
        Ok(Program { plan, functions, context: context.clone(), overlaps })
    }

    fn function(
        &self,
        context: &Arc<CudaContext>,
        target: &Target,
        kernel: &Kernel,
    ) -> Result<CudaFunction> {
        let cache = || self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        let entry = cache().get_or_insert(*kernel, Compiled::default).clone();
        let compile = || {
            self.compilations.fetch_add(1, Ordering::Relaxed);
            log::debug!("compiling {}", entry_name(kernel));
            let module = context.load_module(Ptx::from_src(emit(target, kernel)?)).checked()?;
            let function = module.load_function(&entry_name(kernel)).checked()?;
            let smem = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            function.set_attribute(smem, smem_bytes(kernel) as i32).checked()?;
            Ok(function)
        };
        // A failure may be a passing lack of memory, so it isn't kept.
        entry.get_or_init(compile).clone().inspect_err(|_| drop(cache().pop(kernel)))
    }
}

fn smem_bytes(kernel: &Kernel) -> u32 {
    if let Kernel::Product(policy) = kernel { policy.smem.size() } else { 0 }
}

/// A plan whose kernels are compiled.
#[derive(Debug, Clone)]
pub struct Program {
    plan: Plan,
    functions: Vec<CudaFunction>,
    context: Arc<CudaContext>,
    /// Whether a kernel may start while the one before it ends. It then waits for that one by
    /// itself, before it touches global memory.
    overlaps: bool,
}

impl Program {
    /// The plan.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The context that the kernels are loaded in.
    pub fn context(&self) -> &Arc<CudaContext> {
        &self.context
    }

    /// Validates a launch and queues its passes on `stream`. It never waits, compiles or allocates
    /// device memory, so it can be captured in a graph.
    ///
    /// # Safety
    ///
    /// `stream` belongs to the program's context. Each region is memory that the context can reach,
    /// and stays so until the passes have run. Nothing else writes the inputs, or touches D or the
    /// workspace, meanwhile.
    pub unsafe fn launch(&self, stream: CUstream, launch: &Launch<Region>) -> Result<()> {
        let passes = self.plan.passes(launch)?;
        self.context.bind_to_thread().checked()?;
        let mut passes = passes.iter().peekable();
        while let Some(pass) = passes.next() {
            let kernel = &self.plan.kernels()[pass.kernel];
            // The copies of A and of B don't depend on each other.
            let twin = passes
                .next_if(|next| next.kernel == pass.kernel && matches!(kernel, Kernel::Repack(_)));
            let blocks = pass.blocks + twin.map_or(0, |twin| twin.blocks);
            // SAFETY: each list is that of the kernel's entry. Validation keeps the pass inside the
            // regions, for which the caller vouches.
            let queue = |parameters: &mut [*mut c_void]| unsafe {
                self.queue(stream, pass.kernel, blocks, parameters)
            };
            match &pass.task {
                Task::Copy { from, to } => {
                    let first = CopyArguments::new(*from, *to, launch);
                    let second = match twin.map(|twin| twin.task) {
                        Some(Task::Copy { from, to }) => CopyArguments::new(from, to, launch),
                        _ => first,
                    };
                    queue(&mut [pointer(&RepackArguments {
                        copies: [first, second],
                        first_blocks: pass.blocks,
                    })])
                }
                Task::Multiply(tiled) => {
                    let scalar = kernel.scalar_type().unwrap_or(DType::F32);
                    let arguments = ProductArguments::new(tiled, scalar, launch);
                    match kernel {
                        Kernel::Product(policy) if policy.is_persistent() => {
                            let maps = tensor_map::all(policy, &tiled.product, &arguments)?;
                            let [a, a_edge, b, b_edge, d] = maps.each_ref().map(pointer);
                            queue(&mut [a, a_edge, b, b_edge, d, pointer(&arguments)])
                        }
                        _ => queue(&mut [pointer(&arguments)]),
                    }
                }
            }?;
        }
        Ok(())
    }

    /// # Safety
    ///
    /// `parameters` point to the kernel's parameters, and running it is sound.
    unsafe fn queue(
        &self,
        stream: CUstream,
        kernel: usize,
        blocks: u32,
        parameters: &mut [*mut c_void],
    ) -> Result<()> {
        let (function, kernel) =
            (self.functions[kernel].cu_function(), &self.plan.kernels()[kernel]);
        let config = LaunchConfig {
            grid: [blocks, 1, 1],
            block: [kernel.threads(), 1, 1],
            smem_bytes: smem_bytes(kernel),
            stream,
            attributes: &LaunchAttribute::DEPENDENT_LAUNCH,
            attribute_count: self.overlaps.into(),
        };
        let launch = Driver::get()?.launch;
        // SAFETY: the driver copies the parameters before it returns; the caller vouches for the rest.
        let status =
            unsafe { launch(&config, function, parameters.as_mut_ptr(), std::ptr::null_mut()) };
        status.result().checked()
    }
}

fn pointer<T>(parameter: &T) -> *mut c_void {
    std::ptr::from_ref(parameter).cast_mut().cast()
}
