//! Telling a false leap of the system's clock from a true one.
//!
//! The uptime says how much time has passed, within one boot. A system clock that is far ahead of
//! that has *leapt*, and is in doubt until it has kept to its new time for a while. Meanwhile the
//! *trusted* time runs on from where it was, and it alone decides what is destroyed. Reads hide, and
//! writes are dated, by the *apparent* time, which is the system's. No I/O, and no locking.

use std::time::Duration;

use widerow_model::limits::{LEAP_PROBATION, MAX_TRUSTED_LEAP};

use crate::{Granularity, TimeRange, Timestamp};

/// A step forward of the system's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Leap {
    /// The system's time when it was noticed.
    pub since: Timestamp,
    /// Its length, in whole milliseconds so that timestamps of any granularity can be moved back.
    pub lead: Duration,
}

impl Leap {
    /// The timestamps that may be assigned while it is in doubt.
    pub fn window(self) -> TimeRange {
        let oldest = Granularity::Millis.floor(self.since);
        TimeRange { oldest, newest: self.since.saturating_add(LEAP_PROBATION) }
    }

    /// The trusted time at which the leap becomes trusted.
    pub fn end(self) -> Timestamp {
        self.window().newest.saturating_sub(self.lead)
    }
}

/// A reading of the database's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ClockReading {
    /// The time by which cells may be destroyed. It leaves out a leap that is in doubt.
    pub trusted: Timestamp,
    /// The leap that is in doubt, if any.
    pub leap: Option<Leap>,
}

impl ClockReading {
    /// The time by which cells are dated and hidden. It includes a leap that is in doubt.
    #[inline]
    pub fn apparent(self) -> Timestamp {
        self.leap.map_or(self.trusted, |leap| self.trusted.saturating_add(leap.lead))
    }
}

/// Compares the system's clock with the uptime.
pub(super) struct LeapDetector {
    /// The trusted time at an uptime of zero. It is unknown after a reboot.
    pub boot_time: Option<Timestamp>,
    pub leap: Option<Leap>,
}

impl LeapDetector {
    /// Returns the trusted time, given the `last` one and the system's two clocks.
    pub fn observe(
        &mut self,
        mut last: Timestamp,
        system: Timestamp,
        uptime: Duration,
    ) -> Timestamp {
        let is_same_boot = self.boot_time.is_some();
        let boot_time = *self.boot_time.get_or_insert(last.saturating_sub(uptime));
        let mut expected = boot_time.saturating_add(uptime).max(last);
        // A clock that is far behind, as after a boot in 1970, says nothing about a leap.
        if last.since(system) > MAX_TRUSTED_LEAP {
            return last;
        }
        if let Some(leap) = self.leap {
            let unleapt = system.saturating_sub(leap.lead);
            let has_come_back = expected.since(unleapt) > MAX_TRUSTED_LEAP;
            let has_leapt_on = is_same_boot && unleapt.since(expected) > MAX_TRUSTED_LEAP;
            let has_lasted = if has_leapt_on { expected } else { unleapt.max(last) } >= leap.end();
            if has_lasted && !has_come_back {
                (last, expected) =
                    (last.saturating_add(leap.lead), expected.saturating_add(leap.lead));
            }
            if has_lasted || has_come_back || has_leapt_on {
                self.leap = None;
            }
        }
        let lead = Duration::from_millis(system.since(expected).as_millis() as u64);
        if self.leap.is_none() && lead > MAX_TRUSTED_LEAP {
            self.leap = Some(Leap { since: system, lead });
        }
        let trusted = self.leap.map_or(system, |leap| system.saturating_sub(leap.lead));
        // While the clock stands still for a step back, the time that passes still counts.
        if trusted >= last {
            self.boot_time = Some(trusted.saturating_sub(uptime));
        }
        trusted.max(last)
    }
}
