//! What a check or a salvage reports.

use std::fmt;

use widerow_sstable::Corruption;

use crate::{Error, KeyRange, Timestamp};

/// One damaged place, and what it costs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Damage {
    /// Names the file and the offset.
    pub cause: Error,
    /// What a [`salvage`](crate::salvage) cannot recover.
    pub loss: Loss,
}

/// What is gone for good because of some [`Damage`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss {
    /// The damage is in an index, a spare copy, or rows that no longer count.
    Nothing,
    /// Rows in this range may be missing, or lack cells. No other row is touched.
    Rows {
        /// The table's name. It is empty for the hidden table of idempotency tokens.
        table: String,
        /// The range.
        keys: KeyRange,
    },
    /// One or more commits. The rows that they changed or deleted, which are unknown, are as before.
    Commits {
        /// The time of the last sound commit before them, if the log has one.
        after: Option<Timestamp>,
        /// The time of the first after them, if it has one.
        before: Option<Timestamp>,
    },
    /// The tables' names and rules, and which rows of which files belong to them.
    Catalog,
}

impl Damage {
    /// Reports the corrupt parts of one file, joining those that are adjacent. `in_use` is the key
    /// ranges of the file that the table still uses, in order.
    pub(super) fn of_file(
        corruptions: &[Corruption],
        table: &str,
        in_use: &[&KeyRange],
    ) -> Vec<Self> {
        let touch = |a: &Corruption, b: &Corruption| {
            let ends_before = a.keys.end.as_ref().is_some_and(|end| *end < b.keys.start);
            !(a.keys.is_empty() || b.keys.is_empty() || ends_before)
        };
        let report = |adjacent: &[Corruption]| {
            let keys = adjacent[0].keys.hull(&adjacent[adjacent.len() - 1].keys);
            let lost = in_use.iter().map(|used| used.intersect(&keys)).filter(|it| !it.is_empty());
            let loss = match lost.reduce(|a, b| a.hull(&b)) {
                Some(keys) => Loss::Rows { table: table.into(), keys },
                None => Loss::Nothing,
            };
            Self { cause: adjacent[0].cause.clone(), loss }
        };
        corruptions.chunk_by(touch).map(report).collect()
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nothing => f.write_str("no data"),
            Self::Rows { table, .. } if table.is_empty() => {
                f.write_str("idempotency tokens, so a repeated mutation may apply again")
            }
            Self::Rows { table, keys } => {
                write!(f, "rows of the table {table:?} {}", DisplayRange(keys))
            }
            Self::Commits { .. } => {
                f.write_str("commits, so the rows that they changed or deleted are as before")
            }
            Self::Catalog => {
                f.write_str("the catalog: the tables' names, rules and lists of files")
            }
        }
    }
}

/// Displays a range of keys in printable ASCII.
pub(super) struct DisplayRange<'a>(pub &'a KeyRange);

impl fmt::Display for DisplayRange<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let KeyRange { start, end } = self.0;
        // A key and a zero byte is the next key after it.
        match start.strip_suffix(&[0]) {
            _ if **start <= [0][..] => f.write_str("from the start"),
            Some(last) => write!(f, "from after \"{}\"", last.escape_ascii()),
            None => write!(f, "from \"{}\"", start.escape_ascii()),
        }?;
        let Some(end) = end else { return f.write_str(" to the end") };
        match end.strip_suffix(&[0]) {
            Some(last) => write!(f, " through \"{}\"", last.escape_ascii()),
            None => write!(f, " to before \"{}\"", end.escape_ascii()),
        }
    }
}
