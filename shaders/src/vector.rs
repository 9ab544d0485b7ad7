//! The kernel for few rows. Each thread sums some columns over its slice of each k tile, straight
//! from global memory. Then the slices are added up, in a fixed order.

use std::ops::Range;

use anygemm_core::internal::index::Int;
use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::share::{RUN, grid};
use anygemm_core::internal::smem::SmemTile;
use anygemm_core::internal::target::Target;
use anygemm_core::{DType, Schedule};

use crate::code::{Code, Index, list, wgsl};
use crate::epilogue;
use crate::input::{self, Part};
use crate::interface;
use crate::threads::Sums;
use crate::work::Work;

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
    let (depth, to) = (policy.wave_tile.k, policy.instruction.a);
    let first_k = slice.times(depth).bind("first_k");
    let spacing = [1, policy.column_spacing()];
    let own = if spacing[1] > 1 { col.over(policy.thread_tile()[1]) } else { col };
    let rows = [work.origin[0], work.origin[1] + own];
    let [a, b] = [0, 1].map(|operand| {
        let loads =
            grid([policy.thread_tile()[operand], depth], policy.input(operand).load()).collect();
        input::open(
            code,
            policy,
            Part {
                operand,
                origin: [rows[operand], first_k],
                loads,
                spacing: spacing[operand],
                slots: 1,
            },
        )
    });
    let (Work { k_begin, k_end, .. }, step) = (work, policy.tile.k);
    code.block(format!("\nfor (var k = {k_begin}; k < {k_end}; k += {step}u)"), || {
        let k = code.named("k");
        a.load(0, k);
        b.load(0, k);
        input::decode(code, [&*a, &*b], 0, [k, *k_end], step);
        let run = [RUN, policy.factor_depth()];
        let multiply = |sums: &Sums, ks: Range<u32>| {
            for k in ks.step_by(run[1] as usize) {
                for col in (0..policy.thread_tile()[1]).step_by(RUN as usize) {
                    wgsl!(code, "let cols{k}_{col} = {};", b.run(0, [col, k], run, to));
                }
                sums.add(|row| a.factor(0, [row, k], to), |col| format!("cols{k}_{col}"));
            }
        };
        let Some(group) = b.unscaled_depth() else { return multiply(sums, 0..depth) };
        for first in (0..depth).step_by(group as usize) {
            code.block("", || {
                let terms = Sums::named(code, policy, "term");
                multiply(&terms, first..first + group);
                for at @ [_, col] in sums.runs() {
                    let scales = list((col..col + RUN).map(|col| b.scale(0, [col, first])));
                    wgsl!(
                        code,
                        "{0} = fma({1}, vec4({scales}), {0});",
                        sums.name(at),
                        terms.name(at)
                    );
                }
            });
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
        let element = code.named("run").times(RUN);
        let at = [element.over(tile.pitch()), element.modulo(tile.pitch())];
        let (spacing, cols) = (policy.column_spacing(), policy.thread_tile()[1]);
        let staged = |buffer: Index<'a>| {
            let first = buffer.times(runs);
            let single = |nth: u32| {
                let col = at[1].plus(nth);
                let held = tile.offset(at[0], col.modulo(spacing).times(cols) + col.over(spacing));
                format!("staging[{}][{}]", first + held.over(RUN), held.modulo(RUN))
            };
            match spacing {
                1 => format!("staging[{}]", first + code.named("run")),
                _ => format!("vec4({})", list((0..RUN).map(single))),
            }
        };
        wgsl!(
            code,
            "var total = {};
            for (var buffer = 1u; buffer < {buffers}; buffer++) {{
                total += {};
            }}",
            staged(code.constant(0)),
            staged(code.named("buffer"))
        );
        epilogue::store(code, policy, work, at, "total");
    });
}
