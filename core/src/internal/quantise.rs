//! Quantising A to 8 bits on its way to the integer or fp8 instructions.
//!
//! A pass cuts each row into *groups*, and writes each element over its group's scale, as a byte. It also
//! keeps each group's sum. A kernel multiplies those bytes by the weights' bare codes, and scales the sum of
//! each group: `Σ a·w = scale_a · scale_w · Σ byte_a · byte_w + sum_a · offset_w`.
//!
//! fp8 has an exponent of its own, so it may do with one scale for a [whole row](by_rows), which the epilogue applies.
//! That leaves the mainloop one multiply-add for each sum of a group.
//!
//! The bytes stand in the order in which a mask takes them out of the [packed](super::packing) weights, so no
//! kernel sorts either.

use super::batch::divide;
use super::decode::Join;
use super::index::Int;
use super::operands::Slot;
use super::packing::{CHUNK, Packing, Shift, VECTOR_BYTES, Values};
use super::real::Real;
use super::target::{Arch, Target};
use super::types::Types;
use crate::{Compute, DType, Problem};

/// The bytes of a word.
const WORD: u32 = 4;

/// How the problem's A has been quantised.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Quantised {
    /// The k that share a scale: a power of two from 16 to [`CHUNK`], and no more than do in the weights.
    pub group: u32,
    /// The k among which the bytes are shuffled: 32, 16, or 1 beside a dense B. A row is a whole number of them.
    pub span: u32,
    /// Whether all the groups of a row have one scale, and no sums.
    pub by_rows: bool,
}

impl Quantised {
    /// The f32 that a group has in the matrix of scales: its scale, and the sum of what its bytes stand for.
    pub const ENTRIES: u32 = 2;

    /// With a scale and a sum for each group.
    pub const fn new(group: u32, span: u32) -> Self {
        Self { group, span, by_rows: false }
    }

    /// The k of the element that lies at `position` in a row of the copy.
    pub fn k_at<I: Int>(&self, position: I) -> I {
        if self.span == 1 {
            return position;
        }
        let (byte, word) = (position.modulo(WORD), position.modulo(VECTOR_BYTES).over(WORD));
        let in_vector = word.times(2) + byte.over(2) + byte.modulo(2).times(self.span / 2);
        let first = position.over(self.span).times(self.span);
        match self.span {
            VECTOR_BYTES => first + in_vector,
            _ => first + in_vector + position.modulo(self.span).over(VECTOR_BYTES).times(8),
        }
    }
}

/// The types of `problem`'s kernels if its A may be quantised, in the widest groups that its B allows.
pub fn permitted(problem: &Problem) -> Option<Types> {
    let to = match problem.compute() {
        Compute::I8 => DType::I8,
        Compute::Fp8 => DType::Fp8,
        _ => return None,
    };
    let types = problem.types();
    let quantised = match types.weights {
        Some((packing, _)) if packing.has_codes_in(to) => {
            Quantised::new(packing.group, packing.byte_span())
        }
        None if types.b == to => Quantised::new(CHUNK, 1),
        _ => return None,
    };
    // The scales of the groups take the place of any that A has.
    let is_open = matches!(types.a, DType::F32 | DType::F16 | DType::Bf16)
        && types.accumulator == DType::F32
        && !types.lines.has(Slot::ScaleA);
    is_open.then_some(Types { a: to, b: to, quantised: Some(quantised), ..types })
}

/// The same `types` with a scale for each row, if they are fp8's and the weights need no sums of A. Their bytes
/// are then less any zero point, which fp8 holds as it does the codes.
pub fn by_rows(mut types: Types) -> Option<Types> {
    let ((packing, _), along) = (types.weights?, types.rows_axis());
    types.quantised.as_mut()?.by_rows = true;
    types.lines.set(Slot::scale(along), Some((DType::F32, along)));
    (types.a == DType::Fp8 && matches!(packing.shift, Shift::Middle | Shift::Zero)).then_some(types)
}

impl Packing {
    /// Whether this type holds every code's value exactly, less the [centre](Self::centre), and a group fills an instruction.
    pub(super) fn has_codes_in(&self, dtype: DType) -> bool {
        let holds = |value: f32| dtype.decode(dtype.encode(value.into())) == f64::from(value);
        let centred = |code: u32| code as f32 - self.centre() as f32;
        let fits = match self.values {
            Values::Whole => (0..1 << self.bits).map(centred).all(holds),
            Values::Table(table) => table.values().iter().copied().all(holds),
            Values::Fp8 => matches!(dtype, DType::Fp8 | DType::F16),
        };
        fits && self.sparse().is_none() && self.group >= VECTOR_BYTES
    }

    /// The code whose byte is zero.
    pub const fn centre(&self) -> u32 {
        if self.bits == 8 && matches!(self.values, Values::Whole) { 128 } else { self.middle() }
    }

    /// Whether the weight of that code may be other than zero. It then meets the sums of A.
    pub fn has_offsets(&self) -> bool {
        self.shift != Shift::Middle
    }

    /// What a weight's byte is multiplied by, and what is then added, from what its [group](Self::group) shares.
    pub fn of_bytes<R: Real>(&self, group @ [scale, _]: [R; 2]) -> [R; 2] {
        [scale, self.weight((scale.number(self.centre().into()), 0), group)]
    }

    /// A word of codes narrower than a byte has some of each 16 k in a vector. Where those are different
    /// groups, a kernel swaps bytes between two words, which leaves them as codes of 8 bits lie.
    pub const fn byte_span(&self) -> u32 {
        if self.bits < 8 && self.group > VECTOR_BYTES { 2 * VECTOR_BYTES } else { VECTOR_BYTES }
    }

    /// Whether that swap follows the [joins](Self::byte_joins): the even bytes of the two vectors of 32 k
    /// make the first 16 k, and the odd bytes the second.
    pub const fn regroups_bytes(&self) -> bool {
        self.bits < 8 && self.byte_span() == VECTOR_BYTES
    }

    /// How to make the `nth` vector of a chunk's codes, a byte each, from the same words of each field's vector.
    pub fn byte_joins(&self, nth: u32) -> impl Iterator<Item = Join> + Clone + use<> {
        let span = if self.bits < 8 { 2 * VECTOR_BYTES } else { VECTOR_BYTES };
        let k = Quantised::new(self.group, span).k_at(nth * VECTOR_BYTES);
        self.fields().map(move |field| {
            let [line, _, bit] = field.place(k);
            let mask = (((1 << field.bits) - 1) << field.lowest) * 0x0101_0101;
            Join { line, up: field.lowest as i32 - bit as i32, mask }
        })
    }
}

/// The kernel of that pass. It takes any strides. A thread writes one word, and the threads of a group are
/// neighbours. Each row has whole groups of threads, and the rows of a batch's matrices follow each other.
/// For one scale, a block takes a whole row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Quantise {
    pub from: DType,
    pub to: DType,
    pub quantised: Quantised,
    pub batched: bool,
}

impl Quantise {
    pub const THREADS: u32 = 256;
    /// The elements of a thread.
    pub const PACK: u32 = WORD;
    /// Threads that can't read each other's registers leave their largest magnitude in a word, and their sum in another.
    pub const SMEM_BYTES: u32 = 2 * WORD * Self::THREADS;

    /// The neighbouring threads whose work is done by one. In PTX it writes a whole vector, and so loads vectors.
    pub const fn merged(target: &Target) -> u32 {
        if matches!(target.arch, Arch::Nvidia(_)) { VECTOR_BYTES / WORD } else { 1 }
    }

    /// The threads that share a group.
    pub const fn lanes(&self) -> u32 {
        self.quantised.group / Self::PACK
    }

    /// The groups in a row of so many `cols`.
    pub fn groups<I: Int>(&self, cols: I) -> I {
        cols.plus(self.quantised.group - 1).over(self.quantised.group)
    }

    /// For the thread at `index` in the grid: its row, counted through the batch, and its word's position
    /// there. Its group's entries start at [`ENTRIES`](Quantised::ENTRIES) times its index over the lanes.
    pub fn position<I: Int>(&self, index: I, cols: I) -> [I; 2] {
        let [row, word] = divide(index, self.groups(cols).times(self.lanes()));
        [row, word.times(Self::PACK)]
    }

    /// The positions of a row that are written: whole spans, and whole vectors. Its last group may have more.
    pub fn written<I: Int>(&self, cols: I) -> I {
        let unit = self.quantised.span.max(VECTOR_BYTES);
        cols.plus(unit - 1).over(unit).times(unit)
    }

    /// The magnitude of an f32, as bits. Infinities and NaN are the greatest.
    pub fn magnitude<I: Int>(bits: I) -> I {
        bits.modulo(1 << 31)
    }

    /// From a group's `largest` magnitude, the bits of the f32 that becomes the [top](Self::top). It is never so
    /// small that its inverse overflows, and is NaN for a group that isn't finite.
    pub fn peak<I: Int>(largest: I) -> I {
        let [least, infinity, nan] = [f32::MIN_POSITIVE * 512.0, f32::INFINITY, f32::NAN]
            .map(|it| largest.constant(it.to_bits()));
        largest.if_below(infinity, largest.if_below(least, least, largest), nan)
    }

    /// The greatest value of a byte.
    pub fn top(&self) -> f64 {
        self.to.decode(self.to.encode(f64::MAX))
    }
}
