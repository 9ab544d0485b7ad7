//! The one error type of the library.

/// The result of every fallible call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The variant says what a caller can do about it, and the text names the cause.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The shapes of the matrices don't fit together, or exceed a limit or a plan's bounds.
    #[error("{0}")]
    Shape(String),
    /// A matrix reaches outside its buffer.
    #[error("{0}")]
    OutOfBounds(String),
    /// D overlaps itself, an input or the workspace.
    #[error("{0}")]
    Overlap(String),
    /// Another argument is wrong: a name, a type, a scalar, the workspace.
    #[error("{0}")]
    InvalidArgument(String),
    /// The device, or the kernel that was asked for, can't compute this problem.
    #[error("{0}")]
    Unsupported(String),
    /// The backend isn't compiled in, or has no driver or no device.
    #[error("{0}")]
    Unavailable(String),
    /// The memory can't be had.
    #[error("out of memory: {0}")]
    OutOfMemory(String),
    /// The device is gone, with all that it held. Open it again.
    #[error("the device was lost: {0}")]
    DeviceLost(String),
    /// The driver failed in another way.
    #[error("driver error: {0}")]
    Driver(String),
}

impl Error {
    /// The error for a `name` that isn't among the `known` names of some kind of thing.
    pub(crate) fn unknown<'a>(
        what: &str,
        name: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let known = known.into_iter().collect::<Vec<_>>().join(", ");
        Self::InvalidArgument(format!("unknown {what} {name:?}: expected one of {known}"))
    }
}
