//! The HIP backend of anygemm: it writes header-free HIP C++, which hiprtc compiles.

mod kernels;

pub use kernels::{emit, grid};
