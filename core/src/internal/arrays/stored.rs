//! What a matrix holds, by the names that every language uses.

use crate::{DType, Error, Result, WeightFormat};

/// What a matrix holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Stored {
    Elements(DType),
    Packed(WeightFormat),
}

impl Stored {
    pub fn dtype(self) -> Option<DType> {
        if let Self::Elements(dtype) = self { Some(dtype) } else { None }
    }

    pub fn format(self) -> Option<WeightFormat> {
        if let Self::Packed(format) = self { Some(format) } else { None }
    }

    /// What B holds beside an A of this type. The name `sparse` has no type, so such weights take A's.
    /// The name `fp8` is a type too, which it means where A can't meet quantised weights.
    pub fn beside(self, a: DType) -> Result<Self> {
        match self {
            Self::Packed(it) if it.sparse_type().is_some() => {
                WeightFormat::sparse(a).map(Self::Packed)
            }
            Self::Packed(WeightFormat::FP8)
                if !matches!(a, DType::F16 | DType::Bf16 | DType::F32) =>
            {
                Ok(Self::Elements(DType::Fp8))
            }
            _ => Ok(self),
        }
    }

    /// The values and the bytes of what a file stores as one, if files hold this.
    pub fn block(self) -> Option<(usize, usize)> {
        match self {
            Self::Elements(dtype) => Some((1, dtype.size() as usize)),
            Self::Packed(format) => format.gguf().map(|it| it.block),
        }
    }
}

impl std::str::FromStr for Stored {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let format = WeightFormat::named_or(text, &["a type such as f16 or bf16"]);
        format.map(Self::Packed).or_else(|why| text.parse().map(Self::Elements).or(Err(why)))
    }
}

impl std::fmt::Display for Stored {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Elements(dtype) => dtype.fmt(f),
            Self::Packed(format) => f.pad(&format.name()),
        }
    }
}
