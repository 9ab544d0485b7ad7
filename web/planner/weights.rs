//! Quantised and sparse weights: their formats by name, and what they are made from.

use anygemm_core::internal::arrays::Array;
use anygemm_core::{DType, Result, WeightFormat, Weights};
use serde::Deserialize;

use crate::view::Given;

/// A format with a name, or else one of codes and scales.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Format {
    name: Option<String>,
    bits: Option<u32>,
    group: Option<usize>,
    #[serde(default)]
    zeros: bool,
    scale_type: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Values,
    Blocks,
    Codes,
}

#[derive(Deserialize)]
pub struct Unpacked {
    kind: Kind,
    layout: Given,
    format: Format,
}

impl Format {
    /// Sparse weights keep the type of their `values`.
    fn resolve(&self, values: DType) -> Result<WeightFormat> {
        match self.name.as_deref() {
            Some("sparse" | "pruned") => WeightFormat::sparse(values),
            Some(name) => WeightFormat::named(name),
            None => {
                let bits = self.bits.unwrap_or(0);
                let mut format = match self.group {
                    Some(group) => WeightFormat::grouped(bits, group)?,
                    None => WeightFormat::per_column(bits)?,
                };
                if let Some(dtype) = &self.scale_type {
                    format = format.with_scale_type(dtype.parse()?)?;
                }
                if self.zeros { format.with_zeros() } else { Ok(format) }
            }
        }
    }

    /// Where the weights lie that were packed from an array of this type and shape.
    pub fn array(&self, values: &Array) -> Result<Array> {
        Array::weights(self.resolve(values.layout().dtype())?, &values.shape)
    }
}

impl Unpacked {
    pub fn pack(&self, data: &[u8], scales: &[f32], zeros: &[u8]) -> Result<Weights> {
        let values = self.layout.array()?;
        // This refuses a shape that weights can't have.
        self.format.array(&values)?;
        let (layout, format) = (values.layout(), self.format.resolve(values.layout().dtype())?);
        let [outer, inner] = layout.batches();
        let shape = [outer.saturating_mul(inner), layout.rows(), layout.cols()];
        match (&self.kind, self.format.name.as_deref()) {
            (Kind::Values, Some("sparse")) => Weights::compress(data, layout),
            (Kind::Values, Some("pruned")) => Weights::prune(data, layout),
            (Kind::Values, _) => Weights::quantize(format, data, layout),
            (Kind::Blocks, _) => Weights::from_gguf(format, shape, data),
            (Kind::Codes, _) => Weights::from_codes(format, shape, data, scales, zeros),
        }
    }
}
