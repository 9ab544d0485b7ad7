//! Timing launches.
//!
//! Timestamps that are resolved before their work has ended are zero or stale on Metal, and some
//! drivers never write any. So they are resolved after a wait, and the host's clock checks them.

use std::time::Instant;

use anygemm_core::internal::runner::Runner;
use anygemm_core::{Error, Result};
use wgpu::BufferUsages;

use super::bind::Bound;
use super::memory::{self, Buffer};
use super::runner::Wgpu;
use super::wgpu;

impl Wgpu {
    /// Runs the launches once, and times them by the device's clock, or else by the host's.
    pub(super) async fn seconds(&self, launches: &[Bound]) -> Result<f64> {
        let ty = wgpu::QueryType::Timestamp;
        let descriptor = wgpu::QuerySetDescriptor { label: Some("anygemm"), ty, count: 2 };
        let has_clock = self.device().features().contains(wgpu::Features::TIMESTAMP_QUERY);
        let queries =
            self.catch(|| has_clock.then(|| self.device().create_query_set(&descriptor)))?;
        let commands = self.commands(launches, queries.as_ref())?;
        if queries.is_none() {
            self.wait()?;
        }
        // A page has no `Instant`, and can't block.
        let start = (!cfg!(target_family = "wasm")).then(Instant::now);
        self.submit_each(commands)?;
        self.wait()?;
        let by_host = start.map(|start| start.elapsed().as_secs_f64());
        self.finish().await?;
        let ticks = match queries {
            Some(queries) => self.resolve(&queries).await?,
            None => [0; 2],
        };
        let tick = 1e-9 * f64::from(self.queue().get_timestamp_period());
        elapsed(ticks, tick, by_host).ok_or_else(|| {
            Error::Unsupported("timing in a browser needs timestamp queries that advance".into())
        })
    }

    async fn resolve(&self, queries: &wgpu::QuerySet) -> Result<[u64; 2]> {
        let usage = BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC | BufferUsages::STORAGE;
        let (resolved, mut ticks) =
            (self.catch(|| memory::create(self.device(), 16, usage))?, [0; 2]);
        self.encode_and_submit(|encoder| encoder.resolve_query_set(queries, 0..2, &resolved, 0))?;
        self.read(&Buffer::from_raw(resolved)?, 0, bytemuck::cast_slice_mut(&mut ticks)).await?;
        Ok(ticks)
    }
}

/// The seconds between two timestamps, unless they can't be right: the host's time then stands in.
fn elapsed([start, end]: [u64; 2], tick: f64, by_host: Option<f64>) -> Option<f64> {
    /// The period of a device's clock is an estimate on some drivers.
    const SLACK: f64 = 1.5;
    let by_device = (0 < start && start < end).then(|| (end - start) as f64 * tick);
    by_device.filter(|&it| by_host.is_none_or(|most| it <= SLACK * most)).or(by_host)
}

#[cfg(test)]
mod tests {
    use super::elapsed;

    #[test]
    fn impossible_timestamps_give_way_to_the_host() {
        assert_eq!(elapsed([100, 104], 0.5, Some(3.0)), Some(2.0));
        for ticks in [[0, 0], [0, 4], [100, 0], [100, 100], [100, 900], [100, u64::MAX]] {
            assert_eq!(elapsed(ticks, 0.5, Some(3.0)), Some(3.0), "{ticks:?}");
        }
        assert_eq!(elapsed([0, 0], 0.5, None), None);
    }
}
