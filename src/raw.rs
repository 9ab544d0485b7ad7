//! The arguments of a launch on the caller's stream and pointers.

use anygemm_core::internal::launch::{Launch, Region, Slot};

use crate::Problem;

/// The arguments of a launch on a CUDA or HIP stream of type `S`, over device pointers.
/// Each matrix's offset counts from its pointer.
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct RawArgs<S> {
    pub(crate) stream: S,
    pub(crate) launch: Launch<Region>,
    has_beta: bool,
}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $slot:ident, $title:literal, $role:expr;)+) => {$(
        $(#[$doc])*
        pub fn $name(self, address: u64) -> Self {
            self.with(Slot::$slot, unbounded(address))
        }
    )+};
}

impl<S> RawArgs<S> {
    /// `D = A·B` on `stream`. `problem` has this launch's sizes, strides and offsets.
    pub fn new(stream: S, problem: &Problem, a: u64, b: u64, d: u64) -> Self {
        Self::over(stream, problem, [a, b, d].map(unbounded))
    }

    /// The launch of a [lookup](Problem::lookup).
    pub fn lookup(stream: S, problem: &Problem, indices: u64, table: u64, d: u64) -> Self {
        Self::new(stream, problem, indices, table, d)
    }

    /// The launch of a [copy](Problem::copy).
    pub fn copy(stream: S, problem: &Problem, from: u64, to: u64) -> Self {
        Self::new(stream, problem, from, from, to)
    }

    pub(crate) fn over(stream: S, problem: &Problem, regions: [Region; 3]) -> Self {
        Self { stream, launch: Launch::new(*problem, regions.into()), has_beta: false }
    }

    /// Scales the product. If it is 0, A and B aren't read.
    pub fn alpha(mut self, alpha: f64) -> Self {
        self.launch.alpha = alpha;
        self
    }

    /// Scales C, which is otherwise added as it is. If it is 0, C isn't read.
    pub fn beta(mut self, beta: f64) -> Self {
        (self.launch.beta, self.has_beta) = (beta, true);
        self
    }

    anygemm_core::extra_operands!(setters);

    /// Where the problem's C is. It may be D itself.
    pub fn c(self, c: u64) -> Self {
        self.with(Slot::C, unbounded(c))
    }

    pub(crate) fn with(mut self, slot: Slot, region: Region) -> Self {
        self.launch.buffers.set(slot, Some(region));
        if slot == Slot::C && !self.has_beta {
            self.launch.beta = 1.0;
        }
        self
    }

    /// Scratch memory that is aligned to 16, best of [`Plan::workspace`](crate::Plan::workspace) bytes.
    /// It may hold anything.
    pub fn workspace(mut self, address: u64, bytes: u64) -> Self {
        self.launch.workspace = Some(Region { space: 0, address, bytes });
        self
    }
}

/// Memory whose size only the caller knows. A null pointer has none, so a matrix there is refused.
fn unbounded(address: u64) -> Region {
    Region { space: 0, address, bytes: if address == 0 { 0 } else { u64::MAX - address } }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Precision;

    #[test]
    fn c_is_added_unless_beta_says_otherwise() {
        let problem = Problem::contiguous(Precision::F32, 1, 1, 1).unwrap();
        let args = RawArgs::new((), &problem, 16, 32, 48);
        let all = [args, args.c(64), args.c(64).beta(0.0), args.beta(0.0).c(64)];
        assert_eq!(all.map(|it| it.launch.beta), [0.0, 1.0, 0.0, 0.0]);
    }
}
