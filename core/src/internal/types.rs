//! The types that a kernel is specialised for, and the formats of the narrow floats.

use super::batch::{Batching, Routing};
use super::epilogue::Gating;
use super::index::Axis;
use super::operands::{Extras, Role, Slot};
use super::packing::{Packing, Shift};
use super::quantise::Quantised;
use crate::{Activation, DType, Precision};

/// The k that share a block scale, and the columns of B that do.
pub const SCALE_BLOCK: u32 = 128;

/// The type of each matrix of a product, and all else that its kernels must know in advance.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Types {
    pub a: DType,
    pub b: DType,
    /// `None` if the product has no C.
    pub c: Option<DType>,
    pub d: DType,
    /// The type in which products are summed.
    pub accumulator: DType,
    /// Whether f32 inputs may be read as tf32.
    pub tf32: bool,
    /// Whether A is a copy that a pass has [narrowed](super::narrow) to its type above, and whether B is.
    pub narrowed: [bool; 2],
    /// Whether those copies have each element in parts. Their tiles are then promoted, as tensor cores truncate sums.
    pub split: bool,
    /// If the problem's A is a copy that a pass has [quantised](super::quantise) to its type above. Its scales
    /// lie in the slot of the problem's scale of A.
    pub quantised: Option<Quantised>,
    pub batching: Batching,
    /// How the groups of a routed product come about.
    pub routing: Option<Routing>,
    pub gating: Option<Gating>,
    /// How one operand is quantised or sparse, and the axis that counts its columns: n for B, and m where the
    /// operands are swapped. Its type above is the other operand's, to which a weight may be rounded.
    pub weights: Option<(Packing, Axis)>,
    /// If each [`SCALE_BLOCK`] of k is scaled: the rows of A that share a scale, and the columns of B.
    pub scale_blocks: Option<[u32; 2]>,
    /// The rows and columns that the epilogue reads: the type of each, and the axis along which it may vary.
    pub lines: Extras<(DType, Axis)>,
    pub activation: Option<Activation>,
    /// Whether these are the types of Dᵀ = BᵀAᵀ.
    pub transposed: bool,
}

impl Types {
    /// Those of Dᵀ = BᵀAᵀ.
    pub fn swapped(self) -> Self {
        Self {
            a: self.b,
            b: self.a,
            narrowed: [self.narrowed[1], self.narrowed[0]],
            batching: match self.batching {
                Batching::Grouped(along) => Batching::Grouped(along.swapped()),
                other => other,
            },
            weights: self.weights.map(|(packing, along)| (packing, along.swapped())),
            scale_blocks: self.scale_blocks.map(|[rows, cols]| [cols, rows]),
            lines: self
                .lines
                .iter()
                .map(|(slot, it)| (slot.swapped(), (it.0, it.1.swapped())))
                .collect(),
            transposed: !self.transposed,
            ..self
        }
    }

    /// The axis that counts the rows of the problem's A.
    pub const fn rows_axis(&self) -> Axis {
        if self.transposed { Axis::N } else { Axis::M }
    }

    /// The axis that counts the columns of B and of UP, if the kernel multiplies by both.
    pub fn gate(&self) -> Option<Axis> {
        (self.gating == Some(Gating::Fused)).then_some(self.rows_axis().swapped())
    }

    /// The rows of a tile of A, which is operand 0, or of B, that stand for one line of D.
    pub fn sides(&self, operand: usize) -> u32 {
        1 + u32::from(self.gate().is_some_and(|along| along as usize == operand))
    }

    /// Whether those are packed. A wave of `wgmma` then has eight rows of D, which are too few to stage.
    pub fn gates_weights(&self) -> bool {
        self.gate().is_some() && self.weights.is_some()
    }

    /// Whether the rows of C and D are found through the order of the sorted pairs.
    pub fn scatters(&self) -> bool {
        self.routing == Some(Routing::Sorted)
    }

    /// How A is quantised, if each of its groups has entries that the mainloop reads.
    pub fn entries(&self) -> Option<Quantised> {
        self.quantised.filter(|it| !it.by_rows)
    }

    /// Whether a pass has rounded an input.
    pub fn converts(&self) -> bool {
        self.narrowed.contains(&true) || self.quantised.is_some()
    }

    /// How the weights are packed, if they meet a split A. Rounding them would undo what splitting gains.
    pub fn unrounded_weights(&self) -> Option<Packing> {
        self.weights.filter(|_| self.split).map(|it| it.0)
    }

    /// Whether those weights have mins, which are a product of their own.
    pub fn splits_beside_mins(&self) -> bool {
        self.unrounded_weights().is_some_and(|it| it.shift == Shift::Min)
    }

    /// How A is packed, and how B is.
    pub fn packings(&self) -> [Option<Packing>; 2] {
        [Axis::M, Axis::N].map(|axis| self.weights.filter(|it| it.1 == axis).map(|it| it.0))
    }

    /// The axis that counts the columns of the weights, if they are 2:4 sparse.
    pub fn sparse(&self) -> Option<Axis> {
        self.weights.and_then(|(packing, along)| packing.sparse().map(|_| along))
    }

    /// Whether the product is just `alpha · A·B + beta · C`, of one matrix each.
    pub fn is_plain(&self) -> bool {
        (self.batching, self.weights, self.scale_blocks) == (Batching::Single, None, None)
            && (self.lines, self.activation, self.quantised) == (Extras::default(), None, None)
            && self.gating.is_none()
    }

    /// A sentence for each way in which the product isn't plain, for the head of a kernel's source.
    pub fn remarks(&self) -> Vec<String> {
        let batching = match self.batching {
            Batching::Single => None,
            Batching::Strided => Some("It is a strided batch.".into()),
            Batching::Grouped(along) => Some(format!("Groups share out {along:?}.")),
        };
        let weights = self.weights.map(|(Packing { bits, group, .. }, along)| {
            let name = if along == Axis::M { "A" } else { "B" };
            match self.sparse() {
                Some(_) => format!("{name} is 2:4 sparse."),
                None => format!(
                    "{name} is decoded from {bits}-bit codes, with a scale for every {group}."
                ),
            }
        });
        let blocks = self.scale_blocks.map(|[rows, cols]| {
            format!("Each {SCALE_BLOCK} of k has a scale for every {rows} of m, and for every {cols} of n.")
        });
        let groups = self.entries().map(|Quantised { group, .. }| {
            format!(
                "Each row of {:?} has a scale and a sum for every {group} of k.",
                self.rows_axis()
            )
        });
        let lines = self.lines.iter();
        let lines = lines
            .map(|(slot, (dtype, along))| format!("It reads {slot}, of {dtype} along {along:?}."));
        let activation = self.activation.map(|it| format!("The activation is {it}."));
        let routing = self.routing.map(|it| match it {
            Routing::Sorted => "The rows of a group are pairs, sorted by expert.".into(),
            Routing::Pairs(dtype) => format!("Each tile has one pair, whose expert is an {dtype}."),
        });
        let gating = self.gating.map(|it| match it {
            Gating::Fused => "Half of a tile is UP's, whose product multiplies the result.".into(),
            Gating::Twice => "It multiplies the result by UP's product.".into(),
        });
        [batching, routing, gating, weights, blocks, groups]
            .into_iter()
            .flatten()
            .chain(lines)
            .chain(activation)
            .collect()
    }

    /// Whether kernels take a matrix in this slot. Each has a place for C, unless it may need that for UP.
    pub fn takes(&self, slot: Slot) -> bool {
        match slot.role() {
            Role::Main => slot != Slot::C || self.c.is_some() || self.gating.is_none(),
            Role::Indices => {
                matches!(self.batching, Batching::Grouped(_)) || self.routing.is_some()
            }
            Role::Twin(Slot::B) => self.gating.is_some(),
            Role::Twin(_) => self.gate().is_some() && self.lines.has(slot),
            Role::Routing => false,
            Role::Scale(_) if self.scale_blocks.is_some() => true,
            Role::Scale(_) if self.quantised.is_some() && slot == Slot::scale(self.rows_axis()) => {
                true
            }
            Role::Scale(_) | Role::Term => self.lines.has(slot),
        }
    }

    /// The type in which the epilogue computes. Only an i32 output keeps an integer
    /// sum in integers, because f32 would lose its low bits.
    pub fn epilogue(&self) -> DType {
        match (self.accumulator, self.d) {
            (DType::I32, d) if d != DType::I32 => DType::F32,
            (accumulator, _) => accumulator,
        }
    }

    /// The preset that describes the inputs best: that of the wider one.
    pub fn precision(&self) -> Precision {
        let wider = if self.b.size() > self.a.size() { self.b } else { self.a };
        match self.accumulator {
            DType::F64 => Precision::F64,
            _ if self.tf32 && wider == DType::F32 => Precision::Tf32,
            _ => Precision::of(wider).unwrap_or(Precision::I8),
        }
    }
}

/// A binary floating-point format narrower than f32. Emitters whose hardware can't convert to one
/// spell the conversion from these fields.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Minifloat {
    pub exponent_bits: u32,
    pub mantissa_bits: u32,
    /// The code of the largest finite value.
    pub largest: u32,
    /// The code of infinity, in a format that has one.
    pub infinity: Option<u32>,
    /// Whether a value past the largest becomes the largest, and not infinity.
    pub saturates: bool,
}

impl Minifloat {
    pub const F16: Self = Self::ieee(5, 10);
    pub const BF16: Self = Self::ieee(8, 7);
    pub const FP8: Self =
        Self { largest: 0x7e, infinity: None, saturates: true, ..Self::ieee(4, 3) };
    pub const BF8: Self = Self { saturates: true, ..Self::ieee(5, 2) };

    const fn ieee(exponent_bits: u32, mantissa_bits: u32) -> Self {
        let infinity = ((1 << exponent_bits) - 1) << mantissa_bits;
        let (largest, infinity) = (infinity - 1, Some(infinity));
        Self { exponent_bits, mantissa_bits, largest, infinity, saturates: false }
    }

    /// The format of `dtype`, if it is a narrow float.
    pub const fn of(dtype: DType) -> Option<Self> {
        match dtype {
            DType::F16 => Some(Self::F16),
            DType::Bf16 => Some(Self::BF16),
            DType::Fp8 => Some(Self::FP8),
            DType::Bf8 => Some(Self::BF8),
            DType::F64 | DType::F32 | DType::I8 | DType::I32 | DType::I64 => None,
        }
    }

    pub const fn bias(&self) -> u32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    pub const fn sign_bit(&self) -> u32 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    pub const fn nan(&self) -> u32 {
        self.sign_bit() - 1
    }

    /// The code of a magnitude that is too large.
    pub const fn overflow(&self) -> u32 {
        self.largest + !self.saturates as u32
    }

    /// The distance between neighbours whose biased exponent is `exponent`.
    #[inline]
    fn spacing(&self, exponent: u32) -> f64 {
        f64::from_bits(u64::from(1023 + exponent - self.bias() - self.mantissa_bits) << 52)
    }

    #[inline]
    pub fn decode(&self, bits: u32) -> f64 {
        let code = bits & self.nan();
        let magnitude = if code <= self.largest {
            // Subnormals have the spacing of the first binade.
            let exponent = (code >> self.mantissa_bits).max(1);
            f64::from(code - ((exponent - 1) << self.mantissa_bits)) * self.spacing(exponent)
        } else if Some(code) == self.infinity {
            f64::INFINITY
        } else {
            f64::NAN
        };
        if bits & self.sign_bit() == 0 { magnitude } else { -magnitude }
    }

    #[inline]
    pub fn encode(&self, value: f64) -> u32 {
        if value.is_nan() {
            return self.nan();
        }
        let exponent = ((value.abs().to_bits() >> 52) as u32 + self.bias()).saturating_sub(1023);
        let exponent = exponent.clamp(1, 1 << self.exponent_bits);
        // A carry out of the mantissa lands in the exponent, which is the right result.
        let steps = (value.abs() / self.spacing(exponent)).round_ties_even() as u32;
        let code = steps.saturating_add((exponent - 1) << self.mantissa_bits).min(self.overflow());
        if value.is_sign_negative() { code | self.sign_bit() } else { code }
    }
}
