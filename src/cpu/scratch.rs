//! The memory that a thread keeps from one tile to the next.

use bytemuck::Pod;

use crate::Result;
use crate::host::zeroed;

/// The widest vector, and a line of the cache.
const ALIGNMENT: usize = 64;

/// Aligned memory that grows to the most that it was asked for.
#[derive(Default)]
pub(super) struct Scratch(Vec<u8>);

impl Scratch {
    /// So many values, which are whatever was left there.
    pub fn take<T: Pod>(&mut self, count: usize) -> Result<&mut [T]> {
        let bytes = count * size_of::<T>();
        if self.0.len() < bytes + ALIGNMENT {
            self.0 = Vec::new();
            self.0 = zeroed((bytes + ALIGNMENT) as u64)?;
        }
        let start = self.0.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        Ok(bytemuck::cast_slice_mut(&mut self.0[start..][..bytes]))
    }

    pub fn zeros<T: Pod>(&mut self, count: usize) -> Result<&mut [T]> {
        let values = self.take(count)?;
        bytemuck::fill_zeroes(values);
        Ok(values)
    }
}
