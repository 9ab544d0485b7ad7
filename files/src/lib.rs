//! A named tensor of a .npy, safetensors or GGUF file, as an array of elements or of packed weights.
//!
//! This crate is internal to the `anygemm` command. It may change in any release.

mod gguf;
mod names;
pub mod npy;
mod tensors;

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use anygemm_core::internal::arrays::{Array, Rules, Stored};
use anygemm_core::internal::weights::zeroed;
use anygemm_core::{DType, WeightFormat, Weights};
use anyhow::{Context, Result, bail, ensure};
use memmap2::Mmap;

/// What a file's header says of an array.
struct Header {
    stored: Stored,
    shape: Vec<usize>,
    col_major: bool,
    big_endian: bool,
    /// The byte of the file at which the elements start.
    start: usize,
}

/// An array with its data.
pub struct Tensor {
    /// The shape is in NumPy's order. A quantised tensor has k last, so B is its transpose.
    pub array: Array,
    data: Data,
}

enum Data {
    Mapped(Mmap, Range<usize>),
    Owned(Vec<u8>),
    Packed(Weights),
}

impl Tensor {
    /// A tensor in memory. `bytes` are as [`bytes`](Self::bytes) gives them.
    pub fn new(array: Array, bytes: Vec<u8>) -> Self {
        Self { array, data: Data::Owned(bytes) }
    }

    /// Opens `file.npy`, `file.safetensors:tensor` or `file.gguf:tensor`.
    pub fn open(operand: &Path) -> Result<Self> {
        let (path, tensor) = split_tensor_name(operand);
        Self::from_file(path, tensor).with_context(|| path.display().to_string())
    }

    fn from_file(path: &Path, tensor: Option<&str>) -> Result<Self> {
        ensure!(path.metadata()?.is_file(), "it isn't a regular file");
        // SAFETY: the map is only read. As with any mapped input, the file must not change meanwhile.
        let file = unsafe { Mmap::map(&File::open(path)?) }?;
        let header = match &file[..] {
            [] => bail!("the file is empty"),
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] if tensor.is_none() => npy::header(&file)?,
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => bail!("a .npy file has no named tensors"),
            [b'P', b'K', 3, 4, ..] => {
                bail!("it is a zip archive, such as .npz or .pt: save the array with numpy.save")
            }
            [b'G', b'G', b'U', b'F', ..] => gguf::header(&file, tensor)?,
            [_, _, _, _, _, _, _, _, b'{', ..] => tensors::header(&file, tensor)?,
            _ => bail!("it is not a .npy, safetensors or GGUF file"),
        };
        let Header { stored, shape, col_major, big_endian, start } = header;
        let (values, size) = stored.block().context("its type can't be read")?;
        // An empty axis doesn't excuse the others, whose product is a stride.
        let most = shape
            .iter()
            .try_fold(size as isize, |bytes, &it| bytes.checked_mul(it.max(1).try_into().ok()?));
        let needed = most.map(|_| shape.iter().product::<usize>() / values * size);
        let (needed, present) =
            (needed.context("its shape is impossibly large")?, file.len() - start);
        ensure!(
            needed <= present,
            "the file is truncated: {} of {stored} takes {needed} bytes, and {present} follow the header",
            Rules::Command.show(&shape)
        );
        let dtype = match stored {
            Stored::Elements(dtype) => dtype,
            Stored::Packed(format) => {
                return Self::packed(format, &shape, &file[start..][..needed]);
            }
        };
        let mut array = Array::gapless(dtype, &shape);
        if col_major {
            let reversed: Vec<_> = shape.into_iter().rev().collect();
            array.strides = Array::gapless(dtype, &reversed).strides.into_iter().rev().collect();
        }
        let data = if big_endian && size > 1 {
            let mut bytes = zeroed(needed as u64)?;
            bytes.copy_from_slice(&file[start..start + needed]);
            bytes.chunks_exact_mut(size).for_each(<[u8]>::reverse);
            Data::Owned(bytes)
        } else {
            Data::Mapped(file, start..start + needed)
        };
        Ok(Self { array, data })
    }

    fn packed(format: WeightFormat, shape: &[usize], blocks: &[u8]) -> Result<Self> {
        let mut extents = shape.iter().rev().copied();
        let (k, n) = (extents.next().unwrap_or(1), extents.next().unwrap_or(1));
        let data = Data::Packed(Weights::from_gguf(format, [extents.product(), k, n], blocks)?);
        let batches = &shape[..shape.len().saturating_sub(2)];
        let mut array = Array::weights(format, &[batches, &[k, n]].concat())?.transposed();
        if shape.len() == 1 {
            (array.shape, array.strides) = (vec![k], vec![0]);
        }
        Ok(Self { array, data })
    }

    /// The little-endian elements, or the packed weights, that the array's strides count in.
    pub fn bytes(&self) -> &[u8] {
        match &self.data {
            Data::Mapped(file, range) => &file[range.clone()],
            Data::Owned(bytes) => bytes,
            Data::Packed(weights) => weights.bytes(),
        }
    }

    /// Rounds the elements to `dtype`. An element that would be lost rather than rounded is an error. Quantised
    /// weights stay as they are.
    pub fn converted(self, dtype: DType) -> Result<Self> {
        let (from, source) = match self.array.stored {
            Stored::Elements(from) if from != dtype => (from, self.bytes()),
            _ => return Ok(self),
        };
        let count = source.len() as u64 / u64::from(from.size());
        let mut bytes = zeroed(count * u64::from(dtype.size()))?;
        for index in 0..count {
            let value = from.load(source, index);
            dtype.store(&mut bytes, index, value);
            let kept = dtype.load(&bytes, index);
            ensure!(
                kept == value
                    || is_rounding(dtype, value, kept)
                    || (kept.is_nan() && value.is_nan()),
                "{dtype} can't hold its value {value}"
            );
        }
        Ok(Self::new(Array { stored: Stored::Elements(dtype), ..self.array }, bytes))
    }
}

/// Whether `kept` is `value` rounded to a float type, and not overflowed or saturated. Away from the
/// ends of its range, a float type rounds half a value to half the result.
fn is_rounding(dtype: DType, value: f64, kept: f64) -> bool {
    let in_range = || kept.is_finite() && kept == 2.0 * dtype.decode(dtype.encode(value / 2.0));
    !dtype.is_integer() && (value.abs() <= 2.0 || in_range())
}

/// Splits at the first colon that follows the name of a file, unless the whole is one.
fn split_tensor_name(operand: &Path) -> (&Path, Option<&str>) {
    let text = operand.to_str().filter(|_| !operand.exists()).unwrap_or("");
    let splits = text.match_indices(':').map(|(at, _)| (Path::new(&text[..at]), &text[at + 1..]));
    let is_file = |path: &Path| {
        path.is_file() || path.extension().is_some_and(|it| it == "safetensors" || it == "gguf")
    };
    splits
        .into_iter()
        .find(|(path, _)| is_file(path))
        .map_or((operand, None), |(path, name)| (path, Some(name)))
}
