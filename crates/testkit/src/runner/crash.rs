//! Closing, crashing and recovering.

use widerow::Database;
use widerow::vfs::Vfs;
use widerow::vfs::sim::SimVfs;

use super::clock::clock_of;
use super::observe::{Contents, contents_of, contents_of_oracle, disagreement};
use super::read::Readers;
use super::timeline::{Rollback, Timeline};
use super::{Runner, Tally, Verdict, is_from_fault, open};
use crate::history::{Crash, OpenFailure, Setup, Stop};
use crate::oracle::Oracle;

impl<'a> Runner<'a> {
    /// Schedules a crash, in place of any that has not happened yet.
    pub(super) fn schedule_crash(&mut self, crash: &'a Crash) {
        self.scheduled_crash = Some(crash);
        match crash.at_call {
            0 => drop(self.vfs.kill()),
            call => self.vfs.stop_after(call),
        }
    }

    pub(super) fn recover_if_stopped(&mut self) -> Verdict {
        let Some(crash) = self.scheduled_crash.take_if(|_| self.vfs.is_stopped()) else {
            return Ok(());
        };
        self.clear_faults();
        for _ in 0..crash.variants {
            let (vfs, db, _) = self.recover(Stop::PowerCut, &[])?;
            discard(&vfs, db);
        }
        let (vfs, db, states) = self.recover(crash.stop, &crash.open_failures)?;
        self.resume(vfs, db, states)
    }

    fn recover(
        &mut self,
        stop: Stop,
        open_failures: &[OpenFailure],
    ) -> Verdict<(SimVfs, Database, Vec<Oracle>)> {
        let (vfs, rollback) = after(stop, &self.vfs);
        let (vfs, db, later_rollback) = open_despite(self.setup, vfs, open_failures, self.tally)?;
        let states = self.matching_states(&db, rollback.max(later_rollback));
        self.tally.cycles += 1;
        Ok((vfs, db, states.map_err(|problem| format!("after a {stop:?}: {problem}"))?))
    }

    /// Closes and reopens the database. Calls `while_closed` in between, if the close succeeded.
    pub(super) fn reopen(&mut self, while_closed: impl FnOnce(&mut Self) -> Verdict) -> Verdict {
        self.release_readers()?;
        if self.run_maintenance(Database::close)? {
            self.timeline.record_clock();
            while_closed(self)?;
        }
        let db = loop {
            let attempt = open(self.setup, &self.vfs);
            self.clear_faults();
            match attempt {
                Ok(db) => break db,
                Err(error) => self.accept_fault(&error)?,
            }
            if self.vfs.is_stopped() {
                return Ok(());
            }
            self.is_faulty = false;
        };
        match self.matching_states(&db, Rollback::Nothing) {
            Ok(states) => self.resume(self.vfs.clone(), db, states)?,
            Err(_) if self.vfs.is_stopped() => {}
            Err(problem) => return Err(format!("after reopening: {problem}")),
        }
        Ok(())
    }

    fn matching_states(&self, db: &Database, rollback: Rollback) -> Verdict<Vec<Oracle>> {
        let found = contents_of(db).map_err(|error| format!("cannot read: {error:?}"))?;
        self.states_with_contents(&found, db, rollback)
    }

    /// The states that `rollback` may leave, and in which the newly opened `db` would hold `found`.
    pub(super) fn states_with_contents(
        &self,
        found: &Contents,
        db: &Database,
        rollback: Rollback,
    ) -> Verdict<Vec<Oracle>> {
        let (clock, leap) = clock_of(db);
        if clock > self.highest_clock.max(self.vfs.now()) {
            return Err(format!("the clock has leapt to {clock:?}"));
        }
        let shown = |state: &Oracle| {
            let mut state = state.clone();
            state.set_clock(clock);
            contents_of_oracle(&state.shown(leap))
        };
        let candidates = || self.timeline.survivors(rollback).filter(|state| state.clock <= clock);
        let states = Vec::from_iter(
            candidates().filter(|it| it.leap == db.leaps()[0] && shown(it) == *found).cloned(),
        );
        match candidates().next() {
            None => Err(format!("the clock has run back to {clock:?}")),
            Some(_) if states.is_empty() => Err(disagreement(found, candidates().map(shown))),
            Some(_) => Ok(states),
        }
    }

    fn resume(&mut self, vfs: SimVfs, db: Database, states: Vec<Oracle>) -> Verdict {
        self.readers = Readers::default();
        (self.db, self.vfs) = (db, vfs);
        self.read_clock()?;
        self.timeline = Timeline::new(states);
        self.timeline.set_clock(self.clock);
        self.is_faulty = false;
        Ok(())
    }
}

/// Tries to open the database under each of `open_failures`, and then without any.
pub(super) fn open_despite(
    setup: &Setup,
    mut vfs: SimVfs,
    open_failures: &[OpenFailure],
    tally: &mut Tally,
) -> Verdict<(SimVfs, Database, Rollback)> {
    let mut rollback = Rollback::Nothing;
    for failure in open_failures {
        match failure {
            OpenFailure::Stop(_, call) => vfs.stop_after(*call),
            OpenFailure::Fault(fault) => vfs.inject(fault.clone()),
        }
        let attempt = open(setup, &vfs);
        if let Err(error) = &attempt
            && !(is_from_fault(error) && (vfs.is_stopped() || vfs.faults_hit() > 0))
        {
            return Err(format!("cannot open: {error:?}"));
        }
        vfs.clear_faults();
        match (failure, attempt) {
            (OpenFailure::Stop(stop, _), _) => {
                let more;
                (vfs, more) = after(*stop, &vfs);
                rollback = rollback.max(more);
                tally.recovery_crashes += 1;
            }
            (OpenFailure::Fault(_), Ok(db)) => return Ok((vfs, db, rollback)),
            (OpenFailure::Fault(_), Err(_)) => tally.failed_calls += 1,
        }
    }
    let db = open(setup, &vfs).map_err(|error| format!("cannot open: {error:?}"))?;
    Ok((vfs, db, rollback))
}

fn after(stop: Stop, vfs: &SimVfs) -> (SimVfs, Rollback) {
    match stop {
        Stop::Kill => (vfs.kill(), Rollback::Nothing),
        Stop::PowerCut => (vfs.power_cut(), Rollback::Unsynced),
    }
}

/// Drops a database without the cost of closing it.
pub(super) fn discard(vfs: &SimVfs, db: Database) {
    vfs.stop_after(1);
    drop(db);
}
