//! Times anygemm's kernels, and fits its cost models to the timings. docs/testing.md has the commands.

// A field or a function whose name says it all has no comment here.
#![allow(missing_docs)]

pub mod fit;
mod shapes;
pub mod timer;
pub mod timings;

use std::path::{Path, PathBuf};

/// A cost model, and the backend on which it is timed.
#[derive(Clone, Copy)]
pub struct Subject {
    pub backend: &'static str,
    catalogue: &'static str,
}

impl Subject {
    pub const ALL: [Self; 2] = [
        Self { backend: "cuda", catalogue: "nvidia" },
        Self { backend: "wgpu", catalogue: "wgsl" },
    ];

    pub fn timings(self) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("timings/{}.txt", self.backend))
    }

    pub fn coefficients(self) -> PathBuf {
        let from_here =
            format!("../../core/src/internal/select/{}/coefficients.rs", self.catalogue);
        Path::new(env!("CARGO_MANIFEST_DIR")).join(from_here)
    }
}
