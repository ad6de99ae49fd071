//! An embedded wide-column store: Bigtable's data model and atomic counters, in one directory.
//!
//! A [`Database`] holds tables. A [`Table`] holds rows, sorted by key. A [`Row`] holds cells, each
//! addressed by family, qualifier and timestamp. Each [`Family`] has a retention [`Rule`], and a
//! cell is gone the instant that the rule no longer keeps it.
//!
//! ```
//! use std::time::Duration;
//! use widerow::{Database, Family, Filter, Mutation, Query};
//!
//! # let dir = tempfile::tempdir()?;
//! let db = Database::open(&dir)?;
//! let users = db.ensure_table("users", [
//!     Family::new("profile").max_versions(1),
//!     Family::new("pictures"),
//!     Family::new("events").max_age(Duration::from_hours(30 * 24)),
//! ])?;
//!
//! let outcome = users.apply(
//!     Mutation::row("user#42")
//!         .replace("profile", "avatar", "cat.png")
//!         .set("pictures", "cat.png", "640x480")
//!         .increment("profile", "picture_count", 1),
//! )?;
//! assert_eq!(outcome.counter("profile", "picture_count"), Some(1));
//!
//! let avatar = users.get_cell("user#42", "profile", "avatar")?.expect("just written");
//! assert_eq!(avatar.value().as_text(), Some("cat.png"));
//!
//! for row in users.scan(Query::prefix("user#").filter(Filter::latest(1))) {
//!     assert_eq!(row?.cells().count(), 3);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod batch;
mod database;
mod engine;
mod maintenance;
mod options;
mod read;
mod snapshot;
mod stats;
mod table;
#[cfg(feature = "testing")]
mod testing;
mod write;

pub use widerow_model::{
    Aggregate, Alteration, AsValue, Bookmark, Cell, CellBuf, Cells, Comparison, Condition, Error,
    ErrorKind, Family, Filter, Granularity, KeyRange, Mutation, Operation, Outcome, Query, Remedy,
    Result, Row, Rule, Schema, TimeRange, Timestamp, Value, ValueBuf, limits,
};
pub use widerow_vfs::ManualClock;
pub use widerow_wal::TornTail;
#[cfg(feature = "testing")]
pub use {
    maintenance::{check_on, dump_on, salvage_on},
    testing::Worker,
    widerow_compaction::Tuning,
    widerow_vfs as vfs,
};

pub use crate::batch::Batch;
pub use crate::database::{Database, is_remote};
pub use crate::maintenance::{
    Backup, Check, Damage, Loss, Salvage, StaleRows, check, dump, salvage,
};
pub use crate::options::{Durability, Options};
pub use crate::read::{Scan, Step};
pub use crate::snapshot::{Snapshot, TableSnapshot};
pub use crate::stats::{Figure, RunStats, Stats, TableStats};
pub use crate::table::Table;
pub use crate::write::{Loader, Provisional, Submitted, Transaction};

/// Keeps the code in the manual compiling.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/guide.md")]
struct Manual;
