//! Finding a tensor by its name.

use anyhow::{Result, bail};

/// So many names are shown when the one that was given isn't there.
const SUGGESTIONS: usize = 5;

/// Which of a file's tensors has this name. Its only tensor needs none.
pub fn find(names: &[impl AsRef<str>], name: Option<&str>, extension: &str) -> Result<usize> {
    let mut names: Vec<_> = names.iter().map(AsRef::as_ref).enumerate().collect();
    let wanted = name.or(names.first().filter(|_| names.len() == 1).map(|it| it.1));
    match names.iter().filter(|it| Some(it.1) == wanted).collect::<Vec<_>>()[..] {
        [&(index, _)] => return Ok(index),
        [&(_, name), ..] => bail!("its header is damaged: several tensors are named {name:?}"),
        [] => {}
    }
    let unlike = |it: &str| strsim::levenshtein(it, name.unwrap_or(it));
    names.sort_by_cached_key(|(_, it)| (!it.contains(name.unwrap_or("")), unlike(it)));
    let missing = name.map_or(format!("name a tensor, as in file.{extension}:tensor"), |name| {
        format!("it has no tensor named {name:?}")
    });
    let nearest: Vec<_> = names.iter().take(SUGGESTIONS).map(|it| it.1).collect();
    bail!("{missing}; its {} tensors include {nearest:?}", names.len())
}
