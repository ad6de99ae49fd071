//! One run of a transaction: its snapshot, its reads and its mutations.

use std::borrow::Cow;
use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::SmallVec;
use widerow_filter::is_random;
use widerow_model::HashedKey;
use widerow_model::errors::check_limit;
use widerow_model::limits::{MAX_COMMIT_BYTES, MAX_OPERATIONS};

use super::dating::rows_that_keep_dates;
use super::overlay::Overlay;
use super::read_set::{Bytes, Read, Seen};
use crate::engine::{Engine, State, Stripes, TableId, TableState};
use crate::write::claims::{Keys, Rank};
use crate::write::staging::Staging;
use crate::write::{Change, Commit, Outcomes, Settings, changes_of, check, resolve, with_frame};
use crate::{
    CellBuf, Database, Error, ErrorKind, Filter, KeyRange, Mutation, Operation, Outcome, Query,
    Remedy, Result, Row, Scan, Snapshot, Table, Timestamp,
};

/// What a mutation in a [`Transaction`](crate::Transaction) will have done, if that commits.
///
/// An increment or an append conflicts with other writers only if its result has been looked at, or
/// this is still held at the commit.
#[derive(Clone, Debug)]
pub struct Provisional {
    /// Whether the condition holds. True if there is none.
    pub matched: bool,
    computed: Option<Arc<Computed>>,
}

#[derive(Debug)]
struct Computed {
    row: Row,
    is_read: AtomicBool,
}

impl Provisional {
    /// For each column that is incremented or appended to, the last cell that this produces. The
    /// commit will date it anew.
    pub fn computed(&self) -> Option<&Row> {
        self.computed.as_ref().inspect(|it| it.is_read.store(true, SeqCst)).map(|it| &it.row)
    }

    /// The new value of a column that the mutation increments.
    pub fn counter(&self, family: &str, qualifier: impl AsRef<[u8]>) -> Option<i64> {
        self.computed()?.value(family, qualifier)?.as_int()
    }

    /// Whether the caller could not tell `outcome` from this.
    fn agrees_with(&self, outcome: &Outcome) -> bool {
        let seen = self.computed.as_ref();
        let seen = seen.filter(|it| Arc::strong_count(it) > 1 || it.is_read.load(SeqCst));
        self.matched == outcome.matched
            && seen.zip(outcome.computed.as_ref()).is_none_or(|(seen, row)| {
                seen.row.cells().map(|cell| cell.value).eq(row.cells().map(|cell| cell.value))
            })
    }
}

pub(in crate::write) struct Attempt {
    snapshot: Snapshot,
    writes: Vec<Write>,
    size_bytes: usize,
    /// Reads take `&self`.
    seen: Mutex<Notes>,
    pub(super) rank: Option<Rank>,
}

type View<'a> = Cow<'a, Arc<TableState>>;

struct Write {
    table: Table,
    mutation: Mutation,
    outcome: Provisional,
    /// The timestamp that stands in for the commit's until then.
    timestamp: Timestamp,
    /// Whether the commit keeps that one.
    keeps_date: bool,
}

#[derive(Default)]
struct Notes {
    reads: Vec<Read>,
    overlay: Overlay,
    /// Empty stand-ins for tables that were made after the snapshot.
    new_tables: BTreeMap<TableId, Arc<TableState>>,
}

impl Attempt {
    pub(super) fn new(db: &Database) -> Result<Self> {
        let snapshot = db.snapshot()?;
        Ok(Self { snapshot, writes: Vec::new(), size_bytes: 0, seen: Mutex::default(), rank: None })
    }

    fn engine(&self) -> &Engine {
        self.snapshot.db().engine()
    }

    /// The table as of the snapshot, and with the transaction's writes if it `is_written`.
    fn view(&self, notes: &mut Notes, table: &Table, is_written: bool) -> Result<View<'_>> {
        let engine = self.engine();
        engine.check_open().and_then(|()| table.check_belongs_to(self.snapshot.db()))?;
        let base = match self.snapshot.state.get(table.id) {
            Some(base) => Cow::Borrowed(base),
            None => Cow::Owned(match notes.new_tables.entry(table.id) {
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(place) => {
                    place.insert(engine.find(&engine.state.load(), table)?.emptied().into()).clone()
                }
            }),
        };
        Ok(if is_written { Cow::Owned(notes.overlay.on(&base)) } else { base })
    }

    /// Notes a read of one row. The transaction's own deletes can uncover any cell of it.
    fn view_row(&self, table: &Table, key: &[u8], seen: Seen) -> Result<View<'_>> {
        let notes = &mut *self.seen.lock();
        let is_written = notes.overlay.has_row(table.id, &HashedKey::new(key));
        let view = self.view(notes, table, is_written)?;
        notes.add(table.id, if is_written { whole_row(key) } else { seen });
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
        let view = self.view_row(
            table,
            key,
            Seen::Cell {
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
        let seen = Seen::Row { key: Bytes::from_slice(key), filter: repeatable(filter)? };
        self.snapshot.reader(&self.view_row(table, key, seen)?.tree).row(key, Some(filter))
    }

    pub(super) fn scan(&self, table: &Table, query: Query) -> Scan {
        let (notes, reach) = (&mut *self.seen.lock(), Arc::default());
        let is_written = notes.overlay.has_table(table.id);
        let view = repeatable(&query.filter).and_then(|filter| {
            let (view, mut query) = (self.view(notes, table, is_written)?, Box::new(query.clone()));
            let is_overlaid = is_written
                && self.writes.iter().any(|Write { table: written, mutation, .. }| {
                    written.id == table.id
                        && query.ranges.iter().any(|it| it.contains(mutation.key()))
                });
            if is_overlaid || filter != query.filter {
                query.filter = Filter::PassAll;
                // The filter may have looked at the cells before a bookmark.
                query.after.iter_mut().for_each(|bookmark| bookmark.family.clear());
            }
            notes.add(table.id, Seen::Scan { query, reach: Arc::clone(&reach) });
            Ok(self.snapshot.of(view.into_owned()))
        });
        Scan::new(view, query).reporting_to(reach)
    }

    /// Resolves the mutations against the snapshot, for their outcomes and for later reads.
    pub(super) fn apply(
        &mut self,
        table: &Table,
        mutations: impl AsRef<[Mutation]> + IntoIterator<Item = Mutation>,
    ) -> Result<SmallVec<[Provisional; 1]>> {
        let changes = changes_of(table, mutations.as_ref());
        if changes.iter().any(|change| change.mutation.token().is_some()) {
            return Err(Error::invalid("a transaction takes no idempotency token"));
        }
        let size_bytes = self.size_bytes + check::changes(&changes, None)?;
        let count = self.writes.len() + changes.len();
        check_limit("the number of mutations in the transaction", count, MAX_OPERATIONS)?;
        check_limit("the transaction's size in bytes", size_bytes, MAX_COMMIT_BYTES)?;
        let outcomes = self.rehearse(table, &changes, size_bytes)?;
        drop(changes);
        self.size_bytes = size_bytes;
        let add = |(mutation, Outcome { matched, timestamp, computed, .. })| {
            let computed = computed.map(|row| Arc::new(Computed { row, is_read: false.into() }));
            let outcome = Provisional { matched, computed };
            self.writes.push(Write {
                table: table.clone(),
                mutation,
                outcome: outcome.clone(),
                timestamp,
                keeps_date: false,
            });
            outcome
        };
        Ok(mutations.into_iter().zip(outcomes).map(add).collect())
    }

    fn rehearse(
        &self,
        table: &Table,
        changes: &[Change<'_>],
        size_bytes: usize,
    ) -> Result<Outcomes> {
        let keys: SmallVec<[_; 1]> =
            changes.iter().map(|it| HashedKey::new(it.mutation.key())).collect();
        let notes = &mut *self.seen.lock();
        let is_written = keys.iter().any(|key| notes.overlay.has_row(table.id, key));
        let view = self.view(notes, table, is_written)?;
        with_frame(|frame| {
            let mut staging = Staging::new(self.engine(), &self.snapshot.state, frame, size_bytes);
            let mut outcomes = Outcomes::new();
            for (change, &key) in changes.iter().zip(&keys) {
                staging.rehearse(&self.snapshot);
                staging.date(self.provisional_time(self.writes.len() + outcomes.len()));
                let result =
                    resolve::mutation(&mut staging, &view, key, change.mutation, &mut outcomes);
                result.map_err(|error| {
                    // A refusal tells the caller about the row, who may go on from that.
                    notes.add(table.id, whole_row(key.bytes));
                    change.blame(error)
                })?;
            }
            notes.overlay.add(table.id, &keys, staging.records());
            Ok(outcomes)
        })
    }

    fn provisional_time(&self, index: usize) -> Timestamp {
        self.snapshot.time().apparent().saturating_add(Duration::from_micros(index as u64 + 1))
    }

    /// Such an early date is sound only in a row that nobody has written since.
    fn keep_dates(&mut self) {
        let writes = self.writes.iter().map(|it| (it.table.id, &it.mutation, it.outcome.matched));
        let rows = rows_that_keep_dates(writes, self.snapshot.time().apparent());
        if rows.is_empty() {
            return;
        }
        rows.iter().for_each(|(table, key)| self.seen.get_mut().add(*table, whole_row(key)));
        for write in &mut self.writes {
            write.keeps_date = rows.contains(&(write.table.id, write.mutation.key().to_vec()));
        }
    }

    pub(super) fn settle(&mut self) {
        let notes = self.seen.get_mut();
        for write in &mut self.writes {
            if write.mutation.condition().is_some() || write.outcome.computed.is_some() {
                notes.add(write.table.id, whole_row(write.mutation.key()));
                write.mutation = write.as_resolved();
                write.outcome = Provisional { matched: true, computed: None };
            }
        }
        notes.reads.iter_mut().for_each(|read| read.is_settled = true);
    }

    /// One that only reads has its place in the order at its snapshot, and needs no check.
    pub(super) fn commit(&mut self) -> Result<()> {
        self.keep_dates();
        match &self.changes()[..] {
            [] => self.engine().check_open(),
            changes => self.engine().complete(self.as_commit(changes), &mut Outcomes::new()),
        }
    }

    pub(super) async fn commit_async(&mut self) -> Result<()> {
        self.keep_dates();
        match &self.changes()[..] {
            [] => self.engine().check_open(),
            changes => {
                self.engine().submit_async(self.as_commit(changes)).await?.answer().await.map(drop)
            }
        }
    }

    fn changes(&self) -> SmallVec<[Change<'_>; 4]> {
        self.writes.iter().map(|Write { table, mutation, .. }| Change { table, mutation }).collect()
    }

    fn as_commit<'a>(&'a self, changes: &'a [Change<'a>]) -> Commit<'a> {
        let (size_bytes, settings) = (self.size_bytes, Settings::of(changes, self.engine()));
        Commit { changes, size_bytes, settings, token: None, attempt: Some(self) }
    }

    /// All the rows that it has read or written.
    pub(super) fn keys(&self) -> Keys {
        let mut keys = Keys::new();
        for read in &self.seen.lock().reads {
            keys.entry(read.table).or_default().extend(read.query().ranges);
        }
        for Write { table, mutation, .. } in &self.writes {
            keys.entry(table.id).or_default().push(KeyRange::key(mutation.key()));
        }
        keys.into_iter().map(|(table, ranges)| (table, KeyRange::union(ranges))).collect()
    }
}

/// What the commit asks of it.
impl Attempt {
    pub fn rank(&self) -> Option<Rank> {
        self.rank
    }

    /// Its snapshot would keep the deltas that its own writes replace.
    pub fn end(&self) {
        self.snapshot.unpin();
    }

    pub fn stripes_read(&self) -> Stripes {
        let mut stripes = Stripes::default();
        self.seen.lock().reads.iter().for_each(|read| read.add_to(&mut stripes));
        stripes
    }

    /// The caller holds the locks of [`Self::stripes_read`].
    pub fn check_reads(&self, state: &State) -> Result<()> {
        let notes = &*self.seen.lock();
        let time = self.engine().clock.time();
        for read in &notes.reads {
            let base =
                self.snapshot.state.get(read.table).or_else(|| notes.new_tables.get(&read.table));
            let Some(base) = base else { continue };
            let has_same_families = |table: &&Arc<TableState>| {
                Arc::ptr_eq(&table.schema, &base.schema)
                    || table.schema.families == base.schema.families
            };
            let Some(table) = state.get(read.table).filter(has_same_families) else {
                let message = format!(
                    "the table {:?} was altered or dropped during the transaction",
                    base.name
                );
                return Err(Error::new(ErrorKind::Conflict, message));
            };
            if read.is_settled {
                let then = self.snapshot.reader(&base.tree);
                then.check_nothing_hidden(self.snapshot.time(), || read.query())?;
            }
            if let Some(key) =
                read.changed_row(self.snapshot.reader(&base.tree), &table.tree, time)?
            {
                return Err(conflict(&key).with_row(&table.name, &key));
            }
        }
        Ok(())
    }

    /// Gives the mutation at `index` its provisional time, if it is to keep that.
    pub fn date(&self, index: usize, staging: &mut Staging<'_>) -> Result<()> {
        if self.writes[index].keeps_date {
            if self.snapshot.time().apparent() > staging.write_time() {
                let message = "the clock went back during the transaction";
                return Err(Error::new(ErrorKind::Conflict, message));
            }
            staging.date(self.provisional_time(index));
        }
        Ok(())
    }

    /// Fails unless the mutation at `index` has done in the commit what the caller was told.
    pub fn check_outcome(&self, index: usize, outcome: Result<&Outcome>) -> Result<()> {
        let Write { mutation, outcome: told, .. } = &self.writes[index];
        match outcome {
            Ok(outcome) if told.agrees_with(outcome) => Ok(()),
            Ok(_) => Err(conflict(mutation.key())),
            Err(error) if error.kind().remedy() == Remedy::FixCall => {
                Err(conflict(mutation.key()).with_source(error))
            }
            Err(error) => Err(error),
        }
    }
}

impl Notes {
    fn add(&mut self, table: TableId, seen: Seen) {
        self.reads.push(Read { table, seen, is_settled: false });
    }
}

impl Write {
    /// The mutation's list that was taken, with each computed column's last result in its place.
    fn as_resolved(&self) -> Mutation {
        let (given, computed) = (&self.mutation, self.outcome.computed.as_deref());
        let results = computed.into_iter().flat_map(|it| it.row.cells());
        let mut results =
            foldhash::HashMap::from_iter(results.map(|it| ((it.family, it.qualifier), it)));
        let mut operations = Vec::from_iter(given.operations(self.outcome.matched));
        let last_first = operations.drain(..).rev().filter_map(|operation| match operation {
            Operation::Increment { family, qualifier, .. }
            | Operation::Append { family, qualifier, .. } => {
                let cell = results.remove(&(family, qualifier))?;
                // A result takes the place of a version that is dated ahead.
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

fn whole_row(key: &[u8]) -> Seen {
    Seen::Row { key: Bytes::from_slice(key), filter: Filter::PassAll }
}

/// A filter whose output stays the same only if that of `filter` would.
fn repeatable(filter: &Filter) -> Result<Filter> {
    if matches!(filter, Filter::PassAll) || filter.validate().map(|()| is_random(filter))? {
        return Ok(Filter::PassAll);
    }
    Ok(filter.clone())
}

fn conflict(key: &[u8]) -> Error {
    let message = format!(
        "the row \"{}\" was written, or a cell of it expired, during the transaction",
        key.escape_ascii()
    );
    Error::new(ErrorKind::Conflict, message)
}
