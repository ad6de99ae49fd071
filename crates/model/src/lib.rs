//! widerow's data model: values, cells, key ranges, schemas and retention rules. It does no I/O.
//!
//! The `widerow` crate re-exports [`limits`] and the types that users need. The error and time
//! types come from `widerow-base`.

pub mod arithmetic;
mod bounds;
mod cell;
mod family;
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
pub use family::{Aggregate, Family};
pub use keys::{HashedKey, KeyRange};
pub use rule::Rule;
pub use schema::{Alteration, Granularity, Schema};
pub use value::{AsValue, Comparison, StoredValue, Value, ValueBuf};
pub use widerow_base::{Error, ErrorKind, Remedy, Result, TimeRange, Timestamp, errors};
