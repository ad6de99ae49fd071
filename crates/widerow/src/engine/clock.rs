//! The clock that never runs back.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;

use crossbeam::utils::CachePadded;
use widerow_vfs::Vfs;

use crate::Timestamp;

/// The later of the system's time and its own past.
///
/// While a change of rules is being written the clock stands still, so that no reader under the old
/// rules sees a later time than the barrier records. Readings are sequentially consistent with the
/// loads of the state around them.
pub(crate) struct Clock {
    vfs: Arc<dyn Vfs>,
    /// In microseconds; with every bit inverted, and so negative, while it stands still.
    last: CachePadded<AtomicI64>,
    /// Whether an answer has depended on a reading that no file records.
    is_used: AtomicBool,
    /// Whether a caller has been told a reading.
    was_shown: AtomicBool,
}

/// Holds the clock still until it is dropped.
pub(crate) struct Frozen<'a> {
    clock: &'a Clock,
    /// Where the clock goes on from.
    pub time: Timestamp,
}

impl Clock {
    pub fn new(vfs: Arc<dyn Vfs>, recorded: Timestamp) -> Self {
        Self {
            vfs,
            last: AtomicI64::new(recorded.as_micros().max(0)).into(),
            is_used: AtomicBool::new(false),
            was_shown: AtomicBool::new(false),
        }
    }

    #[inline]
    pub fn now(&self) -> Timestamp {
        let system = self.vfs.now().as_micros();
        let update = self
            .last
            .fetch_update(SeqCst, SeqCst, |last| (0..system).contains(&last).then_some(system));
        Timestamp::from_micros(update.map_or_else(|last| last.max(!last), |_| system))
    }

    /// The time for a read that may hide expired cells.
    #[inline]
    pub fn read(&self) -> Timestamp {
        let now = self.now();
        self.note_use();
        now
    }

    #[inline]
    pub fn note_use(&self) {
        if !self.is_used.load(Relaxed) {
            self.is_used.store(true, Relaxed);
        }
    }

    /// Whether the clock has been used since the last call, and so should be recorded.
    pub fn take_use(&self) -> bool {
        self.is_used.swap(false, Relaxed)
    }

    /// A time later than any given before. The caller holds a row lock, so the clock is running.
    #[inline]
    pub fn tick(&self) -> Timestamp {
        let system = self.vfs.now().as_micros();
        let next = |last: i64| system.max(last.saturating_add(1));
        let (Ok(last) | Err(last)) =
            self.last.fetch_update(SeqCst, SeqCst, |last| Some(next(last)));
        Timestamp::from_micros(next(last))
    }

    /// The caller holds every row lock for as long as the result lives.
    pub fn freeze(&self) -> Frozen<'_> {
        self.now();
        Frozen { clock: self, time: Timestamp::from_micros(self.last.fetch_xor(-1, SeqCst)) }
    }

    pub fn lead(&self) -> Duration {
        self.was_shown.store(true, Relaxed);
        self.now().since(self.vfs.now())
    }

    pub fn was_shown(&self) -> bool {
        self.was_shown.load(Relaxed)
    }
}

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        self.clock.last.store(self.time.as_micros().max(0), SeqCst);
    }
}
