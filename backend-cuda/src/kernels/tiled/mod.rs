//! The kernels that follow one of core's pipelines: `basic`, `double-buffer` and `multistage`.
//!
//! A block does one unit of work. Its waves stand in a grid over the tile, and multiply with
//! `mma.sync` or with FMAs.

mod fma;
mod loader;
mod mma;

use anygemm_core::internal::index::Int;
use anygemm_core::internal::instruction::Family;
use anygemm_core::internal::pipeline::{Pipeline, Step};
use anygemm_core::internal::policy::Policy;

use self::loader::Loader;
use super::epilogue::{Epilogue, Run, finish};
use super::job::{Job, Work};
use crate::ptx::{Ptx, Value};

/// A wave's part of the product.
trait Multiplier<'k> {
    /// Reads one slice from the stages of A and B that start at `stages`, into a set of fragments.
    fn read(&self, stages: [Value<'k>; 2], slice: u32, set: usize);

    fn multiply(&self, set: usize);

    /// Called after the last product of each k tile.
    fn end_k_tile(&self) {}

    /// The row and column, in the tile, of the thread's first sum, and all its sums.
    fn sums(&self) -> ([Value<'k>; 2], Vec<Run<'k>>);
}

pub fn kernel(ptx: &Ptx, policy: &Policy) {
    let job = Job::load(ptx, policy.types);
    let work = job.work(policy, ptx.block());
    let pipeline = policy.pipeline().expect("a tiled kernel's schedule has steps");

    let waves_down = policy.tile.m / policy.wave_tile.m;
    let corner = [
        ptx.wave() % waves_down * policy.wave_tile.m,
        ptx.wave() / waves_down * policy.wave_tile.n,
    ];
    let multiplier: Box<dyn Multiplier<'_>> = match policy.instruction.family {
        Family::Fma => Box::new(fma::Fma::new(policy, corner, pipeline.sets)),
        _ => Box::new(mma::Mma::new(policy, corner, pipeline.sets)),
    };
    let mainloop = Mainloop::new(&job, policy, &work, &pipeline, &*multiplier);

    ptx.wait_for_previous_kernel();
    ptx.when(work.unit.k_tiles.gt(0), || mainloop.run(&pipeline));
    super::admit_next_kernel(ptx, policy);

    let (in_tile, sums) = multiplier.sums();
    finish(&job, &work, work.origin(&job), in_tile, &sums, |first| {
        Epilogue { job: &job, c: policy.c, first }.store(&sums, policy.d)
    });
}

struct Mainloop<'m, 'k> {
    ptx: &'k Ptx,
    policy: &'m Policy,
    loaders: [Loader<'k>; 2],
    multiplier: &'m dyn Multiplier<'k>,
    /// Variables: the k that is left to load, the tiles left to multiply, and the current stage.
    k_left: Value<'k>,
    tiles_left: Value<'k>,
    stage: Value<'k>,
}

impl<'m, 'k> Mainloop<'m, 'k> {
    fn new(
        job: &Job<'k>,
        policy: &'m Policy,
        work: &Work<'k>,
        pipeline: &Pipeline,
        multiplier: &'m dyn Multiplier<'k>,
    ) -> Self {
        let (ptx, smem) = (job.ptx, &policy.smem);
        let ([row, col], first_k) = (work.origin(job), work.unit.first_k_tile * policy.tile.k);
        let (a, b) = (job.a(policy.a).from([row, first_k]), job.b(policy.b).from([col, first_k]));
        let loader = |matrix, dtype, access, tile| {
            Loader::new(matrix, dtype, access, tile, policy.threads, pipeline.slots)
        };
        Self {
            ptx,
            policy,
            loaders: [
                loader(a, policy.types.a, policy.a, smem.a),
                loader(b, policy.types.b, policy.b, smem.b),
            ],
            multiplier,
            k_left: ptx.variable(a.extents[1].at_most(work.unit.k_tiles * policy.tile.k)),
            tiles_left: ptx.variable(work.unit.k_tiles),
            stage: ptx.variable(ptx.u32(0)),
        }
    }

    fn run(&self, pipeline: &Pipeline) {
        let ptx = self.ptx;
        ptx.comment("Prologue.");
        let stages = self.stages();
        pipeline.prologue.iter().for_each(|&step| self.step(step, &stages));
        ptx.comment("Mainloop.");
        ptx.repeat(|exit| {
            for steps in pipeline.body.split_inclusive(|&step| step == Step::Advance) {
                let stages = self.stages();
                steps.iter().for_each(|&step| self.step(step, &stages));
                exit.leave_if(self.tiles_left.eq(0));
            }
        });
        if pipeline.slots == 0 {
            // Copies of zeros, for tiles past the last, are still landing.
            ptx.wait_for_copies(0);
        }
    }

    /// Gives the addresses of A's and B's stage for the tile that is some way ahead of the current one.
    fn stages(&self) -> impl Fn(u32) -> [Value<'k>; 2] {
        let (ptx, smem, current) = (self.ptx, self.policy.smem, self.stage.get());
        move |ahead| {
            let stage = if ahead == 0 { current } else { wrap(current + ahead, smem.stages) };
            [
                ptx.smem() + stage * smem.size_a(),
                ptx.smem() + smem.offset_b() + stage * smem.size_b(),
            ]
        }
    }

    fn step(&self, step: Step, stages: &impl Fn(u32) -> [Value<'k>; 2]) {
        let ptx = self.ptx;
        match step {
            Step::LoadGlobal { slot, .. } => {
                let k_left = self.take_k_tile();
                self.loaders.iter().for_each(|loader| loader.load(slot as usize, k_left));
            }
            Step::StoreShared { ahead, slot } => {
                self.loaders
                    .iter()
                    .zip(stages(ahead))
                    .for_each(|(loader, stage)| loader.store(slot as usize, stage));
            }
            Step::CopyAsync { ahead } => {
                let k_left = self.take_k_tile();
                self.loaders
                    .iter()
                    .zip(stages(ahead))
                    .for_each(|(loader, stage)| loader.copy(stage, k_left));
                ptx.commit_copies();
            }
            Step::Wait { pending } => ptx.wait_for_copies(pending),
            Step::Barrier => ptx.barrier(),
            Step::ReadFragments { ahead, slice, set } => {
                self.multiplier.read(stages(ahead), slice, set as usize)
            }
            Step::Multiply { set } => self.multiplier.multiply(set as usize),
            Step::Advance => {
                self.multiplier.end_k_tile();
                self.stage.set(wrap(self.stage + 1, self.policy.smem.stages));
                self.tiles_left.set(self.tiles_left - 1);
            }
        }
    }

    /// The k that is left from the next tile to load on. That tile then counts as loaded.
    fn take_k_tile(&self) -> Value<'k> {
        let k_left = self.k_left.get();
        self.k_left.set(k_left.beyond(self.ptx.u32(self.policy.tile.k)));
        k_left
    }
}

/// `stage` modulo `stages`, for one that is less than a lap too far.
fn wrap(stage: Value<'_>, stages: u32) -> Value<'_> {
    if stages.is_power_of_two() {
        stage % stages
    } else {
        stage.lt(stages).select(stage, stage - stages)
    }
}
