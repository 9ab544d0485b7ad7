//! What a caller may ask of planning.

use crate::Schedule;

/// How the sum over k is shared among blocks. Partial sums go through the workspace, or through
/// shared memory under the `cluster` schedule. They are added in a fixed order, so every choice gives the same bits each time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Split {
    /// One block sums the whole of k for each tile.
    None,
    /// Split-K: each tile is cut into at most this many slices.
    Slices(u32),
    /// Stream-K: the tiles of the last, partly filled wave are shared out evenly among all blocks.
    Stream,
}

impl std::fmt::Display for Split {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::None => f.pad("no split"),
            Self::Slices(slices) => f.pad(&format!("split-K {slices}")),
            Self::Stream => f.pad("stream-K"),
        }
    }
}

/// Constraints on planning. The default leaves every choice to the cost model.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PlanOptions {
    pub(crate) schedule: Option<Schedule>,
    pub(crate) kernel: Option<String>,
    pub(crate) split: Option<Split>,
    pub(crate) swapped: Option<bool>,
    pub(crate) max_workspace: Option<u64>,
    pub(crate) min_rows: Option<usize>,
    pub(crate) invariant: bool,
    pub(crate) untuned: bool,
    /// A kernel's name, orientation and split.
    pub(crate) preferred: Option<(String, bool, Split)>,
}

impl PlanOptions {
    /// No constraints.
    pub fn new() -> Self {
        Self::default()
    }

    /// Considers only kernels with this schedule.
    #[must_use]
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule: Some(schedule), ..self }
    }

    /// Considers only the kernel whose [`Description`](crate::Description) has this name.
    #[must_use]
    pub fn kernel(self, name: impl Into<String>) -> Self {
        Self { kernel: Some(name.into()), ..self }
    }

    /// Shares out the sum over k in this way.
    #[must_use]
    pub fn split(self, split: Split) -> Self {
        Self { split: Some(split), ..self }
    }

    /// Whether the kernel computes the transposed product, Dᵀ = BᵀAᵀ.
    #[must_use]
    pub fn swapped(self, swapped: bool) -> Self {
        Self { swapped: Some(swapped), ..self }
    }

    /// Uses at most this many bytes of workspace. Zero is allowed.
    #[must_use]
    pub fn max_workspace(self, bytes: u64) -> Self {
        Self { max_workspace: Some(bytes), ..self }
    }

    /// Says that launches have at least so many rows, and differ only in those. The plan then
    /// compiles less. It still serves other launches, but perhaps slowly.
    #[must_use]
    pub fn min_rows(self, rows: usize) -> Self {
        Self { min_rows: Some(rows), ..self }
    }

    /// Whether a row of D must have the same bits whatever the other rows, and however many: in any
    /// batch or group, and from any such plan for the same n, k and types on this device.
    #[must_use]
    pub fn invariant(self, invariant: bool) -> Self {
        Self { invariant, ..self }
    }

    #[doc(hidden)]
    pub fn is_invariant(&self) -> bool {
        self.invariant
    }

    /// Whether a winner in the device's tuning file, if it has one, overrides the cost model. The
    /// default is true.
    #[must_use]
    pub fn tuned(self, tuned: bool) -> Self {
        Self { untuned: !tuned, ..self }
    }

    #[doc(hidden)]
    pub fn follows_tuning(&self) -> bool {
        !self.untuned
    }

    /// Chooses this candidate whatever its estimate, if it is among those that can serve.
    #[doc(hidden)]
    #[must_use]
    pub fn prefer(self, kernel: &str, swapped: bool, split: Split) -> Self {
        Self { preferred: Some((kernel.into(), swapped, split)), ..self }
    }

    /// Whether a kernel or a schedule was asked for.
    #[doc(hidden)]
    pub fn names_kernel(&self) -> bool {
        self.kernel.is_some() || self.schedule.is_some()
    }
}
