//! MXFP4 and NVFP4. In each of their layouts, neighbours along k share a byte, with the first in its low nibble.

use anygemm_core::{DType, WeightFormat};
use anyhow::{Result, bail, ensure};

use super::codes::Codes;
use super::scales::{Grid, Scales, Values};
use super::{Layer, Parts};
use crate::config::Config;
use crate::raw::Kind;

/// The formats' table has twice the values of E2M1.
const UNIT: f64 = 0.5;

/// gpt-oss: `blocks` of [experts, n, k / 32, 16], and their `scales`.
pub fn blocks(parts: &Parts<'_>, _: &Config) -> Result<Layer> {
    parts.only(&["weight_blocks", "weight_scales"])?;
    let &[ref outer @ .., groups, 16] = &parts.get("weight_blocks")?.shape[..] else {
        bail!("{}, not blocks of 16 bytes", parts.shown("weight_blocks"))
    };
    layer(
        parts,
        WeightFormat::MXFP4,
        ["weight_blocks", "weight_scales"],
        &[outer, &[16 * groups]].concat(),
    )
}

/// ModelOpt's NVFP4, whose outer scale multiplies.
pub fn modelopt(parts: &Parts<'_>, _: &Config) -> Result<Layer> {
    parts.only(&["weight", "weight_scale", "weight_scale_2"])?;
    let shape = &parts.get("weight")?.shape;
    layer(parts, WeightFormat::NVFP4, ["weight", "weight_scale"], shape)?.with_outer(
        parts,
        "weight_scale_2",
        |it| it,
    )
}

/// compressed-tensors' MXFP4, and its NVFP4, whose outer scale divides.
pub fn compressed(parts: &Parts<'_>) -> Result<Layer> {
    let (keys, shape) = (["weight_packed", "weight_scale"], &parts.get("weight_packed")?.shape);
    if matches!(parts.get(keys[1])?.kind, Kind::U8 | Kind::E8m0) {
        return parts.only(&keys).and_then(|()| layer(parts, WeightFormat::MXFP4, keys, shape));
    }
    parts.only(&[keys[0], keys[1], "weight_global_scale"])?;
    layer(parts, WeightFormat::NVFP4, keys, shape)?.with_outer(
        parts,
        "weight_global_scale",
        f32::recip,
    )
}

/// `shape` is that of the codes, with the bytes of a column last.
fn layer(
    parts: &Parts<'_>,
    format: WeightFormat,
    [codes, scales]: [&str; 2],
    shape: &[usize],
) -> Result<Layer> {
    let (raw, group) = (parts.get(codes)?, format.group().expect("FP4 has groups"));
    let &[ref batches @ .., n, bytes] = shape else { bail!("it isn't a matrix") };
    let (k, groups) = (2 * bytes, 2 * bytes / group);
    ensure!(
        raw.kind == Kind::U8 && k.is_multiple_of(group),
        "{}, not the bytes of whole groups of {format}",
        parts.shown(codes)
    );
    let (stored, meant) = match format {
        WeightFormat::NVFP4 => (Kind::of(DType::Fp8), Kind::of(DType::Fp8)),
        _ if parts.get(scales)?.kind == Kind::E8m0 => (Kind::E8m0, Kind::E8m0),
        _ => (Kind::U8, Kind::E8m0),
    };
    let coded = parts.exactly(scales, stored, &[batches, &[n, groups]].concat())?.bytes()?;
    let grid = Grid { n, k, block: [1, group], strides: Some([n * groups, groups, 1]) };
    let scales = Scales::new(Values::coded(coded, &meant, UNIT, format.scale_type()), grid)?;
    Layer::new(
        format,
        &[batches, &[n, k]].concat(),
        Codes::Columns(raw.bytes()?, bytes),
        scales,
        None,
    )
}
