//! The error and timestamp types that widerow's other crates share.

mod error;
pub mod errors;
mod time;

pub use error::{Error, ErrorKind, Remedy, Result};
pub use time::{TimeRange, Timestamp, micros};
