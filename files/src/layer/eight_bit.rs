//! A `weight` of fp8 or i8, with scales for the tensor, for each column, or for blocks.

use anygemm_core::{DType, WeightFormat};
use anyhow::{Context, Result, bail, ensure};

use super::codes::Codes;
use super::scales::{Grid, Scales, Values};
use super::{Layer, Parts, compressed};
use crate::config::Config;
use crate::raw::{Bytes, Kind};

/// The names of fp8's scales, all of which multiply: that of most tools, that of DeepSeek's models and of
/// transformers, that of DeepSeek's own code, ComfyUI's and Mistral's.
const NAMES: [&str; 5] =
    ["weight_scale", "weight_scale_inv", "scale", "scale_weight", "qscale_weight"];

pub fn read(parts: &Parts<'_>, config: &Config) -> Result<Layer> {
    let weight = parts.get("weight")?;
    let is_fp8 = weight.kind == Kind::of(DType::Fp8);
    let key = NAMES.into_iter().find(|it| parts.has(it)).unwrap_or("weight_scale");
    if parts.has(key) {
        ensure!(
            is_fp8 || weight.kind == Kind::of(DType::I8),
            "{}, and anygemm applies such a scale only to fp8 (E4M3) and i8, not to {}",
            parts.shown(key),
            weight.kind
        );
    }
    match is_fp8 {
        true => parts.only(&["weight", key, "weight_zero_point"])?,
        false => parts.only(&["weight", "weight_scale", "weight_zero_point", "weight_g_idx"])?,
    }
    let scale = parts.get(key)?;
    if let Some(meaning) = config.text("weight_scale_semantics") {
        bail!(
            "config.json's weight_scale_semantics is {meaning}, and anygemm reads only scales that multiply"
        );
    }

    let grid = Grid::of(&scale.shape, &weight.shape, &config.blocks())
        .with_context(|| parts.shown(key))?;
    ensure!(
        parts.is_linear
            || grid.n != grid.k
            || scale.shape.len() >= weight.shape.len()
            || grid.block[0] == grid.n,
        "{}, which may be for the rows or for the columns",
        parts.shown(key)
    );
    let values = match scale.kind {
        Kind::E8m0 | Kind::U8 if is_fp8 => {
            Values::coded(scale.bytes()?, &Kind::E8m0, 1.0, DType::Bf16)
        }
        _ => Values::floats(scale.bytes()?, &scale.kind)?,
    };
    let bytes = weight.bytes()?;
    if is_fp8 {
        let zeros = parts.optional("weight_zero_point")?.map(|it| it.values()).transpose()?;
        ensure!(
            zeros.iter().flatten().all(|&it| it == 0.0),
            "it is fp8 with zero points that aren't 0"
        );
        // A scale for each element of the last axis says that this axis is n.
        if grid.block == [grid.n, 1] && grid.k > 1 {
            return k_first(&weight.shape, bytes, values, grid);
        }
        let scales = Scales::new(values, grid)?;
        return Layer::new(WeightFormat::FP8, &weight.shape, Codes::Fp8(bytes), scales, None);
    }
    let zeros = compressed::zeros(parts, config, 8, &scale.shape, &grid)?;
    compressed::check_indices(parts, config, 8, &grid)?;
    let scales = Scales::new(values, grid)?;
    Layer::new(WeightFormat::per_column(8)?, &weight.shape, Codes::Signed(bytes), scales, zeros)?
        .with_groups(parts, "weight_g_idx")
}

/// The layer of fp8 whose last axis is n, given its shape and its grid as if that axis were k.
pub fn k_first(shape: &[usize], bytes: Bytes, values: Values, grid: Grid) -> Result<Layer> {
    let grid = grid.transposed();
    ensure!(grid.n.is_multiple_of(4), "its last axis is n, which must then be a multiple of 4");
    let shape = [&shape[..shape.len() - 2], &[grid.n, grid.k]].concat();
    let layer = Layer::new(
        WeightFormat::FP8,
        &shape,
        Codes::Rows(bytes),
        Scales::new(values, grid)?,
        None,
    )?;
    Ok(Layer { is_k_first: true, ..layer })
}
