//! Immutable sorted files of row deltas.
//!
//! ```text
//! file      = partition*  [codebook:page]  index:page  footer
//! partition = block:page (128, fewer in the last)  partition index:page
//! ```
//!
//! Only a file's small top index stays in memory. Partition indexes, with their row tables, the
//! codebook and blocks pass through one cache, so memory does not grow with the data.
//!
//! A block holds either plain records, compressed together, or [shaped](widerow_row::shaped) ones,
//! packed so that each can be read alone.

mod block;
mod cache;
mod cache_entry;
mod codebook;
mod copy;
mod counter;
mod cursor;
mod file;
mod file_store;
mod index;
mod inspect;
mod lookup;
mod metadata;
mod page;
mod partition;
mod read_ahead;
mod reclaim;
mod row_table;
mod separators;
mod trial;
mod wide_row;
mod writer;

pub use cursor::Cursor;
pub use file::{ReadOptions, SsTable};
pub use file_store::{FileStore, FileStoreOptions};
pub use inspect::{Corruption, WalkItem};
pub use lookup::{CacheLookup, RowHint};
pub use metadata::FileMetadata;
pub use page::Compression;
pub use reclaim::CacheGuard;
pub use separators::Separators;
pub use trial::BlockOptions;
pub use writer::Writer;

/// The extension of these files' names.
pub const EXTENSION: &str = "sst";
