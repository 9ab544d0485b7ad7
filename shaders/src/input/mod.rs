//! A and B on their way from global memory into a thread's registers.
//!
//! Both are seen as rows by k: B's rows are the columns of D. A row past the end loads whatever
//! lies there, since it feeds only sums that are never stored. What lies past the end of k is
//! cleared.

mod bytes;
mod plain;
mod sparse;
mod weights;

use anygemm_core::DType;
use anygemm_core::internal::batch::Batching;
use anygemm_core::internal::index::{Axis, Int};
use anygemm_core::internal::operands::Slot;
use anygemm_core::internal::policy::{self, Access, Policy};
use anygemm_core::internal::quantise::Quantised;
use anygemm_core::internal::share::RUN;

use self::plain::Plain;
use self::sparse::Sparse;
use self::weights::Weights;
use crate::code::{Code, Index, list};
use crate::global::{Global, Memory};
use crate::interface::Binding;

/// One thread's part of an input in each k tile, and the slots of registers that hold it.
pub(crate) trait Input<'a> {
    /// Loads the tile that starts at `k`.
    fn load(&self, slot: u32, k: Index<'a>);

    /// The variables of a slot.
    fn registers(&self, slot: u32) -> Vec<String>;

    /// Clears all but the first `left` of the tile's k.
    fn clear(&self, slot: u32, left: Index<'a>);

    /// Names what the factors of the tile that was loaded from `k` are made from.
    fn decode(&self, _slot: u32, _k: Index<'a>) {}

    /// The factor that starts at an element of the part. Integer factors are four bytes of k.
    fn factor(&self, slot: u32, at: [u32; 2], to: DType) -> String;

    /// Beside a quantised A: the scale of the group that has this element, and its sum or its offset, as a `vec2`.
    fn entries(&self, _slot: u32, _at: [u32; 2]) -> Option<String> {
        None
    }

    /// The groups, if the factors are left unscaled.
    fn unscaled(&self) -> Option<&dyn Unscaled> {
        None
    }

    /// A run of factors, if it lies in a register as it is.
    fn whole_run(
        &self,
        _slot: u32,
        _at: [u32; 2],
        _extent: [u32; 2],
        _to: DType,
    ) -> Option<String> {
        None
    }

    /// The run of factors that starts at an element of the part, and covers this `extent`.
    fn run(&self, slot: u32, [row, k]: [u32; 2], extent: [u32; 2], to: DType) -> String {
        self.whole_run(slot, [row, k], extent, to).unwrap_or_else(|| {
            let at = |nth| if extent[0] == RUN { [row + nth, k] } else { [row, k + nth] };
            format!("vec4({})", list((0..RUN).map(|nth| self.factor(slot, at(nth), to))))
        })
    }
}

/// Weights whose products are summed group by group, and then scaled. Their part has one slot.
pub(crate) trait Unscaled {
    /// The k of the part that share a scale.
    fn depth(&self) -> u32;

    fn has_mins(&self) -> bool;

    /// The name of the scale and the min of the group that has this element.
    fn group(&self, at: [u32; 2]) -> String;

    /// How much larger the factors at `k` are than what they stand for.
    fn bias(&self, k: u32) -> u32;
}

/// A thread's part of A, which is operand 0, or of B.
pub(crate) struct Part<'a> {
    pub operand: usize,
    /// The row of its first element, and that element's k in a tile.
    pub origin: [Index<'a>; 2],
    /// Where each of its loads starts, in rows and in k from that element.
    pub loads: Vec<[u32; 2]>,
    pub slots: u32,
}

impl Part<'_> {
    /// The row of each load. For weights, that is each of the part's columns.
    fn rows(&self) -> impl Iterator<Item = u32> {
        self.loads.iter().map(|&[row, _]| row)
    }
}

/// Declares the registers of `part`.
pub(crate) fn open<'a>(
    code: &'a Code,
    policy: &Policy,
    mut part: Part<'a>,
) -> Box<dyn Input<'a> + 'a> {
    part.origin[0] = part.origin[0].bind(format!("{}_top", Binding::INPUTS[part.operand].name()));
    match policy.types.packings()[part.operand] {
        Some(packing) if packing.sparse().is_some() => {
            Box::new(Sparse::new(code, policy, packing, part))
        }
        Some(packing) => Box::new(Weights::new(code, policy, packing, part)),
        None => Box::new(Plain::new(code, policy, part)),
    }
}

/// An operand or its codes, and the scales or the records that its values need.
fn matrices<'a>(
    code: &'a Code,
    policy: &Policy,
    operand: usize,
) -> (Global<'a>, Option<Global<'a>>) {
    let (memory, types) = (Memory::of(code, policy), policy.types);
    let policy::Input { dtype, access, packing, .. } = policy.input(operand);
    let sparse = packing.filter(|packing| packing.sparse().is_some());
    let access = sparse.map_or(access, |it| sparse::access(it, policy.input(operand).load()[1]));
    let (dtype, scales) = match packing {
        Some(_) => (DType::I32, Some((Binding::RECORDS, DType::I32))),
        None => (
            dtype,
            types
                .scale_blocks
                .map(|_| (Binding::new([Slot::ScaleA, Slot::ScaleB][operand]), DType::F32)),
        ),
    };
    let values = memory.global(Binding::INPUTS[operand], dtype, access);
    if operand == 0 && types.quantised.is_some() {
        let pairs = Access::vectors(Axis::K, Quantised::ENTRIES * DType::F32.size());
        return (values, Some(memory.global(Binding::new(Slot::ScaleA), DType::F32, pairs)));
    }
    let scales = scales.map(|(binding, dtype)| memory.elements(binding, dtype));
    (values, scales.map(|it| if types.planes_share_a_binding() { it.behind(&values) } else { it }))
}

/// All that a product kernel reads before its epilogue.
pub(crate) fn globals<'a>(code: &'a Code, policy: &Policy) -> Vec<Global<'a>> {
    let [(a, of_a), (b, of_b)] = [0, 1].map(|operand| matrices(code, policy, operand));
    let grouped = matches!(policy.types.batching, Batching::Grouped(_));
    let offsets = grouped.then(|| Memory::of(code, policy).offsets());
    [Some(a), Some(b), of_a, of_b, weights::factors(code, policy), offsets]
        .into_iter()
        .flatten()
        .collect()
}

/// Declares the functions that the inputs use.
pub(crate) fn declare_functions(code: &Code, policy: &Policy) {
    globals(code, policy).iter().for_each(Global::declare_load);
    plain::declare_low_bits(code);
    weights::declare_table(code, policy);
    if policy.types.sparse().is_some() {
        sparse::declare_spread(code, policy.types.b);
    }
    for operand in (0..2).filter(|&operand| policy.types.packings()[operand].is_none()) {
        plain::declare_mask(
            code,
            &matrices(code, policy, operand).0,
            policy.input(operand).load()[1],
        );
    }
}

/// Clears what lies at or past `end` of the tile that was loaded from `k`. Only the last tile
/// pays for that, and only when it is used: a check beside each load would wait for that load.
pub(crate) fn clear<'a>(
    code: &Code,
    inputs: [&dyn Input<'a>; 2],
    slot: u32,
    [k, end]: [Index<'a>; 2],
    depth: u32,
) {
    code.block(format!("if {} > {end}", k.plus(depth)), || {
        let left = end.beyond(k).bind("k_left");
        inputs.iter().for_each(|input| input.clear(slot, left));
    });
}

/// The WGSL type of factors of `dtype`.
pub(crate) const fn factor_type(dtype: DType) -> &'static str {
    if dtype.is_integer() { "u32" } else { dtype.name() }
}
