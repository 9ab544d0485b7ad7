//! The WGSL emitter of anygemm.
