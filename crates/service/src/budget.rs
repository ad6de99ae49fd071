//! The budget of memory for the requests and responses in flight.
//!
//! A call that finds the budget used up is refused rather than queued. Queued calls could deadlock:
//! each holds a half-read body, and the streams of an HTTP/2 connection share one window.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The last eighth of the budget is kept for reservations of up to this size.
const SMALL_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub(crate) struct Budget {
    limit_bytes: usize,
    used_bytes: AtomicUsize,
}

impl Budget {
    pub fn new(limit_bytes: usize) -> Arc<Self> {
        Arc::new(Self { limit_bytes, used_bytes: 0.into() })
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Relaxed)
    }

    pub fn empty_reservation(self: &Arc<Self>) -> Reservation {
        Reservation { budget: self.clone(), bytes: 0 }
    }
}

/// A share of the server's budget for calls in flight, given back when it is dropped.
#[derive(Debug)]
pub struct Reservation {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Reservation {
    /// The size of the share.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The size that it could reach if no other call held any memory.
    pub fn max_bytes(&self) -> usize {
        self.budget.limit_bytes - self.budget.limit_bytes / 8
    }

    /// Grows or shrinks the share. On failure it stays as it was.
    pub fn resize(&mut self, bytes: usize) -> Result<(), Busy> {
        let Budget { limit_bytes, used_bytes } = &*self.budget;
        if bytes <= self.bytes {
            used_bytes.fetch_sub(self.bytes - bytes, Relaxed);
        } else {
            let limit = if bytes > SMALL_BYTES { self.max_bytes() } else { *limit_bytes };
            let grown = |used: usize| used.checked_add(bytes - self.bytes).filter(|&n| n <= limit);
            used_bytes.fetch_update(Relaxed, Relaxed, grown).map_err(|_| Busy)?;
        }
        self.bytes = bytes;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.used_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

/// The budget is used up. The call may succeed when others have ended.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the server's memory for calls in flight is used up; try again")]
pub struct Busy;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_calls_leave_room_for_small_ones() {
        let budget = Budget::new(8 << 20);
        let (mut large, mut other) = (budget.empty_reservation(), budget.empty_reservation());
        assert_eq!(large.resize(7 << 20), Ok(()));
        assert_eq!(other.resize(SMALL_BYTES + 1), Err(Busy));
        assert_eq!(other.resize(SMALL_BYTES), Ok(()));
        assert_eq!(large.resize(1 << 20), Ok(()));
        assert_eq!(budget.used_bytes(), (1 << 20) + SMALL_BYTES);
        drop((large, other));
        assert_eq!(budget.used_bytes(), 0);
    }
}
