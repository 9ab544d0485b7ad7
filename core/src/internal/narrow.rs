//! Rounding an input to 16 bits on its way to the tensor cores.
//!
//! A pass finds the largest finite magnitude in each row of A, or column of B, and writes that line times a
//! power of two that brings it near the top of f16. The product's epilogue takes the inverse as a scale.
//!
//! Under `split`, an element is its high 11 bits and what they leave. Each copy has three such parts side by
//! side along k, so that one product of f16 sums `low·high + high·low + high·high`. Beside quantised weights
//! only A is split. Its two parts are then a product each, and the high one meets the weights' bare codes.

use super::index::{Axis, Int};
use super::instruction::Family;
use super::operands::Slot;
use super::packing::Packing;
use super::smem::VECTOR_BYTES;
use super::target::Target;
use super::types::{Minifloat, Types};
use crate::{Compute, DType, Problem};

/// A line's largest magnitude is scaled to at least 2 to this power, and to less than twice that.
pub const TOP_EXPONENT: u32 = 14;

/// The elements of a row that a PTX thread loads at once. It keeps the first so many while its block agrees on a scale.
pub const KEPT_ELEMENTS: u32 = 32;

const MANTISSA_BITS: u32 = 23;
const BIAS: u32 = 127;

/// The types that `problem`'s kernels may have besides its own, on the tensor cores of `target`.
pub fn permitted(target: &Target, problem: &Problem) -> impl Iterator<Item = Types> {
    let narrow: &[_] = match problem.compute() {
        Compute::Split if !can_split(problem.types()) => &[],
        Compute::Split | Compute::F16 | Compute::I8 | Compute::Fp8 => &[DType::F16],
        Compute::Bf16 => &[DType::F16, DType::Bf16],
        _ => &[],
    };
    let has_instruction = |types: &Types| {
        target.instructions.iter().any(|it| it.family != Family::Fma && it.takes(types))
    };
    let types = Types { split: problem.compute() == Compute::Split, ..problem.types() };
    let is_needed = !has_instruction(&types) && types.sparse().is_none();
    let each = narrow.iter().filter_map(move |&to| narrowed(types, to));
    each.filter(move |it| is_needed && has_instruction(it))
}

/// Beside weights, the first part's product waits in D for the second's.
fn can_split(Types { a, b, d, weights, .. }: Types) -> bool {
    let suits = |(packing, _): (Packing, _)| d == DType::F32 && packing.has_codes_in(DType::F16);
    (a, b) == (DType::F32, DType::F32) && weights.is_none_or(suits)
}

/// An input that has a scale of its own has no place for a second.
fn narrowed(mut types: Types, to: DType) -> Option<Types> {
    let dense = if types.weights.is_some() { &[Axis::M][..] } else { &[Axis::M, Axis::N] };
    for &along in dense {
        let (from, scale) = ([types.a, types.b][along as usize], Slot::scale(along));
        let twin = if types.gating.is_some() { types.twin(scale) } else { scale };
        match from {
            _ if from == to => continue,
            // An expert that no route names is never read.
            _ if along == Axis::N && types.routing.is_some() => return None,
            DType::F32 | DType::Bf16 if !types.lines.has(scale) && !types.lines.has(twin) => {}
            _ => return None,
        }
        types.narrowed[along as usize] = true;
        types.lines = types.lines.with(scale, (DType::F32, along)).with(twin, (DType::F32, along));
    }
    Some(Types { a: to, b: to, ..types })
}

/// The length of a row of a copy for a kernel of these types, if the problem has `k`.
pub fn depth(types: &Types, k: usize) -> usize {
    match types.quantised {
        Some(quantised) => k.next_multiple_of(quantised.span as usize),
        None if types.split => {
            Part::of(types, Axis::M).len() * k.next_multiple_of(Narrow::PACK as usize)
        }
        None => k,
    }
}

/// The kernel of that pass. It copies a matrix with any strides into aligned rows, and fills the last
/// vector of each with zeros. The rows of a batch's matrices follow each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Narrow {
    pub from: DType,
    pub to: DType,
    /// Whether a block takes several rows, with its threads side by side down the columns. That suits a source
    /// whose columns are contiguous, or whose rows are short.
    pub transposes: bool,
    pub batched: bool,
    /// What the copy has of each element. Each part has a whole number of vectors in a row.
    pub parts: &'static [Part],
}

/// An f32 that is made of an element, and then rounded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    Whole,
    /// The bits that an f16 holds.
    High,
    /// The same, but zero for an infinity or NaN. Those then meet no low part, which could be zero or have the other sign.
    FiniteHigh,
    /// What is left of a finite element.
    Low,
    /// The same, or an infinity or NaN. Beside weights those must meet them whole, and not their codes and mins apart.
    Rest,
}

impl Part {
    /// Those of the input whose lines count this axis, in a kernel of these types.
    pub fn of(types: &Types, along: Axis) -> &'static [Self] {
        match (types.split, (along == Axis::M) != types.transposed) {
            (false, _) => &[Self::Whole],
            _ if types.weights.is_some() => &[Self::Rest, Self::FiniteHigh],
            (true, true) => &[Self::Low, Self::FiniteHigh, Self::High],
            (true, false) => &[Self::FiniteHigh, Self::Low, Self::High],
        }
    }

    /// Given the `bits` of a scaled element, those of this part, or of two f32 whose difference it is.
    pub fn bits<I: Int>(self, bits: I) -> (I, Option<I>) {
        const DROPPED: u32 = 1 << (MANTISSA_BITS - Minifloat::F16.mantissa_bits);
        let (high, zero) = (bits.plus(DROPPED / 2).over(DROPPED).times(DROPPED), bits.constant(0));
        match self {
            Self::Whole => (bits, None),
            Self::High => (if_finite(bits, high, bits), None),
            Self::FiniteHigh => (if_finite(bits, high, zero), None),
            Self::Rest => (bits, Some(if_finite(bits, high, zero))),
            Self::Low => (if_finite(bits, bits, zero), Some(if_finite(bits, high, zero))),
        }
    }
}

fn if_finite<I: Int>(bits: I, then: I, otherwise: I) -> I {
    bits.modulo(1 << 31).if_below(bits.constant(0xff << MANTISSA_BITS), then, otherwise)
}

impl Narrow {
    pub const THREADS: u32 = 256;
    /// The elements in a vector of the copy.
    pub const PACK: u32 = VECTOR_BYTES / 2;
    /// Each thread leaves its largest magnitude in a word.
    pub const SMEM_BYTES: u32 = 4 * Self::THREADS;

    /// Those of a block.
    pub const fn rows(&self) -> u32 {
        if self.transposes { 16 } else { 1 }
    }

    /// The threads that share a row. Each takes every so manyth vector.
    pub const fn lanes(&self) -> u32 {
        Self::THREADS / self.rows()
    }

    /// The elements from one part of a row to the next, for a source of so many `cols`.
    pub fn part_pitch<I: Int>(cols: I) -> I {
        cols.plus(Self::PACK - 1).over(Self::PACK).times(Self::PACK)
    }

    /// A thread's row in its block, and its lane there.
    pub fn position<I: Int>(&self, thread: I) -> [I; 2] {
        [thread.modulo(self.rows()), thread.over(self.rows())]
    }

    /// The greater of a magnitude and that of an f32, as bits. Infinities and NaN don't count: they stay what they are.
    pub fn greater<I: Int>(largest: I, bits: I) -> I {
        let magnitude = bits.modulo(1 << 31);
        if_finite(bits, largest.if_below(magnitude, magnitude, largest), largest)
    }

    /// The bits of what a line with this `largest` magnitude is multiplied by, and of its scale. That is the
    /// magnitude's own power of two, so two lines' scales overflow only where their product may.
    pub fn factors<I: Int>(largest: I) -> [I; 2] {
        let (exponent, least) = (largest.over(1 << MANTISSA_BITS), largest.constant(TOP_EXPONENT));
        let exponent = exponent.if_below(least, least, exponent);
        // A line of zeros may have an infinity, which a scale that underflows would make NaN.
        let exponent = largest.if_below(largest.constant(1), largest.constant(BIAS), exponent);
        [largest.constant(2 * BIAS + TOP_EXPONENT) - exponent, exponent]
            .map(|it| it.times(1 << MANTISSA_BITS))
    }
}
