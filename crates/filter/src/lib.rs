//! Bigtable's filter algebra.

mod filter;
mod graph;
mod pattern;
mod predicate;
mod program;
mod re2;
mod selection;
#[cfg(test)]
mod tests;

pub use filter::{Filter, is_random, unknown_family};
pub use program::{Flow, Program};
pub use selection::Selection;
