//! Which files of a folder make up a model.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::config::json;

/// What transformers looks for, in its order.
const USUAL_NAMES: [&str; 2] = ["model.safetensors", "model.safetensors.index.json"];

/// The file of each tensor, inside the folder of the index.
pub type Index = BTreeMap<String, PathBuf>;

/// The folder of a file. No link is followed: in Hugging Face's cache, each file is a link to a nameless one.
pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// In order, and without the hidden ones. A folder that can't be listed has none.
fn names(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let names = entries.filter_map(|it| it.file_name().into_string().ok());
    let mut names: Vec<_> = names.filter(|it| !it.starts_with('.')).collect();
    names.sort();
    names
}

fn is_index(name: &str) -> bool {
    name.contains(".safetensors.index.") && name.ends_with(".json")
}

/// A file of the folder's one model.
pub fn model_file(folder: &Path) -> Result<PathBuf> {
    folder.read_dir()?;
    let names = names(folder);
    if let Some(usual) = USUAL_NAMES.iter().find(|usual| names.iter().any(|it| it == *usual)) {
        return Ok(folder.join(usual));
    }
    let mut models: Vec<_> = names.iter().filter(|it| is_index(it)).collect();
    if models.is_empty() {
        let is_model =
            |name: &&String| [".safetensors", ".gguf", ".npz"].iter().any(|it| name.ends_with(it));
        models = names.iter().filter(is_model).collect();
        models.dedup_by_key(|name| numbered(name).map_or((name.to_string(), 0), |it| it.0));
    }
    match models[..] {
        [] => bail!("the folder has no .safetensors, .gguf or .npz file"),
        [only] => Ok(folder.join(only)),
        _ => {
            bail!("the folder has several models: name one of {:?}", &models[..models.len().min(8)])
        }
    }
}

pub fn index(path: &Path) -> Result<Index> {
    let index = json(path).context("the index is damaged")?;
    let files = index["weight_map"]
        .as_object()
        .context("it has no weight_map, as a safetensors index does")?;
    let entry = |(tensor, file): (&String, &serde_json::Value)| {
        let parts = Path::new(file.as_str().unwrap_or_default()).components();
        let parts = parts.filter(|it| *it != Component::CurDir);
        ensure!(
            parts.clone().count() > 0 && parts.clone().all(|it| matches!(it, Component::Normal(_))),
            "the index puts {tensor:?} in {file}, which isn't a file inside the model's folder"
        );
        Ok((tensor.clone(), parts.collect()))
    };
    files.iter().map(entry).collect()
}

/// A sound index beside this file that names it. Without one, a damaged index is an error, unless the file's
/// name says which the other shards are.
pub fn index_of(shard: &Path) -> Result<Option<Index>> {
    let (folder, name, mut outcome) =
        (parent(shard), shard.file_name().unwrap_or_default(), Ok(None));
    for file in names(folder).into_iter().filter(|it| is_index(it)) {
        match index(&folder.join(&file)) {
            Ok(index) if index.values().any(|it| it == name) => return Ok(Some(index)),
            Err(why) if name.to_str().and_then(numbered).is_none() => {
                outcome = Err(why.context(file))
            }
            _ => {}
        }
    }
    outcome
}

/// The other files of a name such as `model-00002-of-00003.gguf`, and how many of the set are missing.
pub fn other_shards(shard: &Path) -> (Vec<PathBuf>, usize) {
    let own = shard.file_name().and_then(|it| it.to_str()).unwrap_or_default();
    let Some((set, number)) = numbered(own) else { return Default::default() };
    let mut others: BTreeMap<_, _> = BTreeMap::new();
    for name in names(parent(shard)) {
        if let Some((_, other)) = numbered(&name).filter(|it| it.0 == set && it.1 != number) {
            others.insert(other, shard.with_file_name(name));
        }
    }
    // A few sets count from 0, and so have a file more than they say.
    let found = others.keys().chain([&number]).filter(|it| (1..=set.1).contains(it)).count();
    (others.into_values().collect(), set.1 - found)
}

/// Of a shard's name: the rest of it with the count of shards, and its number.
fn numbered(name: &str) -> Option<((String, usize), usize)> {
    let (before, after) = name.rsplit_once("-of-")?;
    let ((stem, number), (count, extension)) = (before.rsplit_once('-')?, after.split_once('.')?);
    Some(((format!("{stem}.{extension}"), count.parse().ok()?), number.parse().ok()?))
}
