//! The filters that keep or drop a cell by looking at it alone.

use std::cmp::Ordering::{self, Greater, Less};
use std::ops::Bound;

use super::Flow;
use super::pattern::Pattern;
use crate::codec::compare;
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
    #[inline(always)]
    pub fn rejects(&self, cell: &Cell<'_>) -> Option<Flow> {
        let (passes, flow) = match self {
            Self::Family(pattern) => (pattern.matches(cell.family.as_bytes()), Flow::NextColumn),
            Self::Qualifier(pattern) => (pattern.matches(cell.qualifier), Flow::NextColumn),
            Self::Columns(family, qualifiers) => {
                let order = compare(cell.family.as_bytes(), family.as_bytes());
                if order.is_gt() || order.is_eq() && !qualifiers.ends_after(cell.qualifier) {
                    return Some(Flow::EndOfRow);
                }
                (
                    order.is_eq() && compare(&qualifiers.start, cell.qualifier).is_le(),
                    Flow::NextColumn,
                )
            }
            Self::Times(times) if cell.timestamp < times.oldest => (false, Flow::NextColumn),
            Self::Times(times) => (cell.timestamp <= times.newest, Flow::Next),
            Self::Value(pattern) => {
                (test_bytes(cell.value, |bytes| pattern.matches(bytes)), Flow::Next)
            }
            Self::ValueRange(start, end) => {
                let inside =
                    |bytes: &[u8]| admits(start, bytes, Greater) && admits(end, bytes, Less);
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

/// Whether `bytes` lie on the `inner` side of a bound.
#[inline(always)]
fn admits(bound: &Bound<Vec<u8>>, bytes: &[u8], inner: Ordering) -> bool {
    match bound {
        Bound::Included(limit) => compare(bytes, limit) != inner.reverse(),
        Bound::Excluded(limit) => compare(bytes, limit) == inner,
        Bound::Unbounded => true,
    }
}

/// Tests the bytes of [`Value::to_bytes`] without allocating them.
#[inline(always)]
fn test_bytes(value: Value<'_>, test: impl FnOnce(&[u8]) -> bool) -> bool {
    let word;
    test(match value {
        Value::Bytes(bytes) => bytes,
        Value::Text(text) => text.as_bytes(),
        Value::Int(number) => {
            word = number.to_be_bytes();
            &word
        }
        Value::Float(number) => {
            word = number.to_be_bytes();
            &word
        }
        Value::Bool(truth) => {
            if truth {
                &[1]
            } else {
                &[0]
            }
        }
    })
}
