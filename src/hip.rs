//! anygemm inside a HIP program: its stream and its memory.
//!
//! This backend has not run on AMD hardware. `anygemm verify --backend hip` checks a card.
//!
//! Every call, and dropping a buffer or a plan, makes the device's card the thread's current one.

use std::ffi::c_void;

use anygemm_hip::{Hip, Program};

use crate::engine::{Engine, engine_from_runner};
use crate::{Backend, Buffer, Device, DeviceBuilder, Error, Plan, Result};

/// A `hipStream_t`.
pub type Stream = *mut c_void;

/// The arguments of [`Plan::launch_hip_raw`].
pub type RawArgs = crate::RawArgs<Stream>;

engine_from_runner!(Hip);

pub(crate) fn open(builder: &DeviceBuilder) -> Result<Box<dyn Engine>> {
    Ok(Box::new(Hip::open(builder.ordinal)?))
}

/// The version of HIP that drives `device`, and what that calls the card's architecture.
#[doc(hidden)]
pub fn runtime(device: &Device) -> Option<String> {
    device.runner::<Hip>()?.runtime().ok()
}

impl Device {
    /// A device on the card with this ordinal, whose queue is the caller's stream. It runs one small
    /// product there, and waits for it.
    ///
    /// # Safety
    ///
    /// The stream belongs to that card, and outlives the device and its plans and buffers.
    pub unsafe fn from_hip_stream(ordinal: usize, stream: Stream) -> Result<Self> {
        // SAFETY: the caller vouches for the stream.
        let hip = unsafe { Hip::on_stream(ordinal, stream) }?;
        Ok(Self::built(&Self::builder(), Backend::Hip, Box::new(hip), None))
    }

    /// The stream that is its queue, on HIP.
    pub fn hip_stream(&self) -> Option<Stream> {
        self.runner().map(Hip::stream)
    }
}

impl Plan {
    /// Validates the arguments and queues the product on their stream. It never waits, compiles or
    /// allocates device memory, and it makes the device's card the thread's current one.
    ///
    /// # Safety
    ///
    /// The stream belongs to the device's card. Each pointer is to memory that the card can reach, and
    /// that holds every element of its matrix until the product has run. Meanwhile nothing else writes
    /// the inputs, or touches D or the workspace.
    pub unsafe fn launch_hip_raw(&self, args: RawArgs) -> Result<()> {
        let not_hip =
            |_| Error::InvalidArgument(format!("the plan is for {}, not for HIP", self.device()));
        let program: &Program = self.program.get().map_err(not_hip)?;
        // SAFETY: the caller vouches for what the program can't check.
        unsafe { program.launch(args.stream, &args.launch) }
    }
}

impl Buffer {
    /// Its device pointer, on HIP. It is valid while the buffer or a clone of it lives. Use it
    /// on the device's stream, or after [`Device::finish`]: even its zeros are queued there.
    pub fn hip_address(&self) -> Option<u64> {
        self.handle.get().ok().map(anygemm_hip::Buffer::address)
    }
}
