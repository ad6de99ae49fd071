//! The operations that a mutation is made of.

use widerow_model::{TimeRange, Timestamp, Value};

/// One step of a [`Mutation`](crate::Mutation).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's fields are the arguments of its method")]
pub enum Operation<'a> {
    /// See [`Mutation::set`](crate::Mutation::set) and, with a timestamp,
    /// [`Mutation::set_at`](crate::Mutation::set_at).
    Set { family: &'a str, qualifier: &'a [u8], timestamp: Option<Timestamp>, value: Value<'a> },
    /// See [`Mutation::delete_versions`](crate::Mutation::delete_versions). With [`TimeRange::ALL`] it deletes the column.
    DeleteVersions { family: &'a str, qualifier: &'a [u8], times: TimeRange },
    /// See [`Mutation::delete_family`](crate::Mutation::delete_family).
    DeleteFamily { family: &'a str },
    /// See [`Mutation::delete_row`](crate::Mutation::delete_row).
    DeleteRow,
    /// See [`Mutation::increment`](crate::Mutation::increment).
    Increment { family: &'a str, qualifier: &'a [u8], amount: i64 },
    /// See [`Mutation::append`](crate::Mutation::append).
    Append { family: &'a str, qualifier: &'a [u8], suffix: Value<'a> },
    /// See [`Mutation::accumulate`](crate::Mutation::accumulate).
    Accumulate { family: &'a str, qualifier: &'a [u8], timestamp: Timestamp, input: i64 },
}

impl<'a> Operation<'a> {
    /// The family that it changes, unless that is all of them.
    pub fn family(self) -> Option<&'a str> {
        match self {
            Self::Set { family, .. }
            | Self::DeleteVersions { family, .. }
            | Self::DeleteFamily { family }
            | Self::Increment { family, .. }
            | Self::Append { family, .. }
            | Self::Accumulate { family, .. } => Some(family),
            Self::DeleteRow => None,
        }
    }
}
