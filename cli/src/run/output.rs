//! An output file that appears whole or not at all.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

pub struct Output {
    /// With links followed, so that a link stays one.
    path: PathBuf,
}

impl Output {
    /// Fails now, before the work, if the file can't be written.
    pub fn new(path: &Path) -> Result<Self> {
        let output = Self { path: fs::canonicalize(path).unwrap_or_else(|_| path.into()) };
        ensure!(!path.is_dir(), "can't write {}: it is a folder", path.display());
        if !output.is_stream() {
            output.draft().with_context(|| format!("can't write {}", path.display()))?;
        }
        Ok(output)
    }

    pub fn write(&self, contents: impl Fn(&mut dyn Write) -> Result<()>) -> Result<()> {
        let fill = |file: &File| {
            let mut buffered = BufWriter::new(file);
            contents(&mut buffered)?;
            anyhow::Ok(buffered.flush()?)
        };
        let replace = || {
            if self.is_stream() {
                return fill(&File::create(&self.path)?);
            }
            let draft = self.draft()?;
            fill(draft.as_file())?;
            if let Ok(old) = self.path.metadata() {
                draft.as_file().set_permissions(old.permissions())?;
            }
            draft.as_file().sync_all()?;
            Ok(draft.persist(&self.path).map(drop)?)
        };
        replace().with_context(|| format!("can't write {}", self.path.display()))
    }

    /// A pipe or a device is written to, and not replaced.
    fn is_stream(&self) -> bool {
        self.path.metadata().is_ok_and(|it| !it.is_file())
    }

    /// A new file beside the output, with the permissions that any new file gets.
    fn draft(&self) -> std::io::Result<NamedTempFile> {
        let folder = self.path.parent().unwrap_or(Path::new("."));
        tempfile::Builder::new().prefix(".anygemm-").make_in(folder, |path| File::create_new(path))
    }
}
