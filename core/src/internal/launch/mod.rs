//! The arguments of one launch.

mod check;

use super::batch::BatchSteps;
use super::extras::Extras;
use crate::{Error, Layout, Problem, Result};

/// A buffer, as validation sees it: a range of bytes in some address space.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Region {
    /// Regions of different spaces share nothing. CUDA has one space; on wgpu each buffer is one.
    pub space: u64,
    pub address: u64,
    pub bytes: u64,
}

impl Region {
    /// The address of `bytes` at `offset`, if they are inside.
    pub fn address_of(&self, offset: u64, bytes: u64) -> Result<u64> {
        if offset.checked_add(bytes).is_none_or(|end| end > self.bytes) {
            return Err(Error::OutOfBounds(format!(
                "{bytes} bytes at offset {offset} aren't inside a buffer of {} bytes",
                self.bytes
            )));
        }
        Ok(self.address + offset)
    }
}

/// One of the buffers of a launch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Slot {
    A,
    B,
    C,
    D,
    Bias,
    ScaleA,
    ScaleB,
    Offsets,
    Workspace,
}

impl Slot {
    /// Those that hold a matrix, with D first.
    pub const MATRICES: [Self; 8] =
        [Self::D, Self::A, Self::B, Self::C, Self::Bias, Self::ScaleA, Self::ScaleB, Self::Offsets];
}

impl std::fmt::Display for Slot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::A => "A",
            Self::B => "B",
            Self::C => "C",
            Self::D => "D",
            Self::Bias => "the bias",
            Self::ScaleA => "A's scale",
            Self::ScaleB => "B's scale",
            Self::Offsets => "the list of offsets",
            Self::Workspace => "the workspace",
        })
    }
}

/// Everything that may differ from one launch of a plan to the next, over buffers of type `B`.
#[derive(Debug, Clone, Copy)]
pub struct Launch<B> {
    /// The actual sizes, strides and offsets.
    pub problem: Problem,
    pub alpha: f64,
    pub beta: f64,
    pub a: B,
    pub b: B,
    /// Present if the problem has a C.
    pub c: Option<B>,
    pub d: B,
    /// Those that the problem has.
    pub extras: Extras<B>,
    pub workspace: Option<B>,
}

impl<B> Launch<B> {
    /// The same launch over other handles for its buffers.
    pub fn map<'a, T>(&'a self, mut convert: impl FnMut(&'a B) -> T) -> Launch<T> {
        Launch {
            problem: self.problem,
            alpha: self.alpha,
            beta: self.beta,
            a: convert(&self.a),
            b: convert(&self.b),
            c: self.c.as_ref().map(&mut convert),
            d: convert(&self.d),
            extras: self.extras.map(|_, buffer| convert(buffer)),
            workspace: self.workspace.as_ref().map(&mut convert),
        }
    }

    /// The buffer in `slot`. The passes of a valid launch name only buffers that it has.
    pub fn buffer(&self, slot: Slot) -> &B {
        let optional = match slot {
            Slot::A => return &self.a,
            Slot::B => return &self.b,
            Slot::D => return &self.d,
            Slot::C => &self.c,
            Slot::Bias => &self.extras.bias,
            Slot::ScaleA => &self.extras.scales[0],
            Slot::ScaleB => &self.extras.scales[1],
            Slot::Offsets => &self.extras.offsets,
            Slot::Workspace => &self.workspace,
        };
        optional.as_ref().unwrap_or(&self.d)
    }

    /// Every buffer, the workspace's included.
    pub fn buffers(&self) -> impl Iterator<Item = &B> {
        let optional =
            [self.c.as_ref(), self.workspace.as_ref()].into_iter().chain(self.extras.all());
        [&self.a, &self.b, &self.d].into_iter().chain(optional.flatten())
    }
}

impl Launch<Region> {
    /// A launch of `problem` over separate, aligned buffers, as planning imagines it.
    pub(crate) fn ideal(problem: &Problem) -> Self {
        let region = |slot: Slot| Region { space: slot as u64, address: 0, bytes: u64::MAX };
        let c = problem.c().map(|_| region(Slot::C));
        Self {
            problem: *problem,
            alpha: 1.0,
            beta: if c.is_some() { 1.0 } else { 0.0 },
            a: region(Slot::A),
            b: region(Slot::B),
            c,
            d: region(Slot::D),
            extras: problem.extras().map(|slot, _| region(slot)),
            workspace: Some(region(Slot::Workspace)),
        }
    }

    /// A launch of `problem` whose matrices all lie in one buffer, as large as can be.
    pub(crate) fn crowded(problem: &Problem) -> Self {
        let apart = Self::ideal(problem);
        Self { workspace: apart.workspace, ..apart.map(|_| apart.d) }
    }

    /// Every matrix and its buffer, with D first.
    pub fn matrices(&self) -> impl Iterator<Item = (Slot, &Layout, Region)> + Clone {
        self.problem.matrices().map(|(slot, layout)| (slot, layout, *self.buffer(slot)))
    }

    /// Whether C is D itself, element for element.
    pub fn c_is_d(&self) -> bool {
        let identity = |layout: Layout, region: Region| {
            let start = layout.offset().wrapping_mul(layout.dtype().size().into());
            let row_stride = if layout.rows() > 1 { layout.row_stride() } else { 0 };
            let col_stride = if layout.cols() > 1 { layout.col_stride() } else { 0 };
            let address = region.address.wrapping_add(start);
            (layout.dtype(), region.space, address, row_stride, col_stride, BatchSteps::of(&layout))
        };
        let c = self.problem.c().zip(self.c);
        c.is_some_and(|(c, region)| identity(c, region) == identity(self.problem.d(), self.d))
    }
}
