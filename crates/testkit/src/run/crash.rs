//! Closing, crashing and recovering.

use widerow::Database;
use widerow::vfs::Vfs;
use widerow::vfs::sim::SimVfs;

use super::clock::clock_of;
use super::observe::{Contents, contents_of, contents_of_oracle};
use super::read::{Readers, disagreement};
use super::timeline::{Loss, Timeline};
use super::{Run, Tally, Verdict, is_from_fault, open};
use crate::history::{Crash, Setback, Setup, Stop};
use crate::oracle::Oracle;

impl<'a> Run<'a> {
    /// A crash that is still to come gives way to this one.
    pub(super) fn arm(&mut self, crash: &'a Crash) {
        self.coming_crash = Some(crash);
        match crash.at_call {
            0 => drop(self.vfs.kill()),
            call => self.vfs.stop_after(call),
        }
    }

    pub(super) fn recover_if_stopped(&mut self) -> Verdict {
        let Some(crash) = self.coming_crash.take_if(|_| self.vfs.is_stopped()) else {
            return Ok(());
        };
        self.lift_faults();
        for _ in 0..crash.variants {
            let (vfs, db, _) = self.recover(Stop::PowerCut, &[])?;
            discard(&vfs, db);
        }
        let (vfs, db, states) = self.recover(crash.stop, &crash.setbacks)?;
        self.resume(vfs, db, states)
    }

    fn recover(
        &mut self,
        stop: Stop,
        setbacks: &[Setback],
    ) -> Verdict<(SimVfs, Database, Vec<Oracle>)> {
        let (vfs, loss) = after(stop, &self.vfs);
        let (vfs, db, later_loss) = open_despite(self.setup, vfs, setbacks, self.tally)?;
        let states = self.identify(&db, loss.max(later_loss));
        self.tally.cycles += 1;
        Ok((vfs, db, states.map_err(|problem| format!("after a {stop:?}: {problem}"))?))
    }

    /// Calls `while_closed` in between, if the close succeeded.
    pub(super) fn reopen(&mut self, while_closed: impl FnOnce(&mut Self) -> Verdict) -> Verdict {
        self.release_readers()?;
        if self.maintain(Database::close)? {
            self.timeline.record_clock();
            while_closed(self)?;
        }
        let db = loop {
            let attempt = open(self.setup, &self.vfs);
            self.lift_faults();
            match attempt {
                Ok(db) => break db,
                Err(error) => self.excuse(&error)?,
            }
            if self.vfs.is_stopped() {
                return Ok(());
            }
            self.is_faulty = false;
        };
        match self.identify(&db, Loss::Nothing) {
            Ok(states) => self.resume(self.vfs.clone(), db, states)?,
            Err(_) if self.vfs.is_stopped() => {}
            Err(problem) => return Err(format!("after reopening: {problem}")),
        }
        Ok(())
    }

    fn identify(&self, db: &Database, loss: Loss) -> Verdict<Vec<Oracle>> {
        let found = contents_of(db).map_err(|error| format!("cannot read: {error:?}"))?;
        self.states_that_show(&found, db, loss)
    }

    /// The states that may survive `loss` and in which a database just opened has these contents.
    pub(super) fn states_that_show(
        &self,
        found: &Contents,
        db: &Database,
        loss: Loss,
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
        let candidates = || self.timeline.survivors(loss).filter(|state| state.clock <= clock);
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

/// Opens the database at last, after an attempt that meets each of `setbacks`.
pub(super) fn open_despite(
    setup: &Setup,
    mut vfs: SimVfs,
    setbacks: &[Setback],
    tally: &mut Tally,
) -> Verdict<(SimVfs, Database, Loss)> {
    let mut loss = Loss::Nothing;
    for setback in setbacks {
        match setback {
            Setback::Stop(_, call) => vfs.stop_after(*call),
            Setback::Fault(fault) => vfs.inject(fault.clone()),
        }
        let attempt = open(setup, &vfs);
        if let Err(error) = &attempt
            && !(is_from_fault(error) && (vfs.is_stopped() || vfs.faults_hit() > 0))
        {
            return Err(format!("cannot open: {error:?}"));
        }
        vfs.clear_faults();
        match (setback, attempt) {
            (Setback::Stop(stop, _), _) => {
                let more;
                (vfs, more) = after(*stop, &vfs);
                loss = loss.max(more);
                tally.recovery_crashes += 1;
            }
            (Setback::Fault(_), Ok(db)) => return Ok((vfs, db, loss)),
            (Setback::Fault(_), Err(_)) => tally.failed_calls += 1,
        }
    }
    let db = open(setup, &vfs).map_err(|error| format!("cannot open: {error:?}"))?;
    Ok((vfs, db, loss))
}

fn after(stop: Stop, vfs: &SimVfs) -> (SimVfs, Loss) {
    match stop {
        Stop::Kill => (vfs.kill(), Loss::Nothing),
        Stop::PowerCut => (vfs.power_cut(), Loss::Unsynced),
    }
}

/// Drops a database without the cost of closing it.
pub(super) fn discard(vfs: &SimVfs, db: Database) {
    vfs.stop_after(1);
    drop(db);
}
