//! The CUDA backend of anygemm: it writes kernels as PTX, and the driver compiles and runs them.
//!
//! This crate is internal to `anygemm`, and may change in any release: depend on that one.
//!
//! - `ptx` is a small typed builder, with thin wrappers for the instructions.
//! - `kernels` has one module for each kernel, and [`emit`].
//! - `arguments` is what the two sides of a launch agree on.
//! - `runtime` talks to the driver, and holds all the `unsafe` code.

mod kernels;
mod ptx;
mod runtime;

pub use cudarc;
pub use kernels::emit;
pub use runtime::{Buffer, Cuda, Program, Recording, is_recording};
