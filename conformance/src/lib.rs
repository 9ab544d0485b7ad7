//! The conformance suite of anygemm, for any device.
//!
//! This crate is internal to the `anygemm` command: use `anygemm verify`. It may change in any release.
//!
//! The [reference](mod@reference) says what a product is, and the [`judge`] how far a result may lie from that. A
//! [`trial`] is one launch on [made-up values](random), of which every byte is checked. [`cases`] are
//! named lists of trials, and a [`session`] runs cases.

// A field or a function whose name says it all has no comment here.
#![allow(missing_docs)]

mod blocks;
pub mod cases;
pub mod columns;
pub mod flavour;
pub mod judge;
mod label;
pub mod random;
pub mod reference;
pub mod session;
pub mod trial;

use anygemm::{Device, Precision, Problem};

pub use self::label::{label, label_of, with_label};

/// Why the device can't compute a precision, if it can't.
pub fn lacks(device: &Device, precision: Precision) -> Option<anygemm::Error> {
    Problem::contiguous(precision, 1, 1, 1).and_then(|problem| device.kernels(&problem)).err()
}
