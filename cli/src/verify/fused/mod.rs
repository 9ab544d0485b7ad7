//! The cases of batches, groups, quantised and sparse weights, scales and fused epilogues. Their names start with
//! `fused/`, and have a word for each feature.

pub mod cover;
pub mod hard;
