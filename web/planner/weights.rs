//! Quantised and sparse weights: their formats by name, and what they are made from.

use anygemm_core::internal::arrays::Array;
use anygemm_core::{DType, Import, Result, WeightFormat, Weights};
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
    /// `halves` or `alternate-columns`.
    split: Option<String>,
}

/// What may come with codes or blocks.
pub struct Companions {
    pub scales: Vec<f32>,
    pub zeros: Vec<u8>,
    pub float_zeros: Option<Vec<f32>>,
    pub group_indices: Option<Vec<i32>>,
    pub outer_scales: Option<Vec<f32>>,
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
    /// The weights, or the two that they are split into.
    pub fn parts(&self, data: &[u8], with: &Companions) -> Result<Vec<Weights>> {
        let whole = self.pack(data, with)?;
        match self.split.as_deref() {
            None => Ok(vec![whole]),
            Some("halves") => whole.halves().map(Vec::from),
            Some(_) => whole.alternate_columns().map(Vec::from),
        }
    }

    fn pack(&self, data: &[u8], with: &Companions) -> Result<Weights> {
        let values = self.layout.array()?;
        // This refuses a shape that weights can't have.
        self.format.array(&values)?;
        let (layout, format) = (values.layout(), self.format.resolve(values.layout().dtype())?);
        let [outer, inner] = layout.batches();
        let shape = [outer.saturating_mul(inner), layout.rows(), layout.cols()];
        let mut import = match (&self.kind, self.format.name.as_deref(), &with.float_zeros) {
            (Kind::Values, Some("sparse"), _) => return Weights::compress(data, layout),
            (Kind::Values, Some("pruned"), _) => return Weights::prune(data, layout),
            (Kind::Values, ..) => return Weights::quantize(format, data, layout),
            (Kind::Blocks, ..) => Import::gguf(format, shape, data),
            (Kind::Codes, _, None) => Import::codes(format, shape, data, &with.scales, &with.zeros),
            (Kind::Codes, _, Some(zeros)) => {
                Import::codes_with_float_zeros(format, shape, data, &with.scales, zeros)
            }
        }?;
        if let Some(indices) = &with.group_indices {
            import = import.with_group_indices(indices)?;
        }
        if let Some(scales) = &with.outer_scales {
            import = import.with_outer_scales(scales)?;
        }
        import.pack()
    }
}
