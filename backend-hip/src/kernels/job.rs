//! A launch's arguments, and a block's way from its index to its work.

use std::mem::offset_of;

use anygemm_core::DType;
use anygemm_core::internal::arguments::{CopyArguments, ProductArguments, RepackArguments};
use anygemm_core::internal::batch::{BatchSteps, Batching, GroupWalk, Groups, divide};
use anygemm_core::internal::index::{Axis, Int};
use anygemm_core::internal::operands::Slot;
use anygemm_core::internal::order::{Partition, TileOrder};
use anygemm_core::internal::plan::Kernel;
use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::source::{Index, list};
use anygemm_core::internal::types::Minifloat;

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
    if kernel.types().is_none() {
        copy_arguments(code)
    } else {
        product_arguments(code)
    }
    code.constants(&[("THREADS", kernel.threads())]);
    cpp!(
        code,
        "DEVICE u32 block() {{ return __builtin_amdgcn_workgroup_id_y() * {GRID_WIDTH}u + __builtin_amdgcn_workgroup_id_x(); }}"
    );
}

fn product_arguments(code: &Code) {
    let record = |name: &str, fields: Vec<&str>| {
        cpp!(code, "struct {name} {{ u32 {}; }};", fields.join(", "))
    };
    code.lines("");
    record("TileOrder", TileOrder::from_names(|name| name).values().collect());
    record("Partition", Partition::from_names(|name| name).values().collect());
    record("Groups", Groups::from_names(|name| name).values().collect());
    let (size, planes) = (size_of::<ProductArguments>(), offset_of!(ProductArguments, planes));
    let matrices = list(Slot::matrices().map(|slot| slot.name().into()));
    cpp!(
        code,
        "
        // B is transposed, and so are its block scales.
        struct Arguments {{
            char* partials;
            u64 alpha, beta;
            u32 m, n, k, d_in_vectors;
            TileOrder order;
            Partition partition;
            Groups groups;
            u32 inner_batches;
            Matrix {matrices}, codes, records;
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

/// Writes `batch_offset` and `find_tile`.
pub fn find_tile(code: &Code, batching: Batching, tile: [u32; 2]) {
    code.constants(&[("TILE_M", tile[0]), ("TILE_N", tile[1])]);
    batch_offset(code, batching);
    code.block("\nDEVICE Site find_tile(const Arguments& args, u32 index)", || {
        let (index, zero) = (code.named("index"), code.constant(0));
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
                let (groups, walk) = walk_to_group(code, &order, along, tile);
                end[along as usize] = walk.rows[1];
                (groups.place(&walk), walk.origin(order, along, tile, index))
            }
        };
        let [batch, origin] = [code.bound("batch", &batch), code.bound("origin", &origin)];
        cpp!(code, "return {{{{{batch}}}, {{{origin}}}, {{{}, {}}}, true}};", end[0], end[1]);
    });
}

/// Walks along the groups to the one that has the tile at `index`, and returns if there is none.
fn walk_to_group<'c>(
    code: &'c Code,
    order: &TileOrder<Index<'c>>,
    along: Axis,
    tile: [u32; 2],
) -> (Groups<Index<'c>>, GroupWalk<Index<'c>>) {
    // A launch is never cut, so it starts with the first group and the first row.
    let groups = Groups::from_names(|name| code.named(format!("args.groups.{name}")));
    let groups = Groups { first: code.constant(0), first_row: code.constant(0), ..groups };
    let [read, start, end, first_tile, end_tile] =
        ["read", "start", "end", "first_tile", "end_tile"].map(|name| code.named(name));
    let walk = GroupWalk { read, rows: [start, end], first_tile, end_tile };
    let assign = |next: GroupWalk<Index<'c>>| {
        let next: Vec<_> = (0..)
            .zip(next.values())
            .map(|(index, value)| value.bind(format!("next{index}")))
            .collect();
        list(walk.values().zip(next).map(|(name, value)| format!("{name} = {value}")))
    };
    code.lines("const u32 first_offset = load<u32>(args.offsets.address);");
    cpp!(code, "u32 {};", assign(groups.start(code.named("first_offset"))));
    code.block("while (index >= end_tile)", || {
        code.lines("if (read == args.groups.end) return {};");
        code.lines("const u32 offset = load<u32>(args.offsets.address + (read + 1) * args.offsets.col_stride);");
        let across = if along == Axis::M { order.tiles_n } else { order.tiles_m };
        cpp!(code, "{};", assign(groups.advance(walk, code.named("offset"), tile[along as usize], across)));
    });
    (groups, walk)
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
    declare_smem(code, size, alignment);
}

pub(super) fn declare_smem(code: &Code, size: u32, alignment: u32) {
    cpp!(code, "\n__attribute__((shared, aligned({alignment}))) char smem[{size}];");
}
