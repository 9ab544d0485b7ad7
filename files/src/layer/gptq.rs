//! GPTQ and AWQ, whose layers have the same names: `qweight`, `qzeros` and `scales`.

use anygemm_core::DType;
use anyhow::{Context, Result, bail, ensure};

use super::codes::Codes;
use super::scales::{Grid, Scales, Values, block_extent};
use super::zeros::{Offset, Order, Zeros};
use super::{Layer, Parts, whole_format};
use crate::config::Config;
use crate::raw::Kind;

const WORDS: Kind = Kind::of(DType::I32);

pub fn read(parts: &Parts<'_>, config: &Config) -> Result<Layer> {
    let (codes, scales) = (parts.get("qweight")?, parts.get("scales")?);
    let (&[rows, cols], &[groups, n]) = (&codes.shape[..], &scales.shape[..]) else {
        bail!(
            "{} and {}, which aren't both matrices",
            parts.shown("qweight"),
            parts.shown("scales")
        )
    };
    let is_awq = config.method.as_ref().map_or(cols != n, |it| it == "awq");
    let order = if is_awq {
        check_gemm(config).map(|()| Order::Awq)?
    } else {
        Order::Gptq(offset(config)?)
    };
    let indices: &[_] = if is_awq { &[] } else { &["g_idx"] };
    parts.only(&[&["qweight", "qzeros", "scales"], indices].concat())?;

    let across = parts.get("qzeros")?.shape.last().copied().unwrap_or(0);
    let fits =
        |bits: usize| (!is_awq || bits == 4) && n.saturating_mul(bits).div_ceil(32) == across;
    let format = whole_format(config, fits)
        .with_context(|| format!("{} and {}", parts.shown("qzeros"), parts.shown("scales")))?;
    let bits = format.bits() as usize;
    let zeros =
        Zeros { bytes: parts.exactly("qzeros", WORDS, &[groups, across])?.bytes()?, bits, order };
    check_symmetric(config, &zeros)?;
    let (k, codes) = if is_awq {
        ensure!(n.is_multiple_of(8), "{}, whose columns don't fill words", parts.shown("scales"));
        (rows, Codes::Awq(parts.exactly("qweight", WORDS, &[rows, across])?.bytes()?))
    } else {
        // GPTQModel pads the last word of a column, and g_idx has the true k.
        let stated =
            parts.optional("g_idx")?.map(|it| it.count()).filter(|k| k.div_ceil(32 / bits) == rows);
        (
            stated.unwrap_or(rows * (32 / bits)),
            Codes::Gptq(parts.exactly("qweight", WORDS, &[rows, n])?.bytes()?),
        )
    };

    let depth = block_extent(k, groups, &config.blocks()[1])?;
    ensure!(
        is_awq
            || groups == 1
            || parts.has("g_idx")
            || config.get("desc_act") != true
            || config.get("static_groups") == true,
        "config.json says desc_act, but its companion g_idx is missing"
    );
    let grid = Grid { n, k, block: [1, depth], strides: Some([0, 1, n]) };
    let scales = Scales::new(Values::floats(scales.bytes()?, &scales.kind)?, grid)?;
    Layer::new(format, &[n, k], codes, scales, Some(zeros))?.with_groups(parts, "g_idx")
}

/// Symmetric weights have the middle code as every zero point, which gives away a wrong version.
fn check_symmetric(config: &Config, zeros: &Zeros) -> Result<()> {
    let Order::Gptq(offset) = zeros.order else { return Ok(()) };
    let field = (1 << (zeros.bits - 1)) - u8::from(matches!(offset, Offset::Nothing));
    let byte = u8::MAX / (u8::MAX >> (8 - zeros.bits)) * field;
    ensure!(
        config.get("sym") != true || zeros.bytes.iter().any(|&it| it != byte),
        "config.json says sym, but its zero points are those of GPTQ's other version: see its checkpoint_format"
    );
    Ok(())
}

fn check_gemm(config: &Config) -> Result<()> {
    let layouts =
        ["version", "format", "checkpoint_format", "backend"].map(|key| (key, config.text(key)));
    for (key, layout) in layouts {
        let is_other = |it: &String| if key == "backend" { it == "llm-awq" } else { it != "gemm" };
        if let Some(layout) = layout.filter(is_other) {
            bail!("AWQ's {key} is {layout}, and anygemm reads only gemm");
        }
    }
    Ok(())
}

fn offset(config: &Config) -> Result<Offset> {
    ensure!(
        config.method.is_some(),
        "GPTQ has two versions of zero points, and no config.json beside the file says which this has"
    );
    ensure!(
        config.get("is_marlin_format") != true,
        "GPTQ's format is marlin, which anygemm doesn't read"
    );
    let stated = ["checkpoint_format", "format"].map(|key| config.text(key));
    if let [Some(one), Some(other)] = &stated {
        ensure!(one == other, "config.json gives GPTQ two formats: {one} and {other}");
    }
    let is_gptqmodel = config.get("meta")["quantizer"].to_string().contains("gptqmodel");
    match stated.iter().flatten().next().map_or("gptq", String::as_str) {
        "gptq_v2" => Ok(Offset::Nothing),
        "gptq" if is_gptqmodel => Ok(Offset::Word),
        "gptq" => Ok(Offset::Each),
        other => bail!("GPTQ's format is {other}, and anygemm reads only gptq and gptq_v2"),
    }
}
