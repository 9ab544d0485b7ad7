//! The CPU's buffers, and how a call holds several of them.

use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use anygemm_core::internal::launch::Region;

use crate::Result;
use crate::host::zeroed;

/// A buffer. A call holds all its buffers from start to end, so calls take effect as on one queue,
/// and those that write nothing of each other's run side by side.
pub(super) struct Memory {
    bytes: RwLock<Vec<u8>>,
    size: u64,
}

impl Memory {
    pub fn zeros(size: u64) -> Result<Self> {
        Ok(Self { bytes: RwLock::new(zeroed(size)?), size })
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Vec<u8>> {
        self.bytes.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, Vec<u8>> {
        self.bytes.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn region(&self) -> Region {
        Region { space: self.id() as u64, address: 0, bytes: self.size }
    }

    fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

/// The buffers that a call only reads.
pub(super) struct Inputs<'a>(Vec<(usize, RwLockReadGuard<'a, Vec<u8>>)>);

impl Inputs<'_> {
    /// `None` for the buffer that the call writes.
    pub fn bytes(&self, memory: &Memory) -> Option<&[u8]> {
        self.0.iter().find(|it| it.0 == memory.id()).map(|it| it.1.as_slice())
    }
}

/// Locks each buffer once, in the order of their addresses, so that no two calls wait for each other.
pub(super) fn hold<'a>(
    inputs: impl IntoIterator<Item = &'a Memory>,
    output: &'a Memory,
) -> (Inputs<'a>, RwLockWriteGuard<'a, Vec<u8>>) {
    let mut inputs: Vec<_> = inputs.into_iter().filter(|it| it.id() != output.id()).collect();
    inputs.sort_unstable_by_key(|it| it.id());
    inputs.dedup_by_key(|it| it.id());
    let (before, after) = inputs.split_at(inputs.partition_point(|it| it.id() < output.id()));
    let lock = |memory: &&'a Memory| (memory.id(), memory.read());
    let mut held: Vec<_> = before.iter().map(lock).collect();
    let written = output.write();
    held.extend(after.iter().map(lock));
    (Inputs(held), written)
}
