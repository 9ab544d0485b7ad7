//! The WGSL emitter of anygemm. It runs nothing.
//!
//! This crate is internal to `anygemm`: depend on that one. What it doesn't re-export may change in
//! any release.
//!
//! [`emit`] turns one of core's kernels into source, and [`dispatch`] turns one of core's passes
//! into the bindings, parameters and grid for that source.
//!
//! Every kernel has the same interface, in group 0: its parameters, then A, B, C and D, then any
//! bias, scales, offsets, UP and records. It writes only D. Bindings hold 32-bit words, so narrow types need no
//! optional feature.
//!
//! No kernel relies on WebGPU's run-time checks, or on zeros in shared memory. Loads are clamped to
//! their binding, and stores are guarded by the sizes that core has validated.

mod code;
mod convert;
mod cooperative;
mod dispatch;
mod dots;
mod epilogue;
mod export;
mod formula;
mod global;
mod input;
mod interface;
mod matrices;
mod narrow;
mod products;
mod quantise;
mod reduce;
mod repack;
mod rows;
mod stage;
mod tabulate;
mod threads;
mod tiled;
mod vector;
mod work;

use anygemm_core::internal::instruction::Family;
use anygemm_core::internal::plan::Kernel;
use anygemm_core::internal::policy::{Mainloop, Policy};
use anygemm_core::internal::target::{Arch, Target};
use anygemm_core::{Error, Result, Schedule};

use self::code::Code;
pub use self::dispatch::{Dispatch, SPARE_BYTES, Window, dispatch};
pub use self::export::{Export, ExportedBinding, ExportedBuffer, ExportedPass, export};
pub use self::interface::{Binding, ENTRY_POINT, PARAMETER_WORDS, PARAMETERS_BINDING};

/// A kernel in WGSL.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Shader {
    /// The text of the module. Its entry point is `main`.
    pub source: String,
    /// Whether any inputs are declared `read_write`, as they must be if they may lie in D's buffer.
    pub writable_inputs: bool,
}

/// Writes one of the kernels that core chose for `target`.
pub fn emit(target: &Target, kernel: &Kernel) -> Result<Shader> {
    let Arch::Wgsl(dialect) = target.arch else {
        return Err(Error::InvalidArgument(format!("{} doesn't run WGSL", target.name())));
    };
    let code = Code::new(dialect);
    match kernel {
        Kernel::Repack(repack) => repack::kernel(&code, repack),
        Kernel::Narrow(narrow) => narrow::kernel(&code, narrow),
        Kernel::Quantise(quantise) => quantise::kernel(&code, quantise),
        Kernel::Reduce(reduce) => reduce::kernel(&code, reduce),
        Kernel::Tabulate(tabulate) => tabulate::kernel(&code, tabulate),
        Kernel::Product(policy @ Policy { mainloop: Mainloop::Rows(rows), .. }) => {
            rows::kernel(&code, policy, rows)
        }
        Kernel::Product(policy) => match (policy.pipeline(), policy.instruction.family) {
            (None, _) if policy.schedule == Schedule::Vector => {
                vector::kernel(&code, target, policy);
            }
            (Some(pipeline), _) if policy.types.quantised.is_some() => {
                dots::kernel(&code, target, policy, &pipeline);
            }
            (Some(pipeline), Family::Fma | Family::Dot4) => {
                threads::kernel(&code, target, policy, &pipeline);
            }
            (Some(pipeline), Family::Cooperative) => {
                cooperative::kernel(&code, target, policy, &pipeline);
            }
            _ => return Err(Error::Unsupported(format!("WGSL has no {}", policy.name()))),
        },
    }
    Ok(Shader { source: code.finish(), writable_inputs: interface::has_writable_inputs(kernel) })
}
