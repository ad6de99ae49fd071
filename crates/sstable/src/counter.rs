//! A counter that many threads add to without all writing one cache line.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crossbeam::utils::CachePadded;

const STRIPES: usize = 32;

/// An exact count. Threads are dealt to its stripes in turn.
#[derive(Default)]
pub(crate) struct StripedCounter(Box<[CachePadded<AtomicU64>; STRIPES]>);

impl StripedCounter {
    #[inline]
    pub fn add_one(&self) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        // It has no destructor, so it can be read even while the thread ends.
        thread_local!(static THREAD: usize = THREADS.fetch_add(1, Relaxed));
        self.0[THREAD.with(|number| number % STRIPES)].fetch_add(1, Relaxed);
    }

    pub fn total(&self) -> u64 {
        self.0.iter().map(|stripe| stripe.load(Relaxed)).sum()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn no_hit_is_lost_among_more_threads_than_stripes() {
        let (hits, start) = (StripedCounter::default(), Barrier::new(100));
        let adds = if cfg!(miri) { 10 } else { 20_000 };
        std::thread::scope(|scope| {
            for _ in 0..100 {
                scope.spawn(|| {
                    start.wait();
                    (0..adds).for_each(|_| hits.add_one());
                });
            }
        });
        assert_eq!(hits.total(), 100 * adds);
    }
}
