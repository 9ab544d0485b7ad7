//! Turns a launch into passes, for one choice of kernel.

use std::borrow::Cow;

use super::Choice;
use super::cut::{Axes, Cutter, INNER, K, M, N, OUTER, extents, piece_at};
use super::pass::{Kernel, Pass, Place, Reduce, Repack, Task, Tiled};
use super::product::{Operand, Product};
use crate::internal::batch::Batching;
use crate::internal::index::Axis;
use crate::internal::launch::{Launch, Region, Slot};
use crate::internal::order::Partition;
use crate::internal::policy::{Access, Placed, Policy};
use crate::internal::smem::CHUNK_BYTES;
use crate::internal::target::{DispatchLimits, Target};
use crate::{DType, Layout, Split};

/// Each part of the workspace starts at a multiple of this, which any binding accepts.
const PART_ALIGNMENT: u64 = 256;
/// Repacked rows that are long enough start on a line of the L2 cache.
const CACHE_LINE_BYTES: u64 = 128;
/// The most pieces of one product. More would take days.
const MOST_PIECES: u32 = 1 << 20;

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
}

/// The passes of a launch, as they are being found.
pub(crate) struct Lowering<'a> {
    target: &'a Target,
    choice: &'a Choice,
    launch: &'a Launch<Region>,
    /// The whole product, in the orientation of the choice.
    product: Product,
    /// Bytes of workspace: the most that may be used, and those that the current piece uses.
    allowed: u64,
    used: u64,
    /// Whether `allowed` and `kernels` are those of a plan that has been made. Then the lowering
    /// makes do with that workspace where it can, and with those kernels.
    planned: bool,
    /// What the passes' kernels are indices into.
    pub kernels: Cow<'a, [Kernel]>,
    /// The most bytes of workspace that any piece uses.
    pub workspace: u64,
    pub passes: Vec<Pass>,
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
        let allowed = target.limits.map_or(allowed, |limits| allowed.min(limits.binding_bytes));
        Self {
            target,
            choice,
            launch,
            product,
            allowed,
            used: 0,
            planned: false,
            kernels: Cow::default(),
            workspace: 0,
            // Most launches are one pass, and a small allocation is much the cheaper.
            passes: Vec::with_capacity(1),
        }
    }

    /// For a launch of the plan that has these kernels.
    pub fn within_plan(&mut self, kernels: &'a [Kernel]) {
        (self.planned, self.kernels) = (true, kernels.into());
    }

    /// Lowers the whole product.
    pub fn all(&mut self) -> Result<(), Refusal> {
        if self.target.limits.is_none() && !self.product.is_empty() {
            return self.multiply(self.product, self.choice.policy, Place::WHOLE);
        }
        let (piece, pieces) = self.pieces()?;
        (0..pieces).try_for_each(|index| self.lower_piece(piece, index))
    }

    /// Lowers the first piece alone, and says how many such pieces the product amounts to.
    pub fn sample(&mut self) -> Result<f64, Refusal> {
        let (piece, pieces) = self.pieces()?;
        if pieces > 0 {
            self.lower_piece(piece, 0)?;
        }
        let volume = |extents: Axes<u32>| extents.map(|it| f64::from(it.max(1))).iter().product();
        let [whole, part]: [f64; 2] = [extents(&self.product), piece].map(volume);
        Ok(whole / part)
    }

    /// The extents of the pieces, and how many there are. An empty k has one.
    fn pieces(&self) -> Result<(Axes<u32>, u32), Refusal> {
        let (whole, policy) = (extents(&self.product), &self.choice.policy);
        let Some(limits) = self.target.limits.filter(|_| !self.product.is_empty()) else {
            return Ok((whole, u32::from(!self.product.is_empty())));
        };
        let sum_fits = |piece: &Axes<u32>| {
            self.running_sum(piece).is_none_or(|sum| in_aligned_rows(sum).1 <= self.allowed)
        };
        let cutter = Cutter {
            product: &self.product,
            policy,
            slices: if let Split::Slices(slices) = self.choice.split { slices.max(1) } else { 1 },
            limits: piece_limits(limits, policy, self.launch),
            sum_fits: &sum_fits,
        };
        let piece = cutter.piece_size().ok_or(Refusal::Binding)?;
        let counts = piece_counts(whole, piece).into_iter();
        let total = counts.fold(1_u32, u32::saturating_mul);
        if total > MOST_PIECES { Err(Refusal::TooLarge) } else { Ok((piece, total)) }
    }

    /// Where k is cut, each piece adds to a running sum, and the last writes D. The sum has the
    /// epilogue's type: it is D itself if D has that type, and else it has these lines in the
    /// workspace.
    fn running_sum(&self, piece: &Axes<u32>) -> Option<Layout> {
        let (Policy { types, d, .. }, piece) = (self.choice.policy, piece.map(|it| it as usize));
        let [rows, cols] = if d.along == Axis::N { [M, N] } else { [N, M] }.map(|axis| piece[axis]);
        let batches = self.product.groups.map_or([piece[OUTER], piece[INNER]], |_| [1, 1]);
        let lines = Layout::row_major(types.epilogue(), rows, cols).with_batches(batches, [0, 0]);
        (types.d != types.epilogue()).then_some(lines)
    }

    /// Pieces are counted along k first.
    fn lower_piece(&mut self, size: Axes<u32>, mut index: u32) -> Result<(), Refusal> {
        let (whole, mut policy) = (extents(&self.product), self.choice.policy);
        let mut ranges = whole.map(|extent| 0..extent);
        for (axis, count) in piece_counts(whole, size).into_iter().enumerate().rev() {
            let start = index % count * size[axis];
            (ranges[axis], index) = (start..whole[axis].min(start + size[axis]), index / count);
        }
        let mut piece = piece_at(&self.product, &policy.types, &ranges);
        let place = Place { first_batch: ranges[INNER].start, ends_k: ranges[K].end == whole[K] };
        self.used = 0;
        if size[K] < whole[K] {
            let (wide, by_elements) = (policy.types.epilogue(), Access::elements(policy.d.along));
            let sum = match self.running_sum(&extents(&piece)) {
                Some(lines) if policy.d.along == Axis::N => self.reserve_like(lines)?,
                Some(lines) => self.reserve_like(lines)?.transposed(),
                None => piece.d,
            };
            if ranges[K].start > 0 {
                (piece.c, piece.beta) = (Some(sum), 1.0);
                (policy.types.c, policy.c) = (Some(wide), by_elements);
            }
            if !place.ends_k {
                (piece.d, piece.extras.bias) = (sum, None);
            }
            if !place.ends_k && policy.types.d != wide {
                (policy.types.d, policy.d) = (wide, by_elements);
            }
        }
        self.multiply(piece, policy, place)
    }

    fn multiply(
        &mut self,
        mut product: Product,
        policy: Policy,
        place: Place,
    ) -> Result<(), Refusal> {
        self.input(&mut product.a, Placed::a, policy.a)?;
        self.input(&mut product.b, Placed::b, policy.b)?;
        product.c.iter().try_for_each(|c| self.check_output(c, policy.c))?;
        self.check_output(&product.d, policy.d)?;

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

        let task = || Task::Multiply(Tiled { product, order, partition, partials, place });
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

    fn check_output(&self, operand: &Operand, access: Access) -> Result<(), Refusal> {
        let reached = self.reaches(operand, &Placed::output(operand.layout), access);
        if reached { Ok(()) } else { Err(Refusal::Layout(operand.slot)) }
    }

    /// Replaces an operand that the kernel can't read with a copy in the workspace.
    fn input(
        &mut self,
        operand: &mut Operand,
        place: impl Fn(Layout) -> Placed,
        access: Access,
    ) -> Result<(), Refusal> {
        let placed = place(operand.layout);
        if operand.layout.format().is_some() || self.reaches(operand, &placed, access) {
            return Ok(());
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
        self.push(Kernel::Repack(repack), blocks, || Task::Copy { from, to })?;
        *operand = packed;
        Ok(())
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
            .chain(c.filter(|&c| c != d).map(|c| (c.slot, d.slot)))
            .chain(product.extras.iter().map(|(_, extra)| (extra.slot, d.slot)));
        match reads_and_writes.find(|&(read, written)| space(read) == space(written)) {
            Some((read, _)) => Err(Refusal::SharedBuffer(read)),
            None => Ok(()),
        }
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
        let (blocks, known) =
            (self.grid(blocks)?, self.kernels.iter().position(|it| *it == kernel));
        let index = match known {
            Some(index) => index,
            None if self.planned => return Err(Refusal::MissingKernel),
            None => {
                self.kernels.to_mut().push(kernel);
                self.kernels.len() - 1
            }
        };
        self.passes.push(Pass { kernel: index, blocks, task: task() });
        Ok(())
    }
}

fn piece_counts(whole: Axes<u32>, piece: Axes<u32>) -> Axes<u32> {
    std::array::from_fn(|axis| whole[axis].div_ceil(piece[axis].max(1)).max(1))
}

/// A matrix or a batch of this type and shape in aligned rows, and its bytes.
fn in_aligned_rows(like: Layout) -> (Layout, u64) {
    let size = u64::from(like.dtype().size());
    let row_bytes = like.cols() as u64 * size;
    let long = row_bytes >= 4 * CACHE_LINE_BYTES;
    let pitch =
        row_bytes.next_multiple_of(if long { CACHE_LINE_BYTES } else { CHUNK_BYTES.into() });
    let [outer, inner] = like.batches();
    let matrix = pitch.saturating_mul(like.rows() as u64);
    let row_of_matrices = matrix.saturating_mul(inner as u64);
    let elements = |bytes: u64| (bytes / size) as i64;
    let layout = Layout::strided(like.dtype(), like.rows(), like.cols(), elements(pitch), 1)
        .with_batches([outer, inner], [row_of_matrices, matrix].map(elements));
    (layout, row_of_matrices.saturating_mul(outer as u64))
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
    let alignment = u64::from(limits.binding_alignment);
    // Quantised weights have two bindings.
    let planes = launch.matrices().filter(|(_, layout, _)| layout.format().is_some());
    let windows = (launch.matrices().chain(planes))
        .filter(|&(slot, _, region)| {
            region.bytes > limits.binding_bytes && !(slot == Slot::C && launch.c_is_d())
        })
        .map(|(_, layout, region)| (region.space, layout.span().unwrap_or_default()))
        .map(|(space, span)| (space, span.start - span.start % alignment, span.end));
    let meets_another = |&(space, start, end): &(u64, u64, u64)| {
        windows.clone().filter(|it| it.0 == space && it.1 < end && start < it.2).count() > 1
    };
    windows.clone().filter(meets_another).count().max(1) as u64
}

/// A launch of `problem` whose matrices all lie in one buffer, as large as can be.
pub(crate) fn crowded_launch(problem: &crate::Problem) -> Launch<Region> {
    let apart = ideal_launch(problem);
    Launch { workspace: apart.workspace, ..apart.map(|_| apart.d) }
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
