//! bitsandbytes' NF4. Its blocks are cut from the flattened matrix.

use anygemm_core::internal::table::Table;
use anygemm_core::{DType, WeightFormat};
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::codes::Codes;
use super::scales::{Grid, Scales, Values};
use super::{Layer, Parts};
use crate::config::Config;
use crate::raw::Kind;

const STATE: &str = "weight.quant_state.bitsandbytes__nf4";
const SCALES: &str = "weight.absmax";
const TABLE: &str = "weight.quant_map";
const PLAIN: [&str; 4] = ["weight", STATE, SCALES, TABLE];
const NESTED: [&str; 2] = ["weight.nested_absmax", "weight.nested_quant_map"];
const FLOATS: Kind = Kind::of(DType::F32);

/// The JSON that the tensor [`STATE`] holds.
#[derive(Deserialize)]
struct State {
    quant_type: String,
    blocksize: usize,
    shape: [u32; 2],
    nested_blocksize: Option<usize>,
    nested_offset: Option<f64>,
    nested_dtype: Option<String>,
}

pub fn read(parts: &Parts<'_>, _: &Config) -> Result<Layer> {
    ensure!(
        !parts.has("weight.quant_state.bitsandbytes__fp4"),
        "it is bitsandbytes' FP4, and anygemm reads only its NF4"
    );
    let state: State = serde_json::from_slice(&parts.get(STATE)?.bytes()?)
        .context("its quant_state is damaged")?;
    let ([n, k], depth) = (state.shape.map(|it| it as usize), state.blocksize);
    ensure!(
        state.quant_type == "nf4" && depth.is_power_of_two() && n * k > 0,
        "its quant_state is damaged"
    );
    let table = parts.exactly(TABLE, FLOATS, &[16])?.values()?;
    let is_nf4 = table
        .iter()
        .zip(Table::Nf4.values())
        .all(|(found, &it)| (found - f64::from(it)).abs() < 1e-6);
    ensure!(is_nf4, "its quant_map isn't NF4's");
    // For sharded training the bytes may pass as floats.
    let bytes = parts.get("weight")?.bytes()?;
    ensure!(
        bytes.len() == (n * k).div_ceil(2),
        "{}, but its quant_state has {n}×{k} weights",
        parts.shown("weight")
    );

    let blocks = (n * k).div_ceil(depth);
    let values = match (state.nested_blocksize, state.nested_offset, state.nested_dtype.as_deref())
    {
        (None, None, None) => {
            parts.only(&PLAIN)?;
            Values::Floats(parts.exactly(SCALES, FLOATS, &[blocks])?.bytes()?, DType::F32)
        }
        (Some(block), Some(offset), Some("float32")) if block.is_power_of_two() => {
            parts.only(&[&PLAIN[..], &NESTED].concat())?;
            Values::Nested {
                bytes: parts.exactly(SCALES, Kind::U8, &[blocks])?.bytes()?,
                outer: parts.exactly(NESTED[0], FLOATS, &[blocks.div_ceil(block)])?.bytes()?,
                table: Box::new(bytemuck::pod_read_unaligned(
                    &parts.exactly(NESTED[1], FLOATS, &[256])?.bytes()?,
                )),
                block,
                offset: offset as f32,
            }
        }
        _ => bail!("its quant_state has a double quantisation that anygemm doesn't know"),
    };
    ensure!(
        k.is_multiple_of(16),
        "its blocks run on from one column into the next, and its k of {k} is no multiple of 16"
    );
    let scales = Scales::new(values, Grid { n, k, block: [1, depth], strides: None })?;
    Layer::new(WeightFormat::NF4, &[n, k], Codes::HighFirst(bytes), scales, None)
}
