//! The error and timestamp types that every other crate of widerow uses.

mod error;
pub mod errors;
mod time;

pub use error::{Error, ErrorKind, Remedy, Result};
pub use time::{TimeRange, Timestamp, micros};
