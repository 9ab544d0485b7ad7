//! The HIP backend of anygemm: it writes header-free HIP C++, which hiprtc compiles.
//!
//! This crate is internal to `anygemm`, and may change in any release: depend on that one.

mod kernels;
mod runtime;

pub use kernels::{emit, grid};
pub use runtime::{Buffer, Hip, Program, compile};
