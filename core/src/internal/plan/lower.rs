//! Turns a launch into passes, for one choice of kernel.

use super::Choice;
use super::cut::{piece_at, piece_counts, piece_size};
use super::pass::{Kernel, Pass, Reduce, Repack, Task, Tiled};
use super::product::{Operand, Product};
use crate::internal::batch::Batching;
use crate::internal::index::Shape;
use crate::internal::launch::{Launch, Region, Slot};
use crate::internal::order::Partition;
use crate::internal::policy::{Access, Placed, Policy};
use crate::internal::smem::CHUNK_BYTES;
use crate::internal::target::{DispatchLimits, Target};
use crate::internal::types::Types;
use crate::{DType, Layout};

/// Each part of the workspace starts at a multiple of this, which any binding accepts.
const PART_ALIGNMENT: u64 = 256;
/// Repacked rows that are long enough start on a line of the L2 cache.
const CACHE_LINE_BYTES: u64 = 128;
/// The most pieces of one product. More would take days.
const MOST_PIECES: u64 = 1 << 20;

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
}

/// The passes of a launch, as they are being found.
pub(crate) struct Lowering<'a> {
    target: &'a Target,
    choice: &'a Choice,
    launch: &'a Launch<Region>,
    /// The whole product, in the orientation of the choice, and the size of its pieces.
    product: Product,
    piece: Shape,
    /// Bytes of workspace: the most that may be used, and those that the current piece uses.
    allowed: u64,
    used: u64,
    /// Whether `allowed` is the workspace of a plan that has been made.
    planned: bool,
    /// The most bytes of workspace that any piece uses.
    pub workspace: u64,
    pub passes: Vec<Pass<Kernel>>,
}

impl<'a> Lowering<'a> {
    pub fn new(
        target: &'a Target,
        choice: &'a Choice,
        launch: &'a Launch<Region>,
        allowed: u64,
    ) -> Self {
        let product = Product::new(&launch.problem, launch.alpha, launch.beta, launch.c_is_d());
        let product = if choice.swapped { product.swapped() } else { product };
        let limits = target.limits.filter(|_| !product.is_empty());
        let piece = limits.map_or(product.size(), |limits| {
            piece_size(&product, choice.policy.tile, &piece_limits(limits, &choice.policy, launch))
        });
        let allowed = limits.map_or(allowed, |limits| allowed.min(limits.binding_bytes));
        Self {
            target,
            choice,
            launch,
            product,
            piece,
            allowed,
            used: 0,
            planned: false,
            workspace: 0,
            // Most launches are one pass, and a small allocation is much the cheaper.
            passes: Vec::with_capacity(1),
        }
    }

    /// Makes do with the allowed workspace where that is possible, rather than refusing.
    pub fn within_plan(self) -> Self {
        Self { planned: true, ..self }
    }

    /// Lowers the whole product.
    pub fn all(mut self) -> Result<Self, Refusal> {
        let [along_m, along_n, along_k] = self.counts()?;
        for i in 0..along_m {
            for j in 0..along_n {
                (0..along_k).try_for_each(|l| self.lower_piece([i, j, l], along_k))?;
            }
        }
        Ok(self)
    }

    /// Lowers the first piece alone, and says how many such pieces the product amounts to.
    pub fn sample(mut self) -> Result<(Self, f64), Refusal> {
        let [along_m, _, along_k] = self.counts()?;
        if along_m > 0 {
            self.lower_piece([0; 3], along_k)?;
        }
        let volume = |shape: Shape| Shape { k: shape.k.max(1), ..shape }.volume().max(1.0);
        let pieces = volume(self.product.size()) / volume(self.piece);
        Ok((self, pieces))
    }

    fn counts(&self) -> Result<[u32; 3], Refusal> {
        if self.product.is_empty() {
            return Ok([0; 3]);
        }
        let counts = piece_counts(self.product.size(), self.piece);
        let total = counts.iter().fold(1_u64, |total, &count| total.saturating_mul(count.into()));
        if total > MOST_PIECES { Err(Refusal::TooLarge) } else { Ok(counts) }
    }

    /// Where k is cut, each piece adds to a running sum, and the last writes D. The sum has the
    /// epilogue's type: it is D itself if D has that type, and else it is in the workspace.
    fn lower_piece(&mut self, index: [u32; 3], along_k: u32) -> Result<(), Refusal> {
        let mut piece = piece_at(&self.product, self.piece, index);
        let mut policy = self.choice.policy;
        self.used = 0;
        if along_k > 1 {
            let (Types { d, .. }, wide) = (policy.types, policy.types.epilogue());
            let mut sum = piece.d;
            if d != wide {
                let rows = Placed::output(piece.d.layout);
                let lines = rows.lines(policy.d.along);
                sum = self.reserve_like(Layout::row_major(wide, lines.rows(), lines.cols()))?;
                sum = if policy.d.along == rows.axes[1] { sum } else { sum.transposed() };
            }
            if index[2] > 0 {
                (piece.c, piece.beta, policy.types.c) = (Some(sum), 1.0, Some(wide));
                policy.c = Access::elements(policy.d.along);
            }
            if index[2] + 1 < along_k && d != wide {
                (piece.d, policy.types.d) = (sum, wide);
                policy.d = Access::elements(policy.d.along);
            }
        }
        self.multiply(piece, policy)
    }

    fn multiply(&mut self, mut product: Product, policy: Policy) -> Result<(), Refusal> {
        product.a = self.input(product.a, Placed::a, policy.a)?;
        product.b = self.input(product.b, Placed::b, policy.b)?;
        for (operand, access) in
            product.c.zip(Some(policy.c)).into_iter().chain([(product.d, policy.d)])
        {
            if !self.reaches(operand, Placed::output(operand.layout), access) {
                return Err(Refusal::Layout(operand.slot));
            }
        }

        let (size, tile, resident) =
            (product.size(), policy.cluster_tile(), policy.resident(self.target));
        let (order, tiles) = product.tiling(tile, resident);
        let tiles = self.grid(tiles)?;
        let k_tiles = size.k.div_ceil(tile.k);
        let mut partition = Partition::new(tiles, k_tiles, self.choice.split, resident);
        let reduce = Reduce::of(&policy);
        let slot_bytes = reduce.slot_elements() * policy.types.accumulator.size();
        let partials = match self.reserve(u64::from(partition.slots()) * u64::from(slot_bytes)) {
            Ok(start) => start,
            // A launch below the plan's bounds may have a longer tail than the plan has room for.
            Err(_) if self.planned => {
                partition = Partition::unsplit(tiles, k_tiles);
                0
            }
            Err(refusal) => return Err(refusal),
        };

        let splits = partition.tail() > 0;
        // A kernel with bindings writes one of them: either partial sums, or D.
        let bound = self.target.limits.is_some();
        let policy = if bound { Policy { partials: splits, ..policy } } else { policy };
        if bound && !policy.aliasing {
            self.check_aliasing(&product, splits)?;
        }

        let task = Task::Multiply(Tiled { product, order, partition, partials });
        let clusters =
            if policy.is_persistent() { partition.units.min(resident) } else { partition.units };
        self.push(
            Kernel::Product(policy),
            u64::from(clusters) * u64::from(policy.cluster_size()),
            task,
        )?;
        if splits {
            let blocks = u64::from(partition.tail()) * u64::from(reduce.blocks_per_tile());
            self.push(Kernel::Reduce(reduce), blocks, task)?;
        }
        Ok(())
    }

    /// The operand itself if the kernel can read it, and else a copy in the workspace.
    fn input(
        &mut self,
        operand: Operand,
        place: fn(Layout) -> Placed,
        access: Access,
    ) -> Result<Operand, Refusal> {
        let placed = place(operand.layout);
        if operand.layout.format().is_some() || self.reaches(operand, placed, access) {
            return Ok(operand);
        }
        let from = Operand { slot: operand.slot, layout: placed.lines(access.along).repeated(1) };
        let to = self.reserve_like(from.layout)?;
        let packed = Operand { layout: to.layout.repeated(operand.layout.repeat()), ..to };
        let packed = if access.along == placed.axes[1] { packed } else { packed.transposed() };
        if !place(packed.layout).allows(access, 0) {
            return Err(Refusal::Layout(operand.slot));
        }
        let element_bytes = operand.layout.dtype().size();
        let batched = self.choice.policy.types.batching != Batching::Single;
        let repack = Repack { element_bytes, transposes: placed.major() != access.along, batched };
        let rows = to.layout.rows() as u64 * to.layout.batches().iter().product::<usize>() as u64;
        let chunks = rows.saturating_mul((to.layout.cols() as u64).div_ceil(repack.pack().into()));
        let chunks = i32::try_from(chunks).map_err(|_| Refusal::TooLarge)? as u64;
        let blocks = chunks.div_ceil((Repack::THREADS * Repack::CHUNKS_PER_THREAD).into());
        self.push(Kernel::Repack(repack), blocks, Task::Copy { from, to })?;
        Ok(packed)
    }

    fn reaches(&self, operand: Operand, placed: Placed, access: Access) -> bool {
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

    /// One dispatch can't bind a buffer both as read-only and as writable. A C that is D itself is
    /// read through D's binding.
    fn check_aliasing(&self, product: &Product, splits: bool) -> Result<(), Refusal> {
        let Product { a, b, c, d, .. } = *product;
        let factors = [a, b].into_iter().filter(|it| !it.layout.is_empty()).map(|it| it.slot);
        let summed_into = if splits { Slot::Workspace } else { d.slot };
        let space = |slot| self.launch.buffer(slot).space;
        let mut reads_and_writes = factors
            .map(|slot| (slot, summed_into))
            .chain(splits.then_some((Slot::Workspace, d.slot)))
            .chain(c.filter(|&c| c != d).map(|c| (c.slot, d.slot)));
        match reads_and_writes.find(|&(read, written)| space(read) == space(written)) {
            Some((read, _)) => Err(Refusal::SharedBuffer(read)),
            None => Ok(()),
        }
    }

    /// Room in the workspace for a matrix or a batch of this type and shape, in aligned rows.
    fn reserve_like(&mut self, like: Layout) -> Result<Operand, Refusal> {
        let size = u64::from(like.dtype().size());
        let row_bytes = like.cols() as u64 * size;
        let long = row_bytes >= 4 * CACHE_LINE_BYTES;
        let pitch =
            row_bytes.next_multiple_of(if long { CACHE_LINE_BYTES } else { CHUNK_BYTES.into() });
        let [outer, inner] = like.batches();
        let matrix = pitch.saturating_mul(like.rows() as u64);
        let row_of_matrices = matrix.saturating_mul(inner as u64);
        let start = self.reserve(row_of_matrices.saturating_mul(outer as u64))?;
        let elements = |bytes: u64| (bytes / size) as i64;
        let layout = Layout::strided(like.dtype(), like.rows(), like.cols(), elements(pitch), 1)
            .with_batches([outer, inner], [row_of_matrices, matrix].map(elements));
        Ok(Operand { slot: Slot::Workspace, layout: layout.with_offset(start / size) })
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

    fn push(&mut self, kernel: Kernel, blocks: u64, task: Task) -> Result<(), Refusal> {
        let blocks = self.grid(blocks)?;
        self.passes.push(Pass { kernel, blocks, task });
        Ok(())
    }
}

/// The limits of one piece. Matrices that share a binding each get a part of it.
fn piece_limits(
    limits: DispatchLimits,
    policy: &Policy,
    launch: &Launch<Region>,
) -> DispatchLimits {
    let sharers = if policy.aliasing { sharers(&limits, launch) } else { 1 };
    // Most devices multiply f64 at a small fraction of their speed.
    let slowness = if policy.types.accumulator == DType::F64 { 8 } else { 1 };
    DispatchLimits {
        binding_bytes: limits.binding_bytes / sharers,
        work: limits.work / slowness,
        ..limits
    }
}

/// How many matrices may have to share a binding: those whose bindings would overlap another's, in a
/// buffer that is larger than one.
fn sharers(limits: &DispatchLimits, launch: &Launch<Region>) -> u64 {
    let (problem, alignment) = (launch.problem, u64::from(limits.binding_alignment));
    let c = problem.c().zip(launch.c).filter(|_| !launch.c_is_d());
    let windows = [(problem.a(), launch.a), (problem.b(), launch.b), (problem.d(), launch.d)]
        .into_iter()
        .chain(c)
        .filter(|(_, region)| region.bytes > limits.binding_bytes)
        .map(|(layout, region)| (region.space, layout.span().unwrap_or_default()))
        .map(|(space, span)| (space, span.start - span.start % alignment, span.end));
    let meets_another = |&(space, start, end): &(u64, u64, u64)| {
        windows.clone().filter(|it| it.0 == space && it.1 < end && start < it.2).count() > 1
    };
    windows.clone().filter(meets_another).count().max(1) as u64
}

/// A launch of `problem` over separate, aligned buffers, as planning imagines it.
pub(crate) fn ideal_launch(problem: &crate::Problem) -> Launch<Region> {
    let region = |slot: Slot| Region { space: slot as u64, address: 0, bytes: u64::MAX };
    let c = problem.c().map(|_| region(Slot::C));
    let beta = if c.is_some() { 1.0 } else { 0.0 };
    Launch {
        problem: *problem,
        alpha: 1.0,
        beta,
        a: region(Slot::A),
        b: region(Slot::B),
        c,
        d: region(Slot::D),
        extras: problem.extras().map(|slot, _| region(slot)),
        workspace: Some(region(Slot::Workspace)),
    }
}
