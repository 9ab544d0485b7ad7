//! Device memory.

use crate::engine::Handle;
use crate::{Device, Error, Result};

/// Bytes on a device. Clones share them, and the last one frees them.
#[derive(Clone)]
pub struct Buffer {
    pub(crate) device: Device,
    pub(crate) handle: Handle,
    pub(crate) bytes: u64,
    /// The bytes that kernels may read, which may be a few more.
    pub(crate) capacity: u64,
}

impl Device {
    /// A buffer of zeros.
    pub fn allocate(&self, bytes: u64) -> Result<Buffer> {
        let handle = self.engine().allocate(bytes)?;
        Ok(Buffer { device: self.clone(), handle, bytes, capacity: bytes.next_multiple_of(16) })
    }
}

impl Buffer {
    /// Its size.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Writes `data` at byte `offset`, after all that was queued. The range starts at a multiple of
    /// 4, and ends at one or at the end of the buffer: WebGPU writes whole words.
    pub fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        let end = self.end_of(offset, data.len() as u64)?;
        if !offset.is_multiple_of(4) || !(end.is_multiple_of(4) || end == self.bytes) {
            return Err(Error::InvalidArgument(format!(
                "bytes {offset}..{end} can't be written: they aren't whole 32-bit words"
            )));
        }
        self.device.engine().write(&self.handle, offset, data)
    }

    /// Waits for all that was queued, and fills `data` from byte `offset`.
    #[cfg(not(target_family = "wasm"))]
    pub fn read(&self, offset: u64, data: &mut [u8]) -> Result<()> {
        pollster::block_on(self.read_async(offset, data))
    }

    /// [`read`](Self::read), without blocking.
    pub async fn read_async(&self, offset: u64, data: &mut [u8]) -> Result<()> {
        self.end_of(offset, data.len() as u64)?;
        self.device.engine().read(&self.handle, offset, data).await
    }

    /// The end of a range that must lie in the buffer.
    pub(crate) fn end_of(&self, offset: u64, bytes: u64) -> Result<u64> {
        offset.checked_add(bytes).filter(|&end| end <= self.bytes).ok_or_else(|| {
            let size = self.bytes;
            Error::OutOfBounds(format!("{bytes} bytes at {offset} don't fit a buffer of {size}"))
        })
    }

    /// The backend's buffer, for use as `role` on `device`.
    pub(crate) fn on(&self, device: &Device, role: impl std::fmt::Display) -> Result<&Handle> {
        if !self.device.is(device) {
            return Err(Error::InvalidArgument(format!("{role} belongs to another `Device`")));
        }
        Ok(&self.handle)
    }
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Buffer").field("device", &self.device).field("bytes", &self.bytes).finish()
    }
}
