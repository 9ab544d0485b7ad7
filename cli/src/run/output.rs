//! The output of `run`: a file that appears whole or not at all, or a stream that is written through.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anygemm::internal::replaceable;
use anyhow::{Context, Result, ensure};

use super::draft::Draft;
use crate::report::{self, Channel};

pub struct Output {
    /// As it was given.
    path: PathBuf,
    sink: Sink,
}

enum Sink {
    /// A regular file, at the end of any links.
    Replaced(PathBuf),
    /// The very file that standard output or standard error is.
    Standard(File),
    /// A pipe, a device or another descriptor. It is opened only when there is something to write.
    Stream,
}

impl Output {
    /// Fails now, before the work, if the file can't be written. If it is standard output, the
    /// report goes elsewhere from here on.
    pub fn new(path: &Path) -> Result<Self> {
        let sink = Sink::at(path).with_context(|| format!("can't write {}", path.display()))?;
        Ok(Self { path: path.into(), sink })
    }

    pub fn write(&self, contents: impl Fn(&mut dyn Write) -> Result<()>) -> Result<()> {
        let fill = |file: &File| {
            let mut buffered = BufWriter::new(file);
            contents(&mut buffered)?;
            anyhow::Ok(buffered.flush()?)
        };
        let write = || match &self.sink {
            Sink::Replaced(path) => {
                let draft = Draft::beside(path)?;
                fill(&draft.file)?;
                Ok(draft.replace(path)?)
            }
            Sink::Standard(file) => fill(file),
            // Behind a descriptor there may be a log, whose start must stay.
            Sink::Stream => {
                fill(&File::options().write(true).append(self.path.is_file()).open(&self.path)?)
            }
        };
        write().with_context(|| format!("can't write {}", self.path.display()))
    }
}

impl Sink {
    fn at(path: &Path) -> Result<Self> {
        ensure!(!path.is_dir(), "it is a folder");
        match (copy_if_at(io::stdout(), path), copy_if_at(io::stderr(), path)) {
            (Some(file), errors) => {
                report::divert(if errors.is_some() { Channel::Nowhere } else { Channel::Errors });
                return Ok(Self::Standard(file));
            }
            (None, Some(file)) => return Ok(Self::Standard(file)),
            (None, None) => {}
        }
        Ok(match replaceable(path)? {
            Some(file) => Draft::beside(&file).map(|_| Self::Replaced(file))?,
            None => path.metadata().map(|_| Self::Stream)?,
        })
    }
}

/// Another handle of `stream`, if `path` leads to it. A terminal or /dev/null doesn't count: nobody
/// reads an array back from those.
#[cfg(unix)]
fn copy_if_at(stream: impl std::os::fd::AsFd, path: &Path) -> Option<File> {
    use std::os::unix::fs::{FileTypeExt, MetadataExt};

    let file = File::from(stream.as_fd().try_clone_to_owned().ok()?);
    let (open, named) = (file.metadata().ok()?, path.metadata().ok()?);
    let same = (open.dev(), open.ino()) == (named.dev(), named.ino());
    (same && !open.file_type().is_char_device()).then_some(file)
}

#[cfg(not(unix))]
fn copy_if_at<S>(_: S, _: &Path) -> Option<File> {
    None
}
