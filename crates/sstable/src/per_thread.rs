//! Per-thread slots, through which threads guard their reads of the cache and count hits without
//! writing to a shared cache line.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use parking_lot::RwLock;

const SLOTS: usize = u64::BITS as usize;
/// The slot of the threads that find every other one taken.
const SHARED_SLOT: usize = SLOTS - 1;

/// A bit for each slot that a living thread has.
static TAKEN: AtomicU64 = AtomicU64::new(1 << SHARED_SLOT);

/// The index of a thread's slot in every per-thread array. It is freed when the thread ends.
struct ThreadSlot(usize);

impl ThreadSlot {
    fn take() -> Self {
        let take_lowest = |taken: u64| taken.checked_add(1).map(|carried| taken | carried);
        let before = TAKEN.fetch_update(Acquire, Relaxed, take_lowest);
        Self(before.map_or(SHARED_SLOT, |taken| taken.trailing_ones() as usize))
    }
}

impl Drop for ThreadSlot {
    fn drop(&mut self) {
        // The next holder must see this thread's last counts.
        if self.0 != SHARED_SLOT {
            TAKEN.fetch_and(!(1 << self.0), Release);
        }
    }
}

#[inline(always)]
fn own_slot() -> usize {
    thread_local!(static SLOT: ThreadSlot = ThreadSlot::take());
    SLOT.try_with(|slot| slot.0 % SLOTS).unwrap_or(SHARED_SLOT)
}

#[derive(Default)]
#[repr(align(64))]
struct Slot<T>(T);

static READERS: [Slot<RwLock<()>>; SLOTS] = [const { Slot(RwLock::new(())) }; _];

/// Keeps everything that was read from any cache allocated for as long as it lives. Evictions wait
/// for it, so its thread must do no I/O and take no second guard.
pub struct CacheGuard(());

impl CacheGuard {
    /// Calls `read` with a guard.
    #[inline(always)]
    pub fn with<T>(read: impl FnOnce(&Self) -> T) -> T {
        let _slot = READERS[own_slot()].0.read();
        read(&Self(()))
    }

    /// Waits for all live guards to end. Later guards see what this thread did before the call.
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
pub(crate) struct StripedCounter(Box<[Slot<AtomicU64>; SLOTS]>);

impl Default for StripedCounter {
    fn default() -> Self {
        Self(Box::new(std::array::from_fn(|_| Slot::default())))
    }
}

impl StripedCounter {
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
        let (hits, all_have_slots) = (StripedCounter::default(), Barrier::new(100));
        for _ in 0..2 {
            std::thread::scope(|scope| {
                for _ in 0..100 {
                    scope.spawn(|| {
                        hits.add_one();
                        all_have_slots.wait();
                        (1..10_000).for_each(|_| hits.add_one());
                    });
                }
            });
        }
        assert_eq!(hits.total(), 2_000_000);
    }
}
