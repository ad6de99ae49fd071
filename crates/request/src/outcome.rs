//! The result of a mutation.

use widerow_model::Timestamp;
use widerow_row::Row;

/// What a committed [`Mutation`](crate::Mutation) did.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Outcome {
    /// Whether the condition held. True if there was none.
    pub matched: bool,
    /// Whether the idempotency token had been seen before. Nothing was then tested or changed, and
    /// the other fields are those of the first time.
    pub repeated: bool,
    /// The timestamp assigned to the cells that were given none.
    pub timestamp: Timestamp,
    /// For each column that was incremented or appended to, the last cell that this produced.
    pub computed: Option<Row>,
    /// How many cells were given a timestamp so old that their family's maximum age removed them.
    pub too_old: u32,
}

impl Outcome {
    /// An outcome with `too_old` at 0, for code that stands in for a table, such as a mock.
    pub fn new(matched: bool, repeated: bool, timestamp: Timestamp, computed: Option<Row>) -> Self {
        Self { matched, repeated, timestamp, computed, too_old: 0 }
    }

    /// The new value of a column that the mutation incremented.
    pub fn counter(&self, family: &str, qualifier: impl AsRef<[u8]>) -> Option<i64> {
        self.computed.as_ref()?.value(family, qualifier)?.as_int()
    }
}
