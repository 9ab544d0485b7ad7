//! The groups of a quantised A, as a wave sums each apart and scales it.

use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::staged::StagedScales;
use anygemm_core::internal::types::Types;

use crate::kernels::entries::{Entries, Terms};
use crate::kernels::epilogue::Run;
use crate::ptx::{Address, ORIGIN, Type, Value};

pub struct Groups<'k> {
    pub types: Types,
    /// A's entries, with the bytes from a stage's first group to the team's.
    staged: Option<(StagedScales, Value<'k>)>,
    /// The slices of a group.
    per_group: u32,
    /// The thread's first place in the tile.
    first: [Value<'k>; 2],
    pub kind: Terms,
    /// What an instruction's sums start from.
    pub origins: Vec<Value<'k>>,
}

impl<'k> Groups<'k> {
    /// For a thread of this `team`, if the kernel has a quantised A.
    pub fn new(policy: &Policy, team: Value<'k>, first: [Value<'k>; 2]) -> Option<Self> {
        let (types, group) = (policy.types, policy.types.quantised?.group);
        let start = |it: StagedScales| team * (it.groups() / policy.teams() * it.group_bytes());
        let (ptx, sums) = (team.ptx, policy.instruction.shape.m / 4);
        let (kind, origins) = match policy.instruction.accumulator.is_integer() {
            true => (Terms::FromOrigin, ptx.residents(ORIGIN.to_bits(), sums)),
            false => (Terms::Floats, vec![ptx.constant(Type::F32, 0); sums as usize]),
        };
        Some(Self {
            types,
            staged: StagedScales::of(&types, policy.tile).map(|it| (it, start(it))),
            per_group: group / policy.wave_tile.k,
            first,
            kind,
            origins,
        })
    }

    /// Whether a slice is the first of its group. The slice past the last is.
    pub fn starts(&self, slice: u32) -> bool {
        slice.is_multiple_of(self.per_group)
    }

    /// Any entries of a slice's group, from their `stage`.
    pub fn read(&self, stage: Value<'k>, slice: u32, sums: &[Run<'k>]) -> Option<Entries<'k>> {
        let (staged, start) = self.staged?;
        let group =
            Address::shared(stage + start).plus(slice / self.per_group * staged.group_bytes());
        Some(Entries::read(staged, group, self.first, sums))
    }
}
