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
    pub fn beside(self, a: DType) -> Result<Self> {
        match self {
            Self::Packed(it) if it.sparse_type().is_some() => {
                WeightFormat::sparse(a).map(Self::Packed)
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
        text.parse().map(Self::Elements).or_else(|_| WeightFormat::named(text).map(Self::Packed))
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
