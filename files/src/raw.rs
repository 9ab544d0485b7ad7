//! A tensor as its file has it, before any companion gives it a meaning.

use std::fs::File;
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

use anygemm_core::internal::arrays::{Rules, Stored};
use anygemm_core::internal::weights::zeroed;
use anygemm_core::{DType, WeightFormat};
use anyhow::{Context, Result, bail, ensure};
use memmap2::Mmap;

use crate::npz::Member;

/// A share of a mapped file, or of memory.
#[derive(Clone)]
pub struct Bytes {
    owner: Arc<dyn AsRef<[u8]> + Send + Sync>,
    range: Range<usize>,
}

impl Bytes {
    pub fn new(owner: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self { range: 0..owner.as_ref().len(), owner: Arc::new(owner) }
    }

    pub fn map(path: &Path) -> Result<Self> {
        ensure!(path.metadata()?.is_file(), "it isn't a regular file");
        // SAFETY: the map is only read. As with any mapped input, the file must not change meanwhile.
        Ok(Self::new(unsafe { Mmap::map(&File::open(path)?) }?))
    }

    /// At most `length` bytes from `start` on.
    pub fn part(&self, start: usize, length: usize) -> Self {
        let start = self.range.start.saturating_add(start).min(self.range.end);
        let range = start..start.saturating_add(length).min(self.range.end);
        Self { owner: self.owner.clone(), range }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &(*self.owner).as_ref()[self.range.clone()]
    }
}

/// The type of a tensor in its file.
#[derive(Clone, PartialEq)]
pub enum Kind {
    /// One that a product takes.
    Stored(Stored),
    /// Whole numbers of so many bytes, of a type that a product doesn't take.
    Int {
        signed: bool,
        size: usize,
    },
    Bool,
    /// Powers of two, which are scales.
    E8m0,
    /// The name of its type, and why the tensor can't be read.
    Refused(String, String),
}

impl Kind {
    pub const U8: Self = Self::Int { signed: false, size: 1 };
    pub const NVFP4: Self = Self::Stored(Stored::Packed(WeightFormat::NVFP4));

    pub const fn of(dtype: DType) -> Self {
        Self::Stored(Stored::Elements(dtype))
    }

    pub fn int(signed: bool, size: usize) -> Self {
        match (signed, size) {
            (true, 1) => Self::of(DType::I8),
            (true, 4) => Self::of(DType::I32),
            _ => Self::Int { signed, size },
        }
    }

    pub fn dtype(&self) -> Option<DType> {
        if let Self::Stored(stored) = self { stored.dtype() } else { None }
    }

    /// Whether it is a float of 16 bits or more, which needs no scale.
    pub fn is_wide_float(&self) -> bool {
        self.dtype().is_some_and(|it| !it.is_integer() && it.size() > 1)
    }

    /// The values and the bytes of what a file stores as one.
    pub fn block(&self) -> Result<(usize, usize)> {
        match self {
            Self::Stored(stored) => stored.block().context("its type can't be read"),
            Self::Int { size, .. } => Ok((1, *size)),
            Self::Bool | Self::E8m0 => Ok((1, 1)),
            Self::Refused(_, why) => bail!("{why}"),
        }
    }

    /// The value of an element of little-endian `bytes`. Blocks have no elements.
    pub fn load(&self, bytes: &[u8], index: usize) -> f64 {
        match *self {
            Self::Stored(Stored::Elements(dtype)) => dtype.load(bytes, index as u64),
            Self::Int { signed, size } => {
                let mut word = [0; 8];
                word[8 - size..].copy_from_slice(&bytes[index * size..][..size]);
                let gap = 64 - 8 * size;
                if signed {
                    (i64::from_le_bytes(word) >> gap) as f64
                } else {
                    (u64::from_le_bytes(word) >> gap) as f64
                }
            }
            Self::Bool => (bytes[index] != 0).into(),
            Self::E8m0 if bytes[index] != u8::MAX => 2_f64.powi(i32::from(bytes[index]) - 127),
            _ => f64::NAN,
        }
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Stored(stored) => stored.fmt(f),
            Self::Int { signed, size } => {
                write!(f, "{}{}", if *signed { 'i' } else { 'u' }, 8 * size)
            }
            Self::Bool => f.write_str("bool"),
            Self::E8m0 => f.write_str("e8m0"),
            Self::Refused(name, _) => f.write_str(name),
        }
    }
}

/// The tensors of one file, with their names.
pub type Contents = Vec<(String, Raw)>;

#[derive(Clone)]
pub struct Raw {
    pub kind: Kind,
    /// In NumPy's order.
    pub shape: Vec<usize>,
    pub col_major: bool,
    pub big_endian: bool,
    pub source: Source,
}

/// Where a tensor's elements start. More may follow them.
#[derive(Clone)]
pub enum Source {
    Plain(Bytes),
    /// At this byte of an archive's member.
    Zipped(Member, usize),
}

impl Raw {
    /// Row-major and little-endian.
    pub fn new(kind: Kind, shape: Vec<usize>, bytes: Bytes) -> Self {
        Self { kind, shape, col_major: false, big_endian: false, source: Source::Plain(bytes) }
    }

    /// A tensor of which only the name is known.
    pub fn absent(why: String) -> Self {
        Self::new(Kind::Refused("?".into(), why), Vec::new(), Bytes::new([]))
    }

    pub fn count(&self) -> usize {
        self.shape.iter().fold(1, |count, &it| count.saturating_mul(it))
    }

    /// Such as `(2, 3) of f16`.
    pub fn shown(&self) -> String {
        format!("{} of {}", Rules::Command.show(&self.shape), self.kind)
    }

    /// The bytes that it takes, if it can be read and they are all there.
    pub fn length(&self) -> Result<usize> {
        let (values, size) = self.kind.block()?;
        // An empty axis doesn't excuse the others, whose product is a stride.
        let times = |bytes: isize, &it: &usize| bytes.checked_mul(it.max(1).try_into().ok()?);
        self.shape
            .iter()
            .try_fold(size as isize, times)
            .context("its shape is impossibly large")?;
        let needed = self.count() / values * size;
        let present = match &self.source {
            Source::Plain(bytes) => bytes.len(),
            Source::Zipped(member, start) => member.length.saturating_sub(*start),
        };
        ensure!(
            needed <= present,
            "the file is truncated: {} takes {needed} bytes, and {present} follow the header",
            self.shown()
        );
        Ok(needed)
    }

    /// Little-endian.
    pub fn bytes(&self) -> Result<Bytes> {
        let (length, size) = (self.length()?, self.kind.block()?.1);
        let bytes = match &self.source {
            Source::Plain(bytes) => bytes.part(0, length),
            Source::Zipped(member, start) => member.unzip()?.part(*start, length),
        };
        if !self.big_endian || size == 1 {
            return Ok(bytes);
        }
        let mut swapped = zeroed(length as u64)?;
        swapped.copy_from_slice(&bytes);
        swapped.chunks_exact_mut(size).for_each(<[u8]>::reverse);
        Ok(Bytes::new(swapped))
    }

    /// The elements of a small tensor.
    pub fn values(&self) -> Result<Vec<f64>> {
        ensure!(self.kind.block()?.0 == 1, "it is {}, not plain numbers", self.shown());
        let bytes = self.bytes()?;
        Ok((0..self.count()).map(|index| self.kind.load(&bytes, index)).collect())
    }
}
