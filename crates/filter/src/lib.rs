//! Row filters, with Bigtable's semantics.
//!
//! Users write a [`Filter`]. A read compiles it to a [`Program`], reads the cells in the program's
//! [`Selection`], and feeds them to it one at a time. `graph.rs` compiles, and `pass.rs` executes.

mod filter;
mod graph;
mod pass;
mod pattern;
mod predicate;
mod program;
mod re2;
mod selection;
#[cfg(test)]
mod tests;

pub use filter::{Filter, is_random, unknown_family};
pub use predicate::Flow;
pub use program::Program;
pub use selection::Selection;
