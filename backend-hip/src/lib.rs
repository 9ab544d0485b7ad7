//! The HIP backend of anygemm: it writes header-free HIP C++, which hiprtc compiles.

mod kernels;
mod runtime;

pub use kernels::{emit, grid};
pub use runtime::{Buffer, Hip, Program, compile};
