//! widerow side by side with other embedded stores. Linux only.
//!
//! A *scenario* builds one database and measures several *lines* on it. Each scenario runs for each
//! engine in a process of its own, one at a time, so that no engine inherits another's threads or
//! heap. That process appends its figures to a results file, from which the report is made.

pub mod args;
pub mod bench;
pub mod digest;
pub mod engines;
pub mod line;
pub mod numbers;
pub mod process;
pub mod real;
pub mod report;
pub mod results;
pub mod scenarios;
pub mod store;
pub mod timing;
