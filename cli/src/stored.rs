//! What a matrix holds, and its names on the command line.

use anygemm::{DType, Layout, Result, WeightFormat};

/// The layout of a B in this format. Sparse weights take the type of A.
pub fn weights(format: WeightFormat, a: DType, k: usize, n: usize) -> Result<Layout> {
    let format = if format.sparse_type().is_some() { WeightFormat::sparse(a)? } else { format };
    Ok(Layout::weights(format, k, n))
}

/// What a matrix holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Stored {
    Elements(DType),
    Packed(WeightFormat),
}

impl Stored {
    /// 2:4 sparse weights, until [`weights`] gives them their type.
    pub fn sparse() -> Self {
        Self::Packed(WeightFormat::sparse(DType::Bf16).expect("bf16 may be sparse"))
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
    type Err = anygemm::Error;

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_name_is_refused_or_prints_as_the_same_format() {
        let names = ["int4-g48-zeros-f32", "int8-column", "q4_k", "bf16"];
        crate::damage::fuzz(&names.map(Vec::from), 10_000, |name| {
            let parsed = String::from_utf8_lossy(name).parse::<Stored>();
            parsed.inspect(|it| assert_eq!(it.to_string().parse(), Ok(*it))).is_ok()
        });
    }

    #[test]
    fn formats_parse_from_their_names() {
        for name in ["bf16", "sparse", "q6_k", "q4_0", "int4", "int8-column", "int4-g48-zeros-f32"]
        {
            assert_eq!(name.parse::<Stored>().unwrap().to_string(), name);
        }
        assert_eq!("int4".parse(), Ok(Stored::Packed(WeightFormat::grouped(4, 128).unwrap())));
        for name in ["", "int", "int3", "int4-g", "int4-g17", "int4-", "int4-i8", "q5_k"] {
            assert!(name.parse::<Stored>().is_err(), "{name}");
        }
    }
}
