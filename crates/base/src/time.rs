//! Timestamps and ranges of them.

use std::ops::{Bound, RangeBounds};
use std::time::{Duration, SystemTime};

/// A cell's time, kept in microseconds since the start of 1970 (UTC).
///
/// Every conversion names its unit and saturates. A cell cannot be dated before [`Self::ZERO`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    /// The earliest time that a cell can have.
    pub const ZERO: Self = Self(0);
    /// The latest time that a cell can have.
    pub const MAX: Self = Self(i64::MAX);

    /// From microseconds since 1970.
    #[inline]
    pub const fn from_micros(micros: i64) -> Self {
        Self(micros)
    }

    /// From milliseconds since 1970.
    pub const fn from_millis(millis: i64) -> Self {
        Self(millis.saturating_mul(1_000))
    }

    /// From seconds since 1970.
    pub const fn from_secs(secs: i64) -> Self {
        Self(secs.saturating_mul(1_000_000))
    }

    /// Microseconds since 1970.
    pub const fn as_micros(self) -> i64 {
        self.0
    }

    /// Whole milliseconds since 1970.
    pub const fn as_millis(self) -> i64 {
        self.0.div_euclid(1_000)
    }

    /// This time moved later.
    pub fn saturating_add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(micros(duration)))
    }

    /// This time moved earlier.
    pub fn saturating_sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(micros(duration)))
    }

    /// The time from `earlier` to this one, or zero if that is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).max(0) as u64)
    }
}

/// A duration in microseconds, saturating.
#[inline]
pub fn micros(duration: Duration) -> i64 {
    let seconds = i64::try_from(duration.as_secs()).unwrap_or(i64::MAX);
    seconds.saturating_mul(1_000_000).saturating_add(duration.subsec_micros().into())
}

impl From<SystemTime> for Timestamp {
    #[inline]
    fn from(time: SystemTime) -> Self {
        match time.duration_since(SystemTime::UNIX_EPOCH) {
            Ok(after) => Self(micros(after)),
            Err(before) => Self(-micros(before.duration())),
        }
    }
}

/// The timestamps from `oldest` to `newest`, both included. Empty if `oldest` is the later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TimeRange {
    /// The earliest time inside the range.
    pub oldest: Timestamp,
    /// The latest time inside the range.
    pub newest: Timestamp,
}

impl TimeRange {
    /// Every time that a cell can have.
    pub const ALL: Self = Self { oldest: Timestamp::ZERO, newest: Timestamp::MAX };
    /// No time at all.
    pub const EMPTY: Self = Self { oldest: Timestamp::MAX, newest: Timestamp::ZERO };

    /// From any Rust range, such as `a..b`, `a..=b` or `..b`.
    pub fn new(range: impl RangeBounds<Timestamp>) -> Self {
        let step_in = |bound: Bound<&Timestamp>, step, unbounded| match bound {
            Bound::Included(time) => Some(*time),
            Bound::Excluded(time) => time.0.checked_add(step).map(Timestamp),
            Bound::Unbounded => Some(unbounded),
        };
        let oldest = step_in(range.start_bound(), 1, Timestamp::ZERO);
        match (oldest, step_in(range.end_bound(), -1, Timestamp::MAX)) {
            (Some(oldest), Some(newest)) => Self { oldest, newest }.intersect(Self::ALL),
            _ => Self::EMPTY,
        }
    }

    /// Whether no time lies inside.
    pub fn is_empty(self) -> bool {
        self.oldest > self.newest
    }

    /// Whether `time` lies inside.
    #[inline]
    pub fn contains(self, time: Timestamp) -> bool {
        self.oldest <= time && time <= self.newest
    }

    /// The times that lie in both ranges.
    #[inline]
    pub fn intersect(self, other: Self) -> Self {
        Self { oldest: self.oldest.max(other.oldest), newest: self.newest.min(other.newest) }
    }

    /// A range that covers both, and any gap between them.
    #[inline]
    pub fn hull(self, other: Self) -> Self {
        Self { oldest: self.oldest.min(other.oldest), newest: self.newest.max(other.newest) }
    }
}
