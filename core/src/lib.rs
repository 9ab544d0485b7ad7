//! What an anygemm kernel is, decided once for every backend.
//!
//! ```text
//! Problem ──select(Target)──▶ Policy ──▶ Plan { kernels, workspace } ──launch──▶ passes
//! ```
//!
//! This crate is internal to `anygemm`: depend on that one. The items at the top level are
//! re-exported there, and stay compatible from release to release. [`internal`] and the other hidden
//! items hold what only emitters and runners need, and may change in any release.

mod activation;
mod backend;
mod compute;
mod description;
mod dtype;
mod error;
mod format;
mod layout;
mod options;
mod overlap;
mod precision;
mod problem;
mod weights;

#[doc(hidden)]
pub mod internal;

pub use activation::Activation;
pub use backend::Backend;
pub use compute::Compute;
pub use description::{Candidate, Description, Schedule, SmemDescription, SmemLayout};
pub use dtype::DType;
pub use error::{Error, Result};
pub use format::WeightFormat;
pub use layout::Layout;
pub use options::{PlanOptions, Split};
pub use precision::{Precision, TypeConfig};
pub use problem::Problem;
pub use weights::{Import, Weights};

/// Gives a fieldless enum its names: `ALL`, `name`, `Display`, `FromStr` and `Serialize`.
macro_rules! named {
    ($type:ident, $what:literal, { $($variant:ident => $name:literal),+ $(,)? }) => {
        impl $type {
            #[doc = concat!("Every ", $what, ".")]
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The name that the command line and JSON use.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name),+
                }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                let found = Self::ALL.iter().find(|it| it.name().eq_ignore_ascii_case(text));
                found.copied().ok_or_else(|| $crate::Error::unknown($what, text, [$($name),+]))
            }
        }

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.serialize_str(self.name())
            }
        }
    };
}
pub(crate) use named;
