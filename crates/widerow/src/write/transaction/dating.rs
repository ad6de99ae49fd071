//! The rows whose provisional timestamps must become the real ones.
//!
//! The commit dates a write later than the transaction's reads have shown it. That changes nothing,
//! unless the transaction also names a time in that column which the write could pass on the way.

use foldhash::HashSet;

use crate::engine::TableId;
use crate::{Granularity, Mutation, Operation, TimeRange, Timestamp};

/// Each of `writes` comes with whether its condition held. The transaction began at `start`.
pub(super) fn rows_that_keep_dates<'a>(
    writes: impl Iterator<Item = (TableId, &'a Mutation, bool)> + Clone,
    start: Timestamp,
) -> HashSet<(TableId, Vec<u8>)> {
    let operations = || {
        writes.clone().flat_map(|(table, mutation, matched)| {
            mutation.operations(matched).map(move |operation| ((table, mutation.key()), operation))
        })
    };
    let is_late = |time| (Granularity::Millis.floor(start)..TimeRange::ALL.newest).contains(&time);
    let named = operations().filter_map(|(row, operation)| match operation {
        Operation::Set { family, qualifier, timestamp: Some(time), .. } => {
            is_late(time).then_some((row, family, qualifier))
        }
        Operation::DeleteVersions { family, qualifier, times } => {
            (is_late(times.oldest) || is_late(times.newest)).then_some((row, family, qualifier))
        }
        _ => None,
    });
    let named = HashSet::from_iter(named);
    if named.is_empty() {
        return HashSet::default();
    }
    let mixed = operations().filter_map(|(row, operation)| match operation {
        Operation::Set { family, qualifier, timestamp: None, .. }
        | Operation::Increment { family, qualifier, .. }
        | Operation::Append { family, qualifier, .. } => {
            named.contains(&(row, family, qualifier)).then(|| (row.0, row.1.to_vec()))
        }
        _ => None,
    });
    mixed.collect()
}
