//! Where ROCm's libraries may be, the likeliest first.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

/// The system's own search, as an empty path, and then each of AMD's installations in `opt`.
pub fn usual(opt: &Path) -> Vec<PathBuf> {
    let installed = versions(opt, "rocm").into_iter().flat_map(|root| of_root(&root));
    [PathBuf::new()].into_iter().chain(installed).collect()
}

/// The folders of one installation. Fedora has `lib64`, Debian a folder for each processor, and
/// AMD's newer packages one for each release, such as `core-7.10/lib`.
pub fn of_root(root: &Path) -> Vec<PathBuf> {
    let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    let prefixes = [root.into()].into_iter().chain(versions(root, "core"));
    prefixes.flat_map(|it: PathBuf| ["lib", "lib64", &multiarch].map(|lib| it.join(lib))).collect()
}

/// `parent/name`, which is the version that was made the default, and then each `parent/name-X.Y`
/// from the newest down.
fn versions(parent: &Path, name: &str) -> Vec<PathBuf> {
    let numbered = |entry: std::fs::DirEntry| {
        let file = entry.file_name();
        let parts = file.to_str()?.strip_prefix(name)?.strip_prefix('-')?.split('.');
        let version: Vec<u32> = parts.map_while(|it| it.parse().ok()).collect();
        Some((Reverse(version), entry.path()))
    };
    let mut all: Vec<_> =
        parent.read_dir().into_iter().flatten().flatten().filter_map(numbered).collect();
    all.sort();
    [parent.join(name)].into_iter().chain(all.into_iter().map(|it| it.1)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_installation_comes_first_and_then_the_newest() {
        let opt = tempfile::tempdir().unwrap();
        let expected =
            ["rocm/core-7.10/lib", "rocm/core-7.9/lib", "rocm-7.0.2/lib64", "rocm-6.4/lib"]
                .map(|it| opt.path().join(it));
        expected.iter().for_each(|it| std::fs::create_dir_all(it).unwrap());
        let found: Vec<_> = usual(opt.path()).into_iter().filter(|it| it.is_dir()).collect();
        assert_eq!(found, expected);
    }
}
