//! Getting rows into and out of widerow tables, embedded or remote: [`Import`], [`export`] and [`Copy`].
//!
//! ```
//! use widerow_client::{Database, Family};
//! use widerow_transfer::{Format, Import, export};
//!
//! # let dir = tempfile::tempdir()?;
//! let db = Database::open(&dir)?;
//! let agents = db.create_table("agents", [Family::new("f")])?;
//! let import = Import { key: vec!["id".into()], family: Some("f".into()), ..Import::default() };
//! import.run(&db, "agents", &b"id,name\n007,Bond\n"[..])?;
//!
//! let mut exported = Vec::new();
//! export(&agents, Format::JsonLines, &mut exported)?;
//! Import::default().run(&db, "twins", std::io::Cursor::new(exported))?;
//! assert_eq!(db.table("twins")?.get_row("007")?, agents.get_row("007")?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod copy;
mod expiry;
mod export;
mod import;
pub mod json;
pub mod text;

pub use copy::{Copied, Copy};
pub use expiry::Expiry;
pub use export::{Format, export};
pub use import::{HashInKey, Import, Imported, Quotes, Repeats, Stopped, Type};

use widerow::{Cell, Mutation, Operation, Schema, TimeRange};

/// How much of a wide row is read, or written, at once.
const PART_BYTES: usize = 1 << 20;
const PART_CELLS: usize = 10_000;

/// Makes `mutation` write exactly this cell, however often it is applied.
fn restore(mutation: &mut Mutation, schema: &Schema, cell: Cell<'_>) {
    let Cell { family, qualifier, timestamp, value, .. } = cell;
    let aggregates = || schema.family(family).is_some_and(|family| family.aggregate.is_some());
    match value.to_int().filter(|_| aggregates()) {
        Some(input) => {
            let times = TimeRange::new(timestamp..=timestamp);
            mutation.push(Operation::DeleteVersions { family, qualifier, times });
            mutation.push(Operation::Accumulate { family, qualifier, timestamp, input });
        }
        None => {
            mutation.push(Operation::Set { family, qualifier, timestamp: Some(timestamp), value })
        }
    }
}
