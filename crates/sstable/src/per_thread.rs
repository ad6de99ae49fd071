//! Reading the cache, and counting hits, without a write that threads share.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use parking_lot::RwLock;

const SLOTS: usize = u64::BITS as usize;
/// For the threads that find every other slot taken.
const SHARED_SLOT: usize = SLOTS - 1;

/// A bit for each slot that a living thread has.
static TAKEN: AtomicU64 = AtomicU64::new(1 << SHARED_SLOT);

/// A thread's right to the same slot everywhere.
struct Lease(usize);

impl Lease {
    fn take() -> Self {
        let take_lowest = |taken: u64| taken.checked_add(1).map(|carried| taken | carried);
        let before = TAKEN.fetch_update(Acquire, Relaxed, take_lowest);
        Self(before.map_or(SHARED_SLOT, |taken| taken.trailing_ones() as usize))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // The next holder must see this thread's last counts.
        if self.0 != SHARED_SLOT {
            TAKEN.fetch_and(!(1 << self.0), Release);
        }
    }
}

#[inline(always)]
fn own_slot() -> usize {
    thread_local!(static LEASE: Lease = Lease::take());
    LEASE.try_with(|lease| lease.0 % SLOTS).unwrap_or(SHARED_SLOT)
}

#[derive(Default)]
#[repr(align(64))]
struct Slot<T>(T);

static READERS: [Slot<RwLock<()>>; SLOTS] = [const { Slot(RwLock::new(())) }; _];

/// While it lasts, nothing that it has seen in any cache is freed. Its thread must do no I/O and
/// start no other.
pub struct Reading(());

impl Reading {
    /// Makes one last for as long as `look` runs.
    #[inline(always)]
    pub fn with<T>(look: impl FnOnce(&Self) -> T) -> T {
        let _slot = READERS[own_slot()].0.read();
        look(&Self(()))
    }

    /// Waits for those under way. Later ones see what this thread did before the call.
    pub(crate) fn wait_for_all() {
        // A write, so that it also reaches the threads that take their slots after it.
        let mut taken = TAKEN.fetch_or(0, AcqRel);
        while taken != 0 {
            drop(READERS[taken.trailing_zeros() as usize].0.write());
            taken &= taken - 1;
        }
    }
}

/// An exact count, to which each thread adds in a cache line of its own.
pub(crate) struct Hits(Box<[Slot<AtomicU64>; SLOTS]>);

impl Default for Hits {
    fn default() -> Self {
        Self(Box::new(std::array::from_fn(|_| Slot::default())))
    }
}

impl Hits {
    #[inline]
    pub fn add_one(&self) {
        let slot = own_slot();
        let Slot(count) = &self.0[slot];
        if slot == SHARED_SLOT {
            count.fetch_add(1, Relaxed);
        } else {
            count.store(count.load(Relaxed) + 1, Relaxed);
        }
    }

    pub fn total(&self) -> u64 {
        self.0.iter().map(|slot| slot.0.load(Relaxed)).sum()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn no_hit_is_lost_among_more_threads_than_slots() {
        let (hits, all_have_leases) = (Hits::default(), Barrier::new(100));
        for _ in 0..2 {
            std::thread::scope(|scope| {
                for _ in 0..100 {
                    scope.spawn(|| {
                        hits.add_one();
                        all_have_leases.wait();
                        (1..10_000).for_each(|_| hits.add_one());
                    });
                }
            });
        }
        assert_eq!(hits.total(), 2_000_000);
    }
}
