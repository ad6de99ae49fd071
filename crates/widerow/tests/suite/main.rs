//! Scenarios that use the library as its users do.

mod async_commits;
mod counters;
mod faults;
mod histories;
mod limits;
mod processes;
mod reads;
mod recovery;
mod retention;
mod space;
mod support;
mod threads;
mod transactions;
