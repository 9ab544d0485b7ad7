//! A and B in shared memory.

use anygemm_core::internal::index::Int;
use anygemm_core::internal::instruction::Family;
use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::share::{RUN, TileCopy};
use anygemm_core::internal::smem::SmemTile;

use crate::code::{Code, Index, component, wgsl};
use crate::input::{Input, factor_type};
use crate::interface::Binding;
use crate::tiled::Staged;

/// The stages of one operand. Its layout is plain or padded, so offsets add up: the kernel computes
/// a thread's first, and the rest are constants.
#[derive(Clone, Copy)]
pub(crate) struct Stages<'a> {
    code: &'a Code,
    pub name: &'static str,
    pub tile: SmemTile,
    count: u32,
    /// Factors in an element of the array: a run, or one.
    width: u32,
    factor_depth: u32,
}

impl<'a> Stages<'a> {
    /// Those of A and of B.
    pub fn of(code: &'a Code, policy: &Policy) -> [Self; 2] {
        let by_waves = policy.instruction.family == Family::Cooperative;
        let width = if by_waves && !code.dialect.fragments_from_vectors { 1 } else { RUN };
        let (count, factor_depth) = (policy.smem.stages, policy.factor_depth());
        [("tile_a", policy.smem.a), ("tile_b", policy.smem.b)].map(|(name, tile)| Self {
            code,
            name,
            tile,
            count,
            width,
            factor_depth,
        })
    }

    pub fn declare(&self) {
        let factor = factor_type(self.tile.dtype);
        let element = if self.width == 1 { factor.into() } else { format!("vec{RUN}<{factor}>") };
        let (name, length) = (self.name, self.count * self.length());
        wgsl!(self.code, "var<workgroup> {name}: array<{element}, {length}>;");
    }

    /// Elements of the array in one stage.
    fn length(&self) -> u32 {
        self.tile.size() / self.tile.dtype.size() / self.width
    }

    /// Elements of the array from one line to the next.
    pub fn pitch(&self) -> u32 {
        self.tile.pitch() / self.width
    }

    /// Elements of the array from the start of a stage to the run at `row` and `k`.
    pub fn offset<I: Int>(&self, row: I, k: I) -> I {
        self.tile.offset(row, k.over(self.factor_depth)).over(self.width)
    }

    /// Where the stage of this k tile starts.
    fn start(&self, k_tile: Index<'a>) -> Index<'a> {
        k_tile.modulo(self.count).times(self.length())
    }

    /// Where the first row has this `k` in that stage.
    pub fn start_of(&self, k_tile: Index<'a>, k: Index<'a>) -> Index<'a> {
        self.start(k_tile) + self.offset(self.code.constant(0), k)
    }

    /// The place of a thread whose first element has this row and k.
    pub fn place(self, operand: usize, [row, k]: [Index<'a>; 2]) -> Box<dyn Staged<'a> + 'a> {
        let name = format!("{}_destination", Binding::INPUTS[operand].name());
        Box::new(Place { stages: self, first: self.offset(row, k).bind(name) })
    }
}

struct Place<'a> {
    stages: Stages<'a>,
    first: Index<'a>,
}

impl<'a> Staged<'a> for Place<'a> {
    fn store(&self, input: &dyn Input<'a>, slot: u32, copy: &TileCopy, k_tile: Index<'a>) {
        let Stages { code, name, tile: SmemTile { dtype, .. }, width, .. } = self.stages;
        let first = self.stages.start(k_tile) + self.first;
        for [row, k] in copy.places(copy.run) {
            let (index, run) = (
                first.plus(self.stages.offset(row, k)),
                input.run(slot, [row, k], copy.run, dtype),
            );
            if width == RUN {
                wgsl!(code, "{name}[{index}] = {run};");
                continue;
            }
            code.block("", || {
                wgsl!(code, "let run = {run};");
                for factor in 0..RUN {
                    wgsl!(code, "{name}[{}] = run.{};", index.plus(factor), component(factor));
                }
            });
        }
    }
}
