//! The clock that never runs back, and does not follow a [leap](super::leap) until it has lasted.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;

use crossbeam::utils::CachePadded;
use parking_lot::Mutex;
use widerow_vfs::Vfs;

use super::leap::{Judge, Leap, Time};
use crate::Timestamp;

/// A system time this near to the last reading is taken without a look at the uptime.
const NEAR_MICROS: u64 = 1_000_000;

/// The later of the system's time and its own past.
///
/// While a change of rules is being written the clock stands still, so that no reader under the old
/// rules sees a later time than the barrier records. Readings are sequentially consistent with the
/// loads of the state around them.
pub(crate) struct Clock {
    vfs: Arc<dyn Vfs>,
    /// The trusted time in microseconds; with every bit inverted, and so negative, while it stands
    /// still. It is frozen and thawed under `slow`.
    last: CachePadded<AtomicI64>,
    /// It is never held through I/O.
    slow: Mutex<Slow>,
    /// These two follow from `slow`, and are stored under it.
    is_in_doubt: AtomicBool,
    needs_review: AtomicBool,
    /// Whether an answer has depended on a reading that no file records.
    is_used: AtomicBool,
    /// Whether a caller has been told a reading.
    was_shown: AtomicBool,
}

struct Slow {
    judge: Judge,
    /// The leap that the manifest has.
    recorded: Option<Leap>,
    /// The last tick that was given while the clock stood still.
    frozen_tick: Timestamp,
}

/// A boot of the machine, by which a later process can tell how much time has passed.
#[derive(Clone, Copy)]
pub(crate) struct Boot {
    pub id: u64,
    /// The trusted time at an uptime of zero.
    pub time: Timestamp,
}

/// Holds the clock still until it is dropped.
pub(crate) struct Frozen<'a> {
    clock: &'a Clock,
    stood_at: Time,
    /// Where the clock goes on from.
    pub time: Time,
    /// The leap that the manifest has by then.
    pub recorded: Option<Leap>,
}

impl Clock {
    /// Goes on from what a manifest has recorded.
    pub fn new(vfs: Arc<dyn Vfs>, recorded: Time, boot: Option<Boot>) -> Self {
        let judge = Judge {
            boot_time: boot.filter(|boot| boot.id == vfs.boot_id()).map(|boot| boot.time),
            leap: recorded.leap.filter(|leap| recorded.trusted < leap.end()),
        };
        let clock = Self {
            vfs,
            last: AtomicI64::new(recorded.trusted.as_micros().max(0)).into(),
            slow: Slow { judge, recorded: recorded.leap, frozen_tick: Timestamp::ZERO }.into(),
            is_in_doubt: AtomicBool::new(false),
            needs_review: AtomicBool::new(false),
            is_used: AtomicBool::new(false),
            was_shown: AtomicBool::new(false),
        };
        clock.verify();
        clock
    }

    #[inline]
    pub fn time(&self) -> Time {
        self.advance(0)
    }

    /// The trusted time, by which cells may be destroyed.
    #[inline]
    pub fn now(&self) -> Timestamp {
        self.time().trusted
    }

    /// The time for a read that may hide expired cells.
    #[inline]
    pub fn read(&self) -> Time {
        let time = self.time();
        self.note_use();
        time
    }

    /// A time later than any given before.
    #[inline]
    pub fn tick(&self) -> Time {
        self.advance(1)
    }

    /// Whether the trusted time has come so far.
    #[inline]
    pub fn has_reached(&self, time: Timestamp) -> bool {
        let last = self.last.load(SeqCst);
        time.as_micros() <= last.max(!last)
    }

    /// Compares the system's clock with the uptime, as each tick of the timer does.
    pub fn verify(&self) -> Time {
        self.advance_slowly(0)
    }

    #[inline]
    fn advance(&self, step: i64) -> Time {
        let (system, mut last) = (self.vfs.now().as_micros(), self.last.load(SeqCst));
        while last >= 0 && system.abs_diff(last) <= NEAR_MICROS && !self.is_in_doubt.load(SeqCst) {
            let next = system.max(last.saturating_add(step));
            let stored = if next == last {
                Ok(last)
            } else {
                self.last.compare_exchange(last, next, SeqCst, SeqCst)
            };
            match stored {
                Ok(_) => return Time { trusted: Timestamp::from_micros(next), leap: None },
                Err(newer) => last = newer,
            }
        }
        self.advance_slowly(step)
    }

    #[inline(never)]
    fn advance_slowly(&self, step: i64) -> Time {
        let slow = &mut *self.slow.lock();
        let (last, leap_before) = (self.last.load(SeqCst), slow.judge.leap);
        if last < 0 {
            let mut trusted = Timestamp::from_micros(!last);
            if step > 0 {
                trusted = trusted.max(slow.frozen_tick).saturating_add(Duration::from_micros(1));
                slow.frozen_tick = trusted;
            }
            return Time { trusted, leap: leap_before };
        }
        let (last, system) = (Timestamp::from_micros(last), self.vfs.now());
        let observed = slow.judge.observe(last, system, self.vfs.uptime());
        let floor = if observed > last { observed.as_micros() } else { 0 };
        let next = |last: i64| floor.max(last.saturating_add(step));
        let (Ok(last) | Err(last)) =
            self.last.fetch_update(SeqCst, SeqCst, |last| Some(next(last)));
        let time = Time { trusted: Timestamp::from_micros(next(last)), leap: slow.judge.leap };
        self.publish(slow);
        if time.leap != leap_before {
            log_change(leap_before, time);
        }
        time
    }

    fn publish(&self, Slow { judge, recorded, .. }: &Slow) {
        self.is_in_doubt.store(judge.leap.is_some(), SeqCst);
        self.needs_review.store(judge.leap != *recorded, SeqCst);
    }

    /// Whether a leap has begun or ended that the manifest does not know of. Commits wait for that.
    #[inline]
    pub fn needs_review(&self) -> bool {
        self.needs_review.load(SeqCst)
    }

    pub fn boot(&self) -> Option<Boot> {
        self.slow.lock().judge.boot_time.map(|time| Boot { id: self.vfs.boot_id(), time })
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

    /// The caller holds every row lock for as long as the result lives.
    pub fn freeze(&self) -> Frozen<'_> {
        self.now();
        let slow = self.slow.lock();
        let trusted = Timestamp::from_micros(self.last.fetch_xor(-1, SeqCst));
        let time = Time { trusted, leap: slow.judge.leap };
        Frozen { clock: self, stood_at: time, time, recorded: slow.recorded }
    }

    /// A reading for a caller, which the close will record.
    pub fn show(&self) -> Time {
        self.was_shown.store(true, Relaxed);
        self.time()
    }

    pub fn was_shown(&self) -> bool {
        self.was_shown.load(Relaxed)
    }
}

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        let slow = &mut *self.clock.slow.lock();
        let mut trusted = self.time.trusted.max(Timestamp::ZERO);
        let ticked_to = std::mem::take(&mut slow.frozen_tick);
        if self.time == self.stood_at {
            trusted = trusted.max(ticked_to);
        } else {
            let boot_time = Some(trusted.saturating_sub(self.clock.vfs.uptime()));
            slow.judge = Judge { boot_time, leap: self.time.leap };
        }
        slow.recorded = self.recorded;
        self.clock.last.store(trusted.as_micros(), SeqCst);
        self.clock.publish(slow);
    }
}

fn log_change(before: Option<Leap>, now: Time) {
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
