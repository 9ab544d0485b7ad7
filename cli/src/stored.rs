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
            Self::Packed(format) => format.gguf_block(),
        }
    }
}

const GGUF_NAMES: [(&str, WeightFormat); 4] = [
    ("q4_0", WeightFormat::Q4_0),
    ("q8_0", WeightFormat::Q8_0),
    ("q4_k", WeightFormat::Q4_K),
    ("q6_k", WeightFormat::Q6_K),
];
const USUAL_GROUP: usize = 128;

impl std::str::FromStr for Stored {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_lowercase();
        if let Some((_, format)) = GGUF_NAMES.iter().find(|it| it.0 == text) {
            return Ok(Self::Packed(*format));
        }
        if text == "sparse" {
            return Ok(Self::sparse());
        }
        let wrong =
            || "expected a type, sparse, q4_0, q8_0, q4_k, q6_k, or the like of int4-g64-zeros";
        let Some(rest) = text.strip_prefix("int") else {
            return Ok(Self::Elements(text.parse().map_err(|_| wrong())?));
        };
        let mut words = rest.split('-').peekable();
        let bits = words.next().and_then(|it| it.parse().ok()).ok_or_else(wrong)?;
        let mut format = match words.next_if(|it| *it == "column" || it.starts_with('g')) {
            Some("column") => WeightFormat::per_column(bits),
            Some(group) => WeightFormat::grouped(bits, group[1..].parse().map_err(|_| wrong())?),
            None => WeightFormat::grouped(bits, USUAL_GROUP),
        };
        for word in words {
            format = match word {
                "zeros" => format.and_then(WeightFormat::with_zeros),
                _ => {
                    let dtype = word.parse().map_err(|_| wrong())?;
                    format.and_then(|it| it.with_scale_type(dtype))
                }
            };
        }
        format.map(Self::Packed).map_err(|it| it.to_string())
    }
}

impl std::fmt::Display for Stored {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let format = match self {
            Self::Elements(dtype) => return dtype.fmt(f),
            Self::Packed(format) if format.sparse_type().is_some() => return f.pad("sparse"),
            Self::Packed(format) => format,
        };
        if let Some((name, _)) = GGUF_NAMES.iter().find(|it| it.1 == *format) {
            return f.pad(name);
        }
        let words = [
            Some(format!("int{}", format.bits())),
            match format.group() {
                Some(USUAL_GROUP) => None,
                group => Some(group.map_or("column".into(), |it| format!("g{it}"))),
            },
            format.has_zeros().then(|| "zeros".into()),
            Some(format.scale_type()).filter(|&it| it != DType::F16).map(|it| it.to_string()),
        ];
        f.pad(&words.into_iter().flatten().collect::<Vec<_>>().join("-"))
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
