//! widerow's data model. Nothing here does I/O.
//!
//! The types at the root are plain data that users see through the `widerow` crate. The public
//! modules, [`limits`] apart, serve the other crates of the engine.

pub mod arithmetic;
mod cell_buf;
pub mod check;
pub mod codec;
mod condition;
pub mod delta;
mod error;
pub mod filter;
pub mod fingerprint;
mod keys;
pub mod limits;
pub mod machine;
mod mutation;
mod query;
pub mod retention;
mod row;
mod rule;
pub mod rule_codec;
mod rule_syntax;
mod schema;
mod time;
mod value;

pub use cell_buf::CellBuf;
pub use condition::{Comparison, Condition};
pub use error::{Error, ErrorKind, Remedy, Result};
pub use filter::Filter;
pub use keys::{HashedKey, KeyRange};
pub use mutation::{Mutation, Operation, Outcome};
pub use query::{Bookmark, Query};
pub use row::{Cell, Cells, Row};
pub use rule::Rule;
pub use schema::{Aggregate, Alteration, Family, Granularity, Schema};
pub use time::{TimeRange, Timestamp};
pub use value::{AsValue, Value, ValueBuf};
