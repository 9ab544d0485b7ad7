//! An operand of `run`: a gapless array of any number of axes, in a file or in memory.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use anygemm::internal::{Stored, zeroed};
use anygemm::{DType, Layout, Weights};
use anygemm_conformance::random::random_bytes;
use anyhow::{Context, Result, bail, ensure};
use memmap2::Mmap;

use super::{gguf, npy, tensors};

/// What a file's header says of an array.
pub struct Header {
    pub stored: Stored,
    pub shape: Vec<usize>,
    pub col_major: bool,
    pub big_endian: bool,
    /// The byte of the file at which the elements start.
    pub start: usize,
}

pub struct Array {
    pub stored: Stored,
    pub shape: Vec<usize>,
    col_major: bool,
    /// Little-endian.
    data: Data,
}

enum Data {
    Mapped(Mmap, Range<usize>),
    Owned(Vec<u8>),
    /// The matrices of a quantised tensor, each transposed.
    Packed(Weights),
}

/// Random arrays repeat so many values: a prime, so that no two rows are alike.
const RANDOM_PERIOD: u64 = 1_000_003;

impl Array {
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
            show_shape(&shape)
        );
        let data = if let Stored::Packed(format) = stored {
            let mut extents = shape.iter().rev().copied();
            let (k, n) = (extents.next().unwrap_or(1), extents.next().unwrap_or(1));
            Data::Packed(Weights::from_gguf(
                format,
                [extents.product(), k, n],
                &file[start..][..needed],
            )?)
        } else if big_endian && size > 1 {
            let mut bytes = zeroed(needed as u64)?;
            bytes.copy_from_slice(&file[start..start + needed]);
            bytes.chunks_exact_mut(size).for_each(<[u8]>::reverse);
            Data::Owned(bytes)
        } else {
            Data::Mapped(file, start..start + needed)
        };
        Ok(Self { stored, shape, col_major, data })
    }

    pub fn random(dtype: DType, [rows, cols]: [usize; 2], seed: u64) -> Result<Self> {
        let mut bytes = zeroed(Layout::row_major(dtype, rows, cols).span()?.end)?;
        let period = random_bytes(dtype, RANDOM_PERIOD.min(bytes.len() as u64 + 1), seed);
        bytes.chunks_mut(period.len()).for_each(|run| run.copy_from_slice(&period[..run.len()]));
        let (stored, data) = (Stored::Elements(dtype), Data::Owned(bytes));
        Ok(Self { stored, shape: vec![rows, cols], col_major: false, data })
    }

    pub fn bytes(&self) -> &[u8] {
        match &self.data {
            Data::Mapped(file, range) => &file[range.clone()],
            Data::Owned(bytes) => bytes,
            Data::Packed(weights) => weights.bytes(),
        }
    }

    /// Rounds the elements to `dtype`. Where one would be lost rather than rounded, it fails. Quantised
    /// weights stay as they are.
    pub fn converted(self, dtype: DType) -> Result<Self> {
        let (from, source) = match self.stored {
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
        Ok(Self { stored: Stored::Elements(dtype), data: Data::Owned(bytes), ..self })
    }

    /// Elements from one to the next along each axis. Of packed weights, bytes along the batch axes.
    pub fn strides(&self) -> Vec<i64> {
        let (mut extents, mut strides) = (self.shape.clone(), vec![0; self.shape.len()]);
        if let (Data::Packed(weights), [.., rows, cols]) = (&self.data, &mut extents[..]) {
            (*rows, *cols) = (1, weights.layout().batch_strides()[1] as usize);
        }
        let mut axes: Vec<_> = strides.iter_mut().zip(extents).collect();
        if !self.col_major {
            axes.reverse();
        }
        axes.into_iter().fold(1, |step: i64, (stride, extent)| {
            *stride = step;
            step.saturating_mul(extent as i64)
        });
        strides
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

/// As NumPy prints it.
pub fn show_shape(shape: &[usize]) -> String {
    let extents: Vec<_> = shape.iter().map(usize::to_string).collect();
    format!("({}{})", extents.join(", "), if shape.len() == 1 { "," } else { "" })
}
