//! The filters that keep or drop a cell by looking at it alone.

use std::ops::{Bound, RangeBounds};

use super::Flow;
use super::pattern::Pattern;
use crate::{AsValue, Cell, Comparison, KeyRange, TimeRange, Value, ValueBuf};

pub(super) enum Predicate {
    Family(Pattern),
    Qualifier(Pattern),
    Columns(String, KeyRange),
    Times(TimeRange),
    Value(Pattern),
    ValueRange(Bound<Vec<u8>>, Bound<Vec<u8>>),
    ValueIs(Comparison, ValueBuf),
    ValueBitmask(Vec<u8>),
}

impl Predicate {
    /// `None` if the cell passes. Otherwise, how much after it is sure to fail too.
    #[inline]
    pub fn rejects(&self, cell: &Cell<'_>) -> Option<Flow> {
        let (passes, flow) = match self {
            Self::Family(pattern) => (pattern.matches(cell.family.as_bytes()), Flow::NextColumn),
            Self::Qualifier(pattern) => (pattern.matches(cell.qualifier), Flow::NextColumn),
            Self::Columns(family, qualifiers) => {
                let order = cell.family.cmp(family);
                if order.is_gt() || order.is_eq() && !qualifiers.ends_after(cell.qualifier) {
                    return Some(Flow::EndOfRow);
                }
                (order.is_eq() && *qualifiers.start <= *cell.qualifier, Flow::NextColumn)
            }
            Self::Times(times) if cell.timestamp < times.oldest => (false, Flow::NextColumn),
            Self::Times(times) => (cell.timestamp <= times.newest, Flow::Next),
            Self::Value(pattern) => {
                (test_bytes(cell.value, |bytes| pattern.matches(bytes)), Flow::Next)
            }
            Self::ValueRange(start, end) => {
                let range = (start.as_ref().map(Vec::as_slice), end.as_ref().map(Vec::as_slice));
                let inside = |bytes: &[u8]| RangeBounds::<[u8]>::contains(&range, bytes);
                (test_bytes(cell.value, inside), Flow::Next)
            }
            Self::ValueIs(comparison, value) => {
                (comparison.holds(cell.value, value.as_value()), Flow::Next)
            }
            Self::ValueBitmask(mask) => {
                let covers = |bytes: &[u8]| {
                    bytes.len() == mask.len()
                        && bytes.iter().zip(mask).all(|(byte, bits)| byte & bits == *bits)
                };
                (test_bytes(cell.value, covers), Flow::Next)
            }
        };
        (!passes).then_some(flow)
    }
}

/// Tests the bytes of [`Value::to_bytes`] without allocating them.
fn test_bytes(value: Value<'_>, test: impl FnOnce(&[u8]) -> bool) -> bool {
    match value {
        Value::Bytes(bytes) => test(bytes),
        Value::Text(text) => test(text.as_bytes()),
        Value::Int(number) => test(&number.to_be_bytes()),
        Value::Float(number) => test(&number.to_be_bytes()),
        Value::Bool(truth) => test(&[truth.into()]),
    }
}
