//! What a quantised weight is: the one decode, for the host and every emitter.
//!
//! It is generic over [`Real`], as activations are. A caller reads the entries of a record and the
//! fields of a code in its own way, and may have faster spellings that give the same values.

use super::index::Int;
use super::packing::{Entry, Field, Packing, Shift, Values};
use super::real::Real;
use super::table::Table;

/// What a code means as an f32, plus this whole number. GPUs convert integers slowly, but one instruction
/// puts a code in the mantissa of a power of two.
pub type Biased<R> = (R, u32);

/// Brings one field of several codes to its place in a word that has them whole.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Join {
    /// The field's line in the chunk.
    pub line: u32,
    /// How far its word moves up, or down if this is negative, and what is then kept of it.
    pub up: i32,
    pub mask: u32,
}

/// The bits of the f32 that undoes a factor, from those of the factor, which is a power of two.
pub fn inverse_of_factor<I: Int>(bits: I) -> I {
    bits.constant(2 * 1.0_f32.to_bits()) - bits
}

impl Packing {
    /// The code that is zero, unless its group has a zero of its own.
    pub const fn middle(&self) -> u32 {
        match (self.values, self.shift) {
            (Values::Whole, Shift::Middle | Shift::Zero) => 1 << (self.bits - 1),
            _ => 0,
        }
    }

    pub const fn table(&self) -> Option<Table> {
        if let Values::Table(table) = self.values { Some(table) } else { None }
    }

    /// Whether a word of codes must be [joined](Self::joins) before they can be used. A table takes nibbles.
    pub const fn needs_joins(&self) -> bool {
        !self.bits.is_power_of_two() || (self.table().is_some() && self.bits < 4)
    }

    /// The bits from one code to the next in a word that has them whole: a nibble or a byte.
    pub const fn code_pitch(&self) -> u32 {
        if self.bits <= 4 { 4 } else { 8 }
    }

    /// How to make a word that has the code at `k` whole, from the same word of each field's vector,
    /// and the bit at which the code then starts. The word serves the other codes that have the same joins.
    pub fn joins(&self, k: u32) -> (impl Iterator<Item = Join> + Clone + use<>, u32) {
        let pitch = self.code_pitch();
        let widest = self.fields().next().expect("a code has bits");
        let start = widest.place(k)[2] / pitch * pitch;
        let join = move |field @ Field { bits, lowest }| {
            let ([line, _, bit], each) = (field.place(k), u32::MAX / ((1 << pitch) - 1));
            let up = (start + lowest) as i32 - bit as i32;
            Join { line, up, mask: (((1 << bits) - 1) << lowest) * each }
        };
        (self.fields().map(join), start)
    }

    /// What the weights of a group share, from the entries of its record: their scale, and their
    /// offset, which is the zero's distance from the middle or what the min adds. A kernel that rounds
    /// them to f16 gives the `inverse` of the column's factor.
    pub fn group<R: Real>(&self, read: impl Fn(Entry) -> R, inverse: Option<R>) -> [R; 2] {
        let fitted = |entry| inverse.map_or_else(|| read(entry), |inverse| read(entry) * inverse);
        let level = |lower, upper| match self.has_two_levels() {
            true => read(lower) * fitted(upper),
            false => fitted(lower),
        };
        let scale = level(Entry::Scale, Entry::UpperScale);
        let offset = match self.shift {
            Shift::Middle => scale.number(0.0),
            Shift::Zero | Shift::FloatZero => read(Entry::Shift),
            Shift::Min => level(Entry::Shift, Entry::UpperMin),
        };
        [scale, offset]
    }

    /// What a code means, less its zero. That is exact, unless the zero is a float.
    #[inline]
    pub fn centred<R: Real>(&self, (value, bias): Biased<R>, [_, offset]: [R; 2]) -> R {
        let origin = bias + self.middle();
        let plain = if origin == 0 { value } else { value - value.number(origin.into()) };
        match self.shift {
            Shift::Zero => value - (value.number(origin.into()) + offset),
            Shift::FloatZero => plain - offset,
            Shift::Middle | Shift::Min => plain,
        }
    }

    /// `scale · (value − zero) + min`, without any outer scale.
    #[inline]
    pub fn weight<R: Real>(&self, value: Biased<R>, group @ [scale, offset]: [R; 2]) -> R {
        let centred = self.centred(value, group);
        if self.shift == Shift::Min { centred.mul_add(scale, offset) } else { centred * scale }
    }
}
