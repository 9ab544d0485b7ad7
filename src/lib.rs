//! Matrix multiplication for every GPU.
