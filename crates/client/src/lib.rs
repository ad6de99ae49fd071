//! One table interface for an embedded widerow database, a widerow server and Cloud Bigtable.
//!
//! The handles have the names and the common methods of the [`widerow`] crate's, and take the same
//! mutations, filters and queries. Only the address says where the tables are:
//!
//! | Address | Tables |
//! |---|---|
//! | Any path | In that directory, in this process |
//! | `grpc://HOST:PORT`, `grpcs://HOST:PORT` | On a widerow server |
//! | `bigtable://PROJECT/INSTANCE` | In Cloud Bigtable, or at `BIGTABLE_EMULATOR_HOST` |
//!
//! ```
//! use widerow_client::{Database, Family};
//!
//! # let dir = tempfile::tempdir()?;
//! # let address = dir.path();
//! let pages = Database::open(address)?.ensure_table("pages", [Family::new("f")])?;
//! assert_eq!(pages.increment("home", "f", "views", 1)?, 1);
//!
//! // Bigtable keeps no types, so `to_int` takes eight bytes too.
//! let views = pages.get_cell("home", "f", "views")?.expect("just written");
//! assert_eq!(views.value().to_int(), Some(1));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`nonblocking`] has the same handles for async code. Either kind can be made from the library's,
//! so a test needs no directory:
//!
//! ```
//! use widerow_client::{Database, Family, nonblocking, widerow};
//!
//! let db = Database::from(widerow::Database::in_memory()?);
//! db.create_table("pages", [Family::new("f")])?;
//! let db = nonblocking::Database::from(widerow::Database::in_memory()?);
//! # Ok::<(), widerow::Error>(())
//! ```
//!
//! A dropped scan or result of `apply_each` would hide its errors, so the compiler warns of it:
//!
//! ```compile_fail
//! #![deny(unused_must_use)]
//! fn write(table: &widerow_client::Table) {
//!     table.apply_each(&[]);
//! }
//! ```
//!
//! ```compile_fail
//! #![deny(unused_must_use)]
//! async fn write(table: &widerow_client::nonblocking::Table) {
//!     table.apply_each(&[]).await;
//! }
//! ```
//!
//! ```compile_fail
//! #![deny(unused_must_use)]
//! fn read(table: &widerow_client::Table) {
//!     table.scan(widerow_client::Query::all());
//! }
//! ```

mod backend;
mod closer;
mod database;
mod remote;
mod runtime;
mod scan;
mod table;

pub use widerow::{
    self, Aggregate, Alteration, AsValue, Bookmark, Cell, CellBuf, Comparison, Condition, Error,
    ErrorKind, Family, Filter, Granularity, KeyRange, Mutation, Operation, Outcome, Query, Remedy,
    Result, Row, Rule, Schema, TimeRange, Timestamp, Value, ValueBuf, is_remote,
};

pub use crate::database::{Database, Options};
pub use crate::remote::RemoteOptions;
pub use crate::scan::Scan;
pub use crate::table::Table;

/// The same handles for async code, on any runtime.
///
/// No call blocks its thread on a sync. Dropping the last handle on a directory closes it in the
/// background; await `close` to wait for that and to learn of its errors.
///
/// ```
/// use widerow_client::nonblocking::Database;
/// use widerow_client::{Family, Query};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let dir = tempfile::tempdir()?;
/// # let address = dir.path();
/// let pages = Database::open(address).await?.ensure_table("pages", [Family::new("f")]).await?;
/// pages.increment("home", "f", "views", 1).await?;
/// let mut rows = pages.scan(Query::all());
/// while let Some(row) = rows.next().await {
///     assert_eq!(row?.key(), b"home");
/// }
/// # Ok(()) }
/// ```
pub mod nonblocking {
    pub use crate::database::AsyncDatabase as Database;
    pub use crate::scan::AsyncScan as Scan;
    pub use crate::table::AsyncTable as Table;
}
