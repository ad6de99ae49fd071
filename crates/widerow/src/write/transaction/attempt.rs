//! One run of a transaction: its snapshot, its reads and its mutations.

use std::borrow::Cow;
use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::SmallVec;
use widerow_filter::is_random;
use widerow_model::HashedKey;
use widerow_model::errors::check_limit;
use widerow_model::limits::{MAX_COMMIT_BYTES, MAX_OPERATIONS};

use super::dating::rows_that_keep_timestamps;
use super::overlay::Overlay;
use super::read_set::{Bytes, Read, ReadKind};
use crate::engine::pipeline::{ClaimedKeys, Priority};
use crate::engine::{Engine, TableId, TableState};
use crate::write::buffer::{CommitBuffer, with_frame};
use crate::write::{Commit, Outcomes, Write, WriteOptions, check, resolve};
use crate::{
    CellBuf, Database, Error, Filter, KeyRange, Mutation, Operation, Outcome, Provisional, Query,
    Result, Row, Scan, Snapshot, Table, Timestamp,
};

pub(in crate::write) struct Attempt {
    pub(super) snapshot: Snapshot,
    pub(super) writes: Vec<BufferedWrite>,
    size_bytes: usize,
    /// Behind a lock because reads take `&self`.
    pub(super) state: Mutex<ReadState>,
    /// Set once the transaction has claimed its rows.
    pub priority: Option<Priority>,
}

type View<'a> = Cow<'a, Arc<TableState>>;

/// A mutation that waits for the commit.
pub(super) struct BufferedWrite {
    table: Table,
    pub(super) mutation: Mutation,
    pub(super) outcome: Provisional,
    /// The provisional timestamp, which reads see until the commit assigns the real one.
    timestamp: Timestamp,
    /// Whether the commit keeps the provisional timestamp instead.
    pub(super) keeps_timestamp: bool,
}

#[derive(Default)]
pub(super) struct ReadState {
    pub(super) reads: Vec<Read>,
    overlay: Overlay,
    /// Empty copies of the tables that were made after the snapshot.
    pub(super) new_tables: BTreeMap<TableId, Arc<TableState>>,
}

impl Attempt {
    pub(super) fn new(db: &Database) -> Result<Self> {
        let snapshot = db.snapshot()?;
        Ok(Self {
            snapshot,
            writes: Vec::new(),
            size_bytes: 0,
            state: Mutex::default(),
            priority: None,
        })
    }

    pub(super) fn engine(&self) -> &Engine {
        self.snapshot.db().engine()
    }

    /// The table as of the snapshot, with the transaction's writes on top if `is_written`.
    fn view(&self, state: &mut ReadState, table: &Table, is_written: bool) -> Result<View<'_>> {
        let engine = self.engine();
        engine.env.check_open().and_then(|()| table.check_belongs_to(self.snapshot.db()))?;
        let base = match self.snapshot.state.get(table.id) {
            Some(base) => Cow::Borrowed(base),
            None => Cow::Owned(match state.new_tables.entry(table.id) {
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(place) => place
                    .insert(engine.find(&engine.states.load(), table)?.empty_copy().into())
                    .clone(),
            }),
        };
        Ok(if is_written { Cow::Owned(state.overlay.apply_to(&base)) } else { base })
    }

    /// Records a read of one row, and returns the table to read it from. If the transaction has
    /// written the row, the whole row is recorded, since its deletes can uncover any cell.
    fn view_for_row_read(&self, table: &Table, key: &[u8], kind: ReadKind) -> Result<View<'_>> {
        let state = &mut *self.state.lock();
        let is_written = state.overlay.has_row(table.id, &HashedKey::new(key));
        let view = self.view(state, table, is_written)?;
        state.add(table.id, if is_written { whole_row(key) } else { kind });
        Ok(view)
    }

    pub(super) fn get_cell(
        &self,
        table: &Table,
        key: &[u8],
        family: &str,
        qualifier: &[u8],
    ) -> Result<Option<CellBuf>> {
        let copy = Bytes::from_slice;
        let view = self.view_for_row_read(
            table,
            key,
            ReadKind::Cell {
                key: copy(key),
                family: copy(family.as_bytes()),
                qualifier: copy(qualifier),
            },
        )?;
        self.snapshot.reader(&view.tree).cell(key, family, qualifier)
    }

    pub(super) fn get_row(
        &self,
        table: &Table,
        key: &[u8],
        filter: &Filter,
    ) -> Result<Option<Row>> {
        let kind = ReadKind::Row { key: Bytes::from_slice(key), filter: deterministic(filter)? };
        self.snapshot.reader(&self.view_for_row_read(table, key, kind)?.tree).row(key, Some(filter))
    }

    pub(super) fn scan(&self, table: &Table, query: Query) -> Scan {
        let (state, progress) = (&mut *self.state.lock(), Arc::default());
        let is_written = state.overlay.has_table(table.id);
        let view = deterministic(&query.filter).and_then(|filter| {
            let (view, mut query) = (self.view(state, table, is_written)?, Box::new(query.clone()));
            let is_overlaid = is_written
                && self.writes.iter().any(|BufferedWrite { table: written, mutation, .. }| {
                    written.id == table.id
                        && query.ranges.iter().any(|it| it.contains(mutation.key()))
                });
            if is_overlaid || filter != query.filter {
                query.filter = Filter::PassAll;
                // The filter may have looked at the cells before a bookmark.
                query.after.iter_mut().for_each(|bookmark| bookmark.family.clear());
            }
            state.add(table.id, ReadKind::Scan { query, progress: Arc::clone(&progress) });
            Ok(self.snapshot.of(view.into_owned()))
        });
        Scan::new(view, query).reporting_to(progress)
    }

    /// Buffers mutations for the commit, and returns their provisional outcomes.
    pub(super) fn apply(
        &mut self,
        table: &Table,
        mutations: impl AsRef<[Mutation]> + IntoIterator<Item = Mutation>,
    ) -> Result<SmallVec<[Provisional; 1]>> {
        let writes = Write::all(table, mutations.as_ref());
        if writes.iter().any(|write| write.mutation.token().is_some()) {
            return Err(Error::invalid("a transaction takes no idempotency token"));
        }
        let size_bytes = self.size_bytes + check::writes(&writes, None)?;
        let count = self.writes.len() + writes.len();
        check_limit("the number of mutations in the transaction", count, MAX_OPERATIONS)?;
        check_limit("the transaction's size in bytes", size_bytes, MAX_COMMIT_BYTES)?;
        let outcomes = self.dry_run(table, &writes, size_bytes)?;
        drop(writes);
        self.size_bytes = size_bytes;
        let add = |(mutation, Outcome { matched, timestamp, computed, .. })| {
            let outcome = Provisional::new(matched, computed);
            self.writes.push(BufferedWrite {
                table: table.clone(),
                mutation,
                outcome: outcome.clone(),
                timestamp,
                keeps_timestamp: false,
            });
            outcome
        };
        Ok(mutations.into_iter().zip(outcomes).map(add).collect())
    }

    /// Resolves the mutations against the snapshot, and adds their deltas to the overlay.
    fn dry_run(&self, table: &Table, writes: &[Write<'_>], size_bytes: usize) -> Result<Outcomes> {
        let keys: SmallVec<[_; 1]> =
            writes.iter().map(|it| HashedKey::new(it.mutation.key())).collect();
        let state = &mut *self.state.lock();
        let is_written = keys.iter().any(|key| state.overlay.has_row(table.id, key));
        let view = self.view(state, table, is_written)?;
        with_frame(|frame| {
            let mut buffer =
                CommitBuffer::new(&self.engine().pipeline, &self.snapshot.state, frame, size_bytes);
            let mut outcomes = Outcomes::new();
            for (write, &key) in writes.iter().zip(&keys) {
                buffer.read_at(&self.snapshot);
                buffer.set_write_time(self.provisional_time(self.writes.len() + outcomes.len()));
                let result =
                    resolve::mutation(&mut buffer, &view, key, write.mutation, &mut outcomes);
                result.map_err(|error| {
                    // The error tells the caller something about the row, so it counts as a read.
                    state.add(table.id, whole_row(key.bytes));
                    write.name_row_in(error)
                })?;
            }
            state.overlay.add(table.id, &keys, buffer.records());
            Ok(outcomes)
        })
    }

    pub(super) fn provisional_time(&self, index: usize) -> Timestamp {
        self.snapshot.point.time.apparent().saturating_add(Duration::from_micros(index as u64 + 1))
    }

    /// A provisional timestamp is earlier than the commit's, which is safe only in a row that nobody
    /// else has written since. So those rows count as read.
    fn choose_kept_timestamps(&mut self) {
        let writes = self.writes.iter().map(|it| (it.table.id, &it.mutation, it.outcome.matched));
        let rows = rows_that_keep_timestamps(writes, self.snapshot.point.time.apparent());
        if rows.is_empty() {
            return;
        }
        rows.iter().for_each(|(table, key)| self.state.get_mut().add(*table, whole_row(key)));
        for write in &mut self.writes {
            write.keeps_timestamp = rows.contains(&(write.table.id, write.mutation.key().to_vec()));
        }
    }

    /// See [`Transaction::settle`](super::Transaction::settle).
    pub(super) fn settle(&mut self) {
        let state = self.state.get_mut();
        for write in &mut self.writes {
            if write.mutation.condition().is_some() || write.outcome.peek_computed().is_some() {
                state.add(write.table.id, whole_row(write.mutation.key()));
                write.mutation = write.as_resolved();
                write.outcome = Provisional::new(true, None);
            }
        }
        state.reads.iter_mut().for_each(|read| read.ignores_expiry = true);
    }

    /// A transaction that only reads takes effect at its snapshot, and so needs no check.
    pub(super) fn commit(&mut self) -> Result<()> {
        self.choose_kept_timestamps();
        match &self.writes()[..] {
            [] => self.engine().env.check_open(),
            writes => self.as_commit(writes).run(&mut Outcomes::new()),
        }
    }

    pub(super) async fn commit_async(&mut self) -> Result<()> {
        self.choose_kept_timestamps();
        match &self.writes()[..] {
            [] => self.engine().env.check_open(),
            writes => self.as_commit(writes).run_async().await.map(drop),
        }
    }

    fn writes(&self) -> SmallVec<[Write<'_>; 4]> {
        self.writes
            .iter()
            .map(|BufferedWrite { table, mutation, .. }| Write { table, mutation })
            .collect()
    }

    fn as_commit<'a>(&'a self, writes: &'a [Write<'a>]) -> Commit<'a, 'a> {
        let (engine, size_bytes) = (self.engine(), self.size_bytes);
        let options = WriteOptions::strictest(writes, &engine.env.options);
        Commit { engine, writes, size_bytes, options, token: None, attempt: Some(self) }
    }

    /// All the rows that it has read or written.
    pub(super) fn keys(&self) -> ClaimedKeys {
        let mut keys = ClaimedKeys::new();
        for read in &self.state.lock().reads {
            keys.entry(read.table).or_default().extend(read.query().ranges);
        }
        for BufferedWrite { table, mutation, .. } in &self.writes {
            keys.entry(table.id).or_default().push(KeyRange::key(mutation.key()));
        }
        keys.into_iter().map(|(table, ranges)| (table, KeyRange::union(ranges))).collect()
    }
}

impl ReadState {
    fn add(&mut self, table: TableId, kind: ReadKind) {
        self.reads.push(Read { table, kind, ignores_expiry: false });
    }
}

impl BufferedWrite {
    /// An unconditional mutation with the same effect: the branch that was taken, with increments
    /// and appends replaced by sets of their final results.
    fn as_resolved(&self) -> Mutation {
        let (given, computed) = (&self.mutation, self.outcome.peek_computed());
        let results = computed.into_iter().flat_map(Row::cells);
        let mut results =
            foldhash::HashMap::from_iter(results.map(|it| ((it.family, it.qualifier), it)));
        let mut operations = Vec::from_iter(given.operations(self.outcome.matched));
        let last_first = operations.drain(..).rev().filter_map(|operation| match operation {
            Operation::Increment { family, qualifier, .. }
            | Operation::Append { family, qualifier, .. } => {
                let cell = results.remove(&(family, qualifier))?;
                // A result replaces a version that is dated in the future, and so keeps its timestamp.
                let timestamp = Some(cell.timestamp).filter(|time| *time > self.timestamp);
                Some(Operation::Set { family, qualifier, timestamp, value: cell.value })
            }
            operation => Some(operation),
        });
        let mut plain = Mutation::row(given.key());
        Vec::from_iter(last_first).into_iter().rev().for_each(|operation| plain.push(operation));
        if let Some((family, qualifier)) = given.preceding_column() {
            plain = plain.later_than(family, qualifier);
        }
        if given.is_dated_by_clock() { plain.dated_by_clock() } else { plain }
    }
}

fn whole_row(key: &[u8]) -> ReadKind {
    ReadKind::Row { key: Bytes::from_slice(key), filter: Filter::PassAll }
}

/// The filter by which to repeat a read: `filter` itself or, if that samples at random, none.
fn deterministic(filter: &Filter) -> Result<Filter> {
    if matches!(filter, Filter::PassAll) || filter.validate().map(|()| is_random(filter))? {
        return Ok(Filter::PassAll);
    }
    Ok(filter.clone())
}
