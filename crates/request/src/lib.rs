//! What users ask of a table: mutations with their conditions, and queries.
//!
//! [`check`] and [`fingerprint`] are the steps of a commit that need no stored row. The engine and
//! the remote client share them.

pub mod check;
mod condition;
pub mod fingerprint;
mod mutation;
mod operation;
mod outcome;
mod query;

pub use condition::Condition;
pub use mutation::Mutation;
pub use operation::Operation;
pub use outcome::Outcome;
pub use query::Query;
