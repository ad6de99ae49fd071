//! Scenarios that use the library as its users do.

mod async_commits;
mod clock;
mod counters;
mod directory;
mod fast_paths;
mod faults;
mod formats;
mod full_disk;
mod future_cells;
mod histories;
mod limits;
mod loads;
mod maintenance;
mod packed_blocks;
mod processes;
mod reads;
mod recovery;
mod retention;
mod serial_order;
mod space;
mod support;
mod surprises;
mod threads;
mod tokens;
mod transactions;
