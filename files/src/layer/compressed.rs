//! compressed-tensors' layers that have a `weight_packed`.

use anygemm_core::DType;
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::codes::Codes;
use super::scales::{Grid, Scales, Values};
use super::zeros::{Order, Zeros};
use super::{Layer, Parts, fp4, whole_format};
use crate::config::Config;
use crate::raw::Kind;

pub fn read(parts: &Parts<'_>, config: &Config) -> Result<Layer> {
    let known =
        ["pack-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mixed-precision"];
    if let Some(format) = config.text("format").filter(|it| !known.contains(&&it[..])) {
        bail!(
            "compressed-tensors' format is {format}, and anygemm reads weight_packed only for {}",
            known.join(", ")
        );
    }
    let packed = parts.get("weight_packed")?;
    if packed.kind == Kind::U8 {
        return fp4::compressed(parts);
    }
    parts.only(&[
        "weight_packed",
        "weight_scale",
        "weight_shape",
        "weight_zero_point",
        "weight_g_idx",
    ])?;
    let stated = parts.get("weight_shape")?;
    ensure!(
        stated.shape == [packed.shape.len()],
        "{}, and {}",
        parts.shown("weight_shape"),
        parts.shown("weight_packed")
    );
    let shape: Vec<_> = stated.values()?.into_iter().map(|it| it as usize).collect();
    let (&[ref outer @ .., k], &[.., _, words]) = (&shape[..], &packed.shape[..]) else {
        bail!("it isn't a matrix")
    };
    let format = whole_format(config, |bits| k.saturating_mul(bits).div_ceil(32) == words)
        .with_context(|| format!("{}, for a k of {k}", parts.shown("weight_packed")))?;
    let packed =
        parts.exactly("weight_packed", Kind::of(DType::I32), &[outer, &[words]].concat())?;

    let scale = parts.get("weight_scale")?;
    let grid = Grid::of(&scale.shape, &shape, &config.blocks())
        .with_context(|| parts.shown("weight_scale"))?;
    let scales = Scales::new(Values::floats(scale.bytes()?, &scale.kind)?, grid)?;
    let zeros = zeros(parts, config, format.bits() as usize, &scale.shape, &grid)?;
    check_indices(parts, config, format.bits() as usize, &grid)?;
    let codes = Codes::Columns(packed.bytes()?, 4 * words);
    Layer::new(format, &shape, codes, scales, zeros)?.with_groups(parts, "weight_g_idx")
}

/// Whether config.json says this of every kind of layer that has these bits and groups.
fn says(config: &Config, bits: usize, grid: &Grid, what: impl Fn(&Value) -> bool) -> bool {
    let has_bits = |it: &&Value| it["num_bits"].as_u64().is_none_or(|own| own == bits as u64);
    let has_groups = |it: &&Value| {
        let group = it["group_size"].as_u64().map_or(grid.k, |own| grid.k.min(own as usize));
        it["type"] != "float" && group == grid.block[1]
    };
    let mut schemes: Vec<_> = config.schemes().into_iter().filter(has_bits).collect();
    if schemes.iter().any(has_groups) {
        schemes.retain(|it| has_groups(it));
    }
    !schemes.is_empty() && schemes.into_iter().all(what)
}

/// Refuses a layer that was reordered, and lacks the order.
pub fn check_indices(parts: &Parts<'_>, config: &Config, bits: usize, grid: &Grid) -> Result<()> {
    let is_sorted = |it: &Value| it["actorder"] == "group" || it["actorder"] == true;
    ensure!(
        parts.has("weight_g_idx") || !says(config, bits, grid, is_sorted),
        "config.json says actorder, but its companion weight_g_idx is missing"
    );
    Ok(())
}

/// The zero points of codes of `bits`, whose scales have this shape.
pub fn zeros(
    parts: &Parts<'_>,
    config: &Config,
    bits: usize,
    scales: &[usize],
    grid: &Grid,
) -> Result<Option<Zeros>> {
    const KEY: &str = "weight_zero_point";
    let Some(raw) = parts.optional(KEY)? else {
        let is_needed = says(config, bits, grid, |it| it["symmetric"] == false);
        ensure!(
            !is_needed,
            "config.json says that it isn't symmetric, but its companion {KEY} is missing"
        );
        return Ok(None);
    };
    if let (Some(DType::I32), &[ref batches @ .., n, groups]) = (raw.kind.dtype(), scales)
        && n == grid.n
    {
        let shape = [batches, &[n.div_ceil(32 / bits), groups]].concat();
        let bytes = parts.exactly(KEY, Kind::of(DType::I32), &shape)?.bytes()?;
        return Ok(Some(Zeros { bytes, bits, order: Order::Compressed }));
    }
    let bytes = parts.exactly(KEY, Kind::of(DType::I8), scales)?.bytes()?;
    let is_code = |&byte: &u8| matches!(byte as i8 >> (bits - 1), 0 | -1);
    ensure!(bytes.iter().all(is_code), "its zero points aren't codes of {bits} bits");
    Ok(Some(Zeros { bytes, bits, order: Order::Signed }))
}

/// Refuses weights that were rotated on the understanding that the activations will be.
pub fn check_transforms(config: &Config) -> Result<()> {
    let groups = config.get("transform_config")["config_groups"].as_object();
    let mut steps = groups
        .into_iter()
        .flat_map(|it| it.values())
        .filter_map(|it| it["apply"].as_array())
        .flatten();
    ensure!(
        !steps.any(|it| it["location"] == "input" || it["location"] == "output"),
        "config.json's transform_config rotates the activations of layers, which anygemm doesn't"
    );
    Ok(())
}
