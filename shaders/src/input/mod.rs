//! A and B on their way from global memory into a thread's registers.
//!
//! Both are seen as rows by k: B's rows are the columns of D. A row past the end loads whatever
//! lies there, since it feeds only sums that are never stored. What lies past the end of k is
//! cleared.

mod bytes;
mod paired;
mod plain;
mod sparse;
mod weights;

use anygemm_core::DType;
use anygemm_core::internal::index::{Axis, Int};
use anygemm_core::internal::operands::Slot;
use anygemm_core::internal::policy::{self, Access, Policy};
use anygemm_core::internal::quantise::Quantised;
use anygemm_core::internal::share::RUN;

use self::paired::Paired;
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

    /// The variables that every tile shares.
    fn invariants(&self) -> Vec<String> {
        Vec::new()
    }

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

/// Declares the registers of `part`. Beside UP, B's rows are the even ones and UP's the odd.
pub(crate) fn open<'a>(code: &'a Code, policy: &Policy, part: Part<'a>) -> Box<dyn Input<'a> + 'a> {
    let Part { operand, origin: [top, k], slots, .. } = part;
    let sides = policy.types.sides(operand);
    let (name, own) = (Binding::INPUTS[operand].name(), Sources::of(code, policy, operand));
    let origin = [top.over(sides).bind(format!("{name}_top")), k];
    let has_odd_rows = part.rows().any(|row| row % sides > 0);
    let side = |nth: u32, sources: Sources<'a>| -> Box<dyn Input<'a> + 'a> {
        let loads = part.loads.iter().filter(|at| !has_odd_rows || at[0] % sides == nth);
        let part = Part {
            operand,
            origin,
            loads: loads.map(|&[row, k]| [row / sides, k]).collect(),
            slots,
        };
        match policy.types.packings()[operand] {
            Some(packing) if packing.sparse().is_some() => {
                Box::new(Sparse::new(code, policy, packing, sources, part))
            }
            Some(packing) => Box::new(Weights::new(code, policy, packing, sources, part)),
            None => Box::new(Plain::new(code, policy, sources, part)),
        }
    };
    let Some(up) = Sources::of_up(code, policy).filter(|_| sides > 1) else { return side(0, own) };
    let has_both = has_odd_rows || policy.loads_across_sides(operand);
    let which = (!has_both).then(|| top.modulo(sides).bind("side"));
    Box::new(Paired::new(code, [side(0, own), side(1, up)], which))
}

/// The matrices that an input is read from.
#[derive(Clone, Copy)]
pub(crate) struct Sources<'a> {
    /// Its elements or its codes.
    pub values: Global<'a>,
    /// The scales or the records that those need.
    pub scales: Option<Global<'a>>,
    /// The factors of weights, if the kernel divides by them.
    pub factors: Option<Global<'a>>,
}

impl<'a> Sources<'a> {
    pub fn of(code: &'a Code, policy: &Policy, operand: usize) -> Self {
        let scale = Binding::new([Slot::ScaleA, Slot::ScaleB][operand]);
        Self::behind(code, policy, operand, [Binding::INPUTS[operand], Binding::RECORDS, scale])
    }

    fn of_up(code: &'a Code, policy: &Policy) -> Option<Self> {
        let bindings = [Binding::UP, Binding::UP_RECORDS, Binding::new(Slot::UpScale)];
        policy.types.gate().map(|along| Self::behind(code, policy, along as usize, bindings))
    }

    fn behind(
        code: &'a Code,
        policy: &Policy,
        operand: usize,
        [own, records, scale]: [Binding; 3],
    ) -> Self {
        let (memory, types) = (Memory::of(code, policy), policy.types);
        let policy::Input { dtype, packing, .. } = policy.input(operand);
        let access = policy.access_of_side(operand);
        let sparse = packing.filter(|packing| packing.sparse().is_some());
        let access =
            sparse.map_or(access, |it| sparse::access(it, policy.input(operand).load()[1]));
        let values = memory.global(own, packing.map_or(dtype, |_| DType::I32), access);
        let scales = match packing {
            Some(_) if types.planes_share_a_binding() => {
                Some(memory.elements(records, DType::I32).behind(&values))
            }
            Some(_) => Some(memory.elements(records, DType::I32)),
            None if operand == 0 && types.quantised.is_some() => Some(memory.global(
                scale,
                DType::F32,
                Access::vectors(Axis::K, Quantised::ENTRIES * DType::F32.size()),
            )),
            None => types.scale_blocks.map(|_| memory.elements(scale, DType::F32)),
        };
        let factors = packing.and(types.fit()).map(|term| memory.elements(scale, term.dtype));
        Self { values, scales, factors }
    }

    fn all(&self) -> impl Iterator<Item = Global<'a>> + use<'a> {
        [Some(self.values), self.scales, self.factors].into_iter().flatten()
    }
}

/// All that a product kernel reads before its epilogue.
pub(crate) fn globals<'a>(code: &'a Code, policy: &Policy) -> Vec<Global<'a>> {
    let inputs = [0, 1].map(|operand| Sources::of(code, policy, operand));
    let inputs = inputs.into_iter().chain(Sources::of_up(code, policy));
    inputs.flat_map(|it| it.all()).chain(Memory::of(code, policy).offsets()).collect()
}

/// Declares the functions that the inputs use.
pub(crate) fn declare_functions(code: &Code, policy: &Policy) {
    globals(code, policy).iter().for_each(Global::declare_load);
    plain::declare_low_bits(code);
    weights::declare_table(code, policy);
    if policy.types.sparse().is_some() {
        sparse::declare_spread(code, policy.types.b);
    }
    let inputs = [0, 1].map(|operand| (operand, Sources::of(code, policy, operand)));
    let up = Sources::of_up(code, policy);
    for (operand, sources) in inputs.into_iter().chain(up.map(|it| (1, it))) {
        if policy.types.packings()[operand].is_none() {
            plain::declare_mask(code, &sources.values, policy.input(operand).load()[1]);
        }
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
