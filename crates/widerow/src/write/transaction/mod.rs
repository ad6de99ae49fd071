//! Serializable transactions.
//!
//! They are optimistic. An [`Attempt`] reads one snapshot, with its own writes on top, and records what
//! it has read. Its commit locks all those rows, checks that they would read the same now, and then
//! resolves its mutations as a batch's are. So it takes effect as if it had run at that moment.

mod attempt;
mod dating;
mod overlay;
mod provisional;
mod read_set;
mod retry;
mod validation;

use std::fmt;

pub(super) use self::attempt::Attempt;
pub use self::provisional::Provisional;
use crate::{CellBuf, Database, Filter, Mutation, Query, Result, Row, Scan, Table};

/// Reads and writes that take effect together, as if nothing else had run meanwhile.
///
/// [`Database::transact`] is the usual way to one. A `Transaction<Database>` spans tables, and a
/// plain `Transaction` is of one table.
///
/// Its reads see the moment at which it began, with its own writes on top. Nobody else sees those
/// until the commit, which dates them and logs them as one record. It locks nothing: the commit fails
/// with [`Conflict`](crate::ErrorKind::Conflict), having changed nothing, if a read, a scan or a
/// condition would now come out differently. Dropping it discards it.
///
/// ```
/// # use widerow::*;
/// let db = Database::in_memory()?;
/// let orders = db.create_table("orders", [Family::new("f")])?;
/// let stock = db.create_table("stock", [Family::new("f")])?;
///
/// let mut transaction = db.transaction()?;
/// if transaction.get_row(&orders, "order#1")?.is_none() {
///     transaction.apply(&orders, Mutation::row("order#1").set("f", "item", "tea"))?;
///     transaction.apply(&stock, Mutation::row("tea").increment("f", "sold", 1))?;
/// }
/// orders.replace("order#1", "f", "item", "coffee")?;
/// assert_eq!(transaction.commit().unwrap_err().kind(), ErrorKind::Conflict);
/// # Ok::<(), Error>(())
/// ```
#[must_use = "a transaction is discarded unless it is committed"]
pub struct Transaction<Of = Table> {
    of: Of,
    attempt: Attempt,
}

impl Database {
    /// Starts a [`Transaction`] across tables. The caller commits it, and deals with a conflict.
    pub fn transaction(&self) -> Result<Transaction<Self>> {
        Ok(Transaction { of: self.clone(), attempt: Attempt::new(self)? })
    }
}

impl Table {
    /// Starts a [`Transaction`] of this table.
    ///
    /// ```
    /// # use widerow::*;
    /// # let orders = Database::in_memory()?.create_table("orders", [Family::new("f")])?;
    /// let mut transaction = orders.transaction()?;
    /// let outcome = transaction.apply(Mutation::row("last").increment("f", "number", 1))?;
    /// let key = format!("order#{}", outcome.counter("f", "number").expect("just incremented"));
    /// transaction.apply(Mutation::row(&key).set("f", "item", "tea"))?;
    /// assert!(orders.get_row(&key)?.is_none());
    /// transaction.commit()?;
    /// assert!(orders.get_row(&key)?.is_some());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn transaction(&self) -> Result<Transaction> {
        self.schema()?;
        Ok(Transaction { of: self.clone(), attempt: Attempt::new(&self.db)? })
    }
}

impl Transaction<Database> {
    /// Adds a mutation, which sees the ones before it. After an error the transaction is as it was.
    pub fn apply(&mut self, table: &Table, mutation: Mutation) -> Result<Provisional> {
        Ok(self.attempt.apply(table, [mutation])?.swap_remove(0))
    }

    /// Adds all of the mutations or none, by the rules of a [`Batch`](crate::Batch).
    pub fn apply_all(
        &mut self,
        table: &Table,
        mutations: Vec<Mutation>,
    ) -> Result<Vec<Provisional>> {
        self.attempt.apply(table, mutations).map(Vec::from_iter)
    }

    /// See [`Table::get_cell`].
    pub fn get_cell(
        &self,
        table: &Table,
        key: impl AsRef<[u8]>,
        family: &str,
        qualifier: impl AsRef<[u8]>,
    ) -> Result<Option<CellBuf>> {
        self.attempt.get_cell(table, key.as_ref(), family, qualifier.as_ref())
    }

    /// See [`Table::get_row`].
    pub fn get_row(&self, table: &Table, key: impl AsRef<[u8]>) -> Result<Option<Row>> {
        self.get_row_with(table, key, &Filter::PassAll)
    }

    /// See [`Table::get_row_with`].
    pub fn get_row_with(
        &self,
        table: &Table,
        key: impl AsRef<[u8]>,
        filter: &Filter,
    ) -> Result<Option<Row>> {
        self.attempt.get_row(table, key.as_ref(), filter)
    }

    /// See [`Table::scan`]. It does not see mutations that are added while it runs. The commit checks
    /// its ranges as far as it has got, the gaps between the rows included.
    pub fn scan(&self, table: &Table, query: Query) -> Scan {
        self.attempt.scan(table, query)
    }
}

impl Transaction<Table> {
    /// Adds a mutation, which sees the ones before it. After an error the transaction is as it was.
    pub fn apply(&mut self, mutation: Mutation) -> Result<Provisional> {
        Ok(self.attempt.apply(&self.of, [mutation])?.swap_remove(0))
    }

    /// Adds all of the mutations or none, by the rules of a [`Batch`](crate::Batch).
    pub fn apply_all(&mut self, mutations: Vec<Mutation>) -> Result<Vec<Provisional>> {
        self.attempt.apply(&self.of, mutations).map(Vec::from_iter)
    }

    /// See [`Table::get_cell`].
    pub fn get_cell(
        &self,
        key: impl AsRef<[u8]>,
        family: &str,
        qualifier: impl AsRef<[u8]>,
    ) -> Result<Option<CellBuf>> {
        self.attempt.get_cell(&self.of, key.as_ref(), family, qualifier.as_ref())
    }

    /// See [`Table::get_row`].
    pub fn get_row(&self, key: impl AsRef<[u8]>) -> Result<Option<Row>> {
        self.get_row_with(key, &Filter::PassAll)
    }

    /// See [`Table::get_row_with`].
    pub fn get_row_with(&self, key: impl AsRef<[u8]>, filter: &Filter) -> Result<Option<Row>> {
        self.attempt.get_row(&self.of, key.as_ref(), filter)
    }

    /// Calls `read` with a scan: see [`Table::scan`]. The commit checks its ranges as far as it has got.
    pub fn scan<T>(&self, query: Query, read: impl FnOnce(&mut Scan) -> T) -> T {
        read(&mut self.attempt.scan(&self.of, query))
    }
}

impl<Of> Transaction<Of> {
    /// Makes the reads, conditions and increments so far final, even if a cell that they met expires
    /// before the commit. Another writer's change to their rows is still a conflict.
    pub fn settle(&mut self) {
        self.attempt.settle();
    }

    /// Applies all the mutations or none, with the strongest durability of their tables' handles.
    pub fn commit(mut self) -> Result<()> {
        self.attempt.commit()
    }

    /// As [`Self::commit`], on any async runtime. See [`Table::apply_async`].
    pub async fn commit_async(mut self) -> Result<()> {
        self.attempt.commit_async().await
    }
}

impl<Of: fmt::Debug> fmt::Debug for Transaction<Of> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Transaction").field(&self.of).finish()
    }
}
