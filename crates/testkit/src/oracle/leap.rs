//! Leaps of the system clock.
//!
//! While a leap is in doubt there are two times: the *trusted* one leaves it out, and the
//! *apparent* one includes it. The oracle removes cells by the first, and hides them by the second.

use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use widerow::Timestamp;
use widerow::limits::LEAP_PROBATION;

use super::Oracle;

/// A leap's start, by the system's clock, and its length.
pub type Leap = (Timestamp, Duration);

/// The timestamps that count as written during the leap.
pub(super) fn window((since, _): Leap) -> RangeInclusive<Timestamp> {
    Timestamp::from_millis(since.as_millis())..=since.saturating_add(LEAP_PROBATION)
}

pub fn apparent(trusted: Timestamp, leap: Option<Leap>) -> Timestamp {
    trusted.saturating_add(leap.map_or(Duration::ZERO, |(_, lead)| lead))
}

impl Oracle {
    /// What reads see while `leap` is in doubt.
    pub fn shown(&self, leap: Option<Leap>) -> Self {
        let mut shown = self.clone();
        shown.set_clock(apparent(self.clock, leap));
        shown
    }

    /// Takes one step towards recording `leap`, the one now in doubt. If the recorded leap has
    /// proved false, the step only undoes that one.
    pub fn review(&mut self, leap: Option<Leap>) {
        let is_false = |old: &Leap| Some(*old) != leap && old.0 > apparent(self.clock, leap);
        let old = self.leap.filter(is_false);
        self.leap = leap.filter(|_| old.is_none());
        for table in self.tables.values_mut().map(Rc::make_mut) {
            if let Some(old @ (_, lead)) = old.filter(|_| !table.keeps_dates) {
                table.move_back(window(old), lead, self.clock);
            }
            table.keeps_dates = self.leap.is_some_and(|leap| table.has_cell_in(window(leap)));
        }
    }
}
