//! The PTX emitter and CUDA backend of anygemm.
