//! The kernel for few rows. Each thread sums some columns over its slice of each k tile, straight
//! from global memory. Then the slices are added up, in a fixed order.

use anygemm_core::internal::index::Int;
use anygemm_core::internal::packing::CHUNK;
use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::share::{RUN, grid};
use anygemm_core::internal::smem::SmemTile;
use anygemm_core::internal::target::Target;
use anygemm_core::{DType, Schedule};

use crate::code::{Code, Index, wgsl};
use crate::epilogue;
use crate::input::{self, Part};
use crate::interface;
use crate::products::Products;
use crate::threads::Sums;
use crate::work::Work;

/// The k of A that a thread holds at once. A is in the cache, and is loaded as it is needed.
const MOST_OF_A: u32 = 32;

pub(crate) fn kernel(code: &Code, target: &Target, policy: &Policy) {
    interface::product_header(code, target, policy);
    epilogue::declare_product(code, policy);
    let staging = policy.smem.staging.expect("the vector schedule has staging");
    let (tile, dtype) = (staging.tile, policy.types.accumulator);
    wgsl!(
        code,
        "\nvar<workgroup> staging: array<vec4<{dtype}>, {}>;",
        staging.buffers * runs(tile)
    );

    let by_waves = adds_by_waves(code, policy);
    let builtins: &[&str] = if by_waves { &["subgroup_id", "num_subgroups"] } else { &[] };
    Work::entry_point(code, policy, builtins, |work| {
        code.lines("\n// What this thread sums.");
        let [slice, col] = policy.slice_and_column(code.constant(0), code.named("thread"));
        let (slice, col) = (slice.bind("slice"), col.bind("col"));
        let sums = Sums::new(code, policy);
        mainloop(code, policy, &work, [slice, col], &sums);
        code.lines("");
        let buffers = if by_waves {
            stage_by_waves(code, tile, &sums)
        } else {
            stage(code, tile, &sums, slice, col);
            code.constant(staging.buffers)
        };
        code.lines("workgroupBarrier();");
        add_up(code, policy, &work, tile, buffers);
    });
}

/// Where all threads sum the same columns, a wave of any size can add up its own slices.
pub(crate) fn adds_by_waves(code: &Code, policy: &Policy) -> bool {
    code.dialect.subgroups
        && policy.schedule == Schedule::Vector
        && policy.slices() == policy.threads
        && policy.types.accumulator != DType::F64
}

fn runs(tile: SmemTile) -> u32 {
    tile.size() / tile.vector_bytes
}

fn mainloop<'a>(
    code: &'a Code,
    policy: &Policy,
    work: &Work<'a>,
    [slice, col]: [Index<'a>; 2],
    sums: &Sums,
) {
    let depths = [policy.wave_tile.k.min(MOST_OF_A), policy.wave_tile.k];
    let first_k = slice.times(depths[1]).bind("first_k");
    let rows = [work.origin[0], work.origin[1] + col];
    let [a, b] = [0, 1].map(|operand| {
        let loads =
            grid([policy.thread_tile()[operand], depths[operand]], policy.input(operand).load())
                .collect();
        input::open(
            code,
            policy,
            Part { operand, origin: [rows[operand], first_k], loads, slots: 1 },
        )
    });
    let (Work { k_begin, k_end, .. }, step) = (work, policy.tile.k);
    // Only weights that are whole chunks have parts of a chunk. One that starts within k needs no clearing.
    let (k, is_whole) = (code.named("k"), depths[1] == CHUNK);
    let start = if is_whole { k + first_k } else { k };
    code.block(format!("\nfor (var k = {k_begin}; {start} < {k_end}; k += {step}u)"), || {
        a.load(0, k);
        b.load(0, k);
        if !is_whole {
            input::clear(code, [&*a, &*b], 0, [k, *k_end], step);
        }
        b.decode(0, k);
        for first in (0..depths[1]).step_by(depths[0] as usize) {
            if first > 0 {
                code.block("", || a.load(0, k.plus(first)));
            }
            a.decode(0, k.plus(first));
            Products { code, policy, a: &*a, b: &*b, first }.add(sums, first..first + depths[0]);
        }
    });
}

/// Leaves the thread's sums in a staging buffer, from column `col`.
fn stage<'a>(code: &'a Code, tile: SmemTile, sums: &Sums, buffer: Index<'a>, col: Index<'a>) {
    let first = (buffer.times(runs(tile)) + col.over(RUN)).bind("own_staging");
    for [row, col] in sums.runs() {
        let index = first.plus(tile.offset(row, col) / RUN);
        wgsl!(code, "staging[{index}] = {};", sums.name([row, col]));
    }
}

/// Leaves each wave's sums in a staging buffer, and gives the number of those.
fn stage_by_waves<'a>(code: &'a Code, tile: SmemTile, sums: &Sums) -> Index<'a> {
    for sum in sums.runs().map(|at| sums.name(at)) {
        wgsl!(code, "{sum} = subgroupAdd({sum});");
    }
    code.block("if subgroupBroadcastFirst(thread) == thread", || {
        stage(code, tile, sums, code.named("subgroup_id"), code.constant(0));
    });
    code.named("num_subgroups")
}

fn add_up<'a>(
    code: &'a Code,
    policy: &Policy,
    work: &Work<'a>,
    tile: SmemTile,
    buffers: Index<'a>,
) {
    let (runs, threads) = (runs(tile), policy.threads);
    code.block(format!("for (var run = thread; run < {runs}u; run += {threads}u)"), || {
        let start = code.named("buffer").times(runs);
        wgsl!(
            code,
            "var total = staging[run];
            for (var buffer = 1u; buffer < {buffers}; buffer++) {{
                total += staging[{start} + run];
            }}"
        );
        let element = code.named("run").times(RUN);
        let at = [element.over(tile.pitch()), element.modulo(tile.pitch())];
        epilogue::store(code, policy, work, at, "total");
    });
}
