//! The encoding of rows, and the merge of a row's deltas.
//!
//! A *delta* is what a span of commits did to one row: sorted cells, and deletes that hide cells of
//! older deltas. The log, the memtable, the files and the [`Row`]s that reads return all hold
//! deltas as [`Record`]s. A long delta is split into several records, each readable alone.
//!
//! A [`Builder`] writes records, [`Entries`] reads one, and a [`Merge`] combines a row's deltas.
//! Files may hold a record in a second, [shaped] encoding.

mod builder;
mod cell_buf;
mod cursor;
mod delta;
mod entry;
mod merge;
mod position;
mod probe;
mod record;
mod row;
pub mod shaped;
mod stored;
#[cfg(test)]
mod tests;

pub use builder::Builder;
pub use cell_buf::CellBuf;
pub use delta::{Delta, Deltas, Fragments};
pub use entry::{Body, Entries, Entry};
pub use merge::{CellLimits, Deletes, Merge};
pub use probe::Probe;
pub use record::Record;
pub use row::{Cells, EVERY_CELL, Row, masked_cells, masked_row};
pub use stored::{Encoding, StoredRecord};
