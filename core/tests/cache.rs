//! The cache of compiled kernels.

use std::sync::Arc;

use anygemm_core::Error;
use anygemm_core::internal::cache::KernelCache;

#[test]
fn it_keeps_the_latest_512_and_lets_go_of_the_rest() {
    let (cache, function) = (KernelCache::default(), Arc::new(()));
    for key in (0..2000).chain(2000 - 512..2000) {
        cache.get(key, || Ok(function.clone())).unwrap();
    }
    assert_eq!((Arc::strong_count(&function) - 1, cache.compilations()), (512, 2000));
}

#[test]
fn a_failure_is_not_kept() {
    let cache = KernelCache::default();
    assert!(cache.get(0, || Err(Error::OutOfMemory("for now".into()))).is_err());
    assert_eq!(cache.get(0, || Ok(7)), Ok(7));
}
