//! The kernels that follow one of core's pipelines.

use anygemm_core::Schedule;
use anygemm_core::internal::index::{Axis, Int};
use anygemm_core::internal::lanes::Lanes;
use anygemm_core::internal::pipeline::{Hint, Pipeline, Step};
use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::share::{RUN, TileCopy};
use anygemm_core::internal::types::SCALE_BLOCK;

use super::code::{Code, cpp};
use super::{groups, matrix};

/// It multiplies on the matrix cores if it has their `lanes`, and else with FMAs.
pub fn kernel(code: &Code, policy: &Policy, pipeline: &Pipeline, lanes: Option<Lanes>) {
    code.constants(&[
        ("SLOTS", pipeline.slots),
        ("SETS", pipeline.sets),
        ("SCALE_BLOCK", SCALE_BLOCK),
    ]);
    stages(code, policy, lanes);
    code.part(include_str!("cpp/tiled.h"));
    match lanes {
        Some(lanes) => matrix::multiplier(code, policy, lanes),
        None => fma_multiplier(code, policy),
    }

    let has_groups = policy.types.quantised.is_some();
    let mut loaders =
        vec![("a", "Loader<PatchA, StageA>".into()), ("b", "Loader<PatchB, StageB>".into())];
    if has_groups {
        loaders.extend(groups::declare(code, policy));
    }
    let steps = Steps { code, policy, loaders: loaders.iter().map(|it| it.0).collect() };

    code.block("\nDEVICE void run(const Arguments& args)", || {
        code.lines("const Work work = find_work(args);\nif (!work.site.exists) return;");
        loaders.iter().for_each(|(name, loader)| cpp!(code, "{loader} {name};"));
        if has_groups {
            code.lines("Scales scales;");
        }
        code.lines("Multiplier multiplier;\nTotals<Multiplier> totals;\nmultiplier.clear();");
        code.block("\nif (work.k < work.k_end)", || {
            code.lines("u32 k = work.k, stage = 0;");
            steps.each_loader("start(args, work)");
            pipeline.prologue.iter().for_each(|&it| steps.step(it));
            steps.mainloop(&pipeline.body);
        });
        let promotes = has_groups || pipeline.body.contains(&Step::Promote);
        code.lines(if promotes { "" } else { "\ntotals.take(multiplier);" });
        code.lines("totals.finish(args, work);");
    });
}

/// The waves that a SIMD must have registers for, if the compiler is to be told. `interwave` needs all its blocks
/// on a compute unit, but on CDNA ROCm 6 gives a large tile so many registers that only one fits. A kernel that
/// packs its fragments, or loads single elements, would spill instead.
pub fn least_waves(policy: &Policy) -> Option<u32> {
    const SIMDS: u32 = 4;
    let cores = Lanes::of(policy.instruction)?.cores;
    let is_lean = [policy.a, policy.b].iter().all(|access| {
        access.along == Axis::K && (access.vector_bytes.is_some() || access.packed_depth.is_some())
    });
    (policy.schedule == Schedule::Interwave && cores.is_cdna() && is_lean)
        .then(|| policy.blocks_per_unit * policy.threads / (SIMDS * cores.wave_size()))
}

/// Spells a pipeline's steps.
struct Steps<'a> {
    code: &'a Code,
    policy: &'a Policy,
    /// The names of what brings a k tile to shared memory.
    loaders: Vec<&'static str>,
}

impl Steps<'_> {
    fn each_loader(&self, call: &str) {
        self.loaders.iter().for_each(|loader| cpp!(self.code, "{loader}.{call};"));
    }

    /// The loop has one exit. The compiler would route any others through the loop's end, lose count of the
    /// loads, and wait for them all. So a body of several tiles skips those past the last, but for their loads.
    fn mainloop(&self, body: &[Step]) {
        let code = self.code;
        let tiles = body.iter().filter(|&&it| it == Step::Advance).count();
        let always =
            |it: &Step| tiles == 1 || matches!(it, Step::LoadGlobal { .. } | Step::Advance);
        code.block(format!("for (u32 done = 0; done < work.k_tiles; done += {tiles})"), || {
            for steps in body.chunk_by(|x, y| always(x) == always(y)) {
                let write = || steps.iter().for_each(|&it| self.step(it));
                if always(&steps[0]) { write() } else { code.block("if (k < work.k_end)", write) }
            }
        });
    }

    fn step(&self, step: Step) {
        let Self { code, policy, .. } = *self;
        let has_groups = policy.types.quantised.is_some();
        let stage = |ahead| code.named("stage").plus(ahead).modulo(policy.smem.stages);
        let k = |ahead| code.named("k").plus(ahead * policy.tile.k);
        match step {
            // Unpinned, the compiler saves registers by moving loads down to their use, and a use up to its load.
            Step::LoadGlobal { ahead, slot } => {
                self.each_loader(&format!("load_global({slot}, args, work, {})", k(ahead)));
                code.lines("PIN;")
            }
            Step::Decode { ahead, slot } => {
                code.lines("PIN;");
                self.each_loader(&format!("decode({slot}, work, {})", k(ahead)))
            }
            Step::StoreShared { ahead, slot } => {
                self.each_loader(&format!("store_shared({slot}, {})", stage(ahead)))
            }
            Step::Barrier => code.lines("barrier();"),
            Step::ReadFragments { ahead, slice, set } => {
                cpp!(code, "multiplier.read({set}, {}, {slice});", stage(ahead));
                if has_groups {
                    cpp!(code, "scales.read({set}, {}, {slice});", stage(ahead));
                }
            }
            Step::Multiply { set } => {
                cpp!(code, "multiplier.multiply({set});");
                if has_groups {
                    cpp!(code, "scales.promote({set}, multiplier, totals);");
                }
            }
            Step::Hint(Hint::Meet) => code.lines("__builtin_amdgcn_s_barrier();"),
            Step::Hint(Hint::RaisePriority) => code.lines("__builtin_amdgcn_s_setprio(1);"),
            Step::Hint(Hint::LowerPriority) => code.lines("__builtin_amdgcn_s_setprio(0);"),
            Step::Promote => {
                let [rows, cols] = policy.types.scale_blocks.expect("only block scales promote");
                cpp!(code, "totals.promote<{rows}, {cols}>(multiplier, args, work.site, k);");
            }
            Step::Advance => cpp!(code, "k += TILE_K, stage = {};", stage(1)),
            Step::CopyAsync { .. } | Step::Wait { .. } | Step::Move { .. } => {
                unreachable!("no HIP schedule copies asynchronously")
            }
        }
    }
}

/// `StageA` and `StageB`: the tiles in shared memory.
fn stages(code: &Code, policy: &Policy, lanes: Option<Lanes>) {
    let (tf32, row) = (lanes.is_some_and(|lanes| lanes.reads_tf32()), code.named("row"));
    let (smem, stage) = (&policy.smem, code.named("stage"));
    let positions = smem.metadata.filter(|_| policy.instruction.sparse);
    for (operand, name, tile, offset, metadata) in
        [(0, "A", smem.a, 0, None), (1, "B", smem.b, smem.offset_b(), positions)]
    {
        let copy = TileCopy::by_loads(policy, operand);
        code.function(
            &format!("patch_place_{name}(u32 index)"),
            copy.position(code.named("index")),
        );
        cpp!(code, "\nstruct Stage{name} {{\ntypedef {} Element;", tile.dtype);
        cpp!(code, "static constexpr u32 PATCHES = {}, PACK = {};", copy.patches(), tile.pack());
        cpp!(
            code,
            "DEVICE static Pair patch_place(u32 index) {{ return patch_place_{name}(index); }}"
        );
        let left = lanes.filter(|_| operand == 1);
        let source = left.map_or(row, |lanes| lanes.column(policy.wave_tile.n, row));
        cpp!(code, "DEVICE static u32 source(u32 row) {{ return {source}; }}");
        let (k_major, sparse) = (tile.k_major, metadata.is_some());
        cpp!(code, "static constexpr bool K_MAJOR = {k_major}, SPARSE = {sparse}, TF32 = {tf32};");
        code.smem_function("at(u32 stage, u32 row, u32 k)", &tile, offset, stage);
        if let Some(tile) = metadata {
            code.smem_function(
                "metadata(u32 stage, u32 row, u32 k = 0)",
                &tile,
                smem.offset_metadata(),
                stage,
            );
        }
        code.lines("};");
    }
}

fn fma_multiplier(code: &Code, policy: &Policy) {
    let [rows, cols] = policy.thread_tile();
    code.constants(&[("THREAD_M", rows), ("THREAD_N", cols), ("THREAD_RUN", RUN)]);
    let [top, left] = policy.thread_origin(code.named("thread"));
    let place =
        [top + policy.spread(0, code.named("row")), left + policy.spread(1, code.named("col"))];
    code.function("thread_place(u32 thread, u32 row, u32 col)", place);
    code.part(include_str!("cpp/fma.h"));
}
