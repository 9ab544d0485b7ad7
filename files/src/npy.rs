//! NumPy's .npy files.

use std::io::{ErrorKind, Write};

use anygemm_core::DType;
use anygemm_core::internal::arrays::Stored;
use anyhow::{Context, Result, bail};
use npyz::{Endianness, NpyHeader, Order, TypeChar, WriteOptions, WriterBuilder};

use crate::Header;

/// NumPy itself refuses a longer header.
const MOST_HEADER_BYTES: usize = 10_012;

pub(crate) fn header(file: &[u8]) -> Result<Header> {
    let head = &file[..file.len().min(MOST_HEADER_BYTES)];
    // The parser takes exponential time over nested brackets, which only records have.
    let text = head.get(10..).unwrap_or_default().iter().take_while(|&&byte| byte != b'}');
    if text.filter(|byte| b"([{".contains(byte)).count() > 4 {
        bail!("it holds records, not numbers");
    }
    let mut rest = head;
    let header = NpyHeader::from_reader(&mut rest).or_else(|error| match error.kind() {
        // The magic string and the version take 8 bytes.
        kind if file.len() < 8
            || (kind == ErrorKind::UnexpectedEof && head.len() == file.len()) =>
        {
            bail!("the file is truncated in its header")
        }
        _ => Err(error).context("its header can't be read"),
    })?;
    let npyz::DType::Plain(element) = header.dtype() else {
        bail!("it holds records, not numbers")
    };
    let bits = 8 * element.size_field();
    let dtype = match (element.type_char(), bits) {
        (TypeChar::Float, 64) => DType::F64,
        (TypeChar::Float, 32) => DType::F32,
        (TypeChar::Float, 16) => DType::F16,
        (TypeChar::Int, 8) => DType::I8,
        (TypeChar::Int, 32) => DType::I32,
        (TypeChar::RawData, _) => bail!(
            "its type {element} doesn't say what the bytes mean, as when NumPy saves bfloat16 or fp8: \
             use safetensors, or save float32 and pass --precision"
        ),
        (kind, _) => {
            let name = match kind {
                TypeChar::Float => format!("float{bits}"),
                TypeChar::Int => format!("int{bits}"),
                TypeChar::Uint => format!("uint{bits}"),
                TypeChar::Complex => format!("complex{bits}"),
                TypeChar::Bool => "bool".into(),
                _ => element.to_string(),
            };
            bail!(
                "its type {name} is unsupported: convert it with astype to float64, float32, float16 or int8"
            )
        }
    };
    Ok(Header {
        stored: Stored::Elements(dtype),
        shape: header.shape().iter().map(|&it| it.try_into()).collect::<Result<_, _>>()?,
        col_major: header.order() == Order::Fortran,
        big_endian: element.endianness() == Endianness::Big,
        start: head.len() - rest.len(),
    })
}

/// The type in which a .npy file holds values of `dtype`, and NumPy's name for it.
pub fn storage(dtype: DType) -> (DType, &'static str) {
    match dtype {
        DType::F64 => (dtype, "<f8"),
        DType::F16 => (dtype, "<f2"),
        DType::I8 => (dtype, "|i1"),
        DType::I32 => (dtype, "<i4"),
        _ => (DType::F32, "<f4"),
    }
}

/// Writes a row-major array.
pub fn write(to: &mut dyn Write, dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<()> {
    let (stored, name) = storage(dtype);
    let shape: Vec<_> = shape.iter().map(|&extent| extent as u64).collect();
    let header = WriteOptions::new_header_only().dtype(npyz::DType::Plain(name.parse()?));
    header.shape(&shape).writer(&mut *to).write_header_only()?;
    if stored == dtype {
        return Ok(to.write_all(bytes)?);
    }
    for index in 0..bytes.len() as u64 / u64::from(dtype.size()) {
        to.write_all(&(dtype.load(bytes, index) as f32).to_le_bytes())?;
    }
    Ok(())
}
