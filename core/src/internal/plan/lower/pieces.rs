//! Lowers a product piece by piece, where the target limits a dispatch.

use super::{Lowering, Refusal, in_aligned_rows};
use crate::internal::index::Axis;
use crate::internal::launch::{Launch, Region, Slot};
use crate::internal::operands::Role;
use crate::internal::packing::{CHUNK, Packing};
use crate::internal::plan::cut::{Axes, Cutter, INNER, K, M, N, OUTER, extents, piece_at};
use crate::internal::plan::pass::Place;
use crate::internal::policy::{Access, Aliasing, Policy};
use crate::internal::target::DispatchLimits;
use crate::{DType, Layout, Problem, Split};

/// The most pieces of one product. More would take days.
const MOST_PIECES: u32 = 1 << 20;

impl Lowering<'_> {
    /// Lowers the whole product.
    pub fn all(&mut self) -> Result<(), Refusal> {
        if self.target.limits.is_none() && !self.product.is_empty() {
            return self.multiply(self.product, self.choice.policy, Place::WHOLE);
        }
        let (piece, pieces) = self.pieces()?;
        (0..pieces).try_for_each(|index| self.lower_piece(piece, index))
    }

    /// Lowers one piece of each kind: the first, a middle one and the last along k.
    pub fn each_kind(&mut self) -> Result<(), Refusal> {
        let (piece, pieces) = self.pieces()?;
        let along_k = piece_counts(extents(&self.product), piece)[K].min(pieces);
        let mut kinds = (0..along_k.min(2)).chain((along_k > 2).then(|| along_k - 1));
        kinds.try_for_each(|index| self.lower_piece(piece, index))
    }

    /// Lowers the first piece alone, and says how many such pieces the product amounts to.
    pub fn sample(&mut self) -> Result<f64, Refusal> {
        let (piece, pieces) = self.pieces()?;
        if pieces == 1 {
            return self.multiply(self.product, self.choice.policy, Place::WHOLE).map(|()| 1.0);
        } else if pieces > 0 {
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
            depth: self
                .choice
                .invariant
                .then(|| whole[K].min(invariant_depth(limits, &self.launch.problem))),
            sum_fits: &sum_fits,
        };
        let piece = cutter.piece_size().ok_or(match self.choice.invariant {
            true => Refusal::Rule("a matrix spans more than a binding along k, which an invariant plan can't cut for it"),
            false => Refusal::Binding,
        })?;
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
                let early = piece.extras.iter().filter(|(slot, _)| slot.role() != Role::Term);
                (piece.d, piece.extras) = (sum, early.map(|(slot, &it)| (slot, it)).collect());
            }
            if !place.ends_k && policy.types.d != wide {
                (policy.types.d, policy.d) = (wide, by_elements);
            }
        }
        self.multiply(piece, policy, place)?;
        // A smaller launch may be cut less, so a plan has room for the copies of whole inputs.
        let counts = piece_counts(whole, size).map(u64::from);
        let shares = [M, N].map(|axis| counts[OUTER] * counts[INNER] * counts[axis] * counts[K]);
        let more =
            self.converted.into_iter().zip(shares).map(|(bytes, shares)| bytes * (shares - 1));
        self.workspace = self.workspace.max((self.used + more.sum::<u64>()).min(self.allowed));
        Ok(())
    }
}

/// The most k in a piece of an invariant product. It depends on B alone, whose part must fit a binding.
fn invariant_depth(limits: DispatchLimits, problem: &Problem) -> u32 {
    // So many for four of the largest tiles are one dispatch's work. Software Vulkan also ends
    // a thread after 2¹⁶ turns of its loops. An integer instruction takes four k at once.
    let most = (limits.work >> 16).clamp(CHUNK.into(), 1 << 16)
        * if problem.accumulator() == DType::I32 { 4 } else { 1 };
    let b = problem.b();
    let bytes_per_k = match b.format() {
        Some(format) => (Packing::of(format).bytes_per_weight() * b.cols() as f64) as u64,
        None => b.row_stride().unsigned_abs().saturating_mul(b.dtype().size().into()),
    };
    let fitting = limits.binding_bytes / 8 * 7 / bytes_per_k.max(1);
    if bytes_per_k.saturating_mul(b.rows() as u64) <= limits.binding_bytes / 8 * 7 {
        return most as u32;
    }
    1 << fitting.clamp(if b.format().is_some() { CHUNK.into() } else { 1 }, most).ilog2()
}

fn piece_counts(whole: Axes<u32>, piece: Axes<u32>) -> Axes<u32> {
    std::array::from_fn(|axis| whole[axis].div_ceil(piece[axis].max(1)).max(1))
}

/// The limits of one piece. Matrices that share a binding each get a part of it.
fn piece_limits(
    limits: DispatchLimits,
    policy: &Policy,
    launch: &Launch<Region>,
) -> DispatchLimits {
    let sharers = if policy.aliasing == Aliasing::Any { sharers(&limits, launch) } else { 1 };
    DispatchLimits {
        binding_bytes: limits.binding_bytes / sharers,
        work: limits.work / policy.work_per_multiply_add(),
        ..limits
    }
}

/// How many matrices may have to share a binding: those whose bindings would overlap another's, in a
/// buffer that is larger than one.
fn sharers(limits: &DispatchLimits, launch: &Launch<Region>) -> u64 {
    let alignment = u64::from(limits.binding_alignment);
    // Quantised weights have up to three bindings.
    let planes = launch.matrices().filter(|(_, layout, _)| layout.format().is_some());
    let windows = (launch.matrices().chain(planes.clone()).chain(planes))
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
