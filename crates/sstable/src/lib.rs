//! Immutable sorted files of row deltas.
//!
//! ```text
//! file      = partition*  index:page  footer
//! partition = block:page (128, fewer in the last)  partition index:page
//! ```
//!
//! Only a file's small top index stays in memory. Partition indexes, with their row tables, and
//! blocks pass through one cache, so memory does not grow with the data.

mod block;
mod cache;
mod copy;
mod cursor;
mod file;
mod index;
mod inspect;
mod lookup;
mod page;
mod partition;
mod per_thread;
mod row_table;
mod separators;
mod shelf;
mod store;
mod wide_row;
mod writer;

pub use cursor::Cursor;
pub use file::{FileMetadata, ReadOptions, SsTable};
pub use inspect::{Corruption, WalkItem};
pub use lookup::{Lead, Search};
pub use page::Compression;
pub use per_thread::Reading;
pub use separators::Separators;
pub use store::{FileStore, FileStoreOptions};
pub use writer::Writer;

/// The ending of these files' names.
pub const EXTENSION: &str = "sst";
