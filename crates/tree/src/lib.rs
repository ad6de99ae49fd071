//! One table's sources of rows at one moment, and the ways to read across them.
//!
//! A [`Tree`] is never changed in place. A reader holds one for as long as it likes, and so pins
//! its memtables, files and rules; compaction need not know that readers exist.
//!
//! Order is by position: for any key, memtables are newer than runs, and each is newer than those
//! after it. An *epoch* counts the changes that apply to older sources only: barriers, and
//! deletes of row ranges. For any key, epochs never rise from newer sources to older ones.

mod lookup;
mod merging_cursor;
mod read_view;
mod run;
mod splits;
mod tree;

pub use crate::merging_cursor::MergingCursor;
pub use crate::read_view::{AllCommits, ReadView};
pub use crate::run::{Run, Slice};
pub use crate::tree::{RangeTombstone, Tree};
