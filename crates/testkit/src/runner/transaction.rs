//! Judging transactions.
//!
//! A transaction may commit only if it would have seen the same had it run whole at its commit. It
//! may conflict only if a row that it read has changed, or a mutation comes out differently.

use std::collections::BTreeSet;

use widerow::{
    Database, Durability, ErrorKind, KeyRange, Operation, Query, Table, TimeRange, Timestamp,
    Transaction, ValueBuf,
};

use super::observe::{agrees, ask_oracle, ask_transaction, copy_cells, disagreement};
use super::{Runner, Verdict};
use crate::history::{Name, Read, TransactionStep};
use crate::oracle::{Batch, Cell, Leap, Oracle, Refusal, Row, When, apparent};

const MAX_OPEN: usize = 3;

pub struct OpenTransaction {
    transaction: Transaction<Database>,
    tables: Vec<Table>,
    /// The state when it began.
    base: TransactionModel,
    /// That state with its own writes.
    model: TransactionModel,
    steps: Vec<(Name, TransactionStep, Result<Answer, Refusal>)>,
}

#[derive(Debug, PartialEq)]
enum Answer {
    Rows(Vec<Row>),
    /// Whether the condition held, and the computed values if they were looked at.
    Applied(bool, Option<Vec<ValueBuf>>),
}

impl Answer {
    fn applied(matched: bool, computed: Option<Vec<Cell>>) -> Self {
        Self::Applied(matched, computed.map(|cells| cells.into_iter().map(|it| it.value).collect()))
    }
}

#[derive(Clone)]
struct TransactionModel {
    oracle: Oracle,
    leap: Option<Leap>,
    /// The provisional timestamp of the last mutation. The commit usually replaces it.
    dated: Timestamp,
}

impl TransactionModel {
    fn step(&mut self, table: Name, step: &TransactionStep) -> Result<Answer, Refusal> {
        let (mutation, reads_result) = match step {
            TransactionStep::Read(read) => {
                return ask_oracle(&self.oracle.shown(self.leap), table, read).map(Answer::Rows);
            }
            TransactionStep::Apply(mutation, reads_result) => (mutation, reads_result),
        };
        let dated = Timestamp::from_micros(self.dated.as_micros() + 1);
        let (mut next, mut refusal) = (self.oracle.clone(), Refusal::new());
        let when = When { clock: next.clock, leap: self.leap, dated };
        let outcome = next.table_mut(table)?.mutate(mutation, when, &mut refusal);
        if !refusal.is_empty() {
            return Err(refusal);
        }
        (self.oracle, self.dated) = (next, dated);
        Ok(Answer::applied(outcome.matched, reads_result.then_some(outcome.computed)))
    }
}

impl Runner<'_> {
    pub(super) fn begin(&mut self) -> Verdict {
        let [oracle] = Vec::from_iter(self.timeline.present())[..] else { return Ok(()) };
        let failed = |error| format!("cannot begin: {error:?}");
        let transaction = self.db.transaction().map_err(failed)?;
        let tables = oracle.tables.keys().map(|name| self.db.table(name));
        let tables = tables.collect::<Result<_, _>>().map_err(failed)?;
        let dated = apparent(self.clock, self.leap);
        let model = TransactionModel { oracle: oracle.clone(), leap: self.leap, dated };
        let open =
            OpenTransaction { transaction, tables, base: model.clone(), model, steps: Vec::new() };
        self.readers.transactions.truncate(MAX_OPEN - 1);
        self.readers.transactions.insert(0, open);
        Ok(())
    }

    pub(super) fn step_transaction(
        &mut self,
        which: usize,
        name: Name,
        step: &TransactionStep,
    ) -> Verdict {
        let faults_before = self.vfs.faults_hit();
        let Some(open) = self.readers.transactions.get_mut(which) else { return Ok(()) };
        let Some(table) = open.tables.iter().find(|table| table.name() == name) else {
            return Ok(());
        };
        let answer = match step {
            TransactionStep::Read(read) => {
                ask_transaction(&open.transaction, table, read).map(Answer::Rows)
            }
            TransactionStep::Apply(mutation, reads_result) => {
                open.transaction.apply(table, mutation.clone()).map(|outcome| {
                    let computed = || outcome.computed().map(copy_cells).unwrap_or_default();
                    Answer::applied(outcome.matched, reads_result.then(computed))
                })
            }
        };
        let expected = open.model.step(name, step);
        self.tally.reads += 1;
        if agrees(&expected, &answer) {
            open.steps.push((name, step.clone(), expected));
            return Ok(());
        }
        drop(self.readers.transactions.remove(which));
        match answer {
            Err(error) if self.vfs.faults_hit() > faults_before || self.vfs.is_stopped() => {
                self.accept_fault(&error)
            }
            _ => Err(format!("in a transaction: {}", disagreement(&answer, [expected]))),
        }
    }

    pub(super) fn end(&mut self, which: usize) -> Verdict {
        if which >= self.readers.transactions.len()
            || self.has_too_many_branches()
            || !self.review_clock()?
        {
            return Ok(());
        }
        let OpenTransaction { transaction, tables, base, steps, .. } =
            self.readers.transactions.remove(which);
        let writes = steps.iter().filter_map(|(name, step, answer)| match (step, answer) {
            (TransactionStep::Apply(mutation, _), Ok(reported)) => {
                Some(((*name, mutation.clone()), reported))
            }
            _ => None,
        });
        let (batch, reported): (Batch, Vec<_>) = writes.unzip();
        if batch.is_empty() {
            return transaction.commit().map_err(|error| format!("a reader fails: {error:?}"));
        }
        let early = early_dates(&batch, &reported, base.dated);
        let early_rows = batch.iter().zip(&early).filter(|(_, date)| date.is_some());
        let early_rows = early_rows.map(|((name, mutation), _)| {
            let read = Read::Rows(vec![mutation.key().to_vec()]);
            (*name, TransactionStep::Read(read.into()), Ok(Answer::Rows(Vec::new())))
        });
        let early_rows = Vec::from_iter(early_rows);
        let differ = |then: &Oracle, now: &Oracle| {
            reads_differ(&steps, then, now) || reads_differ(&early_rows, then, now)
        };
        let is_used = |table: &&Table| steps.iter().any(|(name, ..)| *name == table.name());
        let has_lost_table = tables.iter().filter(is_used).any(|table| table.schema().is_err());
        let (sent, answer) = self.send(batch.len(), |_| transaction.commit())?;
        let (leap, kind) = (self.leap, answer.as_ref().err().map(widerow::Error::kind));
        let judge = |oracle: &mut Oracle| {
            let now = TransactionModel { oracle: oracle.clone(), leap, dated: base.dated };
            let mut refusal = Refusal::new();
            let outcomes = oracle.apply_in_turn(&batch, sent.first_tick, &early, &mut refusal);
            let is_as_reported = outcomes.into_iter().zip(&reported).all(|(outcome, reported)| {
                let read_result = matches!(reported, Answer::Applied(_, Some(_)));
                Answer::applied(outcome.matched, read_result.then_some(outcome.computed))
                    == **reported
            });
            let has_gone_back = base.dated > apparent(sent.first_tick, leap);
            let must_fail =
                !refusal.is_empty() || !is_as_reported || has_gone_back && !early_rows.is_empty();
            let shown = now.oracle.shown(leap);
            let is_justified = match kind {
                Some(ErrorKind::Conflict) => {
                    must_fail || has_lost_table || differ(&base.oracle.shown(base.leap), &shown)
                }
                Some(ErrorKind::ClockInDoubt) => {
                    refusal.contains(&ErrorKind::ClockInDoubt) || differ(&now.oracle, &shown)
                }
                Some(ErrorKind::NotFound) => has_lost_table,
                _ => false,
            };
            match kind.filter(|_| is_justified) {
                Some(kind) => Err(vec![kind]),
                None if must_fail || !has_lost_table && !sees_the_same(now, &steps, &base) => {
                    Err(vec![ErrorKind::Conflict])
                }
                None => Ok(()),
            }
        };
        self.tally.transactions += u64::from(answer.is_ok());
        self.tally.conflicts += u64::from(kind == Some(ErrorKind::Conflict));
        self.judge_logged(&sent, self.setup.durability == Durability::Synced, &answer, judge)
    }
}

/// For each mutation, its provisional timestamp if the commit must keep it. That is so in a row
/// where one column gets both an undated write and an operation with an explicit time, in or after
/// the millisecond of `start`.
fn early_dates(batch: &Batch, reported: &[&Answer], start: Timestamp) -> Vec<Option<Timestamp>> {
    let is_late =
        |time: Timestamp| time.as_millis() >= start.as_millis() && time != TimeRange::ALL.newest;
    let (mut undated, mut named) = (BTreeSet::new(), BTreeSet::new());
    for ((name, mutation), reported) in batch.iter().zip(reported) {
        for operation in mutation.operations(matches!(reported, Answer::Applied(true, _))) {
            let row = (*name, mutation.key());
            match operation {
                Operation::Set { family, qualifier, timestamp: None, .. }
                | Operation::Increment { family, qualifier, .. }
                | Operation::Append { family, qualifier, .. } => {
                    undated.insert((row, family, qualifier))
                }
                Operation::Set { family, qualifier, timestamp: Some(time), .. } => {
                    is_late(time) && named.insert((row, family, qualifier))
                }
                Operation::DeleteVersions { family, qualifier, times } => {
                    [times.oldest, times.newest].into_iter().any(is_late)
                        && named.insert((row, family, qualifier))
                }
                _ => false,
            };
        }
    }
    let is_mixed = |row| undated.intersection(&named).any(|column| column.0 == row);
    let dates = (start.as_micros() + 1..).map(Timestamp::from_micros);
    let rows = batch.iter().map(|(name, mutation)| (*name, mutation.key()));
    rows.zip(dates).map(|(row, date)| is_mixed(row).then_some(date)).collect()
}

type Steps = [(Name, TransactionStep, Result<Answer, Refusal>)];

/// Whether the reads, and the refusals, would be the same if the transaction began in `now`.
fn sees_the_same(mut now: TransactionModel, steps: &Steps, base: &TransactionModel) -> bool {
    let [then, shown] = [base, &now].map(|model| model.oracle.shown(model.leap));
    steps.iter().all(|all @ (name, step, first)| match (now.step(name, step), first) {
        (_, Ok(Answer::Applied(..))) | (Err(_), Err(_)) => true,
        // A difference is allowed if the stored rows are the same. It then comes from the
        // transaction's own cells, which would be dated later too, and so not have expired.
        (again, first) => {
            again == *first || !reads_differ(std::slice::from_ref(all), &then, &shown)
        }
    })
}

/// Whether any row that was read, or that refused a mutation, differs in the two states.
fn reads_differ(steps: &Steps, then: &Oracle, now: &Oracle) -> bool {
    steps.iter().any(|(name, step, answer)| {
        let ranges = match step {
            TransactionStep::Apply(..) if answer.is_ok() => return false,
            TransactionStep::Apply(mutation, _) => vec![KeyRange::key(mutation.key())],
            TransactionStep::Read(read) => match &**read {
                Read::Cell(key, ..) | Read::Row(key, _) => vec![KeyRange::key(key)],
                Read::Rows(keys) => keys.iter().map(KeyRange::key).collect(),
                Read::Scan(query, _) | Read::Pages(query, _) => query.ranges.clone(),
            },
        };
        let query = Query::ranges(ranges);
        let contents = |oracle: &Oracle| {
            oracle.table(name).map(|table| (table.schema.families.clone(), table.scan(&query)))
        };
        contents(then) != contents(now)
    })
}
