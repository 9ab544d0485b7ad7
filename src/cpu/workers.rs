//! The threads that compute a launch while it holds its buffers.
//!
//! They can't be rayon's global ones, which may all be waiting for those buffers in the caller's own
//! tasks.

use std::sync::OnceLock;
use std::thread;

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::job::Job;
use crate::Result;

pub(super) struct Workers {
    pub threads: usize,
    /// Started for the first launch that is worth sharing. `None` where threads can't be had.
    pool: OnceLock<Option<ThreadPool>>,
}

impl Workers {
    /// As many as the caller's rayon has.
    pub fn new() -> Self {
        Self { threads: rayon::current_num_threads(), pool: OnceLock::new() }
    }

    pub fn compute(&self, job: &Job<'_>) -> Result<()> {
        let start = || ThreadPoolBuilder::new().num_threads(self.threads).build().ok();
        let shares = self.threads > 1 && job.is_worth_sharing();
        let Some(pool) = shares.then(|| self.pool.get_or_init(start).as_ref()).flatten() else {
            return job.in_turn();
        };
        let on_pool = || pool.install(|| job.in_parallel());
        if rayon::current_thread_index().is_none() {
            return on_pool();
        }
        // A thread of rayon's runs other tasks while it waits for a pool, and one of them might
        // want the buffers that it holds. While it joins a thread, it runs none.
        thread::scope(|scope| match thread::Builder::new().spawn_scoped(scope, on_pool) {
            Ok(helper) => helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(_) => job.in_turn(),
        })
    }
}
