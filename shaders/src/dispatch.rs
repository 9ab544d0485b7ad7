//! The bindings, parameters and grid of one pass.

use std::ops::Range;

use anygemm_core::Layout;
use anygemm_core::internal::batch::{BatchSteps, Groups};
use anygemm_core::internal::launch::{Launch, Region, Slot};
use anygemm_core::internal::order::{Partition, TileOrder};
use anygemm_core::internal::packing::VECTOR_BYTES;
use anygemm_core::internal::plan::{Kernel, Operand, Pass, Plan, Reduce, Task, Tiled};
use anygemm_core::internal::policy::{Access, Aliasing, Mainloop, Policy};

use crate::interface::{Binding, PARAMETER_WORDS, Parameters, Placement, aliasing};

/// WebGPU lets no device ask for a coarser alignment of a binding.
const ALIGNMENT: u64 = 256;
/// The size of the spare buffer, which fills the bindings that a pass doesn't use.
pub const SPARE_BYTES: u64 = Binding::COUNT as u64 * ALIGNMENT;

/// What a binding shows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Window {
    /// One of the launch's buffers, or else a spare one of [`SPARE_BYTES`], which is neither read nor written.
    pub slot: Option<Slot>,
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
    /// The storage bindings: those of [`Binding::of`].
    pub windows: Vec<(Binding, Window)>,
    /// Its multiply-adds, weighted by how slow they are, by which a runner bounds its submissions.
    pub work: u64,
}

/// A matrix behind a binding, and the bytes of the binding's array elements.
type Bound = Option<(Operand, u32)>;
/// Something for each binding.
type Each<T> = [T; Binding::COUNT];

const C: usize = Binding::C.index();
const D: usize = Binding::D.index();

/// The dispatch for one of the passes that `plan` gave for `launch`, whose regions are whole buffers.
pub fn dispatch(plan: &Plan, launch: &Launch<Region>, pass: &Pass) -> Dispatch {
    let kernel = &plan.kernels()[pass.kernel];
    let matrices =
        matrices(kernel, &pass.task).map(|it| it.filter(|(it, _)| !it.layout.is_empty()));
    let mut windows = Binding::all().map(spare);
    for (window, matrix) in windows.iter_mut().zip(matrices) {
        if let Some((Operand { slot, layout }, unit)) = matrix {
            let span = layout.span().unwrap_or_default();
            let bytes = span.start / ALIGNMENT * ALIGNMENT..span.end.next_multiple_of(unit.into());
            *window = Window { slot: Some(slot), bytes };
        }
    }
    let mut homes = Binding::all();
    if let Kernel::Product(Policy { types, .. }) = kernel
        && types.planes_share_a_binding()
        && matrices[Binding::RECORDS.index()].is_some()
    {
        let codes = Binding::INPUTS[usize::from(types.packings()[1].is_some())];
        join(&mut windows, &mut homes, Binding::RECORDS, codes);
        if types.gate().is_some() {
            join(&mut windows, &mut homes, Binding::UP_RECORDS, Binding::UP);
        }
    }
    if aliasing(kernel) == Aliasing::Any {
        merge(launch, &mut windows, &mut homes);
    } else if matrices[C].zip(matrices[D]).is_some_and(|(c, d)| c.0 == d.0) {
        (windows[C], homes[C]) = (spare(Binding::C), Binding::D);
    }
    let first_batch =
        if let Task::Multiply(tiled) = &pass.task { tiled.place.first_batch } else { 0 };
    let placements = std::array::from_fn(|index| {
        matrices[index].map_or(Placement::ABSENT, |(Operand { layout, .. }, _)| {
            let (home, steps) = (homes[index], BatchSteps::of(&layout));
            let start = windows[home.index()].bytes.start / u64::from(layout.dtype().size());
            Placement {
                binding: home.number(),
                offset: (layout.offset() - start) as u32,
                strides: [layout.row_stride() as u32, layout.col_stride() as u32],
                batch_strides: steps.strides.map(|stride| stride as u32),
                repeat: steps.repeat,
                repeated: first_batch % steps.repeat,
            }
        })
    });
    Dispatch {
        kernel: pass.kernel,
        blocks: pass.blocks,
        parameters: parameters(kernel, &pass.task, placements).words(),
        windows: Binding::of(kernel).map(|it| (it, windows[it.index()].clone())).collect(),
        work: work(kernel, pass),
    }
}

fn spare(binding: Binding) -> Window {
    let start = binding.index() as u64 * ALIGNMENT;
    Window { slot: None, bytes: start..start + ALIGNMENT }
}

fn matrices(kernel: &Kernel, task: &Task) -> Each<Bound> {
    let mut matrices = [None; Binding::COUNT];
    let mut bind = |binding: Binding, bound: Bound| matrices[binding.index()] = bound;
    let by = |access: Access| move |operand| (operand, access.vector_bytes.unwrap_or(4));
    let in_words = |operand| (operand, 4);
    let (tiled, reduce) = match (kernel, task) {
        (Kernel::Product(policy), Task::Multiply(tiled)) => (tiled, Reduce::of(policy)),
        (Kernel::Reduce(reduce), Task::Multiply(tiled)) => (tiled, *reduce),
        (_, &Task::Copy { from, to, order, scales }) => {
            bind(Binding::B, order.or(scales).map(in_words));
            bind(Binding::A, Some(in_words(from)));
            bind(Binding::D, Some((to, 16)));
            return matrices;
        }
        (_, &Task::Tabulate { from, to, .. }) => {
            bind(Binding::A, Some(in_words(from)));
            bind(Binding::D, Some(in_words(to)));
            return matrices;
        }
        (_, Task::Multiply(_)) => return matrices,
    };
    let product = &tiled.product;
    bind(Binding::C, product.c.map(by(reduce.c)));
    bind(Binding::D, Some(by(reduce.d)(product.d)));
    let up = product.beside_up.and(product.get(Slot::Up));
    let terms = product.extras.iter().filter(|it| it.0 != Slot::Up || up.is_none());
    terms.for_each(|(slot, &it)| bind(Binding::new(slot), Some(in_words(it))));
    let Kernel::Product(policy) = kernel else {
        bind(Binding::A, slots(&reduce, tiled));
        return matrices;
    };
    let inputs = [
        (Some(&product.a), policy.a, product.planes, [Binding::A, Binding::RECORDS]),
        (Some(&product.b), policy.b, product.planes, [Binding::B, Binding::RECORDS]),
        (up, policy.b, product.up_planes, [Binding::UP, Binding::UP_RECORDS]),
    ];
    for (operand, access, planes, bindings) in inputs {
        match (operand, planes) {
            (Some(operand), Some(planes)) if operand.layout.format().is_some() => {
                bindings
                    .into_iter()
                    .zip(planes)
                    .for_each(|(it, plane)| bind(it, Some((plane, VECTOR_BYTES))));
            }
            (Some(&operand), _) => bind(bindings[0], Some(by(access)(operand))),
            (None, _) => {}
        }
    }
    if policy.partials {
        bind(Binding::C, None);
        bind(Binding::D, slots(&reduce, tiled));
    }
    matrices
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
fn merge(launch: &Launch<Region>, windows: &mut Each<Window>, homes: &mut Each<Binding>) {
    let overlap = |x: &Window, y: &Window| match (x.slot, y.slot) {
        (Some(first), Some(second)) => {
            launch.buffer(first).space == launch.buffer(second).space
                && x.bytes.start < y.bytes.end
                && y.bytes.start < x.bytes.end
        }
        _ => false,
    };
    let order = Binding::homes();
    for (turn, from) in order.into_iter().enumerate() {
        let meets = |to: &&Binding| overlap(&windows[from.index()], &windows[to.index()]);
        if let Some(&to) = order[turn + 1..].iter().find(meets) {
            join(windows, homes, from, to);
        }
    }
}

/// Moves all that lies behind one binding to another, of the same buffer.
fn join(windows: &mut Each<Window>, homes: &mut Each<Binding>, from: Binding, to: Binding) {
    let taken = std::mem::replace(&mut windows[from.index()], spare(from)).bytes;
    let kept = &mut windows[to.index()].bytes;
    *kept = kept.start.min(taken.start)..kept.end.max(taken.end);
    homes.iter_mut().filter(|home| **home == from).for_each(|home| *home = to);
}

fn parameters(kernel: &Kernel, task: &Task, matrices: Each<Placement>) -> Parameters {
    let no_groups = Groups::from_names(|_| 0);
    match *task {
        Task::Copy { from, to, order, .. } => Parameters {
            matrices,
            scalars: [0; 2],
            size: [to.layout.rows() as u32, order.unwrap_or(from).layout.cols() as u32, 0],
            batches: to.layout.batches().map(|count| count as u32),
            activates: false,
            order: TileOrder::from_names(|_| 0),
            partition: Partition::from_names(|_| 0),
            groups: no_groups,
        },
        Task::Tabulate { groups, tile_rows, .. } => Parameters {
            matrices,
            scalars: [0; 2],
            size: [tile_rows, 0, 0],
            batches: [1, 1],
            activates: false,
            order: TileOrder::from_names(|_| 0),
            partition: Partition::from_names(|_| 0),
            groups,
        },
        Task::Multiply(Tiled { product, order, partition, place, .. }) => {
            let size = product.size();
            Parameters {
                matrices,
                scalars: kernel.scalars(&product),
                size: [size.m, size.n, size.k],
                batches: product.batches,
                activates: place.ends_k,
                order,
                partition,
                groups: product.groups.map_or(no_groups, |(groups, _)| groups),
            }
        }
    }
}

fn work(kernel: &Kernel, pass: &Pass) -> u64 {
    match (kernel, pass.task) {
        (Kernel::Product(policy), Task::Multiply(Tiled { partition, .. }))
            if !matches!(policy.mainloop, Mainloop::Rows(_)) =>
        {
            let tiles = u64::from(partition.whole + partition.tail());
            let k_tiles = tiles * u64::from(partition.k_tiles.max(1));
            k_tiles * policy.tile.volume() as u64 * policy.work_per_multiply_add()
        }
        _ => u64::from(pass.blocks) * u64::from(kernel.threads()),
    }
}
