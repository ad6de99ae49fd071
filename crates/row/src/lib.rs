//! Row deltas: the one encoding and the one merge.
//!
//! A delta is what a span of commits did to one row: sorted cells, and the deletes that hide
//! cells of *older* deltas. The log, the memtable, the files and the rows that reads return all
//! hold deltas as [`Record`]s. A long delta is cut into several, each readable alone.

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

pub use builder::Builder;
pub use cell_buf::CellBuf;
pub use delta::{Delta, Deltas, Fragments};
pub use entry::{Body, Entries, Entry};
pub use merge::{CellLimits, Deletes, Merge};
use position::Position;
pub use probe::Probe;
pub use record::Record;
pub use row::{Cells, EVERY_CELL, Row, masked_cells, masked_row};
