//! Sets and ranges of keys, and ranges of time.

use std::ops::Bound::{Excluded, Included, Unbounded};

use bytes::Bytes;
use widerow::{KeyRange, Result, TimeRange, Timestamp};

use crate::ensure;
use crate::messages::data::row_range::{EndKey, StartKey};
use crate::messages::data::{RowRange, RowSet, TimestampRange};

/// Refuses an empty row key.
pub fn decode_key(key: &[u8]) -> Result<&[u8]> {
    ensure!(!key.is_empty(), "Row keys must be non-empty");
    Ok(key)
}

/// A set that is missing or empty means every row.
pub fn decode_set(set: Option<RowSet>) -> Result<Vec<KeyRange>> {
    let RowSet { row_keys, row_ranges } = set.unwrap_or_default();
    if row_keys.is_empty() && row_ranges.is_empty() {
        return Ok(vec![KeyRange::ALL]);
    }
    let keys = row_keys.iter().map(|key| decode_key(key).map(KeyRange::key));
    keys.chain(row_ranges.into_iter().map(decode_range)).collect()
}

/// There must be at least one range, and none may be empty, or the set would mean every row.
pub fn encode_set(ranges: &[KeyRange]) -> RowSet {
    let mut set = RowSet::default();
    for range in ranges {
        match range.single_key().filter(|key| !key.is_empty()) {
            Some(key) => set.row_keys.push(Bytes::copy_from_slice(key)),
            None => set.row_ranges.push(encode_range(range)),
        }
    }
    set
}

/// An empty key means no bound. A range that holds no key is refused.
pub fn decode_range(range: RowRange) -> Result<KeyRange> {
    let start = match range.start_key {
        Some(StartKey::StartKeyClosed(key)) if !key.is_empty() => Included(key),
        Some(StartKey::StartKeyOpen(key)) if !key.is_empty() => Excluded(key),
        _ => Unbounded,
    };
    let end = match range.end_key {
        Some(EndKey::EndKeyClosed(key)) if !key.is_empty() => Included(key),
        Some(EndKey::EndKeyOpen(key)) if !key.is_empty() => Excluded(key),
        _ => Unbounded,
    };
    let keys = KeyRange::new((start, end));
    ensure!(!keys.is_empty(), "start_key must be less than end_key");
    Ok(keys)
}

/// The range with a closed start and an open end.
pub fn encode_range(KeyRange { start, end }: &KeyRange) -> RowRange {
    RowRange {
        start_key: (!start.is_empty()).then(|| StartKey::StartKeyClosed(start.clone().into())),
        end_key: end.clone().map(|end| EndKey::EndKeyOpen(end.into())),
    }
}

/// An end of zero means no bound.
pub fn decode_times(range: TimestampRange) -> TimeRange {
    let (start, end) = (range.start_timestamp_micros, range.end_timestamp_micros);
    let end = if end == 0 { Unbounded } else { Excluded(Timestamp::from_micros(end)) };
    TimeRange::new((Included(Timestamp::from_micros(start)), end))
}

/// `None` for an empty range, which the protocol cannot express. Both ends are rounded up to a
/// multiple of `step_micros`, which changes nothing for timestamps that are such multiples.
pub fn encode_times(times: TimeRange, step_micros: i64) -> Option<TimestampRange> {
    let TimeRange { oldest, newest } = times.intersect(TimeRange::ALL);
    let above =
        |micros: i64| (micros.div_euclid(step_micros) * step_micros).checked_add(step_micros);
    let (start, end) = (above(oldest.as_micros() - 1)?, above(newest.as_micros()));
    let range =
        TimestampRange { start_timestamp_micros: start, end_timestamp_micros: end.unwrap_or(0) };
    end.is_none_or(|end| start < end).then_some(range)
}
