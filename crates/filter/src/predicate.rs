//! The filters that keep or drop a cell by looking at it alone.

use std::cmp::Ordering;

use widerow_bytes::{AbbreviatedKey, abbreviate};
use widerow_model::{AsValue, Cell, Comparison, KeyRange, TimeRange, Value, ValueBuf};

use crate::Flow;
use crate::pattern::Pattern;

pub(super) enum Predicate {
    Family(Pattern),
    Qualifier(Pattern),
    Columns(AbbreviatedKey, Span),
    Times(TimeRange),
    Value(Pattern),
    ValueRange(Span),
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
                let name = cell.family.as_bytes();
                let place = family.place(abbreviate(name), name);
                let place = place.then_with(|| qualifiers.place(cell.qualifier));
                (place.is_eq(), if place.is_gt() { Flow::EndOfRow } else { Flow::NextColumn })
            }
            Self::Times(times) if cell.timestamp < times.oldest => (false, Flow::NextColumn),
            Self::Times(times) => (cell.timestamp <= times.newest, Flow::Next),
            Self::Value(pattern) => {
                (test_bytes(cell.value, |bytes| pattern.matches(bytes)), Flow::Next)
            }
            Self::ValueRange(span) => (test_bytes(cell.value, |it| span.contains(it)), Flow::Next),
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

/// A range of byte strings, ready for many tests.
pub(super) struct Span {
    start: AbbreviatedKey,
    end: Option<AbbreviatedKey>,
    /// How far above that of `start` the abbreviation of anything inside can be.
    width: u64,
}

impl Span {
    pub fn new(range: &KeyRange) -> Self {
        let (start, end) =
            (AbbreviatedKey::new(&range.start), range.end.as_deref().map(AbbreviatedKey::new));
        let width = end.as_ref().map_or(u64::MAX, |end| end.head).saturating_sub(start.head);
        Self { start, end, width }
    }

    /// Whether `bytes` lie before the range, inside it or beyond it.
    #[inline(always)]
    fn place(&self, bytes: &[u8]) -> Ordering {
        let head = abbreviate(bytes);
        if self.start.place(head, bytes).is_lt() {
            Ordering::Less
        } else if self.end.as_ref().is_some_and(|end| end.place(head, bytes).is_ge()) {
            Ordering::Greater
        } else {
            Ordering::Equal
        }
    }

    /// Values come in no order, so one test for both sides is much easier to predict than two.
    #[inline(always)]
    fn contains(&self, bytes: &[u8]) -> bool {
        abbreviate(bytes).wrapping_sub(self.start.head) <= self.width && self.place(bytes).is_eq()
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
