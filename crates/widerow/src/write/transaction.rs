//! Mutations that are applied one by one, and committed together.
//!
//! Each is resolved as in a commit, but into a private memtable that lies on top of the table's
//! tree. Those deltas serve reads only. The commit resolves the mutations again, at the times that
//! they were given, because the rows below may have changed.

use std::fmt;
use std::sync::Arc;

use widerow_memtable::Memtable;
use widerow_model::HashedKey;
use widerow_model::limits::{self, MAX_COMMIT_BYTES, MAX_OPERATIONS};
use widerow_wal::Frame;

use super::staging::Staging;
use super::{Change, Commit, changes_of, check, hashed_keys, resolve};
use crate::engine::TableState;
use crate::{
    Error, ErrorKind, Filter, Mutation, Operation, Outcome, Query, Result, Row, Scan, Table,
    TableSnapshot,
};

/// Mutations of one table that only this handle sees until they are committed, as one log record.
/// Dropping it discards them.
///
/// It locks nothing. The commit fails with [`ErrorKind::Conflict`] if other writers have changed
/// the outcome of one of its conditions, increments or appends. Its reads are not checked.
///
/// ```
/// # use widerow::*;
/// # let dir = tempfile::tempdir()?;
/// # let orders = Database::open(&dir)?.create_table("orders", [Family::new("f")])?;
/// let mut transaction = orders.transaction()?;
/// let outcome = transaction.apply(Mutation::row("last").increment("f", "number", 1))?;
/// let key = format!("order#{}", outcome.counter("f", "number").expect("just incremented"));
/// transaction.apply(Mutation::row(&key).set("f", "item", "tea"))?;
/// assert!(orders.get_row(&key)?.is_none());
/// transaction.commit()?;
/// assert!(orders.get_row(&key)?.is_some());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Transaction {
    table: Table,
    pending: Arc<Memtable>,
    mutations: Vec<Mutation>,
    outcomes: Vec<Outcome>,
    size_bytes: usize,
}

impl Table {
    /// Starts a [`Transaction`].
    pub fn transaction(&self) -> Result<Transaction> {
        let engine = self.db.engine();
        let epoch = engine.find(&engine.state.load(), self)?.tree.epoch;
        Ok(Transaction {
            table: self.clone(),
            pending: Memtable::new(epoch).into(),
            mutations: Vec::new(),
            outcomes: Vec::new(),
            size_bytes: 0,
        })
    }
}

impl Transaction {
    /// Adds a mutation, which sees the ones before it and takes its timestamp now. After an error
    /// the transaction is as it was.
    pub fn apply(&mut self, mutation: Mutation) -> Result<Outcome> {
        Ok(self.apply_all(vec![mutation])?[0].clone())
    }

    /// Adds all of the mutations or none, by the rules of a [`Batch`](crate::Batch).
    pub fn apply_all(&mut self, mutations: Vec<Mutation>) -> Result<&[Outcome]> {
        if mutations.iter().any(|mutation| mutation.token().is_some()) {
            return Err(Error::invalid("a transaction takes no idempotency token"));
        }
        let (earlier, changes) = (self.mutations.len(), changes_of(&self.table, &mutations));
        let size_bytes = self.size_bytes + check::changes(&changes)?;
        let count = earlier + changes.len();
        limits::check("the number of mutations in the transaction", count, MAX_OPERATIONS)?;
        limits::check("the transaction's size in bytes", size_bytes, MAX_COMMIT_BYTES)?;
        let outcomes = self.rehearse(&changes, size_bytes)?;
        drop(changes);
        self.size_bytes = size_bytes;
        self.outcomes.extend(outcomes);
        self.mutations.extend(mutations);
        Ok(&self.outcomes[earlier..])
    }

    /// As [`Table::get_row`], with this transaction's mutations on top of the latest commits.
    pub fn get_row(&self, key: impl AsRef<[u8]>) -> Result<Option<Row>> {
        self.get_row_with(key, &Filter::PassAll)
    }

    /// As [`Table::get_row_with`], with this transaction's mutations on top of the latest commits.
    pub fn get_row_with(&self, key: impl AsRef<[u8]>, filter: &Filter) -> Result<Option<Row>> {
        self.view_to_read()?.get_row_with(key, filter)
    }

    /// As [`Table::scan`], with this transaction's mutations on top of the latest commits. `read`
    /// borrows the scan, because no mutation may be added while it runs.
    pub fn scan<T>(&self, query: Query, read: impl FnOnce(&mut Scan) -> T) -> T {
        read(&mut Scan::new(self.view_to_read(), query))
    }

    /// Makes the conditions and increments so far final, so that the commit writes what they did
    /// even if a cell that they read has expired since. It is for a caller who keeps other writers
    /// away. A mutation that appends is still checked.
    pub fn settle(&mut self) {
        for (mutation, outcome) in self.mutations.iter_mut().zip(&mut self.outcomes) {
            let mut plain = Mutation::row(mutation.key());
            let (matched, given) = (outcome.matched, &*mutation);
            let operations = || given.operations(matched);
            if operations().any(|it| matches!(it, Operation::Append { .. })) {
                continue;
            }
            let others = operations().filter(|it| !matches!(it, Operation::Increment { .. }));
            others.for_each(|operation| plain.push(operation));
            for sum in outcome.computed.take().iter().flat_map(Row::cells) {
                plain = plain.set_at(sum.family, sum.qualifier, sum.timestamp, sum.value);
            }
            (*mutation, outcome.matched) = (plain, true);
        }
    }

    /// Applies all the mutations or none, with the durability of the table's handle.
    pub fn commit(self) -> Result<()> {
        let changes = changes_of(&self.table, &self.mutations);
        self.table.db.engine().complete(self.as_commit(&changes)).map(drop)
    }

    /// As [`Self::commit`], on any async runtime. See [`Table::apply_async`].
    pub async fn commit_async(self) -> Result<()> {
        let changes = changes_of(&self.table, &self.mutations);
        let submitted = self.table.db.engine().submit_async(self.as_commit(&changes)).await?;
        submitted.answer().await.map(drop)
    }

    fn as_commit<'a>(&'a self, changes: &'a [Change<'a>]) -> Commit<'a> {
        let (size_bytes, settings) = (self.size_bytes, self.table.settings);
        Commit { changes, size_bytes, settings, rehearsed: &self.outcomes }
    }

    fn rehearse(&self, changes: &[Change<'_>], size_bytes: usize) -> Result<Vec<Outcome>> {
        let (engine, keys) = (self.table.db.engine(), hashed_keys(changes));
        let _rows = engine.row_locks.lock(&keys);
        let (state, view, mut frame) = (engine.state.load(), self.view()?, Frame::default());
        let mut staging =
            Staging::new(engine, &state, &mut frame, size_bytes).up_to(view.sequence());
        let resolve = |(change, key): (&Change<'_>, &HashedKey<'_>)| {
            resolve::mutation(&mut staging, &view.table, *key, change.mutation)
        };
        let outcomes = changes.iter().zip(&keys).map(resolve).collect::<Result<_>>()?;
        staging.keep_private();
        Ok(outcomes)
    }

    /// The table as it is now, with the pending deltas in its first memtable.
    fn view(&self) -> Result<TableSnapshot> {
        let mut view = self.table.snapshot()?;
        if view.table.tree.epoch != self.pending.epoch() {
            let message = "the table was altered, or a range of it deleted, during the transaction";
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        Arc::make_mut(&mut view.table).tree.memtables.insert(0, self.pending.clone());
        Ok(view)
    }

    /// Readers leave merged rows and gaps in the first memtable, and tell by sequence numbers when
    /// those are stale. Pending deltas have none, so each read gets a first memtable to throw away.
    fn view_to_read(&self) -> Result<TableSnapshot> {
        let mut view = self.view()?;
        let tree = &mut Arc::make_mut(&mut view.table).tree;
        tree.memtables.insert(0, Memtable::new(tree.epoch).into());
        Ok(view)
    }
}

/// Stages a transaction's mutation for the log, provided that it does what it did at `first`.
pub(super) fn repeat<'a>(
    staging: &mut Staging<'a>,
    table: &'a TableState,
    key: HashedKey<'_>,
    mutation: &Mutation,
    first: &Outcome,
) -> Result<Outcome> {
    use ErrorKind::{ConditionFailed, Conflict, Overflow, WrongType};
    staging.fix_time(first.timestamp);
    match resolve::mutation(staging, table, key, mutation) {
        Ok(outcome) if outcome == *first => Ok(outcome),
        Err(error) if !matches!(error.kind(), ConditionFailed | Overflow | WrongType) => Err(error),
        _ => {
            let key = key.bytes.escape_ascii();
            Err(Error::new(Conflict, format!("the row \"{key}\" changed during the transaction")))
        }
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Transaction").field(&self.table).field(&self.mutations).finish()
    }
}
