//! Device memory.

use std::sync::Arc;

use anygemm_core::internal::launch::Region;
use anygemm_core::{Error, Result};
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};

use super::driver::Checked;

/// A shared handle to memory on a card.
#[derive(Debug, Clone)]
pub struct Buffer {
    slice: Arc<CudaSlice<u8>>,
    address: u64,
}

impl Buffer {
    pub(super) fn zeros(stream: &Arc<CudaStream>, bytes: u64) -> Result<Self> {
        let total = stream.context().total_mem().checked()? as u64;
        let too_much =
            || Error::OutOfMemory(format!("{bytes} more bytes don't fit a card that has {total}"));
        if bytes > total {
            return Err(too_much());
        }
        let slice = match stream.alloc_zeros(bytes.max(1).next_multiple_of(16) as usize).checked() {
            Err(Error::OutOfMemory(_)) => Err(too_much()),
            other => other,
        }?;
        let address = slice.device_ptr(stream).0;
        Ok(Self { slice: Arc::new(slice), address })
    }

    /// The memory, for cudarc. Launches that write it aren't seen by cudarc's tracking of events, so
    /// use it on the device's stream, or order your own stream after that one.
    pub fn slice(&self) -> &CudaSlice<u8> {
        &self.slice
    }

    /// The device pointer.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The size in bytes.
    pub fn bytes(&self) -> u64 {
        self.slice.len() as u64
    }

    pub(super) fn region(&self) -> Region {
        Region { space: 0, address: self.address, bytes: self.bytes() }
    }
}
