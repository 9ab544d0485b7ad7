//! What to do about a name that no tensor has.

use anyhow::{Result, bail};

/// So many names are shown when the one that was given isn't there.
const SUGGESTIONS: usize = 5;
/// Comparing names takes quadratic time.
const MOST_COMPARED_BYTES: usize = 256;

/// The only one of `names`, if none was `given`. The error has the nearest.
pub fn only(mut names: Vec<String>, given: Option<&str>, extension: &str) -> Result<String> {
    if given.is_none() && names.len() == 1 {
        return Ok(names.remove(0));
    }
    let unlike = |it: &str| match given {
        Some(given) if it.len().max(given.len()) <= MOST_COMPARED_BYTES => {
            strsim::levenshtein(it, given)
        }
        _ => usize::MAX,
    };
    names.sort_by_cached_key(|it| (!it.contains(given.unwrap_or("")), unlike(it)));
    let missing = given.map_or(format!("name a tensor, as in file.{extension}:tensor"), |name| {
        format!("it has no tensor named {name:?}")
    });
    bail!(
        "{missing}; its {} tensors include {:?}",
        names.len(),
        &names[..names.len().min(SUGGESTIONS)]
    )
}
