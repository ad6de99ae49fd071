//! The filters that keep or drop a cell by looking at it alone.

use std::cmp::Ordering;

use widerow_bytes::{AbbreviatedKey, abbreviate, compare};
use widerow_model::{AsValue, Cell, Comparison, KeyRange, TimeRange, Value, ValueBuf};

use crate::pattern::Pattern;

/// Which cell a program needs next. The variants are ordered by how much they skip.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flow {
    /// The next cell.
    Next,
    /// The rest of this column cannot affect this pass.
    NextColumn,
    /// The rest of the row cannot affect this pass.
    EndOfRow,
}

pub(super) enum Predicate {
    Family(Pattern),
    Qualifier(Pattern),
    Columns(Vec<u8>, ByteRange),
    Times(TimeRange),
    Value(Pattern),
    ValueRange(ByteRange),
    ValueIs(Comparison, ValueBuf),
    ValueBitmask(Vec<u8>),
}

impl Predicate {
    #[inline]
    pub fn tests_names_only(&self) -> bool {
        matches!(self, Self::Family(_) | Self::Qualifier(_) | Self::Columns(..))
    }

    /// `None` if the cell passes. Otherwise, how many of the following cells are sure to fail too.
    #[inline(always)]
    pub fn rejects(&self, cell: &Cell<'_>) -> Option<Flow> {
        let (passes, flow) = match self {
            Self::Family(pattern) => (pattern.matches(cell.family.as_bytes()), Flow::NextColumn),
            Self::Qualifier(pattern) => (pattern.matches(cell.qualifier), Flow::NextColumn),
            Self::Columns(family, qualifiers) => {
                let order = compare(cell.family.as_bytes(), family);
                let order = order.then_with(|| qualifiers.order_of(cell.qualifier));
                (order.is_eq(), if order.is_gt() { Flow::EndOfRow } else { Flow::NextColumn })
            }
            Self::Times(times) if cell.timestamp < times.oldest => (false, Flow::NextColumn),
            Self::Times(times) => (cell.timestamp <= times.newest, Flow::Next),
            Self::Value(pattern) => {
                (test_bytes(cell.value, |bytes| pattern.matches(bytes)), Flow::Next)
            }
            Self::ValueRange(range) => {
                (test_bytes(cell.value, |it| range.contains(it)), Flow::Next)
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

/// A range of byte strings whose bounds are abbreviated for fast comparison.
pub(super) struct ByteRange {
    start: AbbreviatedKey,
    end: Option<AbbreviatedKey>,
    /// The abbreviation of `end` minus that of `start`.
    width: u64,
}

impl ByteRange {
    pub fn new(range: &KeyRange) -> Self {
        let (start, end) =
            (AbbreviatedKey::new(&range.start), range.end.as_deref().map(AbbreviatedKey::new));
        let width = end
            .as_ref()
            .map_or(u64::MAX, |end| end.abbreviation)
            .saturating_sub(start.abbreviation);
        Self { start, end, width }
    }

    /// Whether `bytes` lie before the range, inside it or beyond it.
    #[inline(always)]
    pub fn order_of(&self, bytes: &[u8]) -> Ordering {
        let abbreviation = abbreviate(bytes);
        if self.start.order_of(abbreviation, bytes).is_lt() {
            Ordering::Less
        } else if self.end.as_ref().is_some_and(|end| end.order_of(abbreviation, bytes).is_ge()) {
            Ordering::Greater
        } else {
            Ordering::Equal
        }
    }

    /// Whether `bytes` lie inside. Values are unsorted, so it first tests both bounds with one
    /// comparison, whose branch is much easier to predict than two.
    #[inline(always)]
    fn contains(&self, bytes: &[u8]) -> bool {
        abbreviate(bytes).wrapping_sub(self.start.abbreviation) <= self.width
            && self.order_of(bytes).is_eq()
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
        Value::Bool(true) => &[1],
        Value::Bool(false) => &[0],
    })
}
