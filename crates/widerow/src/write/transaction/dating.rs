//! The rows whose provisional timestamps must become the real ones.
//!
//! A `set` with no timestamp gets a provisional one for the transaction's own reads, and a later one
//! at the commit. That is harmless unless the transaction also names a recent timestamp in the same
//! column, in a `set_at` or a delete of versions: the cell could then move to the other side of it.

use foldhash::HashSet;

use crate::engine::TableId;
use crate::{Granularity, Mutation, Operation, TimeRange, Timestamp};

/// Each of `writes` comes with whether its condition held. The transaction began at `start`.
pub(super) fn rows_that_keep_timestamps<'a>(
    writes: impl Iterator<Item = (TableId, &'a Mutation, bool)> + Clone,
    start: Timestamp,
) -> HashSet<(TableId, Vec<u8>)> {
    let operations = || {
        writes.clone().flat_map(|(table, mutation, matched)| {
            mutation.operations(matched).map(move |operation| ((table, mutation.key()), operation))
        })
    };
    let is_recent =
        |time| (Granularity::Millis.floor(start)..TimeRange::ALL.newest).contains(&time);
    let named = operations().filter_map(|(row, operation)| match operation {
        Operation::Set { family, qualifier, timestamp: Some(time), .. } => {
            is_recent(time).then_some((row, family, qualifier))
        }
        Operation::DeleteVersions { family, qualifier, times } => {
            (is_recent(times.oldest) || is_recent(times.newest)).then_some((row, family, qualifier))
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
