//! Making changes, and judging what comes of them.

use std::fmt::Debug;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use widerow::vfs::Vfs;
use widerow::{
    Batch, Database, Durability, ErrorKind, Loader, Operation, Result, Timestamp, Worker,
};

use super::observe::copy_cells;
use super::read::{agrees, disagreement};
use super::{Run, Verdict, clock_of, is_from_fault};
use crate::history::{Change, Commit};
use crate::oracle::{Oracle, Outcome, Refusal};

/// Each change of unknown outcome doubles the worlds, so past this many no more are made.
const MAX_WORLDS: usize = 8;
/// Far more steps than any commit needs.
const MAX_ROUNDS: usize = 1000;
const MAX_ATTEMPTS: usize = 4;

/// A commit that has been handed to the engine.
struct Sent<'a> {
    commit: &'a Commit,
    clock_before: Timestamp,
    clock_after: Timestamp,
    /// What [`super::Timeline::durable`] was, which the commit's log record attests.
    durable_before: usize,
}

type Awaited = Pin<Box<dyn Future<Output = Result<Vec<widerow::Outcome>>>>>;

impl Run<'_> {
    pub(super) fn commit(&mut self, commit: &Commit) -> Verdict {
        if self.can_predict(commit) {
            let (sent, answer) = self.send(commit, |db| apply(db, commit))?;
            self.judge_commit(&sent, answer)?;
        }
        Ok(())
    }

    pub(super) fn pipeline(&mut self, commits: &[(Commit, Vec<Worker>)]) -> Verdict {
        let mut in_flight = Vec::new();
        for (commit, workers) in commits {
            if self.can_predict(commit) {
                in_flight.push(self.send(commit, |db| {
                    let mut future = apply_async(db, commit);
                    (poll(&mut future), future)
                })?);
            }
            workers.iter().try_for_each(|&worker| self.step(worker, 1))?;
        }
        for (sent, (mut state, mut future)) in in_flight {
            for round in 0..MAX_ROUNDS {
                if state.is_ready() {
                    break;
                }
                state = poll(&mut future);
                if state.is_pending() {
                    self.check_nothing_shows_early(round)?;
                    self.step(Worker::Syncer, 1)?;
                }
            }
            let Poll::Ready(answer) = state else { return Err("a commit never ends".into()) };
            self.judge_commit(&sent, answer)?;
        }
        Ok(())
    }

    /// Only the commits that have returned may be visible.
    fn check_nothing_shows_early(&mut self, round: usize) -> Verdict {
        if round > 0 {
            return Ok(());
        }
        let timeline = self.timeline.clone();
        self.timeline.set_clock(self.clock);
        let verdict = self.read_all();
        self.timeline = timeline;
        verdict.map_err(|problem| format!("while a commit is pending: {problem}"))
    }

    fn can_predict(&self, commit: &Commit) -> bool {
        let has_old_token = |oracle: &Oracle| {
            commit.batch.iter().any(|(table, mutation)| {
                oracle.table(table).is_ok_and(|table| table.may_have_forgotten(mutation))
            })
        };
        !self.timeline.present().any(has_old_token) && !self.has_too_many_worlds()
    }

    fn has_too_many_worlds(&self) -> bool {
        self.is_faulty && self.timeline.present().len() > MAX_WORLDS
    }

    fn send<'c, T>(
        &mut self,
        commit: &'c Commit,
        call: impl FnOnce(&Database) -> T,
    ) -> Verdict<(Sent<'c>, T)> {
        let (clock_before, durable_before) = (self.clock, self.timeline.durable());
        self.has_used_tokens |= commit.batch.iter().any(|(_, it)| it.token().is_some());
        let answer = call(&self.db);
        // A commit starts again, at a later time, if the log fails under it.
        let attempts = if self.is_troubled() { MAX_ATTEMPTS } else { 1 };
        let clock_after = self.observe_clock(attempts * commit.batch.len())?;
        Ok((Sent { commit, clock_before, clock_after, durable_before }, answer))
    }

    fn judge_commit(&mut self, sent: &Sent<'_>, answer: Result<Vec<widerow::Outcome>>) -> Verdict {
        let Sent { commit, clock_before, clock_after, durable_before } = *sent;
        let last_attempt = clock_after.as_micros() - commit.batch.len() as i64;
        let first_tick = Timestamp::from_micros(last_attempt.max(clock_before.as_micros()) + 1);
        let answer = answer.map(|outcomes| Vec::from_iter(outcomes.iter().map(copy_outcome)));
        self.tally.commits += u64::from(answer.is_ok());
        let apply = |oracle: &mut Oracle| oracle.commit(&commit.batch, first_tick);
        if self.judge_change(&answer, clock_after, apply)? {
            self.timeline.mark_sealed(durable_before);
            if commit.durability.unwrap_or(self.setup.durability) == Durability::Synced {
                self.timeline.mark_durable();
            }
        }
        Ok(())
    }

    pub(super) fn load(&mut self, commit: &Commit) -> Verdict {
        let Some(&(name, _)) = commit.batch.first() else { return Ok(()) };
        let Ok(mut loader) = self.db.table(name).and_then(|table| table.loader()) else {
            return Ok(());
        };
        // Whether a cell of 1970 is refused depends on its column, which a load does not read.
        let is_of_1970 = |operation: Operation<'_>| matches!(operation, Operation::Set { timestamp: Some(time), .. } if time.as_micros() < 1 << 45);
        let mut batch = commit.batch.clone();
        batch.retain(|(table, it)| {
            *table == name && Loader::takes(it) && !it.operations(true).any(is_of_1970)
        });
        if self.has_too_many_worlds() {
            return Ok(());
        }
        let first_tick = self.clock.saturating_add(Duration::from_micros(1));
        let added = batch.iter().try_for_each(|(_, mutation)| loader.add(mutation));
        let answer = added.and_then(|()| loader.finish());
        let clock_after = self.observe_clock(batch.len())?;
        let apply = |oracle: &mut Oracle| oracle.commit(&batch, first_tick).map(drop);
        if self.judge_change(&answer, clock_after, apply)? {
            self.timeline.record_clock();
        }
        Ok(())
    }

    pub(super) fn change(&mut self, change: &Change) -> Verdict {
        if self.has_too_many_worlds() {
            return Ok(());
        }
        let db = &self.db;
        let answer = match change {
            Change::CreateTable(name, schema) => db.create_table(name, schema.clone()).map(drop),
            Change::DropTable(name) => db.drop_table(name),
            Change::Alter(name, alterations) => {
                db.table(name).and_then(|table| table.alter(alterations.clone()))
            }
            Change::DeleteRows(name, keys) => {
                db.table(name).and_then(|table| table.delete_rows(keys.clone()))
            }
            Change::LowerClock => return self.lower_clock(),
        };
        let apply = |oracle: &mut Oracle| match change {
            Change::CreateTable(name, schema) => oracle.create_table(name, schema),
            Change::DropTable(name) => oracle.drop_table(name),
            Change::Alter(name, alterations) => oracle.alter(name, alterations),
            Change::DeleteRows(name, keys) => oracle.delete_rows(name, keys),
            Change::LowerClock => Ok(()),
        };
        if self.judge_change(&answer, self.clock, apply)? {
            self.timeline.record_clock();
        }
        Ok(())
    }

    fn lower_clock(&mut self) -> Verdict {
        let (answer, now) = (self.db.lower_clock(), self.vfs.now());
        let lowered = |oracle: &Oracle| Some(Oracle { clock: now, ..oracle.clone() });
        match answer {
            Ok(()) if self.clock > now => {
                (self.clock, self.highest_clock) = (now, now);
                self.timeline.set_clock(now);
                self.timeline.record_clock();
            }
            Ok(()) => {}
            Err(error) => {
                self.excuse(&error)?;
                if error.kind() == ErrorKind::OutcomeUnknown {
                    self.timeline.branch(self.timeline.present().map(lowered).collect());
                    self.clock = clock_of(&self.db, &self.vfs);
                }
            }
        }
        Ok(())
    }

    /// Returns whether the change is known to have been made, and to have made a difference.
    fn judge_change<T: PartialEq + Debug>(
        &mut self,
        answer: &Result<T>,
        clock_after: Timestamp,
        apply: impl Fn(&mut Oracle) -> Result<T, Refusal>,
    ) -> Verdict<bool> {
        let predict = |oracle: &Oracle| {
            let mut next = oracle.clone();
            let expected = apply(&mut next);
            if expected.is_err() {
                next = oracle.clone();
            }
            next.set_clock(clock_after);
            (next, expected)
        };
        let (next, expected): (Vec<_>, Vec<_>) = self.timeline.present().map(predict).unzip();
        self.timeline.set_clock(clock_after);
        let successors = |is_possible: &dyn Fn(&Result<T, Refusal>) -> bool| {
            let pairs = next.into_iter().zip(&expected);
            Vec::from_iter(pairs.map(|(next, expected)| is_possible(expected).then_some(next)))
        };
        match answer {
            Err(error) if is_from_fault(error) => {
                self.excuse(error)?;
                if error.kind() == ErrorKind::OutcomeUnknown {
                    self.timeline.branch(successors(&Result::is_ok));
                }
                Ok(false)
            }
            _ if expected.iter().any(|expected| agrees(expected, answer)) => {
                self.tally.refusals += u64::from(answer.is_err());
                if self.is_troubled() && answer.as_ref().is_err_and(rests_on_catalog) {
                    // Like a read, it settles no doubt until a sync has succeeded.
                    return Ok(false);
                }
                Ok(self.timeline.advance(successors(&|expected| agrees(expected, answer))))
            }
            _ => Err(disagreement(answer, &expected)),
        }
    }
}

fn rests_on_catalog(refusal: &widerow::Error) -> bool {
    use ErrorKind::*;
    matches!(refusal.kind(), NotFound | AlreadyExists | InvalidInput)
}

fn apply(db: &Database, commit: &Commit) -> Result<Vec<widerow::Outcome>> {
    let Some(table) = only_table(db, commit)? else { return db.commit(batch(db, commit)?) };
    match &commit.batch[..] {
        [(_, mutation)] => Ok(vec![table.apply(mutation)?]),
        batch => table.apply_all(&Vec::from_iter(batch.iter().map(|(_, it)| it.clone()))),
    }
}

fn apply_async(db: &Database, commit: &Commit) -> Awaited {
    let (db, commit) = (db.clone(), commit.clone());
    Box::pin(async move {
        match (only_table(&db, &commit)?, &commit.batch[..]) {
            (Some(table), [(_, mutation)]) => Ok(vec![table.apply_async(mutation.clone()).await?]),
            _ => db.commit_async(batch(&db, &commit)?).await,
        }
    })
}

/// The table whose own methods are to make the commit, if any.
fn only_table(db: &Database, commit: &Commit) -> Result<Option<widerow::Table>> {
    let [(name, _), rest @ ..] = &commit.batch[..] else { return Ok(None) };
    if !commit.through_table || rest.iter().any(|(other, _)| other != name) {
        return Ok(None);
    }
    let table = db.table(name)?;
    Ok(Some(commit.durability.map_or(table.clone(), |level| table.with_durability(level))))
}

fn batch(db: &Database, commit: &Commit) -> Result<Batch> {
    let mut batch = commit.durability.map_or(Batch::new(), |level| Batch::new().durability(level));
    for (table, mutation) in &commit.batch {
        batch.push(&db.table(table)?, mutation.clone());
    }
    Ok(batch)
}

fn poll(future: &mut Awaited) -> Poll<Result<Vec<widerow::Outcome>>> {
    future.as_mut().poll(&mut Context::from_waker(Waker::noop()))
}

fn copy_outcome(outcome: &widerow::Outcome) -> Outcome {
    if outcome.repeated {
        return Outcome::Repeated;
    }
    let computed = outcome.computed.as_ref().map(copy_cells).unwrap_or_default();
    Outcome::Applied { matched: outcome.matched, timestamp: outcome.timestamp, computed }
}
