//! The register-tiled kernel: each thread sums a small tile of D by itself.

use anygemm_core::DType;
use anygemm_core::internal::index::Int;
use anygemm_core::internal::pipeline::Pipeline;
use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::share::{RUN, grid};
use anygemm_core::internal::target::Target;

use crate::code::{Code, Index, component, list, wgsl};
use crate::epilogue;
use crate::input::factor_type;
use crate::stage::Stages;
use crate::tiled::{self, Multiplier, Staged};
use crate::work::Work;

pub(crate) fn kernel(code: &Code, target: &Target, policy: &Policy, pipeline: &Pipeline) {
    let stages = tiled::declare(code, target, policy);
    Work::entry_point(code, policy, &[], |work| {
        let tile = ThreadTile::new(code, policy, stages, pipeline.sets);
        tiled::mainloop(code, policy, pipeline, &work, &tile);
        tile.sums.store(policy, &work, tile.origin);
    });
}

/// A thread's accumulators: for each of its rows, a vector for each run of its columns.
pub(crate) struct Sums<'a> {
    code: &'a Code,
    dtype: DType,
    shape: [u32; 2],
    prefix: &'static str,
}

impl<'a> Sums<'a> {
    pub fn new(code: &'a Code, policy: &Policy) -> Self {
        Self::named(code, policy, "sum")
    }

    pub fn named(code: &'a Code, policy: &Policy, prefix: &'static str) -> Self {
        let sums =
            Self { code, dtype: policy.types.accumulator, shape: policy.thread_tile(), prefix };
        for at in sums.runs() {
            wgsl!(code, "var {} = vec4<{}>();", sums.name(at), sums.dtype);
        }
        sums
    }

    /// The row and the first column of each run, counted among the thread's own.
    pub fn runs(&self) -> impl Iterator<Item = [u32; 2]> + use<> {
        grid(self.shape, [1, RUN])
    }

    pub fn name(&self, [row, col]: [u32; 2]) -> String {
        format!("{}{row}_{col}", self.prefix)
    }

    /// Adds the outer product of a factor of A for each row and a run of B for each run of columns.
    pub fn add(&self, a: impl Fn(u32) -> String, b: impl Fn(u32) -> String) {
        for [row, col] in self.runs() {
            let (sum, a, b) = (self.name([row, col]), a(row), b(col));
            if self.dtype.is_integer() {
                let dots =
                    (0..RUN).map(|factor| format!("dot4I8Packed({a}, {b}.{})", component(factor)));
                wgsl!(self.code, "{sum} += vec4({});", list(dots));
            } else {
                wgsl!(self.code, "{sum} = fma(vec4({a}), {b}, {sum});");
            }
        }
    }

    /// Stores the sums of a thread whose first row and column are `origin`. Single elements take much code to
    /// store, so their runs go through a loop.
    pub fn store(&self, policy: &Policy, work: &Work<'a>, origin: [Index<'a>; 2]) {
        let code = self.code;
        let store = |run: [Index<'a>; 2], sums: &str| {
            let at = [0, 1].map(|axis| origin[axis] + policy.spread(axis, run[axis]));
            epilogue::store(code, policy, work, at, sums);
        };
        if code.dialect.class.unrolls() && policy.d.vector_bytes.is_some() {
            code.lines("");
            let constants = |run: [u32; 2]| run.map(|it| code.constant(it));
            return self.runs().for_each(|run| store(constants(run), &self.name(run)));
        }
        let [rows, cols] = policy.thread_tile();
        wgsl!(code, "\nvar sums = array({});", list(self.runs().map(|at| self.name(at))));
        code.block(format!("for (var run = 0u; run < {}u; run++)", rows * cols / RUN), || {
            let run = code.named("run");
            store([run.over(cols / RUN), run.modulo(cols / RUN).times(RUN)], "sums[run]");
        });
    }
}

struct ThreadTile<'a> {
    code: &'a Code,
    policy: Policy,
    stages: [Stages<'a>; 2],
    /// The thread's first row and column in the block's tile.
    origin: [Index<'a>; 2],
    sums: Sums<'a>,
}

impl<'a> ThreadTile<'a> {
    fn new(code: &'a Code, policy: &Policy, stages: [Stages<'a>; 2], sets: u32) -> Self {
        code.lines("\n// What this thread sums.");
        let [row, col] = policy.thread_origin(code.named("thread"));
        let origin = [row.bind("row"), col.bind("col")];
        let tile = Self { code, policy: *policy, stages, origin, sums: Sums::new(code, policy) };
        for set in 0..sets {
            for (operand, first) in tile.fragments() {
                let factor = factor_type(stages[operand].tile.dtype);
                wgsl!(code, "var {}: vec4<{factor}>;", fragment(operand, set, first));
            }
        }
        tile
    }

    /// The operand of each fragment, and the first of the thread's rows or columns in it.
    fn fragments(&self) -> impl Iterator<Item = (usize, u32)> {
        let firsts = |operand| (0..self.policy.thread_tile()[operand]).step_by(RUN as usize);
        (0..2).flat_map(move |operand| firsts(operand).map(move |first| (operand, first)))
    }
}

fn fragment(operand: usize, set: u32, first: u32) -> String {
    format!("{}{set}_{first}", ["rows", "cols"][operand])
}

impl<'a> Multiplier<'a> for ThreadTile<'a> {
    fn stage(&self, operand: usize, first: [Index<'a>; 2]) -> Box<dyn Staged<'a> + 'a> {
        self.stages[operand].place(operand, first)
    }

    fn read_fragments(&self, k_tile: Index<'a>, first_slice: Index<'a>, slice: u32, set: u32) {
        let starts =
            self.stages.map(|it| it.start_of(k_tile, first_slice.times(self.policy.wave_tile.k)));
        for (operand, first) in self.fragments() {
            let (stages, k) = (self.stages[operand], slice * self.policy.wave_tile.k);
            let own = starts[operand] + stages.offset(self.origin[operand], self.code.constant(0));
            let index = own.plus(stages.offset(self.policy.spread(operand, first), k));
            wgsl!(self.code, "{} = {}[{index}];", fragment(operand, set, first), stages.name);
        }
    }

    fn multiply(&self, set: u32) {
        let a = |row| format!("{}.{}", fragment(0, set, row - row % RUN), component(row % RUN));
        self.sums.add(a, |col| fragment(1, set, col));
    }
}
