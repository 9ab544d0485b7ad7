//! The kernels that follow one of core's pipelines: `basic`, `double-buffer` and `multistage`.
//!
//! A block does one unit of work. Its waves stand in a grid over the tile, and multiply with
//! `mma.sync` or with FMAs.

mod decoder;
mod fma;
mod fragments;
mod groups;
mod kept;
mod loader;
mod mma;
mod packed;
mod scales;
mod teams;
mod unpacker;

use std::cell::RefCell;

use anygemm_core::internal::index::Int;
use anygemm_core::internal::instruction::Family;
use anygemm_core::internal::pipeline::{Pipeline, Step};
use anygemm_core::internal::policy::{Decoding, Policy};
use anygemm_core::internal::share::TileCopy;
use anygemm_core::internal::staged::StagedScales;

use self::decoder::Decoder;
pub(super) use self::decoder::decode_run;
use self::kept::Kept;
use self::loader::Loader;
use self::packed::Packed;
use self::scales::Scales;
use super::epilogue::{Run, finish_directly, map};
use super::job::{Job, Work};
use super::promotion::{LoadedScales, promote};
use super::site::{Site, Tiles};
use super::weights;
use crate::ptx::{Ptx, Transfer, Value};

/// A thread's part in bringing the tiles of one operand to shared memory. `k_left` is the k that is
/// left from the next tile's start.
trait Feed<'k> {
    /// Loads the next tile into a slot of registers.
    fn load(&self, _slot: usize, _k_left: Value<'k>) {
        unreachable!("no policy takes this operand through registers")
    }

    /// Makes numbers of a slot of packed weights.
    fn decode(&self, _slot: usize) {}

    /// Stores a slot into the stage at `stage`, converting and transposing as the tile there needs.
    fn store(&self, _slot: usize, _stage: Value<'k>) {
        unreachable!("no policy takes this operand through registers")
    }

    /// What copies the next tile into the stage at `stage`.
    fn transfers(&self, _stage: Value<'k>, _k_left: Value<'k>) -> Vec<Transfer<'k>> {
        unreachable!("no policy copies this operand as it is")
    }
}

/// The addresses of a k tile in shared memory: those of A, of B, and of any entries of a quantised A.
type Stages<'k> = [Value<'k>; 3];

/// A wave's part of the product.
trait Multiplier<'k> {
    /// Reads one slice from the stages that start at `stages`, into a set of fragments.
    fn read(&self, stages: Stages<'k>, slice: u32, set: usize);

    fn multiply(&self, set: usize);

    /// The row and column, in the tile, of the thread's first sum, and all its sums.
    fn sums(&self) -> ([Value<'k>; 2], Vec<Run<'k>>);
}

pub fn kernel(ptx: &Ptx, policy: &Policy, promotes: bool, decoding: Decoding) {
    let job = Job::load(ptx, policy.types);
    let work = job.work(policy, ptx.block());
    let site = Tiles::only(&job, work.tile, work.unit.tile);
    let work = work.within(&site.job);
    let pipeline = policy.pipeline().expect("a tiled kernel's schedule has steps");

    let multiplier: Box<dyn Multiplier<'_>> = match policy.instruction.family {
        Family::Fma => Box::new(fma::Fma::new(ptx, policy, pipeline.sets)),
        _ => Box::new(mma::Mma::new(policy, decoding, &site, pipeline.sets)),
    };
    let mainloop = Mainloop::new(&site, policy, decoding, &work, &pipeline, &*multiplier);
    let (in_tile, terms) = multiplier.sums();
    let sums = if promotes { map(&terms, |_, zero| ptx.variable(zero)) } else { terms.clone() };

    ptx.wait_for_previous_kernel();
    ptx.when(work.unit.k_tiles.gt(0), || {
        let first_k = work.unit.first_k_tile * policy.tile.k;
        let scales = LoadedScales::new(&site.plus(in_tile), &sums, first_k, policy.tile.k);
        mainloop.run(&pipeline, || {
            promote(&sums, &terms, scales.as_ref().map(LoadedScales::take).as_ref());
            terms.iter().flat_map(|run| &run.values).for_each(|term| term.set(0));
        });
    });
    super::admit_next_kernel(ptx, policy);
    teams::join(ptx, policy, &sums);

    let (in_tile, sums) = mma::in_whole_vectors(policy, in_tile, sums);
    finish_directly(policy, &work, &site, in_tile, sums);
}

struct Mainloop<'m, 'k> {
    ptx: &'k Ptx,
    policy: &'m Policy,
    loaders: Vec<Box<dyn Feed<'k> + 'k>>,
    multiplier: &'m dyn Multiplier<'k>,
    /// Variables: the k that is left to load, the tiles left to multiply, and the current stage.
    k_left: Value<'k>,
    tiles_left: Value<'k>,
    stage: Value<'k>,
    /// The copies of the tile on its way in that haven't started yet.
    transfers: RefCell<Vec<Transfer<'k>>>,
}

impl<'m, 'k> Mainloop<'m, 'k> {
    fn new(
        site @ Site { job, .. }: &Site<'k>,
        policy: &'m Policy,
        decoding: Decoding,
        work: &Work<'k>,
        pipeline: &Pipeline,
        multiplier: &'m dyn Multiplier<'k>,
    ) -> Self {
        let (ptx, slots) = (job.ptx, pipeline.slots);
        let first_k = work.unit.first_k_tile * policy.tile.k;
        let loader = |operand: usize| -> Box<dyn Feed<'k> + 'k> {
            let (input, copy) = (policy.input(operand), TileCopy::by_loads(policy, operand));
            let planes =
                |site: &Site<'k>| Some(site.job.planes(operand)?.from(site.origin[operand]));
            let own =
                || site.in_granules(operand, copy.position(ptx.thread())[0], policy.granule());
            match planes(site) {
                Some(planes) if policy.instruction.sparse => {
                    Box::new(Kept::new(planes, first_k, copy, input.rows))
                }
                Some(_) if decoding != Decoding::IntoStages => {
                    Box::new(Packed::new(site, first_k, input.rows, policy.teams(), slots))
                }
                Some(whole) => {
                    let (planes, inverse) =
                        (planes(&own()).unwrap_or(whole), weights::inverse(&own(), 0));
                    Box::new(Decoder::new(planes, inverse, first_k, input.stage, copy, slots))
                }
                None => {
                    let Site { job, origin } = own();
                    let matrix = job.input(operand, input.access).from([origin[operand], first_k]);
                    Box::new(Loader::new(matrix, policy.types.sides(operand), input, copy, slots))
                }
            }
        };
        let mut loaders = Vec::from([0, 1].map(loader));
        if let Some(staged) =
            policy.types.quantised.and(StagedScales::of(&policy.types, policy.tile))
        {
            let along = policy.types.rows_axis();
            loaders.push(Box::new(Scales::new(
                staged,
                site,
                along,
                first_k,
                policy.threads,
                slots,
            )));
        }
        Self {
            ptx,
            policy,
            loaders,
            multiplier,
            k_left: ptx
                .variable(job.k().beyond(first_k).at_most(work.unit.k_tiles * policy.tile.k)),
            tiles_left: ptx.variable(work.unit.k_tiles),
            stage: ptx.variable(ptx.u32(0)),
            transfers: RefCell::default(),
        }
    }

    fn run(&self, pipeline: &Pipeline, promote: impl Fn()) {
        let ptx = self.ptx;
        ptx.comment("Prologue.");
        let stages = self.stages();
        pipeline.prologue.iter().for_each(|&step| self.step(step, &stages, &promote));
        ptx.comment("Mainloop.");
        ptx.repeat(|exit| {
            for steps in pipeline.body.split_inclusive(|&step| step == Step::Advance) {
                let stages = self.stages();
                steps.iter().for_each(|&step| self.step(step, &stages, &promote));
                exit.leave_if(self.tiles_left.eq(0));
            }
        });
        if pipeline.slots == 0 {
            // Copies of zeros, for tiles past the last, are still landing.
            ptx.wait_for_copies(0);
        }
    }

    /// Gives the addresses of the tile that is some way ahead of the current one.
    fn stages(&self) -> impl Fn(u32) -> Stages<'k> {
        let (ptx, smem, current) = (self.ptx, self.policy.smem, self.stage.get());
        move |ahead| {
            let stage = if ahead == 0 { current } else { wrap(current + ahead, smem.stages) };
            [
                ptx.smem() + stage * smem.size_a(),
                ptx.smem() + smem.offset_b() + stage * smem.size_b(),
                smem.metadata.map_or(ptx.u32(0), |it| {
                    ptx.smem() + smem.offset_metadata() + stage * it.size()
                }),
            ]
        }
    }

    fn step(&self, step: Step, stages: &impl Fn(u32) -> Stages<'k>, promote: &impl Fn()) {
        let (ptx, loaders) = (self.ptx, self.loaders.iter());
        match step {
            Step::LoadGlobal { slot, .. } => {
                let k_left = self.take_k_tile();
                loaders.for_each(|it| it.load(slot as usize, k_left));
                if self.policy.instruction.family == Family::MmaSync {
                    // Or ptxas moves the loads down to their stores, and no product hides them.
                    ptx.wave_barrier();
                }
            }
            Step::Decode { slot, .. } => loaders.for_each(|it| it.decode(slot as usize)),
            Step::StoreShared { ahead, slot } => {
                loaders.zip(stages(ahead)).for_each(|(it, stage)| it.store(slot as usize, stage));
            }
            Step::CopyAsync { ahead, part, parts } => {
                let mut transfers = self.transfers.borrow_mut();
                if part == 0 {
                    let k_left = self.take_k_tile();
                    let each = loaders.zip(stages(ahead));
                    transfers.extend(each.flat_map(|(it, stage)| it.transfers(stage, k_left)));
                }
                let share = transfers.len().div_ceil((parts - part) as usize);
                transfers.drain(..share).for_each(Transfer::start);
                if part + 1 == parts {
                    ptx.commit_copies();
                }
            }
            Step::Promote => promote(),
            Step::Wait { pending } => ptx.wait_for_copies(pending),
            Step::Barrier => ptx.barrier(),
            Step::ReadFragments { ahead, slice, set } => {
                self.multiplier.read(stages(ahead), slice, set as usize)
            }
            Step::Multiply { set } => self.multiplier.multiply(set as usize),
            Step::Hint(_) => {}
            Step::Move { .. } => unreachable!("no PTX policy has {step:?}"),
            Step::Advance => {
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
