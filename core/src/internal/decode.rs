//! What a quantised weight is: the one decode, for the host and every emitter.
//!
//! It is generic over [`Real`], as activations are. A caller reads the entries of a record and the
//! fields of a code in its own way, and may have faster spellings that give the same values.

use super::index::Int;
use super::packing::{Entry, Field, Packing, Scales, Shift};
use super::real::Real;

/// A code as an f32, plus this power of two or zero. GPUs convert integers slowly, but one instruction
/// puts a code in the mantissa of a power of two.
pub type Biased<R> = (R, u32);

impl Packing {
    /// The code that is zero, unless its group has a zero of its own.
    pub const fn middle(&self) -> u32 {
        if matches!(self.shift, Shift::Min) { 0 } else { 1 << (self.bits - 1) }
    }

    /// A code, from words that each have one of its fields in their low bits.
    pub fn code<I: Int>(&self, word: impl Fn(usize) -> I) -> I {
        let part =
            |(index, Field { bits, lowest })| word(index).modulo(1 << bits).times(1 << lowest);
        self.fields().enumerate().map(part).reduce(I::add).expect("a code has bits")
    }

    /// What the weights of a group share, from the entries of its record: their scale, and their
    /// offset, which is the zero's distance from the middle or what the min adds.
    pub fn group<R: Real>(&self, read: impl Fn(Entry) -> R) -> [R; 2] {
        let own = read(Entry::Scale);
        let scale =
            if self.scales == Scales::TwoLevel { own * read(Entry::UpperScale) } else { own };
        let offset = match self.shift {
            Shift::Middle => own.number(0.0),
            Shift::Zero => read(Entry::Shift),
            Shift::Min => read(Entry::Shift) * Self::min_scale(&read),
        };
        [scale, offset]
    }

    /// What the lower level of a min is multiplied by, before it is added.
    pub fn min_scale<R: Real>(read: impl Fn(Entry) -> R) -> R {
        let upper = read(Entry::UpperMin);
        upper * upper.number(-1.0)
    }

    /// A code less its zero, which is exact.
    #[inline]
    pub fn centred<R: Real>(&self, (code, bias): Biased<R>, [_, offset]: [R; 2]) -> R {
        let middle = code.number((bias + self.middle()).into());
        code - if self.shift == Shift::Zero { middle + offset } else { middle }
    }

    /// `scale · (code − zero) − min`.
    #[inline]
    pub fn weight<R: Real>(&self, code: Biased<R>, group @ [scale, offset]: [R; 2]) -> R {
        let centred = self.centred(code, group);
        if self.shift == Shift::Min { centred.mul_add(scale, offset) } else { centred * scale }
    }
}
