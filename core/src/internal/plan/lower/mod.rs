//! Turns a launch into passes, for one choice of kernel.

mod bindings;
mod moves;
mod narrowing;
mod piece;
mod pieces;
mod routing;

use std::borrow::Cow;

pub(crate) use self::pieces::invariant_depth;
use super::Choice;
use super::pass::{Kernel, Pass, Place, Reduce, Repack, Task, Tiled};
use super::product::{Operand, Product};
use crate::internal::Operation;
use crate::internal::batch::Batching;
use crate::internal::index::Axis;
use crate::internal::launch::{Launch, Region, Slot};
use crate::internal::order::Partition;
use crate::internal::policy::{Access, Aliasing, Placed, Policy};
use crate::internal::smem::VECTOR_BYTES;
use crate::internal::specialised::Inbox;
use crate::internal::target::Target;
use crate::{Layout, Split};

/// Each part of the workspace starts at a multiple of this, which any binding accepts.
const PART_ALIGNMENT: u64 = 256;
/// Repacked rows that are long enough start on a line of the L2 cache.
const CACHE_LINE_BYTES: u64 = 128;

/// Why a choice can't serve a launch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0} isn't laid out or aligned as the kernel needs")]
    Layout(Slot),
    #[error("{0} lies in a buffer that the kernel writes")]
    SharedBuffer(Slot),
    #[error("it needs {needed} bytes of workspace, and may use {allowed}")]
    Workspace { needed: u64, allowed: u64 },
    #[error("it needs a kernel that the plan doesn't hold")]
    MissingKernel,
    #[error("it needs more blocks or passes than can be launched")]
    TooLarge,
    #[error("its smallest piece is larger than a binding")]
    Binding,
    #[error("it needs {needed} {what}, and a block may have {most}")]
    Limit { what: &'static str, needed: u32, most: u32 },
    #[error("its {0} would take {1} bytes")]
    Wasteful(&'static str, u64),
    #[error("{0}")]
    Rule(&'static str),
}

/// The passes of a launch, as they are being found.
pub(crate) struct Lowering<'a> {
    target: &'a Target,
    choice: &'a Choice,
    launch: &'a Launch<Region>,
    /// The whole product, in the orientation of the choice.
    product: Product,
    /// That of A and any UP.
    up: Option<Box<Product>>,
    /// Bytes of workspace: the most that may be used, and those that the current piece uses.
    allowed: u64,
    used: u64,
    /// Those of the piece's that hold sorted or converted copies: of the kernel's A, and of its B.
    converted: [u64; 2],
    /// Whether `kernels` are those of a plan that has been made. Then the lowering makes do with those.
    planned: bool,
    /// What the passes' kernels are indices into.
    pub kernels: Cow<'a, [Kernel]>,
    /// The most bytes of workspace that any piece uses.
    pub workspace: u64,
    /// Whether the kernel's A was repacked, and its B.
    pub copies: [bool; 2],
    pub passes: Vec<Pass>,
}

impl<'a> Lowering<'a> {
    pub fn new(
        target: &'a Target,
        choice: &'a Choice,
        launch: &'a Launch<Region>,
        allowed: u64,
    ) -> Self {
        let (Launch { problem, alpha, beta, .. }, types) = (launch, &choice.policy.types);
        let prepare = |product: &mut Product| {
            if choice.swapped {
                product.swap();
            }
            product.routing = types.routing;
            // The first product of a split A rounds the weights, whatever its kernel's types say.
            if let Some((_, along)) = types.weights
                && !(types.takes(Slot::scale(along)) || types.split)
            {
                product.extras.set(Slot::scale(along), None);
            }
        };
        let is_product = problem.operation() == Operation::Product;
        let allowed = target.limits.map_or(allowed, |limits| allowed.min(limits.binding_bytes));
        let mut lowering = Self {
            target,
            choice,
            launch,
            product: match is_product {
                true => Product::new(problem, *alpha, *beta, launch.c_is_d()),
                false => Product::of_move(problem),
            },
            up: Product::of_up(problem, *alpha).map(Box::new),
            allowed,
            used: 0,
            converted: [0; 2],
            planned: false,
            kernels: Cow::default(),
            workspace: 0,
            copies: [false; 2],
            // Most launches are one pass, and a small allocation is much the cheaper.
            passes: Vec::with_capacity(1),
        };
        if is_product {
            [&mut lowering.product].into_iter().chain(lowering.up.as_deref_mut()).for_each(prepare);
        }
        lowering
    }

    /// For a launch of the plan that has these kernels.
    pub fn within_plan(&mut self, kernels: &'a [Kernel]) {
        (self.planned, self.kernels) = (true, kernels.into());
    }

    fn multiply(
        &mut self,
        product: &mut Product,
        policy: &Policy,
        place: Place,
    ) -> Result<(), Refusal> {
        if product.groups.is_none() {
            return self.multiply_found(product, policy, place);
        }
        let (before, mut found) = ((self.used, self.workspace, self.passes.len()), *product);
        self.find_groups(&mut found, policy)?;
        match self.multiply_found(&mut found, policy, place) {
            // A table of groups only saves time, so it gives way to what the kernel needs.
            Err(Refusal::Workspace { .. }) if self.may_walk(product) => {
                (self.used, self.workspace) = (before.0, before.1);
                self.passes.truncate(before.2);
                self.multiply_found(product, policy, place)
            }
            outcome => outcome,
        }
    }

    /// The passes of a product whose kernel has what it finds any groups by.
    fn multiply_found(
        &mut self,
        product: &mut Product,
        policy: &Policy,
        place: Place,
    ) -> Result<(), Refusal> {
        product.c.iter().try_for_each(|c| self.check_output(c, policy.c))?;
        self.check_output(&product.d, policy.d)?;
        for along in [Axis::M, Axis::N] {
            let before = self.used;
            self.convert(product, along)?;
            self.converted[along as usize] = self.used - before;
        }
        if policy.types.unrounded_weights().is_none() || product.size().k == 0 {
            return self.tiles(product, policy, place);
        }
        let used = self.used;
        narrowing::each_part(*product, *policy).iter_mut().try_for_each(|(product, policy)| {
            self.used = used;
            self.tiles(product, policy, place)
        })
    }

    /// The passes of a product whose inputs have its kernel's types.
    fn tiles(
        &mut self,
        product: &mut Product,
        policy: &Policy,
        place: Place,
    ) -> Result<(), Refusal> {
        let (tile, resident) = (policy.cluster_tile(), policy.resident(self.target));
        let (order, tiles) = product.tiling(tile, resident);
        let split = match self.choice.split {
            Split::Slices(slices) if policy.joins() => {
                Split::Slices(slices.min(Inbox::MOST_BLOCKS))
            }
            split => split,
        };
        let partition =
            Partition::new(self.grid(tiles)?, product.size().k.div_ceil(tile.k), split, resident);
        let has_slots = partition.tail() > 0 && !policy.joins();

        let evicts = !has_slots && self.evicts(policy, product);
        self.input(0, &mut product.a, policy.a, evicts && !self.choice.swapped)?;
        self.input(1, &mut product.b, policy.b, evicts && self.choice.swapped)?;
        if let Some((along, up)) = policy.types.gate().zip(product.extras.get_mut(Slot::Up)) {
            self.input(along as usize, up, policy.input(along as usize).access, false)?;
        }

        let (mut reduce, slots) =
            (Reduce::of(policy), if has_slots { partition.slots() } else { 0 });
        let slot_bytes =
            u64::from(slots) * u64::from(reduce.slot_elements() * policy.types.accumulator.size());
        let partials = self.reserve(slot_bytes)?;
        let slots = has_slots.then_some(partials..partials + slot_bytes);
        let smem = policy.smem;
        let policy = match self.target.limits {
            None => *policy,
            // A kernel with bindings writes one of them: either partial sums, or D.
            Some(_) => self.bound(*policy, product, slots)?,
        };
        // A smaller launch may need no copy, and then reads nothing from the workspace that it writes.
        if !self.planned
            && self.copies.contains(&true)
            && product.d.slot == Slot::Workspace
            && policy.aliasing != Aliasing::Any
        {
            self.index_of(Kernel::Product(Policy { aliasing: Aliasing::None, smem, ..policy }))?;
        }

        let task =
            || Task::Multiply(Tiled { product: *product, order, partition, partials, place });
        let clusters = partition.units.min(policy.workers(self.target).unwrap_or(u32::MAX));
        self.push(
            Kernel::Product(policy),
            u64::from(clusters) * u64::from(policy.cluster_size()),
            task,
        )?;
        if has_slots {
            reduce.aliasing = self.reduce_aliasing(&reduce, product, place)?;
            let blocks = u64::from(partition.tail()) * u64::from(reduce.blocks_per_tile());
            self.push(Kernel::Reduce(reduce), blocks, task)?;
        }
        Ok(())
    }

    fn check_output(&self, operand: &Operand, access: Access) -> Result<(), Refusal> {
        let reached = self.reaches(operand, &Placed::output(operand.layout), access);
        if reached { Ok(()) } else { Err(Refusal::Layout(operand.slot)) }
    }

    /// Replaces A, which is input 0, or B with a copy in the workspace, if the kernel can't read it or it `must` move.
    fn input(
        &mut self,
        input: usize,
        operand: &mut Operand,
        access: Access,
        must: bool,
    ) -> Result<(), Refusal> {
        let place = [Placed::a, Placed::b][input];
        let placed = place(operand.layout);
        if operand.layout.format().is_some() || (!must && self.reaches(operand, &placed, access)) {
            return Ok(());
        }
        // An expert that no route names is never read.
        if self.product.routing.is_some() && input != self.choice.policy.types.rows_axis() as usize
        {
            return Err(Refusal::Layout(operand.slot));
        }
        self.copies[input] = true;
        let from = Operand { layout: placed.lines(access.along), ..*operand };
        let packed = self.copy(from, None, placed.major() != access.along)?;
        let packed = if access.along == placed.axes[1] { packed } else { packed.transposed() };
        if !place(packed.layout).allows(access, 0) {
            return Err(Refusal::Layout(operand.slot));
        }
        *operand = packed;
        Ok(())
    }

    /// Copies a matrix into aligned rows of the workspace: all its columns, or those that `order` names.
    fn copy(
        &mut self,
        source: Operand,
        order: Option<Operand>,
        transposes: bool,
    ) -> Result<Operand, Refusal> {
        let from = Operand { layout: source.layout.repeated(1), ..source };
        let shape = [from.layout.rows(), order.unwrap_or(from).layout.cols()];
        let to = self.reserve_like(from.layout.reshaped(shape, [0, 0]))?;
        let repack = Repack {
            element_bytes: from.layout.dtype().size(),
            transposes,
            batched: self.choice.policy.types.batching != Batching::Single,
            gathers: order.is_some(),
        };
        // Either direction takes any strides, so a plan makes do with the one that it holds.
        let lacks = self.planned && !self.kernels.contains(&Kernel::Repack(repack));
        let repack = Repack { transposes: repack.transposes != lacks, ..repack };
        let rows = to.layout.rows() as u64 * to.layout.batches().iter().product::<usize>() as u64;
        let vectors = rows.saturating_mul((to.layout.cols() as u64).div_ceil(repack.pack().into()));
        let vectors = i32::try_from(vectors).map_err(|_| Refusal::TooLarge)? as u64;
        let blocks = vectors.div_ceil((Repack::THREADS * Repack::VECTORS_PER_THREAD).into());
        let blocks = self.target.limits.map_or(blocks, |limits| blocks.min(limits.blocks.into()));
        self.push(Kernel::Repack(repack), blocks, || Task::Copy { from, to, order, scales: None })?;
        Ok(Operand { layout: to.layout.repeated(source.layout.repeat()), ..to })
    }

    fn reaches(&self, operand: &Operand, placed: &Placed, access: Access) -> bool {
        if operand.slot == Slot::Workspace {
            return placed.allows(access, 0);
        }
        let region = self.launch.buffer(operand.slot);
        // Through a binding, the vector in which the last line ends must lie wholly in the buffer.
        let has_room = |vector_bytes: u32| {
            let end = operand.layout.span().map_or(0, |span| span.end);
            end.next_multiple_of(vector_bytes.into()) <= region.bytes
        };
        placed.allows(access, region.address)
            && (self.target.limits.is_none() || access.vector_bytes.is_none_or(has_room))
    }

    /// Room in the workspace for a matrix or a batch of this type and shape, in aligned rows.
    fn reserve_like(&mut self, like: Layout) -> Result<Operand, Refusal> {
        let (layout, bytes) = in_aligned_rows(like);
        let start = self.reserve(bytes)? / u64::from(like.dtype().size());
        Ok(Operand { slot: Slot::Workspace, layout: layout.with_offset(start) })
    }

    /// Room for `bytes` in the workspace, as its offset.
    fn reserve(&mut self, bytes: u64) -> Result<u64, Refusal> {
        if bytes == 0 {
            return Ok(0);
        }
        let start = self.used.next_multiple_of(PART_ALIGNMENT);
        let needed = start.saturating_add(bytes);
        if needed > self.allowed {
            return Err(Refusal::Workspace { needed, allowed: self.allowed });
        }
        (self.used, self.workspace) = (needed, self.workspace.max(needed));
        Ok(start)
    }

    fn grid(&self, blocks: u64) -> Result<u32, Refusal> {
        let most = self.target.limits.map_or(i32::MAX as u32, |limits| limits.blocks);
        u32::try_from(blocks).ok().filter(|&blocks| blocks <= most).ok_or(Refusal::TooLarge)
    }

    fn push(
        &mut self,
        kernel: Kernel,
        blocks: u64,
        task: impl Fn() -> Task,
    ) -> Result<(), Refusal> {
        let (blocks, kernel) = (self.grid(blocks)?, self.index_of(kernel)?);
        self.passes.push(Pass { kernel, blocks, task: task() });
        Ok(())
    }

    /// The kernel's place among the plan's. A plan that is being made takes it on.
    fn index_of(&mut self, kernel: Kernel) -> Result<usize, Refusal> {
        match self.kernels.iter().position(|it| *it == kernel) {
            Some(index) => Ok(index),
            None if self.planned => Err(Refusal::MissingKernel),
            None => {
                self.kernels.to_mut().push(kernel);
                Ok(self.kernels.len() - 1)
            }
        }
    }
}

/// A matrix or a batch of this type and shape in aligned rows, and its bytes.
pub fn in_aligned_rows(like: Layout) -> (Layout, u64) {
    let size = u64::from(like.dtype().size());
    let row_bytes = like.cols() as u64 * size;
    let long = row_bytes >= 4 * CACHE_LINE_BYTES;
    let pitch =
        row_bytes.next_multiple_of(if long { CACHE_LINE_BYTES } else { VECTOR_BYTES.into() });
    let [outer, inner] = like.batches();
    let matrix = pitch.saturating_mul(like.rows() as u64);
    let row_of_matrices = matrix.saturating_mul(inner as u64);
    let elements = |bytes: u64| (bytes / size) as i64;
    let layout = Layout::strided(like.dtype(), like.rows(), like.cols(), elements(pitch), 1)
        .with_batches([outer, inner], [row_of_matrices, matrix].map(elements));
    (layout, row_of_matrices.saturating_mul(outer as u64))
}
