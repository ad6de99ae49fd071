//! Locks on rows, shared out by hash.

use std::time::Duration;

use crossbeam::utils::CachePadded;
use parking_lot::{Mutex, MutexGuard};
use smallvec::{SmallVec, smallvec};
use widerow_model::HashedKey;
use widerow_model::machine::prefetch;

const STRIPES: usize = 256;

pub(crate) type Held<'a> = SmallVec<[MutexGuard<'a, ()>; 1]>;

/// Stripes are always taken in rising order, so that batches cannot deadlock.
pub(crate) struct RowLocks(Box<[CachePadded<Mutex<()>>]>);

impl Default for RowLocks {
    fn default() -> Self {
        Self((0..STRIPES).map(|_| CachePadded::default()).collect())
    }
}

impl RowLocks {
    #[inline]
    pub fn prefetch(&self, key: &HashedKey<'_>) {
        prefetch(&self.0[stripe(key)], 1);
    }

    #[inline]
    pub fn lock(&self, keys: &[HashedKey<'_>]) -> Held<'_> {
        if let [key] = keys {
            return smallvec![self.0[stripe(key)].lock()];
        }
        let mut wanted = [false; STRIPES];
        keys.iter().for_each(|key| wanted[stripe(key)] = true);
        self.0
            .iter()
            .zip(wanted)
            .filter(|&(_, wanted)| wanted)
            .map(|(lock, _)| lock.lock())
            .collect()
    }

    /// As [`Self::lock`], but the wait for one row ends after `patience`, if there is a limit.
    #[inline]
    pub fn try_lock(&self, keys: &[HashedKey<'_>], patience: Option<Duration>) -> Option<Held<'_>> {
        match (keys, patience) {
            ([key], Some(patience)) => Some(smallvec![self.0[stripe(key)].try_lock_for(patience)?]),
            _ => Some(self.lock(keys)),
        }
    }

    /// Waits for the commits under way to reach their memtables, and holds off new ones.
    pub fn lock_all(&self) -> Held<'_> {
        self.0.iter().map(|lock| lock.lock()).collect()
    }
}

#[inline]
fn stripe(key: &HashedKey<'_>) -> usize {
    (key.hash >> 40) as usize % STRIPES
}
