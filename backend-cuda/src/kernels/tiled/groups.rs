//! The groups of a quantised A, as a wave sums each apart and scales it.

use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::staged::StagedScales;

use crate::kernels::entries::{Entries, Terms};
use crate::kernels::epilogue::Run;
use crate::ptx::{Address, ORIGIN, Type, Value};

pub struct Groups<'k> {
    staged: StagedScales,
    /// The slices of a group.
    per_group: u32,
    /// The bytes from a stage's first group to the team's, and the thread's first place in the tile.
    start: Value<'k>,
    first: [Value<'k>; 2],
    pub kind: Terms,
    /// What an instruction's sums start from.
    pub origins: Vec<Value<'k>>,
}

impl<'k> Groups<'k> {
    /// For a thread of this `team`, if the kernel has a quantised A.
    pub fn new(policy: &Policy, team: Value<'k>, first: [Value<'k>; 2]) -> Option<Self> {
        let staged = policy.types.quantised.and(StagedScales::of(&policy.types, policy.tile))?;
        let (ptx, sums) = (team.ptx, policy.instruction.shape.m / 4);
        let (kind, origins) = match policy.instruction.accumulator.is_integer() {
            true => (Terms::FromOrigin, ptx.residents(ORIGIN.to_bits(), sums)),
            false => (Terms::Floats, vec![ptx.constant(Type::F32, 0); sums as usize]),
        };
        Some(Self {
            staged,
            per_group: staged.group / policy.wave_tile.k,
            start: team * (staged.groups() / policy.teams() * staged.group_bytes()),
            first,
            kind,
            origins,
        })
    }

    /// Whether a slice is the first of its group. The slice past the last is.
    pub fn starts(&self, slice: u32) -> bool {
        slice.is_multiple_of(self.per_group)
    }

    /// The entries of the group that a slice ends, if it ends one, from their `stage`.
    pub fn read(&self, stage: Value<'k>, slice: u32, sums: &[Run<'k>]) -> Option<Entries<'k>> {
        let skipped = slice / self.per_group * self.staged.group_bytes();
        let group = || Address::shared(stage + self.start).plus(skipped);
        self.starts(slice + 1).then(|| Entries::read(self.staged, group(), self.first, sums))
    }
}
