//! Filters as users write them.

use std::ops::{Bound, RangeBounds};

use widerow_model::{Comparison, KeyRange, TimeRange, Timestamp, ValueBuf};

/// Selects and transforms the cells that a read returns from each row.
///
/// A filter sees, in order, the cells that the retention rules keep. Patterns are RE2 over raw
/// bytes, and must match the whole subject. Value filters see a value as
/// [`Value::to_bytes`](widerow_model::Value::to_bytes) gives it.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
#[must_use]
pub enum Filter {
    /// Every cell.
    #[default]
    PassAll,
    /// No cell.
    BlockAll,
    /// The whole row, if its key matches.
    KeyRegex(Vec<u8>),
    /// The whole row, with this probability, which lies strictly between 0 and 1.
    Sample(f64),
    /// Cells whose family's name matches.
    FamilyRegex(String),
    /// Cells whose qualifier matches.
    QualifierRegex(Vec<u8>),
    /// Cells whose value matches.
    ValueRegex(Vec<u8>),
    /// Cells of the named family whose qualifiers lie in the range.
    Columns(String, KeyRange),
    /// Cells whose value's bytes lie in the range.
    ValueRange(Bound<Vec<u8>>, Bound<Vec<u8>>),
    /// Cells whose typed value, on the left, compares in this way with the given one.
    ValueIs(Comparison, ValueBuf),
    /// Cells whose value has the mask's length and all of its bits.
    ValueBitmask(Vec<u8>),
    /// Cells whose timestamp lies in the range.
    Times(TimeRange),
    /// All but this many of the row's first cells.
    SkipCells(u64),
    /// This many of the row's first cells; at least 1. In a scan that resumes after a bookmark
    /// (`Query::after`) it counts from the bookmark, and so gives the next page.
    FirstCells(u64),
    /// This many of each column's newest cells; at least 1.
    Latest(u64),
    /// Every cell, with empty bytes for its value.
    StripValue,
    /// Every cell, with this label. Only one member of a chain may contain a label.
    Label(String),
    /// Each member's output is the next one's input. With no members, every cell.
    Chain(Vec<Filter>),
    /// The members' outputs for the same input, merged with duplicates kept.
    Interleave(Vec<Filter>),
    /// `then` if `test` lets any cell through, or else `otherwise`, on the same input.
    Condition {
        /// Decides the branch.
        test: Box<Filter>,
        /// Applies if the test gives a cell.
        then: Box<Filter>,
        /// Applies if it gives none.
        otherwise: Box<Filter>,
    },
    /// Sends its input straight to the result, past any later filter. Not allowed in a condition.
    Sink,
}

impl Filter {
    /// The cells of one family.
    pub fn family(family: &str) -> Self {
        Self::Columns(family.into(), KeyRange::ALL)
    }

    /// The cells of one column.
    pub fn column(family: &str, qualifier: impl AsRef<[u8]>) -> Self {
        Self::Columns(family.into(), KeyRange::key(qualifier))
    }

    /// The cells of a range of one family's qualifiers, such as `"a".."c"`.
    pub fn columns<Q: AsRef<[u8]>>(family: &str, qualifiers: impl RangeBounds<Q>) -> Self {
        Self::Columns(family.into(), KeyRange::new(qualifiers))
    }

    /// The cells in a range of timestamps.
    pub fn times(range: impl RangeBounds<Timestamp>) -> Self {
        Self::Times(TimeRange::new(range))
    }

    /// The newest `versions` cells of each column.
    pub fn latest(versions: u64) -> Self {
        Self::Latest(versions)
    }

    /// `then` for rows where `test` lets a cell through, and `otherwise` for the rest.
    pub fn condition(test: Filter, then: Filter, otherwise: Filter) -> Self {
        Self::Condition { test: test.into(), then: then.into(), otherwise: otherwise.into() }
    }

    /// Passes this filter's output through `next`.
    pub fn then(self, next: Filter) -> Self {
        match self {
            Self::PassAll => next,
            Self::Chain(mut members) => {
                members.push(next);
                Self::Chain(members)
            }
            first => Self::Chain(vec![first, next]),
        }
    }

    /// The first `Some` that `visit` returns for this filter or one nested in it.
    fn find_map<'a, T>(&'a self, visit: &impl Fn(&'a Self) -> Option<T>) -> Option<T> {
        visit(self).or_else(|| match self {
            Self::Chain(members) | Self::Interleave(members) => {
                members.iter().find_map(|member| member.find_map(visit))
            }
            Self::Condition { test, then, otherwise } => {
                [test, then, otherwise].into_iter().find_map(|member| member.find_map(visit))
            }
            _ => None,
        })
    }
}

/// Whether a valid filter can give different answers for the same row.
pub fn is_random(filter: &Filter) -> bool {
    filter.find_map(&|filter| matches!(filter, Filter::Sample(_)).then_some(())).is_some()
}

/// The first family that `filter` names and `is_known` rejects.
pub fn unknown_family<'a>(filter: &'a Filter, is_known: &impl Fn(&str) -> bool) -> Option<&'a str> {
    filter.find_map(&|filter| match filter {
        Filter::Columns(family, _) if !is_known(family) => Some(&family[..]),
        _ => None,
    })
}
