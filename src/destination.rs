//! What writing to a path would reach.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// Linux gives up after so many links.
const MOST_LINKS: usize = 40;

/// The regular file that `path` leads to, which may not exist yet. Another file can be renamed to it,
/// and any links stay as they are.
///
/// It is `None` for what must never be replaced: a folder, a pipe, a device, or a file that is named
/// by a descriptor, as in `/dev/stdout`.
pub fn replaceable(path: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        let folder = path.parent().and_then(|it| it.canonicalize().ok()).unwrap_or_default();
        if folder.starts_with("/proc") || folder == Path::new("/dev/fd") {
            return Ok(None);
        }
        match path.symlink_metadata() {
            Ok(found) if found.is_symlink() => path = folder.join(path.read_link()?),
            Ok(found) => return Ok(found.is_file().then_some(path)),
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Some(path)),
            Err(error) => return Err(error),
        }
    }
    Err(io::Error::other("its links go round in a circle"))
}
