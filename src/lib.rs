//! Matrix multiplication for every GPU: `D = activation(alpha · A·B + beta · C + bias)`, with A
//! m×k and B k×n. Products may be batched, grouped, gated or routed, and B may be quantised or 2:4 sparse.
//!
//! # One call
//!
//! ```
//! use anygemm::{Device, MatrixView};
//!
//! let device = Device::auto()?;
//! let a = MatrixView::row_major(&[1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0], 2, 3)?;
//! let d = device.matmul(a, a.transposed())?;
//! assert_eq!(d.as_slice(), [14.0, 32.0, 32.0, 77.0]);
//! # Ok::<(), anygemm::Error>(())
//! ```
//!
//! # Resident matrices
//!
//! Upload once, plan once, launch many times, and download when the result is wanted.
//!
//! ```
//! use anygemm::{Args, DType, Device, MatrixView};
//!
//! let device = Device::auto()?;
//! let a = device.upload(MatrixView::row_major(&[1.0_f32, 2.0, 3.0, 4.0], 2, 2)?)?;
//! let d = device.zeros(DType::F32, 2, 2)?;
//! let args = Args::new(&a, &a, &d).c(&d);
//! let plan = device.plan(&args.problem()?)?;
//! for _ in 0..10 {
//!     plan.launch(args)?;
//! }
//! assert_eq!(d.download::<f32>()?.as_slice(), [70.0, 100.0, 150.0, 220.0]);
//! # Ok::<(), anygemm::Error>(())
//! ```
//!
//! # Features
//!
//! Each [`Backend`] is a feature: `wgpu` and `cpu` are on by default, and `cuda` and `hip` are not.
//! All build with Rust alone, and find their drivers at run time. `wgpu-30` serves programs that
//! use that version of wgpu, and `ndarray` lets arrays stand for [`MatrixView`]s.
//!
//! # Stability
//!
//! All that is documented here follows semantic versioning. Hidden items, and the crates that this
//! one is built from, are internal and may change in any release.

// Each backend needs only a part of what the crate has for them.
#![cfg_attr(
    not(all(feature = "cpu", feature = "cuda", feature = "hip", feature = "wgpu")),
    allow(dead_code)
)]

mod buffer;
mod builder;
mod catalogue;
#[cfg(feature = "cpu")]
mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
mod destination;
mod device;
mod element;
mod engine;
#[cfg(feature = "hip")]
pub mod hip;
mod host;
mod matmul;
mod moves;
mod plan;
mod product;
#[cfg(any(feature = "cuda", feature = "hip"))]
mod raw;
mod resident;
mod tuning;
#[cfg(feature = "wgpu")]
pub mod wgpu;
#[cfg(feature = "wgpu-30")]
pub mod wgpu30;

#[doc(hidden)]
pub mod internal;

pub use anygemm_core::{
    Activation, Backend, Candidate, Compute, DType, Description, Error, Import, Layout,
    PlanOptions, Precision, Problem, Result, Schedule, SmemDescription, SmemLayout, Split,
    TypeConfig, WeightFormat, Weights,
};
pub use buffer::Buffer;
pub use builder::DeviceBuilder;
pub use catalogue::{emit, kernels, targets};
pub use device::Device;
pub use element::{Bf8, Element, Fp8};
pub use half::{bf16, f16};
pub use host::{Matrix, MatrixView, Multiplies, Operand};
pub use matmul::Matmul;
pub use plan::{Args, Plan};
#[cfg(any(feature = "cuda", feature = "hip"))]
pub use raw::RawArgs;
pub use resident::DeviceMatrix;

/// The examples of the manual.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/api.md")]
struct Manual;
