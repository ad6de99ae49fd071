//! widerow's data model: what a table holds, and which of its cells are kept. Nothing here does I/O.
//!
//! Users see the plain types, and [`limits`], through the `widerow` crate.

pub mod arithmetic;
mod bounds;
mod cell;
mod keys;
pub mod limits;
pub mod retention;
mod rule;
pub mod rule_codec;
mod rule_syntax;
mod schema;
mod value;

pub use bounds::Bounds;
pub use cell::{Bookmark, Cell};
pub use keys::{HashedKey, KeyRange};
pub use rule::Rule;
pub use schema::{Aggregate, Alteration, Family, Granularity, Schema};
pub use value::{AsValue, Comparison, Value, ValueBuf};
pub use widerow_base::{Error, ErrorKind, Remedy, Result, TimeRange, Timestamp, errors};
