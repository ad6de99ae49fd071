//! Flushes and compaction: what to merge and when, and the removal of dead cells.
//!
//! A flush turns memtables into a new run. A job merges neighbouring runs into the oldest of them,
//! one output file at a step. Each step is installed by itself, so a job needs little spare disk,
//! can stop anywhere, and lets smaller jobs pass it.
//!
//! No read's result depends on any of this: it only frees space and keeps the runs few.

mod bulk_load;
mod context;
mod estimate;
mod flush;
mod garbage_sampler;
mod job;
mod planner;
mod step;
mod tuning;

pub use bulk_load::BulkLoad;
pub use context::CompactionContext;
pub use estimate::estimate_garbage_bytes;
pub use flush::FlushOutput;
pub use planner::Planner;
pub use step::Step;
pub use tuning::Tuning;
