//! Lookups and copies of resident matrices, in one call.

use crate::{Args, Device, DeviceMatrix, Result};

impl Device {
    /// Queues a [lookup](crate::Problem::lookup): row i of `d` becomes column `indices[i]` of `table`, or zeros
    /// if that is out of range.
    ///
    /// It plans each time, and its kernels stay in the device's cache. A plan of [`Args::lookup`] saves that.
    #[cfg(not(target_family = "wasm"))]
    pub fn lookup(
        &self,
        indices: &DeviceMatrix,
        table: &DeviceMatrix,
        d: &DeviceMatrix,
    ) -> Result<()> {
        pollster::block_on(self.lookup_async(indices, table, d))
    }

    /// [`lookup`](Self::lookup), without blocking.
    pub async fn lookup_async(
        &self,
        indices: &DeviceMatrix,
        table: &DeviceMatrix,
        d: &DeviceMatrix,
    ) -> Result<()> {
        self.launch_once(Args::lookup(indices, table, d)).await
    }

    /// Queues a copy between matrices or batches of one type and shape, with any strides. They may share a
    /// buffer, but no element.
    ///
    /// It plans each time, and its kernels stay in the device's cache. A plan of [`Args::copy`] saves that.
    #[cfg(not(target_family = "wasm"))]
    pub fn copy(&self, from: &DeviceMatrix, to: &DeviceMatrix) -> Result<()> {
        pollster::block_on(self.copy_async(from, to))
    }

    /// [`copy`](Self::copy), without blocking.
    pub async fn copy_async(&self, from: &DeviceMatrix, to: &DeviceMatrix) -> Result<()> {
        self.launch_once(Args::copy(from, to)).await
    }

    async fn launch_once(&self, args: Args<'_>) -> Result<()> {
        self.plan_async(&args.problem()?).await?.launch(args)
    }
}
