//! Rounding an input to 16 bits on its way to the tensor cores.
//!
//! A pass finds the largest finite magnitude in each row of A, or column of B, and writes that line times a
//! power of two that brings it near the top of f16. The product's epilogue takes the inverse as a scale.

use super::index::{Axis, Int};
use super::instruction::Family;
use super::operands::Slot;
use super::smem::VECTOR_BYTES;
use super::target::Target;
use super::types::Types;
use crate::{Compute, DType, Problem};

/// A line's largest magnitude is scaled to at least 2 to this power, and to less than twice that.
pub const TOP_EXPONENT: u32 = 14;

const MANTISSA_BITS: u32 = 23;
const BIAS: u32 = 127;

/// The types that `problem`'s kernels may have besides its own, on the tensor cores of `target`.
pub fn permitted(target: &Target, problem: &Problem) -> impl Iterator<Item = Types> {
    let narrow: &[_] = match problem.compute() {
        Compute::F16 => &[DType::F16],
        Compute::Bf16 => &[DType::F16, DType::Bf16],
        _ => &[],
    };
    let has_instruction = |types: &Types| {
        target.instructions.iter().any(|it| it.family != Family::Fma && it.takes(types))
    };
    let types = problem.types();
    let is_needed = !has_instruction(&types) && types.sparse().is_none();
    let each = narrow.iter().filter_map(move |&to| narrowed(types, to));
    each.filter(move |it| is_needed && has_instruction(it))
}

/// An input that has a scale of its own has no place for a second.
fn narrowed(mut types: Types, to: DType) -> Option<Types> {
    let dense = if types.weights.is_some() { &[Axis::M][..] } else { &[Axis::M, Axis::N] };
    for &along in dense {
        let (from, scale) = ([types.a, types.b][along as usize], Slot::scale(along));
        match from {
            _ if from == to => continue,
            DType::F32 | DType::Bf16 if !types.lines.has(scale) => {}
            _ => return None,
        }
        types.narrowed[along as usize] = true;
        types.lines.set(scale, Some((DType::F32, along)));
    }
    Some(Types { a: to, b: to, ..types })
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

    /// A thread's row in its block, and its lane there.
    pub fn position<I: Int>(&self, thread: I) -> [I; 2] {
        [thread.modulo(self.rows()), thread.over(self.rows())]
    }

    /// The greater of a magnitude and that of an f32, as bits. Infinities and NaN don't count: they stay what they are.
    pub fn greater<I: Int>(largest: I, bits: I) -> I {
        let magnitude = bits.modulo(1 << 31);
        let infinity = bits.constant(0xff << MANTISSA_BITS);
        magnitude.if_below(infinity, largest.if_below(magnitude, magnitude, largest), largest)
    }

    /// The bits of what a line with this `largest` magnitude is multiplied by, and of its scale. That is the
    /// magnitude's own power of two, so two lines' scales overflow only where their product may.
    pub fn factors<I: Int>(largest: I) -> [I; 2] {
        let (exponent, least) = (largest.over(1 << MANTISSA_BITS), largest.constant(TOP_EXPONENT));
        let exponent = exponent.if_below(least, least, exponent);
        [largest.constant(2 * BIAS + TOP_EXPONENT) - exponent, exponent]
            .map(|it| it.times(1 << MANTISSA_BITS))
    }
}
