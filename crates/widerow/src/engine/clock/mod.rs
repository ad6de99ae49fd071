//! The database's clock. It never runs back, and it trusts a forward [leap] of the system's clock only
//! once that has lasted.

mod leap;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;

use crossbeam::utils::CachePadded;
use parking_lot::Mutex;
use widerow_vfs::Vfs;

use self::leap::LeapDetector;
pub(crate) use self::leap::{ClockReading, Leap};
use crate::Timestamp;

/// A system time this near to the last reading is accepted without a check against the uptime.
const NEAR_MICROS: u64 = 1_000_000;

/// The later of the system's time and its own past.
///
/// While a change of the catalog is being written the clock is frozen, so that no reader under the old
/// rules sees a later time than the barrier records. Readings are sequentially consistent with the
/// loads of the state around them.
pub(crate) struct Clock {
    vfs: Arc<dyn Vfs>,
    /// The trusted time in microseconds; while frozen, with every bit inverted, and so negative.
    /// It is frozen and thawed under `slow`.
    last: CachePadded<AtomicI64>,
    /// This lock is never held through I/O.
    slow: Mutex<SlowPath>,
    /// These two mirror `slow` for the fast path, and are stored under its lock.
    is_in_doubt: AtomicBool,
    needs_reconciling: AtomicBool,
    /// Whether an answer has depended on a reading that no file records.
    is_used: AtomicBool,
    /// Whether a caller has been told a reading.
    was_reported: AtomicBool,
}

struct SlowPath {
    detector: LeapDetector,
    /// The leap that the manifest records.
    recorded_leap: Option<Leap>,
    /// The last unique reading that was taken while the clock was frozen.
    frozen_unique: Timestamp,
}

/// A boot of the machine, by which a later process can tell how much time has passed.
#[derive(Clone, Copy)]
pub(crate) struct Boot {
    pub id: u64,
    /// The trusted time at an uptime of zero.
    pub time: Timestamp,
}

/// Keeps the clock frozen until it is dropped.
pub(crate) struct FrozenClock<'a> {
    clock: &'a Clock,
    frozen_at: ClockReading,
    /// The reading from which the clock resumes.
    pub resume_at: ClockReading,
    /// The leap that the manifest records by then.
    pub recorded_leap: Option<Leap>,
}

impl Clock {
    /// Resumes from what a manifest has recorded.
    pub fn new(vfs: Arc<dyn Vfs>, recorded: ClockReading, boot: Option<Boot>) -> Self {
        let detector = LeapDetector {
            boot_time: boot.filter(|boot| boot.id == vfs.boot_id()).map(|boot| boot.time),
            leap: recorded.leap.filter(|leap| recorded.trusted < leap.end()),
        };
        let clock = Self {
            vfs,
            last: AtomicI64::new(recorded.trusted.as_micros().max(0)).into(),
            slow: SlowPath {
                detector,
                recorded_leap: recorded.leap,
                frozen_unique: Timestamp::ZERO,
            }
            .into(),
            is_in_doubt: AtomicBool::new(false),
            needs_reconciling: AtomicBool::new(false),
            is_used: AtomicBool::new(false),
            was_reported: AtomicBool::new(false),
        };
        clock.check_for_leap();
        clock
    }

    /// The current time.
    #[inline]
    pub fn read(&self) -> ClockReading {
        self.advance(0)
    }

    /// The trusted time, by which cells may be destroyed.
    #[inline]
    pub fn now(&self) -> Timestamp {
        self.read().trusted
    }

    /// A time later than that of any earlier reading.
    #[inline]
    pub fn read_unique(&self) -> ClockReading {
        self.advance(1)
    }

    /// Whether the trusted time is at least `time`.
    #[inline]
    pub fn has_reached(&self, time: Timestamp) -> bool {
        let last = self.last.load(SeqCst);
        time.as_micros() <= last.max(!last)
    }

    /// Compares the system's clock with the uptime, however near it is to the last reading.
    pub fn check_for_leap(&self) -> ClockReading {
        self.advance_slowly(0)
    }

    #[inline]
    fn advance(&self, step: i64) -> ClockReading {
        let (system, mut last) = (self.vfs.now().as_micros(), self.last.load(SeqCst));
        while last >= 0 && system.abs_diff(last) <= NEAR_MICROS && !self.is_in_doubt.load(SeqCst) {
            let next = system.max(last.saturating_add(step));
            let stored = if next == last {
                Ok(last)
            } else {
                self.last.compare_exchange(last, next, SeqCst, SeqCst)
            };
            match stored {
                Ok(_) => return ClockReading { trusted: Timestamp::from_micros(next), leap: None },
                Err(newer) => last = newer,
            }
        }
        self.advance_slowly(step)
    }

    #[inline(never)]
    fn advance_slowly(&self, step: i64) -> ClockReading {
        let slow = &mut *self.slow.lock();
        let (last, leap_before) = (self.last.load(SeqCst), slow.detector.leap);
        if last < 0 {
            let mut trusted = Timestamp::from_micros(!last);
            if step > 0 {
                trusted = trusted.max(slow.frozen_unique).saturating_add(Duration::from_micros(1));
                slow.frozen_unique = trusted;
            }
            return ClockReading { trusted, leap: leap_before };
        }
        let (last, system) = (Timestamp::from_micros(last), self.vfs.now());
        let observed = slow.detector.observe(last, system, self.vfs.uptime());
        let floor = if observed > last { observed.as_micros() } else { 0 };
        let next = |last: i64| floor.max(last.saturating_add(step));
        let (Ok(last) | Err(last)) =
            self.last.fetch_update(SeqCst, SeqCst, |last| Some(next(last)));
        let time =
            ClockReading { trusted: Timestamp::from_micros(next(last)), leap: slow.detector.leap };
        self.publish(slow);
        if time.leap != leap_before {
            log_change(leap_before, time);
        }
        time
    }

    fn publish(&self, SlowPath { detector, recorded_leap, .. }: &SlowPath) {
        self.is_in_doubt.store(detector.leap.is_some(), SeqCst);
        self.needs_reconciling.store(detector.leap != *recorded_leap, SeqCst);
    }

    /// Whether a leap has begun or ended that the manifest does not record. Commits wait until it does.
    #[inline]
    pub fn needs_reconciling(&self) -> bool {
        self.needs_reconciling.load(SeqCst)
    }

    pub fn boot(&self) -> Option<Boot> {
        self.slow.lock().detector.boot_time.map(|time| Boot { id: self.vfs.boot_id(), time })
    }

    /// Notes that an answer has depended on the time, which the timer will then make durable.
    #[inline]
    pub fn mark_used(&self) {
        if !self.is_used.load(Relaxed) {
            self.is_used.store(true, Relaxed);
        }
    }

    /// Whether the clock has been used since the last call, and so should be recorded.
    pub fn take_used(&self) -> bool {
        self.is_used.swap(false, Relaxed)
    }

    /// Writes must stay paused for as long as the result lives.
    pub fn freeze(&self) -> FrozenClock<'_> {
        self.now();
        let slow = self.slow.lock();
        let trusted = Timestamp::from_micros(self.last.fetch_xor(-1, SeqCst));
        let time = ClockReading { trusted, leap: slow.detector.leap };
        FrozenClock {
            clock: self,
            frozen_at: time,
            resume_at: time,
            recorded_leap: slow.recorded_leap,
        }
    }

    /// A reading to report to a user. Closing the database then records the clock.
    pub fn report(&self) -> ClockReading {
        self.was_reported.store(true, Relaxed);
        self.read()
    }

    pub fn was_reported(&self) -> bool {
        self.was_reported.load(Relaxed)
    }
}

impl Drop for FrozenClock<'_> {
    fn drop(&mut self) {
        let slow = &mut *self.clock.slow.lock();
        let mut trusted = self.resume_at.trusted.max(Timestamp::ZERO);
        let last_unique = std::mem::take(&mut slow.frozen_unique);
        if self.resume_at == self.frozen_at {
            trusted = trusted.max(last_unique);
        } else {
            let boot_time = Some(trusted.saturating_sub(self.clock.vfs.uptime()));
            slow.detector = LeapDetector { boot_time, leap: self.resume_at.leap };
        }
        slow.recorded_leap = self.recorded_leap;
        self.clock.last.store(trusted.as_micros(), SeqCst);
        self.clock.publish(slow);
    }
}

fn log_change(before: Option<Leap>, now: ClockReading) {
    match before {
        Some(Leap { lead, since }) if since > now.apparent() => {
            tracing::warn!(?lead, "the system's clock has come back from a false leap");
        }
        Some(Leap { lead, .. }) => {
            tracing::info!(?lead, "a leap of the clock is no longer in doubt")
        }
        None => {}
    }
    if let Some(Leap { lead, .. }) = now.leap {
        let what = "the system's clock has leapt ahead; until that has lasted, what it expires is \
                    hidden but kept";
        tracing::warn!(?lead, "{what}");
    }
}
