//! The wgpu backend of anygemm.
