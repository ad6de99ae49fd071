//! Immutable sorted files of row deltas.
//!
//! ```text
//! file      = partition*  index:page  footer
//! partition = block:page (128, fewer in the last)  partition index:page
//! ```
//!
//! Only a file's small top index stays in memory. Partition indexes, with their row filters, and
//! decompressed blocks pass through one cache, so memory does not grow with the data.

mod block;
mod cursor;
mod file;
mod filter;
mod index;
mod page;
mod partition;
mod separators;
mod store;
mod wide_row;
mod writer;

pub use cursor::Cursor;
pub use file::{Access, SsTable, Summary};
pub use separators::Separators;
pub use store::{Store, StoreOptions};
pub use writer::{Layout, Writer};

/// The ending of these files' names.
pub const EXTENSION: &str = "sst";
