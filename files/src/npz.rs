//! NumPy's .npz files: zip archives of .npy files.

use std::io::Read;

use anygemm_core::internal::weights::zeroed;
use anyhow::{Context, Result, bail, ensure};
use flate2::bufread::DeflateDecoder;
use rawzip::{CompressionMethod, ZipArchive};

use crate::npy;
use crate::raw::{Bytes, Contents, Raw, Source};

/// Deflate can't shrink anything by more.
const MOST_RATIO: usize = 1032;

/// A file in an archive.
#[derive(Clone)]
pub struct Member {
    stored: Bytes,
    is_deflated: bool,
    /// Once it is inflated.
    pub length: usize,
    checksum: u32,
}

pub fn read(file: &Bytes) -> Result<Contents> {
    const DAMAGED: &str = "the archive is truncated or damaged";
    let (archive, mut arrays) = (ZipArchive::from_slice(&file[..]).context(DAMAGED)?, Vec::new());
    for entry in archive.entries() {
        let entry = entry.context(DAMAGED)?;
        let path = String::from_utf8_lossy(entry.file_path().as_ref()).into_owned();
        let Some(name) = path.strip_suffix(".npy") else { continue };
        let array = || {
            let is_deflated = match entry.compression_method() {
                CompressionMethod::STORE => false,
                CompressionMethod::DEFLATE => true,
                other => bail!("it is compressed by {other}: save it with numpy.savez_compressed"),
            };
            let found = archive.get_entry(entry.wayfinder()).context(DAMAGED)?;
            let stored = file.part(found.compressed_data_range().0 as usize, found.data().len());
            let length = entry.uncompressed_size_hint().try_into()?;
            let most = stored.len().saturating_mul(if is_deflated { MOST_RATIO } else { 1 });
            ensure!(length <= most, "{DAMAGED}: {} bytes can't hold {length}", stored.len());
            let member = Member { stored, is_deflated, length, checksum: entry.crc32() };
            let (array, start) = npy::header(&member.start(npy::MOST_HEADER_BYTES)?)?;
            Ok(Raw { source: Source::Zipped(member, start), ..array })
        };
        arrays.push((name.into(), array().unwrap_or_else(|why| Raw::absent(format!("{why:#}")))));
    }
    ensure!(
        !arrays.is_empty(),
        "it is a zip archive without .npy files, as PyTorch's .pt and .bin are: save it as safetensors"
    );
    Ok(arrays)
}

impl Member {
    pub fn unzip(&self) -> Result<Bytes> {
        let (bytes, mut checksum) = (self.start(self.length)?, flate2::Crc::new());
        checksum.update(&bytes);
        ensure!(checksum.sum() == self.checksum, "the archive is damaged: its checksum is wrong");
        Ok(bytes)
    }

    fn start(&self, most: usize) -> Result<Bytes> {
        let length = most.min(self.length);
        if !self.is_deflated {
            return Ok(self.stored.part(0, length));
        }
        let mut bytes = zeroed(length as u64)?;
        let inflated = DeflateDecoder::new(&self.stored[..]).read_exact(&mut bytes);
        inflated.context("the archive is damaged").map(|()| Bytes::new(bytes))
    }
}
