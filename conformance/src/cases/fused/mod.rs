//! The cases of batches, groups, quantised and sparse weights, scales and fused epilogues. Their names have
//! `fused/`, and a word for each feature.

pub mod cover;
pub mod hard;
mod quantised;
