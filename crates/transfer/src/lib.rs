//! [`Import`], [`export`] and [`Copy`](struct@Copy) for widerow tables, embedded or remote.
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

mod cells;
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
