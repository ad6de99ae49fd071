//! Yielding the processor, for as long as that pays.
//!
//! Among committing threads a yield is far cheaper than a sleep and a wake-up. But a thread that
//! computes, such as a compaction, keeps the processor for its whole time slice: with every core
//! busy, yielding made commits 40 times slower than sleeping. So a slow yield suspends yielding,
//! and for longer each time that the trouble is still there afterwards.
//!
//! This is only a hint, so races are harmless, and the clock need not be the simulated one.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use crate::primitives::thread;

/// A yield this long gave a time slice away.
const SLOW_YIELD_MICROS: u64 = 1_000;
const MIN_PAUSE_MICROS: u64 = 4_000;
const MAX_PAUSE_MICROS: u64 = 256_000;

pub(crate) struct Yielder {
    epoch: Instant,
    pause_micros: AtomicU64,
    resume_at_micros: AtomicU64,
}

impl Yielder {
    pub fn new() -> Self {
        Self { epoch: Instant::now(), pause_micros: 0.into(), resume_at_micros: 0.into() }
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

    /// Reacts to a slow yield from `start` to `end`, unless another thread has just done so.
    fn suspend(&self, start: u64, end: u64) {
        let Some(calm) = start.checked_sub(self.resume_at_micros.load(Relaxed)) else { return };
        let pause = if calm < MIN_PAUSE_MICROS { 4 * self.pause_micros.load(Relaxed) } else { 0 };
        let pause = pause.clamp(MIN_PAUSE_MICROS, MAX_PAUSE_MICROS);
        self.pause_micros.store(pause, Relaxed);
        self.resume_at_micros.store(end + pause, Relaxed);
    }

    fn now_micros(&self) -> u64 {
        self.epoch.elapsed().as_micros() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_while_the_trouble_lasts_and_shrink_after_a_calm() {
        let (yielder, mut now) = (Yielder::new(), 0);
        for (calm, pause_millis) in [(0, 4), (0, 16), (0, 64), (0, 256), (0, 256), (50_000, 4)] {
            let (start, end) = (now + calm, now + calm + 3_000);
            yielder.suspend(start, end);
            yielder.suspend(start, end);
            now = end + pause_millis * 1_000;
            assert!(yielder.is_suspended(now - 1) && !yielder.is_suspended(now));
        }
    }
}
