//! safetensors files.

use anygemm_core::DType;
use anygemm_core::internal::arrays::Stored;
use anyhow::{Context, Result, bail};
use safetensors::{Dtype, SafeTensorError, SafeTensors};

use crate::Header;
use crate::names::find;

/// The tensor that has this name. A file's only tensor needs none.
pub(crate) fn header(file: &[u8], name: Option<&str>) -> Result<Header> {
    let (header_bytes, metadata) =
        SafeTensors::read_metadata(file).or_else(|error| match error {
            SafeTensorError::MetadataIncompleteBuffer | SafeTensorError::InvalidHeaderLength => {
                bail!("the file is truncated or damaged: its length isn't what its header says")
            }
            _ => bail!("its header is damaged: {error}"),
        })?;
    let names = metadata.offset_keys();
    let name = &names[find(&names, name, "safetensors")?];
    let info = metadata.info(name).context("its header is damaged")?;
    let dtype = match info.dtype {
        Dtype::F64 => DType::F64,
        Dtype::F32 => DType::F32,
        Dtype::F16 => DType::F16,
        Dtype::BF16 => DType::Bf16,
        Dtype::F8_E4M3 => DType::Fp8,
        Dtype::F8_E5M2 => DType::Bf8,
        Dtype::I8 => DType::I8,
        Dtype::I32 => DType::I32,
        other => bail!(
            "the tensor's type {other} is unsupported: use F64, F32, F16, BF16, F8_E4M3, F8_E5M2 or I8"
        ),
    };
    // The header follows its own length, which takes 8 bytes.
    let start = 8 + header_bytes + info.data_offsets.0;
    Ok(Header {
        stored: Stored::Elements(dtype),
        shape: info.shape.clone(),
        col_major: false,
        big_endian: false,
        start,
    })
}
