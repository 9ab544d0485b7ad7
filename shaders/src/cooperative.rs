//! The kernel for tensor cores: each wave sums its part of D's tile with cooperative matrices.
//!
//! The size of a wave isn't known until the kernel runs. If there are more waves than parts, the
//! others only help to copy. Where a device may run waves of twice the planned width, as AMD's do,
//! the kernel has a second body in which each takes two parts. With any other shortage of waves,
//! the block goes through k again for the rest.

use anygemm_core::internal::index::{Int, Shape};
use anygemm_core::internal::pipeline::Pipeline;
use anygemm_core::internal::policy::{Mainloop, Policy};
use anygemm_core::internal::share::{RUN, grid};
use anygemm_core::internal::smem::Staging;
use anygemm_core::internal::target::Target;

use crate::code::{Code, Index, list, wgsl};
use crate::epilogue;
use crate::matrices::Spelling;
use crate::stage::Stages;
use crate::tiled::{self, Multiplier, Staged};
use crate::work::Work;

pub(crate) fn kernel(code: &Code, target: &Target, policy: &Policy, pipeline: &Pipeline) {
    let stages = tiled::declare(code, target, policy);
    let staging = policy.smem.staging.expect("cooperative matrices have staging");
    declare(code, policy, staging);
    Work::entry_point(code, policy, &["subgroup_id", "num_subgroups"], |work| {
        let sum_parts = |policy: &Policy, round: Round| {
            let tile = WaveTile::new(code, policy, stages, round.part, pipeline.sets);
            tiled::mainloop(code, policy, pipeline, &work, &tile);
            tile.epilogue(&work, staging, &round);
        };
        let (wave, waves) = (code.named("subgroup_id"), code.named("num_subgroups"));
        let at_once = |policy: &Policy, parts: u32| {
            let (first, count) = (code.constant(0), code.constant(parts));
            sum_parts(policy, Round { first, count, part: wave, has_part: None });
        };
        let (planned, [narrowest, widest]) = (policy.threads / staging.buffers, target.wave_sizes);
        if target.wave_sizes == [planned; 2] {
            return at_once(policy, staging.buffers);
        }
        let (parts, pairs) = (code.constant(staging.buffers), staging.buffers / 2);
        let mut done = code.constant(0);
        // A driver that has chosen the width drops the other body. Metal, which lists 4 to 64 for
        // every GPU, might keep registers for both.
        if widest == 2 * planned && 2 * narrowest >= planned {
            // naga allows no matrices under an `if` on a builtin.
            code.block(format!("while {waves} == {pairs}u"), || {
                at_once(&in_pairs(policy), pairs);
                code.lines("break;");
            });
            done = code.named(format!("select(0u, {parts}, {waves} == {pairs}u)"));
        }
        code.block(format!("for (var first = {done}; first < {parts}; first += {waves})"), || {
            let first = code.named("first");
            let count = waves.at_most(parts - first).bind("parts");
            let part = (first + wave % count).bind("part");
            let has_part = Some(format!("{wave} < {count}"));
            sum_parts(policy, Round { first, count, part, has_part });
        });
    });
}

/// The same kernel with two neighbouring parts as one, which is as square as can be.
fn in_pairs(policy: &Policy) -> Policy {
    let (part, [down, across]) = (policy.wave_tile, policy.waves());
    let wave_tile = match down > 1 && (part.m <= part.n || across == 1) {
        true => Shape { m: 2 * part.m, ..part },
        false => Shape { n: 2 * part.n, ..part },
    };
    Policy { wave_tile, ..*policy }
}

fn declare(code: &Code, policy: &Policy, staging: Staging) {
    let (instruction, length) = (policy.instruction, staging.buffers * staging.tile.size() / 4);
    wgsl!(code, "var<workgroup> staging: array<{}, {length}>;\n", instruction.accumulator);
    Spelling::of(code).declare(code, instruction);
}

/// The parts of the tile that the block's waves sum at one time.
struct Round<'a> {
    first: Index<'a>,
    count: Index<'a>,
    /// This wave's part, and the condition that it isn't merely repeating another wave's.
    part: Index<'a>,
    has_part: Option<String>,
}

struct WaveTile<'a> {
    code: &'a Code,
    policy: Policy,
    stages: [Stages<'a>; 2],
    /// Where the wave's first fragments of A and B lie in a stage.
    sources: [Index<'a>; 2],
}

impl<'a> WaveTile<'a> {
    fn new(
        code: &'a Code,
        policy: &Policy,
        stages: [Stages<'a>; 2],
        part: Index<'a>,
        sets: u32,
    ) -> Self {
        code.lines("\n// What this wave sums.");
        let origin = policy.wave_origin(part);
        let source = |operand: usize| stages[operand].offset(origin[operand], code.constant(0));
        let sources = [source(0).bind("a_source"), source(1).bind("b_source")];
        let tile = Self { code, policy: *policy, stages, sources };
        for at in tile.sums() {
            wgsl!(code, "var {} = Sums();", sum(at));
            if tile.term(at) != sum(at) {
                wgsl!(code, "var {} = Sums();", tile.term(at));
            }
        }
        for set in 0..sets {
            for (operand, first) in tile.fragments() {
                wgsl!(
                    code,
                    "var {}: {};",
                    fragment(operand, set, first),
                    ["Rows", "Cols"][operand]
                );
            }
        }
        tile
    }

    /// The row and column of each matrix of sums in the wave's part.
    fn sums(&self) -> impl Iterator<Item = [u32; 2]> + use<> {
        let (part, shape) = (self.policy.wave_tile, self.policy.instruction.shape);
        grid([part.m, part.n], [shape.m, shape.n])
    }

    /// Where products are summed: in the sums, unless they are promoted.
    fn term(&self, at @ [row, col]: [u32; 2]) -> String {
        let promotes = matches!(self.policy.mainloop, Mainloop::Stepped { promotes: true, .. });
        if promotes { format!("term{row}_{col}") } else { sum(at) }
    }

    /// The operand of each fragment, and its first row or column in the wave's part.
    fn fragments(&self) -> impl Iterator<Item = (usize, u32)> {
        let (part, shape) = (self.policy.wave_tile, self.policy.instruction.shape);
        let rows = (0..part.m).step_by(shape.m as usize).map(|row| (0, row));
        rows.chain((0..part.n).step_by(shape.n as usize).map(|col| (1, col)))
    }

    /// Each wave stages one matrix at a time, and all threads then share out the runs in them.
    fn epilogue(&self, work: &Work<'a>, staging: Staging, round: &Round<'a>) {
        let (code, tile, matrix) = (self.code, staging.tile, self.code.named("matrix"));
        let (length, pitch) = (tile.size() / tile.dtype.size(), tile.pitch());
        let (count, per_row) = (self.sums().count(), self.policy.wave_tile.n / tile.depth);
        code.block(format!("\nfor (var matrix = 0u; matrix < {count}u; matrix++)"), || {
            let own = (round.part - round.first).times(length);
            code.only_if(round.has_part.clone(), || self.stage_sums(own, pitch));
            code.lines("workgroupBarrier();");
            let (end, step) = (round.count.times(length), self.policy.threads * RUN);
            code.block(format!("for (var i = thread * {RUN}u; i < {end}; i += {step}u)"), || {
                let i = code.named("i");
                let [top, left] = self.policy.wave_origin(round.first + i.over(length));
                let row =
                    top + matrix.over(per_row).times(tile.rows) + i.modulo(length).over(pitch);
                let col = left + matrix.modulo(per_row).times(tile.depth) + i.modulo(pitch);
                let sums = list((0..RUN).map(|nth| format!("staging[{}]", i.plus(nth))));
                let at = [row.bind("row"), col.bind("col")];
                epilogue::store(code, &self.policy, work, at, &format!("vec4({sums})"));
            });
            code.lines("workgroupBarrier();");
        });
    }

    /// Stores the sums that `matrix` counts. naga takes only names as the arguments of `coopStore`.
    fn stage_sums(&self, index: Index<'a>, pitch: u32) {
        wgsl!(self.code, "let index = {index};\nlet pitch = {pitch}u;");
        for (matrix, sum) in self.sums().map(sum).enumerate() {
            let store = Spelling::of(self.code).store("sums", "staging", "index", "pitch");
            wgsl!(self.code, "if matrix == {matrix}u {{ let sums = {sum}; {store}; }}");
        }
    }
}

fn sum([row, col]: [u32; 2]) -> String {
    format!("sum{row}_{col}")
}

fn fragment(operand: usize, set: u32, first: u32) -> String {
    format!("{}{set}_{first}", ["rows", "cols"][operand])
}

impl<'a> Multiplier<'a> for WaveTile<'a> {
    fn stage(&self, operand: usize, first: [Index<'a>; 2]) -> Box<dyn Staged<'a> + 'a> {
        self.stages[operand].place(operand, first)
    }

    fn read_fragments(&self, k_tile: Index<'a>, first_slice: Index<'a>, slice: u32, set: u32) {
        let starts =
            self.stages.map(|it| it.start_of(k_tile, first_slice.times(self.policy.wave_tile.k)));
        for (operand, first) in self.fragments() {
            let (stages, k) = (self.stages[operand], slice * self.policy.wave_tile.k);
            let index = (starts[operand] + self.sources[operand]).plus(stages.offset(first, k));
            // Rows run along k in A, and along n in B.
            let by_rows = stages.tile.k_major == (operand == 0);
            let (matrix, spelling) = (["Rows", "Cols"][operand], Spelling::of(self.code));
            let load = spelling.load(matrix, by_rows, stages.name, index, stages.pitch());
            wgsl!(self.code, "{} = {load};", fragment(operand, set, first));
        }
    }

    fn multiply(&self, set: u32) {
        for [row, col] in self.sums() {
            let (a, b, sum) = (fragment(0, set, row), fragment(1, set, col), self.term([row, col]));
            let multiply = self.code.dialect.compiler.matrix_product();
            wgsl!(self.code, "{sum} = {multiply}({a}, {b}, {sum});");
        }
    }

    fn promote(&self) {
        for (sum, term) in self.sums().map(|at| (sum(at), self.term(at))) {
            wgsl!(self.code, "{sum} = {sum} + {term};\n{term} = Sums();");
        }
    }
}
