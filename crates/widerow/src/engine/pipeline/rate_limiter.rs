//! Spaces commits out while flushes or compactions are behind. The delays are in real time.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The delay for each byte at a pressure of one half.
const NANOS_PER_BYTE: f64 = 4.0;
/// What a commit counts for besides its bytes.
const COMMIT_OVERHEAD_BYTES: usize = 128;
/// Shorter delays accumulate, because a sleep is not that precise.
pub(crate) const MIN_SLEEP: Duration = Duration::from_micros(200);
/// The most that one commit adds to the delay. After so long the pressure has changed.
const MAX_DELAY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct RateLimiter {
    /// The earliest time for the next commit.
    next_slot: Mutex<Option<Instant>>,
}

impl RateLimiter {
    /// Returns when a commit of `bytes` may proceed, or `None` for at once. `pressure` lies strictly
    /// between 0 and 1. A commit whose `deadline` comes before its slot does not use the slot up.
    pub fn acquire(
        &self,
        bytes: usize,
        pressure: f64,
        deadline: Option<Instant>,
    ) -> Option<Instant> {
        let nanos =
            (bytes + COMMIT_OVERHEAD_BYTES) as f64 * NANOS_PER_BYTE * pressure / (1.0 - pressure);
        let (now, mut next_slot) = (Instant::now(), self.next_slot.lock());
        let slot = next_slot.map_or(now, |slot| slot.max(now));
        if deadline.is_none_or(|deadline| slot <= deadline.max(now + MIN_SLEEP)) {
            *next_slot = Some(slot + Duration::from_nanos(nanos as u64).min(MAX_DELAY));
        }
        (slot > now + MIN_SLEEP).then_some(slot)
    }

    /// Forgets the accumulated delay, once the pressure is gone.
    pub fn reset(&self) {
        *self.next_slot.lock() = None;
    }
}
