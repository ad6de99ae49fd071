//! The handle on a table.

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::engine::{TableId, catalog};
use crate::read::read_row;
use crate::write::{Commit, Outcomes, Write, WriteOptions};
use crate::{
    Alteration, AsValue, CellBuf, Database, Durability, Error, Filter, KeyRange, Mutation, Outcome,
    Query, Result, Row, Scan, Schema, TableSnapshot,
};

/// A table of a [`Database`]. Clones are cheap, and any thread may use them.
#[derive(Clone)]
pub struct Table {
    pub(crate) db: Database,
    pub(crate) id: TableId,
    pub(crate) options: WriteOptions,
    name: Arc<str>,
}

impl Table {
    pub(crate) fn new(db: Database, id: TableId, name: &str) -> Self {
        let options =
            WriteOptions { durability: db.engine().env.options.durability, timeout: None };
        Self { db, id, options, name: name.into() }
    }

    #[inline]
    pub(crate) fn check_belongs_to(&self, db: &Database) -> Result<()> {
        match self.db.is(db) {
            true => Ok(()),
            false => {
                Err(Error::invalid(format!("the table {:?} is of another database", self.name)))
            }
        }
    }

    /// The table's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// See [`Database::clock_doubt`].
    pub fn clock_doubt(&self) -> Result<Option<std::time::Duration>> {
        self.schema().map(|_| self.db.clock_doubt())
    }

    /// The table's families and settings.
    pub fn schema(&self) -> Result<Arc<Schema>> {
        let engine = self.db.engine();
        Ok(engine.find(&engine.states.load(), self)?.schema.clone())
    }

    /// Changes the schema, in order, wholly or not at all. No file is read.
    pub fn alter(&self, alterations: impl IntoIterator<Item = Alteration>) -> Result<()> {
        let alterations = Vec::from_iter(alterations);
        catalog::alter_table(self, |_| Ok(alterations.clone()))
    }

    /// A handle whose commits have this durability.
    #[must_use = "this handle stays as it is"]
    pub fn with_durability(&self, durability: Durability) -> Self {
        Self { options: WriteOptions { durability, ..self.options }, ..self.clone() }
    }

    /// A handle whose commits fail with [`Busy`](crate::ErrorKind::Busy), having changed nothing,
    /// rather than wait longer than this for flushes and compactions to catch up.
    #[must_use = "this handle stays as it is"]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { options: WriteOptions { timeout: Some(timeout), ..self.options }, ..self.clone() }
    }

    /// Applies a mutation, whole or not at all.
    ///
    /// ```
    /// # use widerow::*;
    /// # let dir = tempfile::tempdir()?;
    /// # let seats = Database::open(&dir)?.create_table("seats", [Family::new("f")])?;
    /// let claim = |name| {
    ///     Mutation::row("12A").when(!Condition::column_exists("f", "owner")).set("f", "owner", name)
    /// };
    /// assert!(seats.apply(claim("Ada"))?.matched);
    /// assert!(!seats.apply(claim("Grace"))?.matched);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn apply(&self, mutation: impl Borrow<Mutation>) -> Result<Outcome> {
        let write = Write { table: self, mutation: mutation.borrow() };
        let mut outcomes = Outcomes::new();
        Commit::new(self.db.engine(), &[write], self.options, None)?.run(&mut outcomes)?;
        outcomes.pop().ok_or_else(|| Error::invalid("the mutation gave no outcome"))
    }

    /// As [`Self::apply`], on any async runtime. No thread is held through the sync or through
    /// back-pressure; the mutation's own reads and its write to the log happen in a poll.
    ///
    /// If the future is dropped after a poll, the mutation may still be applied.
    pub fn apply_async(
        &self,
        mutation: Mutation,
    ) -> impl Future<Output = Result<Outcome>> + Send + use<> {
        let table = self.clone();
        async move {
            let writes = [Write { table: &table, mutation: &mutation }];
            let commit = Commit::new(table.db.engine(), &writes, table.options, None)?;
            Ok(commit.run_async().await?.swap_remove(0))
        }
    }

    /// Applies mutations of this table as one [`Batch`](crate::Batch).
    pub fn apply_all(&self, mutations: &[Mutation]) -> Result<Vec<Outcome>> {
        let writes = Write::all(self, mutations);
        let mut outcomes = Outcomes::new();
        Commit::new(self.db.engine(), &writes, self.options, None)?.run(&mut outcomes)?;
        Ok(outcomes.into_vec())
    }

    /// Adds to a counter and gives its new value. See [`Mutation::increment`].
    pub fn increment(
        &self,
        key: impl AsRef<[u8]>,
        family: &str,
        qualifier: impl AsRef<[u8]>,
        amount: i64,
    ) -> Result<i64> {
        let outcome = self.apply(Mutation::row(key).increment(family, &qualifier, amount))?;
        outcome
            .counter(family, qualifier)
            .ok_or_else(|| Error::invalid("the increment gave no sum"))
    }

    /// Makes this value the column's only version. See [`Mutation::replace`].
    pub fn replace(
        &self,
        key: impl AsRef<[u8]>,
        family: &str,
        qualifier: impl AsRef<[u8]>,
        value: impl AsValue,
    ) -> Result<()> {
        self.apply(Mutation::row(key).replace(family, qualifier, value)).map(drop)
    }

    /// Deletes a range of rows at once, however many it holds. It is always synced.
    pub fn delete_rows(&self, keys: KeyRange) -> Result<()> {
        catalog::delete_rows(self, keys)
    }

    /// The latest cell of a column. A family that the table lacks is an error.
    pub fn get_cell(
        &self,
        key: impl AsRef<[u8]>,
        family: &str,
        qualifier: impl AsRef<[u8]>,
    ) -> Result<Option<CellBuf>> {
        read_row(self, |reader| reader.cell(key.as_ref(), family, qualifier.as_ref()))
    }

    /// All the kept cells of a row, or `None` if it has none.
    pub fn get_row(&self, key: impl AsRef<[u8]>) -> Result<Option<Row>> {
        read_row(self, |reader| reader.row(key.as_ref(), None))
    }

    /// The cells of a row that pass `filter`, or `None` if none does.
    pub fn get_row_with(&self, key: impl AsRef<[u8]>, filter: &Filter) -> Result<Option<Row>> {
        read_row(self, |reader| reader.row(key.as_ref(), Some(filter)))
    }

    /// Several rows as of one moment, in the order of `keys`.
    pub fn get_rows(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Vec<Option<Row>>> {
        self.snapshot()?.get_rows(keys)
    }

    /// The rows that `query` asks for, as of this moment.
    ///
    /// ```
    /// # use widerow::*;
    /// # let dir = tempfile::tempdir()?;
    /// # let log = Database::open(&dir)?.create_table("log", [Family::new("f")])?;
    /// for day in ["2027-01-01", "2027-01-02", "2027-02-01"] {
    ///     log.replace(day, "f", "note", "quiet")?;
    /// }
    /// let last = log.scan(Query::prefix("2027-01").reverse()).next().expect("two rows")?;
    /// assert_eq!(last.key(), b"2027-01-02");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn scan(&self, query: Query) -> Scan {
        Scan::new(self.snapshot(), query)
    }

    /// Takes a snapshot of this table, for several reads of one moment.
    pub fn snapshot(&self) -> Result<TableSnapshot> {
        TableSnapshot::take(self)
    }

    /// Keys that cut the table into parts of about `part_bytes` on disk, for scans in parallel.
    ///
    /// They rise, need not be rows, and come with an estimate of the bytes before each. The last is
    /// the empty key, which stands for the table's end. No row is read.
    pub fn split_points(&self, part_bytes: u64) -> Result<Vec<(Vec<u8>, u64)>> {
        let engine = self.db.engine();
        engine.find(&engine.states.load_full(), self)?.tree.split_points(part_bytes)
    }

    /// As [`Database::compact`], for this table alone.
    pub fn compact(&self) -> Result<()> {
        let engine = self.db.engine();
        engine.find(&engine.states.load(), self)?;
        engine.background.compactor.compact(Some(self.id))
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Table").field(&self.name).finish()
    }
}
