//! What emitters and runners share. It changes between releases: the workspace's crates pin each
//! other exactly.

// A field or an accessor whose name says it all has no comment here.
#![allow(missing_docs)]

pub mod access;
pub mod arguments;
pub mod arrays;
pub mod batch;
pub mod cache;
pub mod decode;
pub mod dots;
pub mod epilogue;
pub mod formula;
pub mod index;
pub mod instruction;
pub mod lanes;
pub mod launch;
pub mod narrow;
pub mod operands;
pub mod order;
pub mod packing;
pub mod packs;
pub mod pipeline;
pub mod plan;
pub mod policy;
pub mod probe;
pub mod quantise;
pub mod real;
pub mod rows;
pub mod runner;
pub mod select;
pub mod share;
pub mod smem;
pub mod sort;
pub mod source;
pub mod specialised;
pub mod staged;
pub mod table;
pub mod tabulate;
pub mod target;
pub mod types;

pub use crate::problem::Operation;

pub mod weights {
    pub use crate::weights::{Codebook, GGUF, Gguf, ReadAhead, dequantize_block, zeroed};
}
