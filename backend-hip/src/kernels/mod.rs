//! The kernels. Each has the same parts: its arguments, a mainloop, and the epilogue.
//!
//! What is the same in every kernel is C++, in `cpp/`. Between those parts stands what core decides:
//! constants, index arithmetic, the steps of the mainloop, and the order of the packs.

mod bytes;
mod code;
mod epilogue;
mod groups;
mod input;
mod job;
mod matrix;
mod rows;
mod tiled;
mod values;
mod vector;

use anygemm_core::internal::batch::{Batching, Groups};
use anygemm_core::internal::lanes::Lanes;
use anygemm_core::internal::narrow::Narrow;
use anygemm_core::internal::plan::{Kernel, Reduce, Repack};
use anygemm_core::internal::policy::{Mainloop, Policy};
use anygemm_core::internal::quantise::{Quantise, Quantised};
use anygemm_core::internal::tabulate::{Tabulate, Written};
use anygemm_core::internal::target::{Arch, Target};
use anygemm_core::{Error, Result, Schedule};

use self::code::{Code, cpp};

/// The blocks in a row of the grid. HIP counts the threads along an axis in 32 bits.
const GRID_WIDTH: u32 = 1 << 20;

/// The source of a kernel that core chose for `target`. It needs no header.
pub fn emit(target: &Target, kernel: &Kernel) -> Result<String> {
    if !matches!(target.arch, Arch::Amd(_)) {
        return Err(Error::InvalidArgument(format!("{} isn't a HIP target", target.name())));
    }
    let code = Code::default();
    code.verbatim(&kernel.header(target));
    code.verbatim("\nnamespace anygemm {\n");
    code.part(include_str!("cpp/prelude.h"));
    job::declare(&code, kernel);
    match kernel {
        Kernel::Tabulate(tabulate) => tabulating(&code, tabulate),
        Kernel::Product(policy) => product(&code, policy),
        Kernel::Reduce(reduce) => reduction(&code, reduce),
        Kernel::Repack(repack) => copy(&code, repack),
        Kernel::Narrow(narrow) => narrowing(&code, narrow),
        Kernel::Quantise(quantise) => quantising(&code, quantise),
    }
    let (name, threads) = (kernel.entry_name(), kernel.threads());
    code.verbatim("\n} // namespace anygemm\n");
    let waves = match kernel {
        Kernel::Product(policy) => tiled::least_waves(policy),
        _ => None,
    };
    let waves = waves.map_or(String::new(), |it| format!(", amdgpu_waves_per_eu({it})"));
    cpp!(
        code,
        "\nextern \"C\" __attribute__((global, amdgpu_flat_work_group_size({threads}, {threads}){waves}))"
    );
    code.block(format!("void {name}(const anygemm::Arguments args)"), || {
        code.lines("anygemm::run(args);")
    });
    Ok(code.finish())
}

/// The grid that has at least `blocks`. Those past the last end at once.
pub fn grid(blocks: u32) -> [u32; 2] {
    [blocks.min(GRID_WIDTH), blocks.div_ceil(GRID_WIDTH)]
}

fn product(code: &Code, policy: &Policy) {
    let (tile, mut types) = (policy.output_tile(), policy.types);
    job::find_tile(code, &types, [tile.m, tile.n]);
    if let Mainloop::Rows(_) = policy.mainloop {
        // The outer scales of a table are for its columns, and not for D's.
        types.lines = Default::default();
    }
    epilogue::declare(code, &types, policy.d);
    job::find_work(code, policy);
    if let Some(quantised) = policy.types.quantised {
        groups::constants(code, policy, quantised);
    }
    input::declare(code, policy);
    if let Mainloop::Rows(own) = policy.mainloop {
        rows::kernel(code, policy, own);
    } else if let Some(pipeline) = policy.pipeline() {
        let lanes = Lanes::of(policy.instruction).map(|it| it.sliced(policy.wave_tile.k));
        tiled::kernel(code, policy, &pipeline, lanes);
    } else {
        debug_assert_eq!(policy.schedule, Schedule::Vector);
        vector::kernel(code, policy);
    }
}

fn reduction(code: &Code, reduce: &Reduce) {
    job::find_tile(code, &reduce.types, reduce.tile);
    epilogue::declare(code, &reduce.types, reduce.d);
    code.constants(&[("WIDTH", Reduce::WIDTH)]);
    code.function(
        "reduce_place(u32 block, u32 thread)",
        reduce.position(code.named("block"), code.named("thread")),
    );
    code.function(
        "slots_of(const Partition& partition, u32 tile)",
        job::partition(code).slots_of(code.named("tile")),
    );
    code.part(include_str!("cpp/reduce.h"));
    code.lines("\nDEVICE void run(const Arguments& args) { reduce(args); }");
}

fn tabulating(code: &Code, tabulate: &Tabulate) {
    job::index_at(code, tabulate.routes);
    job::declare_smem(code, 4 * Tabulate::SMEM_WORDS, 16);
    code.part(include_str!("cpp/tabulate.h"));
    code.block("\nDEVICE void run(const Arguments& args)", || {
        code.lines(
            "const u32 thread_index = thread(), block_index = block(), blocks = args.blocks;
            const auto read_index = [&](u32 row, u32 col) { return index_at(args.from, row, col); };
            const auto write_word = [&](u32 i, u32 value) { args.to[i] = value; };",
        );
        let groups = Groups::from_names(|name| code.named(format!("args.groups.{name}")));
        tabulate.kernel(
            &Written { source: code, keyword: "u32" },
            groups,
            code.named("args.tile_rows"),
        );
    });
}

fn copy(code: &Code, repack: &Repack) {
    job::batch_offset(code, if repack.batched { Batching::Strided } else { Batching::Single });
    code.constants(&[("PACK", repack.pack()), ("VECTORS_PER_THREAD", Repack::VECTORS_PER_THREAD)]);
    code.flags(&[("GATHERS", repack.gathers)]);
    cpp!(code, "typedef Raw<{}> Element;", repack.element_bytes);
    let [index, rows, per_row] = ["index", "rows", "per_row"].map(|name| code.named(name));
    code.function(
        "vector_place(u32 index, u32 rows, u32 per_row)",
        repack.position(index, rows, per_row),
    );
    code.part(include_str!("cpp/repack.h"));
}

fn narrowing(code: &Code, narrow: &Narrow) {
    job::batch_offset(code, if narrow.batched { Batching::Strided } else { Batching::Single });
    code.constants(&[("PACK", Narrow::PACK), ("ROWS", narrow.rows()), ("LANES", narrow.lanes())]);
    cpp!(code, "typedef {} From;\ntypedef {} To;", narrow.from, narrow.to);
    let [thread, largest, bits] = ["thread", "largest", "bits"].map(|name| code.named(name));
    code.function("row_place(u32 thread)", narrow.position(thread));
    code.function("greater(u32 largest, u32 bits)", [Narrow::greater(largest, bits)]);
    code.function("factors(u32 largest)", Narrow::factors(largest));
    code.constants(&[("PARTS", narrow.parts.len() as u32)]);
    code.function("part_pitch(u32 cols)", [Narrow::part_pitch(code.named("cols"))]);
    code.block("\nDEVICE f32 part_of(u32 part, u32 bits)", || {
        for (index, part) in narrow.parts.iter().enumerate() {
            let (bits, less) = part.bits(bits);
            let less = less.map_or(String::new(), |it| format!(" - cast<f32>({it})"));
            cpp!(code, "if (part == {index}) return cast<f32>({bits}){less};");
        }
        code.lines("__builtin_unreachable();");
    });
    job::declare_smem(code, Narrow::SMEM_BYTES, 16);
    code.part(include_str!("cpp/narrow.h"));
}

fn quantising(code: &Code, quantise: &Quantise) {
    job::batch_offset(code, if quantise.batched { Batching::Strided } else { Batching::Single });
    code.constants(&[
        ("PACK", Quantise::PACK),
        ("LANES", quantise.lanes()),
        ("ENTRIES", Quantised::ENTRIES),
    ]);
    cpp!(code, "constexpr f32 TOP = {};", quantise.top());
    cpp!(code, "typedef {} From;\ntypedef {} To;", quantise.from, quantise.to);
    let [index, cols, position, bits] =
        ["index", "cols", "position", "bits"].map(|name| code.named(name));
    code.function("word_place(u32 index, u32 cols)", quantise.position(index, cols));
    code.function("k_at(u32 position)", [quantise.quantised.k_at(position)]);
    code.function("written(u32 cols)", [quantise.written(cols)]);
    code.function("magnitude(u32 bits)", [Quantise::magnitude(bits)]);
    code.function("peak_of(u32 bits)", [Quantise::peak(bits)]);
    job::declare_smem(code, Quantise::SMEM_BYTES, 16);
    code.part(include_str!("cpp/quantise.h"));
}
