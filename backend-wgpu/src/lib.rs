//! The wgpu backend of anygemm: runs core's plans through wgpu, natively and on the web.
//!
//! This crate is internal to `anygemm`: depend on that one. What it doesn't re-export may change in
//! any release.
//!
//! `Wgpu` opens a device or adopts the caller's, and implements core's `Runner`. It never sets the
//! device's error or loss callbacks: it wraps its own calls in error scopes.
//!
//! Each major version of wgpu is a feature and a module, and all are built from the same files.

#![allow(clippy::duplicate_mod)]
// On the web, wgpu's handles are neither `Send` nor `Sync`.
#![cfg_attr(target_family = "wasm", allow(clippy::arc_with_non_send_sync))]

/// The runner for wgpu 31.
#[cfg(feature = "wgpu-31")]
#[path = "."]
pub mod v31 {
    mod adapter;
    mod bind;
    mod clock;
    mod compile;
    mod errors;
    mod late;
    mod memory;
    mod patch;
    mod probe;
    mod queue;
    mod runner;

    use anygemm_core::internal::target::Compiler;
    pub use wgpu;

    pub use self::adapter::{Options, wanted_features, wanted_limits};
    pub use self::bind::Bound;
    pub use self::compile::Program;
    pub use self::memory::Buffer;
    pub use self::runner::Wgpu;

    const COMPILER: Compiler = Compiler::Naga31;
}

/// The runner for wgpu 30.
#[cfg(feature = "wgpu-30")]
#[path = "."]
pub mod v30 {
    mod adapter;
    mod bind;
    mod clock;
    mod compile;
    mod errors;
    mod late;
    mod memory;
    mod patch;
    mod probe;
    mod queue;
    mod runner;

    use anygemm_core::internal::target::Compiler;
    pub use wgpu30 as wgpu;

    pub use self::adapter::{Options, wanted_features, wanted_limits};
    pub use self::bind::Bound;
    pub use self::compile::Program;
    pub use self::memory::Buffer;
    pub use self::runner::Wgpu;

    const COMPILER: Compiler = Compiler::Naga30;
}
