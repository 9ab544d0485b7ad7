//! A launch's arguments, and a block's way from its index to its work.

use std::mem::offset_of;

use anygemm_core::DType;
use anygemm_core::internal::arguments::{
    CopyArguments, ProductArguments, RepackArguments, TabulateArguments,
};
use anygemm_core::internal::batch::{
    BatchSteps, Batching, GroupWalk, Groups, Routing, divide, narrow_index,
};
use anygemm_core::internal::index::{Axis, Int};
use anygemm_core::internal::operands::Slot;
use anygemm_core::internal::order::{Partition, TileOrder};
use anygemm_core::internal::plan::Kernel;
use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::source::{Index, list};
use anygemm_core::internal::tabulate::ENTRY_WORDS;
use anygemm_core::internal::types::{Minifloat, Types};

use super::GRID_WIDTH;
use super::code::{Code, cpp};

/// The narrow floats, the arguments, and what every kernel knows of its place in the grid.
pub fn declare(code: &Code, kernel: &Kernel) {
    code.lines("");
    for (dtype, format) in [DType::Bf16, DType::Fp8, DType::Bf8].map(|it| (it, Minifloat::of(it))) {
        if let Some(format @ Minifloat { exponent_bits, mantissa_bits, largest, .. }) = format {
            let (bits, overflow) = (8 * dtype.size(), format.overflow());
            cpp!(
                code,
                "typedef Minifloat<u{bits}, {exponent_bits}, {mantissa_bits}, {largest:#x}, {overflow:#x}> {dtype};"
            );
        }
    }
    match kernel {
        Kernel::Tabulate(_) => table_arguments(code),
        Kernel::Product(_) | Kernel::Reduce(_) => product_arguments(code),
        Kernel::Repack(_) | Kernel::Narrow(_) | Kernel::Quantise(_) => copy_arguments(code),
    }
    code.constants(&[("THREADS", kernel.threads())]);
    cpp!(
        code,
        "DEVICE u32 block() {{ return __builtin_amdgcn_workgroup_id_y() * {GRID_WIDTH}u + __builtin_amdgcn_workgroup_id_x(); }}"
    );
}

fn record(code: &Code, name: &str, fields: Vec<&str>) {
    cpp!(code, "struct {name} {{ u32 {}; }};", fields.join(", "));
}

fn table_arguments(code: &Code) {
    code.lines("");
    record(code, "Groups", Groups::from_names(|name| name).values().collect());
    cpp!(
        code,
        "struct Arguments {{
            Matrix from;
            u32* to;
            Groups groups;
            u32 tile_rows, blocks;
        }};
        static_assert(sizeof(Arguments) == {});",
        size_of::<TabulateArguments>()
    );
}

fn product_arguments(code: &Code) {
    code.lines("");
    record(code, "TileOrder", TileOrder::from_names(|name| name).values().collect());
    record(code, "Partition", Partition::from_names(|name| name).values().collect());
    record(code, "Groups", Groups::from_names(|name| name).values().collect());
    let (size, planes) = (size_of::<ProductArguments>(), offset_of!(ProductArguments, planes));
    let matrices = list(Slot::of_kernels().map(|slot| slot.name().into()));
    cpp!(
        code,
        "
        // B is transposed, and so are its block scales and an UP beside it.
        struct Arguments {{
            char* partials;
            u64 alpha, beta;
            u32 m, n, k, d_in_vectors;
            TileOrder order;
            Partition partition;
            Groups groups;
            u32 inner_batches;
            Matrix {matrices}, codes, records, up_codes, up_records;
        }};
        static_assert(sizeof(Arguments) == {size} && __builtin_offsetof(Arguments, codes) == {planes});"
    );
}

fn copy_arguments(code: &Code) {
    let (size, inner) = (size_of::<RepackArguments>(), offset_of!(CopyArguments, inner));
    cpp!(
        code,
        "
        struct Copy {{
            Matrix from, to;
            u32* scales;
            const u32* order;
            u32 last, rows, cols, outer, inner;
        }};
        struct Arguments {{
            Copy copies[2];
            u32 first_blocks;
        }};
        static_assert(sizeof(Arguments) == {size} && __builtin_offsetof(Copy, inner) == {inner});"
    );
}

pub fn partition(code: &Code) -> Partition<Index<'_>> {
    Partition::from_names(|name| code.named(format!("partition.{name}")))
}

pub fn batch_offset(code: &Code, batching: Batching) {
    code.block("\nDEVICE i64 batch_offset(const Matrix& matrix, Pair batch)", || {
        let strides = ["outer", "inner"].map(|axis| code.named(format!("matrix.{axis}_stride")));
        let steps = BatchSteps { strides, repeat: code.named("matrix.repeat") };
        let place = ["batch[0]", "batch[1]"].map(|index| code.named(index));
        match batching {
            Batching::Single => code.lines("return 0;"),
            _ => cpp!(
                code,
                "return {};",
                steps.offset(place, |index| code.named(format!("i64({index})")))
            ),
        }
    });
}

/// Writes `index_at`, which reads an offset, or a route of this type.
pub fn index_at(code: &Code, routes: Option<DType>) {
    code.block("\nDEVICE u32 index_at(const Matrix& matrix, u32 row, u32 col)", || {
        code.lines(
            "const char* at = matrix.address + row * matrix.row_stride + col * matrix.col_stride;",
        );
        let words = ["load<u32>(at)", "load<u32>(at + 4)"].map(|it| code.named(it));
        cpp!(
            code,
            "return {};",
            if routes == Some(DType::I64) { narrow_index(words) } else { words[0] }
        );
    });
}

/// Writes `batch_offset`, `index_at` and `find_tile`, for this `tile` of D.
pub fn find_tile(code: &Code, types: &Types, tile: [u32; 2]) {
    let (batching, sides) = (types.batching, types.sides(1));
    code.constants(&[("TILE_M", tile[0]), ("TILE_N", tile[1] * sides), ("SIDES", sides)]);
    batch_offset(code, batching);
    index_at(
        code,
        if let Some(Routing::Pairs(dtype)) = types.routing { Some(dtype) } else { None },
    );
    code.block("\nDEVICE Site find_tile(const Arguments& args, u32 index)", || {
        let (index, zero, mut is_void) = (code.named("index"), code.constant(0), "");
        let order = TileOrder::from_names(|name| code.named(format!("args.order.{name}")));
        let mut end = ["args.m", "args.n"].map(|extent| code.named(extent));
        let in_order = |index| {
            let [row, col] = order.position(index);
            [row.times(tile[0]), col.times(tile[1])]
        };
        let (batch, origin) = match batching {
            Batching::Single => ([zero; 2], in_order(index)),
            Batching::Strided => {
                let [batch, index] = order.in_batch(index);
                (divide(batch, code.named("args.inner_batches")), in_order(index))
            }
            Batching::Grouped(along) => {
                let ([slot, group], walk) = find_group(code, types.routing, &order, along, tile);
                if let Some(Routing::Pairs(_)) = types.routing {
                    is_void = ", route >= args.groups.all";
                }
                end[along as usize] = walk.rows[1];
                ([slot, group], walk.origin(order, along, tile, index))
            }
        };
        let [batch, origin] = [code.bound("batch", &batch), code.bound("origin", &origin)];
        cpp!(
            code,
            "return {{{{{batch}}}, {{{origin}}}, {{{}, {}}}, true{is_void}}};",
            end[0],
            end[1]
        );
    });
}

/// Finds the group that has the tile at `index` and its place in the batch, and returns if there is none.
fn find_group<'c>(
    code: &'c Code,
    routing: Option<Routing>,
    order: &TileOrder<Index<'c>>,
    along: Axis,
    tile: [u32; 2],
) -> ([Index<'c>; 2], GroupWalk<Index<'c>>) {
    // A launch is never cut, so it starts with the first group and the first row.
    let (groups, zero) =
        (Groups::from_names(|name| code.named(format!("args.groups.{name}"))), code.constant(0));
    let groups = Groups { first: zero, first_row: zero, ..groups };
    let [read, start, end, first_tile, end_tile] =
        ["read", "start", "end", "first_tile", "end_tile"].map(|name| code.named(name));
    let walk = GroupWalk { read, rows: [start, end], first_tile, end_tile };
    let (index, across) =
        (code.named("index"), if along == Axis::M { order.tiles_n } else { order.tiles_m });
    let assign = |next: GroupWalk<Index<'c>>| {
        let next: Vec<_> =
            (0..).zip(next.values()).map(|(nth, value)| value.bind(format!("next{nth}"))).collect();
        cpp!(
            code,
            "{};",
            list(walk.values().zip(next).map(|(name, value)| format!("{name} = {value}")))
        );
    };
    let load = |name: &str, [row, col]: [Index<'c>; 2]| {
        code.named(format!("index_at(args.offsets, {row}, {col})")).bind(name)
    };
    let recall = || {
        let entry = (index / across).times(ENTRY_WORDS).bind("entry");
        assign(groups.recall(
            [0, 1, 2, 3].map(|it| load(&format!("entry{it}"), [zero, entry.plus(it)])),
            index,
            across,
        ));
    };
    cpp!(code, "u32 {};", list(walk.values().map(|name| name.to_string())));
    let mut slot = zero;
    match routing {
        Some(Routing::Pairs(_)) => {
            let [row, nth] = groups.pair(index, across);
            let row = row.bind("row");
            slot = nth.bind("slot");
            assign(groups.alone(row, load("route", [row, slot]), index, across));
        }
        Some(Routing::Sorted) => recall(),
        None => {
            code.block(format!("if ({} > 0)", groups.table_words), recall);
            code.block("else", || {
                assign(groups.start(load("first_offset", [zero; 2])));
                code.block(format!("while (index >= end_tile && read < {})", groups.end), || {
                    assign(groups.advance(
                        walk,
                        load("offset", [zero, read.plus(1)]),
                        tile[along as usize],
                        across,
                    ));
                });
            });
        }
    }
    code.lines("if (index >= end_tile) return {};");
    ([slot, groups.place(&walk)[1]], walk)
}

/// Writes `find_work`, and the patches of elements.
pub fn find_work(code: &Code, policy: &Policy) {
    code.constants(&[("TILE_K", policy.tile.k)]);
    code.flags(&[("SPLITS", policy.partials)]);
    let (partition, index, zero) = (partition(code), code.named("index"), code.constant(0));
    let unit = partition.unit(index);
    let unit = match policy.partials {
        true => [unit.tile, unit.first_k_tile, unit.k_tiles, unit.slot],
        false => [index, zero, partition.k_tiles, zero],
    };
    code.function("unit_at(const Partition& partition, u32 index)", unit);
    code.part(include_str!("cpp/work.h"));
    let (size, alignment) = (policy.smem.size(), policy.smem.alignment().max(16));
    if size > 0 {
        declare_smem(code, size, alignment);
    }
}

pub(super) fn declare_smem(code: &Code, size: u32, alignment: u32) {
    cpp!(code, "\n__attribute__((shared, aligned({alignment}))) char smem[{size}];");
}
