//! The bindings, parameters and grid of one pass.

use std::ops::Range;

use anygemm_core::internal::launch::{Launch, Region, Slot};
use anygemm_core::internal::order::{Partition, TileOrder};
use anygemm_core::internal::plan::{Kernel, Operand, Pass, Plan, Reduce, Task, Tiled};
use anygemm_core::internal::policy::Access;
use anygemm_core::{DType, Layout};

use crate::interface::{Binding, PARAMETER_WORDS, Parameters, Placement, is_aliasing};

/// WebGPU lets no device ask for a coarser alignment of a binding.
const ALIGNMENT: u64 = 256;
/// The size of the spare buffer, which fills the bindings that a pass doesn't use.
pub const SPARE_BYTES: u64 = Binding::ALL.len() as u64 * ALIGNMENT;

/// The buffer behind a binding.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// One of the launch's.
    Slot(Slot),
    /// Any other storage buffer of [`SPARE_BYTES`], which is neither read nor written.
    Spare,
}

/// What a binding shows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Window {
    /// The buffer.
    pub source: Source,
    /// Its bytes.
    pub bytes: Range<u64>,
}

/// All that is needed to run one pass. Writable windows never overlap, as WebGPU demands.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Dispatch {
    /// The index of the kernel among the plan's.
    pub kernel: usize,
    /// Workgroups along x.
    pub blocks: u32,
    /// The contents of the uniform binding.
    pub parameters: [u32; PARAMETER_WORDS],
    /// The storage bindings, in the order of [`Binding::ALL`].
    pub windows: [Window; 4],
    /// Its multiply-adds, by which a runner bounds its submissions.
    pub work: u64,
}

/// A matrix behind a binding, and the bytes of the binding's array elements.
type Bound = Option<(Operand, u32)>;

/// The dispatch for one of the passes that `plan` gave for `launch`, whose regions are whole buffers.
pub fn dispatch(plan: &Plan, launch: &Launch<Region>, pass: &Pass) -> Dispatch {
    let kernel = &plan.kernels()[pass.kernel];
    let matrices =
        matrices(kernel, &pass.task).map(|it| it.filter(|(it, _)| !it.layout.is_empty()));
    let mut windows = Binding::ALL.map(spare);
    for (window, matrix) in windows.iter_mut().zip(matrices) {
        if let Some((Operand { slot, layout }, unit)) = matrix {
            let span = layout.span().unwrap_or_default();
            let bytes = span.start / ALIGNMENT * ALIGNMENT..span.end.next_multiple_of(unit.into());
            *window = Window { source: Source::Slot(slot), bytes };
        }
    }
    let mut homes = [0, 1, 2, 3];
    if is_aliasing(kernel) {
        merge(launch, &mut windows, &mut homes);
    } else if matrices[2].zip(matrices[3]).is_some_and(|(c, d)| c.0 == d.0) {
        (windows[2], homes[2]) = (spare(Binding::C), 3);
    }
    let placements = std::array::from_fn(|index| {
        matrices[index].map_or_else(Placement::default, |(Operand { layout, .. }, _)| {
            let start = windows[homes[index]].bytes.start / u64::from(layout.dtype().size());
            Placement {
                binding: Binding::ALL[homes[index]] as u32,
                offset: (layout.offset() - start) as u32,
                strides: [layout.row_stride() as u32, layout.col_stride() as u32],
            }
        })
    });
    let parameters = parameters(kernel, &pass.task, placements).words();
    Dispatch {
        kernel: pass.kernel,
        blocks: pass.blocks,
        parameters,
        windows,
        work: work(kernel, pass),
    }
}

fn spare(binding: Binding) -> Window {
    let start = (binding as u64 - 1) * ALIGNMENT;
    Window { source: Source::Spare, bytes: start..start + ALIGNMENT }
}

fn matrices(kernel: &Kernel, task: &Task) -> [Bound; 4] {
    let bound = |operand, access: Access| Some((operand, access.vector_bytes.unwrap_or(4)));
    let outputs = |tiled: &Tiled, c, d| {
        (tiled.product.c.and_then(|it| bound(it, c)), bound(tiled.product.d, d))
    };
    match (kernel, task) {
        (Kernel::Product(policy), Task::Multiply(tiled)) => {
            let (c, d) = match policy.partials {
                true => (None, slots(&Reduce::of(policy), tiled)),
                false => outputs(tiled, policy.c, policy.d),
            };
            [bound(tiled.product.a, policy.a), bound(tiled.product.b, policy.b), c, d]
        }
        (Kernel::Reduce(reduce), Task::Multiply(tiled)) => {
            let (c, d) = outputs(tiled, reduce.c, reduce.d);
            [slots(reduce, tiled), None, c, d]
        }
        (_, &Task::Copy { from, to }) => [Some((from, 4)), None, None, Some((to, 16))],
        (Kernel::Repack(_), Task::Multiply(_)) => [None; 4],
    }
}

/// The partial sums, as a matrix with a row for each slot.
fn slots(reduce: &Reduce, tiled: &Tiled) -> Bound {
    let dtype = reduce.types.accumulator;
    let layout =
        Layout::row_major(dtype, tiled.partition.slots() as usize, reduce.slot_elements() as usize);
    let layout = layout.with_offset(tiled.partials / u64::from(dtype.size()));
    Some((Operand { slot: Slot::Workspace, layout }, Reduce::WIDTH * dtype.size()))
}

/// Joins windows that overlap in one buffer. The later binding takes both, and is the `home` of
/// the matrices of both.
fn merge(launch: &Launch<Region>, windows: &mut [Window; 4], homes: &mut [usize; 4]) {
    let overlap = |x: &Window, y: &Window| match (x.source, y.source) {
        (Source::Slot(first), Source::Slot(second)) => {
            launch.buffer(first).space == launch.buffer(second).space
                && x.bytes.start < y.bytes.end
                && y.bytes.start < x.bytes.end
        }
        _ => false,
    };
    for from in 0..windows.len() {
        let Some(to) = (from + 1..windows.len()).find(|&to| overlap(&windows[from], &windows[to]))
        else {
            continue;
        };
        let taken = std::mem::replace(&mut windows[from], spare(Binding::ALL[from])).bytes;
        let kept = &mut windows[to].bytes;
        *kept = kept.start.min(taken.start)..kept.end.max(taken.end);
        homes.iter_mut().filter(|home| **home == from).for_each(|home| *home = to);
    }
}

fn parameters(kernel: &Kernel, task: &Task, matrices: [Placement; 4]) -> Parameters {
    match *task {
        Task::Copy { to, .. } => Parameters {
            matrices,
            scalars: [0; 2],
            size: [to.layout.rows() as u32, to.layout.cols() as u32, 0],
            order: TileOrder::from_names(|_| 0),
            partition: Partition::from_names(|_| 0),
        },
        Task::Multiply(Tiled { product, order, partition, .. }) => {
            let (size, dtype) = (product.size(), kernel.scalar_type().unwrap_or(DType::F32));
            let scalars = [product.alpha, product.beta].map(|value| dtype.encode(value));
            Parameters { matrices, scalars, size: [size.m, size.n, size.k], order, partition }
        }
    }
}

fn work(kernel: &Kernel, pass: &Pass) -> u64 {
    match (kernel, pass.task) {
        (Kernel::Product(policy), Task::Multiply(Tiled { order, partition, .. })) => {
            order.tiles() * u64::from(partition.k_tiles.max(1)) * policy.tile.volume() as u64
        }
        _ => u64::from(pass.blocks) * u64::from(kernel.threads()),
    }
}
