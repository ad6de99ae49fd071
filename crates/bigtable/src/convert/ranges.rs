//! Sets and ranges of keys, and ranges of time.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use bytes::Bytes;
use widerow::{KeyRange, Result, TimeRange, Timestamp};

use super::ensure;
use crate::proto::data::{Range, RowSet, TimestampRange};

pub fn decode_key(key: &[u8]) -> Result<&[u8]> {
    ensure!(!key.is_empty(), "Row keys must be non-empty");
    Ok(key)
}

pub fn decode_set(set: Option<RowSet>) -> Result<Vec<KeyRange>> {
    let RowSet { row_keys, row_ranges } = set.unwrap_or_default();
    if row_keys.is_empty() && row_ranges.is_empty() {
        return Ok(vec![KeyRange::ALL]);
    }
    let keys = row_keys.iter().map(|key| decode_key(key).map(KeyRange::key));
    keys.chain(row_ranges.into_iter().map(decode_range)).collect()
}

/// There must be at least one range, and none may be empty.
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

pub fn decode_range(range: Range) -> Result<KeyRange> {
    let given = |key: Option<Bytes>| key.filter(|key| !key.is_empty());
    let start = decode_bound(given(range.start_closed), given(range.start_open));
    let keys = KeyRange::new((start, decode_bound(given(range.end_closed), given(range.end_open))));
    ensure!(!keys.is_empty(), "start_key must be less than end_key");
    Ok(keys)
}

pub fn encode_range(KeyRange { start, end }: &KeyRange) -> Range {
    let start_closed = (!start.is_empty()).then(|| start.clone().into());
    Range { start_closed, end_open: end.clone().map(Bytes::from), ..Range::default() }
}

pub fn decode_bound(closed: Option<Bytes>, open: Option<Bytes>) -> Bound<Vec<u8>> {
    closed.map(Included).or(open.map(Excluded)).unwrap_or(Unbounded).map(Vec::from)
}

/// The closed and the open field.
pub fn encode_bound(bound: &Bound<Vec<u8>>) -> (Option<Bytes>, Option<Bytes>) {
    match bound.clone() {
        Included(bytes) => (Some(bytes.into()), None),
        Excluded(bytes) => (None, Some(bytes.into())),
        Unbounded => (None, None),
    }
}

pub fn decode_times(TimestampRange { start_micros, end_micros }: TimestampRange) -> TimeRange {
    let end = if end_micros == 0 { Unbounded } else { Excluded(end_micros) };
    TimeRange::new((
        Included(Timestamp::from_micros(start_micros)),
        end.map(Timestamp::from_micros),
    ))
}

/// `None` for an empty range, which the protocol cannot express. Both ends are rounded up to a
/// multiple of `step_micros`, which changes nothing for timestamps that are such multiples.
pub fn encode_times(times: TimeRange, step_micros: i64) -> Option<TimestampRange> {
    let TimeRange { oldest, newest } = times.intersect(TimeRange::ALL);
    let above =
        |micros: i64| (micros.div_euclid(step_micros) * step_micros).checked_add(step_micros);
    let (start, end) = (above(oldest.as_micros() - 1)?, above(newest.as_micros()));
    let range = TimestampRange { start_micros: start, end_micros: end.unwrap_or(0) };
    end.is_none_or(|end| start < end).then_some(range)
}
