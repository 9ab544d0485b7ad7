//! Lowers a product piece by piece, where the target limits a dispatch.

use super::piece::Piece;
use super::{Lowering, Refusal};
use crate::internal::Operation;
use crate::internal::launch::{Launch, Region, Slot};
use crate::internal::packing::{CHUNK, Packing};
use crate::internal::plan::cut::{Axes, Cutter, INNER, K, M, N, OUTER, extents, piece_at};
use crate::internal::plan::pass::Place;
use crate::internal::policy::{Aliasing, Policy};
use crate::internal::target::DispatchLimits;
use crate::{DType, Problem, Split};

/// The most pieces of one product. More would take days.
const MOST_PIECES: u32 = 1 << 20;

impl Lowering<'_> {
    /// Lowers the whole product.
    pub fn all(&mut self) -> Result<(), Refusal> {
        let is_product = self.launch.problem.operation() == Operation::Product;
        if is_product && self.target.limits.is_none() && !self.product.is_empty() {
            return self.whole();
        }
        let (piece, pieces) = self.pieces()?;
        (0..pieces).try_for_each(|index| self.lower_piece(piece, index))
    }

    fn whole(&mut self) -> Result<(), Refusal> {
        self.piece(&mut { self.product }, self.up.clone().as_deref(), &Piece::WHOLE)
    }

    /// Lowers one piece of each kind: the first, a middle one and the last along k, and one that has the last experts.
    pub fn each_kind(&mut self) -> Result<(), Refusal> {
        let (piece, pieces) = self.pieces()?;
        let counts = piece_counts(extents(&self.product), piece);
        let along_k = counts[K].min(pieces);
        let has_experts = self.product.routing.is_some() && counts[INNER] > 1;
        let kinds = (0..along_k.min(2)).chain((along_k > 2).then(|| along_k - 1));
        let mut kinds = kinds.chain(has_experts.then(|| along_k * counts[INNER] - 1));
        kinds.try_for_each(|index| self.lower_piece(piece, index))
    }

    /// Lowers the first piece alone, and says how many such pieces the product amounts to.
    pub fn sample(&mut self) -> Result<f64, Refusal> {
        let (piece, pieces) = self.pieces()?;
        if pieces == 1 {
            return self.whole().map(|()| 1.0);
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
        if self.product.is_empty() {
            return Ok((whole, 0));
        }
        let Some(limits) = self.target.limits else {
            return counted(whole, countable_piece(whole, self.launch.problem.operation()));
        };
        let has_room = |piece: &Axes<u32>, sums| self.scratch(piece, sums) <= self.allowed;
        let cutter = Cutter {
            product: &self.product,
            up: self.up.as_deref(),
            policy,
            slices: if let Split::Slices(slices) = self.choice.split { slices.max(1) } else { 1 },
            limits: piece_limits(limits, policy, self.launch),
            depth: self
                .choice
                .invariant
                .then(|| whole[K].min(invariant_depth(limits, &self.launch.problem))),
            has_room: &has_room,
        };
        let piece = cutter.piece_size().ok_or(match self.choice.invariant {
            true => Refusal::Rule("a matrix spans more than a binding along k, which an invariant plan can't cut for it"),
            false => Refusal::Binding,
        })?;
        counted(whole, piece)
    }

    /// Pieces are counted along k first, and then along any experts.
    fn lower_piece(&mut self, size: Axes<u32>, mut index: u32) -> Result<(), Refusal> {
        let (whole, types) = (extents(&self.product), self.choice.policy.types);
        let (mut ranges, counts) = (whole.map(|extent| 0..extent), piece_counts(whole, size));
        let order =
            if types.routing.is_some() { [K, INNER, N, M, OUTER] } else { [K, N, M, INNER, OUTER] };
        for axis in order {
            let start = index % counts[axis] * size[axis];
            (ranges[axis], index) =
                (start..whole[axis].min(start + size[axis]), index / counts[axis]);
        }
        let ends = |axis: usize| ranges[axis].end == whole[axis];
        let piece = Piece {
            place: Place { first_batch: ranges[INNER].start, ends_k: ends(K) },
            starts_k: ranges[K].start == 0,
            ends_experts: ends(INNER),
            first_column: ranges[N].start,
        };
        let cut = |product: &_| piece_at(product, &types, &ranges);
        self.piece(&mut cut(&self.product), self.up.as_deref().map(cut).as_ref(), &piece)?;
        // A smaller launch may be cut less, so a plan has room for the copies of whole inputs.
        let counts = counts.map(u64::from);
        let shares = [M, N].map(|axis| counts[OUTER] * counts[INNER] * counts[axis] * counts[K]);
        let more =
            self.converted.into_iter().zip(shares).map(|(bytes, shares)| bytes * (shares - 1));
        // With less than its scratch, the same launch would be cut further.
        let scratch = self.target.limits.map_or(0, |_| self.scratch(&size, counts[K] > 1));
        self.workspace =
            self.workspace.max((self.used + more.sum::<u64>()).max(scratch).min(self.allowed));
        Ok(())
    }
}

/// The most k in a piece of an invariant product. It depends on B and UP alone, whose parts must fit a binding.
pub(crate) fn invariant_depth(limits: DispatchLimits, problem: &Problem) -> u32 {
    // So many for four of the largest tiles are one dispatch's work. Software Vulkan also ends
    // a thread after 2¹⁶ turns of its loops. An integer instruction takes four k at once.
    let most = (limits.work >> 16).clamp(CHUNK.into(), 1 << 16)
        * if problem.accumulator() == DType::I32 { 4 } else { 1 };
    let b = problem.b();
    let bytes_per_k = match b.format() {
        Some(format) => (Packing::of(format).bytes_per_weight() * b.cols() as f64) as u64,
        None => {
            let [own, up] = [b, problem.up().unwrap_or(b)].map(|it| it.row_stride().unsigned_abs());
            own.max(up).saturating_mul(b.dtype().size().into())
        }
    };
    let fitting = limits.binding_bytes / 8 * 7 / bytes_per_k.max(1);
    if bytes_per_k.saturating_mul(b.rows() as u64) <= limits.binding_bytes / 8 * 7 {
        return most as u32;
    }
    1 << fitting.clamp(if b.format().is_some() { CHUNK.into() } else { 1 }, most).ilog2()
}

/// The kernels that move rows count elements in 31 bits. Those that multiply count only tiles.
fn countable_piece(mut piece: Axes<u32>, operation: Operation) -> Axes<u32> {
    let (cut, kept): (&[usize], _) = match operation {
        Operation::Product => return piece,
        Operation::Lookup => (&[M], piece[K]),
        Operation::Copy => (&[OUTER, INNER, M, N], 1),
    };
    let elements =
        |piece: &Axes<u32>| cut.iter().fold(kept, |all, &it| all.saturating_mul(piece[it]));
    while elements(&piece) > i32::MAX as u32 {
        let longest = cut.iter().copied().max_by_key(|&axis| piece[axis]).unwrap_or(M);
        piece[longest] = piece[longest].next_power_of_two() / 2;
    }
    piece
}

/// The `piece`, and how many of them make the `whole`.
fn counted(whole: Axes<u32>, piece: Axes<u32>) -> Result<(Axes<u32>, u32), Refusal> {
    let total = piece_counts(whole, piece).into_iter().fold(1_u32, u32::saturating_mul);
    if total > MOST_PIECES { Err(Refusal::TooLarge) } else { Ok((piece, total)) }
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
    let binding_bytes = limits.binding_bytes / sharers;
    match launch.problem.operation() {
        Operation::Product => DispatchLimits {
            binding_bytes,
            work: limits.work / policy.work_per_multiply_add(),
            ..limits
        },
        // A block takes as many runs as need be, and a binding's worth takes no time.
        _ => DispatchLimits { binding_bytes, work: u64::MAX, blocks: u32::MAX, ..limits },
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
