//! The blocking and the async handle on a table.

use std::borrow::Borrow;
use std::sync::Arc;
use std::time::Duration;

use widerow::{
    Alteration, AsValue, CellBuf, Error, Filter, KeyRange, Mutation, Outcome, Query, Result, Row,
    Schema,
};

use crate::backend::Backend::{self, Embedded, Remote};
use crate::closer::Closer;
use crate::remote;
use crate::runtime::{block_on, drive, unblock};
use crate::scan::{AsyncScan, Scan};

/// A table, embedded or remote. Clones are cheap, and any thread may use them.
#[derive(Clone, Debug)]
pub struct Table(Backend<widerow::Table, remote::Table>);

/// A [`Table`](crate::Table) for async code. Its methods are documented there.
#[derive(Clone, Debug)]
pub struct AsyncTable(pub(crate) Table, pub(crate) Closer);

/// Declares methods on both handles. Each calls the method of its name, in the library or in the
/// remote client. After `=>` comes what the async handle does in place of the library's method, if
/// that would wait for a sync or read many files.
macro_rules! methods {
    ($(
        $(#[$doc:meta])*
        fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $(=> |$table:ident| $awaited:expr)?;
    )*) => {
        impl Table {$(
            $(#[$doc])*
            #[doc = concat!("\n\nSee [`widerow::Table::", stringify!($name), "`].")]
            pub fn $name(&self, $($argument: $type),*) -> $result {
                match &self.0 {
                    Embedded(table) => table.$name($($argument),*),
                    Remote(table) => block_on(table.$name($($argument),*)),
                }
            }
        )*}

        impl AsyncTable {$(
            $(#[$doc])*
            pub async fn $name(&self, $($argument: $type),*) -> $result {
                match &self.0.0 {
                    Embedded(table) => methods!(@either table, table.$name($($argument),*) $(, $table, $awaited)?),
                    Remote(table) => drive(table.$name($($argument),*)).await,
                }
            }
        )*}
    };
    (@either $handle:ident, $direct:expr) => { $direct };
    (@either $handle:ident, $direct:expr, $table:ident, $awaited:expr) => {{
        let $table = $handle;
        $awaited.await
    }};
}

methods! {
    /// The table's families and settings.
    fn schema() -> Result<Arc<Schema>>;
    /// How far the database's clock has leapt, while that leap is in doubt and may be hiding cells.
    fn clock_doubt() -> Result<Option<Duration>>;
    /// Changes the schema, wholly or not at all.
    fn alter(alterations: impl IntoIterator<Item = Alteration>) -> Result<()> => |table| {
        let (table, alterations) = (table.clone(), Vec::from_iter(alterations));
        unblock(move || table.alter(alterations))
    };
    /// Applies a mutation, whole or not at all.
    fn apply(mutation: impl Borrow<Mutation>) -> Result<Outcome> => |table| async {
        let submitted = table.submit(std::slice::from_ref(mutation.borrow())).await?;
        Ok(submitted.outcomes().await?.swap_remove(0))
    };
    /// Applies all of the mutations or none. A remote table refuses more than one.
    fn apply_all(mutations: &[Mutation]) -> Result<Vec<Outcome>> => |table| async {
        table.submit(mutations).await?.outcomes().await
    };
    /// Applies each mutation by itself, and gives each one's result. Use it to write in bulk.
    #[must_use = "any of the mutations may have failed"]
    fn apply_each(mutations: &[Mutation]) -> Vec<Result<Outcome>> => |table| table.apply_each_async(mutations);
    /// Deletes a range of rows at once. On Bigtable it must be a prefix.
    fn delete_rows(keys: KeyRange) -> Result<()> => |table| {
        let table = table.clone();
        unblock(move || table.delete_rows(keys))
    };
    /// The latest cell of a column.
    fn get_cell(key: impl AsRef<[u8]>, family: &str, qualifier: impl AsRef<[u8]>) -> Result<Option<CellBuf>>;
    /// All the kept cells of a row.
    fn get_row(key: impl AsRef<[u8]>) -> Result<Option<Row>>;
    /// The cells of a row that pass `filter`.
    fn get_row_with(key: impl AsRef<[u8]>, filter: &Filter) -> Result<Option<Row>>;
    /// Several rows, in the order of `keys`.
    fn get_rows(keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Vec<Option<Row>>>;
    /// Keys that cut the table into parts of similar size.
    fn split_points(part_bytes: u64) -> Result<Vec<(Vec<u8>, u64)>> => |table| {
        let table = table.clone();
        unblock(move || table.split_points(part_bytes))
    };
}

impl Table {
    pub(crate) fn remote(table: remote::Table) -> Self {
        Self(Remote(table))
    }

    /// The table's name.
    pub fn name(&self) -> &str {
        match &self.0 {
            Embedded(table) => table.name(),
            Remote(table) => table.name(),
        }
    }

    /// Adds to a counter and gives its new value.
    pub fn increment(
        &self,
        key: impl AsRef<[u8]>,
        family: &str,
        qualifier: impl AsRef<[u8]>,
        amount: i64,
    ) -> Result<i64> {
        sum(self.apply(Mutation::row(key).increment(family, qualifier, amount))?)
    }

    /// Replaces all the versions of a column with this value.
    pub fn replace(
        &self,
        key: impl AsRef<[u8]>,
        family: &str,
        qualifier: impl AsRef<[u8]>,
        value: impl AsValue,
    ) -> Result<()> {
        self.apply(Mutation::row(key).replace(family, qualifier, value)).map(drop)
    }

    /// The rows that `query` asks for. Only an embedded table always reads one snapshot.
    pub fn scan(&self, query: Query) -> Scan {
        Scan(match &self.0 {
            Embedded(table) => Embedded(table.scan(query)),
            Remote(table) => Remote(table.scan(query).into()),
        })
    }

    /// See [`Database::keeps_types`](crate::Database::keeps_types).
    pub fn keeps_types(&self) -> bool {
        !matches!(&self.0, Remote(table) if !table.keeps_types())
    }

    /// The library's handle, for snapshots, transactions and bulk loads. For a remote table
    /// it is an [`Unsupported`](crate::ErrorKind::Unsupported) error.
    pub fn embedded(&self) -> Result<&widerow::Table> {
        self.0.embedded()
    }
}

#[allow(missing_docs, reason = "each is documented on the blocking handle")]
impl AsyncTable {
    pub async fn increment(
        &self,
        key: impl AsRef<[u8]>,
        family: &str,
        qualifier: impl AsRef<[u8]>,
        amount: i64,
    ) -> Result<i64> {
        sum(self.apply(Mutation::row(key).increment(family, qualifier, amount)).await?)
    }

    pub async fn replace(
        &self,
        key: impl AsRef<[u8]>,
        family: &str,
        qualifier: impl AsRef<[u8]>,
        value: impl AsValue,
    ) -> Result<()> {
        self.apply(Mutation::row(key).replace(family, qualifier, value)).await.map(drop)
    }

    pub fn scan(&self, query: Query) -> AsyncScan {
        AsyncScan(self.0.scan(query), self.1.clone())
    }

    /// The blocking handle, which also has the methods that never wait.
    pub fn blocking(&self) -> &Table {
        &self.0
    }
}

/// The result of a mutation's one increment.
fn sum(outcome: Outcome) -> Result<i64> {
    let sum = outcome.computed.and_then(|row| row.cells().next()?.value.as_int());
    sum.ok_or_else(|| Error::invalid("the increment gave no sum"))
}

impl From<widerow::Table> for Table {
    fn from(table: widerow::Table) -> Self {
        Self(Embedded(table))
    }
}

impl From<Table> for AsyncTable {
    fn from(table: Table) -> Self {
        let closer = Closer::new(table.embedded().ok().cloned());
        Self(table, closer)
    }
}

impl From<widerow::Table> for AsyncTable {
    fn from(table: widerow::Table) -> Self {
        Table::from(table).into()
    }
}
