//! GGUF files, of versions 2 and 3.
//!
//! Nothing is allocated or looped over for a size that the file can't hold.

use anygemm_core::internal::arrays::Stored;
use anyhow::{Context, Result, bail, ensure};

use crate::raw::{Bytes, Contents, Kind, Raw};

/// The headers of real models, which are mostly their vocabularies, take a tenth of this.
const MOST_HEADER_BYTES: usize = 128 << 20;
const MOST_TENSORS: u64 = 1 << 20;
const MOST_NESTED_ARRAYS: u32 = 8;
const DEFAULT_ALIGNMENT: u64 = 32;

// The types of metadata that aren't just skipped by their size.
const U32: u32 = 4;
const I32: u32 = 5;
const STRING: u32 = 8;
const ARRAY: u32 = 9;

/// The file's tensors and, if it is a shard, how many the whole model has.
pub fn read(file: &Bytes) -> Result<(Contents, Option<u64>)> {
    let mut reader = Reader { file, at: b"GGUF".len() };
    match reader.u32()? {
        2 | 3 => {}
        version if (1..=3).contains(&version.swap_bytes()) => {
            bail!("it is big-endian: convert it with gguf-convert-endian")
        }
        version => bail!("it is GGUF version {version}, and only versions 2 and 3 can be read"),
    }
    let (tensors, entries) = (reader.u64()?, reader.u64()?);
    ensure!(tensors <= MOST_TENSORS, "its header is damaged: it claims {tensors} tensors");
    let (alignment, expected) = reader.metadata(entries)?;
    let tensors = (0..tensors).map(|_| reader.tensor()).collect::<Result<Vec<_>>>()?;

    let data = (reader.at as u64).next_multiple_of(alignment);
    let data = file.part(data.try_into()?, usize::MAX);
    let found = tensors.iter().map(|it| it.raw(alignment, &data).map(|raw| (it.name.clone(), raw)));
    let mut found: Contents = found.collect::<Result<_>>()?;
    refuse_overlaps(&tensors, &mut found);
    Ok((found, expected))
}

/// Of two tensors that share bytes, either may be the one whose type, shape or offset is wrong.
fn refuse_overlaps(tensors: &[TensorInfo], found: &mut Contents) {
    let spans = tensors.iter().zip(&*found).enumerate().filter_map(|(index, (info, (_, raw)))| {
        let length = raw.length().ok().filter(|&it| it > 0)?;
        Some((info.offset, info.offset + length as u64, index))
    });
    let mut spans: Vec<_> = spans.collect();
    spans.sort_unstable();
    let (mut reached, mut furthest) = (0, 0);
    for (start, end, index) in spans {
        if start < reached {
            for (one, other) in [(index, furthest), (furthest, index)] {
                let (kind, other) = (&mut found[one].1.kind, &tensors[other].name);
                let why = format!("the header is damaged: it shares bytes with tensor {other:?}");
                *kind = Kind::Refused(kind.to_string(), why);
            }
        }
        (reached, furthest) = (reached, furthest).max((end, index));
    }
}

struct TensorInfo {
    name: String,
    /// The contiguous axis is the first.
    extents: Vec<u64>,
    /// A `ggml_type`.
    kind: u32,
    /// From the start of the data.
    offset: u64,
}

impl TensorInfo {
    /// Checks that the tensor lies in the data. Of one that can't be read, only its start.
    fn raw(&self, alignment: u64, data: &Bytes) -> Result<Raw> {
        let (Self { name, extents, kind: number, offset }, data_bytes) = (self, data.len() as u64);
        let damaged = |why: &str| format!("its header is damaged: tensor {name:?} {why}");
        ensure!(offset.is_multiple_of(alignment), damaged("isn't aligned"));
        let (mut kind, row) = (kind(*number), extents.first().copied().unwrap_or(1));
        if kind.block().is_ok_and(|it| !row.is_multiple_of(it.0 as u64)) {
            kind = Kind::Refused(kind.to_string(), damaged("has rows that aren't whole blocks"));
        }
        let (values, bytes) = kind.block().map_or((1, 0), |it| (it.0 as u64, it.1 as u64));
        let count = extents.iter().try_fold(1_u64, |count, &extent| count.checked_mul(extent));
        let end = count.and_then(|it| (it / values).checked_mul(bytes)?.checked_add(*offset));
        let end = end.with_context(|| damaged("is impossibly large"))?;
        ensure!(
            end <= data_bytes,
            "the file is truncated or damaged: tensor {name:?} reaches byte {end} of the data, \
             and {data_bytes} follow the header"
        );
        let shape = extents.iter().rev().map(|&it| it.try_into()).collect::<Result<_, _>>()?;
        Ok(Raw::new(kind, shape, data.part(*offset as usize, usize::MAX)))
    }
}

/// ggml's name for each `ggml_type`.
#[rustfmt::skip]
const TYPES: &[(u32, &str)] = &[
    (0, "F32"), (1, "F16"), (2, "Q4_0"), (3, "Q4_1"), (6, "Q5_0"), (7, "Q5_1"), (8, "Q8_0"), (9, "Q8_1"),
    (10, "Q2_K"), (11, "Q3_K"), (12, "Q4_K"), (13, "Q5_K"), (14, "Q6_K"), (15, "Q8_K"), (16, "IQ2_XXS"),
    (17, "IQ2_XS"), (18, "IQ3_XXS"), (19, "IQ1_S"), (20, "IQ4_NL"), (21, "IQ3_S"), (22, "IQ2_S"),
    (23, "IQ4_XS"), (24, "I8"), (25, "I16"), (26, "I32"), (27, "I64"), (28, "F64"), (29, "IQ1_M"),
    (30, "BF16"), (34, "TQ1_0"), (35, "TQ2_0"), (39, "MXFP4"), (40, "NVFP4"), (41, "Q1_0"), (42, "Q2_0"),
];

/// What a `ggml_type` is. Core has most of them under their names.
fn kind(number: u32) -> Kind {
    let name =
        TYPES.iter().find(|it| it.0 == number).map_or(format!("number {number}"), |it| it.1.into());
    match (&name[..], name.to_lowercase().parse::<Stored>()) {
        (_, Ok(stored)) => Kind::Stored(stored),
        ("I16", _) => Kind::int(true, 2),
        ("I64", _) => Kind::int(true, 8),
        _ => Kind::Refused(name.to_lowercase(), format!("the tensor's type {name} is unsupported")),
    }
}

struct Reader<'a> {
    file: &'a [u8],
    at: usize,
}

impl<'a> Reader<'a> {
    /// Checks that `count` things of at least `size` bytes can follow.
    fn expect(&self, count: u64, size: u64) -> Result<()> {
        let end = count.saturating_mul(size).saturating_add(self.at as u64);
        ensure!(
            end <= self.file.len() as u64,
            "the file is truncated or damaged: its header runs past its end, from byte {}",
            self.at
        );
        ensure!(
            end <= MOST_HEADER_BYTES as u64,
            "its header is damaged: it claims more than {MOST_HEADER_BYTES} bytes"
        );
        Ok(())
    }

    fn take(&mut self, count: u64, size: u64) -> Result<&'a [u8]> {
        self.expect(count, size)?;
        let bytes = &self.file[self.at..][..(count * size) as usize];
        self.at += bytes.len();
        Ok(bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        Ok(u32::from_le_bytes(self.take(1, 4)?.try_into()?))
    }

    fn u64(&mut self) -> Result<u64> {
        Ok(u64::from_le_bytes(self.take(1, 8)?.try_into()?))
    }

    fn string(&mut self) -> Result<&'a [u8]> {
        let length = self.u64()?;
        self.take(length, 1)
    }

    /// Passes over the keys and values, and gives the alignment of the data and the tensors of all shards.
    fn metadata(&mut self, entries: u64) -> Result<(u64, Option<u64>)> {
        // The length of a key, a type and a byte.
        self.expect(entries, 13)?;
        let (mut alignment, mut tensors) = (DEFAULT_ALIGNMENT, None);
        for _ in 0..entries {
            match (self.string()?, self.u32()?) {
                (b"general.alignment", kind) => {
                    alignment = self.u32()?.into();
                    let sound = kind == U32 && alignment.is_power_of_two();
                    ensure!(sound, "its header is damaged: the alignment isn't a power of two");
                }
                (b"split.tensors.count", U32 | I32) => tensors = Some(self.u32()?.into()),
                (_, kind) => self.skip(kind, 1, 0)?,
            }
        }
        Ok((alignment, tensors))
    }

    /// Passes over `count` values of one type, inside `depth` arrays.
    fn skip(&mut self, kind: u32, count: u64, depth: u32) -> Result<()> {
        ensure!(depth <= MOST_NESTED_ARRAYS, "its header is damaged: arrays nest too deeply");
        let size = match kind {
            0 | 1 | 7 => 1,
            2 | 3 => 2,
            4..=6 => 4,
            // A string and an array have at least their lengths.
            STRING | ARRAY | 10..=12 => 8,
            _ => bail!("its header is damaged: a value has the unknown type {kind}"),
        };
        self.expect(count, size)?;
        match kind {
            STRING => (0..count).try_for_each(|_| self.string().map(drop)),
            ARRAY => (0..count).try_for_each(|_| {
                let (kind, count) = (self.u32()?, self.u64()?);
                self.skip(kind, count, depth + 1)
            }),
            _ => self.take(count, size).map(drop),
        }
    }

    fn tensor(&mut self) -> Result<TensorInfo> {
        let (name, axes) = (self.string()?, self.u32()?);
        self.expect(axes.into(), 8)?;
        let extents = (0..axes).map(|_| self.u64()).collect::<Result<_>>()?;
        let name = String::from_utf8_lossy(name).into_owned();
        Ok(TensorInfo { name, extents, kind: self.u32()?, offset: self.u64()? })
    }
}
