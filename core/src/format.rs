//! The formats of quantised and of sparse weights.

use crate::weights::GGUF;
use crate::{DType, Error, Result};

/// How the weights of B are quantised: `weight = scale · (code − zero)`, with one scale for each
/// *group* of neighbours along k in a column.
///
/// Codes are unsigned. Without zero points, the zero is the middle code, such as 8 or 128. GGUF's K formats
/// have scales of two levels, and Q4_K subtracts a minimum in place of a zero.
///
/// [Sparse](Self::sparse) weights have no scales: they keep two of every four values as they are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct WeightFormat {
    pub(crate) bits: u8,
    /// In units of [`Self::LEAST_GROUP`]. Zero stands for a whole column.
    pub(crate) group: u8,
    pub(crate) scales: Scales,
    pub(crate) shift: Shift,
}

/// How a group's scale is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Scales {
    /// As it is.
    Plain(DType),
    /// As a signed byte, which multiplies an f16 that several groups share.
    TwoLevel,
    /// There are none. The weights are 2:4 sparse values of this type.
    Sparse(DType),
}

/// What moves a group's codes so that they straddle zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Shift {
    /// `scale · (code − middle)`.
    Middle,
    /// `scale · (code − zero)`, with a byte for each group.
    Zero,
    /// `scale · code − min`, with a min of two levels, like the scale.
    Min,
}

impl WeightFormat {
    const LEAST_GROUP: usize = 16;
    const MOST_GROUP: usize = 256;
    /// The group of a format whose name has none.
    const USUAL_GROUP: usize = 128;

    pub(crate) const fn plain(bits: u8, group: usize) -> Self {
        let group = (group / Self::LEAST_GROUP) as u8;
        Self { bits, group, scales: Scales::Plain(DType::F16), shift: Shift::Middle }
    }

    /// Codes of 4 or 8 `bits`, with an f16 scale for each `group` of k: a multiple of 16, up to 256.
    /// The last group of a column may be short.
    pub fn grouped(bits: u32, group: usize) -> Result<Self> {
        if !(1..=Self::MOST_GROUP).contains(&group) || !group.is_multiple_of(Self::LEAST_GROUP) {
            return Err(Error::InvalidArgument(format!(
                "a group of {group} weights isn't one of 16, 32, 48 and so on up to 256"
            )));
        }
        Self::per_column(bits).map(|format| Self::plain(format.bits, group))
    }

    /// Codes of 4 or 8 `bits`, with one f16 scale for each column.
    pub fn per_column(bits: u32) -> Result<Self> {
        match bits {
            4 | 8 => Ok(Self::plain(bits as u8, 0)),
            _ => Err(Error::InvalidArgument(format!("codes have 4 or 8 bits, not {bits}"))),
        }
    }

    /// 2:4 sparse weights of f16, bf16 or i8: of each four along k, at most two aren't zero. A has
    /// the same type.
    pub fn sparse(dtype: DType) -> Result<Self> {
        if !matches!(dtype, DType::F16 | DType::Bf16 | DType::I8) {
            let message = format!("sparse weights are f16, bf16 or i8, not {dtype}");
            return Err(Error::InvalidArgument(message));
        }
        Ok(Self { scales: Scales::Sparse(dtype), ..Self::plain(4 * dtype.size() as u8, 0) })
    }

    /// The type of the values, if the weights are sparse.
    pub const fn sparse_type(&self) -> Option<DType> {
        if let Scales::Sparse(dtype) = self.scales { Some(dtype) } else { None }
    }

    /// Gives each group a zero point of its own, which is a code.
    pub fn with_zeros(self) -> Result<Self> {
        self.check_plain().map(|()| Self { shift: Shift::Zero, ..self })
    }

    /// Keeps the scales as f16, bf16 or f32.
    pub fn with_scale_type(self, dtype: DType) -> Result<Self> {
        if !matches!(dtype, DType::F16 | DType::Bf16 | DType::F32) {
            let message = format!("the scales of weights are f16, bf16 or f32, not {dtype}");
            return Err(Error::InvalidArgument(message));
        }
        self.check_plain().map(|()| Self { scales: Scales::Plain(dtype), ..self })
    }

    /// Whether it has no variants, and its codes can't be given as whole bytes or equal parts of them.
    pub(crate) const fn is_fixed(&self) -> bool {
        !matches!(self.scales, Scales::Plain(_)) || !self.bits.is_power_of_two()
    }

    fn check_plain(&self) -> Result<()> {
        let fixed = || Error::InvalidArgument(format!("{self} is a fixed format"));
        (!self.is_fixed()).then_some(()).ok_or_else(fixed)
    }

    /// The bits of a code. Of sparse weights, it is half those of a value.
    pub const fn bits(&self) -> u32 {
        self.bits as u32
    }

    /// The weights that share a scale, or `None` if a whole column does.
    pub const fn group(&self) -> Option<usize> {
        if self.group == 0 { None } else { Some(self.group as usize * Self::LEAST_GROUP) }
    }

    /// Whether each group has a zero point of its own.
    pub const fn has_zeros(&self) -> bool {
        matches!(self.shift, Shift::Zero)
    }

    /// The type of the scales, or of their upper level.
    pub const fn scale_type(&self) -> DType {
        match self.scales {
            Scales::Plain(dtype) => dtype,
            Scales::TwoLevel | Scales::Sparse(_) => DType::F16,
        }
    }
}

/// The names of the command line and the npm package.
#[doc(hidden)]
impl WeightFormat {
    /// One of GGUF's types, `sparse` for bf16, or the like of `int4-g64-zeros-f32` and `int8-column`.
    pub fn named(name: &str) -> Result<Self> {
        let unknown = || {
            let names = GGUF.iter().map(|it| it.name);
            Error::unknown("format", name, names.chain(["sparse", "the like of int4-g64-zeros"]))
        };
        let lower = name.to_ascii_lowercase();
        let Some(rest) = lower.strip_prefix("int") else {
            let gguf = GGUF.iter().find(|it| it.name == lower).map(|it| it.format);
            return if lower == "sparse" {
                Self::sparse(DType::Bf16)
            } else {
                gguf.ok_or_else(unknown)
            };
        };
        let mut words = rest.split('-').peekable();
        let bits = words.next().and_then(|it| it.parse().ok()).ok_or_else(unknown)?;
        let format = match words.next_if(|it| *it == "column" || it.starts_with('g')) {
            Some("column") => Self::per_column(bits),
            Some(group) => Self::grouped(bits, group[1..].parse().map_err(|_| unknown())?),
            None => Self::grouped(bits, Self::USUAL_GROUP),
        };
        words.try_fold(format?, |format, word| match word {
            "zeros" => format.with_zeros(),
            _ => format.with_scale_type(word.parse().map_err(|_| unknown())?),
        })
    }

    pub fn name(&self) -> String {
        if let Some(name) = self.gguf().map(|it| it.name).or(self.sparse_type().map(|_| "sparse")) {
            return name.into();
        }
        let group = self.group().map_or("column".into(), |it| format!("g{it}"));
        let words = [
            Some(format!("int{}", self.bits)),
            (self.group() != Some(Self::USUAL_GROUP)).then_some(group),
            self.has_zeros().then(|| "zeros".into()),
            (self.scale_type() != DType::F16).then(|| self.scale_type().to_string()),
        ];
        words.into_iter().flatten().collect::<Vec<_>>().join("-")
    }
}

/// The tuning file's keys have this text.
impl std::fmt::Display for WeightFormat {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (bits, zeros) = (self.bits, if self.has_zeros() { " and zeros" } else { "" });
        let groups = self.group().map_or("columns".into(), |it| format!("groups of {it}"));
        match self.scales {
            Scales::Sparse(dtype) => write!(f, "2:4 sparse {dtype}"),
            _ if self.is_fixed() => f.write_str(&self.name().to_ascii_uppercase()),
            _ => write!(f, "int{bits} with {} scales{zeros} for {groups}", self.scale_type()),
        }
    }
}
