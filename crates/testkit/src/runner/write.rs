//! Making commits, bulk loads and schema changes, and judging their results.

use std::fmt::Debug;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use widerow::{
    Batch, Database, Durability, ErrorKind, Filter, Loader, Mutation, Operation, Query, Result,
    Timestamp, Worker,
};

use super::observe::{agrees, copy_cells, disagreement};
use super::{Runner, Verdict, is_from_fault};
use crate::history::{Change, Commit};
use crate::oracle::{Oracle, Outcome, Refusal, apparent};

/// Each change of unknown outcome doubles the timeline's branches. Past this many, changes are
/// skipped.
const MAX_BRANCHES: usize = 8;
/// Far more steps than any commit needs.
const MAX_ROUNDS: usize = 1000;
/// The most times that the engine may start one commit while the disk is failing.
const MAX_ATTEMPTS: usize = 4;

/// A commit that has been handed to the engine.
pub(super) struct SentCommit {
    /// The time of its first mutation, in its last attempt.
    pub first_tick: Timestamp,
    clock_after: Timestamp,
    /// The timeline's durable point when the commit was sent. Its log record proves that much
    /// synced.
    durable_before: usize,
}

type CommitFuture = Pin<Box<dyn Future<Output = Result<Vec<widerow::Outcome>>>>>;

impl Runner<'_> {
    pub(super) fn commit(&mut self, commit: &Commit) -> Verdict {
        if self.prepare(commit)? {
            let (sent, answer) = self.send(commit.batch.len(), |db| apply(db, commit))?;
            self.judge_commit(commit, &sent, answer)?;
        }
        Ok(())
    }

    pub(super) fn pipeline(&mut self, commits: &[(Commit, Vec<Worker>)]) -> Verdict {
        let mut in_flight = Vec::new();
        for (commit, workers) in commits {
            // Recording a leap of the clock would wait for the commits in flight.
            let is_reviewed = self.db.leaps()[0] == self.leap;
            if (is_reviewed || in_flight.is_empty()) && self.prepare(commit)? {
                in_flight.push(self.send(commit.batch.len(), |db| {
                    let mut future = apply_async(db, commit);
                    (commit, poll(&mut future), future)
                })?);
            }
            workers.iter().try_for_each(|&worker| self.step(worker, 1))?;
        }
        for (sent, (commit, mut state, mut future)) in in_flight {
            for round in 0..MAX_ROUNDS {
                if state.is_ready() {
                    break;
                }
                state = poll(&mut future);
                if state.is_pending() {
                    if round == 0 {
                        self.check_nothing_shows_early()?;
                    }
                    self.step(Worker::Syncer, 1)?;
                }
            }
            let Poll::Ready(answer) = state else { return Err("a commit never ends".into()) };
            self.judge_commit(commit, &sent, answer)?;
        }
        Ok(())
    }

    /// Only the commits that have returned may be visible.
    fn check_nothing_shows_early(&mut self) -> Verdict {
        let timeline = self.timeline.clone();
        self.timeline.set_clock(self.clock);
        let verdict = self.read_all();
        self.timeline = timeline;
        verdict.map_err(|problem| format!("while a commit is pending: {problem}"))
    }

    /// Prepares for a commit. False if it must be skipped, since the oracle could not predict it.
    fn prepare(&mut self, commit: &Commit) -> Verdict<bool> {
        let has_old_token = |oracle: &Oracle| {
            commit.token.as_ref().is_some_and(|it| oracle.batch_tokens.may_have_forgotten(it))
                || commit.batch.iter().any(|(table, mutation)| {
                    oracle.table(table).is_ok_and(|table| table.may_have_forgotten(mutation))
                })
        };
        let can_predict =
            !self.timeline.present().any(has_old_token) && !self.has_too_many_branches();
        self.has_used_tokens |=
            commit.token.is_some() || commit.batch.iter().any(|(_, it)| it.token().is_some());
        Ok(can_predict && self.review_clock()?)
    }

    pub(super) fn has_too_many_branches(&self) -> bool {
        self.is_faulty && self.timeline.present().len() > MAX_BRANCHES
    }

    pub(super) fn send<T>(
        &mut self,
        mutations: usize,
        call: impl FnOnce(&Database) -> T,
    ) -> Verdict<(SentCommit, T)> {
        let (clock_before, durable_before) = (self.clock, self.timeline.durable());
        let answer = call(&self.db);
        // A commit starts again, at a later time, if the log fails under it.
        let attempts = if self.disk_may_fail() { MAX_ATTEMPTS } else { 1 };
        let clock_after = self.observe_clock(attempts * mutations)?;
        let last_attempt = clock_after.as_micros() - mutations as i64;
        let first_tick = Timestamp::from_micros(last_attempt.max(clock_before.as_micros()) + 1);
        Ok((SentCommit { first_tick, clock_after, durable_before }, answer))
    }

    fn judge_commit(
        &mut self,
        commit: &Commit,
        sent: &SentCommit,
        answer: Result<Vec<widerow::Outcome>>,
    ) -> Verdict {
        let answer = answer.map(|outcomes| Vec::from_iter(outcomes.iter().map(copy_outcome)));
        self.tally.commits += u64::from(answer.is_ok());
        self.tally.repeats += u64::from(answer.iter().flatten().any(|it| it.repeated));
        let apply = |oracle: &mut Oracle| {
            oracle.commit(&commit.batch, commit.token.as_ref(), sent.first_tick)
        };
        let is_synced = commit.durability.unwrap_or(self.setup.durability) == Durability::Synced;
        self.judge_logged(sent, is_synced, &answer, apply)
    }

    pub(super) fn judge_logged<T: PartialEq + Debug>(
        &mut self,
        sent: &SentCommit,
        is_synced: bool,
        answer: &Result<T>,
        apply: impl Fn(&mut Oracle) -> Result<T, Refusal>,
    ) -> Verdict {
        if self.judge_change(answer, sent.clock_after, apply)? {
            self.timeline.note_marked(sent.durable_before);
            if is_synced {
                self.timeline.note_durable();
            }
        }
        Ok(())
    }

    pub(super) fn load(&mut self, commit: &Commit) -> Verdict {
        let Some(&(name, _)) = commit.batch.first() else { return Ok(()) };
        let Ok(mut loader) = self.db.table(name).and_then(|table| table.loader()) else {
            return Ok(());
        };
        // Leave out cells dated near 1970. Whether a commit refuses one depends on its column,
        // which a load does not read.
        let is_early = |operation: Operation<'_>| match operation {
            Operation::Set { timestamp: Some(time), .. } => time.as_micros() < 1 << 45,
            _ => false,
        };
        let mut batch = commit.batch.clone();
        batch.retain(|(table, it)| {
            *table == name && Loader::takes(it) && !it.operations(true).any(is_early)
        });
        // A load dates a `set` after the load's own cells, but not after the table's.
        let now = Timestamp::from_millis(apparent(self.clock, self.leap).as_millis());
        let sets = |mutation: &Mutation, is_wanted: &dyn Fn(Option<Timestamp>) -> bool| {
            mutation
                .operations(true)
                .any(|it| matches!(it, Operation::Set { timestamp, .. } if is_wanted(timestamp)))
        };
        let is_undated = batch.iter().any(|(_, it)| sets(it, &|time| time.is_none()));
        batch.retain(|(_, it)| !(is_undated && sets(it, &|time| time >= Some(now))));
        let ahead = Query::keys(batch.iter().map(|(_, it)| it.key())).filter(Filter::times(now..));
        // Skip the load if the table has a cell at the highest timestamp. A commit's `set` would be
        // refused for that cell, but a load's is not, and a later operation may delete it.
        let last = ahead.clone().filter(Filter::times(Timestamp::from_millis(i64::MAX / 1000)..));
        let has_last = |it: &Oracle| {
            it.table(name).and_then(|it| it.scan(&last)).is_ok_and(|it| !it.is_empty())
        };
        if self.timeline.present().any(has_last)
            || self.has_too_many_branches()
            || !self.review_clock()?
        {
            return Ok(());
        }
        let first_tick = self.clock.saturating_add(Duration::from_micros(1));
        let added = batch.iter().try_for_each(|(_, mutation)| loader.add(mutation));
        let answer = added.and_then(|()| loader.finish());
        let clock_after = self.observe_clock(batch.len())?;
        let has_conflict = answer.as_ref().is_err_and(|error| error.kind() == ErrorKind::Conflict);
        let apply = |oracle: &mut Oracle| {
            if has_conflict && is_undated && !oracle.table(name)?.scan(&ahead)?.is_empty() {
                return Err(vec![ErrorKind::Conflict]);
            }
            oracle.commit(&batch, None, first_tick).map(drop)
        };
        if self.judge_change(&answer, clock_after, apply)? {
            self.timeline.record_clock();
        }
        Ok(())
    }

    pub(super) fn change(&mut self, change: &Change) -> Verdict {
        if self.has_too_many_branches() {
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
            Change::AcceptClock => return self.accept_clock(),
        };
        let apply = |oracle: &mut Oracle| match change {
            Change::CreateTable(name, schema) => oracle.create_table(name, schema),
            Change::DropTable(name) => oracle.drop_table(name),
            Change::Alter(name, alterations) => oracle.alter(name, alterations),
            Change::DeleteRows(name, keys) => oracle.delete_rows(name, keys),
            Change::LowerClock | Change::AcceptClock => Ok(()),
        };
        if self.judge_change(&answer, self.clock, apply)? {
            self.timeline.record_clock();
        }
        Ok(())
    }

    /// Compares the engine's answer to a change with the oracle's, and moves the timeline on.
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
                self.accept_fault(error)?;
                if error.kind() == ErrorKind::OutcomeUnknown {
                    self.timeline.branch(successors(&Result::is_ok));
                }
                Ok(false)
            }
            _ if expected.iter().any(|expected| agrees(expected, answer)) => {
                self.tally.refusals += u64::from(answer.is_err());
                if self.disk_may_fail() && answer.as_ref().is_err_and(depends_on_catalog) {
                    // Like a read, such a refusal rules out no branch until a sync has succeeded.
                    return Ok(false);
                }
                Ok(self.timeline.advance(successors(&|expected| agrees(expected, answer))))
            }
            _ => Err(disagreement(answer, &expected)),
        }
    }
}

fn depends_on_catalog(refusal: &widerow::Error) -> bool {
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

fn apply_async(db: &Database, commit: &Commit) -> CommitFuture {
    let (db, commit) = (db.clone(), commit.clone());
    Box::pin(async move {
        match (only_table(&db, &commit)?, &commit.batch[..]) {
            (Some(table), [(_, mutation)]) => Ok(vec![table.apply_async(mutation.clone()).await?]),
            _ => db.commit_async(batch(&db, &commit)?).await,
        }
    })
}

/// The table through whose methods the commit is to be made, if any.
fn only_table(db: &Database, commit: &Commit) -> Result<Option<widerow::Table>> {
    let [(name, _), rest @ ..] = &commit.batch[..] else { return Ok(None) };
    let spans_tables = rest.iter().any(|(other, _)| other != name);
    if !commit.through_table || commit.token.is_some() || spans_tables {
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
    Ok(commit.token.iter().fold(batch, Batch::idempotency_token))
}

fn poll(future: &mut CommitFuture) -> Poll<Result<Vec<widerow::Outcome>>> {
    future.as_mut().poll(&mut Context::from_waker(Waker::noop()))
}

fn copy_outcome(outcome: &widerow::Outcome) -> Outcome {
    let widerow::Outcome { matched, repeated, timestamp, too_old, .. } = *outcome;
    let computed = outcome.computed.as_ref().map(copy_cells).unwrap_or_default();
    Outcome { matched, repeated, timestamp, computed, too_old }
}
