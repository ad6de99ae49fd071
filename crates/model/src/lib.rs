//! widerow's data model. Nothing here does I/O.

mod error;
pub mod limits;
mod time;

pub use error::{Error, ErrorKind, Remedy, Result};
pub use time::{TimeRange, Timestamp};
