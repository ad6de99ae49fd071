//! Yielding the processor in place of sleeping, but only while yields are quick.
//!
//! Among committing threads a yield is far cheaper than a sleep and a wake-up. But a thread that
//! computes, such as a compaction, keeps the processor for its whole time slice: with every core
//! busy, yielding made commits 40 times slower than sleeping. So a slow yield suspends yielding for
//! a pause, which grows each time that yields are still slow after it.
//!
//! Nothing but speed depends on this. So the atomics are `Relaxed`, races between them are
//! harmless, and the clock need not be the simulated one.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use crate::primitives::thread;

/// A yield that takes this long has given a whole time slice to another thread.
const SLOW_YIELD_MICROS: u64 = 1_000;
const MIN_PAUSE_MICROS: u64 = 4_000;
const MAX_PAUSE_MICROS: u64 = 256_000;

pub(crate) struct AdaptiveYield {
    created: Instant,
    pause_micros: AtomicU64,
    resume_at_micros: AtomicU64,
}

impl AdaptiveYield {
    pub fn new() -> Self {
        Self { created: Instant::now(), pause_micros: 0.into(), resume_at_micros: 0.into() }
    }

    /// Yields and returns true, unless yielding is suspended.
    pub fn try_yield(&self) -> bool {
        let start = self.now_micros();
        if self.is_suspended(start) {
            return false;
        }
        thread::yield_now();
        let end = self.now_micros();
        // Explored schedules must not depend on real time.
        if end.saturating_sub(start) >= SLOW_YIELD_MICROS && !cfg!(test) {
            self.suspend(start, end);
        }
        true
    }

    fn is_suspended(&self, at_micros: u64) -> bool {
        at_micros < self.resume_at_micros.load(Relaxed)
    }

    /// Suspends yielding after a slow yield from `start` to `end`, unless another thread just has.
    fn suspend(&self, start: u64, end: u64) {
        let Some(gap) = start.checked_sub(self.resume_at_micros.load(Relaxed)) else {
            return;
        };
        let pause = if gap < MIN_PAUSE_MICROS { 4 * self.pause_micros.load(Relaxed) } else { 0 };
        let pause = pause.clamp(MIN_PAUSE_MICROS, MAX_PAUSE_MICROS);
        self.pause_micros.store(pause, Relaxed);
        self.resume_at_micros.store(end + pause, Relaxed);
    }

    fn now_micros(&self) -> u64 {
        self.created.elapsed().as_micros() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_while_yields_stay_slow_and_then_reset() {
        let (yielding, mut now) = (AdaptiveYield::new(), 0);
        for (gap, pause_millis) in [(0, 4), (0, 16), (0, 64), (0, 256), (0, 256), (50_000, 4)] {
            let (start, end) = (now + gap, now + gap + 3_000);
            yielding.suspend(start, end);
            yielding.suspend(start, end);
            now = end + pause_millis * 1_000;
            assert!(yielding.is_suspended(now - 1) && !yielding.is_suspended(now));
        }
    }
}
