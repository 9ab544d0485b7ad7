//! The tensors of all the files of a model, by name.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, bail, ensure};

use crate::folder::{self, Index};
use crate::raw::{Bytes, Raw};
use crate::{gguf, npy, npz, safetensors};

#[derive(Clone, Copy, PartialEq)]
pub enum Container {
    Npy,
    Npz,
    Gguf,
    Safetensors,
}

impl Container {
    pub fn extension(self) -> &'static str {
        match self {
            Self::Npy => "npy",
            Self::Npz => "npz",
            Self::Gguf => "gguf",
            Self::Safetensors => "safetensors",
        }
    }
}

pub struct Shards {
    pub container: Container,
    pub tensors: BTreeMap<String, Raw>,
    /// Why the model may have tensors whose names aren't known.
    pub gap: Option<String>,
    /// A method of quantisation that a file itself names.
    pub method: Option<&'static str>,
    /// The only tensor of the file that was named, if it has just one.
    pub sole: Option<String>,
    /// The tensors of the whole model, if a file says.
    expected: Option<u64>,
}

impl Shards {
    /// `path` is an index or any of the files. Another file that can't be read costs only its own tensors.
    pub fn open(path: &Path) -> Result<Self> {
        if path.extension().is_some_and(|it| it == "json") && Self::one(path).is_err() {
            path.metadata()?;
            return Ok(Self::indexed(folder::parent(path), &folder::index(path)?));
        }
        let mut own = Self::one(path)?;
        own.sole = own.tensors.keys().next().filter(|_| own.tensors.len() == 1).cloned();
        if own.container == Container::Safetensors {
            match folder::index_of(path) {
                Ok(Some(index)) => {
                    let mut all = Self::indexed(folder::parent(path), &index);
                    all.tensors.extend(own.tensors);
                    return Ok(Self { sole: own.sole, method: own.method.or(all.method), ..all });
                }
                Ok(None) => {}
                Err(why) => own.gap = Some(format!("{why:#}")),
            }
        }
        if matches!(own.container, Container::Safetensors | Container::Gguf) {
            own.add_others(path);
        }
        Ok(own)
    }

    /// The model of a folder, of which `file` is a part. Any shard that can be read serves.
    pub fn open_any(file: &Path) -> Result<Self> {
        Self::open(file).or_else(|why| {
            folder::other_shards(file).0.iter().find_map(|it| Self::open(it).ok()).ok_or(why)
        })
    }

    fn empty(container: Container) -> Self {
        Self {
            container,
            tensors: BTreeMap::new(),
            gap: None,
            method: None,
            sole: None,
            expected: None,
        }
    }

    fn one(path: &Path) -> Result<Self> {
        let (file, mut method, mut expected) = (Bytes::map(path)?, None, None);
        let (container, found);
        match &file[..] {
            [] => bail!("the file is empty"),
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => {
                (container, found) = (Container::Npy, vec![(String::new(), npy::read(&file)?)]);
            }
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => {
                (container, found) = (Container::Npz, npz::read(&file)?)
            }
            [b'G', b'G', b'U', b'F', ..] => {
                (container, (found, expected)) = (Container::Gguf, gguf::read(&file)?)
            }
            [_, _, _, _, _, _, _, _, b'{', ..] => {
                (container, (found, method)) = (Container::Safetensors, safetensors::read(&file)?);
            }
            text if text.starts_with(b"version https://git-lfs") => {
                bail!("it is a pointer of Git LFS: fetch the file with `git lfs pull`")
            }
            _ => bail!("it is not a .npy, .npz, safetensors or GGUF file"),
        }
        let mut shards = Self { method, expected, ..Self::empty(container) };
        shards.add(found);
        Ok(shards)
    }

    fn add(&mut self, tensors: impl IntoIterator<Item = (String, Raw)>) {
        for (name, raw) in tensors {
            match self.tensors.entry(name) {
                Entry::Vacant(place) => drop(place.insert(raw)),
                Entry::Occupied(mut place) => {
                    place.insert(Raw::absent(format!(
                        "several tensors are named {:?}",
                        place.key()
                    )));
                }
            }
        }
    }

    /// Another file of this model.
    fn sibling(&self, path: &Path) -> Result<Self> {
        let other = Self::one(path)?;
        ensure!(
            (other.container, other.expected) == (self.container, self.expected),
            "it belongs to another model"
        );
        Ok(other)
    }

    fn add_others(&mut self, path: &Path) {
        let (others, missing) = folder::other_shards(path);
        let own = std::mem::take(&mut self.tensors);
        for path in others {
            match self.sibling(&path) {
                Ok(other) => self.add(other.tensors),
                Err(why) => {
                    self.gap = Some(format!("the shard {} can't be read: {why:#}", path.display()))
                }
            }
        }
        self.tensors.extend(own);
        let found = self.tensors.len() as u64;
        if missing > 0 {
            self.gap.get_or_insert(format!("the folder lacks {missing} of the model's shards"));
        } else if let Some(all) = self.expected.filter(|&all| all > found) {
            self.gap.get_or_insert(format!(
                "only {found} of the model's {all} tensors were found: its shards must keep their names, \
                 such as model-00001-of-00002.gguf"
            ));
        }
    }

    fn indexed(folder: &Path, index: &Index) -> Self {
        let mut all = Self::empty(Container::Safetensors);
        let mut faults: BTreeMap<&Path, String> = BTreeMap::new();
        let named: BTreeSet<_> = index.values().map(|it| folder.join(it)).collect();
        // A companion that the index forgot still counts, and so does a whole shard.
        let present = named.iter().find(|it| it.is_file());
        let (others, missing) = present.map(|it| folder::other_shards(it)).unwrap_or_default();
        for path in named.iter().chain(others.iter().filter(|it| !named.contains(*it))) {
            match all.sibling(path) {
                Ok(shard) => {
                    all.method = all.method.or(shard.method);
                    let is_in_place =
                        |name: &str| index.get(name).is_none_or(|it| folder.join(it) == *path);
                    all.add(shard.tensors.into_iter().filter(|it| is_in_place(&it.0)));
                }
                Err(why) => drop(faults.insert(path, format!("can't be read: {why:#}"))),
            }
        }
        let lost = named.iter().filter(|it| !it.exists()).count();
        if missing > lost || faults.keys().any(|it| !named.contains(*it)) {
            all.gap = Some("the index leaves out a shard that can't be read".into());
        }
        for (name, file) in index {
            all.tensors.entry(name.clone()).or_insert_with(|| {
                let fault =
                    faults.get(&*folder.join(file)).map_or("doesn't have it", String::as_str);
                Raw::absent(format!("the index puts {name:?} in {}, which {fault}", file.display()))
            });
        }
        all
    }
}
