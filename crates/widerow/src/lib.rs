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

pub use widerow_filter::Filter;
pub use widerow_model::{
    Aggregate, Alteration, AsValue, Bookmark, Cell, Comparison, Error, ErrorKind, Family,
    Granularity, KeyRange, Remedy, Result, Rule, Schema, TimeRange, Timestamp, Value, ValueBuf,
    limits,
};
pub use widerow_request::{Condition, Mutation, Operation, Outcome, Query};
pub use widerow_row::{CellBuf, Cells, Row};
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

/// Values whose loss would lose a write or an error draw a warning. Each example that must not
/// compile differs from the first in one statement.
#[cfg(doctest)]
mod unused {
    macro_rules! example {
        ($name:ident, $mode:literal, $statement:literal) => {
            #[doc = concat!("```", $mode, "\n#![deny(unused_must_use)]\nuse widerow::*;")]
            #[doc = concat!("async fn f(db: Database, t: Table) -> Result<()> {", $statement, "; Ok(()) }")]
            /// ```
            struct $name;
        };
    }

    example!(Used, "no_run", r#"t.apply(Mutation::row("k"))?"#);
    example!(Each, "compile_fail", "t.apply_each(&[])");
    example!(EachAsync, "compile_fail", "t.apply_each_async(&[]).await");
    example!(Mutation, "compile_fail", r#"Mutation::row("k").delete_row()"#);
    example!(Batch, "compile_fail", r#"Batch::new().with(&t, Mutation::row("k"))"#);
    example!(Handle, "compile_fail", "t.with_durability(Durability::Buffered)");
    example!(Scan, "compile_fail", "t.scan(Query::all())");
    example!(Transaction, "compile_fail", "t.transaction()?");
    example!(Loader, "compile_fail", "t.loader()?");
}
