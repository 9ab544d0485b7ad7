//! The arguments of a launch on the caller's stream and memory.

use std::sync::Arc;

use anygemm_core::internal::launch::{Region, Slot};
use bytemuck::Pod;

use super::cudarc::driver::sys::{CUdeviceptr, CUstream};
use super::cudarc::driver::{
    CudaContext, CudaStream, DevicePtr, DevicePtrMut, DeviceSlice, SyncOnDrop,
};
use crate::{Error, Problem, Result};

/// The arguments of [`Plan::launch_cuda`](crate::Plan::launch_cuda), over cudarc's slices and views.
///
/// A slice is taken as bytes, whatever its element type: the problem gives each matrix's type and
/// its place in the slice.
#[must_use]
pub struct Args<'a> {
    raw: RawArgs,
    slices: Slices<'a>,
}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $slot:ident, $title:literal, $role:expr;)+) => {$(
        $(#[$doc])*
        pub fn $name<T: Pod>(mut self, slice: &'a impl DevicePtr<T>) -> Self {
            self.raw = self.raw.with(Slot::$slot, self.slices.read(slice));
            self
        }
    )+};
}

impl<'a> Args<'a> {
    /// `D = A·B` on `stream`. `problem` has this launch's sizes, strides and offsets.
    pub fn new<A: Pod, B: Pod, D: Pod>(
        stream: &'a CudaStream,
        problem: &Problem,
        a: &'a impl DevicePtr<A>,
        b: &'a impl DevicePtr<B>,
        d: &'a mut impl DevicePtrMut<D>,
    ) -> Self {
        let mut slices = Slices { stream, foreign: false, uses: Vec::with_capacity(5) };
        let regions = [slices.read(a), slices.read(b), slices.write(d)];
        Self { raw: RawArgs::over(stream.cu_stream(), problem, regions), slices }
    }

    /// The launch of a [lookup](Problem::lookup).
    pub fn lookup<I: Pod, T: Pod, D: Pod>(
        stream: &'a CudaStream,
        problem: &Problem,
        indices: &'a impl DevicePtr<I>,
        table: &'a impl DevicePtr<T>,
        d: &'a mut impl DevicePtrMut<D>,
    ) -> Self {
        Self::new(stream, problem, indices, table, d)
    }

    /// The launch of a [copy](Problem::copy).
    pub fn copy<F: Pod, T: Pod>(
        stream: &'a CudaStream,
        problem: &Problem,
        from: &'a impl DevicePtr<F>,
        to: &'a mut impl DevicePtrMut<T>,
    ) -> Self {
        Self::new(stream, problem, from, from, to)
    }

    /// Scales the product. If it is 0, A and B aren't read.
    pub fn alpha(self, alpha: f64) -> Self {
        Self { raw: self.raw.alpha(alpha), ..self }
    }

    /// Scales C, which is otherwise added as it is. If it is 0, C isn't read.
    pub fn beta(self, beta: f64) -> Self {
        Self { raw: self.raw.beta(beta), ..self }
    }

    /// The slice that holds the problem's C.
    pub fn c<C: Pod>(mut self, c: &'a impl DevicePtr<C>) -> Self {
        self.raw = self.raw.with(Slot::C, self.slices.read(c));
        self
    }

    anygemm_core::extra_operands!(setters);

    /// Finds the problem's C in D's slice: as D itself, or beside it.
    pub fn c_in_d(mut self) -> Self {
        self.raw = self.raw.with(Slot::C, self.raw.launch.buffers[Slot::D]);
        self
    }

    /// Scratch memory of at least [`Plan::workspace`](crate::Plan::workspace) bytes, aligned to 16.
    /// It may hold anything.
    pub fn workspace<W: Pod>(mut self, workspace: &'a mut impl DevicePtrMut<W>) -> Self {
        self.raw.launch.workspace = Some(self.slices.write(workspace));
        self
    }

    /// The raw arguments, if everything belongs to `context`.
    pub(super) fn checked(&self, context: &Arc<CudaContext>) -> Result<RawArgs> {
        if self.slices.stream.context() != context {
            return Err(Error::InvalidArgument("the stream isn't of the plan's context".into()));
        }
        if self.slices.foreign {
            let message = "a slice wasn't made through the stream's `CudaContext`";
            return Err(Error::InvalidArgument(message.into()));
        }
        Ok(self.raw)
    }
}

/// The slices that a launch borrows.
struct Slices<'a> {
    stream: &'a CudaStream,
    /// Whether one comes from another `CudaContext`, which wouldn't order its uses with the stream.
    foreign: bool,
    /// Each records its use on the stream when it is dropped.
    uses: Vec<SyncOnDrop<'a>>,
}

impl<'a> Slices<'a> {
    fn read<T>(&mut self, slice: &'a impl DevicePtr<T>) -> Region {
        let bytes = self.admit(slice);
        self.keep(slice.device_ptr(self.stream), bytes)
    }

    fn write<T>(&mut self, slice: &'a mut impl DevicePtrMut<T>) -> Region {
        let bytes = self.admit(slice);
        self.keep(slice.device_ptr_mut(self.stream), bytes)
    }

    fn admit<T>(&mut self, slice: &impl DeviceSlice<T>) -> u64 {
        self.foreign |= !Arc::ptr_eq(slice.stream().context(), self.stream.context());
        slice.num_bytes() as u64
    }

    fn keep(&mut self, (address, sync): (CUdeviceptr, SyncOnDrop<'a>), bytes: u64) -> Region {
        self.uses.push(sync);
        Region { space: 0, address, bytes }
    }
}

/// The arguments of [`Plan::launch_cuda_raw`](crate::Plan::launch_cuda_raw).
pub type RawArgs = crate::RawArgs<CUstream>;
