//! The formats of quantised and of sparse weights.

use crate::internal::table::Table;
use crate::weights::GGUF;
use crate::{DType, Error, Result};

/// How the weights of B are quantised: `weight = scale · (code − zero)`, with one scale for each
/// *group* of neighbours along k in a column.
///
/// Codes are unsigned. Without zero points, the zero is the middle code, such as 8 or 128. The formats that
/// have names may also look a code up in a table, subtract a minimum, or have scales of two levels.
///
/// [Sparse](Self::sparse) weights have no scales: they keep two of every four values as they are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct WeightFormat {
    pub(crate) bits: u8,
    /// In units of [`Self::GROUP_UNIT`]. Zero stands for a whole column.
    pub(crate) group: u8,
    pub(crate) values: Values,
    pub(crate) scales: Scales,
    pub(crate) shift: Shift,
    /// Whether each column has one more scale, for all its groups.
    pub(crate) outer: bool,
    /// Whether k has been sorted, so that the members of each group are neighbours.
    pub(crate) sorted: bool,
    /// Tells apart GGUF's types whose blocks become the same codes and scales. It is zero for others.
    pub(crate) twin: u8,
}

/// What a code means.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Values {
    /// The whole number that it is.
    Whole,
    /// An entry of this table.
    Table(Table),
    /// An E4M3 float.
    Fp8,
}

/// How a group's scale is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Scales {
    /// As it is.
    Plain(DType),
    /// As a signed byte, which multiplies a float that several groups share.
    TwoLevel,
    /// Likewise, but as the low nibble of a byte whose high nibble is the min.
    Nibbles,
    /// There are none. The weights are 2:4 sparse values of this type.
    Sparse(DType),
}

/// What moves a group's codes so that they straddle zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Shift {
    /// `scale · (code − middle)`. Tables and floats straddle zero as they are.
    Middle,
    /// `scale · (code − zero)`, with a byte for each group.
    Zero,
    /// The same, with a zero of the scale's type.
    FloatZero,
    /// `scale · code + min`, with a min that is stored as the scale is.
    Min,
}

impl WeightFormat {
    /// bitsandbytes' 4-bit NormalFloat, in groups of 64 with f32 scales.
    pub const NF4: Self = Self { scales: Scales::Plain(DType::F32), ..Self::table(Table::Nf4, 64) };
    /// E4M3 floats in groups of 128, with f32 scales.
    pub const FP8: Self =
        Self { values: Values::Fp8, scales: Scales::Plain(DType::F32), ..Self::plain(8, 128) };

    const GROUP_UNIT: usize = 8;
    const LEAST_GROUP: usize = 16;
    const MOST_GROUP: usize = 256;
    /// The group of whole numbers whose name has none.
    const USUAL_GROUP: usize = 128;

    pub(crate) const fn plain(bits: u8, group: usize) -> Self {
        Self {
            bits,
            group: (group / Self::GROUP_UNIT) as u8,
            values: Values::Whole,
            scales: Scales::Plain(DType::F16),
            shift: Shift::Middle,
            outer: false,
            sorted: false,
            twin: 0,
        }
    }

    pub(crate) const fn table(table: Table, group: usize) -> Self {
        let bits = table.values().len().ilog2() as u8;
        Self { values: Values::Table(table), ..Self::plain(bits, group) }
    }

    /// Codes of 2, 4 or 8 `bits`, with an f16 scale for each `group` of k: a multiple of 16, up to 256.
    /// The last group of a column may be short.
    pub fn grouped(bits: u32, group: usize) -> Result<Self> {
        Self::per_column(bits)?.with_group(Some(group))
    }

    /// Codes of 2, 4 or 8 `bits`, with one f16 scale for each column.
    pub fn per_column(bits: u32) -> Result<Self> {
        match bits {
            2 | 4 | 8 => Ok(Self::plain(bits as u8, 0)),
            _ => Err(Error::InvalidArgument(format!("codes have 2, 4 or 8 bits, not {bits}"))),
        }
    }

    /// Has a scale for each `group` of k, as [`grouped`](Self::grouped) does, or else for each column.
    pub fn with_group(self, group: Option<usize>) -> Result<Self> {
        let fits = |it: &usize| {
            (1..=Self::MOST_GROUP).contains(it) && it.is_multiple_of(Self::LEAST_GROUP)
        };
        if let Some(group) = group.filter(|it| !fits(it)) {
            return Err(Error::InvalidArgument(format!(
                "a group of {group} weights isn't one of 16, 32, 48 and so on up to 256"
            )));
        }
        let group = (group.unwrap_or(0) / Self::GROUP_UNIT) as u8;
        self.check_variants().map(|()| Self { group, ..self })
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
        self.check_whole().map(|()| Self { shift: Shift::Zero, ..self })
    }

    /// Gives each group a zero point of its own, which is a float of the scales' type.
    pub fn with_float_zeros(self) -> Result<Self> {
        self.check_whole().map(|()| Self { shift: Shift::FloatZero, ..self })
    }

    /// Keeps the scales as f16, bf16 or f32.
    pub fn with_scale_type(self, dtype: DType) -> Result<Self> {
        if !matches!(dtype, DType::F16 | DType::Bf16 | DType::F32) {
            let message = format!("the scales of weights are f16, bf16 or f32, not {dtype}");
            return Err(Error::InvalidArgument(message));
        }
        self.check_variants().map(|()| Self { scales: Scales::Plain(dtype), ..self })
    }

    /// Whether codes and scales that are given as such can be weights of this format.
    pub(crate) const fn takes_codes(&self) -> bool {
        matches!(self.scales, Scales::Plain(_))
            && !matches!(self.shift, Shift::Min)
            && self.bits.is_power_of_two()
            && self.twin == 0
    }

    /// Whether other groups and types of scales make formats too. GGUF's own tables have no variants.
    fn has_variants(&self) -> bool {
        self.takes_codes() && !matches!(self.values, Values::Table(it) if it != Table::Nf4)
    }

    fn check_variants(&self) -> Result<()> {
        let fixed = || Error::InvalidArgument(format!("{self} is a fixed format"));
        self.has_variants().then_some(()).ok_or_else(fixed)
    }

    fn check_whole(&self) -> Result<()> {
        self.check_variants()?;
        let refusal = || Error::InvalidArgument(format!("{self} can't have zero points"));
        (self.values == Values::Whole).then_some(()).ok_or_else(refusal)
    }

    /// The bits of a code. Of sparse weights, it is half those of a value.
    pub const fn bits(&self) -> u32 {
        self.bits as u32
    }

    /// The weights that share a scale, or `None` if a whole column does.
    pub const fn group(&self) -> Option<usize> {
        if self.group == 0 { None } else { Some(self.group as usize * Self::GROUP_UNIT) }
    }

    /// Whether each group has a zero point of its own.
    pub const fn has_zeros(&self) -> bool {
        matches!(self.shift, Shift::Zero | Shift::FloatZero)
    }

    /// The type of the scales, or of their upper level.
    pub const fn scale_type(&self) -> DType {
        match self.scales {
            Scales::Plain(dtype) => dtype,
            Scales::TwoLevel | Scales::Nibbles | Scales::Sparse(_) => DType::F16,
        }
    }
}

/// The names of the command line and the npm package.
#[doc(hidden)]
impl WeightFormat {
    /// The formats whose names may go on with words for their variants.
    const STEMS: [(&str, Self); 5] = [
        ("int2", Self::plain(2, Self::USUAL_GROUP)),
        ("int4", Self::plain(4, Self::USUAL_GROUP)),
        ("int8", Self::plain(8, Self::USUAL_GROUP)),
        ("nf4", Self::NF4),
        ("fp8", Self::FP8),
    ];

    /// One of GGUF's types, `sparse` for bf16, or the like of `nf4`, `int4-g64-zeros-f32` and `int8-column`.
    pub fn named(name: &str) -> Result<Self> {
        Self::named_or(name, &[])
    }

    /// An unknown name's error also lists these `others`.
    pub(crate) fn named_or(name: &str, others: &[&'static str]) -> Result<Self> {
        let unknown = || {
            let names = GGUF.iter().map(|it| it.name).chain(Self::STEMS.map(|it| it.0));
            let names = names.chain(["sparse", "the like of int4-g64-zeros"]);
            Error::unknown("format", name, names.chain(others.iter().copied()))
        };
        let lower = name.to_ascii_lowercase();
        let mut words = lower.split('-');
        let first = words.next().unwrap_or_default();
        let Some((_, stem)) = Self::STEMS.into_iter().find(|it| it.0 == first) else {
            let gguf = GGUF.iter().find(|it| it.name == lower).map(|it| it.format);
            return if lower == "sparse" {
                Self::sparse(DType::Bf16)
            } else {
                gguf.ok_or_else(unknown)
            };
        };
        words.try_fold(stem, |format, word| match (word, word.strip_prefix('g')) {
            ("column", _) => format.with_group(None),
            ("zeros", _) => format.with_zeros(),
            ("floatzeros", _) => format.with_float_zeros(),
            ("sorted", _) => Ok(Self { sorted: true, ..format }),
            (_, Some(group)) => format.with_group(Some(group.parse().map_err(|_| unknown())?)),
            _ => format.with_scale_type(word.parse().map_err(|_| unknown())?),
        })
    }

    pub fn name(&self) -> String {
        if let Some(name) = self.gguf().map(|it| it.name).or(self.sparse_type().map(|_| "sparse")) {
            return name.into();
        }
        let (name, stem) = self.stem();
        let group = self.group().map_or("column".into(), |it| format!("g{it}"));
        let words = [
            Some(name.into()),
            (self.group != stem.group).then_some(group),
            (self.shift == Shift::Zero).then(|| "zeros".into()),
            (self.shift == Shift::FloatZero).then(|| "floatzeros".into()),
            (self.scales != stem.scales).then(|| self.scale_type().to_string()),
            self.sorted.then(|| "sorted".into()),
        ];
        words.into_iter().flatten().collect::<Vec<String>>().join("-")
    }

    /// Whether the weights are sorted along k, as [`Import::with_group_indices`](crate::Import) leaves them.
    pub const fn is_sorted(&self) -> bool {
        self.sorted
    }

    fn stem(&self) -> (&'static str, Self) {
        let is_kin = |(_, it): &(_, Self)| (it.bits, it.values) == (self.bits, self.values);
        Self::STEMS.into_iter().find(is_kin).expect("only these have variants")
    }
}

/// The tuning file's keys have this text.
impl std::fmt::Display for WeightFormat {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let zeros = match self.shift {
            Shift::Zero => " and zeros",
            Shift::FloatZero => " and float zeros",
            Shift::Middle | Shift::Min => "",
        };
        let sorted = if self.sorted { "sorted " } else { "" };
        let groups = self.group().map_or("columns".into(), |it| format!("groups of {it}"));
        match self.scales {
            Scales::Sparse(dtype) => write!(f, "2:4 sparse {dtype}"),
            _ if !self.has_variants() => f.write_str(&self.name().to_ascii_uppercase()),
            _ => {
                let (name, dtype) = (self.stem().0, self.scale_type());
                write!(f, "{name} with {dtype} scales{zeros} for {sorted}{groups}")
            }
        }
    }
}
