//! Scenarios that use the library as its users do.

mod async_commits;
mod counters;
mod fast_paths;
mod faults;
mod formats;
mod histories;
mod limits;
mod loads;
mod maintenance;
mod processes;
mod reads;
mod recovery;
mod retention;
mod space;
mod support;
mod threads;
mod transactions;
