//! Judging the engine's clock, and following it.
//!
//! The contract leaves the engine's clock a little freedom, so the oracle cannot predict it.
//! Instead the runner reads it, checks that it has followed the system's clock and believed no leap
//! too soon, and passes it to the oracle.

use std::time::Duration;

use widerow::limits::{LEAP_PROBATION, MAX_TRUSTED_LEAP};
use widerow::vfs::Vfs;
use widerow::vfs::sim::SimVfs;
use widerow::{Database, ErrorKind, Result, Timestamp, Worker};

use super::{Runner, Verdict};
use crate::oracle::{Leap, Oracle, apparent};

/// The longest false leap that must do no harm.
const FALSE_LEAP: Duration = Duration::from_mins(10);

/// An upper bound on the engine's trusted time.
pub struct ClockBound {
    /// The latest that the trusted time could be at `uptime`, if no further leap is believed.
    time: Timestamp,
    uptime: Duration,
    /// The start of the earliest leap that the engine may still know of.
    earliest_leap: Option<Timestamp>,
}

impl ClockBound {
    pub fn new(vfs: &SimVfs) -> Self {
        Self { time: vfs.now(), uptime: vfs.uptime(), earliest_leap: None }
    }
}

/// The trusted time, and the leap that is in doubt.
pub fn clock_of(db: &Database) -> (Timestamp, Option<Leap>) {
    (db.now().saturating_sub(db.clock_doubt().unwrap_or_default()), db.leaps()[1])
}

impl Runner<'_> {
    /// Reads the engine's clock and checks its step. Commits may have moved it `ticks` microseconds
    /// beyond the system's.
    pub(super) fn observe_clock(&mut self, ticks: usize) -> Verdict<Timestamp> {
        let (before, system) = ((self.clock, self.leap), self.vfs.now());
        self.read_clock()?;
        let now = apparent(self.clock, self.leap);
        let is_back = before.1.is_some()
            && before.1 != self.leap
            && self.clock < apparent(before.0, before.1);
        let earliest = system.max(if is_back { before.0 } else { apparent(before.0, before.1) });
        let latest = earliest.saturating_add(Duration::from_micros(ticks as u64));
        if self.clock < before.0 || !(earliest..=latest).contains(&now) {
            return Err(format!("the clock has gone from {before:?} to {now:?}, at {system:?}"));
        }
        Ok(self.clock)
    }

    /// Reads the engine's clock, which may be a new process's, and checks how it treats leaps.
    pub(super) fn read_clock(&mut self) -> Verdict {
        (self.clock, self.leap) = clock_of(&self.db);
        self.highest_clock = self.highest_clock.max(self.clock);
        let (bound, system, uptime) = (&mut self.clock_bound, self.vfs.now(), self.vfs.uptime());
        let by_uptime = bound.time.saturating_add(uptime - bound.uptime);
        let has_lasted = bound.earliest_leap.is_some_and(|since| system.since(since) > FALSE_LEAP);
        // Across a reboot, a second leap within the probation passes for time spent switched off.
        let allowed = if bound.earliest_leap.is_some() { LEAP_PROBATION } else { MAX_TRUSTED_LEAP };
        if self.clock.since(by_uptime) > allowed + Duration::from_secs(1) && !has_lasted {
            return Err(format!("a leap from {by_uptime:?} to {:?} was believed", self.clock));
        }
        let is_far_behind = self.clock.since(system) > MAX_TRUSTED_LEAP;
        if let Some(leap @ (since, lead)) = self.leap.filter(|_| !is_far_behind)
            && (lead <= MAX_TRUSTED_LEAP
                || system.since(since) >= LEAP_PROBATION
                || apparent(self.clock, self.leap).since(system) > MAX_TRUSTED_LEAP)
        {
            return Err(format!("{leap:?} is still in doubt at {system:?}"));
        }
        let known = self.db.leaps().into_iter().flatten().map(|(since, _)| since).min();
        // After a failed write, the manifest may hold a leap that the engine has forgotten.
        let earlier = bound.earliest_leap.filter(|_| known.is_some() || self.is_faulty);
        let earliest_leap = known.into_iter().chain(earlier).min();
        *bound = ClockBound { time: by_uptime.max(self.clock), uptime, earliest_leap };
        Ok(())
    }

    pub(super) fn follow_clock(&mut self) -> Verdict {
        self.observe_clock(0).map(|clock| self.timeline.set_clock(clock))
    }

    /// Has the engine record or undo a leap, as a commit would first. False if a fault prevents it.
    pub(super) fn review_clock(&mut self) -> Verdict<bool> {
        while self.db.leaps()[0] != self.leap {
            if self.has_too_many_branches() {
                return Ok(false);
            }
            let (answer, leap) = (self.db.step(Worker::Reviewer).map(drop), self.leap);
            if !self.judge_clock_change(answer, |oracle| oracle.review(leap))? {
                return Ok(false);
            }
            self.tally.reviews += 1;
        }
        Ok(true)
    }

    pub(super) fn lower_clock(&mut self) -> Verdict {
        let (answer, system) = (self.db.lower_clock(), self.vfs.now());
        if self.clock <= system {
            return self.judge_clock_change(answer, |_| {}).map(drop);
        }
        self.set_clock(answer, system)
    }

    pub(super) fn accept_clock(&mut self) -> Verdict {
        let time = apparent(self.clock, self.leap);
        self.clock_bound.time = self.clock_bound.time.max(time);
        self.highest_clock = self.highest_clock.max(time);
        self.set_clock(self.db.accept_clock(), time)
    }

    /// Judges a call that ends any doubt, and sets the trusted time.
    fn set_clock(&mut self, answer: Result<()>, time: Timestamp) -> Verdict {
        let leap = self.leap;
        let set = |oracle: &mut Oracle| {
            oracle.leap.take_if(|recorded| Some(*recorded) == leap);
            oracle.set_clock(time);
        };
        if self.judge_clock_change(answer, set)? {
            (self.clock, self.leap, self.highest_clock) = (time, None, time);
        }
        Ok(())
    }

    /// Judges a change of the clock or its leap, and returns whether it was made.
    fn judge_clock_change(
        &mut self,
        answer: Result<()>,
        change: impl Fn(&mut Oracle),
    ) -> Verdict<bool> {
        let changed = |oracle: &Oracle| {
            let mut next = oracle.clone();
            change(&mut next);
            Some(next)
        };
        let successors = self.timeline.present().map(changed).collect();
        let Err(error) = answer else {
            self.timeline.advance(successors);
            self.timeline.record_clock();
            return Ok(true);
        };
        if error.kind() == ErrorKind::OutcomeUnknown {
            self.timeline.branch(successors);
        }
        self.accept_fault(&error).map(|()| false)
    }
}
