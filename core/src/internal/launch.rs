//! The arguments of one launch, and the checks that make it safe.

use crate::overlap::overlap;
use crate::{DType, Error, Layout, Problem, Result};

/// What a workspace's address must be a multiple of.
pub const WORKSPACE_ALIGNMENT: u64 = 16;

/// A buffer, as validation sees it: a range of bytes in some address space.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Region {
    /// Regions of different spaces share nothing. CUDA has one space; on wgpu each buffer is one.
    pub space: u64,
    pub address: u64,
    pub bytes: u64,
}

/// One of the buffers of a launch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Slot {
    A,
    B,
    C,
    D,
    Workspace,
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
            workspace: self.workspace.as_ref().map(&mut convert),
        }
    }

    /// The buffer in `slot`. The passes of a valid launch name only buffers that it has.
    pub fn buffer(&self, slot: Slot) -> &B {
        match slot {
            Slot::A => &self.a,
            Slot::B => &self.b,
            Slot::C => self.c.as_ref().unwrap_or(&self.d),
            Slot::D => &self.d,
            Slot::Workspace => self.workspace.as_ref().unwrap_or(&self.d),
        }
    }
}

impl Launch<Region> {
    /// Checks the launch against the contract, and against a plan made for `bounds` that uses
    /// `workspace` bytes. After this, no kernel can reach outside a buffer or race with itself.
    pub fn validate(&self, bounds: &Problem, workspace: u64) -> Result<()> {
        self.check_against(bounds)?;
        self.check_scalars()?;
        let problem = &self.problem;
        let all = [
            ("D", problem.d(), self.d),
            ("A", problem.a(), self.a),
            ("B", problem.b(), self.b),
            ("C", problem.c().unwrap_or(problem.d()), self.c.unwrap_or(self.d)),
        ];
        let matrices = &all[..3 + usize::from(self.c.is_some())];
        matrices
            .iter()
            .try_for_each(|(name, layout, region)| check_inside(name, layout, *region))?;
        for (name, layout, region) in &matrices[1..] {
            if share_bytes(layout, *region, &problem.d(), self.d)
                && !(*name == "C" && self.c_is_d())
            {
                return Err(Error::Overlap(format!("D overlaps {name}")));
            }
        }
        if workspace == 0 {
            return Ok(());
        }
        let scratch = self.checked_workspace(workspace)?;
        let parts = as_matrices(workspace);
        for (name, layout, region) in matrices {
            if parts.iter().any(|part| share_bytes(layout, *region, part, scratch)) {
                return Err(Error::Overlap(format!("the workspace overlaps {name}")));
            }
        }
        Ok(())
    }

    /// Checks that no matrix lies in the workspace's buffer, as a target with bindings needs.
    pub fn check_workspace_apart(&self) -> Result<()> {
        let mut regions = [self.a, self.b, self.d].into_iter().chain(self.c);
        if self.workspace.is_some_and(|scratch| regions.any(|it| it.space == scratch.space)) {
            return Err(Error::Overlap("the workspace must be a buffer of its own".into()));
        }
        Ok(())
    }

    /// Whether C is D itself, element for element.
    pub fn c_is_d(&self) -> bool {
        let identity = |layout: Layout, region: Region| {
            let start = layout.offset().wrapping_mul(layout.dtype().size().into());
            let row_stride = if layout.rows() > 1 { layout.row_stride() } else { 0 };
            let col_stride = if layout.cols() > 1 { layout.col_stride() } else { 0 };
            let address = region.address.wrapping_add(start);
            (layout.dtype(), region.space, address, row_stride, col_stride)
        };
        let c = self.problem.c().zip(self.c);
        c.is_some_and(|(c, region)| identity(c, region) == identity(self.problem.d(), self.d))
    }

    fn check_against(&self, bounds: &Problem) -> Result<()> {
        let (given, planned) = (self.problem.types(), bounds.types());
        if self.problem.c().is_some() != self.c.is_some() {
            return Err(Error::InvalidArgument("C needs both a layout and a buffer".into()));
        }
        if given.c.is_some() && planned.c.is_none() {
            return Err(Error::InvalidArgument("the plan was made for a problem without C".into()));
        }
        let c = given.c.zip(planned.c).map(|(given, planned)| ("C", given, planned));
        let types =
            [("A", given.a, planned.a), ("B", given.b, planned.b), ("D", given.d, planned.d)];
        if let Some((name, given, planned)) = types.into_iter().chain(c).find(|it| it.1 != it.2) {
            return Err(Error::InvalidArgument(format!(
                "{name} is {given}, but the plan was made for {planned}"
            )));
        }
        let sizes = |problem: &Problem| [problem.m(), problem.n(), problem.k()];
        let ([m, n, k], [most_m, most_n, most_k]) = (sizes(&self.problem), sizes(bounds));
        if m > most_m || n > most_n || k > most_k {
            return Err(Error::Shape(format!(
                "the product is {m}×{n}×{k}, but the plan serves at most {most_m}×{most_n}×{most_k}"
            )));
        }
        Ok(())
    }

    fn check_scalars(&self) -> Result<()> {
        if self.beta != 0.0 && self.c.is_none() {
            let beta = self.beta;
            return Err(Error::InvalidArgument(format!("beta is {beta}, but there is no C")));
        }
        let in_integers = self.problem.types().epilogue() == DType::I32;
        for (name, value) in [("alpha", self.alpha), ("beta", self.beta)] {
            if in_integers && f64::from(value as i32) != value {
                return Err(Error::InvalidArgument(format!(
                    "{name} is {value}, but an i8 product with an i32 output is computed in \
                     32-bit integers: use a whole number, or a float output"
                )));
            }
        }
        Ok(())
    }

    fn checked_workspace(&self, needed: u64) -> Result<Region> {
        match self.workspace {
            Some(region) if region.address % WORKSPACE_ALIGNMENT != 0 => {
                Err(Error::InvalidArgument(format!(
                    "the workspace must be aligned to {WORKSPACE_ALIGNMENT} bytes"
                )))
            }
            Some(region) if region.bytes >= needed => Ok(region),
            given => Err(Error::InvalidArgument(format!(
                "the plan needs a workspace of {needed} bytes, but was given {}",
                given.map_or(0, |region| region.bytes)
            ))),
        }
    }
}

fn check_inside(name: &str, layout: &Layout, region: Region) -> Result<()> {
    let (end, dtype) = (layout.span()?.end, layout.dtype());
    if end > region.bytes || region.address.checked_add(end).is_none() {
        return Err(Error::OutOfBounds(format!(
            "{name} reaches byte {end} of a buffer of {} bytes",
            region.bytes
        )));
    }
    if !layout.is_empty() && !region.address.is_multiple_of(dtype.size().into()) {
        return Err(Error::InvalidArgument(format!("{name}'s buffer isn't aligned for {dtype}")));
    }
    Ok(())
}

/// The first `bytes` of a buffer, as whole rows and the rest: one row can't hold a large workspace.
fn as_matrices(bytes: u64) -> [Layout; 2] {
    const ROW: u64 = 1 << 30;
    let (rows, rest) = (bytes / ROW, bytes % ROW);
    [
        Layout::row_major(DType::I8, rows as usize, ROW as usize),
        Layout::row_major(DType::I8, 1, rest as usize).with_offset(rows * ROW),
    ]
}

/// Both matrices are inside their regions, so regions that are apart settle it.
fn share_bytes(x: &Layout, x_region: Region, y: &Layout, y_region: Region) -> bool {
    let before = |x: Region, y: Region| x.address.saturating_add(x.bytes) <= y.address;
    let apart = x_region.space != y_region.space
        || before(x_region, y_region)
        || before(y_region, x_region);
    !apart && overlap(x, x_region.address, y, y_region.address)
}
