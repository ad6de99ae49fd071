//! What users ask of a table: mutations with their conditions, and queries.
//!
//! The public modules hold the parts of a commit that need no stored row, so that the engine and
//! the remote client share them.

pub mod check;
mod condition;
pub mod fingerprint;
mod mutation;
mod query;

pub use condition::Condition;
pub use mutation::{Mutation, Operation, Outcome};
pub use query::Query;
