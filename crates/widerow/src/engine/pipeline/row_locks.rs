//! Striped row locks: each key hashes to one of a fixed number of mutexes.

use std::time::{Duration, Instant};

use crossbeam::utils::CachePadded;
use parking_lot::{Mutex, MutexGuard};
use smallvec::{SmallVec, smallvec};
use widerow_model::HashedKey;

const STRIPES: usize = 256;

pub(crate) type RowGuards<'a> = SmallVec<[MutexGuard<'a, ()>; 1]>;

/// Stripes are always taken in rising order, so that batches cannot deadlock.
pub(crate) struct RowLocks(Box<[CachePadded<Mutex<()>>]>);

impl Default for RowLocks {
    fn default() -> Self {
        Self((0..STRIPES).map(|_| CachePadded::default()).collect())
    }
}

/// The locks that a commit needs, a bit for each.
#[derive(Clone, Copy, Default)]
pub(crate) struct StripeSet([u64; STRIPES / 64]);

impl StripeSet {
    pub const ALL: Self = Self([u64::MAX; _]);

    #[inline]
    pub fn add(&mut self, key: &HashedKey<'_>) {
        self.0[stripe(key) / 64] |= 1 << (stripe(key) % 64);
    }
}

impl RowLocks {
    /// Takes the locks of `keys` and any `more`. `None`, with none held, if that exceeds `timeout`.
    #[inline]
    pub fn lock(
        &self,
        keys: &[HashedKey<'_>],
        more: Option<StripeSet>,
        timeout: Option<Duration>,
    ) -> Option<RowGuards<'_>> {
        let mut deadline = None;
        let mut lock = |stripe: usize| match (&self.0[stripe], timeout) {
            (lock, None) => Some(lock.lock()),
            (lock, Some(timeout)) => lock.try_lock().or_else(|| {
                lock.try_lock_until(*deadline.get_or_insert_with(|| Instant::now() + timeout))
            }),
        };
        if let ([key], None) = (keys, &more) {
            return Some(smallvec![lock(stripe(key))?]);
        }
        let (mut wanted, mut held) = (more.unwrap_or_default(), RowGuards::new());
        keys.iter().for_each(|key| wanted.add(key));
        for (first, mut bits) in (0..).step_by(64).zip(wanted.0) {
            while bits != 0 {
                held.push(lock(first + bits.trailing_zeros() as usize)?);
                bits &= bits - 1;
            }
        }
        Some(held)
    }

    /// Waits for the commits under way to reach their memtables, and holds off new ones.
    pub(super) fn lock_all(&self) -> RowGuards<'_> {
        self.0.iter().map(|lock| lock.lock()).collect()
    }
}

#[inline]
fn stripe(key: &HashedKey<'_>) -> usize {
    (key.hash >> 40) as usize % STRIPES
}
