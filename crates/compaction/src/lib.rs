//! What to merge and when; version and TTL collection.
//!
//! A flush turns memtables into a new run. A job merges neighbouring runs into the oldest of them,
//! one output file at a step. Each step is installed by itself, so a job needs little spare disk,
//! can stop anywhere, and lets smaller jobs pass it.
//!
//! No answer depends on any of this: it only frees space and keeps the runs few.

mod estimate;
mod flush;
mod job;
mod load;
mod planner;
mod rewrite;
mod step;
mod survey;

pub use estimate::estimate_garbage_bytes;
pub use flush::FlushOutput;
pub use load::BulkLoad;
pub use planner::Planner;
pub use rewrite::CompactionContext;
pub use step::Step;

/// Sizes that trade write cost against read cost. No answer depends on them.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// The size of all memtables together, or of the log, at which they are flushed. A small
    /// memory budget lowers it.
    pub memtable_bytes: usize,
    /// The size of a block before compression; at most 8 KiB.
    pub block_bytes: usize,
    /// The size, before compression, at which a merge starts a new file.
    pub file_bytes: usize,
    /// The fewest runs that are worth a merge if nobody reads them.
    pub merge_width: usize,
    /// The least disk space that is set aside for deletes on a full disk.
    pub reserve_bytes: u64,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            memtable_bytes: 64 << 20,
            block_bytes: 4 << 10,
            file_bytes: 64 << 20,
            merge_width: 10,
            reserve_bytes: 64 << 10,
        }
    }
}
