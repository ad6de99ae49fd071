//! Freeing the cache's memory while other threads read it without locks.
//!
//! This is epoch-based reclamation, by `crossbeam::epoch`, whose epochs have nothing to do with a
//! table's. A value that is replaced in a [`GuardedCell`] is freed once every [`CacheGuard`] that
//! could have seen it has ended.
#![allow(unsafe_code)]

use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crossbeam::epoch::{Atomic, Collector, Guard, LocalHandle, Owned, Shared};
use crossbeam::utils::Backoff;

/// The most evicted memory that may wait to be freed before evictions wait for readers.
const MAX_UNFREED_BYTES: usize = 4 << 20;

static UNFREED_BYTES: AtomicUsize = AtomicUsize::new(0);
/// Not crossbeam's default collector, which the application's own guards could hold up.
static COLLECTOR: LazyLock<Collector> = LazyLock::new(Collector::new);

/// Keeps everything that is read from any cache allocated for as long as it lives. Evictions may
/// wait for it, so its thread must do no I/O and must not insert into a cache.
pub struct CacheGuard(Guard);

impl CacheGuard {
    /// Calls `read` with a guard.
    #[inline]
    pub fn with<T>(read: impl FnOnce(&Self) -> T) -> T {
        thread_local!(static HANDLE: LocalHandle = COLLECTOR.register());
        // A thread that reads from a destructor may have lost its handle already.
        let guard = HANDLE.try_with(LocalHandle::pin);
        read(&Self(guard.unwrap_or_else(|_| COLLECTOR.register().pin())))
    }
}

/// Frees the replaced values that no reader can see, and waits for readers if too much is left.
/// The caller must hold no guard.
pub(crate) fn free_replaced() {
    let backoff = Backoff::new();
    CacheGuard::with(|guard| guard.0.flush());
    while UNFREED_BYTES.load(Acquire) > MAX_UNFREED_BYTES {
        backoff.snooze();
        CacheGuard::with(|guard| guard.0.flush());
    }
}

/// An optional boxed value that can be replaced while other threads read it.
pub(crate) struct GuardedCell<T>(Atomic<T>);

impl<T: Send + Sync + 'static> GuardedCell<T> {
    #[inline]
    pub fn get<'a>(&'a self, guard: &'a CacheGuard) -> Option<&'a T> {
        // SAFETY: the pointer is null or came from a box, whose contents `Acquire` makes visible.
        // `replace` frees it only after this guard ends, and `drop` only after this borrow does.
        unsafe { self.0.load(Acquire, &guard.0).as_ref() }
    }

    /// Stores `value`. The old one, if any, is freed later, and counts as `old_bytes` until then.
    pub fn replace(&self, value: Option<Box<T>>, old_bytes: usize, CacheGuard(guard): &CacheGuard) {
        let new = value.map_or(Shared::null(), |value| Owned::<T>::from(value).into_shared(guard));
        let old = self.0.swap(new, AcqRel, guard);
        if old.is_null() {
            return;
        }
        UNFREED_BYTES.fetch_add(old_bytes, Relaxed);
        // SAFETY: the swap gave the only owning pointer to this thread, and later guards cannot
        // reach it. All guards are of one collector, which runs this after the earlier ones have
        // ended. It may do so on any thread and at any time, as `T` is `Send` and `'static`.
        unsafe {
            guard.defer_unchecked(move || {
                drop(old.into_owned());
                UNFREED_BYTES.fetch_sub(old_bytes, Release);
            });
        }
        // Freeing takes two advances of the epoch. This is the first, `free_replaced` the second.
        guard.flush();
    }
}

impl<T> Default for GuardedCell<T> {
    fn default() -> Self {
        Self(Atomic::null())
    }
}

impl<T> Drop for GuardedCell<T> {
    fn drop(&mut self) {
        // SAFETY: every reference from `get` borrows the cell, so none is left.
        drop(unsafe { std::mem::take(&mut self.0).try_into_owned() });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, mpsc};

    use super::*;

    #[test]
    fn a_large_value_is_freed_as_soon_as_its_last_reader_ends() {
        let (cell, value) = (&GuardedCell::default(), Arc::new(()));
        CacheGuard::with(|guard| cell.replace(Some(value.clone().into()), 0, guard));
        let (has_value, reader) = mpsc::channel();
        let read = move |guard: &CacheGuard| {
            let seen: &Arc<()> = cell.get(guard).expect("the value was stored");
            has_value.send(()).unwrap();
            while cell.get(guard).is_some() {
                std::thread::yield_now();
            }
            (0..100).for_each(|_| std::thread::yield_now());
            assert_eq!(Arc::strong_count(seen), 2);
        };
        std::thread::scope(|scope| {
            scope.spawn(|| CacheGuard::with(read));
            reader.recv().unwrap();
            CacheGuard::with(|guard| cell.replace(None, MAX_UNFREED_BYTES + 1, guard));
            free_replaced();
            assert_eq!(Arc::strong_count(&value), 1);
        });
    }
}
