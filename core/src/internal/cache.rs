//! Compiling kernels, and keeping those of a device whose compiler blocks.

use std::hash::Hash;
use std::num::NonZero;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use lru::LruCache;

use super::plan::Kernel;
use crate::Result;

/// Kernels that stay compiled when no plan holds them.
const CACHED_KERNELS: NonZero<usize> = NonZero::new(512).unwrap();

/// A kernel that is compiled, or that one thread is compiling while others wait.
type Entry<F> = Arc<OnceLock<Result<F>>>;

/// A bounded map from what was compiled to its function.
#[derive(Debug)]
pub struct KernelCache<K: Hash + Eq, F> {
    entries: Mutex<LruCache<K, Entry<F>>>,
    compilations: AtomicU64,
}

impl<K: Hash + Eq, F> Default for KernelCache<K, F> {
    fn default() -> Self {
        Self { entries: Mutex::new(LruCache::new(CACHED_KERNELS)), compilations: AtomicU64::new(0) }
    }
}

impl<K: Hash + Eq + Copy, F: Clone> KernelCache<K, F> {
    pub fn compilations(&self) -> u64 {
        self.compilations.load(Ordering::Relaxed)
    }

    /// The function for `key`. A failure may be a passing lack of memory, so it isn't kept.
    pub fn get(&self, key: K, compile: impl FnOnce() -> Result<F>) -> Result<F> {
        let entries = || self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        let entry = entries().get_or_insert(key, Entry::default).clone();
        let counted = || {
            self.compilations.fetch_add(1, Ordering::Relaxed);
            compile()
        };
        entry.get_or_init(counted).clone().inspect_err(|_| drop(entries().pop(&key)))
    }
}

/// A driver compiles on the calling thread, so each further kernel of a plan gets one.
#[cfg(not(target_family = "wasm"))]
pub fn side_by_side<T: Send>(kernels: &[Kernel], compile: impl Fn(&Kernel) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            kernels[1..].iter().map(|kernel| scope.spawn(|| compile(kernel))).collect();
        let others = threads
            .into_iter()
            .map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        [compile(&kernels[0])].into_iter().chain(others).collect()
    })
}

/// A browser compiles in the background.
#[cfg(target_family = "wasm")]
pub fn side_by_side<T>(kernels: &[Kernel], compile: impl Fn(&Kernel) -> T) -> Vec<T> {
    kernels.iter().map(compile).collect()
}
