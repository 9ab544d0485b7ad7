//! The ways in which a kernel may come by a gate, and by a row's experts.

use crate::Problem;
use crate::internal::batch::Routing;
use crate::internal::epilogue::Gating;
use crate::internal::plan::lower::invariant_depth;
use crate::internal::policy::Policy;
use crate::internal::target::Target;
use crate::internal::types::Types;

/// A tile of more rows would be all waste around one pair.
const MOST_PAIR_ROWS: u32 = 16;
/// Up to so many pairs, even the general kernel does without sorting them.
const FEW_PAIRS: usize = 64;

/// `types` with each way of routing and of gating. A fused gate comes first.
pub(super) fn of(types: Types) -> impl Iterator<Item = Types> {
    let mut all = vec![types];
    if can_fuse(&types) {
        all.insert(0, Types { gating: Some(Gating::Fused), ..types });
    }
    if types.routing.is_some() {
        all.extend(
            all.clone().into_iter().map(|it| Types { routing: Some(Routing::Sorted), ..it }),
        );
    }
    all.into_iter()
}

/// B and UP share a tile only where each column stands alone: it has no copy, no order and no scales of blocks.
fn can_fuse(types: &Types) -> bool {
    let is_plain =
        types.weights.is_none_or(|(packing, _)| packing.sparse().is_none() && !packing.sorted);
    types.gating.is_some()
        && is_plain
        && types.scale_blocks.is_none()
        && !types.narrowed[1]
        && !types.split
}

/// Whether a kernel suits its way of routing.
pub(super) fn suits(policy: &Policy) -> bool {
    let has_few_rows =
        policy.tile.along(policy.types.rows_axis()) <= MOST_PAIR_ROWS && !policy.is_persistent();
    has_few_rows || !matches!(policy.types.routing, Some(Routing::Pairs(_)))
}

/// The types that the general kernel may have, the best first.
pub(super) fn general(target: &Target, problem: &Problem) -> impl Iterator<Item = Types> {
    let (sorts, is_cut) = (problem.m() * problem.slots() > FEW_PAIRS, may_cut_k(target, problem));
    let all = of(problem.types()).filter(move |it| it.routing.is_none() || it.scatters() == sorts);
    all.filter(move |it| !(is_cut && it.gate().is_some()))
}

/// Whether k is so long that even an invariant plan cuts it, which a fused kernel can't take.
pub(super) fn may_cut_k(target: &Target, problem: &Problem) -> bool {
    target.limits.is_some_and(|limits| problem.k() > invariant_depth(limits, problem) as usize)
}
