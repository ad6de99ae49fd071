//! The blocking and the async handle on a database.

use std::path::Path;

use widerow::{ErrorKind, Result, Schema, is_remote};

use crate::backend::Backend::{self, Embedded, Remote};
use crate::closer::{self, Closer};
use crate::remote::{Instance, RemoteOptions};
use crate::runtime::{block_on, drive, runtime, unblock};
use crate::table::{AsyncTable, Table};

/// How a database is opened. Its address decides which of the two fields is used.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// For a directory. A server has its own durability, and is not made read-only by this.
    pub embedded: widerow::Options,
    /// For a server.
    pub remote: RemoteOptions,
}

/// A set of tables, embedded or remote. Clones share it, and any thread may use them.
#[derive(Clone, Debug)]
pub struct Database(Backend<widerow::Database, Instance>);

/// A [`Database`](crate::Database) for async code. Its methods are documented there.
#[derive(Clone, Debug)]
pub struct AsyncDatabase(Database, Closer);

impl Database {
    /// Opens a directory, making the database if need be, or connects to a server.
    pub fn open(address: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(address, Options::default())
    }

    /// As [`Self::open`], with other settings.
    pub fn open_with(address: impl AsRef<Path>, options: Options) -> Result<Self> {
        if !is_remote(&address) {
            return Self::open_directory(address.as_ref(), options.embedded).map(Self::from);
        }
        runtime()?;
        let address = address.as_ref().to_string_lossy();
        Ok(Self(Remote(block_on(Instance::connect(&address, options.remote))?)))
    }

    /// A locked directory may be one that a dropped async handle is still closing.
    fn open_directory(dir: &Path, options: widerow::Options) -> Result<widerow::Database> {
        match widerow::Database::open_with(dir, options.clone()) {
            Err(error) if error.kind() == ErrorKind::Locked => {
                closer::wait_for_dropped();
                widerow::Database::open_with(dir, options)
            }
            opened => opened,
        }
    }

    /// See [`widerow::Database::create_table`].
    pub fn create_table(&self, name: &str, schema: impl Into<Schema>) -> Result<Table> {
        match &self.0 {
            Embedded(db) => db.create_table(name, schema).map(Table::from),
            Remote(db) => block_on(db.create_table(name, schema)).map(Table::remote),
        }
    }

    /// See [`widerow::Database::ensure_table`].
    pub fn ensure_table(&self, name: &str, schema: impl Into<Schema>) -> Result<Table> {
        match &self.0 {
            Embedded(db) => db.ensure_table(name, schema).map(Table::from),
            Remote(db) => block_on(db.ensure_table(name, schema)).map(Table::remote),
        }
    }

    /// The table of this name.
    pub fn table(&self, name: &str) -> Result<Table> {
        match &self.0 {
            Embedded(db) => db.table(name).map(Table::from),
            Remote(db) => block_on(db.table(name)).map(Table::remote),
        }
    }

    /// The names of all tables, sorted.
    pub fn table_names(&self) -> Result<Vec<String>> {
        match &self.0 {
            Embedded(db) => Ok(db.table_names()),
            Remote(db) => block_on(db.table_names()),
        }
    }

    /// Removes a table and its rows.
    pub fn drop_table(&self, name: &str) -> Result<()> {
        match &self.0 {
            Embedded(db) => db.drop_table(name),
            Remote(db) => block_on(db.drop_table(name)),
        }
    }

    /// Whether values come back with their types, and tables with their metadata. Not on Bigtable.
    pub fn keeps_types(&self) -> bool {
        !matches!(&self.0, Remote(db) if !db.keeps_types())
    }

    /// The library's handle, for transactions, batches, snapshots, backups and the like.
    /// For a remote database it is an [`Unsupported`](crate::ErrorKind::Unsupported) error.
    pub fn embedded(&self) -> Result<&widerow::Database> {
        self.0.embedded()
    }

    /// See [`widerow::Database::close`]. A remote database refuses later calls too, and its
    /// connection ends when the last handle is dropped.
    pub fn close(&self) -> Result<()> {
        match &self.0 {
            Embedded(db) => db.close()?,
            Remote(db) => db.close(),
        }
        Ok(())
    }
}

#[allow(missing_docs, reason = "each is documented on the blocking handle")]
impl AsyncDatabase {
    pub async fn open(address: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(address, Options::default()).await
    }

    pub async fn open_with(address: impl AsRef<Path>, options: Options) -> Result<Self> {
        let address = address.as_ref().to_owned();
        unblock(move || Database::open_with(address, options).map(Self::from)).await
    }

    pub async fn create_table(&self, name: &str, schema: impl Into<Schema>) -> Result<AsyncTable> {
        let (db, name, schema) = (self.clone(), name.to_owned(), schema.into());
        unblock(move || db.0.create_table(&name, schema).map(|table| db.async_table(table))).await
    }

    pub async fn ensure_table(&self, name: &str, schema: impl Into<Schema>) -> Result<AsyncTable> {
        let (db, name, schema) = (self.clone(), name.to_owned(), schema.into());
        unblock(move || db.0.ensure_table(&name, schema).map(|table| db.async_table(table))).await
    }

    pub async fn table(&self, name: &str) -> Result<AsyncTable> {
        match &self.0.0 {
            Embedded(db) => db.table(name).map(Table::from),
            Remote(db) => drive(db.table(name)).await.map(Table::remote),
        }
        .map(|table| self.async_table(table))
    }

    pub async fn table_names(&self) -> Result<Vec<String>> {
        let db = self.0.clone();
        unblock(move || db.table_names()).await
    }

    pub async fn drop_table(&self, name: &str) -> Result<()> {
        let (db, name) = (self.0.clone(), name.to_owned());
        unblock(move || db.drop_table(&name)).await
    }

    pub async fn close(&self) -> Result<()> {
        let db = self.0.clone();
        unblock(move || db.close()).await
    }

    /// The blocking handle, which also has the methods that never wait.
    pub fn blocking(&self) -> &Database {
        &self.0
    }

    fn async_table(&self, table: Table) -> AsyncTable {
        AsyncTable(table, self.1.clone())
    }
}

impl From<widerow::Database> for Database {
    fn from(db: widerow::Database) -> Self {
        Self(Embedded(db))
    }
}

impl From<Database> for AsyncDatabase {
    fn from(db: Database) -> Self {
        let closer = Closer::new(db.embedded().ok().cloned());
        Self(db, closer)
    }
}

impl From<widerow::Database> for AsyncDatabase {
    fn from(db: widerow::Database) -> Self {
        Database::from(db).into()
    }
}
