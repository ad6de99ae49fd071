//! Which commits a reader of a tree sees.

use widerow_model::Timestamp;

/// The sequence number and the time at which a reader reads.
pub trait ReadView {
    /// The highest sequence number to show. A lookup asks while it holds a memtable's lock.
    fn visible(&self) -> u64;
    /// The reader's clock. `None` unless it reads a table's whole tree and may use cached rows.
    fn now(&self) -> Option<Timestamp>;
}

/// The view of background work, which reads sources that no longer change.
pub struct AllCommits;

impl ReadView for AllCommits {
    fn visible(&self) -> u64 {
        u64::MAX
    }

    fn now(&self) -> Option<Timestamp> {
        None
    }
}
