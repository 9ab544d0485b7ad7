//! NumPy's .npy files.

use std::io::{ErrorKind, Write};

use anygemm_core::DType;
use anyhow::{Context, Result, bail};
use npyz::{Endianness, NpyHeader, Order, TypeChar, WriteOptions, WriterBuilder};

use crate::raw::{Bytes, Kind, Raw, Source};

/// NumPy itself refuses a longer header.
pub(crate) const MOST_HEADER_BYTES: usize = 10_012;

pub(crate) fn read(file: &Bytes) -> Result<Raw> {
    header(file)
        .map(|(array, start)| Raw { source: Source::Plain(file.part(start, usize::MAX)), ..array })
}

/// The array without its elements, and the byte at which those start.
pub(crate) fn header(file: &[u8]) -> Result<(Raw, usize)> {
    let mut head = file[..file.len().min(MOST_HEADER_BYTES)].to_vec();
    // Python 2 wrote extents as `3L`. The text follows 10 bytes, or 12 from version 2 on.
    for at in if head.get(6) == Some(&1) { 11 } else { 13 }..head.len() {
        if head[at] == b'L' && head[at - 1].is_ascii_digit() {
            head[at] = b' ';
        }
    }
    // The parser takes exponential time over nested brackets, which only records have.
    let text = head.get(10..).unwrap_or_default().iter().take_while(|&&byte| byte != b'}');
    if text.filter(|byte| b"([{".contains(byte)).count() > 4 {
        bail!("it holds records, not numbers");
    }
    let mut rest = &head[..];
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
    let size = usize::try_from(element.size_field())?;
    let refused =
        |name: String, why: &str| Kind::Refused(name.clone(), format!("its type {name} {why}"));
    let kind = match (element.type_char(), size) {
        (TypeChar::Float, 8) => Kind::of(DType::F64),
        (TypeChar::Float, 4) => Kind::of(DType::F32),
        (TypeChar::Float, 2) => Kind::of(DType::F16),
        (TypeChar::Float, _) => refused(
            format!("float{}", 8 * size),
            "is unsupported: convert it with astype to float64",
        ),
        (sort @ (TypeChar::Int | TypeChar::Uint), 1 | 2 | 4 | 8) => {
            Kind::int(sort == TypeChar::Int, size)
        }
        (TypeChar::Bool, 1) => Kind::Bool,
        (TypeChar::Complex, _) => {
            Kind::Refused(format!("complex{}", 8 * size), "complex isn't supported".into())
        }
        (TypeChar::RawData, _) => refused(
            element.to_string(),
            "doesn't say what the bytes mean, as when NumPy saves bfloat16 or fp8: \
             use safetensors, or save float32 and pass --precision",
        ),
        _ => refused(element.to_string(), "isn't one of numbers"),
    };
    let shape = header.shape().iter().map(|&it| it.try_into()).collect::<Result<_, _>>()?;
    let (col_major, big_endian) =
        (header.order() == Order::Fortran, element.endianness() == Endianness::Big);
    Ok((
        Raw { col_major, big_endian, ..Raw::new(kind, shape, Bytes::new([])) },
        head.len() - rest.len(),
    ))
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
