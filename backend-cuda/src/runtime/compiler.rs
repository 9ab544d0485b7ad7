//! Compiling a plan's kernels through the driver, and keeping them.

use std::ffi::CString;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use anygemm_core::internal::cache::KernelCache;
use anygemm_core::internal::plan::{Kernel, Plan};
use anygemm_core::internal::target::Target;
use anygemm_core::{Error, Result};
use cudarc::driver::sys::{self, CUfunction_attribute};
use cudarc::driver::{CudaContext, CudaFunction};
use cudarc::nvrtc::Ptx;

use super::Program;
use super::driver::Checked;
use crate::kernels::emit;

/// The driver's two ways to compile PTX.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Route {
    /// As a module, which a context does one at a time.
    Module,
    /// Through the linker, which runs on many threads at once, but makes code a little slower.
    Linker,
}

/// The compiled kernels of one context and target.
#[derive(Debug, Default)]
pub(super) struct Compiler(KernelCache<(Kernel, Route), CudaFunction>);

impl Compiler {
    pub fn compilations(&self) -> u64 {
        self.0.compilations()
    }

    /// Compiles the plan's chosen kernel as a module, and the others beside it through the linker.
    pub fn compile(&self, context: &Arc<CudaContext>, plan: Plan) -> Result<Program> {
        let function = |kernel, route| self.function(context, plan.target(), kernel, route);
        let (chosen, others) = plan.kernels().split_at(1);
        let functions = std::thread::scope(|scope| {
            let others: Vec<_> =
                others.iter().map(|it| scope.spawn(move || function(it, Route::Linker))).collect();
            let joined = others
                .into_iter()
                .map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            [function(&chosen[0], Route::Module)].into_iter().chain(joined).collect::<Result<_>>()
        })?;
        Program::new(plan, functions, context.clone())
    }

    fn function(
        &self,
        context: &Arc<CudaContext>,
        target: &Target,
        kernel: &Kernel,
        route: Route,
    ) -> Result<CudaFunction> {
        self.0.get((*kernel, route), || {
            log::debug!("compiling {}", kernel.entry_name());
            let source = emit(target, kernel)?;
            let code =
                if route == Route::Linker { link(context, source)? } else { Ptx::from_src(source) };
            let function = context
                .load_module(code)
                .checked()?
                .load_function(&kernel.entry_name())
                .checked()?;
            let smem = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            function.set_attribute(smem, smem_bytes(kernel) as i32).checked()?;
            Ok(function)
        })
    }
}

/// The shared memory that a kernel is launched with.
pub(super) fn smem_bytes(kernel: &Kernel) -> u32 {
    if let Kernel::Product(policy) = kernel { policy.smem.size() } else { 0 }
}

/// Machine code for the context's card.
fn link(context: &CudaContext, source: String) -> Result<Ptx> {
    let source = CString::new(source).map_err(|error| Error::Driver(error.to_string()))?;
    let (text, kind) = (source.as_bytes_with_nul(), sys::CUjitInputType::CU_JIT_INPUT_PTX);
    let (mut state, mut image, mut bytes) = (null_mut(), null_mut(), 0);
    context.bind_to_thread().checked()?;
    // SAFETY: there are no options, the linker only reads the text, and the image, which its state
    // owns, is copied before that is destroyed.
    unsafe {
        sys::cuLinkCreate_v2(0, null_mut(), null_mut(), &mut state).result().checked()?;
        let start = text.as_ptr().cast_mut().cast();
        let code = sys::cuLinkAddData_v2(
            state,
            kind,
            start,
            text.len(),
            null(),
            0,
            null_mut(),
            null_mut(),
        )
        .result()
        .and_then(|()| sys::cuLinkComplete(state, &mut image, &mut bytes).result())
        .map(|()| std::slice::from_raw_parts(image.cast::<u8>(), bytes).to_vec());
        sys::cuLinkDestroy(state).result().and(code).map(Ptx::from_binary).checked()
    }
}
