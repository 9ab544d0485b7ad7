//! safetensors files.

use anygemm_core::DType;
use anyhow::{Result, bail};
use safetensors::{Dtype, SafeTensorError, SafeTensors};

use crate::raw::{Bytes, Contents, Kind, Raw};

/// Where ComfyUI describes its layouts, which share their tensors' names with others.
const COMFY: &str = "_quantization_metadata";

/// The tensors, and any method of quantisation that the file itself names.
pub fn read(file: &Bytes) -> Result<(Contents, Option<&'static str>)> {
    let (header_bytes, metadata) =
        SafeTensors::read_metadata(file).or_else(|error| match error {
            SafeTensorError::MetadataIncompleteBuffer | SafeTensorError::InvalidHeaderLength => {
                bail!("the file is truncated or damaged: its length isn't what its header says")
            }
            _ => bail!("its header is damaged: {error}"),
        })?;
    let tensors = metadata.tensors().into_iter().map(|(name, info)| {
        // The header follows its own length, which takes 8 bytes.
        let (start, end) = info.data_offsets;
        let bytes = file.part(8 + header_bytes + start, end - start);
        (name, Raw::new(kind(info.dtype), info.shape.clone(), bytes))
    });
    let is_comfy = metadata.metadata().as_ref().is_some_and(|it| it.contains_key(COMFY));
    Ok((tensors.collect(), is_comfy.then_some("ComfyUI")))
}

fn kind(dtype: Dtype) -> Kind {
    match dtype {
        Dtype::F64 => Kind::of(DType::F64),
        Dtype::F32 => Kind::of(DType::F32),
        Dtype::F16 => Kind::of(DType::F16),
        Dtype::BF16 => Kind::of(DType::Bf16),
        Dtype::F8_E4M3 => Kind::of(DType::Fp8),
        Dtype::F8_E5M2 => Kind::of(DType::Bf8),
        Dtype::F8_E8M0 => Kind::E8m0,
        Dtype::BOOL => Kind::Bool,
        Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64 => Kind::int(true, dtype.bitsize() / 8),
        Dtype::U8 | Dtype::U16 | Dtype::U32 | Dtype::U64 => Kind::int(false, dtype.bitsize() / 8),
        other => Kind::Refused(
            other.to_string().to_lowercase(),
            format!("the tensor's type {other} is unsupported"),
        ),
    }
}
