//! The kernels. Each has the same parts: its arguments, a mainloop, and the epilogue.

mod bytes;
mod entries;
mod epilogue;
mod global;
mod hopper;
mod job;
mod lookup;
mod narrow;
mod promotion;
mod quantise;
mod reduce;
mod repack;
mod row;
mod rows;
mod shared;
mod site;
mod sparse;
mod tabulate;
mod tiled;
mod vector;
mod weights;

use anygemm_core::internal::plan::Kernel;
use anygemm_core::internal::policy::{Mainloop, Policy};
use anygemm_core::internal::target::{Arch, PtxVersion, Sm, Target};
use anygemm_core::{Error, Result};

pub(crate) use self::hopper::{lines_per_block, maps, packed_boxes, staged_part};
use self::repack::Copy;
use crate::ptx::Ptx;
use anygemm_core::internal::arguments::{ProductArguments, RepackArguments, TabulateArguments};

/// The PTX of a kernel that core chose for `target`.
pub fn emit(target: &Target, kernel: &Kernel) -> Result<String> {
    let Arch::Nvidia(sm) = target.arch else {
        return Err(Error::InvalidArgument(format!("{} isn't a PTX target", target.name())));
    };
    let ptx = Ptx::new(target.can);
    match kernel {
        Kernel::Repack(repack) => Copy::either(&ptx, |copy| repack::kernel(repack, copy)),
        Kernel::Narrow(narrow) => Copy::either(&ptx, |copy| narrow::kernel(narrow, copy)),
        Kernel::Quantise(quantise) => Copy::either(&ptx, |copy| quantise::kernel(quantise, copy)),
        Kernel::Reduce(reduce) => reduce::kernel(&ptx, reduce),
        Kernel::Tabulate(tabulate) => tabulate::kernel(&ptx, tabulate),
        Kernel::Product(policy) => match policy.mainloop {
            Mainloop::Rows(rows) => rows::kernel(&ptx, policy, rows),
            Mainloop::Stepped { promotes, decoding, .. } => {
                tiled::kernel(&ptx, policy, promotes, decoding)
            }
            Mainloop::Vector { .. } => vector::kernel(&ptx, policy),
            Mainloop::Specialised(own) => hopper::kernel(&ptx, policy, own),
        },
    }
    ptx.emit("ret");
    let (comment, version) = (kernel.header(target), version(sm, target, kernel));
    let (entry, body) = (entry(kernel), ptx.finish());
    Ok(format!(
        "{comment}\n.version {version}\n.target {}\n.address_size 64\n\n{entry}{{\n{body}}}\n",
        sm.name()
    ))
}

/// Lets the kernel after a product start early, unless it is the reduce pass. Its small blocks would
/// all crowd onto the first few multiprocessors that come free.
fn admit_next_kernel(ptx: &Ptx, policy: &Policy) {
    if !policy.partials {
        ptx.admit_next_kernel();
    }
}

/// The oldest PTX version that has all that the kernel uses, so that old drivers accept it.
fn version(sm: Sm, target: &Target, kernel: &Kernel) -> PtxVersion {
    match kernel {
        Kernel::Product(policy) if policy.joins() => {
            sm.ptx_version(None).max(PtxVersion::STORE_ASYNC)
        }
        Kernel::Product(policy) if policy.instruction.sparse && target.can.ordered_metadata => {
            PtxVersion::ORDERED_METADATA
        }
        Kernel::Product(policy) => sm.ptx_version(Some(policy.instruction)),
        _ => sm.ptx_version(None),
    }
}

/// The declaration of shared memory, and the kernel's signature.
fn entry(kernel: &Kernel) -> String {
    let (mut smem, mut maps) = (String::new(), String::new());
    let mut launch =
        kernel.blocks_per_unit().map(|it| format!(".minnctapersm {it}\n")).unwrap_or_default();
    if kernel.kept_type().is_some() || matches!(kernel, Kernel::Tabulate(_)) {
        smem =
            format!(".extern .shared .align 16 .b8 smem[]; // {} bytes\n\n", kernel.smem_bytes());
    }
    if let Kernel::Product(policy) = kernel {
        let (alignment, size) = (policy.smem.alignment(), policy.smem.size());
        smem = format!(".extern .shared .align {alignment} .b8 smem[]; // {size} bytes\n\n");
        if let Mainloop::Specialised(_) = policy.mainloop {
            maps = hopper::maps(policy)
                .iter()
                .map(|name| format!("  .param .align 64 .b8 {name}[128],\n"))
                .collect();
        }
        if policy.cluster_size() > 1 {
            launch +=
                &format!(".explicitcluster\n.reqnctapercluster {}, 1, 1\n", policy.cluster_size());
        }
    }
    let bytes = match kernel {
        Kernel::Repack(_) | Kernel::Narrow(_) | Kernel::Quantise(_) => size_of::<RepackArguments>(),
        Kernel::Tabulate(_) => size_of::<TabulateArguments>(),
        Kernel::Product(_) | Kernel::Reduce(_) => size_of::<ProductArguments>(),
    };
    let (name, threads) = (kernel.entry_name(), kernel.threads());
    format!(
        "{smem}.visible .entry {name}(\n{maps}  .param .align 8 .b8 arguments[{bytes}]\n)\n.reqntid {threads}, 1, 1\n{launch}"
    )
}
