//! Compiling a plan's kernels through the driver, and keeping them.

use std::ffi::{CString, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use anygemm_core::internal::cache::{KernelCache, side_by_side};
use anygemm_core::internal::plan::{Kernel, Plan};
use anygemm_core::internal::target::Target;
use anygemm_core::{Error, Result};
use cudarc::driver::sys::{CUfunction, CUfunction_attribute};
use cudarc::driver::{CudaContext, result};

use super::Program;
use super::driver::Checked;
use super::ffi::Driver;
use crate::kernels::emit;

/// The compiled kernels of one context and target.
#[derive(Debug, Default)]
pub(super) struct Compiler(KernelCache<Kernel, Arc<Function>>);

impl Compiler {
    pub fn compilations(&self) -> u64 {
        self.0.compilations()
    }

    pub fn compile(&self, context: &Arc<CudaContext>, plan: Plan) -> Result<Program> {
        let function = |kernel: &Kernel| {
            self.0.get(*kernel, || Function::compile(context, plan.target(), kernel).map(Arc::new))
        };
        let functions =
            side_by_side(plan.kernels(), function).into_iter().collect::<Result<_>>()?;
        Program::new(plan, functions, context.clone())
    }
}

/// A kernel in a context. It is loaded as a library, because the driver compiles those on many threads at
/// once, and modules only one at a time.
#[derive(Debug)]
pub(super) struct Function {
    pub handle: CUfunction,
    library: *mut c_void,
    context: Arc<CudaContext>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Function {}
// SAFETY: as above.
unsafe impl Sync for Function {}

impl Function {
    fn compile(context: &Arc<CudaContext>, target: &Target, kernel: &Kernel) -> Result<Self> {
        log::debug!("compiling {}", kernel.entry_name());
        let text =
            |text: String| CString::new(text).map_err(|error| Error::Driver(error.to_string()));
        let (source, name) = (text(emit(target, kernel)?)?, text(kernel.entry_name())?);
        let (driver, mut library, mut module) = (Driver::get()?, null_mut(), null_mut());
        context.bind_to_thread().checked()?;
        // SAFETY: there are no options, and the driver copies the text. Each handle is used only after
        // the call that made it has succeeded.
        unsafe {
            let status = (driver.load_library)(
                &mut library,
                source.as_ptr(),
                null(),
                null(),
                0,
                null(),
                null(),
                0,
            );
            status.result().checked()?;
            let mut function = Self { handle: null_mut(), library, context: context.clone() };
            (driver.library_module)(&mut module, library).result().checked()?;
            function.handle = result::module::get_function(module, name).checked()?;
            let smem = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            result::function::set_function_attribute(
                function.handle,
                smem,
                kernel.smem_bytes() as i32,
            )
            .checked()?;
            Ok(function)
        }
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        if let (Ok(driver), Ok(())) = (Driver::get(), self.context.bind_to_thread()) {
            // SAFETY: no program or recording has the function any more, and the driver lets launches
            // that are under way end.
            let _ = unsafe { (driver.unload_library)(self.library) };
        }
    }
}
