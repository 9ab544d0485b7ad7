//! The groups of a quantised A, as a wave sums each apart and scales it.

use std::cell::Cell;

use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::staged::StagedScales;

use crate::kernels::entries::{Entries, Terms};
use crate::kernels::epilogue::Run;
use crate::ptx::{Address, ORIGIN, Type, Value};

pub struct Groups<'k> {
    staged: StagedScales,
    /// The slices of a group, and of a tile.
    per_group: u32,
    slices: u32,
    /// The bytes from a stage's first group to the team's, and the thread's first place in the tile.
    start: Value<'k>,
    first: [Value<'k>; 2],
    pub kind: Terms,
    /// What an instruction's sums start from.
    pub origins: Vec<Value<'k>>,
    /// The stage that fragments were last read from, and the entries of its last group, once those are read.
    stage: Cell<Option<Value<'k>>>,
    last: Cell<Option<Entries<'k>>>,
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
            slices: policy.slices(),
            start: team * (staged.groups() / policy.teams() * staged.group_bytes()),
            first,
            kind,
            origins,
            stage: Cell::default(),
            last: Cell::default(),
        })
    }

    /// Whether a slice is the first of its group. The slice past the last is.
    pub fn starts(&self, slice: u32) -> bool {
        slice.is_multiple_of(self.per_group)
    }

    pub fn enter(&self, stage: Value<'k>) {
        self.stage.set(Some(stage));
    }

    /// Comes after each slice's products. Entries take many registers, so they are read only when they are
    /// needed. But a tile's last slice is multiplied after the barrier that frees its stage.
    pub fn after(&self, slice: u32, sums: &[Run<'k>], promote: impl FnOnce(Entries<'k>)) {
        let read = |slice: u32| {
            let stage = self.stage.get().expect("fragments are read before they are multiplied");
            let skipped = slice / self.per_group * self.staged.group_bytes();
            let group = Address::shared(stage + self.start).plus(skipped);
            Entries::read(self.staged, group, self.first, sums)
        };
        if self.starts(slice + 1) {
            promote(self.last.take().unwrap_or_else(|| read(slice)));
        }
        if slice + 2 == self.slices {
            self.last.set(Some(read(slice + 1)));
        }
    }
}
