//! The tuning file: for each device, the kernels that were measured to be fastest.
//!
//! An entry is only a preference among the candidates that planning would accept anyway. So a stale,
//! foreign or damaged file can cost speed, but can't change what is computed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::destination::replaceable;
use crate::{Compute, Description, Layout, PlanOptions, Problem, Split};

/// The variable that names the file. If it is empty, there is none.
const FILE_VARIABLE: &str = "ANYGEMM_TUNING";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Contents {
    version: u32,
    devices: BTreeMap<String, Winners>,
}

/// By the key of a problem.
type Winners = BTreeMap<String, Winner>;

#[derive(Serialize, Deserialize)]
struct Winner {
    kernel: String,
    swapped: bool,
    split: Split,
    /// For people to read.
    us: f64,
}

/// One device's part of a tuning file.
pub struct Tuning {
    path: PathBuf,
    device: String,
    /// Read when the first plan is made.
    winners: OnceLock<Winners>,
}

pub(crate) fn default_path() -> Option<PathBuf> {
    match std::env::var_os(FILE_VARIABLE) {
        Some(path) => (!path.is_empty()).then(|| path.into()),
        None => Some(std::env::home_dir()?.join(".cache/anygemm/tuning.json")),
    }
}

impl Tuning {
    pub(crate) fn new(path: PathBuf, device: String) -> Self {
        Self { path, device, winners: OnceLock::new() }
    }

    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// `options`, with a preference for the winner of `problem` if there is one.
    pub(crate) fn apply(&self, problem: &Problem, options: &PlanOptions) -> Option<PlanOptions> {
        let winners = self.winners.get_or_init(|| match read(&self.path) {
            Ok(mut contents) => contents.devices.remove(&self.device).unwrap_or_default(),
            Err(why) => {
                log::warn!("the tuning file {} is ignored: {why}", self.path.display());
                Winners::new()
            }
        });
        let Winner { kernel, swapped, split, .. } = winners.get(&key(problem))?;
        Some(options.clone().prefer(kernel, *swapped, *split))
    }

    /// Adds a winner to the file, for devices that are opened later. Writers take turns under a lock,
    /// and readers see the old file or the new one, whole.
    pub fn keep(&self, problem: &Problem, winner: &Description, us: f64) -> io::Result<()> {
        let path = replaceable(&self.path)?;
        let path = path.ok_or_else(|| io::Error::other("it isn't a regular file"))?;
        let beside = |suffix: &str| {
            let mut name = path.clone().into_os_string();
            name.push(suffix);
            PathBuf::from(name)
        };
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let lock =
            File::options().write(true).create(true).truncate(false).open(beside(".lock"))?;
        lock.lock()?;

        let mut contents = match read(&path) {
            Err(why) if why.kind() == ErrorKind::InvalidData => {
                let aside = beside(".damaged");
                log::warn!("the tuning file is set aside as {}: {why}", aside.display());
                fs::rename(&path, aside).and_then(|()| read(&path))?
            }
            contents => contents?,
        };
        let Description { name, swapped, split, .. } = winner.clone();
        let winners = contents.devices.entry(self.device.clone()).or_default();
        winners.insert(key(problem), Winner { kernel: name, swapped, split, us });

        // A writer that was killed may have left its draft.
        let _ = fs::remove_file(beside(".new"));
        let mut draft = File::create_new(beside(".new"))?;
        draft.write_all(&serde_json::to_vec_pretty(&contents)?)?;
        if let Ok(old) = path.metadata() {
            draft.set_permissions(old.permissions())?;
        }
        draft.sync_all()?;
        fs::rename(beside(".new"), &path)
    }
}

/// A file that isn't there is empty. A damaged one is `InvalidData`.
fn read(path: &Path) -> io::Result<Contents> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }

    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Ok(Contents { version: VERSION, devices: BTreeMap::new() });
        }
        bytes => bytes?,
    };
    let damaged = |why| io::Error::new(ErrorKind::InvalidData, format!("it is damaged ({why})"));
    match serde_json::from_slice(&bytes).map_err(damaged)? {
        Versioned { version: VERSION } => serde_json::from_slice(&bytes).map_err(damaged),
        Versioned { version } => Err(io::Error::other(format!(
            "it has version {version}, and this release knows version {VERSION}"
        ))),
    }
}

/// The sizes, types, strides and alignment of A, B and D, and the kind of product. C, the bias and
/// the scales of rows and columns hardly change which kernel wins.
fn key(problem: &Problem) -> String {
    let matrix = |it: Layout| {
        let stride = |extent: usize, stride: i64| if extent > 1 { stride } else { 0 };
        let (down, across) =
            (stride(it.rows(), it.row_stride()), stride(it.cols(), it.col_stride()));
        let misalignment = it.offset().wrapping_mul(it.dtype().size().into()) % 16;
        let own = it.format().map_or_else(
            || format!("{}[{down},{across}]+{misalignment}", it.dtype()),
            |format| format!("({format})"),
        );
        match [0, 1].map(|axis| stride(it.batches()[axis], it.batch_strides()[axis])) {
            [0, 0] => own,
            [outer, inner] => format!("{own}*[{outer},{inner}]/{}", it.repeat()),
        }
    };
    let (m, n, k) = (problem.m(), problem.n(), problem.k());
    let [a, b, d] = [problem.a(), problem.b(), problem.d()].map(matrix);
    let [outer, inner] = problem.batches();
    let words = [
        Some(format!("{} {m}x{n}x{k} {a} {b} {d}", problem.types().precision())),
        ([outer, inner] != [1, 1]).then(|| format!("{outer}x{inner}")),
        problem.offsets().map(|_| "grouped".into()),
        problem.routes().map(|_| "routed".into()),
        problem.is_per_slot(&problem.a()).then(|| "per-slot".into()),
        problem.route_weights().map(|_| "summed".into()),
        problem.up().map(|_| "gated".into()),
        problem.is_block_scaled().then(|| "block-scaled".into()),
        problem.activation().map(|it| it.to_string()),
        // tf32 is in the precision.
        Some(problem.compute())
            .filter(|it| !matches!(it, Compute::Exact | Compute::Tf32))
            .map(|it| format!("in-{it}")),
    ];
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, Precision};

    #[test]
    fn a_plain_product_keeps_its_released_key() {
        let problem = Problem::contiguous(Precision::F16, 8, 32, 64).unwrap();
        assert_eq!(key(&problem), "f16 8x32x64 f16[64,1]+0 f16[1,64]+0 f16[32,1]+0");
    }

    #[test]
    fn gates_and_routes_have_keys_of_their_own() {
        let matrix = |rows, cols| Layout::row_major(DType::F32, rows, cols);
        let (b, routes) = (matrix(8, 8).batched(4, 64), Layout::row_major(DType::I32, 4, 2));
        let routed = Problem::routed(matrix(4, 8), b, matrix(8, 8), routes);
        let problems = [
            routed.clone(),
            routed.and_then(|it| it.with_up(b)),
            Problem::routed(matrix(8, 8), b, matrix(8, 8), routes),
            Problem::routed_sum(matrix(4, 8), b, matrix(4, 8), routes, matrix(4, 2)),
        ];
        let keys = problems.map(|it| key(&it.unwrap()));
        assert_eq!(std::collections::BTreeSet::from(keys).len(), 4);
    }
}
