//! What a block computes: which product of a batch, which tile of it, and which part of k.

use anygemm_core::internal::batch::{Batching, GroupWalk, Groups, divide};
use anygemm_core::internal::index::{Axis, Int};
use anygemm_core::internal::order::{Partition, TileOrder};
use anygemm_core::internal::policy::{Aliasing, Policy};

use crate::code::{Code, Index, wgsl};
use crate::global::Memory;
use crate::interface::{entry_point, parameter};

/// What one block of a product kernel computes.
pub(crate) struct Work<'a> {
    /// The tile's first row and column in D.
    pub origin: [Index<'a>; 2],
    pub k_begin: Index<'a>,
    pub k_end: Index<'a>,
    /// Where the sums go, if they are partial.
    pub slot: Option<Index<'a>>,
}

impl<'a> Work<'a> {
    /// Writes a product kernel's entry point, which finds the block's work and goes on with `body`.
    pub fn entry_point(
        code: &'a Code,
        policy: &Policy,
        builtins: &[&str],
        body: impl FnOnce(Self),
    ) {
        entry_point(code, policy.threads, builtins, || {
            if !matches!(policy.types.batching, Batching::Grouped(_)) {
                return body(Self::new(code, policy));
            }
            // A block that no group needs breaks out: naga allows no matrices after a `return`.
            code.block("loop", || {
                body(Self::new(code, policy));
                code.lines("break;");
            });
        });
    }

    fn new(code: &'a Code, policy: &Policy) -> Self {
        let (block, k, tile) = (code.named("block.x"), parameter(code, "k"), policy.tile);
        let enter = |index| enter_tile(Memory::of(code, policy), index, [tile.m, tile.n]);
        if !policy.partials {
            return Self { origin: enter(block), k_begin: code.constant(0), k_end: k, slot: None };
        }
        // Under split-K, every tile belongs to the tail.
        let unit = Partition { whole: code.constant(0), ..partition(code) }.unit(block);
        let origin = enter(unit.tile.bind("tile"));
        let k_begin = unit.first_k_tile.times(tile.k).bind("k_begin");
        let k_end = (k_begin + unit.k_tiles.times(tile.k)).at_most(k).bind("k_end");
        Self { origin, k_begin, k_end, slot: Some(unit.slot.bind("slot")) }
    }
}

pub(crate) fn partition(code: &Code) -> Partition<Index<'_>> {
    Partition::from_names(|name| parameter(code, name))
}

/// Declares what tells a kernel's functions which product they work on.
pub(crate) fn declare(memory: Memory) {
    if memory.batching != Batching::Single {
        memory.code.lines("\n// The product's place along the outer and the inner axis.");
        memory.code.lines("var<private> batch: vec2<u32>;");
    }
    if matches!(memory.batching, Batching::Grouped(_)) {
        memory.code.lines("var<private> group_end: u32;");
    }
}

/// The row and the column of D at which the block's product ends.
pub(crate) fn ends(memory: Memory<'_>) -> [Index<'_>; 2] {
    [(Axis::M, "m"), (Axis::N, "n")].map(|(axis, name)| match memory.batching {
        Batching::Grouped(along) if along == axis => memory.code.named("group_end"),
        _ => parameter(memory.code, name),
    })
}

/// Moves every matrix on to the product at `place` in the batch.
pub(crate) fn enter_product(code: &Code, [outer, inner]: [Index; 2]) {
    let (outer, inner) = (outer.bind("outer"), inner.bind("inner"));
    wgsl!(code, "batch = vec2({outer}, {inner});");
}

/// Enters the product that has the tile at `index`, and gives that tile's first row and column.
pub(crate) fn enter_tile<'a>(
    memory: Memory<'a>,
    index: Index<'a>,
    tile: [u32; 2],
) -> [Index<'a>; 2] {
    let (code, order) = (memory.code, TileOrder::from_names(|name| parameter(memory.code, name)));
    let in_order = |index| {
        let [row, col] = order.position(index);
        [row.times(tile[0]), col.times(tile[1])]
    };
    let [top, left] = match memory.batching {
        Batching::Single => in_order(index),
        Batching::Strided => {
            let [product, index] = order.in_batch(index);
            enter_product(code, divide(product.bind("product"), parameter(code, "inner")));
            in_order(index.bind("in_product"))
        }
        Batching::Grouped(along) => {
            let axis = usize::from(along == Axis::N);
            let across = [order.tiles_n, order.tiles_m][axis];
            enter_group(memory, index, tile[axis], across).origin(order, along, tile, index)
        }
    };
    [top.bind("top"), left.bind("left")]
}

/// Walks along the offsets to the group that has the tile at `index`.
fn enter_group<'a>(
    memory: Memory<'a>,
    index: Index<'a>,
    tile_rows: u32,
    across: Index<'a>,
) -> GroupWalk<Index<'a>> {
    const NAMES: [&str; 5] = ["passed", "first_row", "end_row", "first_tile", "end_tile"];
    let (code, groups) = (memory.code, Groups::from_names(|name| parameter(memory.code, name)));
    let offset = |entry: Index<'a>| {
        let item = memory.offsets().item(code.constant(0), entry);
        code.named(format!("load_offsets({item})")).bind("offset")
    };
    for (name, value) in NAMES.into_iter().zip(groups.start(offset(code.constant(0))).values()) {
        wgsl!(code, "var {name} = {value};");
    }
    let [read, first_row, end_row, first_tile, end_tile] = NAMES.map(|name| code.named(name));
    let walk = GroupWalk { read, rows: [first_row, end_row], first_tile, end_tile };
    code.block(format!("while {index} >= {end_tile} && {read} < {}", groups.end), || {
        let next = NAMES
            .into_iter()
            .zip(groups.advance(walk, offset(read.plus(1)), tile_rows, across).values());
        let next: Vec<_> =
            next.map(|(name, value)| (name, value.bind(format!("next_{name}")))).collect();
        next.iter().for_each(|(name, value)| wgsl!(code, "{name} = {value};"));
    });
    wgsl!(code, "group_end = {end_row};");
    code.block(format!("if {index} >= {end_tile}"), || match memory.aliasing {
        Aliasing::None => code.lines("break;"),
        // WGSL lets no barrier depend on writable memory. So a spare block sums a row past the end.
        _ => wgsl!(code, "{first_tile} = {index};\n{first_row} = {end_row};\n{end_row}++;"),
    });
    enter_product(code, groups.place(&walk));
    walk
}
